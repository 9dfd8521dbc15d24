"""Running the objective as a plain call."""

import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field

from atune.host import forks
from atune.model.errors import NeedsCheckpoint, RankLost, StorageError, TrialPruned
from atune.runners import outcome
from atune.runners.fingerprints import fingerprint
from atune.runners.outcome import Outcome
from atune.runners.protocol import CannotStart, Objective, Runner, Slot
from atune.runners.trial import Trial

# The errors are no fault of these parameters, and every other trial would meet them too.
_FOR_THE_WORKER = (
    *(KeyboardInterrupt, SystemExit),
    *(StorageError, NeedsCheckpoint, RankLost, CannotStart),
)
# For an integration that must act before the objective has built its callback.
around_each_call: list[Callable[[Trial], AbstractContextManager[None]]] = []


@dataclass(frozen=True)
class Inline(Runner):
    objective: Objective = field()
    is_inline = True

    def run(self, trial: Trial, slot: Slot) -> Outcome:
        return call(self.objective, trial)

    def describe(self) -> dict[str, str]:
        return fingerprint(self.objective)


def call(objective: Objective, trial: Trial) -> Outcome:
    """Whatever the objective raises fails its trial, unless it is meant for the worker."""
    try:
        with ExitStack() as contexts:
            for around in around_each_call:
                contexts.enter_context(around(trial))
            result = forks.call_here(objective, trial)
    except TrialPruned as signal:
        return outcome.gave_up(signal)
    except _FOR_THE_WORKER:
        raise
    except BaseException as error:
        ended = outcome.raised(error)
        traceback.clear_frames(error.__traceback__)  # A frame may hold the error in turn.
        return ended
    return outcome.returned(result, trial._facts.objectives, "returned")
