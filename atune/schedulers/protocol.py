"""What a scheduler is asked, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from atune.journal.view import StudyView
from atune.model.frozen import EMPTY


@dataclass(frozen=True)
class Decision:
    """What becomes of a trial, why, and the figures behind that. It is recorded as it stands."""

    action: Literal["continue", "prune", "pause"]
    reason: str
    evidence: Mapping[str, Any] = EMPTY


class Scheduler(Protocol):
    """A pure function of its settings and the view. What it keeps must be only a cache.

    It may also define `check(config: StudyConfig)`, to refuse a study that it cannot serve.
    If it is a dataclass, its fields are recorded as its settings.
    """

    def judge(self, view: StudyView, number: int) -> Decision | None:
        """Called after each report of trial `number`. None means that nothing was at stake."""
