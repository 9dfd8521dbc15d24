"""What a sampler is asked, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from atune.journal.entry import Note
from atune.journal.view import StudyView
from atune.model.config import StudyConfig
from atune.model.distributions import Space
from atune.model.frozen import EMPTY
from atune.model.trial import FrozenTrial


@dataclass(slots=True)
class Leeway:
    """What other last bits could have made of an answer. A built-in sampler fills it in.

    If it stays empty, the values came straight from random words, the same on every platform.
    """

    # For each group of values that a model gave: those, and any that only narrowly lost to them.
    rivals: list[list[Mapping[str, Any]]] = field(default_factory=list)
    # A last bit could have grown into any answer, as it can in an optimiser.
    is_unbounded: bool = False


@dataclass(slots=True)
class Request:
    """A call for one value of each parameter in `space`, for trial `number`.

    A trial's first request covers the known space, which may be empty. Each parameter that the
    objective asks for beyond it makes one more request, with the same view.
    """

    view: StudyView
    number: int
    space: Space
    first: bool = True
    # What the trial holds already: enqueued values, and the answers to earlier requests.
    params: Mapping[str, Any] = EMPTY
    note: Note | None = None
    # Only an audit gives one.
    leeway: Leeway | None = None


@dataclass(slots=True)
class Proposal:
    """An answer with more to it than values. The rest is recorded only for a first request.

    `note` is a little JSON that later views give back to this sampler. `fidelity` is the step
    to train to, and `partial` says that the trial ends pruned there. A `scarce` proposal hands
    out something that only one trial may have, so it is taken again if its view was overtaken.
    One that `repeats` a trial on purpose says so in answer to every request.
    """

    params: Mapping[str, Any]
    note: Mapping[str, Any] | None = None
    fidelity: int | None = None
    partial: bool = False
    scarce: bool = False
    repeats: bool = False


class Sampler(Protocol):
    """A pure function of its settings and the request. What it keeps must be only a cache.

    It may also define any of the `Traits`. A dataclass's fields are recorded as its settings.
    """

    def sample(self, request: Request) -> Mapping[str, Any] | Proposal: ...


class FiniteSampler(Sampler, Protocol):
    """One that runs out of points. Its first answer is taken under the lock, so it is quick."""

    def proposable(self, config: StudyConfig, space: Space) -> Space: ...

    def is_exhausted(self, view: StudyView) -> bool:
        """Whether a new trial would get no point."""


class Traits(NamedTuple):
    """All else that a sampler may define, and what holds if it does not."""

    # Refuses a study that it cannot serve.
    check: Callable[[StudyConfig], object] | None = None
    # Called once this handle has ended a trial.
    after_trial: Callable[[StudyView, FrozenTrial], object] | None = None
    # Its draws depend on no result, so one can be taken before the last result is written.
    ignores_history: bool = False
    # The part of the known space that a first request covers.
    proposable: Callable[[StudyConfig, Space], Space] = lambda config, space: space
    # It is a `FiniteSampler`.
    is_finite: bool = False
    # An answer that another trial holds is moved to an untried point nearby.
    avoids_repeats: bool = False
    # So is one whose numbers are all within this share of their ranges of an unfinished trial's.
    spacing: float = 0.0
    # It says how far each trial goes, from `min_resource` to `max_resource`.
    sets_fidelity: bool = False
    min_resource: int = 1
    max_resource: int | None = None
    # The packages on whose versions the last bit of a draw depends.
    libraries: tuple[str, ...] = ()

    @classmethod
    def of(cls, sampler: object) -> "Traits":
        return cls._make(getattr(sampler, *field) for field in cls._field_defaults.items())
