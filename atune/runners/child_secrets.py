"""Secrets that an isolated trial comes by itself, which its worker must know to hide them.

The child notes each in a nameless file before it takes effect. So the note is there before
anything can print the secret, and stays however the child ends.
"""

import os
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

from atune.host.secrets import secrets_among


def note_secrets_in(fd: int) -> None:
    """From now on, in this process and its forks. An audit hook would slow all their code."""
    os.set_inheritable(fd, False)
    file, putenv, popen = os.fstat(fd), os.putenv, subprocess.Popen.__init__

    def note(variables: Mapping[Any, Any]) -> None:
        with suppress(OSError, TypeError):  # The call itself will say what is wrong with it.
            found = secrets_among([(os.fsdecode(k), os.fsdecode(v)) for k, v in variables.items()])
            # A daemon closes every file, and the number may now be another's.
            if found and os.path.samestat(os.fstat(fd), file):
                os.write(fd, b"".join(os.fsencode(secret) + b"\0" for secret in found))

    @wraps(putenv)
    def noting_putenv(name: Any, value: Any, /) -> None:  # `os.environ` calls it.
        note({name: value})
        putenv(name, value)

    @wraps(popen)
    def noting_popen(*arguments: Any, **keywords: Any) -> None:
        note(keywords.get("env") or {})
        popen(*arguments, **keywords)

    os.putenv, subprocess.Popen.__init__ = noting_putenv, noting_popen  # type: ignore[method-assign]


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
