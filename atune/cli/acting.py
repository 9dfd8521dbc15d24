"""atune enqueue, cancel, requeue and set-aside"""

import json
from typing import Any

import click

from atune.audit.acting import Action, cancel, enqueue, requeue, set_aside
from atune.cli.output import cited, json_option, print_json, say, study_option, warn

_journal = click.argument("journal", type=click.Path(readable=False))
_number = click.argument("number", type=click.IntRange(0))


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    spelled = {"True": "true", "False": "false", "None": "null"}.get(value, value)
    for parse in (json.loads, float):  # JSON has no ".5".
        try:
            return name, parse(spelled)
        except (ValueError, RecursionError):
            continue
    return name, value


def _report(action: Action, as_json: bool, what: str) -> None:
    if as_json:
        print_json(action._asdict())
    else:
        say(f"trial {action.number} of study {action.study} {what}{cited([action.line])}")


def _waits(action: Action) -> str:
    return f"waits for a worker whose n_trials is above {action.number}"


@click.command("enqueue")
@_journal
@click.argument("values", nargs=-1, required=True, type=_assignment, metavar="NAME=VALUE...")
@click.option("--skip-if-exists", is_flag=True, help="Not if these values were enqueued before.")
@study_option
@json_option
def enqueue_command(
    journal: str,
    values: tuple[tuple[str, Any], ...],
    skip_if_exists: bool,
    name: str | None,
    as_json: bool,
) -> None:
    """Add a waiting trial with these values. A value that is not JSON or a number is text."""
    if len(dict(values)) < len(values):
        raise click.UsageError("a name is given twice")
    action = enqueue(journal, dict(values), name, skip_if_exists=skip_if_exists)
    _report(action, as_json, _waits(action) if action.line else "has these values already")
    if action.unknown_names:
        warn(f"no trial of this study has had a parameter {', '.join(action.unknown_names)}")


@click.command("cancel")
@_journal
@_number
@click.option("--reason", help="Why, for the record.")
@study_option
@json_option
def cancel_command(
    journal: str, number: int, reason: str | None, name: str | None, as_json: bool
) -> None:
    """Fail a trial that has not finished. If it is running, its result will be refused."""
    _report(cancel(journal, number, name, reason=reason), as_json, "is cancelled")


@click.command("requeue")
@_journal
@_number
@study_option
@json_option
def requeue_command(journal: str, number: int, name: str | None, as_json: bool) -> None:
    """Run a trial again: a running one under its own number, a finished one as a new trial."""
    action = requeue(journal, number, name)
    _report(action, as_json, _waits(action))


@click.command("set-aside")
@_journal
@_number
@click.option("--reason", required=True, help="Why its result is invalid.")
@study_option
@json_option
def set_aside_command(
    journal: str, number: int, reason: str, name: str | None, as_json: bool
) -> None:
    """Mark a finished trial as invalid, so that samplers and the best trial skip it."""
    _report(set_aside(journal, number, reason, name), as_json, "is set aside")
