"""atune history"""

import sys
from typing import Literal

import click

from atune.audit.events import show_carried
from atune.audit.histories import AttemptHistory, History, Knowledge, Pruning, history
from atune.cli.output import (
    cited,
    journal_argument,
    json_option,
    print_json,
    say,
    study_option,
    until_closed,
    warn,
)
from atune.cli.values import trial_number
from atune.journal.provenance import show_provenance
from atune.journal.words import (
    shortened,
    show_component,
    show_distribution,
    show_micros,
    show_numbers,
    show_result,
    show_time,
    show_trials,
    show_values,
)


@click.command("history")
@journal_argument
@click.argument("number", type=trial_number)
@study_option
@json_option
def command(journal: str, number: int | Literal["best"], name: str | None, as_json: bool) -> None:
    """Show everything that happened to one trial.

    It shows who ran the trial, which results the sampler had when it chose the parameters, and each
    line of the journal about the trial.

    NUMBER is the trial's number, or "best".
    """
    told = history(journal, number, name, partial=True)
    with until_closed(sys.stdout):
        if as_json:
            events = (vars(event) | {"time": show_time(event.time_micros)} for event in told.events)
            print_json(vars(told) | {"events": events})
        else:
            _print_summary(told)
            say()
            _print_events(told)
    if told.damage:
        warn("only the part of the journal before the damage is shown")
        raise told.damage


def _print_summary(told: History) -> None:
    trial = told.trial
    values, names = trial.objective_value, told.metric_names
    result = f", value {show_result(values, names)}" if values else ""
    say(f"trial {trial.number} of study {told.study}: {trial.state}{result}")
    if trial.error:
        say(f"error: {trial.error}")
    moves = [event.record for event in told.events if event.record["op"] == "transition"]
    if moves and (message := moves[-1].get("message")):
        say(f"the objective said: {message}")
    if told.set_aside is not None:
        say(f"set aside: {told.set_aside}")
    lineage = f", from trial {', from '.join(map(str, told.ancestors))}" if told.ancestors else ""
    lineage += show_carried(told.carried_from or {})
    say(f"origin: {told.origin}{lineage}{cited([told.events[0].line])}")
    if told.seeds:
        say(f"trial.seed: {show_values(told.seeds)}")
    for name, value in trial.params.items():
        drawn_from = shortened(show_distribution(trial.distributions[name]), 200)
        say(f"  {name} = {value!r}  ({drawn_from})")
    for attempt in told.attempts:
        say(_attempt(attempt))
    for line in show_provenance(told.provenance):
        say(line)
    if told.knowledge:
        say(_knowledge(told.knowledge))
    if told.pruning:
        say(_pruning(told.pruning, names) + cited([told.pruning.line]))
    for gap in told.unknown:
        say(f"unknown: {gap}")


def _pruning(pruning: Pruning, names: tuple[str, ...] | None) -> str:
    if pruning.values is None:
        return f"pruned before it reported a value: {pruning.reason}"
    rivals = show_trials(pruning.rivals) if pruning.rivals else "no other trial"
    return (
        f"pruned at step {pruning.step} on {show_result(pruning.values, names)}: "
        f"{pruning.reason}. By then {rivals} had reported at that step"
    )


def _attempt(attempt: AttemptHistory) -> str:
    device = f", device {attempt.device}" if attempt.device else ""
    start = show_time(attempt.started_micros)
    text = f"attempt {attempt.epoch}: {attempt.who}{device}, from {start}, "
    if attempt.ended_micros is None:
        text += "still running"
    else:
        length = show_micros(attempt.ended_micros - attempt.started_micros)
        if attempt.last_heard_micros is not None:
            text += f"last heard from at {show_time(attempt.last_heard_micros)}, "
        text += f"{attempt.outcome} after {length} ({attempt.why})"
    return text + cited([attempt.line, attempt.end_line])


def _knowledge(seen: Knowledge) -> str:
    sampler = show_component(seen.sampler) if seen.sampler else "the sampler"
    lists = {"finished": seen.finished, "still running": seen.running}
    others = {"failed": seen.failed, "set aside": seen.set_aside, "paused": seen.paused}
    lists |= {name: numbers for name, numbers in others.items() if numbers}
    shown = "; ".join(f"{name}: {show_numbers(numbers, 100)}" for name, numbers in lists.items())
    return f"{sampler} saw the study at seq {seen.seq}. Trials {shown}{cited([seen.line])}"


def _print_events(told: History) -> None:
    width, who = max(len(str(event.line or "")) for event in told.events), None
    for event in told.events:
        if event.who != who:
            say(f"by {(who := event.who)}")
        place = f"line {event.line:>{width}}  " if event.line else ""
        say(f"  {place}{show_time(event.time_micros)}  {event.text}")
        if event.record["op"] == "transition" and (traceback := event.record.get("traceback")):
            for line in traceback.rstrip("\n").split("\n"):
                say(f"      | {line}")
