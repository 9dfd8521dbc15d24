"""FrozenTrial: one trial at one moment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from atune.model.checkpoint import Checkpoint as Checkpoint
from atune.model.distributions import Space
from atune.model.errors import UsageError
from atune.model.fixed import GivenParams
from atune.model.frozen import EMPTY, by_key
from atune.model.rerun import Rerun
from atune.model.spelling import no_such_member
from atune.model.states import COMPLETE, PRUNED, WAITING, TrialState

Values = tuple[float, ...]


class Intermediate(NamedTuple):
    step: int
    values: Values


class Replicate(NamedTuple):
    index: int  # type: ignore[assignment]  # It hides tuple.index, which nobody needs here.
    seed: int
    values: Values


class Place(Protocol):
    """Where a study and its trials' files are."""

    @property
    def journal(self) -> str | None:
        """None for a study in memory."""

    def path(self, number: int, replicate: int | None = None) -> Path: ...
    def current(self, checkpoint: Checkpoint | None) -> Checkpoint | None: ...
    def is_elsewhere(self, reference: str) -> bool: ...


class Background(NamedTuple):
    """What a snapshot knows beyond its fields, for its properties and for `add_trials`."""

    # None in a sampler's view, which knows of no file.
    place: Place | None
    study: str
    journal_id: str
    directions: tuple[str, ...]
    metric_names: tuple[str, ...]
    created_micros: int
    started_micros: int | None
    finished_micros: int | None
    set_aside: str | None
    cost: float | None
    # If it was itself carried over, the key that it had then.
    key: str | None
    # The names whose `distributions` only stand in for a range that is not known.
    rangeless: tuple[str, ...]
    # Its names in the order of use, which tells a sampler how its branches run.
    order: tuple[str, ...]
    # These are of the first replicate in a fan. Few ask for the seed, which takes a while.
    replicate: int | None
    seed: Callable[[], int] | None
    checkpoint: Checkpoint | None
    # Whether its objective read `checkpoint` before its first parameter.
    is_checkpoint_first: bool
    fidelity: int | None


class _Traceable(GivenParams):
    """Places that are no fields, so that equality and `dataclasses.replace` pass them by."""

    __slots__ = ("_background", "_rerun")


@dataclass(frozen=True, slots=True, repr=False)
class FrozenTrial(_Traceable):
    """An immutable snapshot, safe to hold while the study moves on.

    An objective can be called with it, and then gets these parameters and records nothing.
    """

    id: int
    number: int
    study: int
    state: TrialState = WAITING
    params: Mapping[str, Any] = EMPTY
    distributions: Space = EMPTY
    values: Values | None = None
    intermediates: tuple[Intermediate, ...] = ()
    created_at_millis: int = 0
    finished_at_millis: int | None = None
    heartbeat_millis: int | None = None
    retries: int = 0
    error: str | None = None
    worker: str | None = None
    parent: int | None = None
    replicates: tuple[Replicate, ...] = ()
    constraints: Values = ()
    user_attrs: Mapping[str, Any] = EMPTY

    def __reduce__(self) -> tuple[Any, ...]:
        values = [getattr(self, spec.name) for spec in fields(self)]
        return _unpickled, (values, background_of(self))

    def __deepcopy__(self, memo: object) -> "FrozenTrial":
        """As for a live trial: a library's clone shares the folder."""
        return self

    def __repr__(self) -> str:
        values, last = self.objective_value, self.last_intermediate
        shown: dict[str, Any] = {"number": self.number, "state": self.state}
        if values:
            shown |= {"value": values[0]} if len(values) == 1 else {"values": values}
        shown |= {"params": self.params} | ({"step": last.step} if last else {})
        rare = ("constraints", "user_attrs", "error", "retries", "parent")
        shown |= {name: it for name in rare if (it := getattr(self, name)) != _DEFAULTS[name]}
        return f"FrozenTrial({', '.join(f'{name}={it!r}' for name, it in shown.items())})"

    if not TYPE_CHECKING:
        __getattr__ = no_such_member

    @property
    def seed(self) -> int | None:
        """What the objective got as `trial.seed`. None unless atune ran it, in this study."""
        return known.seed() if (known := background_of(self)) and known.seed else None

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The latest that it reported, or else the one that it was forked from.

        Once an objective runs with this snapshot, it is the latest that this run has reported.
        """
        known = background_of(self)
        saved = known.checkpoint if known else None
        if known and known.place:
            saved = known.place.current(saved)
        return rerun_of(self).checkpoint(saved)

    @property
    def folder(self) -> Path:
        """For an objective: a temporary folder, which ends with this object. See `saved_folder`."""
        return Path(rerun_of(self).scratch.name)

    @property
    def saved_folder(self) -> Path:
        """The `trial.folder` that it had in the study. It exists only if the objective used it."""
        if (known := background_of(self)) is None or known.place is None:
            raise UsageError(f"this copy of trial {self.number} is not linked to a journal")
        return known.place.path(self.number, known.replicate)

    @property
    def duration(self) -> timedelta | None:
        """From the start of its last attempt to its end."""
        known = background_of(self)
        if known is None or known.started_micros is None or known.finished_micros is None:
            return None
        return timedelta(microseconds=known.finished_micros - known.started_micros)

    @property
    def replicate(self) -> int | None:
        """0 in a fan, whose first run `seed`, `checkpoint` and `saved_folder` are about."""
        return known.replicate if (known := background_of(self)) else None

    @property
    def fidelity(self) -> int | None:
        return known.fidelity if (known := background_of(self)) else None

    @property
    def last_intermediate(self) -> Intermediate | None:
        return self.intermediates[-1] if self.intermediates else None

    @property
    def intermediate_values(self) -> dict[int, float]:
        """`intermediates` by step, for a study with one objective."""
        if any(len(values) > 1 for _, values in self.intermediates):
            raise UsageError(f"trial {self.number} has several objectives: use `intermediates`")
        return {step: values[0] for step, values in self.intermediates}

    @property
    def objective_value(self) -> Values | None:
        """A complete trial's result, or a pruned one's last report."""
        last = self.last_intermediate
        return objective_value(self.state, self.values, last.values if last else None)

    @property
    def value(self) -> float | None:
        """`objective_value` as one number, for a study with one objective."""
        values = self.objective_value
        if values is not None and len(values) > 1:
            raise UsageError(f"trial {self.number} has {len(values)} objectives: use `values`")
        return values[0] if values else None

    def report(self, value: Any, step: int, *, checkpoint: str | None = None) -> None:
        rerun_of(self).report(step, checkpoint)

    def set_user_attr(self, key: str, value: Any) -> None:
        """As in Optuna, it shows in this object alone, and not in the study."""
        object.__setattr__(self, "user_attrs", by_key({**self.user_attrs, key: value}))

    def _given(self, name: str) -> Any:
        known, exposed = background_of(self), None
        if known and known.place and (saved := known.checkpoint):
            exposed = saved.reference if known.place.is_elsewhere(saved.reference) else None
        may_resume = self.state is not COMPLETE or bool(known and known.is_checkpoint_first)
        rerun_of(self).suggest(may_resume, exposed)
        return GivenParams._given(self, name)


_DEFAULTS = {spec.name: spec.default for spec in fields(FrozenTrial)}


def with_background(trial: FrozenTrial, background: Background | None) -> FrozenTrial:
    object.__setattr__(trial, "_background", background)
    return trial


def background_of(trial: FrozenTrial) -> Background | None:
    """None for a trial that was made or altered by hand."""
    return getattr(trial, "_background", None)


def rerun_of(trial: FrozenTrial) -> Rerun:
    """Made on first use, since few snapshots are ever run."""
    if (rerun := getattr(trial, "_rerun", None)) is None:
        object.__setattr__(trial, "_rerun", rerun := Rerun(trial.number))
    return rerun


def _unpickled(values: list[Any], background: Background | None) -> FrozenTrial:
    return with_background(FrozenTrial(*values), background)


def objective_value(
    state: TrialState, values: Values | None, last_report: Values | None
) -> Values | None:
    if state == PRUNED:
        return values or last_report
    return values if state == COMPLETE else None
