"""A report from a process that does not hold the trial, and that is gone a moment later."""

from collections.abc import Sequence

from atune.model.trial import FrozenTrial
from atune.study.handle import Study


def report(
    study: Study, number: int, values: Sequence[float], step: int, checkpoint: str | None
) -> FrozenTrial | None:
    """The trial once the scheduler has had its say, or None if another worker has taken it."""
    trial = study._running(number)
    trial.report(values, step, checkpoint=checkpoint)
    if trial.should_prune():
        return study.tell(trial, state="pruned")
    # A decision to continue goes with the attempt's next commit, and this is its last.
    stands = trial._attempt.write(lambda *_: None)
    return study.trials[number] if stands else None
