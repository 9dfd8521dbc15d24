"""From the arguments of `optimize` to where and how its trials run."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from atune.host.identity import cpu_count, private_folder
from atune.host.job import OPT_OUT, Job
from atune.model.errors import UsageError
from atune.model.plain import real, whole
from atune.runners.outcome import Outcome
from atune.runners.protocol import Runner, Slot
from atune.runners.trial import Trial
from atune.storage import files
from atune.storage.memory import MemoryStorage
from atune.study.loop import Plan
from atune.study.session import Session
from atune.study.signals import SignalGuard

if TYPE_CHECKING:
    from atune.host.devices import Devices


def plan_for(
    n_jobs: int | None, default_jobs: int, wanted: Any, time_limit: float | None, grace: float
) -> Plan:
    if time_limit is not None and not 0 < (time_limit := real(time_limit, "time_limit")) < math.inf:
        raise UsageError(f"time_limit must be a number of seconds above 0, not {time_limit}")
    if not 0 <= (grace := real(grace, "grace")) < math.inf:
        raise UsageError(f"grace must be a number of seconds from 0 up, not {grace}")
    devices: Devices | None = None
    most, jobs = cpu_count(), default_jobs if n_jobs is None else n_jobs
    if wanted is not None:
        from atune.host import devices as module  # It needs filelock, which is slow to import.

        most = (devices := module.Devices(wanted)).count
        jobs = most if n_jobs is None and jobs == 1 else jobs
    jobs = most if jobs == -1 else whole(jobs, "n_jobs", least=1)
    if devices and jobs > most:
        raise UsageError(f"n_jobs is {jobs}, for {most} devices. Name a device twice to share it")
    return Plan(jobs, devices, time_limit, grace)


def run_as_rank(
    job: Job, session: Session, runner: Runner, plan: Plan, work: Callable[[Runner], None]
) -> Session:
    """Rank 0 does the `work`, and the others follow. Returns the session to read the study by."""
    from atune.runners.ranks import Follower, Leader

    if plan.jobs > 1 or plan.devices:
        raise UsageError(
            f"the ranks of a job share each trial, so n_jobs and devices cannot be used. {OPT_OUT}"
        )
    storage = session.journal.storage
    path = files.beside(
        storage.path or f"{private_folder()}/memory", f"{job.key(session.config.name)}.ranks"
    )
    if job.rank == 0:
        leader = Leader(runner, job)
        with leader.leading(path, lambda: None if storage.path else storage):
            work(leader)
        return session
    follower = Follower(job, path)
    with SignalGuard(
        lambda thread: False, lambda: None, 0 if runner.is_inline else plan.grace
    ) as signals:
        slot = Slot(signals.has_warned, None, plan.time_limit, plan.grace)

        def run(trial: Trial) -> Outcome:
            return signals.call_exposed(runner.run, trial, slot, exposed=runner.is_inline)

        with runner.serving(slot):
            copy = follower.follow(run, signals.has_warned)
    if not isinstance(copy, MemoryStorage):
        return session
    return session.address._replace(storage=copy, journal_id=None).open()
