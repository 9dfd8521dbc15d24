"""The files of the user's `ModelCheckpoint`s, as they would be had the trial run only once.

Each run may give a saver a new folder, as Hydra does, and the objective then looks only there.
In the same folder, a step that is repeated would put `best-v1.ckpt` beside a stale `best.ckpt`.
"""

import filecmp
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from atune.integrations.checkpoints import Training
from atune.integrations.lightning_builtins import model_savers
from atune.integrations.torch_state import from_all_ranks
from atune.storage.files import draft_beside, sync_tree
from atune.storage.folders import MODELS_SUFFIX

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
        # Of each model that `_exposed` lists, in the trial's folder.
        self._copies: dict[str, str] = {}
        written = self._written_before() if trainer.is_global_zero else ()
        self._stale = from_all_ranks({*written})[0]
        for saver in self._savers:
            saver._save_checkpoint = partial(self._save, saver)
            saver._link_checkpoint = partial(self._link, saver._link_checkpoint)
            saver.file_exists = partial(self._is_taken, saver)

    def release(self) -> None:
        for saver in self._savers:
            for name in ("_save_checkpoint", "_link_checkpoint", "file_exists"):
                vars(saver).pop(name, None)

    def saved(self, checkpoint: Path) -> dict[str, Any]:
        """It first copies each new best model to beside `checkpoint`."""
        self._files = {key: [*filter(os.path.exists, it)] for key, it in self._files.items()}
        exposed = [path for saver in self._savers for path in self._exposed(saver)]
        self._copies = {path: it for path, it in self._copies.items() if path in exposed}
        for index, path in enumerate(exposed):
            if path not in self._copies:
                copy = Path(f"{checkpoint}{MODELS_SUFFIX}", f"{index}.ckpt")
                copy.parent.mkdir(parents=True, exist_ok=True)
                self._copies[path] = str(shutil.copy2(path, copy))
                sync_tree(copy, up_to=self._training.trial_folder)
        return {"files": self._files, "copies": self._copies}

    def needed(self) -> list[str]:
        """The folders of the copies."""
        return [*map(os.path.dirname, self._copies.values())]

    def _exposed(self, saver: Any) -> list[str]:
        """The best models that lie where a pause, a reset or another trial may remove them."""
        if not (saver.monitor and self._trainer.is_global_zero):
            return []
        ours = self._training.trial_folder.resolve()
        kept = saver.best_k_models if saver.save_top_k > 0 else [saver.best_model_path]
        return [it for it in kept if os.path.isfile(it) and ours not in Path(it).resolve().parents]

    def adapt(self, states: dict[str, Any], saved: dict[str, Any]) -> None:
        """Before the savers load their states. Each would forget its best in another folder."""
        copies = self._training.relocated(saved["copies"])
        for saver in self._trainer.checkpoint_callbacks:
            # A fork's starts afresh, or it would delete its parent's files.
            state = states.pop(key := saver.state_key, None)
            if not (state and self._training.resumes_itself):
                continue
            states[key] = state = self._training.relocated(state)
            if saver in self._savers:
                files = map(self._training.relocated, saved["files"].get(key, ()))
                its = {path: it for path, it in copies.items() if path in state["best_k_models"]}
                self._resume(saver, state, [*files], its)
        self._training.needs(self.needed())

    def _resume(
        self, saver: Any, state: dict[str, Any], files: list[str], copies: dict[str, str]
    ) -> None:
        old, new = state["dirpath"], saver.dirpath
        is_gone = from_all_ranks(bool(copies) and not os.path.isdir(old))[0]
        moves = (saver in self._named or is_gone) and old != new and "://" not in f"{old} {new}"
        saver.dirpath = state["dirpath"] = new if moves else old

        def place(path: str) -> str:
            target = _moved(Path(path), Path(old), Path(new)) if moves else Path(path)
            if not os.path.exists(copy := copies.get(path, "")):
                return _copied(Path(path), target) if moves else path
            may_replace = str(target) in self._stale or not saver._enable_version_counter
            self._copies[path := _put_back(copy, target, may_replace)] = copy
            return path

        paths = {*files, *state["best_k_models"], *(state[key] for key in _PATHS)} - {""}
        places = from_all_ranks({it: place(it) for it in paths if self._trainer.is_global_zero})[0]
        state["best_k_models"] = {places[path]: it for path, it in state["best_k_models"].items()}
        state |= {key: places.get(state[key], "") for key in _PATHS}
        self._stale -= {*files, *places.values()}
        files = [places[path] for path in files]
        # Without the latest, it would write `last.ckpt` once more as training ends.
        self._files[saver.state_key], saver._last_checkpoint_saved = files, "".join(files[-1:])

    def _save(self, saver: Any, trainer: Any, filepath: str) -> None:
        type(saver)._save_checkpoint(saver, trainer, filepath)
        self._copies.pop(filepath, None)
        others = [it for it in self._files[saver.state_key] if it != filepath]
        self._files[saver.state_key] = [*others, filepath]
        self._note_write(filepath)

    def _link(self, link: Callable[..., None], trainer: Any, filepath: str, linkpath: str) -> None:
        link(trainer, filepath, linkpath)
        self._note_write(linkpath)

    def _note_write(self, path: str) -> None:
        self._stale.discard(path)
        if self._trainer.is_global_zero and os.path.exists(path):
            self._training.folder.mkdir(exist_ok=True)
            with open(self._training.folder / _WRITES, "a") as file:
                print(json.dumps([path, os.lstat(path).st_mtime_ns]), file=file)

    def _is_taken(self, saver: Any, filepath: str, trainer: Any) -> bool:
        return type(saver).file_exists(saver, filepath, trainer) and filepath not in self._stale

    def _written_before(self) -> Iterator[str]:
        for writes in self._training.trial_folder.glob(f"*/{_WRITES}"):
            for line in writes.read_bytes().splitlines():
                with suppress(ValueError, OSError):  # A kill tore the line, or the file is gone.
                    path, time = json.loads(line)
                    if os.lstat(path := self._training.relocated(path)).st_mtime_ns == time:
                        yield path


def _moved(path: Path, old: Path, new: Path) -> Path:
    return new / (path.relative_to(old) if path.is_relative_to(old) else path.name)


def _put_back(copy: str, target: Path, may_replace: bool) -> str:
    """If another trial has taken its name, it gets the next, as it would from Lightning."""
    path, versions = target, count(1)
    while path.exists() and not may_replace and not filecmp.cmp(copy, path):
        path = target.with_stem(f"{target.stem}-v{next(versions)}")
    if not (path.exists() and filecmp.cmp(copy, path)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft_beside(str(path)) as draft:
            os.replace(shutil.copy2(copy, draft), path)
    return str(path)


def _copied(path: Path, target: Path) -> str:
    """The old one stays, since this run may be killed before a checkpoint names the copy."""
    if path.is_file() and not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, target)
    is_anothers = target.exists() and not (path.is_file() and filecmp.cmp(path, target))
    return str(path if is_anothers else target)
