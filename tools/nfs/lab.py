"""The lab from inside its guest: mounts, links, and processes that run on a client."""

import ctypes
import functools
import multiprocessing
import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

VERSIONS = ("3", "4.2")
LEASE_SECONDS = 10
# No wait needs nearly this long. It only turns a hang into a failure.
PATIENCE_SECONDS = 180

_FORK = multiprocessing.get_context("fork")
_LIBC = ctypes.CDLL(None, use_errno=True)


class Broken(Exception):
    """A check did not hold."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Broken(complaint)


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        require(time.monotonic() < deadline, f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(0.1)


def export() -> Path:
    """The shared files as they are on the server's own disk."""
    return Path(os.environ["EXPORT"])


@functools.cache
def mount(client: int, options: str, version: str) -> Path:
    """Where `client` has the share with these options. No two mounts share a cache."""
    point = Path(f"{os.environ['SHARE']}-{version}-{options or 'default'}")
    point.mkdir(exist_ok=True)
    environment = os.environ | {"SHARE": str(point), "VERS": version}
    subprocess.run(["remount", str(client), options], env=environment, check=True)
    return point


def cut(client: int) -> None:
    subprocess.run(["cut", str(client)], check=True)


def restore(client: int) -> None:
    subprocess.run(["restore", str(client)], check=True)


class Process:
    """Runs `program(line, *arguments)` on a client. `line` is a pipe that NFS has no part in.

    It is forked into the client's namespaces: a new interpreter takes seconds to import atune.
    """

    def __init__(
        self, client: int, log: Path, program: Callable[..., object], *arguments: object
    ) -> None:
        self.client, self.name, self._log = client, log.stem, log
        self._line, theirs = _FORK.Pipe()
        log.touch()
        self._process = _FORK.Process(
            target=self._run, args=(theirs, program, arguments), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid
        theirs.close()

    def _run(self, line: Connection, program: Callable[..., object], arguments: Any) -> None:
        log = os.open(self._log, os.O_WRONLY | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        _enter(self.client)
        program(line, *arguments)

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def send(self, order: object) -> None:
        self._line.send(order)

    def receive(self) -> Any:
        require(self._line.poll(PATIENCE_SECONDS), f"{self.name} hangs")
        try:
            return self._line.recv()
        except (EOFError, ConnectionResetError):
            raise Broken(f"{self.name} ended early: {self._last_words()}") from None

    def wait_for_output(self, pattern: str) -> None:
        what = f"{self.name} to say {pattern!r}"
        with suppress(Broken):
            wait_until(
                lambda: re.search(pattern, self.output) or not self._process.is_alive(), what
            )
        complaint = f"waited in vain for {what}; it last said: {self._last_words()}"
        require(re.search(pattern, self.output), complaint)

    def wait(self, patience_seconds: float = PATIENCE_SECONDS) -> int:
        """Its exit status."""
        self._process.join(patience_seconds)
        status = self._process.exitcode
        if status is None:
            raise Broken(f"{self.name} does not end")
        return status

    def succeed(self, patience_seconds: float = PATIENCE_SECONDS) -> None:
        status = self.wait(patience_seconds)
        require(status == 0, f"{self.name} ended with status {status}: {self._last_words()}")

    def kill(self) -> None:
        self._process.kill()
        self._process.join(PATIENCE_SECONDS)

    def _last_words(self) -> str:
        return self.output.strip().rpartition("\n")[2]


def _enter(client: int) -> None:
    """What the lab's `on` does."""
    folder, keeper = os.getcwd(), Path(f"/nfs-lab/ns/{client}").read_text().strip()
    for kind in ("net", "uts", "mnt"):
        with open(f"/proc/{keeper}/ns/{kind}") as namespace:
            if _LIBC.setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), f"cannot enter client {client}")
    os.chdir(folder)
