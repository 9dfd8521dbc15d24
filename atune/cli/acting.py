"""atune enqueue, cancel, requeue and set-aside"""

from functools import partial

import click

from atune.audit.acting import Action, cancel, enqueue_for, requeue, set_aside
from atune.cli.output import (
    cited,
    journal_file_argument,
    json_option,
    print_json,
    say,
    study_option,
    warn,
)
from atune.cli.values import assignment, value_among
from atune.journal.state import StudyState
from atune.model.plain import Scalar

_number = click.argument("number", type=click.IntRange(0))


def _values_in(study: StudyState, words: dict[str, str]) -> dict[str, Scalar]:
    """Each word, read in the light of the choices that the study has had under its name."""
    drawn = {id(draw.layout): draw.layout.space for t in study.trials for draw in t.draws}
    spaces = [study.config.space or {}, *drawn.values()]
    values = {}
    for name, word in words.items():
        choices = [each for space in spaces for each in getattr(space.get(name), "choices", ())]
        values[name] = value_among(word, choices)
    return values


def _report(action: Action, as_json: bool, what: str) -> None:
    if as_json:
        print_json(action._asdict())
    else:
        say(f"trial {action.number} of study {action.study} {what}{cited([action.line])}")


def _waits(action: Action) -> str:
    return f"is queued, and needs a worker whose n_trials is above {action.number}"


@click.command("enqueue")
@journal_file_argument
@click.argument("values", nargs=-1, required=True, type=assignment, metavar="NAME=VALUE...")
@click.option(
    "--skip-if-exists", is_flag=True, help="Add nothing if these values were enqueued before."
)
@study_option
@json_option
def enqueue_command(
    journal: str,
    values: tuple[tuple[str, str], ...],
    skip_if_exists: bool,
    name: str | None,
    as_json: bool,
) -> None:
    """Add a trial with these parameter values to the queue.

    A free worker runs it, if its n_trials allows. Write a categorical value as it appears
    among the choices.
    """
    if len(dict(values)) < len(values):
        raise click.UsageError("a name is given twice")
    action = enqueue_for(journal, partial(_values_in, words=dict(values)), name, skip_if_exists)
    _report(action, as_json, _waits(action) if action.line else "has these values already")
    if action.unknown_names:
        warn(f"no trial of this study has had a parameter {', '.join(action.unknown_names)}")


@click.command("cancel")
@journal_file_argument
@_number
@click.option("--reason", help="A reason to store in the journal.")
@study_option
@json_option
def cancel_command(
    journal: str, number: int, reason: str | None, name: str | None, as_json: bool
) -> None:
    """Mark an unfinished trial as failed.

    If the trial is running, its result will be rejected.
    """
    _report(cancel(journal, number, name, reason=reason), as_json, "is cancelled")


@click.command("requeue")
@journal_file_argument
@_number
@study_option
@json_option
def requeue_command(journal: str, number: int, name: str | None, as_json: bool) -> None:
    """Run a trial again.

    A running trial goes back into the queue and keeps its number. A finished trial is copied to a
    new trial with the same parameters.
    """
    action = requeue(journal, number, name)
    _report(action, as_json, _waits(action))


@click.command("set-aside")
@journal_file_argument
@_number
@click.option("--reason", required=True, help="Why its result is invalid.")
@study_option
@json_option
def set_aside_command(
    journal: str, number: int, reason: str, name: str | None, as_json: bool
) -> None:
    """Mark a finished trial's result as invalid.

    Samplers then ignore the trial, and it cannot be the best trial. It stays in the journal.
    """
    _report(set_aside(journal, number, reason, name), as_json, "is set aside")
