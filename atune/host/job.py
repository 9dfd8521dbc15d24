"""The ranks of one job, as `torchrun` and its like name them, and how they find each other."""

import json
import logging
import os
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from typing import TYPE_CHECKING, NamedTuple

from atune.model.errors import RankLost, UsageError

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

    from atune.host.sockets import Address

OPT_OUT = "If each rank is meant to run trials of its own, set ATUNE_RANKS=independent"
_STARTED_AGAIN = (
    "this process has LOCAL_RANK and no RANK, as when Lightning's ddp starts a script again, and "
    "would take another trial than the ranks that it trains with. Start the script with torchrun, "
    f"or give Trainer(devices=1) or strategy='ddp_spawn'. {OPT_OUT}"
)
# Ranks may take very different times to load their data.
_NOTICE_SECONDS, _PATIENCE_SECONDS = 20.0, 1800.0
_NOBODY = 65534


class Job(NamedTuple):
    rank: int
    size: int
    # The host of rank 0.
    master: str
    is_on_one_host: bool

    def key(self, study: str) -> str:
        """The same for all ranks of this job, and another for any job that runs beside it."""
        # Jobs on different hosts may each call theirs 127.0.0.1.
        host = socket.gethostname() if self.is_on_one_host else self.master
        names = ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT")
        return sha256(repr([study, host, *map(os.environ.get, names)]).encode()).hexdigest()[:12]


def this_job() -> Job | None:
    """None unless this process is one of several ranks that should share their trials."""
    if (mode := os.environ.get("ATUNE_RANKS") or "together") not in ("together", "independent"):
        raise UsageError(f"ATUNE_RANKS must be together or independent, not {mode!r}")
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    master = os.environ.get("MASTER_ADDR")
    if mode == "independent" or not (master and size.isdecimal()):
        return None
    if not rank.isdecimal():
        if os.environ.get("LOCAL_RANK", "0") != "0":
            raise UsageError(_STARTED_AGAIN)
        return None
    is_local = master.startswith("127.") or master in ("localhost", "::1")
    is_local = is_local or os.environ.get("LOCAL_WORLD_SIZE") == size
    return Job(int(rank), int(size), master, is_local) if int(size) > 1 else None


def fresh_rendezvous() -> tuple[tuple[str, str], ...]:
    """As rank 0: the variables under which one new process on each rank finds the others.

    The store that `torchrun` keeps would give them the addresses of the last trial's processes.
    """
    with socket.create_server(("", 0)) as probe:
        port = probe.getsockname()[1]
    return ("MASTER_PORT", str(port)), ("TORCHELASTIC_USE_AGENT_STORE", "False")


def offer(job: Job, path: str, address: "Address", count_joined: Callable[[], int]) -> None:
    """As rank 0: keep our address in a private file until all the others have joined."""
    place = address.place if isinstance(address.place, str) else address.place[1]
    folder, name = os.path.split(path)
    with tempfile.NamedTemporaryFile("w", dir=folder, prefix=name, delete=False) as file:
        json.dump([place, address.key.hex()], file)
    os.replace(file.name, path)
    try:
        for _ in _tries("the other ranks"):
            if count_joined() == job.size - 1:
                return
    finally:
        with suppress(OSError):
            os.unlink(path)


def meet(job: Job, path: str) -> "tuple[Address, Connection]":
    """As another rank. A file that an earlier job left leads nowhere, and is soon replaced."""
    from atune.host.sockets import BROKEN, Address

    for _ in _tries("rank 0"):
        with suppress(*BROKEN, ValueError):
            os.close(os.open(os.path.dirname(path), os.O_RDONLY))  # NFS forgets what it cached.
            with open(path) as file:
                status = os.fstat(file.fileno())
                place, key = json.load(file)
            # Whoever made the file is trusted with pickles. NFS shows root's files as nobody's.
            if status.st_uid == os.geteuid() or (os.geteuid(), status.st_uid) == (0, _NOBODY):
                place = place if isinstance(place, str) else (job.master, place)
                return (address := Address(place, bytes.fromhex(key))), address.connect()
    raise AssertionError


def _tries(whom: str) -> Iterator[None]:
    start, told = time.monotonic(), False
    advice = f"Every rank must call optimize, on a journal that all of them see. {OPT_OUT}"
    while (waited := time.monotonic() - start) < _PATIENCE_SECONDS:
        yield
        if waited > _NOTICE_SECONDS and not told:
            told = True
            logging.getLogger("atune").warning("waiting for %s. %s", whom, advice)
        time.sleep(min(0.01 + waited / 20, 0.5))
    raise RankLost(f"{whom} did not join within {_PATIENCE_SECONDS:g} s. {advice}")
