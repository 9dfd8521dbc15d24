"""Which trials have changed, for whoever follows a journal. The fold does no work for this."""

from dataclasses import fields
from itertools import zip_longest
from operator import attrgetter, is_not

from atune.journal.entry import TrialEntry
from atune.journal.state import JournalState
from atune.journal.view import StudyView

_PARTS = attrgetter(*(spec.name for spec in fields(TrialEntry)))
_OF_STUDY = attrgetter("id", "user_attrs", "system_attrs")


class ChangeFeed:
    """The study's own log names the trials that were created, moved, reported or set aside.

    Any other change is to an unfinished trial, and replaces a part of it, so identity tells.
    """

    def __init__(self) -> None:
        self.seq = 0
        self._unfinished: dict[TrialEntry, tuple[object, ...]] = {}
        self._studies: dict[str, tuple[object, ...]] = {}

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
        before = self._studies
        now = self._studies = {name: _OF_STUDY(study) for name, study in state.named.items()}
        return [name for name in before | now if _differ(before.get(name, ()), now.get(name, ()))]


def _differ(old: tuple[object, ...], new: tuple[object, ...]) -> bool:
    """Parts that were replaced are compared as text: 1, 1.0 and True are equal, and NaN is not."""
    pairs = zip_longest(old, new)
    return any(one is not other and repr(one) != repr(other) for one, other in pairs)
