"""A trial's history, as the page tells it. Values are given as text, with every digit."""

from functools import lru_cache
from typing import Any

import orjson

from atune.analysis.charts_values import own_curve
from atune.audit.events import in_words
from atune.journal.records import Record
from atune.journal.state import StudyState
from atune.journal.words import shortened, show_distribution
from atune.model.distributions import Distribution
from atune.model.printable import as_written, readable
from atune.reading.replaying import Replay
from atune.web.diary import Diary


def story(replayed: Replay, study: StudyState, number: int, diary: Diary) -> dict[str, Any]:
    trial, names = study.trial(number), study.config.metric_names
    (values, space), extras = trial.shown_params(), trial.extras
    facts = [(readable(name), _exact(values[name]), _range(space[name])) for name in sorted(values)]
    facts += [(readable(k), _exact(value), "attribute") for k, value in extras.user_attrs.items()]
    facts += [(f"constraint {at}", repr(value), "") for at, value in enumerate(extras.constraints)]
    records = list(map(orjson.loads, diary.lines[study.id, number]))
    texts = [readable(in_words(record, number, names)) for record in records]
    reasons = _reasons(records, texts, number) if trial.state.value != "complete" else []
    if extras.set_aside is not None:
        reasons.append(f"Set aside: {readable(extras.set_aside)}")
    tracebacks = [_traceback(record) for record in records]
    return {
        "values": list(map(repr, trial.objective_value() or ())),
        "error": extras.error and readable(extras.error),
        "traceback": extras.error and next(filter(None, reversed(tracebacks)), None),
        "reasons": reasons,
        "parent": extras.parent,
        "replaces": extras.replaces,
        "facts": facts,
        "curve": own_curve(trial),
        "events": [
            (replayed.line(record["seq"]), record["time"] // 1000, record["worker"], text, trace)
            for record, text, trace in zip(records, texts, tracebacks, strict=True)
        ],
    }


def _reasons(records: list[Record], texts: list[str], number: int) -> list[str]:
    """Why its last attempt stopped: what the scheduler decided, and what the objective said."""
    found: dict[str, str] = {}
    for record, text in zip(records, texts, strict=True):
        if record["op"] == "transition" and record["to"] == "running":
            found.clear()
        elif record["op"] == "transition" and "message" in record:
            found["objective"] = f"The objective said: {readable(record['message'])}"
        elif record["op"] == "decision":
            stops = record["trial"] == number and record["action"] in ("prune", "pause")
            if stops or record.get("prunes") == number:
                found["scheduler"] = text[0].upper() + text[1:]
    return list(found.values())


def _traceback(record: Record) -> str | None:
    text = record.get("traceback") if record["op"] == "transition" else None
    return text and readable(text.rstrip("\n"))


def _exact(value: Any) -> str:
    return repr(value) if type(value) is float else as_written(repr(value), line_breaks=True)


@lru_cache(1024)
def _range(distribution: Distribution) -> str:
    return readable(shortened(show_distribution(distribution), 200))
