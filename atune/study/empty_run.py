"""The result of a run that resumed from a checkpoint and found nothing left to do.

Nobody can tell a last step in advance, so a trial may be paused or killed there. Once it resumes,
its loop is empty, and what it would have returned is the report at that checkpoint.
"""

import dis
import logging
import math
import traceback
from typing import Any

from atune.journal.state import StudyState
from atune.model.trial import Values
from atune.study import outcome
from atune.study.curves import Curve
from atune.study.outcome import Outcome

log = logging.getLogger("atune")

_WHY = "last report"
# What `scores[-1]`, `max(scores)` and `total / count` raise after an empty loop.
_OF_NO_SCORES = (IndexError, ValueError, ZeroDivisionError)


def after_return(curve: Curve, result: Any) -> Outcome:
    """The outcome of `result`, with the saved report in the place of None or a placeholder."""
    config = curve.attempt.binding.config
    ended = outcome.returned(result, len(config.signs), "returned")
    if (saved := _saved(curve)) is None:
        return ended
    step, reported = saved
    if result is None:
        return outcome.returned(reported, len(reported), _WHY)
    if ended.values is None:
        return ended
    with curve.attempt.binding.journal.mutex:
        suspects = [_is_round(value) for value in ended.values]
        at_end = any(suspects) and _is_furthest(curve.attempt.binding.study(), step)
    # Short of the end, a bad round number is rather a penalty, as for a model that diverged.
    values = tuple(
        old if suspect and (at_end or sign * new < sign * old) else new
        for suspect, sign, new, old in zip(
            suspects, config.signs, ended.values, reported, strict=True
        )
    )
    if values == ended.values:
        return ended
    log.warning(
        "trial %d resumed at step %d, reported nothing more and returned %s. That looks like a "
        "placeholder, so its last report stands. If it is meant, report it before you return it",
        *(curve.attempt.number, step, list(ended.values)),
    )
    return outcome.returned(values, len(values), _WHY)


def after_error(curve: Curve, error: Exception) -> Outcome | None:
    """The saved report, if `error` only says that the loop left nothing to return."""
    if (saved := _saved(curve)) is None or not _had_nothing_to_return(error):
        return None
    return outcome.returned(saved[1], len(saved[1]), _WHY)


def _saved(curve: Curve) -> tuple[int, Values] | None:
    """The report at the checkpoint that this run started from, if it has made none of its own."""
    if curve.last:
        return None
    with curve.attempt.binding.journal.mutex:
        study, trial = curve.attempt.binding.study(), curve.attempt.entry()
        if not (checkpoint := trial.checkpoint(curve.replicate)):
            return None
        while (values := trial.curve(curve.replicate).get(checkpoint.step)) is None:
            if trial.extras.parent is None:
                return None
            trial = study.trials[trial.extras.parent]
        return checkpoint.step, values


def _is_round(value: float) -> bool:
    """Whether it is a number that people write, as in `best = 0.0`, and seldom measure."""
    return math.isinf(value) or value.is_integer()


def _is_furthest(study: StudyState, step: int) -> bool:
    """Whether no trial has got past `step`. O(trials)."""
    return all(trial.reports[-1].step <= step for trial in study.trials if trial.reports)


def _had_nothing_to_return(error: Exception) -> bool:
    """Whether this comes from a `return` of what the loop would have set, and is no other bug."""
    _, *frames = traceback.walk_tb(error.__traceback__)  # The first is our call of the objective.
    in_objective = len(frames) == 1 and isinstance(error, _OF_NO_SCORES)
    if not frames or not (in_objective or isinstance(error, UnboundLocalError)):
        return False
    frame, line = frames[-1]
    return any(
        each.opname == "RETURN_VALUE" and each.positions and each.positions.lineno == line
        for each in dis.get_instructions(frame.f_code)
    )
