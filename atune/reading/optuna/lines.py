"""The lines of an Optuna or Rustuna journal as calls, and the gaps that damage leaves."""

import codecs
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from atune.model.states import TrialState
from atune.reading.optuna.calls import MALFORMED, Call, Op, Reading, explain, integer, number
from atune.reading.optuna.ranges import param_of
from atune.reading.optuna.writes import DIRECTIONS, STATES, Template

# Both tuners begin a line like this, and within a string the quotes would be escaped.
_SEAM = re.compile(rb'(?=\{"op_code")')
_DECODER = json.JSONDecoder()
_HINT = re.compile(rb'"(op_code|study_id|trial_id)": ?(\d{1,18})[,}]')
_TEMPLATE_FIELDS = {"state", "value", "values", "params", "intermediate_values"}
_TEMPLATE_FIELDS |= {"user_attrs", "system_attrs", "datetime_complete"}
_SHORTEST_CREATION = 80
_ATTRS = {
    Op.STUDY_USER_ATTR: "user_attr",
    Op.STUDY_SYSTEM_ATTR: "system_attr",
    Op.TRIAL_USER_ATTR: "user_attr",
    Op.TRIAL_SYSTEM_ATTR: "system_attr",
}


@dataclass(eq=False)
class Gap:
    """Bytes that hold no whole operation. `hints` are the ids that can still be seen in them."""

    line: int
    size: int
    why: str
    hints: dict[str, int]
    # Whether it is what a killed writer leaves: the start of a line, without its newline.
    torn: bool = False
    # How many studies and trials later lines show to have been created here.
    lost: Counter[Op] = field(default_factory=Counter)
    # Whether others were created between here and the line that showed it.
    doubtful: bool = False

    @property
    def room(self) -> int:
        """The most creations that it can hide."""
        return 1 + self.size // _SHORTEST_CREATION

    def may_be(self, op: Op) -> bool:
        return self.hints.get("op_code", op) == op


def entries_of(lines: Iterable[bytes], reading: Reading, first: int = 1) -> Iterator[Call | Gap]:
    for line, text in enumerate(lines, first):
        if not (content := text.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        if (given := _load(content)) is None:
            yield from _salvage(content, line, text.endswith(b"\n"), reading)
            continue
        if not text.endswith(b"\n"):
            why = "the last line lacks its newline: it counts here, and Optuna leaves it out"
            reading.changed[why] = line
        yield _entry(given, content, line, reading)


def _load(text: bytes) -> dict[str, Any] | None:
    try:
        given = json.loads(text.decode())  # orjson would refuse NaN and round large integers.
    except (ValueError, RecursionError):
        return None
    return given if isinstance(given, dict) else None


def _salvage(text: bytes, line: int, ended: bool, reading: Reading) -> Iterator[Call | Gap]:
    """Optuna appends to a torn line without starting a new one."""
    pieces = [piece for part in _SEAM.split(text) for piece in _whole_and_rest(part)]
    whole = sum(given is not None for _, given in pieces)
    if whole == len(pieces):
        reading.changed.setdefault("whole lines that were run together are read apart", line)
    for count, (piece, given) in enumerate(pieces, 1):
        if given is not None:
            yield _entry(given, piece, line, reading)
            continue
        why = "it holds NUL bytes" if b"\0" in piece else "it is torn, or not JSON"
        recovered = " (the whole line that was glued to it is recovered)" if whole else ""
        torn = not ended or (count < len(pieces) and b"\0" not in piece)
        yield _gap(piece, line, why + recovered, torn)


def _whole_and_rest(part: bytes) -> list[tuple[bytes, dict[str, Any] | None]]:
    """The object that `part` begins with, if any, and what is left."""
    try:
        # In Latin-1 a character is a byte, so this finds the end whatever follows it.
        end = _DECODER.raw_decode(part.decode("latin-1"))[1]
    except (ValueError, RecursionError):
        end = 0
    given = _load(part[:end])
    pieces = [(part, None)] if given is None else [(part[:end], given), (part[end:], None)]
    return [(piece, found) for piece, found in pieces if piece.strip()]


def _entry(given: dict[str, Any], text: bytes, line: int, reading: Reading) -> Call | Gap:
    try:
        op, worker = Op(integer(given["op_code"])), reading.name(given["worker_id"], line)
        place = "trial_id" if op > Op.TRIAL else "study_id"
        target = -1 if op in (Op.STUDY, Op.DISCARD) else integer(given[place])
        return Call(line, op, sys.intern(worker), target, *_content(op, given, line, reading))
    except MALFORMED as error:
        return _gap(text, line, f"it is no operation of Optuna's: {explain(error)}")


def _gap(text: bytes, line: int, why: str, torn: bool = False) -> Gap:
    # NUL bytes may stand for any number of lines, of which the ends say nothing.
    seen = [] if b"\0" in text else _HINT.findall(text)
    hints = {name.decode(): int(value) for name, value in reversed(seen)}
    return Gap(line, len(text), why, hints, torn)


def _content(op: Op, given: dict[str, Any], line: int, reading: Reading) -> tuple[int | None, Any]:
    """The line's time, if it has one, and what it says."""
    match op:
        case Op.PARAM:
            param = param_of(given["param_value_internal"], given["distribution"])
            return None, (sys.intern(reading.name(given["param_name"], line)), param)
        case Op.REPORT:
            return None, (integer(given["step"]), number(given["intermediate_value"]))
        case Op.STATE:
            stamp = given.get("datetime_complete", given.get("datetime_start"))
            return reading.micros(stamp), (_state(given["state"]), _values(given["values"]))
        case Op.TRIAL if _TEMPLATE_FIELDS.isdisjoint(given):
            return reading.micros(given["datetime_start"]), None
        case Op.TRIAL:
            template = _template(given, line, reading)
            return template.finished or template.started, template
        case Op.STUDY:
            if not given["directions"] or set(given["directions"]) - DIRECTIONS.keys():
                raise ValueError("each direction must be 1 or 2")
            directions = tuple(DIRECTIONS[direction] for direction in given["directions"])
            return None, (reading.name(given["study_name"], line), directions)
    return None, reading.attrs(given[_ATTRS[op]], line) if op in _ATTRS else None


def _template(given: dict[str, Any], line: int, reading: Reading) -> Template:
    return Template(
        _state(given.get("state", 0)),
        reading.micros(given["datetime_start"]),
        reading.micros(given.get("datetime_complete")),
        _values(given.get("values") if given.get("value") is None else [given["value"]]),
        {
            reading.name(name, line): param_of(internal, given["distributions"][name])
            for name, internal in given.get("params", {}).items()
        },
        {int(step): number(value) for step, value in given.get("intermediate_values", {}).items()},
        reading.attrs(given.get("user_attrs", {}), line),
        reading.attrs(given.get("system_attrs", {}), line),
    )


def _state(code: Any) -> TrialState:
    if integer(code) not in range(len(STATES)):
        raise ValueError(f"{code} is no state")
    return STATES[code]


def _values(values: Any) -> list[float] | None:
    return None if values is None else list(map(number, values))
