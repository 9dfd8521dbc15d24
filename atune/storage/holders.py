"""Who holds a soft lock, and proof that a holder has ended where its pid says nothing.

A holder in another container has a pid that means nothing here. So for as long as its marker may
exist it locks one byte of the files that stand for its user and time namespaces. Containers on one
kernel nearly always share one of those, and the kernel frees the byte when the holder ends.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

from atune.host import machine
from atune.host.processes import Life, life_of, this_process
from atune.model.clock import SystemClock
from atune.storage import kernel_lock

_NAMESPACES = ("user", "time")
_BYTE_BITS = 48


class Holding:
    """The content of a new marker. Close it only once that marker is gone."""

    def __init__(self, worker_pid: int) -> None:
        byte, locked = int.from_bytes(os.urandom(_BYTE_BITS // 8)), []
        with ExitStack() as stack:
            for name, fd in _open_namespaces(stack):
                with suppress(OSError):
                    kernel_lock.hold_byte(fd, byte)
                    locked.append(name)
            holder = this_process() | {
                "worker_pid": worker_pid,
                "byte": byte,
                "namespaces": locked,
                "boot": machine.boot_id(),
                "hardware": machine.hardware(),
                "time": SystemClock().now_micros(),
            }
            self.content = json.dumps(holder).encode()
            self.close = stack.pop_all().close


def holder_in(content: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        holder = json.loads(content)
        if isinstance(holder, dict) and isinstance(holder.get("pid"), int):
            return holder
    return {}


def describe_holder(content: bytes) -> str:
    holder = holder_in(content)
    if not holder:
        return "an unknown process"
    return f"process {holder.get('worker_pid')} on {holder.get('host')}"


def life_of_holder(content: bytes) -> Life:
    """GONE only with proof. Where there is none, as from another machine, it is UNKNOWN."""
    holder = holder_in(content)
    if (life := life_of(holder)) is not Life.UNKNOWN or not (boot := machine.boot_id()):
        return life
    match holder:
        case {"byte": int(byte), "namespaces": list(names), "hardware": dict(), "time": int()}:
            if any(held := _is_held(byte, names)):
                return Life.RUNNING
            if holder.get("boot") == boot:
                # Machines that were cloned while they ran share a boot id.
                has_ended = bool(held) and all(_compare_hardware(holder))
            else:
                has_ended = _has_rebooted(holder)
            return Life.GONE if has_ended else Life.UNKNOWN
    return Life.UNKNOWN


def _has_rebooted(holder: dict[str, Any]) -> bool:
    """A name is no proof: a pod takes its own to another machine, while its old self may live."""
    alike = _compare_hardware(holder)
    is_this_machine = bool(alike) and all(alike) and holder.get("host") == socket.gethostname()
    return is_this_machine and holder["time"] < machine.boot_micros()


def _compare_hardware(holder: dict[str, Any]) -> list[bool]:
    """Whether it is the same, for each serial number that both the holder and we can see."""
    theirs, ours = holder["hardware"], machine.hardware()
    return [theirs[kind] == ours[kind] for kind in ours if kind in theirs]


def _is_held(byte: int, names: list[Any]) -> list[bool]:
    """Whether the byte is locked, in each of the named namespaces that we are in too."""
    with suppress(OSError), ExitStack() as stack:
        ours = _open_namespaces(stack) if 0 <= byte < 2**_BYTE_BITS else ()
        return [kernel_lock.is_byte_held(fd, byte) for name, fd in ours if name in names]
    return []


def _open_namespaces(stack: ExitStack) -> Iterator[tuple[str, int]]:
    for kind in _NAMESPACES:
        with suppress(OSError):
            fd = os.open(f"/proc/self/ns/{kind}", os.O_RDONLY)
            stack.callback(os.close, fd)
            status = os.fstat(fd)
            # Before Linux 3.19 each process had its own such file, and saw no other's locks.
            if status.st_dev != os.stat("/proc/self").st_dev:
                yield f"{kind}:{status.st_ino}", fd
