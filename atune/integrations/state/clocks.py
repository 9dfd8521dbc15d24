"""Readings of a clock among a training's values. A pause must not use up a time limit."""

import time
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from atune.model.clock import SystemClock

# A deadline may lie this far ahead. No other number is near the seconds since 1970.
_YEAR = 365 * 24 * 3600


class Moment(NamedTuple):
    wall: float
    monotonic: float


def now() -> Moment:
    return Moment(SystemClock().now_micros() / 1e6, time.monotonic())


def clock_of(value: Any, since: Moment) -> int | None:
    """The field of a moment from which it was read, if that was done `since`."""
    seconds = value.timestamp() if type(value) is datetime and 2000 < value.year < 9000 else value
    if type(seconds) in (int, float) and int(since.wall) <= seconds <= since.wall + _YEAR:
        return 0
    return 1 if type(seconds) is float and since.monotonic <= seconds <= time.monotonic() else None


def are_readings(then: tuple[Any, Moment], now: tuple[Any, Moment]) -> bool:
    """Whether two runs began with times from the hour before their starts, or with deadlines."""
    (old, first), (new, second) = then, now
    if type(old) is type(new) is datetime:
        return bool(old != new)
    if not (type(old) is type(new) is float) or old.is_integer() or new.is_integer():
        return False
    # On a machine that has just booted, the monotonic clock is among ordinary numbers. But a
    # reading keeps its distance from the run's start, and a setting stays where it is.
    return any(
        old > max(start - 3600, start / 2)
        and new > max(restart - 3600, restart / 2)
        and abs((new - restart) - (old - start)) < abs(new - old)
        for start, restart in zip(first, second, strict=True)
    )


def without_pause(value: Any, clock: int, since: Moment) -> Any:
    seconds = now()[clock] - since[clock]
    return value + (timedelta(seconds=seconds) if type(value) is datetime else type(value)(seconds))
