"""Handing out the points of a finite sampler, such as `Grid`.

A point is chosen under the lock, in the commit of its trial's claim. So no two trials get the same
one, and no trial is created for which none is left.
"""

from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.journal.view import StudyView
from atune.model.distributions import can_hold
from atune.model.frozen import EMPTY
from atune.model.states import WAITING
from atune.samplers.asking import FirstDraw, Held, decide
from atune.samplers.protocol import FiniteSampler
from atune.study.components import check_note


def has_run_out(sampler: FiniteSampler, study: StudyState, view: StudyView) -> bool:
    """Waiting trials come first in any case, and a long queue would make the question slow."""
    return not study.open[WAITING] and sampler.is_exhausted(view)


def add_point(
    draft: Draft, study: StudyState, sampler: FiniteSampler, number: int, epoch: int
) -> None:
    """Add the first draw of a trial that `draft` claims, unless it has had one."""
    trial = study.trials[number] if number < len(study.trials) else None
    if trial and trial.view is not None:
        return
    view, fixed = StudyView(draft.state, study), trial.extras.fixed if trial else EMPTY
    ahead = sampler.proposable(study.config, view.known_space)
    space = {k: d for k, d in ahead.items() if k not in fixed or can_hold(d, fixed[k])}
    drawn = decide(sampler, view, number, space, Held(fixed, EMPTY, None, first=True))
    check_note(sampler, drawn.note)
    FirstDraw(number, view.seq, space, drawn).add(draft, study, epoch)
