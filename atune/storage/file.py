"""A journal in a file, which many processes and hosts may share."""

import os
import shlex
import socket
import stat
from contextlib import suppress
from functools import partial
from typing import Any

from atune.host.forks import tell_of_forks
from atune.host.identity import describe_process
from atune.host.threads import may_lose_the_gil
from atune.journal.header import LOCK_MODES, MAX_HEADER_BYTES, complete_header, read_header
from atune.model.errors import JournalNotFound, NotAJournal, StorageError, UsageError
from atune.model.printable import printable
from atune.storage import files, kernel_lock, marker
from atune.storage.creating import lock_mode
from atune.storage.deputy import Deputy
from atune.storage.holders import describe_holder
from atune.storage.locked_file import LockedFile, LockedOut, Target
from atune.storage.mounts import check_coherence, mount_of
from atune.storage.probes import REAL_PROBES
from atune.storage.protocol import Chunk, KnownHosts
from atune.storage.waiting import WAITS


class FileStorage:
    """`lock` is the mode of a new journal, "kernel" or "soft"; by default the mount decides."""

    probes = REAL_PROBES

    def __init__(
        self, path: str | os.PathLike[str], *, lock: str | None = None, retry_seconds: float = 30.0
    ) -> None:
        if lock is not None and lock not in LOCK_MODES:
            raise UsageError(f"lock must be one of {LOCK_MODES}, not {lock!r}")
        # Resolved now, so that a later chdir moves nothing and all workers find one marker.
        self.name = os.path.realpath(os.path.expanduser(path))
        self.path: str | None = self.name
        self.lock, self.retry_seconds = lock, retry_seconds

    def __repr__(self) -> str:
        return f"FileStorage({self.name!r})"

    def create(self) -> None:
        mode = self.lock or lock_mode(self.name)
        header = complete_header(b"", os.urandom(16).hex(), mode) or b""
        try:
            if not os.path.exists(self.name):
                check_coherence(self.name)
                files.publish(self.name, header + b"\n")
            self._complete(mode)
        except FileNotFoundError:
            folder = os.path.dirname(self.name)
            raise JournalNotFound(f"cannot create {self.name}: no folder {folder}") from None
        except OSError as error:
            if isinstance(error, StorageError):
                raise
            raise StorageError(f"cannot create {self.name}: {error.strerror}") from None

    def _complete(self, mode: str) -> None:
        """Make a journal of an empty file, such as a temporary one, or of a cut-off header."""
        journal_id, target = os.urandom(16).hex(), _target(self.name, mode == "soft")
        start = self.connect().read(0, MAX_HEADER_BYTES, careful=False).data
        if complete_header(start, journal_id, mode):
            check_coherence(self.name)
            file = LockedFile(target)
            try:
                start = file.lock(0, MAX_HEADER_BYTES)
                if header := complete_header(start, journal_id, mode):
                    file.write(len(start), header[len(start) :] + b"\n", sync=True)
            finally:
                file.unlock()

    def connect(self, known_hosts: KnownHosts = tuple) -> "FileConnection":
        return FileConnection(self.name, known_hosts)

    def identify_worker(self) -> dict[str, Any]:
        return describe_process()


class FileConnection:
    def __init__(self, path: str, known_hosts: KnownHosts) -> None:
        self._target = _target(path, soft=False)
        self._known_hosts = known_hosts
        self._mode_known = self._mount_checked = False
        self.after_fork()
        tell_of_forks(self)

    def after_fork(self) -> None:
        self._aim(self._target._replace(holder=_holder()))

    def _aim(self, target: Target) -> None:
        self._target = target
        self._direct, self._deputy = LockedFile(self._target), Deputy(self._target)
        self._locker: LockedFile | Deputy = self._direct

    def read(self, offset: int, limit: int, careful: bool) -> Chunk:
        file = self._safe_locker() if careful else self._direct
        try:
            chunk = file.read(offset, limit, careful)
        except LockedOut:
            chunk = self._read_when_let_in(offset, limit)
        if offset == 0 and not self._mode_known:
            with suppress(StorageError):  # The reader says what is wrong, or reads again.
                self._learn_mode(chunk.data)
        return chunk

    def lock(self, offset: int, limit: int) -> bytes:
        if not self._mount_checked:
            self._check_mount()
        self._locker = self._safe_locker()
        WAITS.begin(self._explain_wait)
        try:
            return self._locker.lock(offset, limit)
        finally:
            WAITS.end(self._explain_wait)

    def write(self, offset: int, data: bytes, sync: bool) -> None:
        self._locker.write(offset, data, sync)

    def unlock(self) -> None:
        self._locker.unlock()

    def _read_when_let_in(self, offset: int, limit: int) -> Chunk:
        """Where locks are mandatory, a reader has to wait for a stuck writer as writers do."""
        explain = partial(self._explain_wait, reading=True)
        WAITS.begin(explain)
        try:
            while True:
                with suppress(LockedOut):
                    return self._safe_locker().read(offset, limit, careful=True)
        finally:
            WAITS.end(explain)

    def _safe_locker(self) -> LockedFile | Deputy:
        return self._deputy if may_lose_the_gil() and self._deputy.is_ready() else self._direct

    def _learn_mode(self, start: bytes) -> None:
        self._aim(self._target._replace(soft=read_header(start)[0]["lock"] == "soft"))
        self._mode_known = True

    def _check_mount(self) -> None:
        if not self._mode_known:
            self._learn_mode(self.read(0, MAX_HEADER_BYTES, careful=True).data)
        path, mount = self._target.path, mount_of(self._target.path)
        check_coherence(path)
        if not self._target.soft and mount and not mount.shares_locks:
            raise StorageError(
                f"cannot write to {path} from this host: the journal relies on kernel locks, and "
                f"those on the {mount.kind} mount {mount.point} may not reach other hosts. Mount "
                "it with shared locks, or stop the journal's workers and continue in a copy: "
                f"atune convert {shlex.quote(path)} --lock soft -o NEW.jsonl"
            )
        self._mount_checked = True

    def _explain_wait(self, reading: bool = False) -> str:
        """A reader may not know the journal's mode or its workers yet."""
        path, who = self._target.path, "another process"
        advice = "If it is stopped, continue it or kill it"
        with suppress(OSError):
            if (self._target.soft or reading) and (content := marker.look(path)) is not None:
                who = describe_holder(content)
                advice = f"If that process is dead, run: atune unlock {shlex.quote(path)}"
            elif holder := self._kernel_holder():
                names = (*(() if reading else self._known_hosts()), socket.gethostname())
                hosts = {kernel_lock.host_digest(name): name for name in names}
                who = f"process {holder.pid} on {hosts.get(holder.host_digest, 'another host')}"
                advice += "; if its host is lost on NFSv3, the server must revoke the lock"
            else:
                who = "an unknown process, or not yet granted by the file server"
        return printable(f"the lock on {path}, held by {who}. {advice}")

    def _kernel_holder(self) -> kernel_lock.Holder | None:
        with open(self._target.path, "rb") as file:
            return kernel_lock.holder_of(file.fileno())


def _holder() -> kernel_lock.Holder:
    return kernel_lock.Holder(kernel_lock.host_digest(socket.gethostname()), os.getpid())


def _target(path: str, soft: bool) -> Target:
    status = file_status(path)
    if not stat.S_ISREG(status.st_mode):
        raise NotAJournal(f"{path} is not a regular file, so a study cannot be kept in it")
    return Target(path, status.st_ino, soft, _holder())


def file_status(path: str) -> os.stat_result:
    """The status of what may be a journal, or the plain reason that it cannot be one."""
    try:
        if not os.path.exists(path):
            os.close(files.open_afresh(path, os.O_RDONLY))
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise JournalNotFound(f"no such file: {os.path.abspath(path)}") from None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
    if stat.S_ISDIR(status.st_mode):
        raise NotAJournal(f"{path} is a folder, not a journal file")
    return status
