"""Objectives for worker processes."""

import json
import os
import signal
import time
from pathlib import Path

import atune

STEPS = 9


def from_files(trial):
    """Each checkpoint file lists the `x` of every step so far, and the loss is their mean."""
    x = trial.suggest_float("x", 0, 1)
    past = json.loads(Path(trial.checkpoint.reference).read_text()) if trial.checkpoint else []
    for step in range(len(past) + 1, STEPS + 1):
        past.append(x)
        path = Path(f"{trial.number}-{step}.json")
        Path(draft := f"{os.getpid()}.part").write_text(json.dumps(past))
        os.replace(draft, path)
        while not is_allowed():
            time.sleep(0.01)
        trial.report(sum(past) / step, step, checkpoint=path)
        if trial.should_prune():
            raise atune.TrialPruned
    return sum(past) / STEPS


def is_allowed():
    """The test lets the journal grow a little at a time, so that the study outlasts its kills."""
    return Path("journal.jsonl").stat().st_size < int(os.readlink("allowance"))


def die_at(number, replicate, at_step):
    def each_step(trial, step):
        if (trial.number, trial.replicate, step) == (number, replicate, at_step):
            os.kill(os.getpid(), signal.SIGKILL)

    return each_step
