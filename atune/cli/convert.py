"""atune convert"""

import click

from atune.audit.verifying import verify
from atune.cli.output import journal_argument, say, warn
from atune.journal.header import LOCK_MODES
from atune.storage.converting import convert


@click.command("convert")
@journal_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The path of the new journal.")
@click.option(
    "--lock",
    type=click.Choice(LOCK_MODES),
    help=(
        "How workers lock the copy: with the operating system's file locks (kernel), or with a "
        "lock file (soft)."
    ),
)
def command(journal: str, output: str, lock: str | None) -> None:
    """Copy a journal to or from SQLite, or change its lock mode.

    OUT must not exist. It is a SQLite database if its name ends in .db, .sqlite or .sqlite3. The
    copy has the same lines and hashes as the original. If --lock changes the mode, the data stay
    the same but all hashes change, so a signed journal must be signed again.
    """
    done = convert(journal, output, lock)
    say(f"wrote {done.path}: head {done.head.hash.decode()} at seq {done.head.seq}")
    if lock and any(each.status == "mismatch" for each in verify(done.path).signatures):
        warn("the hashes changed, so the copy's signatures are not valid: sign it again")
    if done.torn:
        warn(f"left out an incomplete write of {done.torn.size} bytes at line {done.torn.line}")
