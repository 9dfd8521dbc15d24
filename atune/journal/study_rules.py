"""The fold's rules for records about the journal, its workers and its studies."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from atune.journal.attributes import with_attribute
from atune.journal.copies import own_study
from atune.journal.provenance import note_provenance
from atune.journal.records import Record, check_version
from atune.journal.state import JournalState, StudyState, WorkerEntry
from atune.journal.values import decode_distribution, decode_members, decode_value
from atune.model.config import SeedProtocol, StudyConfig
from atune.model.distributions import Distribution, Space
from atune.model.errors import Conflict, NotFound, UsageError

_IF_CARRIED = (
    ". If carried trials made it so, start a new study and give today's range there, as in "
    "add_trials(trials, space={{{!r}: distribution}})"
)


class CarriedKindError(UsageError):
    """A name is asked for as another kind than a study with carried trials has it."""


def live_study(state: JournalState, study_id: int) -> StudyState:
    if not 0 <= study_id < len(state.studies):
        raise NotFound(f"there is no study with id {study_id}")
    found = own_study(state, study_id)
    if found.deleted:
        raise NotFound(f"study {found.config.name!r} was deleted")
    return found


def described(state: JournalState, distribution_id: Any) -> Distribution:
    if type(distribution_id) is not int or not 0 <= distribution_id < len(state.distributions):
        raise Conflict(f"distribution {distribution_id!r:.60} was never described")
    return state.distributions[distribution_id]


def check_kinds(study: StudyState, space: Space) -> None:
    for name, distribution in space.items():
        if (kind := study.kinds.get(name, distribution.kind)) != distribution.kind:
            advice = _IF_CARRIED.format(name) if study.carried else ""
            raise (CarriedKindError if study.carried else UsageError)(
                f"parameter {name!r} is {kind} in study {study.config.name!r} and cannot also be "
                f"{distribution.kind}: give the new one another name{advice}"
            )


def learn_kinds(study: StudyState, space: Space) -> None:
    for name, distribution in space.items():
        if study.kinds.setdefault(name, distribution.kind) != distribution.kind:
            study.mixed_kinds = True
        if getattr(distribution, "growth", None):
            study.has_open_ranges = True


def with_attr(attrs: Mapping[str, Any], record: Record) -> Mapping[str, Any]:
    return with_attribute(attrs, record["key"], decode_value(record["value"]))


def second_header(state: JournalState, record: Record) -> None:
    raise Conflict("only the first line is a header")


def upgrade(state: JournalState, record: Record) -> None:
    check_version(record["reader"], "reader")
    state.writer_version = max(state.writer_version, record["writer"])


def details(state: JournalState, record: Record) -> None:
    decode_members(record["details"])


def worker(state: JournalState, record: Record) -> None:
    _check_next("worker", record["worker"], len(state.workers))
    about = decode_members(record)
    for role in ("sampler", "scheduler"):
        component = about.get(role, {"name": ""})
        if type(component["name"]) is not str or not isinstance(
            component.get("settings", {}), dict
        ):
            raise ValueError(f"its {role} needs a name, and settings that are an object")
    state.workers.append(WorkerEntry(record["worker"], about, record["seq"], record["time"]))
    if record.get("binds") in state.named:
        own_study(state, state.named[record["binds"]].id).binder = record["worker"]


def distribution(state: JournalState, record: Record) -> None:
    _check_next("distribution", record["id"], len(state.distributions))
    parsed = decode_distribution(record)
    state.distributions.append(parsed)
    state.distribution_ids.setdefault(parsed, record["id"])


def study(state: JournalState, record: Record) -> None:
    _check_next("study", record["study"], len(state.studies))
    if record["name"] in state.named:
        raise Conflict(f"a study named {record['name']!r} exists already")
    simple = ("name", "seed", "directions", "metric_names", "resource_unit")
    given = {name: record[name] for name in simple if name in record}
    if "space" in record:
        given["space"] = {name: described(state, ref) for name, ref in record["space"]}
    protocol = record.get("seed_protocol", {})
    known = {
        spec.name: protocol[spec.name] for spec in fields(SeedProtocol) if spec.name in protocol
    }
    config = StudyConfig(**given, seed_protocol=SeedProtocol(**known))
    created = StudyState(record["study"], config, binder=record["worker"])
    learn_kinds(created, config.space or {})
    state.studies.append(created)
    state.named = {**state.named, config.name: created}


def delete_study(state: JournalState, study: StudyState, record: Record) -> None:
    study.deleted = True
    state.named = {name: other for name, other in state.named.items() if other is not study}


def study_attr(state: JournalState, study: StudyState, record: Record) -> None:
    if record.get("system"):
        study.system_attrs = with_attr(study.system_attrs, record)
    else:
        study.user_attrs = with_attr(study.user_attrs, record)


def start(state: JournalState, study: StudyState, record: Record) -> None:
    decode_members(record["budget"])
    if (code := record.get("code")) != study.code:
        study.code, study.code_seqs = code, (*study.code_seqs, record["seq"])


def stop(state: JournalState, study: StudyState, record: Record) -> None:
    if "provenance" in record:
        note_provenance(state, record)


def _check_next(what: str, given: int, expected: int) -> None:
    if given != expected:
        raise Conflict(f"the next {what} is {expected}, not {given}")
