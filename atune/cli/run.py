"""atune run"""

import logging
from contextlib import nullcontext
from typing import Any

import click

from atune.cli.program_options import program_options, with_metric_names
from atune.cli.study_options import open_study, settings_from, stored_config, study_options
from atune.cli.study_text import print_summary
from atune.cli.values import devices_flag
from atune.cli.warm_start import earlier_trials
from atune.runners.program import Program
from atune.runners.protocol import GRACE_SECONDS
from atune.study.optimizing import plan_for


@click.command("run")
@study_options
@program_options
@click.option(
    "-j", "--jobs", type=int, help="How many trials to run at once. -1 means one for each CPU."
)
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="Start no new trials after this many seconds."
)
@click.option(
    "--time-limit",
    type=float,
    metavar="SECONDS",
    help="Stop and fail a trial that runs longer than this.",
)
@click.option(
    "--grace",
    type=float,
    metavar="SECONDS",
    help=(
        "How long a program has to exit after SIGTERM, before it is killed. By default, "
        f"{GRACE_SECONDS:g}."
    ),
)
@click.option(
    "--devices",
    type=devices_flag,
    metavar="LIST",
    help="Run one program on each of these GPUs: 0,1,2,3, or all, or groups as in 0+1,2+3.",
)
@click.option(
    "--seeds", type=int, metavar="COUNT", help="Run each trial with this many different seeds."
)
@click.option(
    "--warm-start",
    multiple=True,
    metavar="JOURNAL",
    help=(
        "Start by copying the finished trials from this atune or Optuna file. They count toward "
        "--trials."
    ),
)
@click.option(
    "--warm-study",
    metavar="NAME",
    help="The study to copy from, if the --warm-start file has several.",
)
@click.option(
    "--rerun-failed",
    is_flag=True,
    help="Run each failed trial's parameters again, in a new trial on top of the total.",
)
@click.option(
    "-q", "--quiet", is_flag=True, help="Hide the program's output and the line for each trial."
)
@click.argument("program", nargs=-1, required=True, metavar="-- PROGRAM [ARGS]...")
def command(
    journal: str,
    program: tuple[str, ...],
    seeds: int | None,
    rerun_failed: bool,
    quiet: bool,
    **options: Any,
) -> None:
    """Tune any program, by running it once for each trial.

    To add a worker, run the same command again, on this machine or another.

    Each {NAME} in ARGS is replaced by that parameter's value. The other parameters are appended as
    --NAME=VALUE. The environment has ATUNE_TRIAL_NUMBER and ATUNE_SEED.

    Use --metric or --result-file to say where the program's result is. Otherwise the program must
    print it on standard output, as in the first line below. The other lines are optional.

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
    # Checked first, so that a wrong call leaves no file or study behind.
    plan = plan_for(given["n_jobs"], 1, given["devices"], given["time_limit"], given["grace"])
    if result_file := objective.result_file:
        result_file.check_jobs(plan.jobs)
    if (config := stored_config(journal, settings)) is None:
        config = settings.new_config()
        objective.check_objectives(len(config.directions))
    earlier = earlier_trials(config, settings)
    study = open_study(journal, settings, objective.check)
    objective.check_objectives(len(study.directions))
    objective = with_metric_names(objective, study.metric_names)
    logging.getLogger("atune").setLevel(logging.WARNING if quiet else logging.INFO)
    with result_file.reserved(journal) if result_file else nullcontext():
        if earlier:
            study.add_trials(earlier)
        bar = None if quiet else False
        run = study.rerun_failed if rerun_failed else study.optimize
        run(objective, **settings.optimize, show_progress_bar=bar)
    with study.folded() as folded:
        print_summary(*folded)
