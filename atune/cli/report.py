"""atune report"""

import click

from atune.audit.report.page import write_report
from atune.cli.output import journal_argument, study_option, warn
from atune.journal.words import count_of


@click.command("report")
@journal_argument
@click.option(
    "-o", "--output", default="report.html", show_default=True, metavar="OUT", help="The page."
)
@study_option
def command(journal: str, output: str, name: str | None) -> None:
    """Write one offline HTML page: charts, findings, and each trial's history."""
    done = write_report(journal, output, name, partial=True)
    if output != "-":
        warn(f"wrote a report on {count_of(done.trials, 'trial')} to {output}")
    if done.damage:
        warn("the report covers only the sound part of the journal")
        raise done.damage
