"""Connections between our own processes. Each side proves that it has the key before any pickle."""

import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import (
    Client,
    Connection,
    Listener,
    answer_challenge,
    deliver_challenge,
)
from typing import Any, NamedTuple

from atune.host.forks import tell_of_forks
from atune.host.threads import Housekeeper

# What a connection raises once its other end has gone, or was never ours.
BROKEN = (OSError, EOFError, AuthenticationError)
_HANDSHAKE_SECONDS = 60.0


class Address(NamedTuple):
    place: str | tuple[str, int]
    key: bytes

    def connect(self) -> Connection:
        _check_user(connection := Client(self.place))
        if not connection.poll(_HANDSHAKE_SECONDS):
            raise TimeoutError
        answer_challenge(connection, self.key)
        deliver_challenge(connection, self.key)
        return connection


class Server:
    """Calls `serve` for each connection, in a thread of its own. Without a `host` it is local."""

    def __init__(self, serve: Callable[[Connection], None], host: str | None = None) -> None:
        # Linux has names that are no files, which a kill cannot leave behind.
        local = f"\0atune-{os.urandom(8).hex()}" if sys.platform == "linux" else None
        self._listener = Listener(local if host is None else (host, 0), backlog=1024)
        place = local if local and host is None else self._listener.address
        self.address = Address(place, os.urandom(32))
        self._serve, self._thread = serve, Housekeeper("server", self._accept)
        self._open: set[Any] = {self._listener}
        tell_of_forks(self)

    def start(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def stop(self) -> None:
        """Take no more connections. Only one more wakes the thread that waits for them."""
        self._open.discard(self._listener)
        with suppress(*BROKEN):
            Client(self.address.place).close()

    def after_fork(self) -> None:
        while self._open:
            self._open.pop().close()

    def _accept(self) -> None:
        with self._listener, suppress(OSError):
            while self._listener in self._open:
                self._open.add(connection := self._listener.accept())
                Housekeeper("connection", self._greet, connection).start()

    def _greet(self, connection: Connection) -> None:
        with closing(connection), suppress(*BROKEN):
            _check_user(connection)
            deliver_challenge(connection, self.address.key)
            answer_challenge(connection, self.address.key)
            self._serve(connection)
        self._open.discard(connection)


@contextmanager
def closing(connection: Connection) -> Iterator[None]:
    """For a connection that a forked child closes too.

    Its own `close` forgets the descriptor's number last. Meanwhile another thread may get that
    number for the user's file and fork, and the child would close that file.
    """
    try:
        yield
    finally:
        if (number := vars(connection).pop("_handle", None)) is not None:
            os.close(number)


def _check_user(connection: Connection) -> None:
    """A local key is in every pickled trial, and so in a saved model that holds a callback."""
    with socket.socket(fileno=os.dup(connection.fileno())) as ours:
        ours.setblocking(True)  # A default timeout would otherwise change the connection too.
        if sys.platform == "linux" and ours.family == socket.AF_UNIX:
            peer = ours.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
            if struct.unpack("iII", peer)[1] not in (os.geteuid(), 0):
                raise AuthenticationError("the other end belongs to another user")
