"""Giving a trial that resumes, or a fork, the data that its checkpoint was trained with.

Its objective is called again from the top, and much training code splits its data with a global
generator that it never seeded. So each call starts with the generators of the first.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from atune.host.job import this_job
from atune.integrations import validation_rows
from atune.integrations.torch_state import from_all_ranks, random_state, set_random_state, torch
from atune.runners.inline import before_each_call
from atune.runners.trial import Trial
from atune.storage import files

# Beside an attempt's checkpoints. It is read before the objective, which alone can load those.
_FILE = "atune-data.pt"
_AT_START: WeakKeyDictionary[Trial, dict[str, Any]] = WeakKeyDictionary()


def _saved(trial: Trial) -> dict[str, Any]:
    start = trial._owner.checkpoint()
    if start is None or not (path := Path(start.reference).parent / _FILE).is_file():
        return {}
    saved: dict[str, Any] = torch.load(path)
    return saved


def _rewind_generators(trial: Trial) -> None:
    if states := _saved(trial).get("random"):
        job = this_job()
        set_random_state(states[job.rank % len(states) if job else 0], ())
    _AT_START[trial] = random_state(())


before_each_call.append(_rewind_generators)


class SameData:
    """Of one training. Every rank makes the same calls."""

    def __init__(self, trial: Trial, folder: Path) -> None:
        self._path, self._saved = folder / _FILE, _saved(trial)
        # Nothing precedes an objective under `ask`, or the first that imports its callback itself.
        self._at_start = _AT_START.get(trial)
        self._is_kept = False

    def keep(self, loaders: Iterable[Any], may_be_prepared_anew: bool, is_main: bool) -> None:
        """Check the validation data, and note what later attempts need. Only one call counts."""
        if self._is_kept:
            return
        self._is_kept = True
        # Ranks may each hold a share, and the number of ranks may change.
        rows = from_all_ranks(validation_rows.sketch(loaders))[0]
        validation_rows.check(self._saved.get("rows", {}), rows, may_be_prepared_anew)
        states = from_all_ranks(self._at_start)
        if is_main:
            self._path.parent.mkdir(exist_ok=True)
            torch.save({"rows": rows, "random": states if all(states) else None}, self._path)
            files.sync_tree(self._path, up_to=self._path.parent)
