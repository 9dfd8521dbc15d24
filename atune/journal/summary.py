"""A state as plain JSON, less the old finished trials: what the file beside a journal holds.

It is enough to carry a study on. Anything else is recalled from its history or from the journal.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from atune.journal.copies import own_study
from atune.journal.entry import NO_EXTRAS, Draw, Extras, Note, Report, TrialEntry
from atune.journal.parameter_rules import layout_of
from atune.journal.partial import Partial
from atune.journal.ranking import Leaders, leaders_so_far
from atune.journal.state import LOGS, JournalState, StudyState, WorkerEntry
from atune.journal.values import (
    decode_distribution,
    decode_floats,
    decode_members,
    decode_value,
    encode_distribution,
    encode_floats,
    encode_members,
    encode_value,
)
from atune.model.config import SeedProtocol, StudyConfig
from atune.model.pareto import Standing, Tier
from atune.model.states import TrialState
from atune.model.trial import Checkpoint, Replicate

# How much of each log is kept: more than the known space looks back.
TAIL = 32
_MOST_LEADERS = 1000

# For each field that JSON cannot hold as it stands: how to write it, and how to read it back.
Codecs = Mapping[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]]

_MEMBERS = (encode_members, decode_members)
_FLOATS = (encode_floats, decode_floats)
_EXTRAS: Codecs = dict.fromkeys(["fixed", "plan", "user_attrs", "system_attrs"], _MEMBERS) | {
    "cost": (encode_value, decode_value),
    "constraints": _FLOATS,
    "dropped": (
        lambda rows: [[seq, _write_report(report)] for seq, report in rows],
        lambda rows: tuple((seq, _read_report(row)) for seq, row in rows),
    ),
    "inherited": (
        lambda rows: list(map(list, rows)),
        lambda rows: tuple(map(Checkpoint._make, rows)),
    ),
    "replicates": (
        lambda rows: [[index, seed, encode_floats(values)] for index, seed, values in rows],
        lambda rows: tuple(Replicate(i, seed, decode_floats(values)) for i, seed, values in rows),
    ),
}
_TRIAL: Codecs = {
    "state": (str, TrialState),
    "moves": (list, lambda moves: tuple(m if type(m) is int else TrialState(m) for m in moves)),
    "used": (list, tuple),
    "used_seqs": (list, tuple),
    "values": _FLOATS,
    "progress": (lambda steps: list(steps.items()), dict),
    "reports": (
        lambda rows: list(map(_write_report, rows)),
        lambda rows: list(map(_read_report, rows)) or (),
    ),
    "extras": (
        lambda extras: None if extras is NO_EXTRAS else _write(extras, _EXTRAS),
        lambda extras: Extras(**_read(extras, _EXTRAS)),
    ),
}
_STUDY: Codecs = {
    "user_attrs": _MEMBERS,
    "system_attrs": _MEMBERS,
    "fidelity": (encode_value, decode_value),
    "code_seqs": (list, tuple),
    "set_aside": (list, lambda rows: list(map(tuple, rows))),
    "open": (lambda by: list(by.items()), lambda by: {TrialState(s): n for s, n in by}),
    "counts": (lambda by: list(by.items()), lambda by: {TrialState(s): n for s, n in by}),
}
_WORKER: Codecs = {
    "about": _MEMBERS,
    "provenance": (
        lambda rows: [[since, encode_members(facts)] for since, facts in rows],
        lambda rows: tuple((since, decode_members(facts)) for since, facts in rows),
    ),
}
_CONFIG: Codecs = {
    "space": (
        lambda space: [[name, encode_distribution(each)] for name, each in space.items()],
        lambda space: {name: decode_distribution(each) for name, each in space},
    ),
    "seed_protocol": (lambda protocol: _write(protocol, {}), lambda given: SeedProtocol(**given)),
}


def summarize(state: JournalState) -> dict[str, Any]:
    """It costs nothing for a finished trial, but for the first look at whether it leads."""
    return {
        "numbers": [state.seq, state.writer_version, state.next_trial_id],
        "workers": [_write(worker, _WORKER) for worker in state.workers],
        "distributions": list(map(encode_distribution, state.distributions)),
        "studies": [_write_study(own_study(state, study.id)) for study in state.studies],
    }


def restore(state: JournalState, summary: Mapping[str, Any], recall: Callable[[int], None]) -> None:
    """Bring a new `state` to where `summary` was made. `recall` must `complete` a study, by id."""
    state.seq, state.writer_version, state.next_trial_id = summary["numbers"]
    state.workers = [WorkerEntry(**_read(worker, _WORKER)) for worker in summary["workers"]]
    state.distributions = list(map(decode_distribution, summary["distributions"]))
    for index, distribution in enumerate(state.distributions):
        state.distribution_ids.setdefault(distribution, index)
    state.studies = [_read_study(state, study, recall) for study in summary["studies"]]
    state.named = {study.config.name: study for study in state.studies if not study.deleted}


def complete(study: StudyState, older: StudyState) -> None:
    """Give a restored study what `older` has, which was folded at least up to its summary."""
    for name in ("trials", *LOGS):
        if isinstance(part := getattr(study, name), Partial):
            if isinstance(more := getattr(older, name), Partial):
                part.extend_back(more)
            else:
                setattr(study, name, part.fill(more))


def _write_study(study: StudyState) -> dict[str, Any]:
    written = _write(study, _STUDY, skip=("config", "trials", "caches", *LOGS))
    written["config"] = _write(study.config, _CONFIG)
    written["logs"] = {name: _tail(getattr(study, name)) for name in LOGS}
    at_hand = study.caches.get(Leaders) or not isinstance(study.trials, Partial)
    if at_hand:
        written |= _write_leaders(leaders_so_far(study), len(study.config.signs))
    numbers = {number for _, number in written.get("leaders", ())}
    numbers.update(range(len(study.trials))[-TAIL:], study.finished[-TAIL:], *study.open.values())
    parents = [study.trials[number].extras.parent for number in numbers]
    numbers.update(parent for parent in parents if parent is not None)
    written["trials"] = len(study.trials), [write_trial(study.trials[n]) for n in sorted(numbers)]
    return written


def _write_leaders(leaders: Leaders, objectives: int) -> dict[str, Any]:
    standings, has_all_ties = leaders.standings, leaders.has_all_ties
    if len(standings) > _MOST_LEADERS:
        if objectives > 1:
            return {}
        standings, has_all_ties = standings[:1], False
    rows = [[encode_value([*tier, *losses]), n] for tier, losses, n in standings]
    return {"leaders": rows, "lead": [leaders.since_gain, has_all_ties]}


def _read_study(state: JournalState, written: Any, recall: Callable[[int], None]) -> StudyState:
    config = StudyConfig(**_read(written.pop("config"), _CONFIG))
    logs, (count, trials) = written.pop("logs"), written.pop("trials")
    standings = written.pop("leaders", None)
    lead = () if standings is None else written.pop("lead")
    study = StudyState(config=config, **_read(written, _STUDY))
    entries = {trial["number"]: read_trial(state, study, trial) for trial in trials}
    tail = [entries.pop(number) for number in range(count)[-TAIL:]]
    more = partial(recall, study.id)
    parts = {name: Partial(logs[name][0], logs[name][1], {}, more) for name in LOGS}
    parts["trials"] = Partial(count - len(tail), tail, entries, more)
    for name, part in parts.items():
        setattr(study, name, part)
    if standings is not None:
        rows = [(tuple(decode_value(row)), number) for row, number in standings]
        best = [Standing(Tier(*row[:3]), row[3:], number) for row, number in rows]
        study.caches.put(Leaders(Leaders.basis_of(study), len(study.finished), best, *lead))
    return study


def _write_report(report: Report) -> list[Any]:
    return [*report[:2], encode_floats(report.values), *report[3:]]


def _read_report(row: list[Any]) -> Report:
    return Report._make([*row[:2], decode_floats(row[2]), *row[3:]])


def write_trial(trial: TrialEntry) -> dict[str, Any]:
    draws = [
        [
            seq,
            layout.space.references,
            list(map(encode_value, values)),
            note and [note.sampler, encode_members(note.content), *note[2:]],
        ]
        for seq, layout, values, note in trial.draws
    ]
    return _write(trial, _TRIAL, skip=("draws",)) | {"draws": draws}


def read_trial(state: JournalState, study: StudyState, written: Any) -> TrialEntry:
    draws = tuple(
        Draw(
            seq,
            layout_of(state, study, references, strict=False),
            tuple(map(decode_value, values)),
            note and Note(note[0], decode_members(note[1]), *note[2:]),
        )
        for seq, references, values, note in written.pop("draws")
    )
    trial = TrialEntry(draws=draws, **_read(written, _TRIAL))
    if draws and trial.used == draws[0].layout.names:
        trial.used = draws[0].layout.names  # As the fold does, which makes `params` quick.
    return trial


def _tail(log: Any) -> tuple[int, list[int]]:
    return max(0, len(log) - TAIL), list(log[-TAIL:])


def _write(part: Any, codecs: Codecs, skip: tuple[str, ...] = ()) -> dict[str, Any]:
    """Every field of a dataclass, so that a new one cannot be forgotten. None is left out."""
    values = {f.name: getattr(part, f.name) for f in fields(part) if f.name not in skip}
    written = {
        k: codecs[k][0](v) if k in codecs and v is not None else v for k, v in values.items()
    }
    return {name: value for name, value in written.items() if value is not None}


def _read(written: Mapping[str, Any], codecs: Codecs) -> dict[str, Any]:
    return {name: codecs[name][1](v) if name in codecs else v for name, v in written.items()}
