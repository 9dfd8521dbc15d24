"""Hydra's overrides as a search space, and a trial's parameters as overrides."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    ChoiceSweep,
    IntervalSweep,
    Override,
    Quote,
    QuotedString,
    RangeSweep,
    Transformer,
)
from hydra.errors import HydraException
from hydra.types import HydraContext

from atune.model.distributions import (
    CategoricalDistribution,
    Distribution,
    FloatDistribution,
    IntDistribution,
)
from atune.model.errors import UsageError
from atune.model.grid import exact


class Overrides(NamedTuple):
    """A choice that is no number, bool or null is kept as the text that Hydra reads it from."""

    space: dict[str, Distribution]
    # Each override as its parameter's name and the text before the value, or as None and all of it.
    parts: list[tuple[str | None, str]]

    @property
    def fixed(self) -> list[str]:
        return [text for name, text in self.parts if name is None]

    def filled(self, params: Mapping[str, Any]) -> list[str]:
        return [text + _text(params[name]) if name else text for name, text in self.parts]


def read_overrides(
    context: HydraContext, params: Mapping[str, str], arguments: Sequence[str]
) -> Overrides:
    def name_of(override: Override) -> str:
        return override.get_key_element().lstrip("+~")

    parser = OverridesParser.create(context.config_loader)
    typed = parser.parse_overrides(list(arguments))
    saved = parser.parse_overrides([f"{key}={value}" for key, value in params.items()])
    saved = [each for each in saved if name_of(each) not in map(name_of, typed)]
    read = Overrides({}, [])
    for key, each in {each.get_key_element(): each for each in (*saved, *typed)}.items():
        if each.is_sweep_override():
            try:
                read.space[name_of(each)] = _distribution(each)
            except UsageError as error:
                raise UsageError(f"{each.input_line}: {error}") from None
            read.parts.append((name_of(each), f"{key}="))
        elif each.is_delete():
            read.parts.append((None, str(each.input_line)))
        else:
            read.parts.append((None, f"{key}={_spelled(each.value())}"))
    if not read.space:
        raise UsageError(
            "there is no parameter to sweep: add an override such as 'lr=interval(0,1)'"
        )
    return read


def _distribution(override: Override) -> Distribution:
    """A range leaves out its end, as in Hydra. An interval has it, as in other sweepers."""
    swept: Any = override.value()
    if isinstance(swept, IntervalSweep | RangeSweep):
        is_log = "log" in swept.tags
        return (
            _interval(swept, is_log) if isinstance(swept, IntervalSweep) else _range(swept, is_log)
        )
    # Not shuffled, so that the same sweep always has the same space.
    listed = swept.list if isinstance(swept, ChoiceSweep) else override.sweep_iterator()
    return CategoricalDistribution(
        each if each is None or isinstance(each, int | float) else _spelled(each) for each in listed
    )


def _interval(swept: Any, is_log: bool) -> Distribution:
    kind = IntDistribution if isinstance(swept.start, int) else FloatDistribution
    return kind(swept.start, swept.end, log=is_log)


def _range(swept: Any, is_log: bool) -> Distribution:
    numbers = swept.start, swept.stop, swept.step
    if not (swept.step and all(map(math.isfinite, numbers))):
        raise UsageError("a range needs finite numbers, and a step other than 0")
    start, stop, step = map(exact, numbers)
    is_whole = all(isinstance(each, int) for each in numbers)
    # `sort` moves a float range's ends by a step, which leaves rounding errors in them.
    steps = (stop - start) / step
    if (count := math.ceil(steps if is_whole else round(steps, 9))) < 1:
        raise UsageError("it is empty, since its end is left out")
    low, high = sorted((start, start + (count - 1) * step))
    if is_whole:
        return IntDistribution(int(low), int(high), is_log, abs(swept.step))
    return FloatDistribution(float(low), float(high), is_log, abs(swept.step))


def _spelled(value: Any) -> str:
    """Text that Hydra reads as this value. Its own spelling would turn the string "1" into 1."""
    if isinstance(value, list):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, dict):
        items = (f"{Transformer.str(key)}:{_spelled(each)}" for key, each in value.items())
        return f"{{{','.join(items)}}}"
    if isinstance(value, QuotedString):
        value = value.text
    if not isinstance(value, str):
        return Transformer.str(value)
    with suppress(HydraException):
        if value and _parsed(value) == value:
            return value
    return QuotedString(value, Quote.double).with_quotes()


def as_in_config(param: Any) -> Any:
    return _parsed(_text(param))


def _text(param: Any) -> str:
    return param if isinstance(param, str) else _spelled(param)


def _parsed(text: str) -> Any:
    return OverridesParser.create().parse_override(f"key={text}").value()
