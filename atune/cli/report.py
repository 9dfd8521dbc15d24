"""atune report"""

import click

from atune.cli.output import study_option, warn
from atune.journal.words import count_of


@click.command("report")
@click.argument(
    "journals",
    metavar="JOURNAL...",
    nargs=-1,
    required=True,
    type=click.Path(allow_dash=True, readable=False),
)
@click.option(
    "-o",
    "--output",
    default="report.html",
    show_default=True,
    metavar="OUT",
    help="The file to write.",
)
@study_option
def command(journals: tuple[str, ...], output: str, name: str | None) -> None:
    """Write a report as one HTML file that works offline.

    The report has charts, advice, audit findings and each trial's history. With several journals,
    it also compares their studies' progress in one chart.
    """
    from atune.web.report import write_report  # Or `atune --help` would load it all.

    done = write_report(journals, output, name, partial=True)
    if output != "-":
        warn(f"wrote a report on {count_of(done.trials, 'trial')} to {output}")
    if done.damage:
        warn("the report covers only the part of the journal before the damage")
        raise done.damage
