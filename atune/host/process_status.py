"""What the kernel says of a process. It imports little, for the sake of the heartbeat's helper."""

import os


def status_of(pid: int) -> tuple[str, int] | None:
    """The state letter and the start time: fields 3 and 22 in proc_pid_stat(5)."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
        return fields[0].decode(), int(fields[19])
    except (OSError, IndexError):
        return None


def is_stopped(pid: int) -> bool:
    status = status_of(pid)
    return status is not None and status[0] == "T"


def has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return (status := status_of(pid)) is not None and status[0] in "ZX"
