"""atune import"""

import click

from atune.cli.output import say, warn
from atune.optuna.importing import import_studies


@click.command("import")
@click.argument("source", type=click.Path(allow_dash=True, readable=False))
@click.option("-o", "--output", required=True, metavar="OUT", help="The path of the new journal.")
@click.option(
    "--timezone",
    metavar="ZONE",
    help=(
        "The time zone of timestamps that have none, such as Europe/Berlin, UTC or local. By "
        "default, UTC for a database made by Optuna 5 or later, and otherwise local."
    ),
)
def command(source: str, output: str, timezone: str | None) -> None:
    """Convert an Optuna or Rustuna file to an atune journal.

    You can then continue its studies with atune. SOURCE is a journal file or a SQLite database,
    which may be compressed with gzip, or - for standard input. SOURCE is not changed, and OUT must
    not exist.
    """
    done = import_studies(source, output, timezone=timezone)
    for name, count in done.trials.items():
        say(f"study {name!r}: {count} trial(s)")
    say(f"imported the {done.kind} into {done.path}")
    for name, numbers in done.requeued.items():
        warn(f"{len(numbers)} trial(s) of {name!r} were running, and now wait to be run again")
    if done.timezone and timezone is None:
        warn(
            f"timestamps without a time zone were read as {done.timezone}; --timezone sets another"
        )
    for line, why in done.skipped:
        warn(f"skipped line {line}: {why}")
    for change in done.changed:
        warn(change)
