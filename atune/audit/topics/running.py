"""Who holds the unfinished trials, and whether anyone is alive to carry on."""

import os
from collections.abc import Iterator
from contextlib import suppress

from atune.audit.findings import Case, Finding
from atune.audit.topics.work import unstopped
from atune.host.processes import Life, life_of
from atune.journal.words import show_micros, show_time, show_trials
from atune.model.states import PAUSED, RUNNING, WAITING
from atune.storage.beating import GONE
from atune.storage.heartbeats import Heartbeats, heartbeat_path
from atune.study.failover import Failover

_LIVES = {
    Life.RUNNING: (True, "its process is running on this machine"),
    Life.STOPPED: (False, "its process is stopped"),
    Life.GONE: (False, "its process is gone"),
}


def running(case: Case) -> Iterator[Finding]:
    study = case.study
    if not any(study.open.values()):
        yield case.found("note", "no trial is running, waiting or paused", [case.replayed.head.seq])
        return
    for number in study.open[RUNNING]:
        yield _held(case, number)
    takers = [worker for worker in unstopped(case) if sign_of_life(case, worker)[0]]
    for state in (WAITING, PAUSED):
        if numbers := study.open[state]:
            who = ", ".join(str(case.who(worker)) for worker in takers[:5])
            text = f"{state}: {show_trials(numbers)}. " + (
                f"Workers that are alive: {who}" if takers else "No worker appears to be alive"
            )
            seqs = [study.trials[number].moves[-2] for number in numbers]
            # A scheduler leaves most paused trials behind on purpose.
            stuck = not takers and state is WAITING
            yield case.found("warning" if stuck else "note", text, seqs, numbers, alive=takers)
    yield from case.lacking("whether its workers are alive")


def _held(case: Case, number: int) -> Finding:
    trial, attempt = case.study.trials[number], case.noted.running.get(number)
    if attempt is None:
        text = f"trial {number} was imported as running, and no worker here holds it"
        return case.found("warning", text, [trial.moves[0]], [number], alive=None)
    who, since = case.who(trial.worker), show_time(attempt.started_micros)
    if case.replayed.foreign:
        text = f"trial {number} was started by {who} at {since}, "
        text += "and the file does not show whether that worker is alive"
        return case.found(
            "unknown", text, [attempt.claim_seq], [number], worker=trial.worker, alive=None
        )
    owner = case.replayed.state.workers[trial.worker]
    alive, sign = sign_of_life(case, trial.worker)
    text = f"trial {number} is held by {who} since {since}, "
    text += f"last heard {show_time(owner.heard_micros)}; {sign}"
    if trial.extras.detached_epoch == trial.epoch:
        text += ". It is detached: it runs until `tell` ends it, and is never retried automatically"
    elif alive is False:
        text += (
            ". It is stuck until another worker notices and retries it, or until `atune requeue`"
        )
    evidence = {"worker": trial.worker, "alive": alive, "heard_micros": owner.heard_micros}
    seqs = [attempt.claim_seq, owner.heard_seq]
    return case.found("note" if alive else "warning", text, seqs, [number], **evidence)


def sign_of_life(case: Case, worker: int) -> tuple[bool | None, str]:
    """Whether it lives, if that can be seen from here, and how it shows."""
    entry = case.replayed.state.workers[worker]
    if (life := life_of(entry.about)) in _LIVES:
        return _LIVES[life]
    timeout_micros = entry.about.get("timeout", Failover.timeout) * 1e6
    if path := heartbeat_path(os.path.realpath(case.path), entry.about.get("token", "")):
        if Heartbeats.read(path) == GONE:
            return False, "its heartbeat file says that it is gone"
        with suppress(OSError):
            age = case.now_micros - os.stat(path).st_mtime_ns // 1000
            return age < timeout_micros, f"its last heartbeat was {show_micros(max(0, age))} ago"
    silence = case.now_micros - entry.heard_micros
    if abs(silence) < timeout_micros:
        return True, "that is within its timeout"
    return None, f"that is {show_micros(silence)} ago, and no process or heartbeat can be seen"
