"""Holds the journal's lock in a helper process, for a worker that has other threads.

Native code in one of them can take the GIL in mid-commit and keep it for minutes. The deputy then
gives the lock up. It takes a late write only if nobody has written since; otherwise the worker
simply commits again.
"""

import errno
import io
import logging
import pickle
import select
import signal
import sys
from contextlib import suppress
from typing import Any

from atune.host.helper import Helper
from atune.storage.locked_file import LockedFile, Target
from atune.storage.protocol import Chunk, LockLost

PATIENCE_SECONDS = 2.0


class Deputy:
    """A LockedFile in another process. The pickles pass only between us and our own child."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._link: tuple[Helper, io.BufferedReader] | None = None
        self._holding = self._impossible = False

    def is_ready(self) -> bool:
        """Start the helper if need be. Commits are as safe without one, but may keep the lock."""
        if self._link is None and not self._impossible:
            try:
                self._call("unlock")
            except OSError as error:
                self._impossible = True
                logging.getLogger("atune").warning(
                    "cannot start a helper process (%s), so other workers will wait if native "
                    "code holds this one's GIL in mid-commit",
                    error.strerror,
                )
        return not self._impossible

    def read(self, offset: int, limit: int, careful: bool) -> Chunk:
        chunk: Chunk = self._call("read", offset, limit, careful)
        return chunk

    def lock(self, offset: int, limit: int) -> bytes:
        self._holding = True
        data: bytes = self._call("lock", offset, limit)
        return data

    def write(self, offset: int, data: bytes, sync: bool) -> None:
        self._call("write", offset, data, sync)
        self._holding = False

    def unlock(self) -> None:
        holding, self._holding = self._holding, False
        if holding and self._link:
            self._call("unlock")

    def _call(self, method: str, *arguments: Any) -> Any:
        request = pickle.dumps((method, arguments))
        if self._link is None:
            helper = Helper(__name__)
            self._link = helper, io.BufferedReader(helper.replies)
            request = pickle.dumps(self._target) + request
        helper, replies = self._link
        try:
            helper.send(request)
            result = pickle.load(replies)
        except BaseException as error:
            # Its next reply would answer the wrong question. It unlocks as it ends.
            self._link = None
            helper.close()
            if isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):
                raise OSError(errno.EIO, "the helper process that holds the lock ended") from None
            raise
        if isinstance(result, Exception):
            raise result
        return result


class _Server:
    def __init__(self, target: Target) -> None:
        self._file = LockedFile(target)
        self.read, self.unlock = self._file.read, self._file.unlock
        # What the worker read under the lock, and whether the lock has been given up since.
        self._seen, self._lapsed = (0, 0, b""), False

    def lock(self, offset: int, limit: int) -> bytes:
        data = self._file.lock(offset, limit)
        self._seen, self._lapsed = (offset, limit, data), False
        return data

    def write(self, offset: int, data: bytes, sync: bool) -> None:
        if self._lapsed and self._file.lock(*self._seen[:2]) != self._seen[2]:
            self.give_up()
            raise LockLost("another worker wrote first")
        self._file.write(offset, data, sync)

    def give_up(self) -> None:
        self._lapsed = True
        with suppress(OSError):
            self._file.unlock()


def serve() -> None:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    server, serving = _Server(pickle.load(requests)), None

    def on_alarm(*_: Any) -> None:
        if serving is None:
            server.give_up()
        # A worker sends nothing while it waits for us, so this is the end of its pipe.
        elif serving == "lock" and select.select([requests], [], [], 0)[0]:
            raise SystemExit

    signal.signal(signal.SIGALRM, on_alarm)
    try:
        while True:
            serving, arguments = pickle.load(requests)
            every = PATIENCE_SECONDS if serving == "lock" else 0
            signal.setitimer(signal.ITIMER_REAL, every, every)
            try:
                result = getattr(server, serving)(*arguments)
            except Exception as error:
                result = error
            signal.setitimer(signal.ITIMER_REAL, PATIENCE_SECONDS)
            serving = None
            pickle.dump(result, replies)
            replies.flush()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        pass
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        server.give_up()
