"""Checks of one `params` record. Each raises if it is forged or cannot be derived."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

from atune.audit.deriving.algorithms import Algorithm, check_size
from atune.audit.deriving.answers import Answer
from atune.audit.deriving.choices import Choice
from atune.audit.deriving.outcomes import (
    Checked,
    Differs,
    Forged,
    Outcome,
    Rounded,
    Unchecked,
    worst,
)
from atune.audit.deriving.rounding import MODELLED, grows_by_logarithms, is_within, share_between
from atune.journal.entry import Draw, TrialEntry
from atune.journal.view import StudyView
from atune.model.distributions import Space, can_hold, exact_key
from atune.samplers.asking import Held, enqueued_value, live_space
from atune.samplers.protocol import Traits


def draw_at(trial: TrialEntry, seq: int) -> Draw:
    return trial.draws[bisect_left(trial.draws, seq, key=attrgetter("seq"))]


def check_fixed(trial: TrialEntry, draw: Draw) -> None:
    """Whatever the sampler, an enqueued or forked value is used as it was given."""
    fixed = trial.extras.fixed
    for (name, distribution), value in zip(draw.layout.space.items(), draw.values, strict=True):
        if name in fixed:
            usable = can_hold(distribution, fixed[name])
            given = enqueued_value(name, fixed[name], distribution) if usable else fixed[name]
            if exact_key(given) != exact_key(value):
                raise Forged(f"it has {name}={value!r}, but was created with {fixed[name]!r}")


def check_copy(trial: TrialEntry, original: TrialEntry) -> None:
    """The successor of a dead worker's trial begins with all that the original held."""
    first, extras, earlier = trial.draws[0], trial.extras, original.extras
    values, space = original.drawn()
    if difference := _difference(trial.drawn(first.seq)[0], values):
        raise Forged(f"it replaces trial {original.number}, and {difference} is that one's")
    ours = first.layout.space, first.note, trial.view, extras.fixed, extras.parent, extras.plan
    theirs = space, original.note(), original.view, earlier.fixed, earlier.parent, earlier.plan
    if repr([dict(ours[0]), *ours[1:]]) != repr([*theirs]):
        raise Forged(f"it replaces trial {original.number}, but is not a copy of it")


def check_view(choice: Choice, algorithm: Algorithm, trial: TrialEntry) -> None:
    """A worker draws after it has claimed the trial, unless its sampler needs no history."""
    ahead = choice.claim_seq >= choice.commit_seq and Traits.of(algorithm.component).ignores_history
    if choice.seq == trial.draws[0].seq and (choice.view or 0) < choice.claim_seq and not ahead:
        raise Forged(
            f"it claims to have seen the study at seq {choice.view}, before its worker took the "
            f"trial at seq {choice.claim_seq}"
        )


def check_draw(
    choice: Choice, algorithm: Algorithm, view: StudyView, trial: TrialEntry
) -> Callable[[StudyView], Checked]:
    """Ask the sampler as the worker did, for the ranges that the worker recorded.

    The rest of the check needs the study just before the commit, which decides whether the answer
    was a repeat.
    """
    draw = draw_at(trial, choice.seq)
    space, first = draw.layout.space, draw is trial.draws[0]
    if not Traits.of(algorithm.component).ignores_history:
        check_size({**view.known_space, **space})
    of_ranges = _check_ranges(algorithm, view, trial, space, first)
    held = Held(trial.extras.fixed, trial.drawn(draw.seq - 1)[0], trial.note(draw.seq - 1), first)
    answer = Answer(algorithm.component, view, choice.number, draw, held)

    def check_written(before: StudyView) -> Checked:
        outcome, scarce = answer.check(before)
        return Checked(worst(of_ranges, outcome), scarce)

    return check_written


def _check_ranges(
    algorithm: Algorithm, view: StudyView, trial: TrialEntry, space: Space, first: bool
) -> Outcome:
    due, fixed = view.known_space if first else space, trial.extras.fixed
    if first:
        due = Traits.of(algorithm.component).proposable(view.config, due)
        due = {k: d for k, d in due.items() if k not in fixed or can_hold(d, fixed[k])}
    if any(getattr(each, "growth", None) for each in due.values()):
        due = live_space(view, trial.number, due)
    if list(due) != list(space):
        raise Forged(f"it has ranges for {list(space)}, not for {list(due)}")
    return worst(
        *(_check_range(k, space[k], due[k], algorithm) for k in space if space[k] != due[k])
    )


def _check_range(name: str, recorded: Any, due: Any, algorithm: Algorithm) -> Outcome:
    why = f"its range of {name!r} is {recorded}, not {due}"
    if grows_by_logarithms(due) and replace(recorded, low=due.low, high=due.high) == due:
        bounds = (recorded.low, due.low), (recorded.high, due.high)
        if all(is_within(MODELLED, *pair, due) for pair in bounds):
            return Rounded(why)
        # A whole bound is rounded outward, from a power that is often whole itself.
        if due.kind == "int":
            return Differs(why, max(share_between(*pair, due) for pair in bounds))
    if not algorithm.same_release and getattr(recorded, "growth", None):
        raise Unchecked(f"its open range grew by another release's rule: {algorithm.advice}")
    raise Forged(why)


def _difference(recorded: Mapping[str, Any], due: Mapping[str, Any]) -> str | None:
    for name in (*recorded, *due):
        both = name in recorded and name in due
        if not both or exact_key(recorded[name]) != exact_key(due[name]):
            return f"it has {name}={recorded.get(name)!r}, where {due.get(name)!r}"
    return None
