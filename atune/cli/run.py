"""atune run"""

import logging
import os
import signal
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import click

from atune.cli.study_options import open_study, settings_from, study_options
from atune.cli.study_text import print_summary
from atune.cli.values import devices_flag
from atune.cli.warm_start import earlier_trials
from atune.runners.program import Program
from atune.runners.program_arguments import STYLES
from atune.runners.protocol import GRACE_SECONDS
from atune.study.optimizing import plan_for

_PROGRAM_OPTIONS = (
    click.option(
        "--style",
        type=click.Choice(list(STYLES)),
        help="Append parameters as --NAME=VALUE (the default), as --NAME VALUE, or as NAME=VALUE.",
    ),
    click.option(
        "--metric",
        multiple=True,
        metavar="REGEX",
        help=r"Find reports and the result in the program's log, as in 'val_loss=(\S+)' or "
        r"'epoch (\d+).*val_loss=(\S+)'. Once for each objective.",
    ),
    click.option(
        "--result-file",
        metavar="PATH",
        help="Read the result from this number or JSON, such as out/{ATUNE_TRIAL_NUMBER}.json.",
    ),
    click.option(
        "--result-key",
        multiple=True,
        metavar="KEY",
        help="Where the result file has the value, such as eval.loss. Once for each objective.",
    ),
)


def program_options(function: Any) -> Any:
    """How a program gets its parameters, and gives its result."""
    for option in reversed(_PROGRAM_OPTIONS):
        function = option(function)
    return function


@click.command("run")
@study_options
@program_options
@click.option("-j", "--jobs", type=int, help="Programs to run at once; -1 is one for each CPU.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Start no trial after this long.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="Fail a run that takes longer.")
@click.option(
    "--grace",
    type=float,
    metavar="SECONDS",
    help=f"From SIGTERM to SIGKILL, for a program that is stopped. By default, {GRACE_SECONDS:g}.",
)
@click.option(
    "--devices",
    type=devices_flag,
    metavar="LIST",
    help="Run one program on each of these GPUs: 0,1,2,3, or all, or groups as in 0+1,2+3.",
)
@click.option("--seeds", type=int, metavar="COUNT", help="Run each trial under this many seeds.")
@click.option(
    "--warm-start",
    multiple=True,
    metavar="JOURNAL",
    help="Carry over the finished trials of this file, atune's or Optuna's. They count toward -n.",
)
@click.option("--warm-study", metavar="NAME", help="The study to carry over, if it holds several.")
@click.option(
    "-q", "--quiet", is_flag=True, help="Show neither the program's output nor each trial."
)
@click.argument("program", nargs=-1, required=True, metavar="-- PROGRAM [ARGS]...")
def command(
    journal: str, program: tuple[str, ...], seeds: int | None, quiet: bool, **options: Any
) -> None:
    """Tune any program. The same command, started elsewhere, adds a worker.

    {NAME} in ARGS is replaced by that parameter, and the others are appended as --NAME=VALUE.
    ATUNE_TRIAL_NUMBER and ATUNE_SEED are in the environment. Without --metric or --result-file,
    the program answers on standard output:

    \b
      atune: value VALUE...
      atune: report STEP VALUE...
      atune: checkpoint STEP VALUE... REFERENCE
      atune: constraints VALUE...
    """
    fan = None if seeds is None else {"width": seeds}
    settings = settings_from(**options, seed_protocol=fan)
    objective = Program(program, echo=not quiet, **settings.program)
    given = settings.optimize
    # Checked first, so that a wrong call leaves no file behind.
    plan = plan_for(given["n_jobs"], 1, given["devices"], given["time_limit"], given["grace"])
    if result_file := objective.result_file:
        result_file.check_jobs(plan.jobs)
    if "directions" in settings.study or not os.path.exists(journal):
        directions = settings.study.get("directions")
        objective.check_objectives(len(directions) if isinstance(directions, list | tuple) else 1)
    earlier = earlier_trials(journal, settings)
    study = open_study(journal, settings, objective.check)
    objective.check_objectives(len(study.directions))
    if result_file:
        named = replace(result_file, metric_names=study.metric_names or ())
        objective = replace(objective, result_file=named)
    logging.getLogger("atune").setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with result_file.reserved(journal) if result_file else nullcontext():
            if earlier:
                study.add_trials(earlier)
            bar = None if quiet else False
            study.optimize(objective, **settings.optimize, show_progress_bar=bar)
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None
    with study.folded() as folded:
        print_summary(*folded)
