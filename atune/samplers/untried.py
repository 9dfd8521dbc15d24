"""No configuration is run twice while an untried one remains.

A configuration is the values that the objective uses. A sampler may pick among its own candidates
with `Tried.first`. Whatever it answers goes through `Tried.nearest` as it is written, against the
journal as it is then, so workers that drew from one view differ and none of them samples again.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from atune.journal.columns import Floats, as_number
from atune.journal.view import StudyView, study_of
from atune.model.distributions import Distribution, Space, can_hold
from atune.model.frozen import EMPTY
from atune.samplers.branches import Branches, branches_at
from atune.samplers.cube import Cube, cube_of, has_one_value, is_continuous, value_at
from atune.samplers.paths import Params, Paths, fidelity_of
from atune.samplers.protocol import Request
from atune.samplers.random import joint_stream
from atune.samplers.room import Holder, Room
from atune.seeding.arrays import evenly_spread, uniforms

# So many points around a tried one are looked at before the whole space is gone through.
_NEIGHBOURS = 512
# The shortest move along a number, as a share of its range.
_LEAST_MOVE = 0.005
# A long queue must not slow each trial down. Those at its head are about to run.
_MAX_WAITING, _MAX_KEPT_APART = 256, 256


class Tried:
    """What the other trials of the request's view hold: `params in Tried(request)`.

    A trial counts in any state, unless it was set aside or was given less than `fidelity`. If
    `params` lacks names, it is tried once every way to fill them in is. With `spacing`, numbers
    are also kept that share of their ranges away from unfinished trials, where there is room.
    """

    def __init__(self, request: Request, fidelity: int | None = None, spacing: float = 0.0) -> None:
        view, trials = request.view, study_of(request.view).trials
        self._request, self._fidelity, self._spacing = request, fidelity or 0, spacing
        unfinished = chain(view.running, view.waiting(_MAX_WAITING))
        self._others = [Holder.of(trials[n], view.seq) for n in unfinished if self._counts(n)]
        self._paths = Paths(view, self._fidelity)
        self._room = self._room_in(self._paths)

    def __contains__(self, params: Params) -> bool:
        return self._score(self._room, params) < 1

    def first(self, candidates: Iterable[Params]) -> Params:
        """The first candidate that is untried and not crowded, or else the very first."""
        rest = iter(candidates)
        head = next(rest)
        return next((p for p in chain([head], rest) if p not in self and self._is_apart(p)), head)

    def nearest(self, wanted: Params) -> Params:
        """`wanted` if it is untried or if all is tried, and otherwise an untried point near it."""
        if found := self._nearest_in(self._room, wanted):
            return found
        doubting = self._paths.doubting()
        return (doubting and self._nearest_in(self._room_in(doubting), wanted)) or wanted

    @cached_property
    def _held(self) -> Holder:
        """The trial itself, less the values that it is asking for."""
        request, view = self._request, self._request.view
        held = {name: value for name, value in request.params.items() if name not in request.space}
        proposed: Space = EMPTY
        if view.state(request.number) is not None:
            proposed = Holder.of(study_of(view).trials[request.number], view.seq).proposed
        if request.first:
            return Holder(held, {**proposed, **request.space})
        return Holder(held, {name: proposed[name] for name in proposed if name in held})

    def _nearest_in(self, room: Room, wanted: Params) -> Params | None:
        if self._score(room, wanted) == 1 and self._is_apart(wanted):
            return wanted
        if not (reachable := self._score(room, EMPTY)):
            return None
        best, best_rank = wanted, (0.0, False)
        for params in chain([wanted], self.neighbours(wanted)):
            score = min(self._score(room, params), reachable)
            if (rank := (score, score > 0 and self._is_apart(params))) > best_rank:
                best, best_rank = params, rank
            if rank == (reachable, True):
                break
        if best_rank[0] < reachable:
            anywhere = self._name_by_name(room, wanted)
            return anywhere if self._score(room, anywhere) > best_rank[0] else best
        return best

    def _name_by_name(self, room: Room, wanted: Params) -> Params:
        """Give each name in turn the first value that leaves as much room as any does."""
        chosen: dict[str, Any] = {}
        for name, distribution in self._request.space.items():
            reachable, best = self._score(room, chosen), (-1.0, wanted[name])
            for value in chain([wanted[name]], self._values(distribution)):
                if (score := self._score(room, {**chosen, name: value})) > best[0]:
                    best = score, value
                if score >= reachable:
                    break
            chosen[name] = best[1]
        return chosen

    def _values(self, distribution: Distribution) -> Iterable[Any]:
        """Enough of them that one is no other trial's, if there is such a one."""
        if is_continuous(distribution):
            return [value_at((self._request.number + 1) * math.sqrt(2) % 1, distribution)]
        enough = self._paths.count + len(self._others) + 1
        return map(distribution.at, range(min(distribution.size, enough)))

    def _score(self, room: Room, params: Params) -> float:
        if not (self._paths.count or self._others):
            return 1.0  # The first trial asks for each name apart, and may have thousands.
        values, proposed, used = self._held
        return min(room.of(Holder({**values, **params}, proposed, used)), 1.0)

    def _room_in(self, paths: Paths) -> Room:
        request = self._request
        return Room(paths, self._others, EMPTY if request.first else request.space)

    def _counts(self, number: int) -> bool:
        view = self._request.view
        fidelity = fidelity_of(study_of(view).trials[number], view.seq)
        return number != self._request.number and fidelity >= self._fidelity

    def _is_apart(self, params: Params) -> bool:
        if not (self._spacing and self._crowd):
            return True
        branches, cube, others = self._crowd
        used = branches.used({**self._held.values, **params})
        point = cube.encode(np.array(_numbers(cube, used)))
        near = np.abs(others - point) <= np.where(cube.categorical, 0.0, self._spacing)
        return not (near | np.isnan(others)).all(axis=1).any()

    @cached_property
    def _crowd(self) -> tuple[Branches, Cube, Floats] | None:
        """The places of the running and paused trials that use a name which is asked for."""
        view, asked = self._request.view, self._request.space
        pending = [trial for trial in view.latest_pending if self._counts(trial.number)]
        if not (pending := pending[-_MAX_KEPT_APART:]):
            return None
        branches, space = branches_at(view), dict[str, Distribution]()
        for trial in reversed(pending):
            space |= trial.distributions
        cube = cube_of({**space, **branches.space, **asked})
        used = (branches.used(trial.params) for trial in pending)
        rows = [_numbers(cube, each) for each in used if not each.keys().isdisjoint(asked)]
        return branches, cube, cube.encode(np.array(rows).reshape(len(rows), len(cube)))

    def neighbours(self, wanted: Params) -> Iterator[Params]:
        """Points at all distances from `wanted`, the nearest first."""
        space = self._request.space
        cube = cube_of({name: each for name, each in space.items() if not has_one_value(each)})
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


def catch_up(view: StudyView) -> None:
    """Read the trials that have finished since the last call, so that `Tried` need not."""
    branches_at(view)
    paths = Paths(view)
    paths.after(paths.root, ())


def _numbers(cube: Cube, params: Params) -> list[float]:
    # An enqueued value may be no number, until the objective asks for it and is refused.
    space = cube.space
    return [
        as_number(k, each, params, space) if k in params and can_hold(each, params[k]) else math.nan
        for k, each in space.items()
    ]
