"""A trial's first draw: the known space, proposed ahead in one line."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.model.distributions import Space
from atune.model.frozen import EMPTY
from atune.model.states import WAITING
from atune.study.binding import Binding
from atune.study.sampling import Drawn, Held, can_hold, decide, live_space


class FirstDraw(NamedTuple):
    number: int
    view_seq: int
    space: Space
    drawn: Drawn

    def add(self, draft: Draft, study: StudyState, epoch: int) -> None:
        fields = draft.draw(self.drawn.params, self.space, self.drawn.note)
        draft.add(
            "params", study=study.id, trial=self.number, epoch=epoch, view=self.view_seq, **fields
        )


def propose(binding: Binding, number: int, fixed: Mapping[str, Any] = EMPTY) -> FirstDraw:
    view = binding.view()
    space = view.known_space
    if binding.study().has_open_ranges:
        space = live_space(view, number, space)
    if fixed:
        space = {k: d for k, d in space.items() if k not in fixed or can_hold(d, fixed[k])}
    drawn = decide(binding.sampler, view, number, space, Held(fixed, EMPTY, None, first=True))
    return FirstDraw(number, view.seq, space, drawn)


def foresee(binding: Binding, ending: TrialEntry, used: Space) -> FirstDraw | None:
    """The next trial's first draw, taken early so that it can share the commit of its claim.

    That needs a sampler that has no use for the result now being committed, a space that this
    result does not change, and a good guess at the next number: nobody else is creating trials.
    """
    study, worker = binding.study(), binding.worker.id
    if not getattr(binding.sampler, "ignores_history", False) or study.open[WAITING]:
        return None
    if len(ending.draws) != 1 or ending.draws[0].layout.space != used:
        return None
    if any(trial.worker != worker for trial in study.trials[-2:]) or study.has_open_ranges:
        return None
    return propose(binding, len(study.trials))
