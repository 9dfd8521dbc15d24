"""atune reproduce"""

from dataclasses import replace
from typing import Any

import click

from atune.cli import BROKEN
from atune.cli.output import json_option, print_json, results_apart, say, study_option
from atune.cli.run import program_options
from atune.cli.study_options import settings_from
from atune.cli.values import trial_number
from atune.reading.replaying import replay
from atune.runners.program import Program
from atune.study.scripts import load_objective


@click.command("reproduce")
@click.argument("journal", type=click.Path(readable=False))
@click.argument("number", type=trial_number)
@click.option(
    "--objective",
    metavar="FILE[:NAME]",
    help="A function, as in train.py:objective, or what a script gives to optimize.",
)
@click.option(
    "-c", "--config", metavar="FILE", help="The settings file that the program was run with."
)
@click.option("--switch", multiple=True, metavar="NAME", help="As the program was run with.")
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
    """Run a trial again with its parameters and seed, and compare each report and the result.

    NUMBER is the trial's number, or "best". It runs only what you name here, and writes nothing to
    the journal. With --objective, ARGS are the script's own.
    The exit status is 1 if the runs differ.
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
            if runner.result_file:
                named = replace(runner.result_file, metric_names=study.metric_names or ())
                runner = replace(runner, result_file=named)
            result = study.reproduce(runner, trial.number)
    if as_json:
        first, changes = result.first_difference, [each._asdict() for each in result.changes]
        shown = {"same": result.same, "first_difference": first and first._asdict()}
        print_json(vars(result) | shown | {"changes": changes})
    else:
        for line in result.lines():
            say(line)
    if not result.same:
        raise click.exceptions.Exit(BROKEN)
