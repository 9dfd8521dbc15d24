"""Reading and comparing parity blocks, as journal_spec/parity.md says."""

import json
import re
import struct
from itertools import zip_longest
from typing import Any, NamedTuple

FIRST_LINE = "atune-parity/1"

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TOKEN = rf'{_QUOTED}|[^ "]+'
_NAME = rf"(?P<name>{_QUOTED}|[\w.-]+)"
_LINE = re.compile(rf'(?P<key>[^ "]+(?:{_QUOTED})?):(?P<values>(?: (?:{_TOKEN}))+)')
_FLOAT = re.compile(r"-?\d+(\.\d+(e[+-]?\d+)?|e[+-]?\d+)")
_HEAD = ("study", "seed", "trials", "sampler")
# In the order of the block. Within a section, lines go by trial number and then by name.
_SECTIONS = (
    *_HEAD,
    r"best\.number|front\.size",
    rf"(?:best|front\.(?P<number>\d+))\.(?:value|param\.{_NAME})",
    rf"range\.(?P<number>\d+)\.{_NAME}",
)


class BlockError(ValueError):
    pass


class Line(NamedTuple):
    text: str
    key: str
    # A float is its bits, and all else is its text.
    values: list[bytes | str]


def last_block(output: str) -> str:
    """The block with which an example's output ends."""
    starts = [found.start() for found in re.finditer("^atune-parity/", output, re.MULTILINE)]
    if not starts:
        raise BlockError("it printed no parity block")
    return output[starts[-1] :].removesuffix("\n")


def parse(block: str) -> list[Line]:
    first, *texts = block.split("\n")
    if first != FIRST_LINE:
        raise BlockError(f"the first line is {first!r}, not {FIRST_LINE!r}")
    lines = list(map(_line, texts))
    places = [_place(line.key) for line in lines]
    for line, before, place in zip(lines[1:], places, places[1:], strict=False):
        if place <= before:
            raise BlockError(f"the key {line.key} is out of order, or comes twice")
    if [place[0] for place in places[: len(_HEAD) + 1]] != list(range(len(_HEAD) + 1)):
        raise BlockError(f"it must begin with {', '.join(_HEAD)}, and best.number or front.size")
    return lines


def differences(one: str, other: str) -> list[str]:
    pairs = zip_longest(parse(one), parse(other), fillvalue=Line("", "", []))
    return [f"{a.text!r} is not {b.text!r}" for a, b in pairs if a[1:] != b[1:]]


def _line(text: str) -> Line:
    found = _LINE.fullmatch(text)
    if not (found and text.isascii() and text.isprintable()):
        raise BlockError(f"{text!r} is not `key: value` in printable ASCII")
    tokens = re.findall(_TOKEN, found["values"])
    values = [struct.pack(">d", float(t)) if _FLOAT.fullmatch(t) else t for t in tokens]
    return Line(text, found["key"], values)


def _place(key: str) -> tuple[Any, ...]:
    for section, pattern in enumerate(_SECTIONS):
        if found := re.fullmatch(pattern, key):
            number, name = found.groupdict().get("number"), found.groupdict().get("name")
            names = () if name is None else (json.loads(name) if name[0] == '"' else name,)
            return section, int(number or 0), *names
    raise BlockError(f"the key {key} is unknown")
