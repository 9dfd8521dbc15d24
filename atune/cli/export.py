"""atune export"""

import click

from atune.audit.exporting import FORMATS, TABLES, export
from atune.cli.output import journal_argument, study_option, warn
from atune.journal.words import count_of


@click.command("export")
@journal_argument
@click.option(
    "-o",
    "--output",
    default="-",
    metavar="OUT",
    help="The .csv or .parquet file to write. By default, standard output.",
)
@study_option
@click.option(
    "--table",
    type=click.Choice(list(TABLES)),
    default="trials",
    help="Write a row for each trial (the default), or for each point of the learning curves.",
)
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="The format, if the extension of OUT does not give it.",
)
def command(journal: str, output: str, name: str | None, table: str, format: str | None) -> None:
    """Write trials or learning curves as CSV or Parquet."""
    done = export(journal, output, name, table=table, format=format, partial=True)
    if output != "-":
        warn(f"wrote {count_of(done.rows, 'row')} to {output}")
    if done.damage:
        warn("only the part of the journal before the damage was exported")
        raise done.damage
