"""Reading a study, from a live handle or from a replay."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from atune.journal.entry import TrialEntry
from atune.journal.ranking import feasible_leaders, is_unmeasured, leaders
from atune.journal.snapshots import freeze
from atune.journal.state import JournalState, StudyState
from atune.journal.view import StudyView
from atune.journal.words import rounded, show_members
from atune.model.config import Direction, StudyConfig
from atune.model.distributions import Distribution
from atune.model.errors import NoResult, UsageError
from atune.model.extras import import_extra
from atune.model.frozen import by_key
from atune.model.plain import whole
from atune.model.printable import printable
from atune.model.spelling import knows_optunas, no_such_member, not_a_list
from atune.model.states import COMPLETE, FAILED, TrialState
from atune.model.trial import FrozenTrial, Replicate, Values
from atune.reading.tables import trial_frame
from atune.storage.folders import Folders

if TYPE_CHECKING:
    import pandas
    import plotly.graph_objects

    from atune.runners.protocol import Objective, Runner
    from atune.runners.reproducing import Reproduction

Folded = tuple[JournalState, StudyState]

NONE_COMPLETE = "no trial is complete, so the best are among those that got furthest"


class StudyReader:
    """Everything that can be read from a study. Each call sees one moment."""

    config: StudyConfig
    _file: str | None = None
    _folders: Folders | None = None
    _warned_of_incomplete = False

    def folded(self) -> AbstractContextManager[Folded]:
        """The fold's own state, up to date. For atune's commands: it is not a stable interface."""
        raise NotImplementedError

    def __repr__(self) -> str:
        with self.folded() as (_, study):
            facts = filter(None, [describe_counts(study), describe_lead(study, with_params=True)])
            text = f"study {self.name!r} in {self._file or 'memory'}: {'; '.join(facts)}"
        return f"<{printable(text)}>"

    if not TYPE_CHECKING:
        __getattr__, __iter__ = no_such_member, not_a_list

    @property
    def name(self) -> str:
        return self.config.name

    @property
    def study_name(self) -> str:
        return self.name

    @property
    def seed(self) -> int | None:
        return self.config.seed

    @property
    def directions(self) -> list[Direction]:
        return list(map(Direction, self.config.directions))

    @property
    def direction(self) -> Direction:
        self._need_one_objective("direction", "directions")
        return self.directions[0]

    @property
    def metric_names(self) -> list[str] | None:
        return None if self.config.metric_names is None else list(self.config.metric_names)

    @property
    def user_attrs(self) -> Mapping[str, Any]:
        with self.folded() as (_, study):
            return by_key(study.user_attrs)

    @property
    def counts(self) -> dict[TrialState, int]:
        """How many trials are in each state."""
        with self.folded() as (_, study):
            return dict(study.counts)

    @property
    def trials(self) -> list[FrozenTrial]:
        return self.get_trials()

    @knows_optunas("deepcopy")
    def get_trials(self, states: Iterable[TrialState | str] | None = None) -> list[FrozenTrial]:
        """The trials by number, or only those in `states`."""
        states = [states] if isinstance(states, str) else states
        wanted = set(TrialState) if states is None else set(map(TrialState, states))
        with self.folded() as (state, study):
            return [self._frozen(state, study, t) for t in study.trials if t.state in wanted]

    def get_trial(self, number: int) -> FrozenTrial:
        with self.folded() as (state, study):
            return self._frozen(state, study, study.trial(whole(number, "a trial number")))

    def trial_fan(self, number: int) -> tuple[Replicate, ...]:
        return self.get_trial(number).replicates

    def trial_constraints(self, number: int) -> Values:
        return self.get_trial(number).constraints

    @property
    def best_trial(self) -> FrozenTrial:
        """The best feasible complete trial. A tie goes to the lower number.

        While none is complete, it is the best of the pruned or paused that got furthest.
        """
        self._need_one_objective("best trial", "pareto_front()")
        with self.folded() as (state, study):
            if not (standings := feasible_leaders(study)):
                raise NoResult(why_no_result(study))
            return self._frozen(state, study, self._leading(study, standings[0].number))

    @property
    def best_params(self) -> dict[str, Any]:
        """In the order in which the trial asked for them."""
        best = self.best_trial
        with self.folded() as (_, study):
            return dict(study.trials[best.number].values_by_name())

    @property
    def best_value(self) -> float:
        best = self.best_trial
        return (best.objective_value or best.intermediates[-1].values)[0]

    def pareto_front(self) -> list[FrozenTrial]:
        """The trials that none dominates, by number. If none is feasible: the least infeasible."""
        with self.folded() as (state, study):
            numbers = sorted(standing.number for standing in leaders(study))
            return [self._frozen(state, study, self._leading(study, number)) for number in numbers]

    @property
    def best_trials(self) -> list[FrozenTrial]:
        return self.pareto_front()

    @property
    def ranges(self) -> dict[str, Distribution]:
        """Each open range, as far as the whole study has made it grow."""
        from atune.samplers.open_space import replayed_ranges  # It needs numpy.

        with self.folded() as (state, study):
            return replayed_ranges(StudyView(state, study))

    def importances(self, objective: int | str = 0) -> dict[str, float]:
        """Each parameter's share, largest first. `objective` is an index or a metric's name."""
        from atune.analysis.importances import importances  # It needs numpy.

        with self.folded() as (state, study):
            found = importances(state, study, objective)
        if not found.shares:
            raise NoResult(f"study {self.name!r} has no importances. {found.caveat}")
        if found.caveat:
            logging.getLogger("atune").warning("study %r: %s", self.name, found.caveat)
        return {each.name: each.share for each in found.shares}

    @knows_optunas("attrs", "multi_index")
    def trials_dataframe(self) -> "pandas.DataFrame":
        """One row for each trial."""
        library = import_extra("pandas", "pandas")
        with self.folded() as (state, study):
            return trial_frame(library, state, study)

    def plot(
        self,
        kind: str,
        *,
        params: Sequence[str] | None = None,
        objective: int | str | Sequence[int | str] | None = None,
        scale: str = "fitted",
    ) -> "plotly.graph_objects.Figure":
        """A chart, such as "progress" or "slice", that a notebook shows."""
        from plotly.graph_objects import Figure

        from atune.analysis.charts import figure

        with self.folded() as (state, study):
            plain = figure(state, study, kind, params, objective, scale)
        return Figure(plain)

    def reproduce(
        self, func: "Objective | Runner", number: int, *, isolate: bool | None = None
    ) -> "Reproduction":
        """Run a trial again with its parameters and seed, and compare. Nothing is recorded.

        `isolate` is by default as it was when the trial ran.
        """
        from atune.runners.reproducing import Recording, reproduce

        with self.folded() as (state, study):
            folders = Folders.of(self._file, state, study)
            recording = Recording(state, study, folders, whole(number, "a trial number"))
        return reproduce(recording, func, isolate, _AsSeenBy(self, number))

    def _frozen(self, state: JournalState, study: StudyState, trial: TrialEntry) -> FrozenTrial:
        self._folders = self._folders or Folders.of(self._file, state, study)
        return freeze(state, study, trial, self._folders)

    def _leading(self, study: StudyState, number: int) -> TrialEntry:
        """A leading trial. The first that is not complete is warned of."""
        trial = study.trials[number]
        if trial.state is not COMPLETE and not self._warned_of_incomplete:
            self._warned_of_incomplete = True
            logging.getLogger("atune").warning(
                "study %r: %s, such as trial %d, %s",
                self.name,
                NONE_COMPLETE,
                number,
                how_far(trial),
            )
        return trial

    def _need_one_objective(self, what: str, instead: str) -> None:
        if (count := len(self.config.directions)) > 1:
            raise UsageError(
                f"study {self.name!r} has {count} objectives and so no single {what}: use {instead}"
            )


class ReplayedStudy(StudyReader):
    """A study as a replay found it. It never changes."""

    def __init__(self, state: JournalState, study: StudyState, file: str | None = None) -> None:
        self._folded, self.config, self._file = (state, study), study.config, file

    @property
    def seed(self) -> int | None:
        """None for a study that only Optuna has run, which records no seed."""
        return JournalState.known_seed(*self._folded)

    @contextmanager
    def folded(self) -> Iterator[Folded]:
        yield self._folded


class _AsSeenBy(StudyReader):
    """`trial.study` in a reproduction: it lists only earlier trials, and takes no change."""

    def __init__(self, study: StudyReader, number: int) -> None:
        self.config, self._file, self._study, self._number = (
            study.config,
            study._file,
            study,
            number,
        )

    def folded(self) -> AbstractContextManager[Folded]:
        return self._study.folded()

    def get_trials(self, *arguments: Any, **keywords: Any) -> list[FrozenTrial]:
        trials = self._study.get_trials(*arguments, **keywords)
        return [trial for trial in trials if trial.number < self._number]

    def _stands_for(self, other: object) -> bool:
        is_alike = isinstance(other, StudyReader) and other.name == self.name
        return is_alike and getattr(other, "_file", None) in (None, self._file)

    def _ignore(self, *arguments: Any, **keywords: Any) -> None:
        pass

    stop = set_user_attr = enqueue_trial = _ignore


def describe_counts(study: StudyState) -> str:
    return ", ".join(f"{n} {state}" for state, n in study.counts.items() if n) or "no trials"


def describe_lead(study: StudyState, with_params: bool = False) -> str:
    """As in "best is trial 3 with 0.8". Empty while no feasible trial has a result."""
    if not (standings := feasible_leaders(study)):
        return ""
    tier, losses, number = standings[0]
    if len(losses) > 1:
        text = f"{len(standings)} on the front"
    else:
        text = f"best is trial {number} with {rounded(losses[0] * study.config.signs[0])}"
        if with_params and (params := study.trials[number].values_by_name()):
            text += f" ({show_members(params)})"
    return f"{text}, though none is complete" if tier.incomplete else text


def how_far(trial: TrialEntry) -> str:
    """Where a trial that is not complete stopped, as in "pruned at step 3"."""
    last = trial.last_report()
    return f"{trial.state} at step {last.step}" if last else trial.state.value


def why_no_result(study: StudyState) -> str:
    start, counts = f"study {study.config.name!r} has no", describe_counts(study)
    if standings := leaders(study):
        tier, _, number = standings[0]
        wanted = "feasible trial"
        if not tier.incomplete and study.counts[COMPLETE] + study.counts[FAILED] < len(
            study.trials
        ):
            wanted += " that is complete"
        fault = f"whose constraints are violated by {tier.violation:g}"
        if is_unmeasured(study, study.trials[number]):
            fault = "which recorded no constraints, though other trials did"
        return f"{start} {wanted} ({counts}). The nearest is trial {number}, {fault}"
    message = f"{start} trial with a result ({counts})"
    errors = (trial for trial in reversed(study.trials) if trial.extras.error)
    if study.counts[FAILED] and (last := next(errors, None)):
        message += f". Look at the failures: trial {last.number} has {last.extras.error}"
    return message
