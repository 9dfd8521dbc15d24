"""No configuration is run twice while an untried one remains.

A configuration is the values that the objective uses. A sampler may pick among its own candidates
with `Tried.first`. Whatever it answers goes through `Tried.nearest` as it is written, against the
journal as it is then, so workers that drew from one view differ and none of them samples again.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from atune.journal.columns import Floats, as_number
from atune.journal.entry import Note
from atune.journal.view import StudyView
from atune.model.distributions import Distribution, Space, can_hold, in_own_type
from atune.model.states import FAILED, PAUSED
from atune.samplers.branches import branches_at
from atune.samplers.cube import Cube, cube_of, has_one_value, is_continuous, value_at
from atune.samplers.folding import study_of
from atune.samplers.protocol import Request
from atune.samplers.random import joint_stream
from atune.seeding.arrays import evenly_spread, uniforms

Params = Mapping[str, Any]
_Names = tuple[str, ...]

# So many points around a tried one are looked at before the whole space is gone through.
_NEIGHBOURS = 512
# The shortest move along a number, as a share of its range.
_LEAST_MOVE = 0.005
# A long queue must not slow each trial down. Those at its head are about to run.
_MAX_WAITING, _MAX_KEPT_APART = 256, 256
# A search that ends sooner is not worth remembering.
_LEAST_REMEMBERED = 16


class Tried:
    """What the other trials of the request's view hold: `params in Tried(request)`.

    A trial counts in any state, unless it was set aside or was given less than `fidelity`. If
    `params` lacks names, it is tried once every way to fill them in is. With `spacing`, numbers
    are also kept that share of their ranges away from unfinished trials, where there is room.
    """

    def __init__(self, request: Request, fidelity: int | None = None, spacing: float = 0.0) -> None:
        view = self._view = request.view
        self._request, self._fidelity, self._spacing = request, fidelity or 0, spacing
        self._branches, self._index = branches_at(view), _indexed(view)
        self._count, self._set_aside = view.finished_count, view.set_aside
        self._space = dict(self._branches.space)
        self._running: list[Params] = []
        # The ranges of the values that are only proposed, and are drawn again if another is asked.
        self._proposed: dict[str, Distribution] = dict(request.space) if request.first else {}
        trials = study_of(view).trials
        for number, _, params, space in view.latest_pending:
            if not space.keys() <= self._space.keys():
                self._space |= {k: each for k, each in space.items() if k not in self._space}
            trial = trials[number]
            if number == request.number:
                settled = {*trial.extras.fixed, *request.space}
                self._proposed |= {k: each for k, each in space.items() if k not in settled}
            elif _fidelity_of(trial.note(view.seq)) >= self._fidelity:
                fixed = trial.extras.fixed
                self._running.append({**self._typed(fixed), **params} if fixed else params)
        self._has_paused = any(trial.state is PAUSED for trial in view.latest_pending)
        self._space |= request.space
        held = {name: value for name, value in request.params.items() if name not in request.space}
        self._held = self._typed(held)
        self._unfinished = self._running + [
            {**self._typed(trials[number].extras.fixed), **trials[number].drawn(view.seq)[0]}
            for number in view.waiting(_MAX_WAITING)
        ]
        self._unfinished_by: dict[_Names, dict[str, list[Params]]] = {}
        self._unfinished_keys: dict[tuple[_Names, str], set[str]] = {}
        self._stops_within: dict[_Names, list[_Names]] = {}
        self._shorter: dict[_Names, list[tuple[_Names, int]]] = {}

    def __contains__(self, params: Params) -> bool:
        point = {**self._held, **params}
        return next(self._untried(point), None) is None

    def first(self, candidates: Iterable[Params]) -> Params:
        """The first candidate that is untried and has room, or else the very first."""
        rest = iter(candidates)
        head = next(rest)
        return next((p for p in chain([head], rest) if self._is_new(p) and self._has_room(p)), head)

    def nearest(self, wanted: Params) -> Params:
        """`wanted` if it is untried or if all is tried, and otherwise an untried point near it."""
        is_new = self._is_new(wanted)
        if is_new and self._has_room(wanted):
            return wanted
        if self._is_used_up(self._held):
            return wanted
        crowded = wanted if is_new else None
        for params in self.neighbours(wanted):
            if self._is_new(params):
                if self._has_room(params):
                    return params
                crowded = crowded or params
        if crowded or wanted not in self:
            return crowded or wanted
        space = self._request.space
        found = (
            {k: v if k in point and space[k].contains(v := point[k]) else wanted[k] for k in space}
            for point in self._untried(self._held)
        )
        return self.first(chain(islice(found, _NEIGHBOURS), [wanted]))

    def _is_new(self, params: Params) -> bool:
        """Whether it is untried, be its values used as they are or drawn again."""
        if params in self:
            return False
        if not self._branches.varying:
            return True
        used = self._branches.used({**self._held, **params})
        return not (self._has_finished(used) or self._is_unfinished(used))

    def _untried(self, point: Params) -> Iterator[Params]:
        """The untried configurations that `point` can become. O(tried ones) at worst."""
        if self._is_used_up(point):
            return
        count, all_finished, dead_ends = 0, True, []
        # Only a grid that is finer than floats are has more tried points than there are trials.
        limit = 4 * max(self._count + len(self._unfinished), self._request.number) + 4096
        for used, is_whole in islice(self._completions(point), limit):
            count += 1
            if is_whole and self._has_finished(used):
                continue
            if not is_whole or self._is_dead_end(used):
                dead_ends.append(used)
            else:
                all_finished = False
                if not self._is_unfinished(used):
                    yield used
        if all_finished and _LEAST_REMEMBERED <= count < limit:
            self._index.used_up[self._situation, _key(point, point), *point] = (
                self._count,
                dead_ends,
            )

    def _is_used_up(self, point: Params) -> bool:
        if not (used_up := self._index.used_up):
            return False
        count, dead_ends = used_up.get(
            (self._situation, _key(point, point), *point), (math.inf, [])
        )
        return count <= self._count and all(map(self._is_dead_end, dead_ends))

    @cached_property
    def _situation(self) -> object:
        """While this is the same, what has been used up stays so."""
        rules, varying = self._branches.rules, self._branches.varying
        changes = [bisect_left(self._ranges[name].changes, self._count) for name in varying]
        spaces = tuple(self._space.items()), tuple(self._proposed.items()), *self._request.space
        return spaces, tuple(rules.items()), varying, *changes, self._fidelity, len(self._set_aside)

    def _completions(self, point: Params) -> Iterator[tuple[Params, bool]]:
        """The used values of `point`, with each value in turn for the names yet to come.

        Each comes with whether it is whole, or was cut short at a dead end.
        """
        branches, asked = self._branches, self._request.space
        names = [
            name
            for name in self._space
            if (name in branches.varying and name in self._proposed)
            or (name not in point and (name in asked or branches.rules.get(name, ()) is not None))
        ]
        stack: list[Iterator[tuple[Params, int]]] = [iter([(point, 0)])]
        while stack:
            if (step := next(stack[-1], None)) is None:
                stack.pop()
                continue
            params, start = step
            used = branches.used(params)
            for place, name in enumerate(names[start:], start + 1):
                if not branches.uses(name, used):
                    continue
                each = self._range_after(used, name)
                if name in params and each == self._proposed[name]:
                    continue
                if self._is_dead_end(before := {k: used[k] for k in used if k != name}):
                    yield before, False
                else:
                    stack.append(self._with_each_value(params, name, each, place))
                break
            else:
                yield used, True

    def _with_each_value(
        self, params: Params, name: str, distribution: Distribution, place: int
    ) -> Iterator[tuple[Params, int]]:
        if is_continuous(distribution):  # One value stands for all: no other trial has this one.
            share = (self._request.number + 1) * math.sqrt(2) % 1
            yield {**params, name: value_at(share, distribution)}, place
        else:
            for index in range(distribution.size):
                yield {**params, name: distribution.at(index)}, place

    def _range_after(self, used: Params, name: str) -> Distribution:
        expected = self._proposed.get(name) or self._space[name]
        is_asked = name in self._request.space and not self._request.first
        if is_asked or name not in self._branches.varying:
            return expected
        return self._ranges[name].after(used, self._count) or expected

    @cached_property
    def _ranges(self) -> dict[str, "_Ranges"]:
        return {name: self._index.ranges(name, self._view) for name in self._branches.varying}

    def _has_finished(self, used: Params) -> bool:
        names = tuple(sorted(used))
        if names not in self._shorter:
            self._shorter[names] = self._shorter_than(names)
        for held, since in ((names, 0), *self._shorter[names]):
            for run in self._index.runs.get(held, {}).get(_key(used, held), ()):
                counts = run.fidelity >= self._fidelity and run.number not in self._set_aside
                if counts and since <= run.position < self._count:
                    return True
        return False

    def _shorter_than(self, names: _Names) -> list[tuple[_Names, int]]:
        """The sets that lack only names which follow no rule, and from when those were known."""
        found = []
        if erratic := {name for name in names if self._branches.rules.get(name, ()) is None}:
            for held, valued in self._index.valued.items():
                if {*held} < {*names} and (lacked := {*names} - {*held}) <= erratic:
                    since = max(self._branches.since[name] for name in lacked)
                    if bisect_left(valued, since) < bisect_left(valued, self._count):
                        found.append((held, since))
        return found

    def _is_dead_end(self, used: Params) -> bool:
        """Whether trials end without a value after some of these values, and none has gone on.

        One failure between two names may be an accident, so it takes two, or a pruning.
        """
        if not (stops := self._index.stops):
            return False
        if (names := tuple(used)) not in self._stops_within:
            self._stops_within[names] = [held for held in stops if used.keys() >= {*held}]
        trials = study_of(self._view).trials
        for held in self._stops_within[names]:
            runs = stops[held].get(key := _key(used, held), ())
            counted = (
                r for r in runs if r.position < self._count and r.number not in self._set_aside
            )
            states = [trials[run.number].state for run in islice(counted, 2)]
            if states in ([], [FAILED]):
                continue
            if self._index.went_on(held, self._view).get(key, math.inf) >= self._count:
                return True
        return False

    def _is_unfinished(self, used: Params) -> bool:
        if not (self._unfinished or self._has_paused):
            return False
        shown = self._branches.space.keys()
        if not self._request.first and shown.isdisjoint(self._request.space):
            # A branch that no finished trial has shown may use none of what was proposed ahead.
            used = {name: value for name, value in used.items() if name not in shown}
        # Keys of hundreds of trials are slow to make, so one name narrows them first.
        names = tuple(sorted(used))
        if (head := names[:1]) not in self._unfinished_by:
            groups = self._unfinished_by[head] = {}
            for params in self._unfinished:
                if not head or head[0] in params:
                    groups.setdefault(_key(params, head), []).append(params)
        if (group := (names, first := _key(used, head))) not in self._unfinished_keys:
            alike = self._unfinished_by[head].get(first, ())
            self._unfinished_keys[group] = {
                _key(p, names) for p in alike if used.keys() <= p.keys()
            }
        return _key(used, names) in self._unfinished_keys[group] or self._is_paused(used, names)

    def _is_paused(self, used: Params, names: _Names) -> bool:
        """For those that `latest_pending` leaves out."""
        view, trials = self._view, study_of(self._view).trials
        if not self._has_paused:
            return False
        for number in self._index.paused(names, view).get(key := _key(used, names), ()):
            if number != self._request.number and view.state(number) is PAUSED:
                params, note = trials[number].drawn(view.seq)[0], trials[number].note(view.seq)
                is_same = params.keys() >= used.keys() and _key(params, names) == key
                if is_same and _fidelity_of(note) >= self._fidelity:
                    return True
        return False

    def _has_room(self, params: Params) -> bool:
        """Whether no running trial is too near, or has the same values as far as it has come."""
        if not self._running:
            return True
        cube, others = self._crowd
        point = cube.encode(np.array(_numbers(cube, self._branches.used({**self._held, **params}))))
        near = np.abs(others - point) <= np.where(cube.categorical, 0.0, self._spacing)
        return not (near | np.isnan(others)).all(axis=1).any()

    @cached_property
    def _crowd(self) -> tuple[Cube, Floats]:
        cube, asked, rows = cube_of(self._space), self._request.space, []
        for used in map(self._branches.used, self._running[-_MAX_KEPT_APART:]):
            if not used.keys().isdisjoint(asked):
                rows.append(_numbers(cube, used))
        return cube, cube.encode(np.array(rows).reshape(len(rows), len(cube)))

    def neighbours(self, wanted: Params) -> Iterator[Params]:
        """Points at all distances from `wanted`, the nearest first."""
        space, used = self._request.space, self._branches.used({**self._held, **wanted})
        cube = cube_of({k: space[k] for k in space if k in used and not has_one_value(space[k])})
        if not cube:
            return
        centre = cube.point(wanted, space)
        offset = uniforms(joint_stream(self._request, f"untried:{cube.names[0]}"), 3 * len(cube))
        turns, sides, lengths = np.split(evenly_spread(offset, _NEIGHBOURS), 3, axis=1)
        # The first ones move one coordinate by one step, and the last move all of them anywhere.
        far = np.linspace(0, 1, _NEIGHBOURS)[:, None] ** 2
        moved = (turns < far) | (turns == turns.min(axis=1, keepdims=True))
        steps = np.maximum(cube.cells(centre), max(_LEAST_MOVE, self._spacing))
        moves = np.copysign(steps * (0.6 + lengths * (steps**-far - 0.2)), sides - 0.5)
        places = np.where(np.abs(centre + moves - 0.5) <= 0.5, centre + moves, centre - moves)
        places = np.where(cube.categorical | (np.abs(places - 0.5) > 0.5), sides, places)
        points = np.where(moved, cube.snap(places), centre)
        gaps = np.abs(points - centre)
        distances = (np.where(cube.categorical, 0.5 * (gaps > 1e-9), gaps) ** 2).sum(axis=1)
        seen = set()
        for row in np.argsort(distances, kind="stable").tolist():
            if (point := tuple(points[row].tolist())) not in seen:
                seen.add(point)
                changes = zip(cube.space.items(), point, moved[row].tolist(), strict=True)
                yield {**wanted, **{k: value_at(at, d) for (k, d), at, moves in changes if moves}}

    def _typed(self, given: Params) -> dict[str, Any]:
        space = self._space
        return {k: in_own_type(v, space[k]) if k in space else v for k, v in given.items()}


class _Entry(NamedTuple):
    # Its place in the order of finishing, by which a past view leaves it out.
    position: int
    number: int
    fidelity: float


class _Ranges:
    """The ranges that one name was asked for with, by the values that were used before it."""

    def __init__(self) -> None:
        self.seen = 0
        # The positions at which the same values led to another range.
        self.changes: list[int] = []
        self._found: dict[_Names, dict[str, list[tuple[int, Distribution]]]] = {}

    def add(self, position: int, name: str, params: Params, space: Space) -> None:
        names = tuple(params)[: tuple(params).index(name)]
        history = self._found.setdefault(names, {}).setdefault(_key(params, names), [])
        since = self.changes[-1] if self.changes else 0
        if not history or history[-1][0] < since:
            history.append((position, space[name]))
        elif history[-1][1] != space[name]:
            self.changes.append(position)
            history.append((position, space[name]))

    def after(self, used: Params, count: int) -> Distribution | None:
        histories = [
            found.get(_key(used, names), [])
            for names, found in self._found.items()
            if used.keys() >= {*names}
        ]
        known = [each[end - 1] for each in histories if (end := bisect_left(each, (count,)))]
        # What came before the objective last changed says nothing of today's ranges.
        since = self.changes[end - 1] if (end := bisect_left(self.changes, count)) else 0
        return max(known)[1] if known and max(known)[0] >= since else None


class _Index:
    """The finished trials, by the names that they used and then by their values. It only grows."""

    def __init__(self) -> None:
        self.seen = 0
        self.runs: dict[_Names, dict[str, list[_Entry]]] = {}
        # The positions of the trials that have a value.
        self.valued: dict[_Names, list[int]] = {}
        # The runs of the others.
        self.stops: dict[_Names, dict[str, list[_Entry]]] = {}
        # The searches that found nothing left: how many trials had finished, and the dead ends.
        self.used_up: dict[object, tuple[int, list[Params]]] = {}
        self._went_on: dict[_Names, tuple[int, dict[str, int]]] = {}
        self._ranges: dict[str, _Ranges] = {}
        self._paused: dict[_Names, tuple[int, dict[str, set[int]]]] = {}

    def catch_up(self, view: StudyView) -> None:
        trials = study_of(view).trials
        for position, number in enumerate(view.finished(self.seen), self.seen):
            params = (trial := trials[number]).params()[0]
            if trial.unconfirmed:  # Its worker died before it could say what it used.
                params = branches_at(view.at(view.finished_seq(position))).used(params)
            if names := tuple(sorted(params)):
                fidelity = math.inf if trial.state is FAILED else _fidelity_of(trial.note())
                run, key = _Entry(position, number, fidelity), _key(params, names)
                self.runs.setdefault(names, {}).setdefault(key, []).append(run)
                if trial.objective_value() is None:
                    self.stops.setdefault(names, {}).setdefault(key, []).append(run)
                else:
                    self.valued.setdefault(names, []).append(position)
        self.seen = view.finished_count

    def went_on(self, names: _Names, view: StudyView) -> Mapping[str, int]:
        """For values of `names`, the position of the first trial that had them and more names."""
        (seen, first), trials = self._went_on.get(names, (0, {})), study_of(view).trials
        for position, number in enumerate(view.finished(seen), seen):
            params = trials[number].params()[0]
            if params.keys() > {*names} and not trials[number].unconfirmed:
                first.setdefault(_key(params, names), position)
        self._went_on[names] = max(seen, view.finished_count), first
        return first

    def paused(self, names: _Names, view: StudyView) -> Mapping[str, set[int]]:
        """By their values of `names`, the trials that were ever paused with those."""
        (seen, found), trials = self._paused.get(names, (0, {})), study_of(view).trials
        for number in {*view.touched_since(seen)}:
            moves = trials[number].moves
            for seq, state in zip(moves[::2], moves[1::2], strict=True):
                if state is PAUSED and seen < seq <= view.seq:
                    params = trials[number].drawn(seq)[0]
                    if params.keys() >= {*names}:
                        found.setdefault(_key(params, names), set()).add(number)
        self._paused[names] = max(seen, view.seq), found
        return found

    def ranges(self, name: str, view: StudyView) -> _Ranges:
        ranges, trials = self._ranges.pop(name, None) or _Ranges(), study_of(view).trials
        for position, number in enumerate(view.finished(ranges.seen), ranges.seen):
            params, space = trials[number].params()
            if name in params and not trials[number].unconfirmed:
                ranges.add(position, name, params, space)
        ranges.seen = max(ranges.seen, view.finished_count)
        self._ranges[name] = ranges
        return ranges


def catch_up(view: StudyView) -> None:
    """Read the trials that have finished since the last call, so that `Tried` need not."""
    index = _indexed(view)
    for name in branches_at(view).varying:
        index.ranges(name, view)


def _indexed(view: StudyView) -> _Index:
    caches = study_of(view).caches
    index = caches.get(_Index) or caches.put(_Index())
    if index.seen < view.finished_count:
        caches.put(_Index())  # One that Ctrl-C leaves half-done is lost.
        index.catch_up(view)
        caches.put(index)
    return index


def _key(params: Params, names: Iterable[str]) -> str:
    """Equal for equal values. A float's last bits are left out: 0.1 + 0.2 is 0.3."""
    values = map(params.__getitem__, names)
    return "\0".join([f"{v + 0.0:.14e}" if type(v) is float else repr(v) for v in values])


def _fidelity_of(note: Note | None) -> float:
    return note.fidelity if note and note.fidelity else math.inf


def _numbers(cube: Cube, params: Params) -> list[float]:
    # An enqueued value may be no number, until the objective asks for it and is refused.
    space = cube.space
    return [
        as_number(k, each, params, space) if k in params and can_hold(each, params[k]) else math.nan
        for k, each in space.items()
    ]
