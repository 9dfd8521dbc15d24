"""atune reproduce"""

import sys
from typing import Any

import click

from atune.cli import BROKEN
from atune.cli.output import (
    journal_file_argument,
    json_option,
    print_json,
    results_apart,
    say,
    study_option,
    until_closed,
)
from atune.cli.program_options import program_options, with_metric_names
from atune.cli.study_options import settings_from
from atune.cli.values import trial_number
from atune.reading.replaying import replay
from atune.runners.program import Program
from atune.study.scripts import load_objective


@click.command("reproduce")
@journal_file_argument
@click.argument("number", type=trial_number)
@click.option(
    "--objective",
    metavar="FILE[:NAME]",
    help=(
        "The objective function, as in train.py:objective. Without :NAME, the function that the "
        "script passes to optimize."
    ),
)
@click.option(
    "-c", "--config", metavar="FILE", help="The settings file that was given to `atune run`."
)
@click.option(
    "--switch", multiple=True, metavar="NAME", help="A --switch that was given to `atune run`."
)
@program_options
@study_option
@json_option
@click.argument("program", nargs=-1, metavar="[-- [PROGRAM] ARGS...]")
def command(
    journal: str,
    number: int | str,
    objective: str | None,
    program: tuple[str, ...],
    name: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a trial again and check that the results match.

    The trial gets the same parameters and seed. Each intermediate value and the final result are
    compared with the journal, and the exit status is 1 if any differs. The journal is not changed.

    NUMBER is the trial's number, or "best". Name the code to run with --objective or -- PROGRAM: no
    other code is run. With --objective, ARGS are passed to the script.
    """
    if not (objective or program):
        raise click.UsageError("give either --objective FILE[:NAME] or -- PROGRAM")
    study = replay(journal).study(name)
    trial = study.get_trial(number) if isinstance(number, int) else study.best_trial
    with results_apart():
        if objective:
            func = load_objective(objective, program, uses_optuna=study.seed is None)
            result = study.reproduce(func, trial.number)
        else:
            runner = Program(program, **settings_from(**options).program)
            runner.check(trial.params)
            result = study.reproduce(with_metric_names(runner, study.metric_names), trial.number)
    with until_closed(sys.stdout):
        if as_json:
            first, changes = result.first_difference, [each._asdict() for each in result.changes]
            shown = {"same": result.same, "first_difference": first and first._asdict()}
            print_json(vars(result) | shown | {"changes": changes})
        else:
            for line in result.lines():
                say(line)
    if not result.same:
        raise click.exceptions.Exit(BROKEN)
