"""What the page shows of a journal and of a study. The report and the server both send this."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from atune.analysis.advice import adviser
from atune.analysis.charts import CHARTS
from atune.analysis.charts_parameters import shares
from atune.analysis.charts_table import Floats, Table
from atune.analysis.charts_values import one_curve
from atune.analysis.charts_work import Span, short_name, timeline
from atune.audit.findings import Finding
from atune.journal.state import JournalState, StudyState
from atune.journal.words import Who, shortened, show_component, show_numbers
from atune.model.printable import as_written, readable, rejoined
from atune.reading.replaying import Replay
from atune.reading.study import how_far, why_no_result
from atune.web.diary import Diary

Content = dict[str, Any]

_LONGEST_CELL = 200
_MOST_LINKS = 10
# From here on a float does not hold every integer.
_LONG_INTEGER = 2**53


def without_folder(text: str, path: str) -> str:
    """A page is passed around, and where its maker keeps the journal is not part of the study."""
    for place in (os.path.realpath(path), path):
        text = text.replace(place, os.path.basename(path))
    return readable(rejoined(text))


def journal_content(replayed: Replay, name: str) -> Content:
    damage = replayed.damage
    return {
        "file": readable(name),
        "head": None if replayed.foreign else replayed.head._asdict(),
        "foreign": replayed.foreign and replayed.foreign.kind,
        "damage": damage and without_folder(str(damage), replayed.file or name),
        "workers": [readable(str(Who.of(worker))) for worker in replayed.state.workers],
    }


def study_content(table: Table, diary: Diary) -> Content:
    state, study, spans = table.state, table.study, diary.spans(table.study.id)
    config, about = study.config, state.workers[study.binder].about
    charts = {kind: make(table) for kind, (make, _) in CHARTS.items()}
    best = study.trials[table.front[0]] if table.front else None
    return {
        "title": readable(config.name),
        "seed": None if state.known_seed(study) is None else str(config.seed),
        "components": [
            [_cell(f"{role} {about[role]['name']}"), readable(show_component(about[role]))]
            for role in ("sampler", "scheduler")
            if about.get(role, {}).get("name", "Never") != "Never"
        ],
        "attributes": [
            _cell(f"{key} = {as_written(repr(value), line_breaks=True)}")
            for key, value in study.user_attrs.items()
        ],
        "objectives": list(zip(map(readable, table.objectives), config.directions, strict=True)),
        "count": len(study.trials),
        "counts": [[each.value, count] for each, count in study.counts.items() if count],
        "front": table.front,
        "caveat": how_far(best) if best and best.state.value != "complete" else None,
        "noResult": None if best else _cell(rejoined(why_no_result(study)), 500),
        "work": _work(state, spans),
        "tiers": table.tiers,
        "columns": _columns(table),
        "tags": _tags(table),
        "charts": charts | {"timeline": timeline(table, spans), "trial": one_curve(table)},
    }


def advice_content(state: JournalState, study: StudyState) -> list[Content]:
    """For each objective. It is slow beside the rest."""
    found = map(adviser(state, study), range(len(study.config.directions)))
    return [
        {
            "sentences": [readable(rejoined(sentence)) for sentence in advice.sentences],
            "code": readable(rejoined(advice.next_space_code or "")),
            "chart": shares(advice.importances),
        }
        for advice in found
    ]


def findings_content(findings: Iterable[Finding], study: str | None, path: str) -> list[Content]:
    return [
        {
            "topic": finding.topic,
            "level": finding.level,
            "text": without_folder(finding.text, path),
            "lines": show_numbers(finding.lines, 4) if finding.lines else None,
            "trials": finding.trials[:_MOST_LINKS],
            "more": len(finding.trials[_MOST_LINKS:]),
        }
        for finding in findings
        if finding.study in (None, study)
    ]


def _cell(text: str, most: int = _LONGEST_CELL) -> str:
    return readable(shortened(text, most))


def _work(state: JournalState, spans: Sequence[Span]) -> Content:
    workers = [Who.of(state.workers[worker]) for worker in {span.worker for span in spans}]
    lost = sum(span.outcome == "lost" for span in spans)
    first, last = min((s.start for s in spans), default=0), max((s.end for s in spans), default=0)
    return {
        "attempts": len(spans),
        # Optuna's databases do not say who ran a trial, nor its journals that a worker died.
        "workers": len(workers) if all(who.name or who.host for who in workers) else None,
        "lost": lost if lost or all(who.host for who in workers) else None,
        "elapsed": (last - first) / 1e6,
        "busy": sum(span.heard - span.start for span in spans) / 1e6,
    }


def _tags(table: Table) -> dict[str, Any]:
    """The words that the filter knows, each with its trials. One that names none is still known."""
    excluded, trials = np.array(table.excluded, object), table.study.trials
    is_sound = table.has_result & np.array([not why for why in table.excluded], bool)
    if table.study.constrained_seq is not None:
        is_sound &= np.array([bool(trial.extras.constraints) for trial in trials], bool)
    leading = np.isin(table.numbers, table.front)
    tags = {each.value: table.states == each.value for each in table.study.counts} | {
        "best": leading,
        "front": leading,
        "feasible": is_sound,
        "infeasible": excluded == "infeasible",
        "set-aside": excluded == "set aside",
        "retried": np.array([trial.extras.retries > 0 for trial in trials], bool),
    }
    return {tag: np.flatnonzero(members) for tag, members in tags.items()}


def _columns(table: Table) -> list[Content]:
    """`values` sort and compare. A cell is their label, or its `exact` text, or the number."""
    trials = table.study.trials
    states = [
        ", ".join(filter(None, [trial.state.value, why, _retried(trial.extras.retries)]))
        for trial, why in zip(trials, table.excluded, strict=True)
    ]
    workers = [short_name(Who.of(worker)) for worker in table.state.workers]
    seconds = np.array([trial.duration_seconds() for trial in trials], np.float64)
    own = [
        _numbers("trial", table.numbers, role="number", whole=True),
        _texts("state", states, role="state"),
        *(
            _numbers(name, values, role="objective", exact=_not_numbers(table, values))
            for name, values in zip(table.objectives, table.values, strict=True)
        ),
    ]
    if np.isfinite(table.steps).any():
        own.append(_numbers("at_step", table.steps, role="step", whole=True))
    last = [
        _numbers("duration", seconds, role="seconds"),
        _texts("worker", [workers[trial.worker] for trial in trials]),
        _texts("remark", [t.extras.set_aside or t.extras.error or "" for t in trials]),
    ]
    taken = {column["name"] for column in (*own, *last)}
    for each in table.parameters:
        name = f"params_{each.name}" if each.name in taken else each.name
        column = _numbers(name, each.values, role="parameter", whole=each.whole)
        if each.labels is not None:
            column["labels"] = list(map(_cell, each.labels))
        elif each.whole:
            long = np.flatnonzero(np.abs(each.values) >= _LONG_INTEGER).tolist()
            column["exact"] = {str(n): str(table.used[n][0][each.name]) for n in long}
        own.append(column)
    return own + last


def _retried(retries: int) -> str | None:
    return None if not retries else "retried" if retries == 1 else f"retried {retries} times"


def _not_numbers(table: Table, values: Floats) -> dict[str, str]:
    return dict.fromkeys(map(str, np.flatnonzero(np.isnan(values) & table.has_result)), "NaN")


def _numbers(name: str, values: Any, **more: Any) -> Content:
    return {"name": _cell(name), "values": values, **more}


def _texts(name: str, cells: list[str], **more: Any) -> Content:
    places = {text: place for place, text in enumerate(sorted(set(cells) - {""}))}
    values = np.array([places.get(text, math.nan) for text in cells], np.float64)
    return _numbers(name, values, labels=list(map(_cell, places)), **more)
