"""Starting each call of an objective with the global generators of the call that it carries on.

A trial that resumes, or a fork, runs its objective from the top. Much training code splits its data
there with a generator that it never seeded, and must get the same rows again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from atune.host.job import this_job
from atune.integrations.torch_state import new_python_state, random_state, set_random_state, torch
from atune.runners.inline import around_each_call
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
    if all(states):
        torch.save(states, path := folder / _FILE)
        files.sync_tree(path, up_to=folder)


@contextmanager
def _rewound(trial: Trial) -> Iterator[None]:
    start, outside = trial._owner.checkpoint(), None
    if start and (path := Path(start.reference).parent / _FILE).is_file():
        states, job = torch.load(path), this_job()
        state = states[job.rank % len(states) if job else 0]
        if not path.is_relative_to(trial.folder):
            # Names of runs come from `random`, and a fork must not write into its parent's folder.
            state["python"] = new_python_state()
        outside = random_state(())
        set_random_state(state, ())
    _AT_START[trial] = random_state(())
    try:
        yield
    finally:
        # After a pause, other trials have drawn what comes next. After a kill, none has.
        if outside and (trial._facts.may_pause or trial._facts.may_fork):
            set_random_state(outside, ())


around_each_call.append(_rewound)
