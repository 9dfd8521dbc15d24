"""Trials' histories, as the page tells them. Values are given with every digit."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from atune.analysis.charts_values import own_curve
from atune.journal.entry import TrialEntry
from atune.journal.state import StudyState
from atune.journal.words import shortened, show_distribution
from atune.model.distributions import Distribution, Space
from atune.model.printable import as_written, readable
from atune.model.states import COMPLETE
from atune.reading.replaying import Replay
from atune.web.diary import Diary


def stories(
    replayed: Replay, study: StudyState, numbers: Iterable[int], diary: Diary
) -> dict[str, Any]:
    """Most trials share a space, so its names and ranges are given once, in `spaces`."""
    places: dict[int, tuple[int, Space]] = {}
    told = []
    for trial in map(study.trial, numbers):
        params, space = trial.shown_params()
        place, _ = places.setdefault(id(space), (len(places), space))
        story = _story(replayed, study, trial, diary)
        story["space"], story["params"] = place, _exact(map(params.get, sorted(space)))
        told.append(story)
    spaces = [[(readable(n), _range(each[n])) for n in sorted(each)] for _, each in places.values()]
    return {"trials": told, "spaces": spaces}


def _story(replayed: Replay, study: StudyState, trial: TrialEntry, diary: Diary) -> dict[str, Any]:
    key, extras, line = (study.id, trial.number), trial.extras, replayed.line
    events = diary.events.get(key, ())
    facts = []
    if attributes := extras.user_attrs:
        pairs = zip(attributes, _exact(attributes.values()), strict=True)
        facts += [(readable(name), value, "attribute") for name, value in pairs]
    if extras.constraints:
        facts += [(f"constraint {at}", v, "") for at, v in enumerate(_exact(extras.constraints))]
    reasons = [] if trial.state is COMPLETE else [*diary.reasons.get(key, {}).values()]
    if extras.set_aside is not None:
        reasons.append(f"Set aside: {readable(extras.set_aside)}")
    return {
        "values": _exact(trial.objective_value() or ()),
        "error": extras.error and readable(extras.error),
        "traceback": extras.error and next((each[-1] for each in events[::-1] if each[-1]), None),
        "reasons": reasons,
        "parent": extras.parent,
        "replaces": extras.replaces,
        "facts": facts,
        "curve": own_curve(trial),
        "events": [(line(seq), time, who, text, trace) for seq, time, who, text, trace in events],
    }


def _exact(values: Iterable[Any]) -> list[float | str]:
    """A finite float is left for the page to spell, which is far quicker. All else is text."""
    return [
        value
        if type(value) is float and math.isfinite(value)
        else as_written(repr(value), line_breaks=True)
        for value in values
    ]


@lru_cache(1024)
def _range(distribution: Distribution) -> str:
    return readable(shortened(show_distribution(distribution), 200))
