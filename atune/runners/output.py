"""What an isolated trial or a program prints: it is passed on, and kept in the trial's log."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from atune.host.env_files import variables_in_env_files
from atune.host.job import this_job
from atune.host.secrets import secrets_among, without_assigned_secrets, without_secrets
from atune.runners.trial import Trial
from atune.storage.logs import LogWriter, log_name


def hidden_output(
    text: str, command: Sequence[str], also: Iterable[str] = (), is_cut: bool = False
) -> str:
    """What `command` printed, without our secrets or those that it may have read by itself."""
    known = (*also, *secrets_among(variables_in_env_files(command)))
    return without_assigned_secrets(without_secrets(text, known, is_cut))


def log_of(trial: Trial, hide: Callable[[str], str]) -> LogWriter:
    name = log_name(job.rank if (job := this_job()) else 0)
    return LogWriter(lambda: trial.folder / name, f"attempt {trial._facts.epoch}", hide)


def pass_on(fd: int, data: bytes) -> None:
    with suppress(OSError):  # A closed terminal or a full disk is no reason to lose a trial.
        while data:
            data = data[os.write(fd, data) :]
