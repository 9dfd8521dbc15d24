"""File operations that are safe on NFS, for the journal and the small files beside it."""

import errno
import fcntl
import glob
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from atune.model.clock import SystemClock
from atune.model.errors import StorageError

# The first two are one number on Linux, and two on macOS.
UNSUPPORTED = {errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS}
_NO_HARD_LINKS = {errno.EPERM, errno.EIO, *UNSUPPORTED}  # EIO is what rclone says.
_NO_FULL_SYNC = {errno.EINVAL, errno.ENOTTY, *UNSUPPORTED}


@contextmanager
def as_storage_errors(verb: str, path: str) -> Iterator[None]:
    """Say which file the system refused. A closed pipe, as under `head`, is no fault of it."""
    try:
        yield
    except (StorageError, BrokenPipeError):
        raise
    except OSError as error:
        raise StorageError(f"cannot {verb} {path}: {error.strerror or error}") from None


_ABANDONED_SECONDS = 3600


def beside(path: str, suffix: str) -> str:
    """A hidden file that belongs to the journal at `path`."""
    folder, name = os.path.split(path)
    # A name has at most 255 bytes, and a character up to four.
    return os.path.join(folder, f".{name[:50]}.{suffix}")


@contextmanager
def draft_beside(path: str, suffix: str = "tmp") -> Iterator[str]:
    """A fresh name under which to make a file whole. Whatever is left under it is removed."""
    draft = beside(path, f"{os.urandom(6).hex()}.{suffix}")
    try:
        yield draft
    finally:
        with suppress(OSError):
            os.unlink(draft)


def open_afresh(path: str, flags: int) -> int:
    """Open without trusting a "no such file" that an NFS client has cached."""
    try:
        return os.open(path, flags)
    except FileNotFoundError:
        forget_cached_name(path)
        return os.open(path, flags)


def forget_cached_name(path: str) -> None:
    """Opening the folder makes an NFS client check with the server what its names stand for."""
    with suppress(OSError):
        os.close(os.open(os.path.dirname(path), os.O_RDONLY))


def read_small(path: str) -> bytes | None:
    try:
        with open(open_afresh(path, os.O_RDONLY), "rb", buffering=0) as file:
            return file.read(4096)
    except FileNotFoundError:
        return None


def write_all(fd: int, data: bytes, offset: int) -> None:
    """One write, unless the system takes only a part: the next then gives the reason."""
    written = os.pwrite(fd, data, offset)
    while written < len(data):
        written += os.pwrite(fd, data[written:], offset + written)


def sync(fd: int) -> None:
    """Make the file's content and length outlast a power cut."""
    if not _flush_drive(fd):
        (os.fdatasync if hasattr(os, "fdatasync") else os.fsync)(fd)


def sync_all(fd: int) -> None:
    """As `sync`, and its owner and mode too: for a new file or a folder."""
    if not _flush_drive(fd):
        os.fsync(fd)


def _flush_drive(fd: int) -> bool:
    """macOS's fsync leaves data in the drive's cache. Whether its stronger call could be used."""
    if not hasattr(fcntl, "F_FULLFSYNC"):
        return False
    try:
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno not in _NO_FULL_SYNC:
            raise  # A second sync could succeed, though the data is lost.
        return False
    return True


def publish(path: str, content: bytes, *, like: str | None = None, synced: bool = False) -> bool:
    """Make `path` appear with all of `content`, unless it exists. Whether this call made it.

    With `like`, it is a passing file beside that journal. Without, it is a journal: it is always
    synced, and where there are no hard links it appears empty, to be filled in under its lock.
    """
    synced = synced or not like
    try:
        with draft_beside(path) as draft:
            _write_new(draft, content, like, synced)
            try:
                os.link(draft, path)
            except FileExistsError:
                # NFS says this too if it had to repeat a link that worked.
                if os.stat(draft).st_nlink < 2:
                    return False
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS:
                    raise
                _write_new(path, content if like else b"", like, synced)
    except FileExistsError:
        return False
    if not like:
        sync_folder(os.path.dirname(path))
    return True


def replace(path: str, parts: Iterable[bytes], like: str) -> None:
    """Make `path` anew, whole or not at all, beside the journal `like`. It is not synced."""
    # A worker that was killed in here has left a draft, which may be large.
    for left in glob.glob(glob.escape(beside(like, "")) + "*.summary.tmp"):
        with suppress(OSError):
            if SystemClock().now_micros() / 1e6 - os.stat(left).st_mtime > _ABANDONED_SECONDS:
                os.unlink(left)
    with draft_beside(like, "summary.tmp") as draft:
        # Private at first: whoever opened it before its mode is set could read all that follows.
        with open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
            share(file.fileno(), draft, like)
            file.writelines(parts)
        os.replace(draft, path)


def share(fd: int, path: str, like: str | None) -> None:
    """Open a new file to those who share the journal `like`, or else the file's folder.

    Members of a folder's group who may write in it can replace the file anyway, so they may
    append to it too. A umask that keeps the group from reading is respected.
    """
    with suppress(OSError):  # Not every file system has owners and modes.
        model, mine = os.stat(like or os.path.dirname(path)), os.fstat(fd)
        team = model.st_mode & (stat.S_IWGRP | stat.S_IWOTH) == stat.S_IWGRP
        if not (like or (team and mine.st_mode & stat.S_IRGRP)):
            return
        # On NFS each change is a round trip, so only those that are needed are made.
        if mine.st_gid != model.st_gid:
            with suppress(PermissionError):
                os.fchown(fd, -1, model.st_gid)
            mine = os.fstat(fd)
        wanted = (model.st_mode if like else mine.st_mode | stat.S_IWGRP) & 0o666
        if mine.st_gid != model.st_gid:
            wanted = wanted & ~stat.S_IRWXG | mine.st_mode & stat.S_IRGRP
        if stat.S_ISDIR(mine.st_mode):
            # Whoever may read may enter, and what is made inside belongs to the same group.
            wanted |= (wanted & 0o444) >> 2 | stat.S_IRWXU
            wanted |= stat.S_ISGID if wanted & stat.S_IRWXG else 0
        if wanted != stat.S_IMODE(mine.st_mode):
            os.fchmod(fd, wanted)


def share_folder(folder: str, like: str) -> None:
    """A link to a folder elsewhere is left as its owner has set it."""
    with suppress(OSError):
        fd = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
        share(fd, folder, like)
        os.close(fd)


def _write_new(path: str, content: bytes, like: str | None, synced: bool) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        share(fd, path, like)
        write_all(fd, content, 0)
        if synced:
            sync_all(fd)
    except OSError:
        if content:
            os.unlink(path)  # A marker with no name in it would never be broken.
        raise
    finally:
        os.close(fd)


def sync_folder(folder: str) -> None:
    with suppress(OSError):  # Some file systems refuse, and keep names safe by other means.
        fd = os.open(folder, os.O_RDONLY)
        try:
            sync_all(fd)
        finally:
            os.close(fd)


def sync_tree(path: Path, up_to: Path) -> None:
    """Make a file or a folder outlast a power cut, with its name in each folder up to `up_to`."""
    for each in (*path.rglob("*"), path, *(p for p in path.parents if p.is_relative_to(up_to))):
        if each.is_dir():
            sync_folder(str(each))
        else:
            with each.open("rb") as file:
                sync_all(file.fileno())


def remove_tree(path: Path) -> None:
    """A link is removed, and not what it leads to."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
