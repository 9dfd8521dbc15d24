"""The program of the helper that keeps a worker's heartbeats going.

Every worker starts one, so it imports next to nothing: `json` alone would double its start.
"""

import marshal
import os
import select
import time

from atune.host.process_status import has_ended, is_stopped

# What the helper leaves in the file if its worker ends without saying so.
GONE = b"gone".ljust(20)


def order(beating: dict[str, float], abandoned: list[str]) -> bytes:
    """For the helper: each heartbeat's path and seconds between beats, and those given up."""
    return marshal.dumps((os.getpid(), beating, abandoned)).hex().encode() + b"\n"


def fresh_beat() -> bytes:
    return os.urandom(len(GONE) // 2).hex().encode()


def write_beat(path: str, content: bytes, over: bytes | None = None) -> bool:
    """Whether the file was there. Writing in place works even on a full disk.

    With `over`, a file that holds anything else is left as it is.
    """
    try:
        # Closing is what sends it to an NFS server.
        with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:
            if over is None or os.pread(file.fileno(), len(GONE), 0) == over:
                file.write(content)
    except FileNotFoundError:
        return False
    return True


def write_beats(paths: list[str], content: bytes, over: bytes | None = None) -> None:
    for path in paths:
        try:  # noqa: SIM105  `contextlib` is slow to import.
            write_beat(path, content, over)
        except OSError:
            pass


def serve() -> None:
    """Beat until the worker ends. The helper makes no file, so it leaves none behind."""
    worker, received, beaten_at = os.getpid(), b"", time.monotonic()
    beating: dict[str, float] = {}
    beat = fresh_beat()
    while True:
        due = beaten_at + min(beating.values(), default=5.0)
        if select.select([0], [], [], max(0.0, due - time.monotonic()))[0]:
            if not (more := os.read(0, 2**16)):
                break
            *orders, received = (received + more).split(b"\n")
            for each in orders:
                worker, beating, abandoned = marshal.loads(bytes.fromhex(each.decode()))
                # Our last beat may have overwritten the worker's own mark.
                write_beats(abandoned, GONE, over=beat)
        elif has_ended(worker):
            break  # A child of the worker keeps our input open.
        else:
            beaten_at, beat = time.monotonic(), fresh_beat()
            write_beats([] if is_stopped(worker) else [*beating], beat)
    write_beats([*beating], GONE)
