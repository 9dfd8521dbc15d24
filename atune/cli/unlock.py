"""atune unlock"""

import click

from atune.cli.output import journal_argument, say
from atune.storage.unlocking import unlock


@click.command("unlock")
@journal_argument
def command(journal: str) -> None:
    """Remove a lock left by a worker that died on another machine.

    Only journals that use a lock file (the soft lock mode) need this. First make sure that the
    worker is dead: if it wakes up later, it can overwrite other workers' results. The lock is never
    removed if its process can be seen running on this machine.
    """
    say(unlock(journal))
