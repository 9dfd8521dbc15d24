"""What becomes of a dead worker's trials."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.journal.values import encode_members
from atune.model.errors import UsageError
from atune.model.plain import real, whole
from atune.model.states import FAILED, RUNNING, WAITING
from atune.runners.outcome import crashed
from atune.storage.crashes import Crash

# The system attribute of a trial that ran beside others when a library's own thread crashed.
_SUSPECT = "atune:suspect"


@dataclass(frozen=True)
class Failover:
    """A trial fails once its worker has died `max_retries` + 1 times.

    A worker on another host is considered dead after `timeout` seconds without a heartbeat.
    """

    max_retries: int = 3
    timeout: float = 60.0
    policy: ClassVar[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "max_retries", whole(self.max_retries, "max_retries", least=0))
        object.__setattr__(self, "timeout", real(self.timeout, "timeout"))
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"timeout must be above 0 and finite, not {self.timeout}")


class Requeue(Failover):
    """Run the trial again under its own number, with its parameters."""

    policy = "requeue"


class Replace(Failover):
    """Fail the trial, and create another with the same parameters."""

    policy = "replace"


def watched_trials(study: StudyState) -> dict[int, list[TrialEntry]]:
    """The running trials whose owners must stay alive, by owner."""
    owners: dict[int, list[TrialEntry]] = {}
    for trial in map(study.trials.__getitem__, study.open[RUNNING]):
        if trial.extras.detached_epoch != trial.epoch:
            owners.setdefault(trial.worker, []).append(trial)
    return owners


def fail_over(
    draft: Draft,
    study: StudyState,
    dead: int,
    why: str,
    failover: Failover,
    limit: int | None,
    crash: Crash | None = None,
) -> list[int]:
    """Settle the trials of worker `dead`, and return their numbers. `limit` is the budget's."""
    trials, about = watched_trials(study).get(dead, []), draft.state.workers[dead].about
    token, number = (crash and crash.culprit) or (None, None)
    is_ours = token == about.get("token")
    if number is None and is_ours and len(trials) == 1:
        number = trials[0].number
    for trial in trials:
        move = partial(draft.move, study, trial.number, RUNNING, epoch=trial.epoch)
        is_unclear = not (crash and crash.culprit) or (is_ours and number is None)
        if is_unclear and crash and _SUSPECT not in trial.extras.system_attrs:
            draft.add_to(study, trial, "trial_attr", key=_SUSPECT, value=True, system=True)
            move(WAITING, why=f"one of several trials crashed their worker ({crash.signal})")
        elif is_unclear:
            add_retry(draft, study, trial, crash.signal if crash else why, failover, limit)
        elif crash and is_ours and number == trial.number:
            # It would crash the next worker too.
            draft.add_to(study, trial, "retry", dead=dead, policy="give_up", why=crash.signal)
            ended = crashed(f"its worker {about.get('name')}", crash.signal, crash.dump)
            move(FAILED, **ended.fields())
        else:
            culprit = f"trial {number}" if is_ours else "a trial of another handle"
            move(WAITING, why=f"{culprit} crashed its worker")
    return [trial.number for trial in trials]


def must_run_alone(trial: TrialEntry, failover: Failover | None) -> bool:
    """Whether it may have crashed a worker, or one more death would fail it."""
    is_last_try = failover is not None and 0 < trial.extras.retries >= failover.max_retries
    return is_last_try or _SUSPECT in trial.extras.system_attrs


def add_retry(
    draft: Draft,
    study: StudyState,
    trial: TrialEntry,
    why: str,
    failover: Failover,
    limit: int | None,
) -> None:
    name = draft.state.workers[trial.worker].about.get("name", trial.worker)
    retries, policy = trial.extras.retries, failover.policy
    if retries >= failover.max_retries:
        policy = "give_up"
    elif limit is not None and draft.trial_count(study) >= limit:
        policy = "requeue"
    draft.add_to(study, trial, "retry", dead=trial.worker, policy=policy, why=why)
    deaths = f"{retries + 1} times" if retries else "once"
    error = {
        "requeue": None,
        "replace": f"its worker {name} died ({why}); trial {draft.trial_count(study)} replaces it",
        "give_up": f"its worker died {deaths}, last {name} ({why}): "
        "these parameters may be what kills it",
    }[policy]
    draft.move(
        study,
        trial.number,
        RUNNING,
        FAILED if error else WAITING,
        epoch=trial.epoch,
        why="worker died",
        error=error,
        error_type=error and "WorkerDied",
    )
    if policy == "replace":
        _create_successor(draft, study, trial)


def _create_successor(draft: Draft, study: StudyState, trial: TrialEntry) -> None:
    extras = trial.extras
    number = draft.create(
        study,
        why="replace",
        replaces=trial.number,
        fixed=encode_members(extras.fixed) or None,
        parent=extras.parent,
        checkpoints=[list(checkpoint) for checkpoint in extras.inherited] or None,
        plan=encode_members(extras.plan) or None,
    )
    if extras.inherited:
        draft.keep_seed(study, number, trial)
    if trial.draws:
        fields = draft.draw(*trial.drawn(), trial.note())
        draft.add("params", study=study.id, trial=number, view=trial.view, **fields)
