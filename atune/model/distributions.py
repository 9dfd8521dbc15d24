"""What a parameter is drawn from."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

from atune.model.errors import UsageError
from atune.model.grid import Grid, fitted
from atune.model.plain import Scalar, real, scalar, whole

MAX_FACTOR, MAX_EXPANSIONS = 1024, 64


@dataclass(frozen=True)
class Growth:
    """Lets a range grow. `low` and `high` are as declared; the distribution's own are live."""

    low: float
    high: float
    grow_low: bool = True
    grow_high: bool = True
    limit_low: float | None = None
    limit_high: float | None = None
    factor: float = 2.0
    max_expansions: int = 3

    def __post_init__(self) -> None:
        factor = real(self.factor, "factor")
        if not 1 < factor <= MAX_FACTOR:
            raise UsageError(f"factor must be above 1 and at most {MAX_FACTOR}, not {factor}")
        count = whole(self.max_expansions, "max_expansions", least=0)
        if count > MAX_EXPANSIONS:
            raise UsageError(f"max_expansions must be at most {MAX_EXPANSIONS}, not {count}")
        if not (isinstance(self.grow_low, bool) and isinstance(self.grow_high, bool)):
            raise UsageError("grow_low and grow_high must be True or False")
        _assign(self, factor=factor, max_expansions=count)


@dataclass(frozen=True)
class FloatDistribution:
    """Floats from `low` to `high`, both included.

    With a step, `high` is lowered onto the grid, unless only a rounding error keeps it from the
    next point.
    """

    low: float
    high: float
    log: bool = False
    step: float | None = None
    growth: Growth | None = field(default=None, repr=False)
    kind: ClassVar[str] = "float"

    def __post_init__(self) -> None:
        # Adding 0.0 folds -0.0 into 0.0, so equal distributions are also written alike.
        low, high = real(self.low, "low") + 0.0, real(self.high, "high") + 0.0
        if not (math.isfinite(low) and math.isfinite(high)):
            raise UsageError(f"a range must be finite, but low is {low} and high is {high}")
        _check_range(low, high, self.log)
        _assign(self, low=low, high=high, log=bool(self.log))
        if self.step is not None:
            high, step = fitted(low, high, _step(self.step))
            if self.log:
                raise UsageError("a log range cannot have a step")
            _assign(self, high=high, step=step)
        _check_growth(self, _finite)

    @cached_property
    def _grid(self) -> Grid:
        assert self.step is not None
        return Grid.of(self.low, self.step)

    @cached_property
    def size(self) -> int:
        """How many points the grid has. Only for a distribution with a step."""
        return self._grid.size(self.high)

    def at(self, index: int) -> float:
        return self._grid.at(index)

    def contains(self, value: Any) -> bool:
        if not self.low <= value <= self.high:
            return False
        if self.step is None:
            return True
        start, step = self._grid
        steps = (Fraction(value) - start) / step
        # On a fine grid, rounding alone takes a point further than the tolerance from its place.
        neighbours = (math.floor(steps), min(math.ceil(steps), self.size - 1))
        return abs(steps - round(steps)) < 1e-8 or value in map(self.at, neighbours)


@dataclass(frozen=True)
class IntDistribution:
    """Integers from `low` to `high`, both included. `high` is lowered onto the grid."""

    low: int
    high: int
    log: bool = False
    step: int = 1
    growth: Growth | None = field(default=None, repr=False)
    kind: ClassVar[str] = "int"

    def __post_init__(self) -> None:
        low, high = _integer(self.low, "low"), _integer(self.high, "high")
        step = whole(_integer(self.step, "step"), "step", least=1)
        _check_range(low, high, self.log)
        if self.log and step != 1:
            raise UsageError("a log range cannot have a step")
        _assign(self, low=low, high=high - (high - low) % step, log=bool(self.log), step=step)
        _check_growth(self, _integer)

    @property
    def size(self) -> int:
        return (self.high - self.low) // self.step + 1

    def at(self, index: int) -> int:
        return self.low + index * self.step

    def contains(self, value: Any) -> bool:
        return bool(self.low <= value <= self.high and (value - self.low) % self.step == 0)


@dataclass(frozen=True, init=False)
class CategoricalDistribution:
    """One of `choices`. 1, 1.0 and True are three different choices."""

    choices: tuple[Scalar, ...] = field(compare=False)
    _keys: tuple[object, ...] = field(repr=False, init=False)
    kind: ClassVar[str] = "categorical"

    def __init__(self, choices: Iterable[Any]) -> None:
        if isinstance(choices, set | frozenset | str | bytes) or not isinstance(choices, Iterable):
            raise UsageError(f"choices must be a list or tuple, in a fixed order, not {choices!r}")
        values = tuple(scalar(choice, "a choice") for choice in choices)
        if not values:
            raise UsageError("choices must not be empty")
        _assign(self, choices=values, _keys=tuple(map(exact_key, values)))

    @cached_property
    def _indexes(self) -> dict[object, int]:
        return {key: index for index, key in reversed(list(enumerate(self._keys)))}

    @property
    def size(self) -> int:
        return len(self.choices)

    def at(self, index: int) -> Scalar:
        return self.choices[index]

    def index(self, value: Any) -> int | None:
        return self._indexes.get(exact_key(value))

    def index_of_equal(self, value: Any) -> int | None:
        """As `index` or, failing that, of the same number in another type: 1.0 for 1."""
        if (place := self.index(value)) is not None or type(value) not in (int, float):
            return place
        twins = (v for v in self.choices if type(v) in (int, float) and v == value)
        return next(map(self.index, twins), None)

    def contains(self, value: Any) -> bool:
        return self.index(value) is not None


Distribution: TypeAlias = FloatDistribution | IntDistribution | CategoricalDistribution
Space: TypeAlias = Mapping[str, Distribution]

KINDS: dict[str, type[Distribution]] = {
    cls.kind: cls for cls in (FloatDistribution, IntDistribution, CategoricalDistribution)
}


def exact_key(value: Scalar) -> object:
    """A key that is equal only for the same type and the same bits, NaN included."""
    return struct.pack(">d", value) if isinstance(value, float) else (type(value), value)


def can_hold(distribution: Distribution, value: Any) -> bool:
    """Whether `value` is of the right kind, in range or not."""
    return isinstance(distribution, CategoricalDistribution) or type(value) in (int, float)


def in_own_type(value: Any, distribution: Distribution) -> Any:
    if distribution.kind == "int" and type(value) is float and value.is_integer():
        return int(value)
    if distribution.kind == "float" and type(value) is int and abs(value) <= 2**53:
        return float(value)
    return value


def single_value(value: Scalar) -> Distribution:
    """The distribution that holds nothing else."""
    if type(value) is float and math.isfinite(value):
        return FloatDistribution(value, value)
    if type(value) is int and abs(value) < 2**63:
        return IntDistribution(value, value)
    return CategoricalDistribution([value])


def distribution_to_plain(distribution: Distribution) -> dict[str, Any]:
    result: dict[str, Any] = {"kind": distribution.kind}
    for spec in fields(distribution):
        value = getattr(distribution, spec.name)
        if spec.init and value is not None:
            result[spec.name] = asdict(value) if isinstance(value, Growth) else value
    return result


def distribution_from_plain(description: Mapping[str, Any]) -> Distribution:
    if (cls := KINDS.get(description["kind"])) is None:
        raise ValueError(f"its kind must be one of {', '.join(KINDS)}")
    given = _known_fields(cls, description)
    if "growth" in given:
        given["growth"] = Growth(**_known_fields(Growth, given["growth"]))
    if cls is FloatDistribution and given.get("step") is not None:
        # What is stored is read by the format's rule, which allows for no rounding error.
        bare = FloatDistribution(given["low"], given["high"])
        given["high"] = Grid.of(bare.low, _step(given["step"])).lowered(bare.high)
    return cls(**given)


def _known_fields(cls: Any, description: Mapping[str, Any]) -> dict[str, Any]:
    return {f.name: description[f.name] for f in fields(cls) if f.init and f.name in description}


def _integer(value: Any, what: str) -> int:
    number = int(value) if isinstance(value, float) and value.is_integer() else whole(value, what)
    if not -(2**63) <= number < 2**63:
        raise UsageError(f"{what} must fit in 64 bits")
    return number


def _step(value: Any) -> float:
    if not 0 < (step := real(value, "step")) < math.inf:
        raise UsageError(f"step must be above 0 and finite, not {step}")
    return step


def _check_range(low: float, high: float, log: bool) -> None:
    if log not in (True, False, None):  # Most likely a step, given by position.
        raise UsageError(f"log must be True or False, not {log!r}")
    if low > high:
        raise UsageError(f"low ({low}) is greater than high ({high})")
    if log and low <= 0:
        raise UsageError(f"a log range must lie above 0, but low is {low}")


def _finite(value: Any, what: str) -> float:
    if not math.isfinite(number := real(value, what)):
        raise UsageError(f"{what} must be finite, not {number}")
    return number + 0.0


def _check_growth(
    live: FloatDistribution | IntDistribution, number: Callable[[Any, str], float]
) -> None:
    """Give the growth's bounds the range's own type, and refuse those that do not fit it."""
    if (growth := live.growth) is None:
        return
    if not isinstance(growth, Growth):
        raise UsageError(f"growth must come from atune.open or atune.around, not {growth!r}")
    low, high = number(growth.low, "low"), number(growth.high, "high")
    least = None if growth.limit_low is None else number(growth.limit_low, "a limit")
    most = None if growth.limit_high is None else number(growth.limit_high, "a limit")
    if not (low < high and live.contains(low) and live.contains(high)):
        raise UsageError(f"an open range must start from two values or more, not {low} to {high}")
    if (least is not None and least > live.low) or (most is not None and most < live.high):
        raise UsageError(
            f"the limits ({least}, {most}) must contain the starting range, {live.low} to "
            f"{live.high}"
        )
    if live.log and least is not None and least <= 0:
        raise UsageError(f"a log range must lie above 0, but its lower limit is {least}")
    _assign(live, growth=replace(growth, low=low, high=high, limit_low=least, limit_high=most))


def _assign(frozen: object, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
