"""Asking a sampler, the same way for a worker and for an audit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from atune.journal.draft import Draft
from atune.journal.entry import Note
from atune.journal.state import StudyState
from atune.journal.view import StudyView
from atune.model.distributions import Distribution, FloatDistribution, Space, can_hold, in_own_type
from atune.model.errors import UsageError
from atune.model.frozen import EMPTY
from atune.model.plain import plain, scalar
from atune.samplers.protocol import Leeway, Proposal, Request, Sampler, Traits

if TYPE_CHECKING:
    from atune.samplers.untried import Tried


class Drawn(NamedTuple):
    params: dict[str, Any]
    note: Note | None
    scarce: bool
    # Whether the sampler repeats a trial on purpose.
    repeats: bool = False


class Held(NamedTuple):
    """What a trial holds before a request: enqueued values, and earlier answers."""

    fixed: Mapping[str, Any]
    params: Mapping[str, Any]
    note: Note | None
    first: bool


class FirstDraw(NamedTuple):
    """The known space, proposed ahead in one line."""

    number: int
    view_seq: int
    space: Space
    drawn: Drawn

    def add(self, draft: Draft, study: StudyState, epoch: int) -> None:
        fields = draft.draw(self.drawn.params, self.space, self.drawn.note)
        draft.add(
            "params", study=study.id, trial=self.number, epoch=epoch, view=self.view_seq, **fields
        )


_NOTHING = Proposal(EMPTY)


def first_space(study: StudyState, view: StudyView, number: int) -> Space:
    """What is proposed ahead for a trial."""
    space, fixed = view.known_space, study.trials[number].extras.fixed
    if study.has_open_ranges:
        space = live_space(view, number, space)
    if fixed:
        space = {k: d for k, d in space.items() if k not in fixed or can_hold(d, fixed[k])}
    return space


def first_draw(sampler: Sampler, view: StudyView, number: int, space: Space) -> FirstDraw:
    drawn = decide(sampler, view, number, space, Held(EMPTY, EMPTY, None, first=True))
    return FirstDraw(number, view.seq, space, drawn)


def decide(
    sampler: Sampler,
    view: StudyView,
    number: int,
    space: Space,
    held: Held,
    leeway: Leeway | None = None,
) -> Drawn:
    """A value for each parameter of `space`: the enqueued one, or else the sampler's."""
    fixed, name_of_sampler = held.fixed, type(sampler).__name__
    free = {name: space[name] for name in space if name not in fixed} if fixed else space
    proposal = _NOTHING
    if free or (held.first and not fixed):
        note = held.note if held.note and held.note.sampler == name_of_sampler else None
        request = Request(view, number, free, held.first, {**held.params, **fixed}, note, leeway)
        answer = sampler.sample(request)
        proposal = answer if isinstance(answer, Proposal) else Proposal(answer)
    params = {
        name: enqueued_value(name, fixed[name], distribution)
        if name in fixed
        else _sampled_value(name_of_sampler, name, proposal.params, distribution)
        for name, distribution in space.items()
    }
    # A trial with enqueued values is not the point that the sampler had in mind.
    if not held.first or fixed or (proposal.note is None and proposal.fidelity is None):
        return Drawn(params, None, scarce=False, repeats=proposal.repeats)
    content = plain(proposal.note or {}, f"the note of {name_of_sampler}")
    note = Note(name_of_sampler, content, proposal.fidelity, proposal.partial)
    return Drawn(params, note, proposal.scarce, proposal.repeats)


def prepare(traits: Traits, view: StudyView) -> None:
    """Do the slow part of `without_repeat`, before the lock is taken."""
    if traits.avoids_repeats:
        from atune.samplers.untried import catch_up  # It needs numpy, and `Random` does not.

        catch_up(view)


def without_repeat(
    traits: Traits, now: StudyView, number: int, space: Space, held: Held, drawn: Drawn
) -> Drawn:
    """What is written for `drawn`, if `now` is the journal just before that commit."""
    if not traits.avoids_repeats or drawn.repeats:
        return drawn
    free = {name: each for name, each in space.items() if name not in held.fixed}
    if not free:
        return drawn
    tried = tried_at(traits, now, number, free, held, drawn)
    moved = tried.nearest({name: drawn.params[name] for name in free})
    return drawn._replace(params={**drawn.params, **moved})


def tried_at(
    traits: Traits, now: StudyView, number: int, free: Space, held: Held, drawn: Drawn
) -> "Tried":
    """What the `free` values of `drawn` must not repeat."""
    from atune.samplers.untried import Tried

    note = drawn.note or held.note
    request = Request(now, number, free, held.first, {**held.params, **held.fixed})
    return Tried(request, note.fidelity if note else None, traits.spacing)


def live_space(view: StudyView, number: int, space: Space) -> Space:
    """`space`, with each open range as far as it has grown for trial `number`."""
    from atune.samplers.open_space import live_range  # It needs numpy, and few studies need it.

    return {
        name: live_range(view, number, name, each) if getattr(each, "growth", None) else each
        for name, each in space.items()
    }


def enqueued_value(name: str, value: Any, distribution: Distribution) -> Any:
    """The value as given, in the parameter's own type wherever that changes nothing."""
    if not can_hold(distribution, value):
        raise UsageError(f"the enqueued value {value!r} of {name!r} is not a number")
    return in_own_type(value, distribution)


def _sampled_value(
    sampler: str, name: str, params: Mapping[str, Any], distribution: Distribution
) -> Any:
    if name not in params:
        raise UsageError(f"the sampler {sampler} gave no value for {name!r}")
    value = params[name]
    is_in_own_type = type(value) is float and type(distribution) is FloatDistribution
    if is_in_own_type and distribution.contains(value):
        return value
    value = scalar(value, f"the value that {sampler} gave for {name!r}")
    if not (can_hold(distribution, value) and distribution.contains(value)):
        raise UsageError(
            f"the sampler {sampler} gave {value!r} for {name!r}, not in {distribution}"
        )
    return in_own_type(value, distribution)
