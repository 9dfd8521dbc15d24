"""atune ask"""

import re
import shlex
import sys
from typing import Any

import click

from atune.cli.output import print_json
from atune.cli.study_options import open_study, settings_from, study_options
from atune.model.errors import UsageError
from atune.model.printable import printable
from atune.runners.program_arguments import as_text, variables


@click.command("ask")
@study_options
@click.option("--shell/--json", help="Print shell variables for `eval`, or JSON (the default).")
def command(journal: str, shell: bool, **options: Any) -> None:
    """Start a trial and print its number and parameters.

    The trial counts as running until you end it with `atune tell`. It has no heartbeat, so it is
    not retried if your job dies. If the study has reached a limit or finished its grid, no trial is
    printed and the exit status is 2.
    """

    def check(names: list[str]) -> None:
        if shell and len({*map(_variable, names)}) < len(names):
            raise UsageError("two parameters would have the same shell variable: use --json")

    trial = open_study(journal, settings_from(**options), check).ask(detached=True)
    if shell:
        params = {_variable(name): as_text(value) for name, value in trial.params.items()}
        for name, text in (variables(trial) | params).items():
            shown = printable(text) if sys.stdout.isatty() else text
            sys.stdout.buffer.write(f"{name}={shlex.quote(shown)}\n".encode())
        return
    fields = {name: getattr(trial, name) for name in ("number", "seed", "params", "fidelity")}
    print_json(fields | {"checkpoint": trial.checkpoint and trial.checkpoint._asdict()})


def _variable(name: str) -> str:
    """With a prefix, or a parameter called PATH would change what the shell runs."""
    return "ATUNE_PARAM_" + re.sub("[^A-Za-z0-9]", "_", name)
