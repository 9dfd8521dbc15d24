"""The journal's file under its lock. Every use opens it anew, so that NFS checks its cache."""

import errno
import os
import time
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from atune.host.forks import tell_of_forks
from atune.host.processes import Life, life_of
from atune.model.errors import JournalChanged
from atune.storage import files, kernel_lock, marker
from atune.storage.holders import Holding, holder_in, life_of_holder
from atune.storage.mounts import mount_of
from atune.storage.protocol import Chunk, LockLost

READ_PATIENCE_SECONDS = 2.0
# Between looks at a marker. A crowd that looks too often leaves its holder no time to work.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.001, 0.3
# A writer that finds the lock taken tries again after each of these, and only then queues. In a
# queue the workers take strict turns, and each reads all the others' lines under the lock. Backing
# off lets one commit several times in a row while the others catch up in bulk; the queue that
# follows sees that nobody starves.
_BACK_OFF_SECONDS = (0.001, 0.004, 0.016, 0.064, 0.25, 0.5)
_NO_LOCKS = {errno.ENOLCK, *files.UNSUPPORTED}


class LockedOut(PermissionError):
    """A read without the lock was refused. On SMB, a writer's lock keeps readers out too."""


class Target(NamedTuple):
    """Which file, how it is locked, and for which worker process."""

    path: str
    inode: int
    soft: bool
    holder: kernel_lock.Holder


class LockedFile:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._fd: int | None = None
        self._locked = False
        self._holding: Holding | None = None
        # Kept from one commit to the next, or the last holder would outrun those who wait.
        self._pause = _SHORTEST_PAUSE_SECONDS
        tell_of_forks(self)

    def after_fork(self) -> None:
        """Close, but do not unlock: the lock is still the parent's."""
        self._locked = False
        self._stop_holding()
        self._close()

    def read(self, offset: int, limit: int, careful: bool) -> Chunk:
        try:
            fd = self._open(os.O_RDONLY)
            settled = careful and self._share(fd)
            try:
                data = self._read(fd, offset, limit)
            except PermissionError as error:
                if settled:
                    raise
                raise LockedOut(error.errno, error.strerror) from None
        finally:
            self._close()
        return Chunk(data, settled and not (self._target.soft and marker.look(self._target.path)))

    def lock(self, offset: int, limit: int) -> bytes:
        if self._target.soft:
            self._place_marker()
        fd = self._open(os.O_RDWR)
        self._exclude(fd)
        return self._read(fd, offset, limit)

    def write(self, offset: int, data: bytes, sync: bool) -> None:
        holding = self._holding
        if self._fd is None or (holding and marker.look(self._target.path) != holding.content):
            raise LockLost("the lock was lost before the write")
        files.write_all(self._fd, data, offset)
        if sync:
            files.sync(self._fd)
        self.unlock()

    def unlock(self) -> None:
        """An error from `close` is raised: on NFS that is how an unsynced write fails."""
        try:
            self._close()
        finally:
            if self._holding:
                marker.remove(self._target.path, self._holding.content)
                self._stop_holding()

    def _stop_holding(self) -> None:
        holding, self._holding = self._holding, None
        if holding:
            holding.close()

    def _close(self) -> None:
        fd, locked, self._fd, self._locked = self._fd, self._locked, None, False
        if fd is not None:
            try:
                if locked:
                    kernel_lock.release(fd)
            finally:
                os.close(fd)

    def _open(self, flags: int) -> int:
        try:
            self._fd = files.open_afresh(self._target.path, flags)
        except FileNotFoundError:
            raise self._changed("deleted or moved") from None
        return self._fd

    def _read(self, fd: int, offset: int, limit: int) -> bytes:
        status = os.fstat(fd)
        if status.st_ino != self._target.inode or status.st_nlink == 0:
            raise self._changed("deleted or replaced by another file")
        wanted, data = min(limit, status.st_size - offset), b""
        while len(data) < wanted and (more := os.pread(fd, wanted - len(data), offset + len(data))):
            data += more
        return data

    def _changed(self, how: str) -> JournalChanged:
        return JournalChanged(f"{self._target.path} was {how} while it was in use")

    def _exclude(self, fd: int) -> None:
        try:
            for pause in _BACK_OFF_SECONDS:
                if kernel_lock.acquire(fd, self._target.holder, shared=False, wait=False):
                    break
                time.sleep(_scattered(pause))
            else:
                kernel_lock.acquire(fd, self._target.holder, shared=False, wait=True)
            self._locked = True
        except OSError as error:
            if not (self._target.soft and error.errno in _NO_LOCKS):
                raise

    def _share(self, fd: int) -> bool:
        """Wait a little for writers. A stopped one must not keep the journal from being read."""
        deadline, pause = time.monotonic() + READ_PATIENCE_SECONDS, 0.0005
        try:
            while not kernel_lock.acquire(fd, self._target.holder, shared=True, wait=False):
                if time.monotonic() > deadline:
                    return False
                time.sleep(pause)
                pause = min(2 * pause, 0.02)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            return True  # Nobody else has a kernel lock here either.
        self._locked = True
        return True

    def _place_marker(self) -> None:
        """A marker is never broken for its age: a slow holder would overwrite later lines."""
        path, earlier, since = self._target.path, None, 0.0
        self._pause = max(0.8 * self._pause, _SHORTEST_PAUSE_SECONDS)
        # Noted first, so that `unlock` finds the marker however this call is cut short.
        self._holding = self._holding or Holding(self._target.holder.pid)
        mine = self._holding.content
        while (seen := marker.look(path)) != mine:
            if seen is None:
                if marker.place(path, mine, not self._is_local):
                    return
                continue
            if seen != earlier:
                earlier, since = seen, time.monotonic()
            elif self._has_ended(seen, time.monotonic() - since):
                self._break_marker(seen, mine)
            time.sleep(_scattered(self._pause))
            self._pause = min(1.5 * self._pause, _LONGEST_PAUSE_SECONDS)

    def _has_ended(self, seen: bytes, unchanged_seconds: float) -> bool:
        """The pid is asked at once. The other proofs cost more, and are kept for a stuck marker."""
        if unchanged_seconds < marker.STUCK_SECONDS:
            return life_of(holder_in(seen)) is Life.GONE
        if not holder_in(seen):
            # Only this machine can have left it so, which is why it need not sync its markers.
            return self._is_local and marker.is_older_than_the_boot(self._target.path)
        return life_of_holder(seen) is Life.GONE

    @cached_property
    def _is_local(self) -> bool:
        mount = mount_of(self._target.path)
        return mount is not None and mount.is_local

    def _break_marker(self, seen: bytes, mine: bytes) -> None:
        """Under the kernel's lock, which no holder on this mount is without while it writes."""
        try:
            self._exclude(self._open(os.O_RDWR))
            marker.clear(self._target.path, seen, mine)
        finally:
            with suppress(OSError):
                self._close()


def _scattered(seconds: float) -> float:
    """Each waiter has its own rhythm, or one of them would always be first."""
    return seconds * (0.5 + os.urandom(1)[0] / 256)
