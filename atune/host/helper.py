"""Helper processes, for work that must go on while native code holds this process's GIL."""

import errno
import os
import select
import signal
import socket
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from io import FileIO

from atune.host.forks import tell_of_forks

# A batch system signals every process of a job. The helper must outlast its worker's clean-up,
# so it starts with these blocked, and ends when its input does.
_BLOCKED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_SERVE = (
    "import importlib, sys; sys.path[:] = sys.argv[2:]; "
    "importlib.import_module(sys.argv[1]).serve()"
)
# It forks first, and so is no child of the worker, whose `os.wait()` would wait for it.
_PROGRAM = f"import os; os.fork() and os._exit(0); os.closerange(3, 4096); {_SERVE}"
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def arguments_to_serve(module: str) -> list[str]:
    """For a new interpreter that calls the module's `serve()`, and imports as this one does."""
    return ["-P", "-c", _SERVE, module, *map(str, sys.path)]


def readable(descriptors: Iterable[int], seconds: float) -> list[int]:
    """Not by `select`, which fails for a process that has over 1,024 files open."""
    watch = select.poll()
    for descriptor in descriptors:
        watch.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in watch.poll(1000 * seconds)]


class Descriptor(FileIO):
    """User code may close every descriptor, and then get this one's number for its own file."""

    def __init__(self, number: int, mode: str) -> None:
        super().__init__(number, mode, closefd=False)
        self.number, self._status = number, os.fstat(number)

    def is_ours(self, is_linked: bool = False) -> bool:
        try:
            status = os.fstat(self.number)
        except OSError:
            return False
        return os.path.samestat(status, self._status) and status.st_nlink >= is_linked

    def write_all(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self.write(rest) :]

    def discard(self) -> None:
        if self.is_ours():
            os.close(self.number)


class Helper:
    """Runs `serve()` of one of our modules, with a socket for its standard input."""

    def __init__(self, module: str) -> None:
        if not sys.executable or getattr(sys, "frozen", False):
            raise OSError(errno.ENOENT, "this program has no Python interpreter to run")
        paths = [*filter(None, map(str, sys.path)), _PACKAGE_PARENT]
        ours, theirs = socket.socketpair()
        with ours, theirs:
            theirs.settimeout(None)
            pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-S", "-P", "-c", _PROGRAM, module, *paths],
                os.environ,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setpgroup=0,
                setsigmask=_BLOCKED,
            )
            self._input = Descriptor(ours.detach(), "wb")
        self.close = weakref.finalize(self, self._input.discard)
        self.close.atexit = False  # Other exit handlers may still need it.
        tell_of_forks(self)
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)

    def after_fork(self) -> None:
        self.close()

    def send(self, data: bytes, *descriptors: int) -> bool:
        """Whether the helper was there to take it."""
        if not self._input.is_ours():
            return False
        borrowed = socket.socket(fileno=self._input.number)
        try:
            borrowed.settimeout(None)
            sent = socket.send_fds(borrowed, [data], descriptors)
            borrowed.sendall(data[sent:])
        except ConnectionError:
            return False
        finally:
            borrowed.detach()
        return True
