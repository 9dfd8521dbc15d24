"""An attempt's reports, and what the scheduler makes of them."""

from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.journal.values import encode_floats
from atune.model.aggregates import aggregate
from atune.model.trial import Values
from atune.study.attempt import Attempt
from atune.study.scheduling import pausing


class Curve:
    """The reports of a trial without a fan, each of which is judged."""

    replicate: int | None = None

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.last: tuple[int, Values] | None = None
        # Whether `should_stop` has said yes. Only then is `TrialPruned` an answer to us.
        self.told_to_stop = False

    def report(self, step: int, values: Values, checkpoint: str | None) -> None:
        judged = self._judged_values(step, values)

        def write(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
            where = {"step": step, "checkpoint": checkpoint}
            if self.replicate is not None:
                fields = {"values": encode_floats(values), "replicate": self.replicate}
                draft.add_to(study, trial, "report", **where, **fields)
            if judged:
                draft.add_to(study, trial, "report", **where, values=encode_floats(judged))
            draft.sync = checkpoint is not None

        with self.attempt.binding.journal.mutex:
            if self.attempt.write(write) and judged:
                self.attempt.judge()
        self.last, self.told_to_stop = (step, values), False

    def should_stop(self) -> bool:
        attempt = self.attempt
        self.told_to_stop = attempt.lost or attempt.verdict is not None or self._is_far_enough()
        return self.told_to_stop

    def reached_fidelity(self) -> bool:
        note = self.attempt.note
        return bool(note and note.fidelity and self.last and self.last[0] >= note.fidelity)

    def _is_far_enough(self) -> bool:
        return bool(self.attempt.note and self.attempt.note.partial) and self.reached_fidelity()

    def _judged_values(self, step: int, values: Values) -> Values | None:
        return values


class ReplicateCurve(Curve):
    """The reports of one replicate. A step is judged once all the watched ones have reached it."""

    def __init__(self, attempt: Attempt, replicate: int, boundary: int | None) -> None:
        super().__init__(attempt)
        self.replicate, self._boundary, self.at_boundary = replicate, boundary, False
        protocol = attempt.binding.config.seed_protocol
        watched = range(protocol.width if pausing(attempt.binding.scheduler) else protocol.watched)
        self._others: list[dict[int, Values]] | None = None
        if replicate in watched:
            with attempt.binding.journal.mutex:
                self._others = [attempt.entry().curve(i) for i in watched if i != replicate]

    def report(self, step: int, values: Values, checkpoint: str | None) -> None:
        super().report(step, values, checkpoint)
        reached = self._boundary is not None and step >= self._boundary
        self.at_boundary = reached and checkpoint is not None

    def _is_far_enough(self) -> bool:
        return self.at_boundary or super()._is_far_enough()

    def _judged_values(self, step: int, values: Values) -> Values | None:
        if self._others is None or not all(step in curve for curve in self._others):
            return None
        config = self.attempt.binding.config
        rows = [values, *(curve[step] for curve in self._others)]
        return aggregate(config.seed_protocol.aggregate, rows, config.signs)
