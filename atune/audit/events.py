"""What each record about a trial says, in words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from atune.journal.carried import CARRIED
from atune.journal.entry import RESTART
from atune.journal.records import SHAPES, Record
from atune.journal.values import decode_members, decode_value
from atune.journal.words import Who, shortened, show_members, show_result, show_trials, show_values
from atune.model.printable import as_written
from atune.reading.replaying import Replay

# Fields of another trial's record that make it part of this trial's story.
_RELATIONS = {"create": ("parent", "replaces"), "decision": ("prunes",)}
_ABOUT_TRIALS = {
    op: _RELATIONS.get(op, ())
    for op, shape in SHAPES.items()
    if "trial" in shape.required or op == "loss"
}
_WITH_RESULTS = ("import", "transition", "report", "replicate", "late")


@dataclass(frozen=True)
class Event:
    """One line of a trial's history. `record` is the line as written."""

    line: int | None
    time_micros: int
    who: Who
    text: str
    record: Record


def trials_concerned(record: Record) -> list[int]:
    """The trials, in the record's study, whose history it belongs to."""
    if (relations := _ABOUT_TRIALS.get(record["op"])) is None or "study" not in record:
        return []
    numbers = [record["trial"]] if "trial" in record else []
    for name in relations:
        if name in record and record[name] not in numbers:
            numbers.append(record[name])
    return numbers


def is_restart(record: Record) -> bool:
    return record["op"] == "trial_attr" and record["key"] == RESTART and bool(record.get("system"))


def event(replayed: Replay, record: Record, number: int) -> Event:
    """`record`, as the history of trial `number` tells it."""
    text = in_words(record, number, replayed.state.studies[record["study"]].config.metric_names)
    who = Who.of(replayed.state.workers[record["worker"]])
    return Event(replayed.line(record["seq"]), record["time"], who, text, record)


def in_words(record: Record, number: int, metric_names: Sequence[str] | None) -> str:
    if record["trial"] != number:
        return _relation(record, number)
    if metric_names and record["op"] in _WITH_RESULTS and "values" in record:
        record = record | {"values": [show_result(record["values"], metric_names)]}
    return _WORDS[record["op"]](record)


def _relation(record: Record, number: int) -> str:
    other = show_trials([record["trial"]])
    if record["op"] == "decision":
        return f"stopped in favour of {other}: {_decision(record)}"
    return f"replaced by {other}" if record.get("replaces") == number else f"forked into {other}"


def _members(encoded: Mapping[str, Any]) -> str:
    text = show_members(encoded)
    # Only what is written as an object or a list needs decoding, and that is rare.
    return show_members(decode_members(encoded)) if "{" in text or "[" in text else text


def _create(record: Record) -> str:
    parts = [f"created ({record['why']})"]
    if "parent" in record:
        parts.append(f"from trial {record['parent']}")
    if "replaces" in record:
        parts.append(f"in place of trial {record['replaces']}")
    if "checkpoints" in record:
        parts.append(f"at checkpoint {show_values(record['checkpoints'])}")
    if record.get("fixed"):
        parts.append(f"with {_members(record['fixed'])}")
    return " ".join(parts)


def _import(record: Record) -> str:
    result = f" with {show_values(record['values'])}" if "values" in record else ""
    error = f": {record['error']}" if "error" in record else ""
    if isinstance(mark := record.get("system_attrs", {}).get(CARRIED), dict):
        state = "" if record["state"] == "running" else f", {record['state']}"
        return f"carried over{show_carried(mark)}{state}{result}{error}"
    return f"imported as {record['state']}{result}{error}"


def show_carried(mark: Mapping[str, Any]) -> str:
    """As in " from trial 3 of study 'net' in old.jsonl", as far as that is known."""
    forms = {"trial": " from trial {}", "study": " of study {!r}", "file": " in {}"}
    return "".join(form.format(mark[key]) for key, form in forms.items() if key in mark)


def _transition(record: Record) -> str:
    text = f"{record['from']} -> {record['to']} ({record['why']})"
    if record["to"] == "running":
        return f"{text}, attempt {record['epoch']}"
    if "values" in record:
        text += f", value {show_values(record['values'])}"
    said = record.get("error") or record.get("message")
    return f"{text}: {said}" if said else text


def _params(record: Record) -> str:
    if "params" not in record:
        return f"uses {show_values(record.get('used', ()))}"
    given = _members(record["params"]) or "no parameters in advance"
    text = f"{'gets' if 'used' in record else 'is offered'} {given}"
    if "view" in record:
        text += f", based on the study at seq {record['view']}"
    if "fidelity" in record:
        text += f", to be trained to step {record['fidelity']}"
    if isinstance(reason := record.get("note", {}).get("reason"), str):
        return f"{text}, because {reason}"
    return f"{text}; note {record['note']}" if record.get("note") else text


def _report(record: Record) -> str:
    whose = f"replicate {record['replicate']} " if "replicate" in record else ""
    saved = f", checkpoint {record['checkpoint']}" if "checkpoint" in record else ""
    return f"{whose}reports {show_values(record['values'])} at step {record['step']}{saved}"


def _decision(record: Record) -> str:
    evidence = _members(record.get("evidence", {}))
    text = f"the scheduler says {record['action']}: {record['reason']}"
    return f"{text} ({evidence})" if evidence else text


def _attribute(record: Record) -> str:
    if is_restart(record):
        return f"runs again {record['value']}"
    value = as_written(repr(decode_value(record["value"])), line_breaks=True)
    return f"attribute {record['key']} = {shortened(value, 500)}"


def _late(record: Record) -> str:
    result = f" with {show_values(record['values'])}" if "values" in record else ""
    return (
        f"attempt {record['epoch']} ended as {record['to']}{result}, but too late: its result was "
        "refused"
    )


_WORDS: dict[str, Callable[[Record], str]] = {
    "create": _create,
    "import": _import,
    "transition": _transition,
    "params": _params,
    "report": _report,
    "decision": _decision,
    "late": _late,
    "constraints": lambda r: f"constraints {show_values(r['values'])}",
    "replicate": lambda r: (
        f"replicate {r['index']} (seed {r['seed']}) ends with {show_values(r['values'])}"
    ),
    "trial_attr": _attribute,
    "detach": lambda r: "detached: it keeps running without its worker, until `tell` ends it",
    "retry": lambda r: f"worker {r['dead']} is considered dead ({r['why']}): {r['policy']}",
    "set_aside": lambda r: f"set aside as invalid: {r['why']}",
    "loss": lambda r: f"lost: {r['why']}",
}
