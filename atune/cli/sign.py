"""atune sign"""

import click

from atune.audit.signing import sign
from atune.cli.output import journal_argument, say


@click.command("sign")
@journal_argument
@click.option(
    "--key",
    metavar="FILE",
    help="An SSH key. By default git's user.signingkey, a usual file in ~/.ssh, or an agent's.",
)
def command(journal: str, key: str | None) -> None:
    """Sign the head with your SSH key, and append the signature to the journal.

    `atune verify --signers` checks it. Workers may go on meanwhile; what they add is not signed.
    """
    head = sign(journal, key)
    say(f"signed all up to seq {head.seq}, hash {head.hash}")
