"""Each trial's folder beside its journal, and what a checkpoint reference names there."""

import atexit
import os
import re
import shutil
import tempfile
import threading
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from atune.journal.state import JournalState, StudyState
from atune.model.trial import Checkpoint
from atune.storage import files

# Beside a checkpoint, a folder of the user's best models as they were at its step.
MODELS_SUFFIX = ".atune-models"


class Folders(NamedTuple):
    """The folders of one study. `journal` is None for a study in memory."""

    journal: str | None
    journal_id: str
    study_id: int
    study_name: str

    @classmethod
    def of(cls, journal: str | None, state: JournalState, study: StudyState) -> "Folders":
        return cls(journal, state.header["id"], study.id, study.config.name)

    @property
    def root(self) -> Path:
        if self.journal is None:
            return _scratch() / self._name()
        folder, name = os.path.split(self.journal)
        # A name has at most 255 bytes, and a character up to four.
        return Path(folder, f"{name[:60]}.trials", self._name())

    def path(self, number: int, replicate: int | None = None) -> Path:
        trial = self.root / str(number)
        return trial if replicate is None else trial / f"replicate-{replicate}"

    def make(self, number: int, replicate: int | None) -> Path:
        """Each level is open to those who share the journal, and to nobody else."""
        levels = [self.root.parent, self.root, self.path(number), self.path(number, replicate)]
        with files.as_storage_errors("make", str(levels[-1])):
            for level in dict.fromkeys(levels):
                with suppress(FileExistsError):
                    level.mkdir(0o700)
                    files.sync_folder(str(level.parent))
                if self.journal:
                    files.share_folder(str(level), like=self.journal)
        return levels[-1]

    def locate(self, reference: str) -> Path | None:
        """Where a reference into these folders leads now: they may have moved with the journal."""
        return locate(reference, self.root)

    def current(self, checkpoint: Checkpoint | None) -> Checkpoint | None:
        """With the path that it has here, if it was moved or is mounted elsewhere."""
        if checkpoint and (path := self.locate(checkpoint.reference)) and os.path.exists(path):
            return checkpoint._replace(reference=str(path))
        return checkpoint

    def is_elsewhere(self, reference: str) -> bool:
        """Whether it names a file or an address outside these folders."""
        return not self.locate(reference) and ("://" in reference or os.path.exists(reference))

    def exists(self, reference: str) -> bool:
        return os.path.exists(reference) or os.path.exists(self.locate(reference) or "")

    def _name(self) -> str:
        """With a key, so that a new journal at the same path finds no files of the old one."""
        key = sha256(f"{self.journal_id}:{self.study_id}".encode()).hexdigest()[:8]
        return f"{re.sub('[^A-Za-z0-9]+', '_', self.study_name)[:40]}-{key}"


def locate(reference: str, root: Path) -> Path | None:
    """The path that it has in a study's `root`, or None if it names nothing in there."""
    _, found, rest = reference.rpartition(f"/{root.name}/")
    return root / rest.lstrip("/") if found else None


_scratch_lock, _scratches = threading.Lock(), list[Path]()


def _scratch() -> Path:
    """For studies in memory. Like them, it ends with this process."""
    with _scratch_lock:
        if not _scratches:
            _scratches.append(Path(tempfile.mkdtemp(prefix="atune-")))
            atexit.register(_remove_scratch, os.getpid())
    return _scratches[0]


def _remove_scratch(owner: int) -> None:
    if os.getpid() == owner:  # And not a forked child.
        shutil.rmtree(_scratches[0], ignore_errors=True)
