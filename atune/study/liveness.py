"""Deciding whether a silent worker is dead, without comparing any two hosts' clocks."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from atune.host.processes import Life
from atune.storage.beating import GONE

# A quiet worker's `heartbeat` lines start this far apart and double: 172 lines in a week.
_FIRST_LINE_SECONDS, _LAST_LINE_SECONDS = 60.0, 3600.0


class Signs(NamedTuple):
    """What can be seen of a worker: its process, its last line and its heartbeat."""

    life: Life
    heard_seq: int
    beat: bytes | None


@dataclass
class Observation:
    """What one worker knows of another. Times are on the observer's monotonic clock."""

    signs: Signs
    looked_at: float
    # The latest moment after which the worker is known to have lived.
    alive_after: float = -math.inf
    silent_seconds: float = 0.0

    def update(self, signs: Signs, now: float, longest_gap: float) -> None:
        # A heartbeat that is missing or cannot be read is no sign of life.
        beat = self.signs.beat if signs.beat is None else signs.beat
        if signs.life is Life.RUNNING:
            self.alive_after, self.silent_seconds = now, 0.0
        elif (signs.heard_seq, beat) != self.signs[1:]:
            self.alive_after, self.silent_seconds = self.looked_at, 0.0
        else:
            # While we could not look, perhaps for an outage, it may not have been able to beat.
            self.silent_seconds += min(now - self.looked_at, longest_gap)
        self.signs, self.looked_at = signs._replace(beat=beat), now

    def cause_of_death(self, timeout_seconds: float) -> str | None:
        life, _, beat = self.signs
        if life is Life.GONE or beat == GONE:
            return "it gave its trials up" if life is Life.RUNNING else "its process is gone"
        if self.silent_seconds >= timeout_seconds:
            return f"no heartbeat for {timeout_seconds:g} s"
        return None


class Silence:
    """Says when a worker that has written nothing for a while owes a `heartbeat` line."""

    def __init__(self, timeout_seconds: float) -> None:
        self._first_gap = self._gap = min(_FIRST_LINE_SECONDS, timeout_seconds)
        self._heard_seq, self._since = -1, 0.0

    def needs_line(self, heard_seq: int, now: float, has_file: bool) -> bool:
        if heard_seq != self._heard_seq:
            self._heard_seq, self._since, self._gap = heard_seq, now, self._first_gap
        # Where no heartbeat file can be kept, lines are the only sign of life.
        return now - self._since >= (self._gap if has_file else self._first_gap / 4)

    def broken_by_line(self, seq: int, now: float) -> None:
        self._heard_seq, self._since = seq, now
        self._gap = min(2 * self._gap, _LAST_LINE_SECONDS)
