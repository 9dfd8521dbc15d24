"""Which names an objective asks for under which values, as learnt from the finished trials.

A name's rule is fitted anew only when a trial proves it wrong, so a trial costs O(names).
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from atune.journal.caches import Keep
from atune.journal.columns import Floats
from atune.journal.state import StudyState
from atune.journal.view import StudyView, study_of
from atune.model.distributions import CategoricalDistribution, Distribution, Space, exact_key
from atune.samplers.cube import Cube, cube_of, is_continuous

# Names past this many count as always used, so a study that invents names for ever stays quick.
_MAX_NAMES = 512
# A rule is fitted to the latest trials, and to the latest that proved it wrong.
_RECENT_TRIALS, _KEPT_MISTAKES = 64, 32
_MAX_CONDITIONS = 3


class Condition(NamedTuple):
    """Rules a name out: `parent` is unused, one of `choices`, `below` or less, `above` or more."""

    parent: str
    choices: frozenset[object] = frozenset()
    below: float = -math.inf
    above: float = math.inf

    def rules_out(self, used: Mapping[str, Any]) -> bool:
        if self.parent not in used:
            return True
        value = used[self.parent]
        if self.choices or type(value) not in (int, float):
            return exact_key(value) in self.choices
        return bool(value <= self.below or value >= self.above)

    def rules_out_places(self, parent: Distribution, places: Floats) -> Any:
        if isinstance(parent, CategoricalDistribution):
            out = np.array([exact_key(choice) in self.choices for choice in parent.choices])
            return out.take((np.nan_to_num(places) * parent.size).astype(int), mode="clip")
        below, above = cube_of({"": parent}).encode(np.array([[self.below], [self.above]]))[:, 0]
        return (places <= below + 1e-9) | (places >= above - 1e-9)


# None for a name that comes and goes by no rule that could be found.
Rule = tuple[Condition, ...] | None


class Branches(NamedTuple):
    """Each name of a finished trial, after those that it depends on. In doubt, a name is used."""

    # The latest range of each name.
    space: Space
    rules: Mapping[str, Rule]

    def uses(self, name: str, used: Mapping[str, Any]) -> bool:
        """Whether a trial that has used these values goes on to ask for `name`."""
        return not any(each.rules_out(used) for each in self.rules.get(name) or ())

    def used(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `params` that the objective would ask for."""
        used = dict(params)
        for name, rule in self.rules.items():
            if rule and name in used and not self.uses(name, used):
                del used[name]
        return used

    def active(self, cube: Cube, points: Floats) -> NDArray[np.bool_]:
        """Which coordinates of each point the objective would ask for."""
        active = np.ones(points.shape, bool)
        axes = {name: axis for axis, name in enumerate(cube.names)}
        for name, rule in self.rules.items():
            for each in rule or ():
                if name in axes and each.parent in axes:
                    places = points[..., axes[each.parent]]
                    out = each.rules_out_places(cube.space[each.parent], places) | np.isnan(places)
                    active[..., axes[name]] &= active[..., axes[each.parent]] & ~out
        return active


def branches_at(view: StudyView) -> Branches:
    caches = (study := study_of(view)).caches
    learner = caches.get(_Learner) or caches.put(_resumed(study))
    if learner.seen < view.finished_count:
        caches.put(_Learner())  # One that Ctrl-C leaves half-done is lost.
        learner.catch_up(study, range(learner.seen, view.finished_count), view.finished_count)
        caches.put(learner)
    return learner.at(view.finished_count)


def _resumed(study: StudyState) -> "_Learner":
    """All that a learner knows follows from a few trials, so only which those are is saved."""

    def save(view: StudyView, keep: Keep) -> Any:
        return (study.caches.get(_Learner) or _Learner()).lessons()

    learner = _Learner()
    study.caches.resume("branches", lambda saved: learner.catch_up(study, *saved.content), save)
    return learner


class _Example(NamedTuple):
    position: int
    # In the order of use.
    params: Mapping[str, Any]
    space: Space
    has_value: bool


@dataclass
class _Name:
    # Each range and rule that it has had, and the position of the trial that brought it.
    history: list[tuple[int, Distribution, Rule]]
    first: _Example
    mistakes: deque[_Example] = field(default_factory=lambda: deque(maxlen=_KEPT_MISTAKES))
    mistake_count: int = 0


class _Learner:
    def __init__(self) -> None:
        self.seen = 0
        self._names: dict[str, _Name] = {}
        self._recent: deque[_Example] = deque(maxlen=_RECENT_TRIALS)
        self._has_rules = False
        # The trials that changed something, and those that a rule was fitted to.
        self._decisive: set[int] = set()
        # `seen` and `_recent` as of the last whole call, for a thread that saves during the next.
        self._settled: tuple[int, tuple[_Example, ...]] = 0, ()

    def catch_up(self, study: StudyState, positions: Iterable[int], seen: int) -> None:
        """`positions` are the places, in the order of finishing, that bring it up to `seen`."""
        for position in positions:
            # One whose worker died holds all that was proposed, used or not.
            if (trial := study.trials[study.finished[position]]).used and not trial.unconfirmed:
                has_value = trial.objective_value() is not None
                self._learn(_Example(position, *trial.params(), has_value))
        self.seen, self._settled = seen, (seen, tuple(self._recent))

    def lessons(self) -> tuple[list[int], int]:
        """The arguments with which a new learner catches up to the same."""
        seen, recent = self._settled
        positions = self._decisive | {each.position for each in recent}
        return sorted(position for position in positions if position < seen), seen

    def at(self, count: int) -> Branches:
        space, rules = {}, {}
        for name, known in self._names.items():
            if later := bisect_left(known.history, (count,)):
                _, space[name], rules[name] = known.history[later - 1]
        return Branches(space, rules)

    def _learn(self, example: _Example) -> None:
        position, params, space, _ = example
        is_as_before = bool(self._recent) and self._recent[-1].space is space
        self._recent.append(example)
        if is_as_before and not self._has_rules and len(space) == len(self._names):
            return
        for name, known in self._names.items():
            _, distribution, rule = latest = known.history[-1]
            expected = not rule or not any(each.rules_out(params) for each in rule)
            if expected != (name in params):
                rule = self._corrected(name, known, example)
            if ((asked := space.get(name, distribution)), rule) != latest[1:]:
                known.history.append((position, asked, rule))
                self._decisive.add(position)
        for name in params:
            if name not in self._names and len(self._names) < _MAX_NAMES:
                known = self._names[name] = _Name([], example)
                known.history.append((position, space[name], self._fitted(name, known)))
        self._has_rules = any(known.history[-1][2] for known in self._names.values())

    def _corrected(self, name: str, known: _Name, example: _Example) -> Rule:
        known.mistakes.append(example)
        known.mistake_count += 1
        self._decisive.add(example.position)
        # A name that follows no rule is wrong for ever, so it is fitted ever less often.
        if known.mistake_count <= _KEPT_MISTAKES or known.mistake_count.bit_count() == 1:
            return self._fitted(name, known)
        rule = known.history[-1][2]
        return rule if name not in example.params and not example.has_value else None

    def _fitted(self, name: str, known: _Name) -> Rule:
        examples = {each.position: each for each in (known.first, *known.mistakes, *self._recent)}
        self._decisive.update(examples)
        if all(name in each.params for each in examples.values()):
            return ()
        # A parent that came first in the name's first trial has its own rule applied earlier.
        earlier = _before(name, known.first)
        return _rule(name, list(examples.values()), [k for k in earlier if k in self._names])


def _rule(name: str, examples: list[_Example], earlier: list[str]) -> Rule:
    """Conditions that rule out the examples without `name`, and none with it.

    A trial without a value may have stopped short of the name, and proves nothing. One from before
    the name's first may have run another objective, and counts only if discrete values explain it.
    """
    holders = [each for each in examples if name in each.params]
    ways = {_before(name, each) for each in holders}
    on_every_way = set(earlier).intersection(*ways)
    parents = [parent for parent in earlier if parent in on_every_way]
    others = [
        each
        for each in examples
        if name not in (names := tuple(each.params))
        and (each.has_value or not any(way[: len(names)] == names for way in ways))
    ]
    later = [each for each in others if each.position > holders[0].position]
    discrete = [parent for parent in parents if not is_continuous(holders[0].space[parent])]
    return (
        _cover(holders, others, discrete)
        or _cover(holders, later, discrete)
        or _cover(holders, later, parents)
    )


def _cover(holders: list[_Example], others: list[_Example], parents: list[str]) -> Rule:
    """Greedily. Of two parents that explain as much, a choice is taken, and then the later."""
    rule: list[Condition] = []
    parents = sorted(parents, key=lambda name: holders[0].space[name].kind == "categorical")[::-1]
    while others:
        if not parents or len(rule) == _MAX_CONDITIONS:
            return None
        conditions = [_condition(parent, holders, others) for parent in parents]
        rests = [[each for each in others if not c.rules_out(each.params)] for c in conditions]
        best, others = min(zip(conditions, rests, strict=True), key=lambda pair: len(pair[1]))
        rule.append(best)
    return tuple(rule)


def _condition(parent: str, holders: list[_Example], others: list[_Example]) -> Condition:
    """The values of `parent` that were seen only without the name."""
    held = [each.params[parent] for each in holders]
    seen = [each.params[parent] for each in others if parent in each.params]
    kinds = {each.space[parent].kind for each in (*holders, *others) if parent in each.space}
    if "categorical" in kinds:
        return Condition(parent, frozenset(map(exact_key, seen)) - set(map(exact_key, held)))
    low, high = min(held), max(held)
    below = max((value for value in seen if value < low), default=-math.inf)
    above = min((value for value in seen if value > high), default=math.inf)
    return Condition(parent, below=below, above=above)


def _before(name: str, example: _Example) -> tuple[str, ...]:
    names = tuple(example.params)
    return names[: names.index(name)]
