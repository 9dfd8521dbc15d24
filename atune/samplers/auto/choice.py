"""From a study's trials to the point that promises most, and a sentence that says why."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from atune.journal.columns import Floats
from atune.model.distributions import can_hold
from atune.samplers.auto import start
from atune.samplers.auto.failures import FailureModel
from atune.samplers.auto.observations import Observations, endings, observe
from atune.samplers.auto.promise import Promise
from atune.samplers.auto.search import Box, Search
from atune.samplers.cube import Cube, coincide
from atune.samplers.protocol import Request
from atune.samplers.random import joint_stream
from atune.samplers.ranking import Results, best_rows

_LEAST_OBSERVED, _LEADERS, _RUNNERS_UP, _MAX_FORESEEN = 4, 4, 64, 3
# A prior's first weight, and the count of results over which that falls by a factor of e.
_LEAN, _FADE_RESULTS, _LEAST_LEAN = 10.0, 20.0, 0.01


class Choice(NamedTuple):
    # Best first.
    proposals: Iterator[dict[str, Any]]
    reason: str


class _Weight(NamedTuple):
    """A logarithm that is added to each point's promise, given the values that it would use."""

    of: Callable[[Floats], Floats]
    reason: str


def choose(request: Request, cube: Cube, prior: Mapping[str, Any]) -> Choice | None:
    """None while there is too little to learn from."""
    observed = observe(request, cube)
    if len(observed.numbers) < _LEAST_OBSERVED:
        return None
    frame, stream = observed.frame, joint_stream(request, "auto")
    promise = Promise.of(observed, stream)
    weights = [*_safety(request, cube), *_lean(request, prior, observed)]
    known = frame.seen(np.concatenate([observed.points, observed.awaited]))

    def score(candidates: Floats) -> Floats:
        seen = frame.seen(used := frame.used(candidates))
        logs = promise(seen) + sum(weight.of(used) for weight in weights)
        # Candidates that differ only in unused values must tie, whatever BLAS does to a last bit.
        return np.where(coincide(seen, known), -np.inf, np.round(logs, 9))

    search = Search(cube, _holding(request, cube, frame.box), stream)
    candidates = search.candidates(_leaders(observed))
    # Workers that have yet to write their proposals see the same trials as this one does, so their
    # choices are made here first. In a crowd, each trial's own candidates keep it apart.
    earlier = sum(t.number < request.number and not t.params for t in request.view.latest_pending)
    for _ in range(min(earlier, _MAX_FORESEEN)):
        foreseen = search.ranked(score, candidates, refine=False)[:1]
        promise = promise.believing(frame.seen(frame.used(foreseen)))
    ranked = search.ranked(score, candidates, refine=earlier <= _MAX_FORESEEN)[:_RUNNERS_UP]
    asked = [name for name in cube.names if name in request.space]
    proposals = ({name: params[name] for name in asked} for params in map(cube.params, ranked))
    return Choice(proposals, ", ".join([_reason(observed), *(each.reason for each in weights)]))


def _safety(request: Request, cube: Cube) -> Iterator[_Weight]:
    if ended := endings(request, cube):
        frame, points, failed = ended
        model = FailureModel(frame.seen(points), failed, cube.categorical)
        reason = f"allowing for the {failed.sum()} that failed"
        yield _Weight(lambda used: model.log_weight(frame.seen(used)), reason)


def _lean(request: Request, prior: Mapping[str, Any], observed: Observations) -> Iterator[_Weight]:
    """The prior's weight fades with each result, and at once if its own result was poor."""
    cube = observed.frame.cube
    if not start.prior_in(prior, cube.space):
        return
    own = observed.gaps[start.nearness(prior, cube, observed.points).argmax()]
    beaten = float((observed.gaps >= own).any(axis=1).mean())
    fading = math.exp(-len(request.view.columns) / _FADE_RESULTS)
    if (lean := _LEAN * beaten**2 * fading / math.sqrt(len(cube))) > _LEAST_LEAN:
        reason = "with a lean toward the prior"
        yield _Weight(lambda used: lean * start.nearness(prior, cube, used), reason)


def _leaders(observed: Observations) -> Floats:
    """The best trials' points. With several objectives there are more, all along the front."""
    (count, objectives), (low, high) = observed.gaps.shape, observed.frame.box
    excess = np.nan_to_num(observed.constraints).clip(0).sum(axis=1)
    results = Results(observed.gaps, np.where(observed.eligible, 0, 1 + excess), observed.numbers)
    points = observed.points[best_rows(results, min(_LEADERS * objectives**2, count))]
    return np.where(np.isnan(points), (low + high) / 2, points)


def _holding(request: Request, cube: Cube, box: Box) -> Box:
    """The box, with the values that the trial has already held in place."""
    held = {
        name: cube.space[name]
        for name, value in request.params.items()
        if name in cube.space and name not in request.space and can_hold(cube.space[name], value)
    }
    point = cube.point(request.params, held)
    return Box(*(np.where(np.isnan(point), end, point) for end in box))


def _reason(observed: Observations) -> str:
    count, objectives = observed.gaps.shape
    model = f"a model of {count} trials" + (" near the best" if observed.is_close_up else "")
    if curves := int((observed.doubts > 0).any(axis=1).sum()):
        model += f", {curves} of them forecast from their curves,"
    if observed.constraints.size and not observed.eligible.any():
        return f"{model} finds the constraints most likely to hold here"
    aim = "gain" if objectives == 1 else "gain for the front"
    within = " within the constraints" if observed.constraints.size else ""
    return f"{model} expects the most {aim}{within} here"
