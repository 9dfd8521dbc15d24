"""Holds journals' locks in a helper process, for a worker that has other threads.

Native code in one of them can take the GIL in mid-commit and keep it for minutes. The deputy then
gives the lock up. It takes a late write only if nobody has written since; otherwise the worker
simply commits again.

A process has one such helper. Each commit that is under way has a socket to a thread in it.
"""

import errno
import io
import logging
import pickle
import select
import socket
import threading
import time
from contextlib import suppress
from typing import Any

from atune.host.forks import tell_of_forks
from atune.host.helper import Descriptor, Helper
from atune.storage.locked_file import LockedFile, Target
from atune.storage.protocol import Chunk, LockLost

PATIENCE_SECONDS = 2.0


class _Channels:
    """The sockets to this process's helper."""

    def __init__(self) -> None:
        self._all: set[Descriptor] = set()
        self.after_fork()
        tell_of_forks(self)

    def after_fork(self) -> None:
        while self._all:
            self._all.pop().discard()
        self._idle: list[Descriptor] = []
        self._helper: Helper | None = None
        self._mutex = threading.Lock()
        self.is_possible: bool | None = None

    def borrow(self) -> Descriptor:
        with self._mutex:
            while self._idle:
                if (channel := self._idle.pop()).is_ours():
                    return channel
                self._all.discard(channel)
            ours, theirs = socket.socketpair()
            with ours, theirs:
                ours.settimeout(None)
                theirs.settimeout(None)
                if not (self._helper and self._helper.send(b".", theirs.fileno())):
                    self._helper = Helper(__name__)
                    self._helper.send(b".", theirs.fileno())
                self._all.add(channel := Descriptor(ours.detach(), "r+b"))
            return channel

    def give_back(self, channel: Descriptor, is_sound: bool) -> None:
        if is_sound:
            self._idle.append(channel)
        else:
            self._all.discard(channel)
            channel.discard()


_channels = _Channels()


class Deputy:
    """A LockedFile in another process. The pickles pass only between us and our own helper."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._channel: Descriptor | None = None

    def is_ready(self) -> bool:
        """Start the helper if need be. Commits are as safe without one, but may keep the lock."""
        if _channels.is_possible is None:
            try:
                self._call("unlock")
            except OSError as error:
                was_known, _channels.is_possible = _channels.is_possible is False, False
                if not was_known:
                    logging.getLogger("atune").warning(
                        "cannot start a helper process (%s), so other workers will wait if native "
                        "code holds this one's GIL during a write",
                        error.strerror,
                    )
            else:
                _channels.is_possible = True
        return _channels.is_possible

    def read(self, offset: int, limit: int, careful: bool) -> Chunk:
        chunk: Chunk = self._call("read", offset, limit, careful)
        return chunk

    def lock(self, offset: int, limit: int) -> bytes:
        data: bytes = self._call("lock", offset, limit)
        return data

    def write(self, offset: int, data: bytes, sync: bool) -> None:
        self._call("write", offset, data, sync)

    def unlock(self) -> None:
        if self._channel:
            self._call("unlock")

    def _call(self, method: str, *arguments: Any) -> Any:
        channel, self._channel = self._channel, None
        if not (channel and channel.is_ours()):
            if method == "write":
                raise LockLost("the lock was lost before the write")
            channel = _channels.borrow()
        try:
            channel.write_all(pickle.dumps((self._target, method, arguments)))
            result = pickle.load(replies := io.BufferedReader(channel))
        except BaseException as error:
            # Its next reply would answer the wrong question. It unlocks as it sees the end.
            _channels.give_back(channel, is_sound=False)
            if isinstance(error, EOFError | ConnectionError | pickle.UnpicklingError):
                raise OSError(errno.EIO, "the helper process that holds the lock ended") from None
            raise
        replies.detach()
        if method == "lock" or (method == "write" and isinstance(result, Exception)):
            self._channel = channel  # It may hold the lock, until we say to unlock.
        else:
            _channels.give_back(channel, is_sound=True)
        if isinstance(result, Exception):
            raise result
        return result


class _Server(io.RawIOBase):
    """Serves one socket. It reads its own requests, so that it can give up while it waits."""

    def __init__(self, number: int) -> None:
        self._socket = socket.socket(fileno=number)
        self._target: Target | None = None
        self._file: LockedFile
        # What the worker read under the lock, and whether the lock has been given up since.
        self._seen, self._has_lapsed = (0, 0, b""), True
        self.serving: str | None = None
        self.thread = threading.Thread(target=self._serve, daemon=True)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        waiting = select.poll()
        waiting.register(self._socket, select.POLLIN)
        if not self._has_lapsed and not waiting.poll(1000 * PATIENCE_SECONDS):
            self._give_up()
        return self._socket.recv_into(buffer)

    def _serve(self) -> None:
        requests = io.BufferedReader(self)
        with self._socket, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                target, self.serving, arguments = pickle.load(requests)
                if target != self._target:
                    self._target, self._file = target, LockedFile(target)
                try:
                    result = self._answer(*arguments)
                except Exception as error:
                    result = error
                self.serving = None
                self._socket.sendall(pickle.dumps(result))
        if self._target:
            self._give_up()

    def _answer(self, *arguments: Any) -> Any:
        if self.serving == "lock":
            self._has_lapsed = False
            self._seen = (arguments[0], arguments[1], data := self._file.lock(*arguments))
            return data
        if self.serving == "write" and self._has_lapsed:
            self._has_lapsed = False
            if self._file.lock(*self._seen[:2]) != self._seen[2]:
                self._give_up()
                raise LockLost("another worker wrote first")
        return getattr(self._file, self.serving or "")(*arguments)

    def _give_up(self) -> None:
        self._has_lapsed = True
        with suppress(OSError):
            self._file.unlock()


def serve() -> None:
    worker, servers = socket.socket(fileno=0), list[_Server]()
    with suppress(OSError):
        while numbers := socket.recv_fds(worker, 1, 1)[1]:
            servers = [*(each for each in servers if each.thread.is_alive()), _Server(numbers[0])]
            servers[-1].thread.start()
    # Each gives its lock up as it sees the worker's end. One that waits for a lock has none.
    time_up = time.monotonic() + PATIENCE_SECONDS
    for server in servers:
        while server.thread.is_alive() and (server.serving != "lock" or time.monotonic() < time_up):
            server.thread.join(0.05)
