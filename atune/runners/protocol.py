"""What every way of running an objective is given, and gives back."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from atune.model.errors import UsageError
from atune.runners.outcome import Outcome
from atune.runners.trial import Trial

if TYPE_CHECKING:
    from atune.host.devices import Group

Objective = Callable[[Trial], Any]

# Slurm and Kubernetes give 30 s after SIGTERM, and releasing the trial takes some of that.
GRACE_SECONDS = 20.0


class CannotStart(UsageError):
    """The objective cannot be run at all. The worker stops, and its trial waits for another."""


@dataclass(frozen=True, eq=False)
class Slot:
    """Room for one trial at a time. Both times are in seconds."""

    # Whether the worker has had a signal, or is leaving for another reason.
    is_leaving: Callable[[], bool]
    devices: "Group | None"
    time_limit: float | None
    # Between SIGTERM and SIGKILL.
    grace: float
    # Ends the running trial from another thread, and the worker with that error.
    abort: Callable[[Outcome, Exception], None] = lambda ended, error: None

    def environment(self) -> dict[str, str]:
        return {**os.environ, **(self.devices.variables() if self.devices else {})}


class Runner(ABC):
    # Whether the objective runs in the calling thread, so that a signal must be raised into it.
    is_inline = False
    # None for a program, whose file and packages are not this process's to know.
    objective: Objective | None = None
    # What its user does to run the failed trials again, if there is a way.
    how_to_rerun: str | None = "study.rerun_failed(objective)"

    @abstractmethod
    def run(self, trial: Trial, slot: Slot) -> Outcome:
        """Run the objective once. It raises only what should end the worker."""

    def serving(self, slot: Slot) -> AbstractContextManager[None]:
        """Around all the runs in a slot. It begins before any trial is claimed."""
        return nullcontext()

    def result_path(self, trial: Trial) -> str | None:
        """The file to which a run writes its result, if it has one."""
        return None

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """What a `start` record says of the objective."""

    @cached_property
    def description(self) -> dict[str, str]:
        """It travels with the runner, because a worker elsewhere may not have the source."""
        return self.describe()
