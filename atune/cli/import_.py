"""atune import"""

import click

from atune.cli.output import say, warn
from atune.optuna.importing import import_studies


@click.command("import")
@click.argument("source", type=click.Path(allow_dash=True, readable=False))
@click.option("-o", "--output", required=True, metavar="OUT", help="The new journal.")
@click.option(
    "--timezone",
    metavar="ZONE",
    help="The zone of times that name none, such as Europe/Berlin, UTC or local. By default UTC "
    "in a database made by Optuna 5 or later, and otherwise local.",
)
def command(source: str, output: str, timezone: str | None) -> None:
    """Make a journal that can be resumed of an Optuna or Rustuna file.

    SOURCE is a journal or a SQLite database, perhaps compressed with gzip, or - for standard
    input. It is only read, and OUT must not exist.
    """
    done = import_studies(source, output, timezone=timezone)
    for name, count in done.trials.items():
        say(f"study {name!r}: {count} trial(s)")
    say(f"imported the {done.kind} into {done.path}")
    for name, numbers in done.requeued.items():
        warn(f"{len(numbers)} trial(s) of {name!r} were running, and now wait to be run again")
    if done.timezone and timezone is None:
        warn(f"times that name no zone were taken as {done.timezone}; --timezone sets another")
    for line, why in done.skipped:
        warn(f"skipped line {line}: {why}")
    for change in done.changed:
        warn(change)
