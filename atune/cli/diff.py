"""atune diff"""

import click

from atune.audit.comparing import diff
from atune.cli.output import cited, json_option, print_json, say, study_option

_JOURNAL = click.Path(allow_dash=True, readable=False)


@click.command("diff")
@click.argument("a", type=_JOURNAL)
@click.argument("b", type=_JOURNAL)
@study_option
@click.option(
    "--study-b", metavar="NAME", help="The study's name in B, if it differs from that in A."
)
@json_option
def command(a: str, b: str, name: str | None, study_b: str | None, as_json: bool) -> None:
    """Show the first trial at which two runs diverge, and why.

    A and B are journals. The exit status is 0 whether or not the runs differ.
    """
    found = diff(a, b, name, study_b)
    if as_json:
        print_json({"same": found is None, "difference": found})
    elif found is None:
        say("the runs are the same: each trial has the same parameters, state and result")
    else:
        say(f"the runs diverge at trial {found.number}")
        say(f"  A: {found.a}{cited([found.line_a])}")
        say(f"  B: {found.b}{cited([found.line_b])}")
        say(f"cause: {found.cause}: {found.why}")
