"""atune redact"""

import shlex

import click

from atune.audit.redacting.redact import redact, show_texts
from atune.cli.output import journal_argument, say, warn
from atune.journal.words import count_of, shortened

_MOST_KEYS = 50


@click.command("redact")
@journal_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The new journal.")
@click.option(
    "--keep-attr",
    "keep_attrs",
    multiple=True,
    metavar="KEY",
    help="Publish this attribute as it is. Of others, only numbers and booleans are kept.",
)
@click.option(
    "--allow-private",
    is_flag=True,
    help="Go on even if a parameter or a setting holds a path, a user, a host or a job id.",
)
def command(journal: str, output: str, keep_attrs: tuple[str, ...], allow_private: bool) -> None:
    """Write a copy to publish, without hosts, users, job ids, paths and tracebacks.

    It verifies, replays and rederives as the journal does, and names the head that it came from.
    OUT must not exist.
    """
    done = redact(journal, output, keep_attrs=keep_attrs, allow_private=allow_private)
    say(f"wrote {done.path}: head {done.head.hash} at seq {done.head.seq}")
    say(f"it names its source: head {done.source_head.hash} at seq {done.source_head.seq}")
    if counts := [count_of(count, kind) for kind, count in done.removed.items()]:
        say(f"removed or replaced: {', '.join(counts)}")
    if keys := [repr(shortened(key, 100)) for key in done.dropped_attrs]:
        more = f" and {len(keys) - _MOST_KEYS} more" if len(keys) > _MOST_KEYS else ""
        say(f"dropped the values of these attributes: {', '.join(keys[:_MOST_KEYS])}{more}")
        say("to publish one, add --keep-attr KEY")
    if done.exposed:
        warn(f"the copy holds {show_texts(done.exposed)}")
    lost = (
        "the source's signatures do not hold for the copy. " if "signature" in done.removed else ""
    )
    say(f"{lost}To sign the copy: atune sign {shlex.quote(output)}")
