"""The files of the user's `ModelCheckpoint`s, as they would be had the trial run only once.

Each run may give a saver a new folder, as Hydra does, and the objective then looks only there.
In the same folder, a step that is repeated would put `best-v1.ckpt` beside a stale `best.ckpt`.
"""

import filecmp
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from atune.integrations.checkpoints import Training
from atune.integrations.lightning_builtins import model_savers
from atune.integrations.torch_state import from_all_ranks, torch
from atune.storage.files import draft_beside

_PATHS = ("best_model_path", "kth_best_model_path", "last_model_path")
# In an attempt's folder: each file that a saver wrote, with its time, since others may share names.
_WRITES = "models.jsonl"


class Savers:
    """Made before their `setup`, in which those that have no folder choose one."""

    def __init__(self, trainer: Any, training: Training) -> None:
        self._trainer, self._training, self._savers = trainer, training, model_savers(trainer)
        self._named = [saver for saver in self._savers if saver.dirpath]
        # Each one's files, the latest last. Its own state lists them only if it has a monitor.
        self._files: dict[str, list[str]] = {saver.state_key: [] for saver in self._savers}
        written = self._written_before() if trainer.is_global_zero else ()
        self._stale = from_all_ranks({*written})[0]
        for saver in self._savers:
            saver._save_checkpoint = partial(self._save, saver)
            saver.file_exists = partial(self._is_taken, saver)

    def release(self) -> None:
        for saver in self._savers:
            for name in ("_save_checkpoint", "file_exists"):
                vars(saver).pop(name, None)

    def saved(self) -> dict[str, Any]:
        self._files = {key: [*filter(os.path.exists, it)] for key, it in self._files.items()}
        bests = {
            saver.state_key: torch.from_numpy(np.fromfile(saver.best_model_path, np.uint8))
            for saver in self._savers
            if self._trainer.is_global_zero and saver.monitor
            if self._is_temporary(saver.best_model_path)
        }
        return {"files": self._files, "temporary bests": bests}

    def _is_temporary(self, file: str) -> bool:
        """A pause deletes a `TemporaryDirectory`, and another host does not see it."""
        path, temporary = Path(file).resolve(), Path(tempfile.gettempdir()).resolve()
        is_ours = path.is_relative_to(self._training.trial_folder.resolve())
        return path.is_file() and path.is_relative_to(temporary) and not is_ours

    def adapt(self, states: dict[str, Any], saved: dict[str, Any]) -> None:
        """Before the savers load their states. Each would forget its best in another folder."""
        for saver in self._trainer.checkpoint_callbacks:
            # A fork's starts afresh, or it would delete its parent's files.
            state = states.pop(key := saver.state_key, None)
            if not (state and self._training.resumes_itself):
                continue
            states[key] = state = self._training.relocated(state)
            if saver in self._savers:
                files = map(self._training.relocated, saved["files"].get(key, ()))
                self._resume(saver, state, [*files], saved["temporary bests"].get(key))

    def _resume(self, saver: Any, state: dict[str, Any], files: list[str], best: Any) -> None:
        self._stale -= {*files}
        old, new = state["dirpath"], saver.dirpath
        is_gone = from_all_ranks(best is not None and not os.path.isdir(old))[0]
        if (saver in self._named or is_gone) and old != new and "://" not in f"{old} {new}":
            files = self._bring_along(state, files, new)
        else:
            saver.dirpath = old
        if best is not None and self._trainer.is_global_zero:
            _put_back(best, Path(state["best_model_path"]))
        # Without the latest, it would write `last.ckpt` once more as training ends.
        self._files[saver.state_key], saver._last_checkpoint_saved = files, "".join(files[-1:])

    def _bring_along(self, state: dict[str, Any], files: list[str], folder: str) -> list[str]:
        def copied(path: str) -> str:
            return _copied(Path(path), Path(state["dirpath"]), Path(folder))

        paths = {*files, *state["best_k_models"], *(state[key] for key in _PATHS)} - {""}
        new = from_all_ranks({it: copied(it) for it in paths if self._trainer.is_global_zero})[0]
        state["best_k_models"] = {new[path]: it for path, it in state["best_k_models"].items()}
        state |= {key: new.get(state[key], "") for key in _PATHS} | {"dirpath": folder}
        return [new[path] for path in files]

    def _save(self, saver: Any, trainer: Any, filepath: str) -> None:
        type(saver)._save_checkpoint(saver, trainer, filepath)
        self._stale.discard(filepath)
        others = [it for it in self._files[saver.state_key] if it != filepath]
        self._files[saver.state_key] = [*others, filepath]
        if trainer.is_global_zero and os.path.exists(filepath):
            self._training.folder.mkdir(exist_ok=True)
            with open(self._training.folder / _WRITES, "a") as file:
                print(json.dumps([filepath, os.stat(filepath).st_mtime_ns]), file=file)

    def _is_taken(self, saver: Any, filepath: str, trainer: Any) -> bool:
        return type(saver).file_exists(saver, filepath, trainer) and filepath not in self._stale

    def _written_before(self) -> Iterator[str]:
        for writes in self._training.trial_folder.glob(f"*/{_WRITES}"):
            for line in writes.read_bytes().splitlines():
                with suppress(ValueError, OSError):  # A kill tore the line, or the file is gone.
                    path, time = json.loads(line)
                    if os.stat(path := self._training.relocated(path)).st_mtime_ns == time:
                        yield path


def _put_back(content: Any, path: Path) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft_beside(str(path)) as draft:
            content.cpu().numpy().tofile(draft)
            os.replace(draft, path)


def _copied(path: Path, old: Path, new: Path) -> str:
    """The old one stays, since this run may be killed before a checkpoint names the copy."""
    target = new / (path.relative_to(old) if path.is_relative_to(old) else path.name)
    if path.is_file() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)
    is_anothers = target.exists() and not (path.is_file() and filecmp.cmp(path, target))
    return str(path if is_anothers else target)
