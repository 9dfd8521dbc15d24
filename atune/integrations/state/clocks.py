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
    """Whether two runs began with other times from the hour before their starts, or deadlines."""
    return (
        then[0] != now[0]
        and all(
            type(value) is datetime
            or (type(value) is float and value > max(since.monotonic - 3600, since.monotonic / 2))
            for value, since in (then, now)
        )
        and not any(type(it) is float and it.is_integer() for it, _ in (then, now))
    )


def without_pause(value: Any, clock: int, since: Moment) -> Any:
    seconds = now()[clock] - since[clock]
    return value + (timedelta(seconds=seconds) if type(value) is datetime else type(value)(seconds))
