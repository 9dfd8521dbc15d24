"""Each trial's history. It is most of a page, so it is packed, and unpacked only when asked for."""

import zlib
from base64 import b64encode
from typing import Any

import orjson

from atune.audit.events import event
from atune.audit.report.diary import Diary
from atune.audit.report.overview import curve_points
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.journal.words import shortened, show_distribution
from atune.model.printable import printable
from atune.reading.replaying import Replay

TRIALS_IN_A_PACK = 100


def story_packs(replayed: Replay, study: StudyState, diary: Diary) -> list[str]:
    packs = []
    for start in range(0, len(study.trials), TRIALS_IN_A_PACK):
        stories = [
            _story(replayed, trial, diary.lines[study.id, trial.number])
            for trial in study.trials[start : start + TRIALS_IN_A_PACK]
        ]
        packs.append(b64encode(zlib.compress(orjson.dumps(stories))).decode())
    return packs


def _story(replayed: Replay, trial: TrialEntry, lines: list[bytes]) -> dict[str, Any]:
    """Values are given as text, with every digit."""
    values, space = trial.params()
    facts = [[name, repr(values[name]), show_distribution(space[name])] for name in sorted(values)]
    facts += [[key, repr(value), "attribute"] for key, value in trial.extras.user_attrs.items()]
    facts += [[f"constraint {i}", repr(v), ""] for i, v in enumerate(trial.extras.constraints)]
    events = [event(replayed, orjson.loads(line), trial.number) for line in lines]
    return {
        "values": list(map(repr, trial.objective_value() or ())),
        "error": _paragraph(trial.extras.error),
        "setAside": _paragraph(trial.extras.set_aside),
        "facts": [
            [printable(n), printable(v), printable(shortened(of, 200))] for n, v, of in facts
        ],
        "curve": curve_points(trial),
        "events": [
            [
                each.line,
                each.time_micros // 1000,
                each.who.id,
                printable(each.text),
                _paragraph(each.record.get("traceback"))
                if each.record["op"] == "transition"
                else None,
            ]
            for each in events
        ],
    }


def _paragraph(text: str | None) -> str | None:
    return text and "\n".join(map(printable, text.rstrip("\n").split("\n")))
