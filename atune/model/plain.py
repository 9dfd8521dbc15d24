"""Turn what users hand us into plain JSON values, or refuse it before anything is written."""

import operator
from collections.abc import Mapping
from typing import Any, TypeAlias

from atune.model.errors import UsageError

Scalar: TypeAlias = bool | int | float | str | None

MAX_NESTING = 64
MAX_INTEGER_BITS = 4096
RESERVED_PREFIX = "atune:"


def plain(value: Any, what: str, depth: int = 0) -> Any:
    """`value` in built-in JSON types. numpy scalars and arrays become numbers and lists."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        if value.bit_length() > MAX_INTEGER_BITS:
            raise UsageError(f"{what} holds an integer of more than {MAX_INTEGER_BITS} bits")
        return int(value)
    if isinstance(value, str):
        return text(value, what)
    if depth >= MAX_NESTING:
        raise UsageError(f"{what} is nested more than {MAX_NESTING} deep")
    if isinstance(value, list | tuple):
        return [plain(item, what, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {text(k, f"a key in {what}"): plain(v, what, depth + 1) for k, v in value.items()}
    raise UsageError(f"{what} holds a {type(value).__name__}, which JSON cannot store")


def scalar(value: Any, what: str) -> Scalar:
    result: Scalar | list[Any] | dict[str, Any] = plain(value, what)
    if isinstance(result, list | dict):
        raise UsageError(f"{what} must be None, a bool, a number or a string, not {value!r}")
    return result


def text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{what} must be a string, not {value!r}")
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise UsageError(f"{what} holds a lone surrogate, which UTF-8 cannot store") from None


def storable(message: str, limit: int) -> str:
    """Text that we must keep whatever it holds, such as an error. Any shortening is marked."""
    if len(message) > limit:
        half = limit // 2
        cut = len(message) - 2 * half
        message = f"{message[:half]}[... {cut} characters left out ...]{message[-half:]}"
    return message.encode(errors="backslashreplace").decode()


def user_key(value: Any, what: str) -> str:
    """A name chosen by a user, which may not reach into our own namespace."""
    key = text(value, what)
    if key.startswith(RESERVED_PREFIX):
        raise UsageError(f"{what} {key!r} is reserved: keys that begin with 'atune:' are atune's")
    return key


def whole(value: Any, what: str, least: int | None = None) -> int:
    try:
        result = operator.index(value)
    except TypeError:
        raise UsageError(f"{what} must be a whole number, not {value!r}") from None
    if least is not None and result < least:
        raise UsageError(f"{what} must be at least {least}, not {result}")
    return result


def real(value: Any, what: str) -> float:
    # float() would also parse text, and "0.5" is a bug in the caller, not a number.
    if not isinstance(value, str | bytes | bytearray):
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
    raise UsageError(f"{what} must be a number, not {storable(repr(value), 200)}")


def reals(value: Any, what: str) -> tuple[float, ...]:
    """One number or a sequence of them, as a vector."""
    if type(value) is float:
        return (value,)
    if hasattr(value, "tolist"):
        value = value.tolist()
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(real(_sole(item), what) for item in items)


def _sole(item: Any) -> Any:
    """What an array of one element holds, whatever its shape."""
    item = item.tolist() if hasattr(item, "tolist") else item
    for _ in range(MAX_NESTING):
        if not (isinstance(item, list) and len(item) == 1):
            break
        item = item[0]
    return item
