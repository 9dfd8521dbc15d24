"""atune clean"""

import sys

import click
from rich.filesize import decimal

from atune.audit.cleaning import Unneeded, clean, unneeded_checkpoints
from atune.cli.output import journal_file_argument, say, study_option, until_closed, warn
from atune.journal.words import count_of


def _total(found: list[Unneeded]) -> str:
    return f"{count_of(len(found), 'checkpoint')} ({decimal(sum(each.size for each in found))})"


@click.command("clean")
@journal_file_argument
@click.option(
    "--keep",
    type=click.IntRange(1),
    default=1,
    help="Keep the checkpoints of this many best trials. By default, 1.",
)
@click.option("-y", "--yes", is_flag=True, help="Remove them without asking.")
@study_option
def command(journal: str, keep: int, yes: bool, name: str | None) -> None:
    """Delete checkpoints that are no longer needed.

    It lists them and asks before it deletes any. It keeps the checkpoints of unfinished trials and
    of the best trials, and those that another trial starts from. It only deletes files in the
    trials' folders that were reported as checkpoints.
    """
    if not (found := unneeded_checkpoints(journal, name, keep=keep)):
        say("no checkpoint can be removed")
        return
    with until_closed(sys.stdout):
        for each in found:
            say(f"{each.path} (trial {each.number}, step {each.step}, {decimal(each.size)})")
        say(f"{_total(found)} can be removed")
    if yes or (sys.stdin.isatty() and click.confirm("Remove them?", err=True)):
        say(f"removed {_total(clean(journal, name, keep=keep, only=found))}")
    else:
        warn("nothing was removed: give --yes to remove them")
