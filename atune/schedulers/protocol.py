"""What a scheduler is asked, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from atune.journal.view import StudyView
from atune.model.config import StudyConfig
from atune.model.frozen import EMPTY


@dataclass(frozen=True)
class Decision:
    """What becomes of a trial, why, and the figures behind that. It is recorded as it stands."""

    action: Literal["continue", "prune", "pause"]
    reason: str
    evidence: Mapping[str, Any] = EMPTY


class Vacancy(NamedTuple):
    """A free worker's budget: whether it may create a trial, and the number to stay below."""

    may_create: bool
    limit: int | None

    def admits(self, number: int) -> bool:
        return self.limit is None or number < self.limit


@dataclass(frozen=True)
class Assignment:
    """Work for a free worker.

    - "start": a new trial from the sampler.
    - "resume": paused trial `number`.
    - "fork": a new trial with `params`, from the checkpoint that trial `number` had at `step`,
      or else its latest. The paused trial `prunes`, if given, ends in the same commit.

    A new trial keeps `plan`, which `view.plan` gives back.
    """

    action: Literal["start", "resume", "fork"]
    reason: str
    evidence: Mapping[str, Any] = EMPTY
    number: int | None = None
    params: Mapping[str, Any] = EMPTY
    prunes: int | None = None
    plan: Mapping[str, Any] = EMPTY
    step: int | None = None


class Scheduler(Protocol):
    """A pure function of its settings and the view. What it keeps must be only a cache.

    It may also define any of the `Traits`. A dataclass's fields are recorded as its settings.
    """

    def judge(self, view: StudyView, number: int) -> Decision | None:
        """Called after each report of trial `number`. None means that nothing was at stake."""


class PausingScheduler(Scheduler, Protocol):
    """A scheduler that shares workers out among paused trials. It needs checkpoints."""

    @property
    def pauses(self) -> bool:
        """Whether the two methods below are in use."""

    def assign(self, view: StudyView, vacancy: Vacancy) -> Assignment | None:
        """What a free worker does when no trial is waiting. None sends it home."""

    def boundary(self, view: StudyView, number: int) -> int | None:
        """The step from which `judge` would next pause this trial, if there is one.

        The replicates of a fan all advance that far before it is judged.
        """


class Traits(NamedTuple):
    """All else that a scheduler may define, and what holds if it does not."""

    # Refuses a study that it cannot serve.
    check: Callable[[StudyConfig], object] | None = None
    # It is a `PausingScheduler`.
    pauses: bool = False
    # It forks, so an objective may not overwrite a checkpoint file.
    forks: bool = False
    # The last step that trials report.
    max_resource: int | None = None
    # The packages on whose versions the last bit of a decision depends.
    libraries: tuple[str, ...] = ()
    # Whether other last bits could turn the verdict that has this evidence. Without it, a
    # built-in's arithmetic is the same on every platform.
    is_close_call: Callable[[Mapping[str, Any]], bool] | None = None

    @classmethod
    def of(cls, scheduler: object) -> "Traits":
        return cls._make(getattr(scheduler, *field) for field in cls._field_defaults.items())
