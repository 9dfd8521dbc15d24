"""How values that plain JSON would bend are written: see "Values" in journal_spec/."""

import math
import re
import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from atune.model.distributions import Distribution, distribution_from_plain, distribution_to_plain
from atune.model.frozen import FrozenDict, FrozenList
from atune.model.plain import MAX_INTEGER_BITS, MAX_NESTING

_NAMED_BITS = {
    "NaN": "7ff8000000000000",
    "Infinity": "7ff0000000000000",
    "-Infinity": "fff0000000000000",
}
_NAMES = {bits: name for name, bits in _NAMED_BITS.items()}
_TAGS = ("$float", "$int", "$object")
_NAN = re.compile(r"NaN:[7f]ff(?!0{13})[0-9a-f]{13}")
_DECIMAL = re.compile(r"-?[1-9][0-9]{0,1300}")


def encode_float(value: float) -> float | str:
    """For a field that can only hold a float, where a string is unambiguous."""
    if math.isfinite(value):
        return value
    bits = struct.pack(">d", value).hex()
    return _NAMES.get(bits, f"NaN:{bits}")


def decode_float(value: Any) -> float:
    if type(value) is float:
        return value
    if type(value) is str and (value in _NAMED_BITS or _NAN.fullmatch(value)):
        return float(struct.unpack(">d", bytes.fromhex(_NAMED_BITS.get(value, value[4:])))[0])
    raise ValueError(f"{value!r:.60} is not a float")


def encode_floats(values: Iterable[float]) -> list[float | str]:
    return list(map(encode_float, values))


def decode_floats(values: Any) -> tuple[float, ...]:
    if type(values) is not list:
        raise ValueError(f"{values!r:.60} is not a list of floats")
    return tuple(map(decode_float, values))


def encode_value(value: Any) -> Any:
    """For a field that can hold any plain value, where what is not JSON needs a tag."""
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": encode_float(value)}
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else {"$int": str(value)}
    if isinstance(value, list | tuple):
        return [encode_value(item) for item in value]
    if isinstance(value, dict):
        encoded = encode_members(value)
        return {"$object": encoded} if _tag_of(value) else encoded
    return value


def encode_members(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """For a field that is always an object, and so needs no tag of its own."""
    return {key: encode_value(item) for key, item in mapping.items()}


def decode_value(value: Any, depth: int = 0) -> Any:
    """The value, with its lists and objects frozen."""
    kind = type(value)
    if kind is not list and kind is not dict:
        return value
    tag = _tag_of(value) if kind is dict else None
    content = value[tag] if tag else value
    if tag == "$float":
        return decode_float(content)
    if tag == "$int":
        is_decimal = type(content) is str and _DECIMAL.fullmatch(content)
        if not is_decimal or int(content).bit_length() > MAX_INTEGER_BITS:
            raise ValueError(f"$int must be decimal text for at most {MAX_INTEGER_BITS} bits")
        return int(content)
    if depth >= MAX_NESTING:
        raise ValueError(f"a value is nested more than {MAX_NESTING} deep")
    if kind is list:
        return FrozenList([decode_value(item, depth + 1) for item in content])
    return decode_members(content, depth + 1)


def decode_members(mapping: Any, depth: int = 0) -> FrozenDict[Any]:
    if type(mapping) is not dict:
        raise ValueError(f"{mapping!r:.60} is not an object")
    return FrozenDict({key: decode_value(item, depth) for key, item in mapping.items()})


def encode_distribution(distribution: Distribution) -> dict[str, Any]:
    return encode_members(distribution_to_plain(distribution))


def decode_distribution(members: Any) -> Distribution:
    return interned(distribution_from_plain(decode_members(members)))


@lru_cache(maxsize=4096)
def interned(distribution: Distribution) -> Distribution:
    """One object for equal distributions, which makes comparing them free."""
    return distribution


def _tag_of(mapping: dict[str, Any]) -> str | None:
    return next((key for key in mapping if key in _TAGS), None) if len(mapping) == 1 else None
