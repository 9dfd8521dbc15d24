"""atune sign"""

import click

from atune.audit.signing import sign
from atune.cli.output import journal_argument, say


@click.command("sign")
@journal_argument
@click.option(
    "--key",
    metavar="FILE",
    help=(
        "The SSH key to sign with. By default, git's user.signingkey, then a standard key file in "
        "~/.ssh, then the first key in ssh-agent."
    ),
)
def command(journal: str, key: str | None) -> None:
    """Sign a journal with your SSH key.

    The signature covers everything written so far, and is appended to the journal. Check it with
    `atune verify --signers`. Workers can keep running, but what they add later is not signed.
    """
    head = sign(journal, key)
    say(f"signed everything up to seq {head.seq}, hash {head.hash}")
