"""Values typed on a command line. Each parser raises `ValueError` for a slip, as click expects."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

from atune.model.distributions import exact_key
from atune.model.plain import Scalar
from atune.runners.program_arguments import as_text

_CONSTANTS = {"true": True, "false": False, "null": None}
_CONSTANTS |= {str(constant): constant for constant in _CONSTANTS.values()}
# A quote that follows a letter or a digit, as in 5", opens nothing.
_MARKS = re.compile(r'(?<![^\s,=:(\[{])"(?:[^"\\]|\\.)*"|[,()\[\]{}]')
# A parameter's name in double quotes may hold anything, such as an equals sign.
_QUOTED_NAME = re.compile(r'("(?:[^"\\]|\\.)*")=')
_DEPTHS = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


def value(word: str) -> Scalar:
    """A number, a constant as JSON or Python spells it, text in double quotes, or else text."""
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    with suppress(ValueError):
        parsed: Scalar = json.loads(word) if word.startswith('"') else _number(word)
        return parsed
    return word


def choice(word: str) -> Scalar:
    """A program must get a choice as it was typed, so 1.10 and True stay text."""
    parsed = value(word)
    return parsed if isinstance(parsed, str) or as_text(parsed) == word else word


def hydra_choice(word: str) -> Scalar:
    """Hydra's values have types, so 1e-3 is a number and True a constant. Its 007 is text."""
    return word if re.match(r"[+-]?0[\d_]", word) else value(word)


def value_among(word: str, choices: Sequence[Scalar]) -> Scalar:
    """The one of `choices` that `word` names. Failing that, a value of their sort."""
    known, parsed = set(map(exact_key, choices)), value(word)
    for reading in (choice(word), word, parsed):
        if exact_key(reading) in known:
            return reading
    if type(parsed) in (int, float):
        for each in choices:
            if type(each) in (int, float) and each == parsed:
                return each
    return choice(word) if any(isinstance(each, str) for each in choices) else parsed


def assignment(text: str) -> tuple[str, str]:
    """The two sides of `NAME=VALUE`."""
    name, equals, word = _partition(text)
    if not (name and equals):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, word


def _partition(text: str) -> tuple[str, str, str]:
    if quoted := _QUOTED_NAME.match(text):
        return json.loads(quoted[1]), "=", text[quoted.end() :]
    return text.partition("=")


def parameter_flag(
    kind: str, text: str, read_choice: Callable[[str], Scalar] = choice
) -> tuple[str, dict[str, Any]]:
    """`NAME=A,B,...` for a choice, and `NAME=LOW:HIGH` with perhaps `:log` or `:STEP` otherwise."""
    name, _, rest = _partition(text)
    if kind == "choice":
        if not (name and rest):
            raise ValueError(f"{text!r} is not NAME=A,B,...")
        return name, {kind: list(map(read_choice, _words(rest)))}
    with suppress(ValueError):
        low, high, *more = rest.split(":")
        table: dict[str, Any] = {kind: [_number(low), _number(high)]}
        if name and len(more) <= 1:
            if more:
                table |= {"log": True} if more == ["log"] else {"step": _number(more[0])}
            return name, table
    raise ValueError(f"{text!r} is not NAME=LOW:HIGH, with perhaps :log or :STEP after it")


def component_flag(text: str) -> dict[str, Any]:
    """`NAME`, or `NAME:KEY=VALUE,...`, where a value may be `[A,B]` or `{KEY=VALUE,...}`."""
    name, _, rest = text.partition(":")
    return _settings(rest, {"name": name})


def _settings(text: str, table: dict[str, Any], inner: bool = False) -> dict[str, Any]:
    """The keys of an `inner` table are parameters, and it holds no further table."""
    for setting in filter(None, _words(text)):
        key, equals, word = map(str.strip, setting.partition("="))
        if not equals:
            raise ValueError(
                f"{setting!r} is not KEY=VALUE. A list is written KEY=[A,B], and a table "
                "KEY={A=1,B=2}"
            )
        if key in table:
            raise ValueError(f"{key!r} is given twice")
        if word.startswith("[") and word.endswith("]"):
            table[key] = [value(each) for each in _words(word[1:-1]) if each]
        elif word.startswith("{") and word.endswith("}") and not inner:
            table[key] = _settings(word[1:-1], {}, inner=True)
        else:
            table[key] = value(word)
    return table


def devices_flag(text: str) -> list[str] | str:
    """`all`, or a list in which `+` joins the devices of a group."""
    return text if text == "all" else [str(choice(word)).replace("+", ",") for word in _words(text)]


def _words(text: str) -> list[str]:
    """`text`, cut at each comma that is outside brackets and double quotes."""
    words, start, depth = [], 0, 0
    for mark in _MARKS.finditer(text):
        depth = max(0, depth + _DEPTHS.get(mark[0], 0))
        if mark[0] == "," and not depth:
            words.append(text[start : mark.start()].strip())
            start = mark.end()
    if depth:
        raise ValueError(f"a bracket in {text!r} is not closed: close it, or use double quotes")
    return [*words, text[start:].strip()]


def _number(word: str) -> float:
    return int(word) if re.fullmatch(r"\s*[+-]?[\d_]+\s*", word) else float(word)


def trial_number(text: str) -> int | Literal["best"]:
    if text != "best" and not text.isdecimal():
        raise ValueError(f"{text!r} is neither a trial's number nor 'best'")
    return "best" if text == "best" else int(text)
