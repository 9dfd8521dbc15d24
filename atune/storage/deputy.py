"""Holds the journal's lock in a helper process, for a worker that has other threads.

Native code in one of them can take the GIL in mid-commit and keep it for minutes. The deputy then
gives the lock up, and refuses the write that comes too late; the worker simply commits again.
"""

import errno
import io
import pickle
import signal
import sys
from contextlib import suppress
from typing import Any

from atune.host.helper import Helper
from atune.storage.locked_file import LockedFile, Target
from atune.storage.protocol import Chunk

PATIENCE_SECONDS = 2.0


class Deputy:
    """A LockedFile in another process. The pickles pass only between us and our own child."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._link: tuple[Helper, io.BufferedReader] | None = None
        self._holding = False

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
        if self._link is None:
            helper = Helper(__name__)
            self._link = helper, io.BufferedReader(helper.replies)
            helper.send(pickle.dumps(self._target))
        helper, replies = self._link
        try:
            helper.send(pickle.dumps((method, arguments)))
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


def serve() -> None:
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    file = LockedFile(pickle.load(requests))

    def give_up(*_: Any) -> None:
        with suppress(OSError):
            file.unlock()

    signal.signal(signal.SIGALRM, give_up)
    try:
        while True:
            method, arguments = pickle.load(requests)
            signal.setitimer(signal.ITIMER_REAL, 0)
            try:
                result = getattr(file, method)(*arguments)
            except Exception as error:
                result = error
            signal.setitimer(signal.ITIMER_REAL, PATIENCE_SECONDS)
            pickle.dump(result, replies)
            replies.flush()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        signal.setitimer(signal.ITIMER_REAL, 0)
        give_up()
