"""Which trials lead a study."""

import math
from bisect import insort
from dataclasses import dataclass, field

from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.model.pareto import Standing, dominates, front, violation
from atune.model.states import COMPLETE

_BATCH = 1000


def standing(study: StudyState, trial: TrialEntry) -> Standing | None:
    """How a trial ranks, or None if it cannot: it has no value, or a NaN, or was set aside."""
    values = trial.objective_value()
    if values is None or trial.extras.set_aside is not None or any(map(math.isnan, values)):
        return None
    losses = tuple(map(float.__mul__, study.config.signs, values))
    constraints = trial.extras.constraints
    return Standing(violation(constraints) if constraints else 0.0, losses, trial.number)


@dataclass
class Leaders:
    """The undominated trials among the first `seen` to finish."""

    seen: int = 0
    set_aside: int = 0
    standings: list[Standing] = field(default_factory=list)


def leaders(study: StudyState, complete_only: bool = False) -> list[Standing]:
    """The undominated trials, best first. Each call costs only what finished since the last."""
    key = "complete leaders" if complete_only else "leaders"
    cache: Leaders | None = study.caches.get(key)
    if cache is None or cache.set_aside != len(study.set_aside):
        cache = study.caches[key] = Leaders(set_aside=len(study.set_aside))
    while cache.seen < len(study.finished):
        # Each batch is sorted together with the front, so it must not be much the smaller.
        numbers = study.finished[cache.seen : cache.seen + max(_BATCH, len(cache.standings))]
        trials = [study.trials[number] for number in numbers]
        if complete_only:
            trials = [trial for trial in trials if trial.state is COMPLETE]
        if len(study.config.signs) == 1:
            cache.standings = _best(study, cache.standings, trials)
        else:
            fresh = filter(None, (standing(study, trial) for trial in trials))
            cache.standings = front([*cache.standings, *fresh])
        cache.seen += len(numbers)
    return cache.standings


def _best(study: StudyState, best: list[Standing], trials: list[TrialEntry]) -> list[Standing]:
    """`front` for one objective, at a cost that does not grow with the number of ties."""
    if best and not best[0].violation:
        # Most trials are plainly worse than the best so far, and need no standing.
        sign, loss = study.config.signs[0], best[0].losses[0]
        trials = [t for t in trials if not (t.values and sign * t.values[0] > loss)]
    for trial in trials:
        if fresh := standing(study, trial):
            if not best or dominates(fresh, best[0]):
                best = [fresh]
            elif not dominates(best[0], fresh):
                insort(best, fresh)
    return best
