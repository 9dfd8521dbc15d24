"""The fold's rules for records about one trial."""

from dataclasses import replace
from typing import Any

from atune.journal.entry import Described, Draw, Layout, Note, Report, TrialEntry
from atune.journal.records import Record
from atune.journal.state import JournalState, StudyState
from atune.journal.study_rules import check_kinds, described, learn_kinds, with_attr
from atune.journal.values import decode_floats, decode_members, decode_value
from atune.model.clock import MICROS_RANGE
from atune.model.errors import Conflict
from atune.model.frozen import FrozenDict
from atune.model.states import MOVES, RUNNING, WAITING, TrialState, check_move
from atune.model.trial import Checkpoint, Replicate, Values

RETRY_POLICIES = ("requeue", "replace", "give_up")
MAX_STEP = 2**53

_STATES = {state.value: state for state in TrialState}
_PLAIN_TYPES: dict[str, type | None] = {"float": float, "int": int, "categorical": None}


def create(state: JournalState, study: StudyState, record: Record) -> None:
    extras: dict[str, Any] = {}
    if "parent" in record:
        extras["parent"] = study.trial(record["parent"]).number
    if "replaces" in record:
        replaced = study.trial(record["replaces"])
        extras |= {"replaces": replaced.number, "retries": replaced.extras.retries + 1}
    if "checkpoints" in record:
        extras["inherited"] = tuple(_checkpoint(*pair) for pair in record["checkpoints"])
    if "plan" in record:
        extras["plan"] = decode_members(record["plan"])
    _add(state, study, record, WAITING, extras)


def import_trial(state: JournalState, study: StudyState, record: Record) -> None:
    extras = {
        "error": record.get("error"),
        "constraints": decode_floats(record.get("constraints", [])),
        "user_attrs": decode_members(record.get("user_attrs", {})),
        "system_attrs": decode_members(record.get("system_attrs", {})),
    }
    trial = _add(state, study, record, _STATES[record["state"]], extras)
    trial.started_micros, trial.finished_micros = record.get("started"), record.get("finished")
    if any(record.get(name, 0) not in MICROS_RANGE for name in ("started", "finished")):
        raise ValueError("a time is out of range")
    if trial.started_micros is not None:
        trial.created_micros = trial.started_micros
    trial.epoch = int(trial.state is RUNNING)
    if "values" in record:
        trial.values = _objectives(study, record["values"])
    if "params" in record:
        # Another tuner may have let a name change its kind, and an import loses nothing.
        _draw(state, study, trial, record, strict=False)
    _use(trial, record.get("used", []))
    for step, values in record.get("reports", []):
        reported = Report(record["seq"], _step(step), _objectives(study, values), None, None)
        _add_report(study, trial, reported)
    if trial.state not in MOVES:
        _finish(study, trial, record["seq"])


def transition(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    seq, time, source, target = record["seq"], record["time"], trial.state, _STATES[record["to"]]
    number = trial.number
    if record["from"] != source:
        raise Conflict(f"trial {number} is {source}, not {record['from']:.60}")
    check_move(number, source, target)
    epoch = trial.epoch + 1 if target is RUNNING else trial.epoch if source is RUNNING else None
    if record.get("epoch") != epoch:
        raise Conflict(f"this move of trial {number} needs epoch {epoch}")
    if target is RUNNING:
        trial.epoch, trial.worker = trial.epoch + 1, record["worker"]
        trial.started_micros = trial.heard_micros = time
        trial.unconfirmed = record.get("ahead", False)
    elif source is RUNNING:
        # Whoever declares the owner dead has not heard from it just now.
        by_owner = record["worker"] == trial.worker
        trial.heard_micros = time if by_owner else state.workers[trial.worker].heard_micros
        if "used" in record:
            _use(trial, record["used"])
            trial.unconfirmed = False
    if target is WAITING:
        _rewind(trial, fan=study.config.seed_protocol.width > 1)
    elif target not in MOVES:
        if "values" in record:
            trial.values = _objectives(study, record["values"])
        if "error" in record or "cost" in record:
            trial.extras = replace(
                trial.extras, error=record.get("error"), cost=_cost(trial, record)
            )
        trial.finished_micros = time
        _finish(study, trial, seq)
    trial.state = target
    trial.moves += (seq, target)
    study.reindex(number, source, target)
    study.touched_seqs.append(seq)
    study.touched.append(number)
    study.contested_seq = seq


def params(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    _check_writable(trial, record)
    if "view" in record:
        if not 0 < record["view"] < record["seq"] or trial.view not in (None, record["view"]):
            raise Conflict(f"trial {trial.number} cannot have seen the view at {record['view']}")
        trial.view = record["view"]
    if "params" in record:
        _draw(state, study, trial, record, strict=True)
    if "used" in record:
        _use(trial, record["used"])


def report(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    _check_writable(trial, record)
    index = record.get("replicate")
    if index is not None:
        _check_replicate(study, index)
    step, values = _step(record["step"]), _objectives(study, record["values"])
    _add_report(study, trial, Report(record["seq"], step, values, record.get("checkpoint"), index))
    study.touch(record["seq"], trial.number)


def constraints(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    _check_writable(trial, record)
    trial.extras = replace(trial.extras, constraints=decode_floats(record["values"]))


def replicate(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    _check_writable(trial, record)
    _check_replicate(study, record["index"])
    done = trial.extras.replicates
    if any(earlier.index == record["index"] for earlier in done):
        raise Conflict(f"replicate {record['index']} of trial {trial.number} has ended already")
    ended = Replicate(record["index"], record["seed"], _objectives(study, record["values"]))
    replicates = tuple(sorted((*done, ended)))
    trial.extras = replace(trial.extras, replicates=replicates, cost=_cost(trial, record))


def trial_attr(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    _check_writable(trial, record)
    name = "system_attrs" if record.get("system") else "user_attrs"
    changed: dict[str, Any] = {name: with_attr(getattr(trial.extras, name), record)}
    trial.extras = replace(trial.extras, **changed)


def decision(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    _check_writable(trial, record)
    decode_members(record.get("evidence", {}))
    if not 0 < record["view"] < record["seq"]:
        raise Conflict(f"a decision cannot have seen the view at {record['view']}")
    if record["action"] not in ("prune", "pause"):
        trial.cleared_seq = record["seq"]


def detach(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    _check_writable(trial, record)
    trial.extras = replace(trial.extras, detached_epoch=trial.epoch)


def retry(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    _check_writable(trial, record)
    if record["policy"] not in RETRY_POLICIES:
        raise ValueError(f"its policy must be one of {RETRY_POLICIES}")
    if record["dead"] != trial.worker:
        raise Conflict(f"worker {record['dead']} does not own trial {trial.number}")
    if record["policy"] == "requeue":
        trial.extras = replace(trial.extras, retries=trial.extras.retries + 1)


def late(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    decode_floats(record.get("values", []))
    if record["to"] not in _STATES:
        raise ValueError("its `to` is no state")
    if not 0 < record["epoch"] <= trial.epoch - (trial.state is RUNNING):
        raise Conflict(f"attempt {record['epoch']} of trial {trial.number} has not ended")


def set_aside(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    if trial.state in MOVES:
        raise Conflict(f"trial {trial.number} is {trial.state}: only a finished one is set aside")
    if trial.extras.set_aside is not None:
        raise Conflict(f"trial {trial.number} was set aside already")
    trial.extras = replace(trial.extras, set_aside=record["why"])
    study.set_aside.append((record["seq"], trial.number))
    study.touch(record["seq"], trial.number)
    study.contested_seq = record["seq"]


def _add(
    state: JournalState, study: StudyState, record: Record, start: TrialState, extras: Record
) -> TrialEntry:
    seq, number = record["seq"], record["trial"]
    if number != len(study.trials):
        raise Conflict(f"the next trial is {len(study.trials)}, not {number}")
    if record["id"] < state.next_trial_id:
        raise Conflict(f"trial id {record['id']} is not above every earlier one")
    trial = TrialEntry(record["id"], number, record["worker"], record["time"], (seq, start), start)
    if "fixed" in record:
        extras["fixed"] = FrozenDict({k: _scalar(v) for k, v in record["fixed"].items()})
        if "parent" not in record:
            study.enqueued.append(number)
    if extras:
        trial.extras = replace(trial.extras, **extras)
    state.next_trial_id = trial.id + 1
    study.trials.append(trial)
    study.reindex(number, None, start)
    study.touch(seq, number)
    return trial


def _cost(trial: TrialEntry, record: Record) -> float | None:
    """The trial's cost so far, with what this record adds to it."""
    if "cost" not in record:
        return trial.extras.cost
    if record["cost"] <= 0:
        raise ValueError("its cost must be above 0")
    return float((trial.extras.cost or 0.0) + record["cost"])


def _finish(study: StudyState, trial: TrialEntry, seq: int) -> None:
    trial.progress = None
    study.finished_seqs.append(seq)
    study.finished.append(trial.number)


def _check_writable(trial: TrialEntry, record: Record) -> None:
    """A running trial takes writes from its current attempt alone, a finished one from nobody."""
    if trial.state not in MOVES:
        raise Conflict(f"trial {trial.number} is {trial.state} and can no longer change")
    if record.get("epoch") != (trial.epoch if trial.state is RUNNING else None):
        raise Conflict(f"attempt {record.get('epoch')} does not own trial {trial.number}")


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


def _draw(
    state: JournalState, study: StudyState, trial: TrialEntry, record: Record, strict: bool
) -> None:
    references, given = record["distributions"], record["params"]
    layout = layout_of(state, study, references, strict)
    if len(given) != len(references):
        raise ValueError("its params and distributions name different parameters")
    values = tuple(map(given.__getitem__, layout.names))
    if tuple(map(type, values)) != layout.types:
        values = tuple(map(_parameter, values, layout.types))
    note = None
    if strict and "sampler" in record:
        content = decode_members(record.get("note", {}))
        note = Note(
            record["sampler"], content, record.get("fidelity"), record.get("partial", False)
        )
        study.touch(record["seq"], trial.number)
        study.contested_seq = record["seq"]
    trial.draws += (tuple.__new__(Draw, (record["seq"], layout, values, note)),)


def _use(trial: TrialEntry, names: list[Any]) -> None:
    if not trial.used and trial.draws and tuple(names) == trial.draws[0].layout.names:
        trial.used = trial.draws[0].layout.names
    elif names:
        for name in names:
            if not any(name in draw.layout.space for draw in reversed(trial.draws)):
                raise Conflict(f"trial {trial.number} has no value for {name!r:.60} to use")
        trial.used = tuple(dict.fromkeys((*trial.used, *names)))


def _add_report(study: StudyState, trial: TrialEntry, added: Report) -> None:
    if not isinstance(trial.reports, list):
        trial.reports = list(trial.reports)
    trial.reports.append(added)
    # In a fan the replicates do the work, and the trial's own curve only sums them up.
    if added.replicate is not None or study.config.seed_protocol.width == 1:
        progress = trial.progress or {}
        inherited = trial.inherited(added.replicate)
        work = added.step - progress.get(added.replicate, inherited.step if inherited else 0)
        if work > 0:
            trial.progress = progress | {added.replicate: added.step}
            trial.resource += work
            study.fidelity += work


def _rewind(trial: TrialEntry, fan: bool) -> None:
    """Drop the reports that the next attempt will make again: all since the last checkpoint."""
    if not trial.reports:
        return
    ended = {replicate.index for replicate in trial.extras.replicates}
    saved = {r.replicate: r.seq for r in trial.reports if r.checkpoint is not None}
    kept, keeping = [], False
    for report in trial.reports:
        # A fan's own report shares the fate of the replicate's report just before it.
        if report.replicate is not None or not fan:
            keeping = report.replicate in ended or report.seq <= saved.get(report.replicate, 0)
        if keeping:
            kept.append(report)
    trial.reports = kept
    trial.progress = {r.replicate: r.step for r in sorted(kept, key=lambda r: r.step)}


def _parameter(value: Any, plain_type: type | None) -> Any:
    decoded = _scalar(value)
    if plain_type is not None and type(decoded) not in (int, float):
        raise ValueError(f"{decoded!r:.60} is not a number")
    return decoded


def _scalar(value: Any) -> Any:
    decoded = decode_value(value)
    if isinstance(decoded, list | dict):
        raise ValueError("a parameter cannot be a list or an object")
    return decoded


def _objectives(study: StudyState, values: Any) -> Values:
    plain = type(values) is list and len(values) == 1 and type(values[0]) is float
    decoded = (values[0],) if plain else decode_floats(values)
    if len(decoded) != len(study.config.directions):
        raise Conflict(f"{len(decoded)} values for {len(study.config.directions)} objectives")
    return decoded


def _step(step: Any) -> int:
    if type(step) is not int or not 0 <= step <= MAX_STEP:
        raise ValueError(f"a step must be an integer from 0 to 2**53, not {step!r:.60}")
    return step


def _checkpoint(step: Any, reference: Any) -> Checkpoint:
    if type(reference) is not str:
        raise ValueError("a checkpoint's reference must be a string")
    return Checkpoint(_step(step), reference)


def _check_replicate(study: StudyState, index: int) -> None:
    if not 0 <= index < study.config.seed_protocol.width:
        raise Conflict(f"study {study.config.name!r} has no replicate {index}")
