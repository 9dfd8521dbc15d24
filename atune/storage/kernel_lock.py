"""The kernel's lock on the journal's own descriptor.

Only this lock also drops an NFS client's cached pages and, on NFSv4, stops a late write.
"""

import fcntl
import importlib
import os
import struct
import zlib
from typing import NamedTuple

HAS_OFD_LOCKS = hasattr(fcntl, "F_OFD_SETLK")

# struct flock: type, whence, start, length, pid.
_FLOCK = struct.Struct("hhqqi4x")
# A lock runs from byte 0 to far past any real end. The kernel does not say who holds an OFD
# lock, but it does tell its length, even over NFS: so the low bits of the length say who.
_WHOLE_FILE = 2**62
_PID_BITS = 22


class Holder(NamedTuple):
    host_digest: int
    pid: int


def host_digest(host: str) -> int:
    return zlib.crc32(os.fsencode(host))


def acquire(fd: int, holder: Holder, *, shared: bool, wait: bool) -> bool:
    """Whether the lock was taken. Without `wait`, it is not if someone else has it."""
    if not HAS_OFD_LOCKS:
        return _acquire_portably(fd, shared, wait)
    length = _WHOLE_FILE | holder.host_digest << _PID_BITS | holder.pid % 2**_PID_BITS
    request = _FLOCK.pack(fcntl.F_RDLCK if shared else fcntl.F_WRLCK, os.SEEK_SET, 0, length, 0)
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK, request)
    except (BlockingIOError, PermissionError):
        if wait:
            raise
        return False
    return True


def release(fd: int) -> None:
    """Unlock explicitly: closing is not enough while a forked child has the descriptor too."""
    if HAS_OFD_LOCKS:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _FLOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, 0, 0, 0))
    else:
        importlib.import_module("portalocker").unlock(fd)


def holder_of(fd: int) -> Holder | None:
    """Who holds the lock, if anyone does and is one of ours."""
    if not HAS_OFD_LOCKS:
        return None
    question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    kind, _, _, length, _ = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, question))
    if kind == fcntl.F_UNLCK or length >> 32 + _PID_BITS != _WHOLE_FILE >> 32 + _PID_BITS:
        return None
    return Holder(*divmod(length - _WHOLE_FILE, 2**_PID_BITS))


def _acquire_portably(fd: int, shared: bool, wait: bool) -> bool:
    portalocker = importlib.import_module("portalocker")
    flags = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
    try:
        portalocker.lock(fd, flags if wait else flags | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return False
    return True
