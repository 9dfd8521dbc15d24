"""atune redact"""

import shlex

import click

from atune.audit.redacting.redact import redact, show_texts
from atune.cli.output import journal_argument, say, warn
from atune.journal.words import count_of, shortened

_MOST_KEYS = 50


@click.command("redact")
@journal_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The path of the new journal.")
@click.option(
    "--keep-attr",
    "keep_attrs",
    multiple=True,
    metavar="KEY",
    help="Keep this attribute's value. Other attributes keep only numbers and booleans.",
)
@click.option(
    "--allow-private",
    is_flag=True,
    help=(
        "Write the copy even if a parameter or setting contains a path, user name, host name or "
        "job id."
    ),
)
def command(journal: str, output: str, keep_attrs: tuple[str, ...], allow_private: bool) -> None:
    """Copy a journal without private details, for publishing.

    The copy leaves out host names, user names, job ids, paths and tracebacks. `atune verify`,
    `atune replay` and `atune audit --rederive` work on it as on the original, and it records the
    original's last hash. OUT must not exist.
    """
    done = redact(journal, output, keep_attrs=keep_attrs, allow_private=allow_private)
    say(f"wrote {done.path}: head {done.head.hash} at seq {done.head.seq}")
    say(f"it records the original's head {done.source_head.hash} at seq {done.source_head.seq}")
    if counts := [count_of(count, kind) for kind, count in done.removed.items()]:
        say(f"removed or replaced: {', '.join(counts)}")
    if keys := [repr(shortened(key, 100)) for key in done.dropped_attrs]:
        more = f" and {len(keys) - _MOST_KEYS} more" if len(keys) > _MOST_KEYS else ""
        say(f"dropped the values of these attributes: {', '.join(keys[:_MOST_KEYS])}{more}")
        say("to publish one, add --keep-attr KEY")
    if done.exposed:
        warn(f"the copy contains {show_texts(done.exposed)}")
    lost = (
        "the original's signatures are not valid for the copy. "
        if "signature" in done.removed
        else ""
    )
    say(f"{lost}To sign the copy: atune sign {shlex.quote(output)}")
