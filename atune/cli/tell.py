"""atune tell"""

import click

from atune.cli.output import journal_file_argument, json_option, print_json, say, study_option
from atune.model.errors import Conflict, UsageError
from atune.study.opening import load_study


# Or a negative value would be taken for an option.
@click.command("tell", context_settings={"ignore_unknown_options": True})
@journal_file_argument
@click.argument("number", type=click.IntRange(0))
@click.argument("values", nargs=-1, type=float, metavar="[VALUE]...")
@click.option("--pruned", is_flag=True, help="Mark the trial as pruned. Values are then optional.")
@click.option("--failed", "error", metavar="WHY", help="Mark the trial as failed, for this reason.")
@click.option(
    "--constraint",
    type=float,
    multiple=True,
    help="A constraint's value. It is satisfied at 0 or below.",
)
@click.option(
    "--step",
    type=click.IntRange(0),
    help="Report intermediate values for this step, instead of the final result.",
)
@click.option(
    "--checkpoint",
    metavar="REFERENCE",
    help="With --step: the path or name of a checkpoint that the trial can resume from.",
)
@study_option
@json_option
def command(
    journal: str,
    number: int,
    values: tuple[float, ...],
    pruned: bool,
    error: str | None,
    constraint: tuple[float, ...],
    step: int | None,
    checkpoint: str | None,
    name: str | None,
    as_json: bool,
) -> None:
    """Record the result of a trial that `atune ask` started.

    Give one VALUE for each objective. With --step, the values are intermediate and the trial keeps
    running, unless the scheduler prunes or pauses it. The command prints the trial's new state.
    """
    study = load_study(name, journal)
    # Checked first, since a slip at the keyboard must not fail a trial for good.
    if step is None and checkpoint is not None:
        raise UsageError("--checkpoint needs --step")
    if step is not None and (pruned or error is not None):
        raise UsageError("--step takes neither --pruned nor --failed")
    if error is not None:
        if values or pruned:
            raise UsageError("--failed takes neither values nor --pruned")
    elif len(values) != len(study.directions) and (values or not pruned):
        raise UsageError(f"{len(values)} value(s) for {len(study.directions)} objective(s)")
    trial = study._run_of(number).trial()
    if constraint:
        trial.record_constraints(constraint)
    if step is None:
        told = study.tell(trial, values or None, "pruned" if pruned else None, error=error)
    else:
        trial.report(values, step, checkpoint=checkpoint)
        told = (
            study.tell(trial, state="pruned") if trial.should_prune() else study.get_trial(number)
        )
    if told is None:
        raise Conflict(f"trial {number} was ended or taken by another worker first")
    if as_json:
        print_json(told)
    else:
        say(f"trial {number} of study {study.name} is {told.state}")
