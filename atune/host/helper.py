"""Helper processes, for work that must go on while native code holds this process's GIL."""

import os
import signal
import sys
import weakref
from contextlib import suppress
from io import FileIO

from atune.host.forks import tell_of_forks

# A batch system signals every process of a job. The helper must outlast its parent's clean-up,
# so it starts with these blocked, and ends when its input does.
_BLOCKED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_PROGRAM = (
    "import importlib, os, sys; os.closerange(3, 4096); sys.path[:] = sys.argv[2:]; "
    "importlib.import_module(sys.argv[1]).serve()"
)
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

_unreaped: set[int] = set()


class Helper:
    """Runs `serve()` of one of our modules, with pipes for its standard input and output."""

    def __init__(self, module: str) -> None:
        _reap()
        their_input, requests = os.pipe()
        replies, their_output = os.pipe()
        self.requests = open(requests, "wb", buffering=0)  # noqa: SIM115
        self.replies = open(replies, "rb", buffering=0)  # noqa: SIM115
        paths = [*filter(None, map(str, sys.path)), _PACKAGE_PARENT]
        try:
            pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-S", "-P", "-c", _PROGRAM, module, *paths],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, their_input, 0),
                    (os.POSIX_SPAWN_DUP2, their_output, 1),
                    (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
                ],
                setpgroup=0,
                setsigmask=_BLOCKED,
            )
        finally:
            os.close(their_input)
            os.close(their_output)
        self.close = weakref.finalize(self, _dismiss, pid, self.requests, self.replies)
        self.close.atexit = False  # Other exit handlers may still need it.
        tell_of_forks(self)

    def after_fork(self) -> None:
        self.close()

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.requests.write(rest) :]


def _dismiss(pid: int, *pipes: FileIO) -> None:
    for pipe in pipes:
        pipe.close()
    _unreaped.add(pid)


def _reap() -> None:
    for pid in list(_unreaped):
        with suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG) == (0, 0):
                continue
        _unreaped.discard(pid)
