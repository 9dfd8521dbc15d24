"""Letting an objective write its own files again, and putting the first ones back afterwards."""

import logging
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

from atune.model.errors import StorageError, UsageError
from atune.storage.files import as_storage_errors

_MOST_FILES = 10_000
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ELSEWHERE = "Reproduce it on a machine or in a container that has no access to that path"

log = logging.getLogger("atune")


class Spared:
    """Keeps a copy of each file, and restores those that change. After a kill the copies remain."""

    def __init__(self, journal: str | None, may_be_in_use: bool) -> None:
        self._journal, self._may_be_in_use = journal, may_be_in_use
        self._folder: Path | None = None
        self._versions: dict[Path, tuple[int, ...] | None] = {}
        self._claimed: set[Path] = set()

    def keep(self, references: Iterable[str]) -> None:
        """Those that exist, and the files in those that are folders. They may be any text."""
        if not (files := sorted(self._files_among(references) - self._versions.keys())):
            return
        if self._may_be_in_use:
            raise UsageError(
                f"this would write {files[0]} again, which a running trial may be using. Wait "
                "until no trial is running. Files in trial.folder do not have this problem"
            )
        folder = self._folder = self._folder or Path(tempfile.mkdtemp(prefix="atune-originals-"))
        if sum(file.stat().st_size for file in files) > shutil.disk_usage(folder).free:
            raise StorageError(f"{folder.parent} has no room for the trial's files: set TMPDIR")
        for file in files:
            with as_storage_errors(f"keep, in {folder}, a copy of", str(file)):
                version = _version(file)
                _copy(file, _within(folder, file))
                self._versions[file] = version
        text = "%d file(s) lie outside the trial's folder, and will be restored from %s"
        log.warning(text, len(files), folder)

    def claim(self, reference: str) -> None:
        """The new run says that it writes there, so what it leaves there can go."""
        self._claimed.update(_places([reference]))

    def restore(self) -> None:
        if not (folder := self._folder):
            return
        aside = folder.with_name(folder.name.replace("originals", "replaced", 1))
        for file in (file for file, it in self._versions.items() if _version(file) != it):
            with as_storage_errors(f"restore, from {folder},", str(file)):
                # A journal can name any file, and it may be someone else who has changed it.
                if file.is_file() and self._claimed.isdisjoint([file, *file.parents]):
                    aside.mkdir(0o700, exist_ok=True)
                    _copy(file, copy := _within(aside, file))
                    log.warning("%s had changed, and is restored. The change is in %s", file, copy)
                if file.is_symlink():
                    file.unlink()
                _copy(_within(folder, file), file)
        shutil.rmtree(folder)

    def _files_among(self, references: Iterable[str]) -> set[Path]:
        places = _places(references)
        for inner in _places([".", self._journal or "."]):
            if wide := places & {inner, *inner.parents}:
                raise UsageError(
                    f"the trial recorded {min(wide)} as a checkpoint or file, and atune cannot "
                    "protect the journal or the working folder from being overwritten. "
                    f"{_ELSEWHERE}"
                )
        members = chain.from_iterable(
            each.rglob("*") if each.is_dir() else [each] for each in places
        )
        if len(found := list(islice(members, _MOST_FILES + 1))) > _MOST_FILES:
            raise UsageError(
                f"the trial's checkpoints outside its folder hold over {_MOST_FILES:,} files, "
                f"which are too many to protect. {_ELSEWHERE}"
            )
        # The kernel's files have no size, and reading one may never end.
        files = {each.resolve() for each in found if each.is_file() and each.stat().st_size}
        # A database has these beside it.
        return files - {Path(f"{self._journal}-{end}") for end in ("journal", "wal", "shm")}


@contextmanager
def sparing(journal: str | None, may_be_in_use: bool) -> Iterator[Spared]:
    """A signal that would end the process unwinds it, and waits while the files are restored."""
    spared, received, is_restoring = Spared(journal, may_be_in_use), list[int](), False

    def handle(signum: int, frame: object) -> None:
        if is_restoring or signum != signal.SIGINT:
            received.append(signum)
        if not is_restoring:
            raise KeyboardInterrupt if signum == signal.SIGINT else SystemExit(128 + signum)

    with ExitStack() as stack:
        stack.callback(lambda: signal.raise_signal(received[0]) if received else None)
        for signum in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(signum) in (signal.SIG_DFL, signal.default_int_handler):
                stack.callback(signal.signal, signum, signal.signal(signum, handle))
        try:
            yield spared
        finally:
            is_restoring = True
            spared.restore()


def _places(references: Iterable[str]) -> set[Path]:
    return {Path(each).resolve() for each in references if each and os.path.exists(each)}


def _within(folder: Path, file: Path) -> Path:
    return folder / file.relative_to(file.anchor)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(source, target)


def _version(file: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None
