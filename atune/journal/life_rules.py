"""The fold's rules for how a trial comes to be, and how it moves."""

from dataclasses import replace
from typing import Any

from atune.journal.carried import is_carried
from atune.journal.curve_rules import add_report, rewind
from atune.journal.entry import Report, TrialEntry
from atune.journal.parameter_rules import add_draw, add_uses, date_uses, decode_scalar
from atune.journal.provenance import note_provenance
from atune.journal.records import Record
from atune.journal.state import JournalState, StudyState
from atune.journal.trial_rules import (
    STATES,
    added_cost,
    checked_step,
    objectives_of,
    set_constraints,
)
from atune.journal.values import decode_members
from atune.model.clock import MICROS_RANGE
from atune.model.errors import Conflict
from atune.model.frozen import FrozenDict
from atune.model.states import MOVES, PAUSED, RUNNING, WAITING, TrialState, check_move
from atune.model.trial import Checkpoint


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
        "user_attrs": decode_members(record.get("user_attrs", {})),
        "system_attrs": decode_members(record.get("system_attrs", {})),
    }
    trial = _add(state, study, record, STATES[record["state"]], extras)
    trial.started_micros, trial.finished_micros = record.get("started"), record.get("finished")
    if any(record.get(name, 0) not in MICROS_RANGE for name in ("started", "finished")):
        raise ValueError("a time is out of range")
    if trial.started_micros is not None:
        trial.created_micros = trial.started_micros
    trial.epoch = int(trial.state is RUNNING)
    set_constraints(study, trial, record.get("constraints", []), record["seq"])
    if "values" in record:
        trial.values = objectives_of(study, record["values"])
    if "params" in record or "distributions" in record:
        # Another tuner may have let a name change its kind, and an import loses nothing.
        add_draw(state, study, trial, record, strict=False)
    add_uses(trial, record.get("used", []))
    furthest_step = study.furthest_step
    for step, values in record.get("reports", []):
        reported = Report(
            record["seq"], checked_step(step), objectives_of(study, values), None, None
        )
        add_report(study, trial, reported)
    if is_carried(trial):
        # Its objective may have had more steps than this study's has.
        study.carried, study.furthest_step = study.carried + 1, furthest_step
    if trial.state not in MOVES:
        _finish(study, trial, record["seq"])
    else:
        date_uses(trial, record["seq"])


def transition(state: JournalState, study: StudyState, trial: TrialEntry, record: Record) -> None:
    seq, time, source, target = record["seq"], record["time"], trial.state, STATES[record["to"]]
    number = trial.number
    if STATES.get(record["from"]) is not source:
        raise Conflict(f"trial {number} is {source}, not {record['from']:.60}")
    check_move(number, source, target)
    epoch = trial.epoch + 1 if target is RUNNING else trial.epoch if source is RUNNING else None
    if record.get("epoch") != epoch:
        raise Conflict(f"this move of trial {number} needs epoch {epoch}")
    if "provenance" in record:
        note_provenance(state, record)
    if target is RUNNING:
        trial.epoch, trial.worker = trial.epoch + 1, record["worker"]
        trial.started_micros = trial.heard_micros = time
        trial.unconfirmed, trial.verdict = record.get("ahead", False), None
    elif source is RUNNING:
        # Whoever declares the owner dead has not heard from it just now.
        by_owner = record["worker"] == trial.worker
        trial.heard_micros = time if by_owner else state.workers[trial.worker].heard_micros
        if "used" in record:
            add_uses(trial, record["used"])
            trial.unconfirmed = False
            if target in MOVES:
                date_uses(trial, seq)
    if target is WAITING:
        rewind(trial, seq, fan=study.config.seed_protocol.width > 1)
    elif target is PAUSED:
        study.paused_seqs.append(seq)
        study.paused.append(number)
    elif target not in MOVES:
        if "values" in record:
            trial.values = objectives_of(study, record["values"])
        if "error" in record or "cost" in record:
            trial.extras = replace(
                trial.extras, error=record.get("error"), cost=added_cost(trial, record)
            )
        trial.finished_micros = time
        _finish(study, trial, seq)
    trial.state = target
    trial.moves += (seq, target)
    study.reindex(number, source, target)
    study.touched_seqs.append(seq)
    study.touched.append(number)
    study.contested_seq = seq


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
        extras["fixed"] = FrozenDict({k: decode_scalar(v) for k, v in record["fixed"].items()})
        if "parent" not in record:
            study.enqueued.append(number)
    if extras:
        trial.extras = replace(trial.extras, **extras)
    state.next_trial_id = trial.id + 1
    study.trials.append(trial)
    study.reindex(number, None, start)
    study.touch(seq, number)
    return trial


def _finish(study: StudyState, trial: TrialEntry, seq: int) -> None:
    trial.progress = None
    study.finished_seqs.append(seq)
    study.finished.append(trial.number)


def _checkpoint(step: Any, reference: Any) -> Checkpoint:
    if type(reference) is not str:
        raise ValueError("a checkpoint's reference must be a string")
    return Checkpoint(checked_step(step), reference)
