"""Deciding whether a silent worker is dead, without comparing any two hosts' clocks."""

from dataclasses import dataclass
from typing import NamedTuple

from atune.host.processes import Life
from atune.storage.pulse import GONE


class Signs(NamedTuple):
    """What can be seen of a worker: its process, its last line and its pulse."""

    life: Life
    heard_seq: int
    pulse: bytes | None


@dataclass
class Vigil:
    """One observer's watch over one worker. Times are on the observer's monotonic clock."""

    signs: Signs
    looked_at: float
    # When the earliest look was taken after which the worker is known to have lived.
    alive_after: float | None = None
    silent_seconds: float = 0.0

    def observe(self, signs: Signs, now: float, longest_gap: float) -> None:
        # A pulse that is missing or cannot be read is no sign of life.
        pulse = self.signs.pulse if signs.pulse is None else signs.pulse
        if signs.life is Life.RUNNING:
            self.alive_after, self.silent_seconds = now, 0.0
        elif (signs.heard_seq, pulse) != self.signs[1:]:
            self.alive_after, self.silent_seconds = self.looked_at, 0.0
        else:
            # While we could not look, perhaps for an outage, it may not have been able to beat.
            self.silent_seconds += min(now - self.looked_at, longest_gap)
        self.signs, self.looked_at = signs._replace(pulse=pulse), now

    def cause_of_death(self, timeout_seconds: float) -> str | None:
        life, _, pulse = self.signs
        if life is Life.GONE or (pulse == GONE and life is Life.UNKNOWN):
            return "its process is gone"
        if self.silent_seconds >= timeout_seconds:
            return f"no heartbeat for {timeout_seconds:g} s"
        return None
