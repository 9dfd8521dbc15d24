"""How many untried configurations a trial can still become, beside all other trials.

Its values are followed through the paths of earlier runs, and so are those of unfinished trials.
Where nothing shows what the objective asks next, there is surely room for one trial only.
"""

from collections.abc import Sequence
from math import floor, inf
from typing import NamedTuple

from atune.journal.entry import TrialEntry
from atune.model.distributions import Space, in_own_type
from atune.model.frozen import EMPTY
from atune.samplers.branches import branches_at
from atune.samplers.cube import has_one_value, is_continuous, value_at
from atune.samplers.paths import End, Node, Params, Paths, Question, first_not_in, step_key

# Between 0 for a repeat and 1 for a new point lie the doubts. A branch that an unfinished trial has
# entered, and that may end there, has a half or less.
_IF_DRAWN_AGAIN, _IF_OTHERS_LEAVE_ROOM = 0.9, 0.8
# One trial that will probably end alike weighs as much as so many that only began alike.
_TWIN_WEIGHT = 1000


class Holder(NamedTuple):
    """A trial that has not finished."""

    values: Params
    # The ranges of the values that are only proposed, and are drawn again if another is asked for.
    proposed: Space = EMPTY
    # What the objective is known to have asked it for, in order.
    used: Space = EMPTY

    @classmethod
    def of(cls, trial: TrialEntry, seq: int) -> "Holder":
        (values, space), fixed = trial.drawn(seq), trial.extras.fixed
        used = {name: space.pop(name) for name in trial.used_at(seq)}
        return cls({**fixed, **values}, {k: space[k] for k in space if k not in fixed}, used)

    def key(self, question: Question) -> str | None:
        """The branch that its value leads to, if it has one."""
        name, distribution = question
        if name in self.values:
            return step_key(name, in_own_type(self.values[name], distribution))
        return None

    def must_draw(self, question: Question) -> bool:
        name, distribution = question
        return name not in self.values or self.proposed.get(name, distribution) != distribution


_ANY = Holder(EMPTY)


class _Place(NamedTuple):
    """The runs and the unfinished trials that begin with the same values, and their names."""

    node: Node | None
    others: Sequence[Holder]
    names: frozenset[str]


class _Fork(NamedTuple):
    """A question, and where the unfinished trials that have come to it go."""

    place: _Place
    question: Question
    going: dict[str, list[Holder]]
    # How many of them have yet to draw their answer.
    undecided: int


class Room:
    """`asked` is what the objective is asking the trial for just now, whatever it asked others."""

    def __init__(self, paths: Paths, others: Sequence[Holder], asked: Space) -> None:
        self._paths, self._asked = paths, asked
        self._start = _Place(paths.root, others, frozenset())

    def of(self, trial: Holder) -> float:
        """At least 1 if it is or can become a new configuration, 0 if not, and between in doubt."""
        return self._room(self._start, trial, 1)

    def _room(self, place: _Place, trial: Holder, enough: int) -> float:
        """Counts no further than it must to reach `enough`."""
        most = inf
        while isinstance(question := self._next(place), Question):
            fork, key = _fork(place, question), trial.key(question)
            if key is None or trial.must_draw(question):
                if has_one_value(question.distribution):  # Many such must not recurse.
                    key = step_key(question.name, value_at(0, question.distribution))
                    place = self._follow(fork._replace(going={key: [*place.others]}), key)
                    continue
                room = self._room_to_draw(fork, trial, enough)
                # The objective may have changed its range, and take the value as it is.
                if key and room >= 1 and self._room(self._follow(fork, key), trial, 1) < 1:
                    room = _IF_DRAWN_AGAIN
                return min(room, most)
            if fork.undecided and self._room_to_draw(fork, _ANY, 1) < 1:
                most = _IF_OTHERS_LEAVE_ROOM
            place = self._follow(fork, key)
        if question is End.TRIED:
            return 0
        return min(1 / (1 + len(place.others) + _TWIN_WEIGHT * self._twins(place, trial)), most)

    def _twins(self, place: _Place, trial: Holder) -> int:
        """How many others there have the same values, of the names that are likely to be used."""
        if not (place.others and trial.values.keys() >= trial.proposed.keys()):
            return 0
        branches = branches_at(self._paths.view)

        def likely(holder: Holder) -> Params:
            return {k: v for k, v in branches.used(holder.values).items() if k not in place.names}

        rest = likely(trial)
        return sum(likely(other) == rest for other in place.others)

    def _room_to_draw(self, fork: _Fork, trial: Holder, enough: int) -> float:
        (node, others, _), (name, distribution) = fork.place, fork.question
        if is_continuous(distribution):
            return inf
        taken = (len(node.runs) if node else 0) + len(fork.going) + fork.undecided
        if distribution.size - taken >= enough:
            return enough
        # The runs alone are looked at first, as what they have used up can be remembered. They
        # have used up nothing of a question that only an unfinished trial has been asked.
        is_plain = trial is _ANY and not others
        situation = node and (self._paths.situation(node), *self._asked.items())
        if node and self._next(alone := fork.place._replace(others=())) == fork.question:
            if node.used_up == situation:
                return 0
            if not is_plain and not self._room(alone, _ANY, 1):
                return 0
        free, best = -fork.undecided, 0.0
        for index in range(distribution.size):
            child = self._follow(fork, step_key(name, distribution.at(index)))
            room = min(self._room(child, trial, enough - free), enough - free)
            free, best = free + floor(room), max(best, room)
            if free >= enough:
                break
        if node and is_plain and not best:
            node.used_up = situation
        return free if free >= 1 else min(best, _IF_OTHERS_LEAVE_ROOM)

    def _next(self, place: _Place) -> Question | End:
        node, others, names = place
        shown = self._paths.after(node, names) if node else End.UNTRIED
        if isinstance(shown, Question):
            return Question(shown.name, self._asked.get(shown.name, shown.distribution))
        for space in (*(other.used for other in others), self._asked):
            if (name := first_not_in(names, space)) is not None:
                return Question(name, self._asked.get(name, space[name]))
        return shown

    def _follow(self, fork: _Fork, key: str) -> _Place:
        node, _, names = fork.place
        child = node and self._paths.child(node, key)
        return _Place(child, fork.going.get(key, ()), names | {fork.question.name})


def _fork(place: _Place, question: Question) -> _Fork:
    going: dict[str, list[Holder]] = {}
    for other in place.others:
        if key := other.key(question):
            going.setdefault(key, []).append(other)
    return _Fork(place, question, going, sum(each.must_draw(question) for each in place.others))
