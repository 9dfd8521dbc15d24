"""A sampler's answer here, held against the recorded one.

equal bits ──> exact
within the tolerance ──> within rounding
within the sampler's leeway ──> differs
anything else ──> forged
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import product

from atune.audit.deriving.outcomes import Checked, Differs, Forged, Outcome, Rounded, worst
from atune.audit.deriving.rounding import (
    DRAWN,
    MODELLED,
    NEAR,
    Params,
    is_within,
    largest_gap,
    largest_share,
    names_apart,
)
from atune.journal.entry import Draw, Note
from atune.journal.view import StudyView
from atune.model.distributions import FloatDistribution, IntDistribution, exact_key
from atune.model.errors import UsageError
from atune.samplers.asking import Drawn, Held, decide, tried_at, without_repeat
from atune.samplers.protocol import Leeway, Sampler, Traits

# More close calls than this in one draw count as unbounded leeway.
_MOST_RIVALS = 256


class Answer:
    """It is made at the draw's view, and checked at the seq before its commit."""

    def __init__(
        self, sampler: Sampler, view: StudyView, number: int, draw: Draw, held: Held
    ) -> None:
        self._sampler, self._number, self._held, self._note = sampler, number, held, draw.note
        self._traits, self._space, self._leeway = Traits.of(sampler), draw.layout.space, Leeway()
        self._recorded = dict(zip(draw.layout.names, draw.values, strict=True))
        self._wanted = decide(sampler, view, number, self._space, held, self._leeway)
        self._is_modelled = bool(self._leeway.rivals) or self._leeway.is_unbounded
        if not self._is_modelled:
            self._on_edges = [name for name in self._space if self._is_on_an_edge(view, name)]

    def check(self, before: StudyView) -> Checked:
        asked = self._number, self._space, self._held
        drawn = without_repeat(self._traits, before, *asked, self._wanted)
        of_values = self._check_values(before, drawn)
        outcome = worst(of_values, self._check_note(drawn.note, isinstance(of_values, Differs)))
        return Checked(outcome, drawn.scarce and not isinstance(outcome, Differs))

    def _check_values(self, before: StudyView, drawn: Drawn) -> Outcome:
        recorded, derived = self._recorded, drawn.params
        unequal = {
            k: d for k, d in self._space.items() if exact_key(recorded[k]) != exact_key(derived[k])
        }
        if not unequal:
            return None
        size, name = largest_share(recorded, derived, unequal)
        why = f"it has {name}={recorded[name]!r}, but recomputing gives {derived[name]!r}"
        if self._is_modelled or derived != self._wanted.params:
            apart = names_apart(MODELLED, recorded, derived, unequal)
        else:
            apart = [
                k for k in names_apart(DRAWN, recorded, derived, unequal) if k not in self._on_edges
            ]
        if not apart:
            return Rounded(why)
        if self._is_unbounded or any(map(self._is_near, self._other_answers(before))):
            return Differs(why, size)
        raise Forged(f"{why}, {size:.2g} of the range away")

    def _check_note(self, derived: Note | None, values_differ: bool) -> Outcome:
        recorded = self._note
        if repr(recorded) == repr(derived):
            return None
        why = f"it has the note {recorded}, but recomputing gives {derived}"
        if _budget(recorded) != _budget(derived):
            raise Forged(why)
        if (gap := largest_gap(recorded, derived)) <= MODELLED.share:
            return Rounded(why)
        if values_differ:  # The note tells of the same difference, whose size the values give.
            return None
        had_rivals = any(len(rivals) > 1 for rivals in self._leeway.rivals)
        if self._is_unbounded or had_rivals or gap <= NEAR.share:
            return Differs(why, min(gap, 1.0))
        raise Forged(why)

    @cached_property
    def _is_unbounded(self) -> bool:
        return self._leeway.is_unbounded or math.prod(map(len, self._leeway.rivals)) > _MOST_RIVALS

    def _is_near(self, params: Params) -> bool:
        return not names_apart(NEAR, self._recorded, params, self._space)

    def _other_answers(self, before: StudyView) -> Iterator[Params]:
        """What could have been written if a close call had gone the other way."""
        free = {k: d for k, d in self._space.items() if k not in self._held.fixed}
        has_logarithm = any(getattr(each, "log", False) for each in free.values())
        tried = None
        if free and self._traits.avoids_repeats and not self._wanted.repeats:
            tried = tried_at(self._traits, before, self._number, free, self._held, self._wanted)
        for rivals in product(*self._leeway.rivals):
            values = self._wanted.params | {k: v for each in rivals for k, v in each.items()}
            wanted = {name: values[name] for name in free}
            written = tried.nearest(wanted) if tried else wanted
            if self._is_modelled or written != wanted:
                yield {**values, **written}
            # A logarithm's last bit can decide what is a repeat, and which neighbour is nearest.
            if tried and has_logarithm and (written != wanted or self._is_held(before, wanted)):
                yield values
                yield from ({**values, **moved} for moved in tried.neighbours(wanted))

    def _is_held(self, view: StudyView, params: Params) -> bool:
        """Whether another trial has these values within rounding, as far as it has their names."""
        others = [view.params(number)[0] for number in view.finished()]
        others += [trial.params for trial in view.pending if trial.number != self._number]
        return any(
            (shared := params.keys() & other.keys())
            and all(is_within(MODELLED, params[k], other[k], self._space[k]) for k in shared)
            for other in others
        )

    def _is_on_an_edge(self, view: StudyView, name: str) -> bool:
        """Whether a log integer was rounded from halfway between the recorded one and ours."""
        each, recorded, derived = self._space[name], self._recorded[name], self._wanted.params[name]
        if not (isinstance(each, IntDistribution) and each.log and type(recorded) is int):
            return False
        if abs(recorded - derived) != 1:
            return False
        smooth = FloatDistribution(each.low - 0.5, each.high + 0.5, log=True)
        try:
            drawn = decide(
                self._sampler, view, self._number, {**self._space, name: smooth}, self._held
            )
        except UsageError:  # A grid refuses floats, and rounds nothing.
            return False
        return is_within(DRAWN, drawn.params[name], (recorded + derived) / 2, smooth)


def _budget(note: Note | None) -> tuple[int | None, bool]:
    return (note.fidelity, note.partial) if note else (None, False)
