"""atune logs"""

import sys
import time
from pathlib import Path

import click

from atune.cli.output import journal_file_argument, say, study_option, warn
from atune.cli.values import trial_number
from atune.model.states import PAUSED, RUNNING, WAITING
from atune.reading.replaying import replay
from atune.storage.logs import log_name, logs_in, plain_line, read_log
from atune.study.opening import load_study

_POLL_SECONDS = 0.2


class _Printer:
    """Prints what is new in a trial's logs, in whole lines and with no control of the terminal."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._last = folder, folder / log_name()
        # How far each log has been read, and its unfinished line.
        self.read: dict[Path, tuple[int, bytes]] = {}

    def print_news(self, is_last: bool) -> None:
        for path in logs_in(self._folder):
            offset, rest = self.read.get(path, (0, b""))
            for end, data in read_log(path, offset):
                offset = end
                *lines, rest = (rest + data).split(b"\n")
                self._print(path, lines)
            self._print(path, [rest] if is_last and rest else [])
            self.read[path] = offset, rest
        sys.stdout.flush()

    def _print(self, path: Path, lines: list[bytes]) -> None:
        if lines and path != self._last:
            self._last = path
            say(f"==> {path.relative_to(self._folder)} <==")
        for line in lines:
            say(plain_line(line))


@click.command("logs")
@journal_file_argument
@click.argument("number", type=trial_number)
@click.option(
    "-f",
    "--follow",
    "is_following",
    is_flag=True,
    help="Keep printing new output until the trial ends or is paused.",
)
@study_option
def command(journal: str, number: int | str, is_following: bool, name: str | None) -> None:
    """Print a trial's output.

    Output is saved for trials of `atune run`, and for trials that run in their own process, as with
    isolate=True.

    NUMBER is the trial's number, or "best".
    """
    # A handle reads only what is new, and writes nothing until it is asked to.
    study = load_study(name, journal) if is_following else replay(journal).study(name)
    trial = study.get_trial(number) if isinstance(number, int) else study.best_trial
    folder = trial.saved_folder
    printer = _Printer(folder if trial.replicate is None else folder.parent)
    while is_following and (trial := study.get_trial(trial.number)).state in (WAITING, RUNNING):
        printer.print_news(is_last=False)
        time.sleep(_POLL_SECONDS)
    printer.print_news(is_last=True)
    if is_following and trial.state is PAUSED:  # Most paused trials are never resumed.
        warn(f"trial {trial.number} is paused")
    if not printer.read:
        warn(f"trial {trial.number} has no log: it printed nothing, or ran without isolation")
