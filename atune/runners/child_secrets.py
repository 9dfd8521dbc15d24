"""Secrets that an isolated trial comes by itself, which its worker must know to hide them.

The child notes each in a nameless file before it takes effect. So the note is there before
anything can print the secret, and stays however the child ends.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from atune.host.secrets import secrets_among

# The variables that each of Python's audit events hands out.
_VARIABLES: dict[str, Callable[..., Mapping[Any, Any] | None]] = {
    "os.putenv": lambda name, value: {name: value},
    "os.exec": lambda path, arguments, variables: variables,
    "os.posix_spawn": lambda path, arguments, variables: variables,
    "subprocess.Popen": lambda path, arguments, folder, variables: variables,
}


def note_secrets_in(fd: int) -> None:
    """From now on, in this process and its forks."""
    os.set_inheritable(fd, False)
    file = os.fstat(fd)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _VARIABLES:
            return
        with suppress(OSError, TypeError):  # The call itself will say what is wrong with it.
            given = _VARIABLES[event](*arguments) or {}
            found = secrets_among([(os.fsdecode(k), os.fsdecode(v)) for k, v in given.items()])
            # A daemon closes every file, and the number may now be another's.
            if found and os.path.samestat(os.fstat(fd), file):
                os.write(fd, b"".join(os.fsencode(secret) + b"\0" for secret in found))

    sys.addaudithook(hook)


class NotedSecrets:
    """The worker's side, for one fork server."""

    def __init__(self) -> None:
        self.file, self._offset = tempfile.TemporaryFile(), 0  # noqa: SIM115
        # What the server notes as it loads holds for all its children.
        self._of_the_server, self._of_the_trial = set[str](), set[str]()

    def begin_trial(self) -> None:
        self._of_the_server |= self._news()
        self._of_the_trial = set()

    def now(self) -> list[str]:
        self._of_the_trial |= self._news()
        return sorted(self._of_the_server | self._of_the_trial)

    def _news(self) -> set[str]:
        fd = self.file.fileno()
        data = os.pread(fd, os.fstat(fd).st_size - self._offset, self._offset)
        whole, end, _ = data.rpartition(b"\0")
        self._offset += len(whole + end)
        return {*map(os.fsdecode, filter(None, whole.split(b"\0")))}
