"""Time. Nothing else reads the time of day, so a test can drive a deadline."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Protocol

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The years 1000 to 9000, which every time zone can show.
MICROS_RANGE = range(-30_610_224_000_000_000, 221_845_392_000_000_000)


class Clock(Protocol):
    def now_micros(self) -> int:
        """Microseconds since 1970, in UTC."""


class SystemClock:
    def now_micros(self) -> int:
        return time.time_ns() // 1000


@dataclass
class ManualClock:
    """A clock that moves only when told to."""

    micros: int = 0

    def now_micros(self) -> int:
        return self.micros

    def advance(self, seconds: float) -> None:
        self.micros += round(seconds * 1e6)


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


def to_micros(moment: datetime) -> int:
    """A moment without a zone is taken as local time."""
    return (moment.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1)
