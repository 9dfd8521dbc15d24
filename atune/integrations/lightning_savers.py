"""What Lightning's `ModelCheckpoint` and `CSVLogger` have written, across a trial's runs.

Each run may give them a new folder, as Hydra does, and the objective then looks only there.
"""

import csv
import filecmp
import shutil
from pathlib import Path
from typing import Any

from atune.integrations.checkpoints import Training
from atune.integrations.lightning_builtins import PACKAGES
from atune.integrations.torch_state import from_all_ranks

_PATHS = ("best_model_path", "kth_best_model_path", "last_model_path")


class SavedModels:
    """Made before the savers' `setup`, in which those that have no folder choose one."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._named = [it for it in trainer.checkpoint_callbacks if getattr(it, "dirpath", None)]

    def adapt(self, states: dict[str, Any], training: Training) -> None:
        """Before the savers load them. Each would forget its best score in another folder."""
        for saver in self._trainer.checkpoint_callbacks:
            # A fork's starts afresh, or it would delete its parent's files.
            state = states.pop(saver.state_key, None)
            if not (state and training.resumes_itself):
                continue
            states[saver.state_key] = state = training.relocated(state)
            if not (old := state.get("dirpath")) or old == saver.dirpath:
                continue
            if saver in self._named and "://" not in f"{old}{saver.dirpath}":
                self._bring_along(state, saver.dirpath)
            else:
                saver.dirpath = old

    def _bring_along(self, state: dict[str, Any], folder: str) -> None:
        def copied(path: str) -> str:
            return _copied(Path(path), Path(state["dirpath"]), Path(folder))

        paths = {*state["best_k_models"], *(state[key] for key in _PATHS)} - {""}
        new = from_all_ranks({it: copied(it) for it in paths if self._trainer.is_global_zero})[0]
        state["best_k_models"] = {new[path]: it for path, it in state["best_k_models"].items()}
        state |= {key: new.get(state[key], "") for key in _PATHS} | {"dirpath": folder}


def _copied(path: Path, old: Path, new: Path) -> str:
    """The old one stays, since this run may be killed before a checkpoint names the copy."""
    target = new / (path.relative_to(old) if path.is_relative_to(old) else path.name)
    if path.is_file() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)
    is_anothers = target.exists() and not (path.is_file() and filecmp.cmp(path, target))
    return str(path if is_anothers else target)


def logged_tables(trainer: Any) -> list[str]:
    """The text of each `metrics.csv`. A new logger starts another, or deletes the one it finds."""
    tables = []
    for writer in _csv_writers(trainer):
        writer.save()
        path = writer.metrics_file_path
        tables.append(writer._fs.cat_file(path).decode() if writer._fs.isfile(path) else "")
    return tables


def restore_tables(trainer: Any, tables: list[str]) -> None:
    """They already have what this run has logged so far."""
    for writer, text in zip(_csv_writers(trainer), tables, strict=False):
        if text:
            writer._fs.pipe_file(writer.metrics_file_path, text.encode())
            writer.metrics, writer.metrics_keys = [], next(csv.reader(text.splitlines()))


def _csv_writers(trainer: Any) -> list[Any]:
    kinds = tuple(getattr(package, "pytorch", package).loggers.CSVLogger for package in PACKAGES)
    loggers = trainer.loggers if trainer.is_global_zero else ()
    return [each.experiment for each in loggers if isinstance(each, kinds)]
