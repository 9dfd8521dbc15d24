"""Make an atune journal, which can be resumed, of an Optuna or Rustuna file."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from atune.host.identity import describe_process, describe_software
from atune.host.secrets import refuse_secret_choices, refuse_secrets, value_without_secrets
from atune.journal.draft import Draft
from atune.journal.header import header_line
from atune.journal.state import StudyState
from atune.model.clock import SystemClock
from atune.model.errors import NotAJournal, UsageError
from atune.model.plain import storable
from atune.model.states import RUNNING, WAITING
from atune.reading.optuna.calls import Call, Op, Reading
from atune.reading.optuna.files import read_optuna
from atune.reading.optuna.translation import Translation, changes
from atune.reading.optuna.writes import fixed_in
from atune.reading.source import is_optuna
from atune.storage.converting import new_journal_path, save_journal
from atune.storage.creating import lock_mode
from atune.storage.cursor import collector_paused
from atune.storage.sources import open_source

SOURCE = "atune:source"


@dataclass(frozen=True)
class Imported:
    """What an import did. All of it is in the new journal too."""

    path: str
    kind: str
    # Each study's count of trials, and the numbers of those that were running and now wait.
    trials: dict[str, int]
    requeued: dict[str, list[int]]
    # The zone that was assumed for times that name none, if there were any.
    timezone: str | None
    skipped: Sequence[tuple[int, str]]
    changed: Sequence[str]


def import_studies(
    source: str | os.PathLike[str], out: str | os.PathLike[str], *, timezone: str | None = None
) -> Imported:
    """Write every study of an Optuna journal or SQLite database to a new journal, `out`.

    `timezone`, such as "Europe/Berlin", "UTC" or "local", is that of times that name none. By
    default it is UTC in a database made by Optuna 5 or later, and otherwise this machine's.
    """
    zone, path = _zone(timezone), new_journal_path(out)
    if "://" in os.fspath(source):
        raise UsageError(
            "the source is the path of a file, not a URL: for sqlite:///a.db, give a.db"
        )
    with open_source(source) as (readable, name), collector_paused():
        if not is_optuna(readable):
            raise NotAJournal(f"{name} is not a journal or SQLite database of Optuna or Rustuna")
        reading, digest = read_optuna(readable, name, zone, guess_zone=timezone is None)
        assumed = _zone_name(reading.zone) if reading.assumed_zone else None
        details = {"file": storable(name, 4096), "sha256": digest(), "timezone": assumed}
        header = header_line(os.urandom(16).hex(), lock_mode(path))
        reading.calls = list(map(_without_secrets, reading.calls))
        translation = Translation(reading, name, header)
        requeued = _translate(translation, reading, details)
    save_journal(path, translation.content, name)
    counts = {name: len(study.trials) for name, study in translation.state.named.items()}
    return Imported(
        path, reading.kind, counts, requeued, assumed, reading.skipped, changes(reading)
    )


def _without_secrets(call: Call) -> Call:
    """Not for mere reading, where a file's head hash must not depend on the environment."""
    content = call.content
    if call.op in (Op.STUDY_USER_ATTR, Op.TRIAL_USER_ATTR):
        content = value_without_secrets(content)
    elif call.op is Op.PARAM:
        name, param = content
        refuse_secret_choices({name: param.range.distribution})
    elif call.op is Op.TRIAL_SYSTEM_ATTR:
        refuse_secrets(fixed_in(content).values(), "an enqueued value")
    elif call.op is Op.TRIAL and content is not None:
        refuse_secret_choices({name: it.range.distribution for name, it in content.params.items()})
        refuse_secrets(fixed_in(content.system_attrs).values(), "an enqueued value")
        system = {
            key: value_without_secrets(value) if key == "fail_reason" else value
            for key, value in content.system_attrs.items()
        }
        user = value_without_secrets(dict(content.user_attrs))
        content = content._replace(user_attrs=user, system_attrs=system)
    return call._replace(content=content)


def _translate(
    translation: Translation, reading: Reading, details: dict[str, Any]
) -> dict[str, list[int]]:
    state, now = translation.state, SystemClock().now_micros()

    def source_fields(call: Call) -> dict[str, Any]:
        if call.op is Op.STUDY:
            return {SOURCE: {"kind": reading.kind, **details, "study_id": call.created}}
        return {SOURCE: {"trial_id": call.created} | ({"line": call.line} if call.line else {})}

    def ours() -> Draft:
        draft = Draft(state, now)
        draft.worker = len(state.workers) - 1
        return draft

    translation.run(source_fields)
    # The importer writes last, so that the journal's times run forwards.
    draft = Draft(state, now)
    draft.introduce(describe_software() | describe_process())
    draft.add("origin", kind=reading.kind, details=details | {"limits": reading.limits})
    translation.append(draft.records)
    skipped = [
        (f"line {line} of the source is skipped: {why}", line) for line, why in reading.skipped
    ]
    for why, line in [*skipped, *reading.changed.items()]:
        draft = ours()
        draft.add("loss", why=storable(why, 4096), details={"line": line} if line else {})
        translation.append(draft.records)
    requeued = {name: list(s.open[RUNNING]) for name, s in state.named.items() if s.open[RUNNING]}
    for study in state.named.values():
        for number in sorted([*study.open[RUNNING], *study.open[WAITING]]):
            _make_resumable(draft := ours(), study, number)
            translation.append(draft.records)
    return requeued


def _make_resumable(draft: Draft, study: StudyState, number: int) -> None:
    trial = study.trials[number]
    if trial.state is RUNNING:
        why = "it was running when it was imported"
        draft.move(study, number, RUNNING, WAITING, epoch=trial.epoch, why=why)
    if trial.draws:
        # A trial that has seen a view gets no fresh proposal, and so keeps the values it has.
        draft.add("params", study=study.id, trial=number, view=draft.state.seq)


def _zone(name: str | None) -> tzinfo | None:
    try:
        return None if name is None or name == "local" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(
            f"there is no time zone {name!r}: give a name such as Europe/Berlin, UTC or local"
        ) from None


def _zone_name(zone: tzinfo | None) -> str:
    if zone is not None:
        return str(zone)
    return f"local ({'/'.join(dict.fromkeys(time.tzname))}, UTC{-time.timezone / 3600:+g})"
