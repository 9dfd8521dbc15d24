"""Which trials have changed, for whoever follows a journal. The fold does no work for this."""

from dataclasses import fields
from operator import attrgetter, is_not

from atune.journal.entry import TrialEntry
from atune.journal.state import JournalState
from atune.journal.view import StudyView

_PARTS = attrgetter(*(spec.name for spec in fields(TrialEntry)))


class ChangeFeed:
    """The study's own log names the trials that were created, moved, reported or set aside.

    Any other change is to an unfinished trial, and replaces a part of it, so identity tells.
    """

    def __init__(self) -> None:
        self.seq = 0
        self._unfinished: dict[TrialEntry, tuple[object, ...]] = {}
        self._studies: dict[str, str] = {}

    def changed(self, state: JournalState) -> dict[str, list[int]]:
        """The numbers since the last call, by study. O(new lines + unfinished trials)."""
        before, self._unfinished, changed = self._unfinished, {}, {}
        for name, study in state.named.items():
            view = StudyView(state, study)
            # At first all are new, which a state from a summary can say without its past.
            numbers = {*(view.touched_since(self.seq) if self.seq else range(len(study.trials)))}
            for trial in (study.trials[n] for group in study.open.values() for n in group):
                parts = self._unfinished[trial] = _PARTS(trial)
                if trial not in before or any(map(is_not, parts, before[trial])):
                    numbers.add(trial.number)
            changed[name] = sorted(numbers)
        self.seq = state.seq
        return changed

    def changed_studies(self, state: JournalState) -> list[str]:
        """The names of those that came, went or got other attributes since the last call."""
        # As text, because 1, 1.0 and True are equal, and NaN is not equal to itself.
        now = {name: repr((s.id, s.user_attrs, s.system_attrs)) for name, s in state.named.items()}
        before, self._studies = self._studies, now
        return [name for name in before | now if before.get(name) != now.get(name)]
