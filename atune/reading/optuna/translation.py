"""Optuna's calls as the lines of an atune journal: one commit a call, in the file's order.

The same calls always give the same bytes. Each commit passes through the fold as it is made.
"""

import json
from collections.abc import Callable, Mapping
from datetime import UTC
from hashlib import sha256
from typing import Any

import orjson

from atune.journal.appender import NewJournal
from atune.journal.draft import Draft
from atune.journal.entry import TrialEntry
from atune.journal.header import header_line
from atune.journal.lines import Dumps
from atune.journal.records import Record
from atune.journal.state import StudyState
from atune.model.config import StudyConfig
from atune.model.errors import AtuneError, StorageError, UsageError
from atune.model.states import FAILED, RUNNING
from atune.reading.optuna import writes
from atune.reading.optuna.calls import Call, Op, Reading
from atune.reading.optuna.files import read_optuna
from atune.reading.optuna.ranges import Param
from atune.reading.source import TRANSLATED, Foreign, Source
from atune.storage.memory import MemoryStorage
from atune.storage.protocol import Readable

# The user attributes to give a new study or trial.
SourceFields = Callable[[Call], Mapping[str, Any]]

_TAKEN_AS_UTC = "its times name no zone, and are taken as UTC, in which Optuna 5 writes them"
_UNKNOWN_ZONE = (
    "its times are local to a zone that it does not name, and are read as UTC. "
    "`atune import --timezone ZONE` reads them in another"
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


class _Refused(Exception):
    """Optuna's own reader passes over this line."""


def translated(readable: Readable, name: str) -> Source:
    reading, _ = read_optuna(readable, name, UTC)
    (translation := translation_of(reading, name)).run()
    lines = MemoryStorage(bytes(translation.content)).connect()
    return Source(lines, name, foreign_of(reading, translation), translation)


def translation_of(reading: Reading, name: str) -> "Translation":
    # From the start alone, so that the translation of a file grows as the file does.
    first = [(call.worker, call.content) for call in reading.calls[:1]]
    journal_id = sha256(ascii(first).encode()).hexdigest()[:32]
    return Translation(reading, name, header_line(journal_id, "kernel"), _stable_json)


def foreign_of(reading: Reading, translation: "Translation") -> Foreign:
    is_utc, is_assumed = reading.made_in_utc, reading.assumed_zone
    return Foreign(
        reading.kind,
        translation.lines,
        reading.skipped,
        reading.refused,
        [*reading.limits, *([_TAKEN_AS_UTC] if is_assumed and is_utc else [])],
        [*changes(reading), *([_UNKNOWN_ZONE] if is_assumed and not is_utc else [])],
        sorted(reading.damaged),
    )


def _stable_json(record: Record) -> bytes:
    """These lines are made anew at each reading, so their spelling must never change.

    orjson's does: its releases write 1e16 as `1e16` or as `1e+16`. Python's is that of `repr`.
    """
    return _ENCODER.encode(record).encode()


def changes(reading: Reading) -> list[str]:
    return [f"line {line}: {what}" if line else what for what, line in reading.changed.items()]


class Translation(NewJournal):
    def __init__(
        self, reading: Reading, name: str, header: bytes, dumps: Dumps = orjson.dumps
    ) -> None:
        super().__init__(header, dumps)
        self._reading, self._name = reading, name
        self.lines: dict[int, int] = {}
        self._workers: dict[str | None, int] = {}
        # By Optuna's ids. Those whose creation is lost are missing.
        self._studies: dict[int, StudyState] = {}
        self._trials: dict[int, tuple[StudyState, TrialEntry]] = {}
        # What the first distribution of each study's parameters binds later ones to.
        self._families: dict[tuple[int, str], tuple[Any, ...]] = {}
        self._time = next((call.time for call in reading.calls if call.time), 0)
        self._metric_names = {
            call.target: call.content[writes.METRIC_NAMES]
            for call in reading.calls
            if call.op is Op.STUDY_SYSTEM_ATTR and writes.METRIC_NAMES in call.content
        }

    def run(self, source_fields: SourceFields = lambda call: {}) -> None:
        reading = self._reading
        reading.calls.reverse()
        while reading.calls:
            call = reading.calls.pop()  # So that its memory is free once it is translated.
            try:
                self._translate(call, source_fields)
            except _Refused as refusal:
                reading.refused.append((call.line or 0, str(refusal)))
            except AtuneError as error:
                place = f"line {call.line} of " if call.line else ""
                raise StorageError(f"cannot read {place}{self._name}: {error}") from None
        reading.refused.sort()

    def _translate(self, call: Call, source_fields: SourceFields) -> None:
        if call.op is not Op.STUDY and call.target not in (
            self._studies if call.op <= Op.TRIAL else self._trials
        ):
            why = "lines about a study or trial whose creation is lost are left out"
            self._reading.changed.setdefault(why, call.line)
            return
        if call.time is not None:
            # A trial that is added whole may have run years before.
            whole = isinstance(call.content, writes.Template)
            self._time = max(self._time, call.time) if whole else call.time
        draft, first = Draft(self.state, self._time), self.state.seq + 1
        if call.worker in self._workers:
            draft.worker = self._workers[call.worker]
        else:
            draft.introduce({"name": call.worker} if call.worker else {})
        if call.op is Op.STUDY:
            self._add_study(draft, call, source_fields(call))
        elif call.op is Op.TRIAL:
            self._add_trial(draft, call, source_fields(call))
        elif call.op is Op.DELETE:
            draft.add("delete_study", study=self._studies[call.target].id)
        elif call.op < Op.TRIAL:
            self._set_attrs(draft, self._studies[call.target], None, call)
        else:
            self._change_trial(draft, *self._trials[call.target], call)
        self.append(draft.records, undo=False)
        self._workers[call.worker] = draft.worker
        if call.line:
            self.lines |= dict.fromkeys(range(first, self.state.seq + 1), call.line)
        if call.op is Op.STUDY:
            self._studies[call.created] = self.state.studies[-1]
        elif call.op is Op.TRIAL:
            study = self._studies[call.target]
            self._trials[call.created] = study, study.trials[-1]
            self._note_aside(study.trials[-1].extras.system_attrs, call)
        elif call.op in (Op.PARAM, Op.STATE, Op.REPORT):
            self._note_aside({r["key"]: r["value"] for r in draft.records if "key" in r}, call)

    def _add_study(self, draft: Draft, call: Call, attrs: Mapping[str, Any]) -> None:
        name, directions = call.content
        names = self._metric_names.get(call.created)
        try:
            config = StudyConfig(name, directions=directions, metric_names=names)
        except UsageError as error:
            self._reading.changed.setdefault(f"metric names are not used: {error}", call.line)
            config = StudyConfig(name, directions=directions)
        study = draft.create_study(config)
        for key, value in attrs.items():
            draft.add("study_attr", study=study, key=key, value=value)

    def _add_trial(self, draft: Draft, call: Call, attrs: Mapping[str, Any]) -> None:
        study, template = self._studies[call.target], call.content
        if template is None:
            why = TRANSLATED if call.worker else "its line is lost"
            number = writes.start_trial(draft, study, call.created, why)
            for key, value in attrs.items():
                draft.add("trial_attr", study=study.id, trial=number, epoch=1, key=key, value=value)
            return
        for name, param in template.params.items():
            self._families.setdefault((study.id, name), param.range.family)
        template = template._replace(user_attrs={**template.user_attrs, **attrs})
        writes.add_trial(draft, study, call.created, template)
        reason = template.system_attrs.get("fail_reason")  # Optuna 2 kept one, for a while.
        if template.state is FAILED and isinstance(reason, str):
            draft.records[-1]["error"] = reason

    def _change_trial(self, draft: Draft, study: StudyState, trial: TrialEntry, call: Call) -> None:
        if study.deleted:
            raise _Refused(f"the study of the trial with id {trial.id} was deleted")
        if trial.state.is_finished():
            raise _Refused(f"trial {trial.number} of {study.config.name!r} had finished")
        if call.op is Op.PARAM:
            self._check_family(study, *call.content)
            writes.set_param(draft, study, trial, *call.content)
        elif call.op is Op.REPORT:
            writes.set_report(draft, study, trial, *call.content)
        elif call.op is Op.STATE:
            state, values = call.content
            if state is trial.state is RUNNING:
                raise _Refused(f"trial {trial.number} of {study.config.name!r} was running already")
            writes.set_state(draft, study, trial, state, values, TRANSLATED)
        else:
            self._set_attrs(draft, study, trial, call)

    def _check_family(self, study: StudyState, name: str, param: Param) -> None:
        if self._families.setdefault((study.id, name), param.range.family) != param.range.family:
            raise _Refused(f"parameter {name!r} has another kind, scale or choices than before")

    def _set_attrs(
        self, draft: Draft, study: StudyState, trial: TrialEntry | None, call: Call
    ) -> None:
        system = call.op in (Op.STUDY_SYSTEM_ATTR, Op.TRIAL_SYSTEM_ATTR)
        for key, value in call.content.items():
            writes.set_attr(draft, study, trial, key, value, system)
        if system and trial and writes.fixed_in(call.content):
            why = "values that were fixed after a trial's creation do not bind atune's workers"
            self._reading.changed.setdefault(why, call.line)

    def _note_aside(self, system_attrs: Mapping[str, Any], call: Call) -> None:
        for key, value in system_attrs.items():
            if value is None or not key.startswith(writes.ASIDE):
                continue
            if key.startswith(writes.ASIDE_RANGE):
                what = (
                    f"parameter {key.removeprefix(writes.ASIDE_RANGE)!r} has choices that are "
                    "lists or objects, shown as JSON text, or bounds past 64 bits, shown narrowed"
                )
            else:
                what = (
                    "values or reports that do not fit their trial's state or study are not shown"
                )
            self._reading.changed.setdefault(what, call.line)
