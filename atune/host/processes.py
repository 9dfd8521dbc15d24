"""Who this process is, and whether another one on this machine still runs."""

import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from hashlib import sha256
from typing import Any

from atune.host.process_status import status_of


class Life(Enum):
    RUNNING = "running"
    STOPPED = "stopped"
    GONE = "gone"
    UNKNOWN = "unknown"


def this_process() -> dict[str, Any]:
    """Enough for another process to tell this one from any that has or will have its pid."""
    found: dict[str, Any] = {"host": socket.gethostname(), "pid": os.getpid()}
    if (machine := _machine()) and (status := status_of(os.getpid())):
        found |= {"machine": machine, "started": status[1]}
    return found


def life_of(process: Mapping[str, Any]) -> Life:
    """What this machine can say of a process that `this_process` described."""
    pid = process.get("pid", 0)
    if not 0 < pid < 2**31 or "machine" not in process or process["machine"] != _machine():
        return Life.UNKNOWN
    status = status_of(pid)
    if status is None:
        try:
            os.kill(pid, 0)  # /proc may hide other users' processes.
        except ProcessLookupError:
            return Life.GONE
        except PermissionError:
            pass
        return Life.UNKNOWN
    state, started = status
    if started != process.get("started") or state in "ZX":
        return Life.GONE
    return Life.STOPPED if state in "Tt" else Life.RUNNING


def _machine() -> str | None:
    """Names the space in which pids and start times have their meaning.

    Containers can share a host name, and each has its own pids; a reboot reuses them all.
    """
    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return None  # This /proc belongs to another pid namespace.
        with open("/proc/sys/kernel/random/boot_id") as boot:
            parts = [socket.gethostname(), boot.read(), os.readlink("/proc/self/ns/pid")]
    except OSError:
        return None
    with suppress(OSError):
        parts.append(os.readlink("/proc/self/ns/time"))
    return sha256(repr(parts).encode()).hexdigest()[:16]
