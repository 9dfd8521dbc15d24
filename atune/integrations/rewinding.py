"""Starting each call of an objective with the global generators of the call that it carries on.

A trial that resumes, or a fork, runs its objective from the top. Much training code splits its data
there with a generator that it never seeded, and must get the same rows again.
"""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from atune.host.job import this_job
from atune.integrations.torch_state import random_state, set_random_state, torch
from atune.runners.inline import before_each_call
from atune.runners.trial import Trial
from atune.storage import files

# Beside an attempt's checkpoints, which only the objective can load.
_FILE = "generators.pt"
_AT_START: WeakKeyDictionary[Trial, dict[str, Any]] = WeakKeyDictionary()


def at_start(trial: Trial) -> dict[str, Any] | None:
    """None under `ask`, and in the call that first imports this module."""
    return _AT_START.get(trial)


def save(states: list[Any], folder: Path) -> None:
    """Of each rank. It is written once, before any report refers to a checkpoint beside it."""
    if all(states) and not (path := folder / _FILE).exists():
        torch.save(states, path)
        files.sync_tree(path, up_to=folder)


def _rewind(trial: Trial) -> None:
    start = trial._owner.checkpoint()
    if start and (path := Path(start.reference).parent / _FILE).is_file():
        states, job = torch.load(path), this_job()
        set_random_state(states[job.rank % len(states) if job else 0], ())
    _AT_START[trial] = random_state(())


before_each_call.append(_rewind)
