"""One call of the objective within an attempt: the owner of the `Trial` that it is given."""

import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

from atune.journal.draft import Draft
from atune.journal.entry import CHECKPOINT_FIRST, RESTART, Report, TrialEntry
from atune.journal.state import StudyState
from atune.journal.values import encode_floats, encode_value
from atune.model.aggregates import aggregate
from atune.model.distributions import Space
from atune.model.errors import NeedsCheckpoint
from atune.model.frozen import by_key
from atune.model.states import COMPLETE, PAUSED, PRUNED
from atune.model.trial import Checkpoint, Values
from atune.runners.messages import Exposed
from atune.runners.outcome import Outcome, pruned, recordable
from atune.runners.recorded_files import PREFIX, Content, stored_name
from atune.runners.trial import Facts, Trial
from atune.storage.folders import Folders
from atune.study.attempt import Attempt
from atune.study.resuming import earlier_checkpoint, has_steps_left, starting_point

# Makes the run with that number, epoch, replicate and boundary again, in any process.
Reopen = Callable[[int, int, int | None, int | None], "Run"]

_NO_STEP = "resumed and ended without a report ({}), so it may have had no step left"


class Home(NamedTuple):
    """What a run needs of its study, beyond its attempt."""

    # The handle, which is `trial.study`.
    study: Any
    folders: Folders
    # None for a study in memory, which no other process can open.
    reopen: Reopen | None


class OverwrittenCheckpoint(NeedsCheckpoint):
    def __str__(self) -> str:
        return (
            f"trial {self.args[1]} wrote over the checkpoint {self.args[0]!r}, which a fork or "
            "another replicate may still start from. Give each checkpoint a file of its own, as "
            'in trial.folder / f"{step}.pt"'
        )


class Run:
    """In a fan it is one `replicate`, which makes way for the others at step `boundary`."""

    def __init__(
        self,
        attempt: Attempt,
        home: Home,
        replicate: int | None = None,
        boundary: int | None = None,
    ) -> None:
        self.attempt, self.suggest, self.set_cost = attempt, attempt.suggest, attempt.set_cost
        self._home, self._replicate, self._boundary = home, replicate, boundary
        self.folders, self._folder = home.folders, ""
        self.last: tuple[int, Values] | None = None
        self._abandoned: str | None = None
        # Whether `should_prune` has said yes since the last report. Only then is `TrialPruned`
        # an answer to us.
        self.told_to_stop = self.at_boundary = self._has_stand_in = self._is_stopping = False
        with attempt.worker.journal.exclusive():
            study = attempt.worker.study()
            self._config, trial = study.config, study.trials[attempt.number]
            self._extras, self._known_reports = trial.extras, len(trial.reports)
            self._resumed = self._checkpoint = trial.checkpoint(replicate)
            self._seed_of, self._is_sure = trial.seed_of(), False
            if self._resumed:
                reached = attempt.fidelity or study.furthest_step
                self._is_sure = has_steps_left(trial, replicate, reached, bool(attempt.fidelity))
                # Or the leader of each round would write a checkpoint again while forks read it.
                # Less one, because a loop over range(9) ends at 8.
                traits = attempt.components.scheduler_traits
                stated = (traits.max_resource or 0) - 1 if traits.forks else 0
                known = max(reached, stated)
                self._checkpoint = starting_point(study, trial, replicate, known, home.folders)
            # The other watched replicates' reports. None if this one is not watched.
            self._others: list[dict[int, Report]] | None = []
            if replicate is not None:
                protocol, pauses = study.config.seed_protocol, attempt.components.pausing
                watched = range(protocol.width if pauses else protocol.watched)
                self._others = _ahead_of(trial, replicate, watched)

    def trial(self) -> Trial:
        attempt, config = self.attempt, self._config
        facts = Facts(
            study=(attempt.worker.journal.id, attempt.worker.study_id),
            study_seed=config.seed,
            seed_of=self._seed_of,
            objectives=len(config.signs),
            may_pause=attempt.components.pausing is not None,
            may_fork=attempt.components.scheduler_traits.forks,
            number=attempt.number,
            epoch=attempt.epoch,
            replicate=self._replicate,
            fidelity=attempt.fidelity,
        )
        return Trial(self, facts, self._home.study)

    def report(self, step: int, values: Values, checkpoint: str | None) -> None:
        judged = self._judged_values(step, values)
        # A fan can be paused or forked only at a step from which all of it can carry on.
        theirs = [curve.get(step) for curve in self._others or ()]
        all_saved = all(report and report.checkpoint is not None for report in theirs)

        def write(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
            add = partial(draft.add_to, study, trial, "report", step=step)
            if self._replicate is not None:
                add(checkpoint=checkpoint, values=encode_floats(values), replicate=self._replicate)
            if judged:
                add(checkpoint=checkpoint if all_saved else None, values=encode_floats(judged))
            draft.sync = checkpoint is not None

        with self.attempt.worker.read() as study:
            trial = study.trials[self.attempt.number]
            if checkpoint is not None and self._is_needed(trial, step, checkpoint):
                raise OverwrittenCheckpoint(checkpoint, trial.number)
            is_new = not self._resumed or step > self._resumed.step
            if self.attempt.write(write) and judged and is_new:
                self.attempt.judge()
            self._known_reports = len(trial.reports)
        self._note_report(step, values, checkpoint)

    def should_stop(self) -> bool:
        attempt = self.attempt
        far_enough = bool(attempt.note and attempt.note.partial) and self._reached_fidelity()
        self.told_to_stop = attempt.lost or bool(attempt.verdict) or self.at_boundary or far_enough
        return self.told_to_stop

    def set_attr(self, key: str, value: Any) -> None:
        self.attempt.add("trial_attr", key=key, value=encode_value(value))

    def record_file(self, path: str, content: Content) -> None:
        key = PREFIX + stored_name(path, self.folders.journal)
        self.attempt.add("trial_attr", key=key, value=content._asdict(), system=True)

    def set_constraints(self, values: Values) -> None:
        def write(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
            earlier = () if self._replicate is None else trial.extras.constraints
            pairs = zip_longest(earlier, values, fillvalue=-math.inf)
            largest = [old if math.isnan(old) or old > new else new for old, new in pairs]
            draft.add_to(study, trial, "constraints", values=encode_floats(largest))

        self.attempt.write(write)

    def params(self) -> dict[str, Any]:
        params, fixed = self.attempt.params, {} if self.attempt.ahead else self._extras.fixed
        return params | {name: value for name, value in fixed.items() if name not in params}

    def distributions(self) -> Space:
        return dict(self.attempt.distributions)

    def user_attrs(self) -> Mapping[str, Any]:
        with self.attempt.worker.read() as study:
            return by_key(study.trials[self.attempt.number].extras.user_attrs)

    def checkpoint(self) -> Checkpoint | None:
        return self.folders.current(self._checkpoint)

    def note_checkpoint_first(self) -> None:
        if CHECKPOINT_FIRST not in self._extras.system_attrs:
            self.attempt.add("trial_attr", key=CHECKPOINT_FIRST, value=True, system=True)

    def earlier_checkpoint(self) -> Checkpoint | None:
        """The one before the latest, for an objective that knows that no step is left."""
        with self.attempt.worker.read() as study:
            trial = study.trials[self.attempt.number]
            return self.folders.current(
                earlier_checkpoint(study, trial, self._replicate, self.folders)
            )

    def abandon_checkpoint(self, reason: str) -> None:
        """A fork has no beginning of its own, and a population would repeat every round."""
        self._is_sure = True
        if not self.attempt.components.scheduler_traits.forks and self._extras.parent is None:
            self._checkpoint, self._abandoned = None, reason

    def folder(self) -> str:
        if not self._folder:
            self._folder = str(self.folders.make(self.attempt.number, self._replicate))
        return self._folder

    def ask_study(self, message: str, *arguments: Any) -> Any:
        return Exposed(self._home.study).answer(message, *arguments)

    def commit_to_stop(self) -> bool:
        self._is_stopping |= self.should_stop()
        return self._is_stopping

    def is_lost(self) -> bool:
        # The monitor keeps a file's state fresh, and a journal in memory has none.
        with self.attempt.worker.read(fresh=self._home.reopen is None) as study:
            return self.attempt.lost or not self.attempt.stands(study)

    def stand_in(self) -> Callable[[], "Run"] | None:
        self._has_stand_in = (reopen := self._home.reopen) is not None
        place = self.attempt.number, self.attempt.epoch, self._replicate, self._boundary
        return reopen and partial(reopen, *place)

    def catch_up(self) -> None:
        """Take in what a copy of the trial on another machine has written for itself."""
        if not self._has_stand_in:
            return
        with self.attempt.worker.read(fresh=True) as study:
            trial = study.trials[self.attempt.number]
            for report in trial.reports[self._known_reports :]:
                if report.replicate == self._replicate:
                    self._note_report(report.step, report.values, report.checkpoint)
                    self.attempt.verdict = self.attempt.verdict or trial.verdict
                    self.should_stop()

    def go_back(self, ended: Outcome) -> str | None:
        """From where and why it runs again, which is recorded. None if it is not to."""
        attempt, resumed, before = self.attempt, self._resumed, self._extras
        if attempt.lost or not resumed:
            return None
        if self._abandoned:
            why, self._abandoned = f"cannot resume: {self._abandoned}", None
        elif self.last or self._is_sure or self._checkpoint != resumed:
            return None
        else:
            why = _NO_STEP.format(ended.error or ended.state)
            self._checkpoint = self.earlier_checkpoint()
        whose = "" if self._replicate is None else f" in replicate {self._replicate}"
        restart = recordable(f"from step {(self._checkpoint or (0,))[0]}{whose}. It {why}")
        with attempt.worker.read() as study:
            attempt.add("trial_attr", key=RESTART, value=restart, system=True)
            if study.trials[attempt.number].extras.constraints != before.constraints:
                attempt.add("constraints", values=encode_floats(before.constraints))
        return restart

    def conclude(self, ended: Outcome) -> Outcome:
        """What a result or a `TrialPruned` means, given what the scheduler and the sampler want."""
        if self._is_stopping and ended.state.is_finished():
            ended, self.told_to_stop = ended if ended.state is PRUNED else pruned("objective"), True
        if ended.state is PRUNED and self.told_to_stop:
            if self.attempt.verdict:
                return verdict_on(self.attempt, ended.values)._replace(message=ended.message)
            if self._reached_fidelity():
                return ended._replace(why="fidelity")
        if ended.state is COMPLETE and ended.values:
            # An objective that trained to its fidelity in one go has used that much all the same.
            if self.attempt.fidelity and not self._reached_fidelity():
                self.report(self.attempt.fidelity, ended.values, None)
            if self._replicate is None:
                return at_fidelity(self.attempt, ended)
        return ended

    def _note_report(self, step: int, values: Values, checkpoint: str | None) -> None:
        self.last, self.told_to_stop, self.at_boundary = (step, values), False, False
        if checkpoint is not None:
            self._checkpoint = Checkpoint(step, checkpoint)
            self.at_boundary = self._boundary is not None and step >= self._boundary

    def _reached_fidelity(self) -> bool:
        fidelity = self.attempt.fidelity
        return bool(fidelity and self.last and self.last[0] >= fidelity)

    def _judged_values(self, step: int, values: Values) -> Values | None:
        """A fan's step is judged once all the watched replicates have reached it."""
        if self._replicate is None:
            return values
        if self._others is None or not all(step in curve for curve in self._others):
            return None
        rows = [values, *(curve[step].values for curve in self._others)]
        return aggregate(self._config.seed_protocol.aggregate, rows, self._config.signs)

    def _is_needed(self, trial: TrialEntry, step: int, reference: str) -> bool:
        """Whether `reference` is a file that held another state, from which a run may start."""
        components = self.attempt.components
        theirs = [curve[step].checkpoint for curve in self._others or () if step in curve]
        last = trial.checkpoint(self._replicate) if components.scheduler_traits.forks else None
        reused = last is not None and last.reference == reference and last.step != step
        shared = reference in theirs and components.pausing is not None
        return (reused or shared) and os.path.isfile(reference)


def verdict_on(attempt: Attempt, values: Values | None = None) -> Outcome:
    if attempt.verdict == "pause":
        return Outcome(PAUSED, "scheduler")
    return Outcome(PRUNED, "scheduler", values)


def at_fidelity(attempt: Attempt, ended: Outcome) -> Outcome:
    """A result short of the full fidelity ends its trial as pruned."""
    is_short = ended.state is COMPLETE and attempt.note and attempt.note.partial
    return ended._replace(state=PRUNED, why="fidelity") if is_short else ended


def _ahead_of(trial: TrialEntry, replicate: int, watched: range) -> list[dict[int, Report]] | None:
    """The other replicates' reports past this one's checkpoint. It reads no further back."""
    if replicate not in watched:
        return None
    start = (trial.checkpoint(replicate) or (-1,))[0]
    curves: dict[int | None, dict[int, Report]] = {i: {} for i in watched if i != replicate}
    unfinished = set(curves)
    for report in reversed(trial.reports):
        if not unfinished:
            break
        if report.step <= start:
            unfinished.discard(report.replicate)
        elif report.replicate in unfinished:
            curves[report.replicate].setdefault(report.step, report)
    return list(curves.values())
