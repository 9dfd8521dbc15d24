"""The fold's rules for a trial's parameters: what was drawn, and what was used."""

from array import array
from collections.abc import Sequence
from typing import Any

from atune.journal.entry import Described, Draw, Layout, Note, TrialEntry
from atune.journal.records import Record
from atune.journal.state import JournalState, StudyState
from atune.journal.study_rules import check_kinds, described, learn_kinds
from atune.journal.trial_rules import check_writable
from atune.journal.values import decode_members, decode_value
from atune.model.errors import Conflict

_PLAIN_TYPES: dict[str, type | None] = {"float": float, "int": int, "categorical": None}


def params(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    check_writable(trial, record)
    if "view" in record:
        if not 0 < record["view"] < record["seq"] or trial.view not in (None, record["view"]):
            raise Conflict(f"trial {trial.number} cannot have seen the view at {record['view']}")
        trial.view = record["view"]
    if "params" in record or "distributions" in record:
        add_draw(state, study, trial, record, strict=True)
    if "used" in record:
        add_uses(trial, record["used"])
        date_uses(trial, record["seq"])


def layout_of(
    state: JournalState, study: StudyState, references: dict[str, int], strict: bool
) -> Layout:
    key = (study.id, strict, *references, *references.values())
    layout = state.layouts.get(key)
    if layout is None or {*map(type, references.values())} - {int}:
        space = Described({name: described(state, ref) for name, ref in references.items()})
        space.references = references
        if strict:
            check_kinds(study, space)
        learn_kinds(study, space)
        types = tuple(_PLAIN_TYPES[distribution.kind] for distribution in space.values())
        layout = state.layouts[key] = Layout(space, tuple(space), types)
    return layout


def add_draw(
    state: JournalState, study: StudyState, trial: TrialEntry, record: Record, strict: bool
) -> None:
    references, given = record["distributions"], record["params"]
    layout = layout_of(state, study, references, strict)
    if len(given) != len(references):
        raise ValueError("its params and distributions name different parameters")
    values: Sequence[Any] = tuple(map(given.__getitem__, layout.names))
    if tuple(map(type, values)) != layout.types:
        values = tuple(map(_parameter, values, layout.types))
    elif int not in layout.types:
        values = array("d", values)  # All are floats, and packed they take a quarter of the room.
    note = None
    if strict and "sampler" in record:
        content = decode_members(record.get("note", {}))
        note = Note(
            record["sampler"], content, record.get("fidelity"), record.get("partial", False)
        )
        study.touch(record["seq"], trial.number)
        study.contested_seq = record["seq"]
    trial.draws += (tuple.__new__(Draw, (record["seq"], layout, values, note)),)


def add_uses(trial: TrialEntry, names: list[Any]) -> None:
    if not trial.used and trial.draws and tuple(names) == trial.draws[0].layout.names:
        trial.used = trial.draws[0].layout.names
    elif names:
        for name in names:
            if not any(name in draw.layout.space for draw in reversed(trial.draws)):
                raise Conflict(f"trial {trial.number} has no value for {name!r:.60} to use")
        if len(names) > 1:
            trial.used = tuple(dict.fromkeys((*trial.used, *names)))
        elif names[0] not in trial.used:
            trial.used += (names[0],)


def date_uses(trial: TrialEntry, seq: int) -> None:
    trial.used_seqs += (seq,) * (len(trial.used) - len(trial.used_seqs))


def decode_scalar(value: Any) -> Any:
    decoded = decode_value(value)
    if isinstance(decoded, list | dict):
        raise ValueError("a parameter cannot be a list or an object")
    return decoded


def _parameter(value: Any, plain_type: type | None) -> Any:
    decoded = decode_scalar(value)
    if plain_type is not None and type(decoded) not in (int, float):
        raise ValueError(f"{decoded!r:.60} is not a number")
    return decoded
