"""Studies and results as JSON."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, fields
from functools import lru_cache
from typing import Any

from atune.journal.entry import TrialEntry
from atune.journal.ranking import leaders
from atune.journal.recovery import Void
from atune.journal.snapshots import freeze
from atune.journal.state import JournalState, StudyState
from atune.model.distributions import Space, distribution_to_plain
from atune.model.errors import Damage
from atune.model.frozen import by_key
from atune.model.trial import FrozenTrial

_FIELDS = [spec.name for spec in fields(FrozenTrial)]
_SHOWN: dict[type, list[str]] = {Damage: ["case", "line"], Void: ["line", "lines"]}
_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_plain_distribution = lru_cache(maxsize=1024)(distribution_to_plain)


def json_pieces(value: Any) -> Iterator[str]:
    """In ASCII, so that it is inert in a terminal. An iterator is given as a list, lazily."""
    try:
        yield json.dumps(value, allow_nan=False, default=_members)
    except (TypeError, ValueError):
        if isinstance(value, float):
            yield f'"{_NON_FINITE[repr(value)]}"'
            return
        value = value if isinstance(value, Iterable) else _members(value)
        keyed = isinstance(value, dict)
        yield "{" if keyed else "["
        for index, item in enumerate(value):
            yield (", " if index else "") + (f"{json.dumps(item)}: " if keyed else "")
            yield from json_pieces(value[item] if keyed else item)
        yield "}" if keyed else "]"


def _members(value: Any) -> dict[str, Any]:
    """Of one of our own objects. For anything else, `fields` raises TypeError."""
    if isinstance(value, FrozenTrial):
        return _frozen_json(value)
    names = _SHOWN.get(type(value)) or [spec.name for spec in fields(value)]
    return {name: getattr(value, name) for name in names}


def study_json(state: JournalState, study: StudyState, trials: Iterable[TrialEntry]) -> Any:
    config, standings = study.config, leaders(study)
    binder = state.workers[study.binder].about
    has_best = len(config.directions) == 1 and standings and not standings[0].tier.violation
    return {
        "name": config.name,
        "id": study.id,
        "seed": state.known_seed(study),
        "directions": config.directions,
        "metric_names": config.metric_names,
        "space": None if config.space is None else _space_json(config.space),
        "resource_unit": config.resource_unit,
        "seed_protocol": asdict(config.seed_protocol),
        "sampler": binder.get("sampler"),
        "scheduler": binder.get("scheduler"),
        "user_attrs": by_key(study.user_attrs),
        "system_attrs": by_key(study.system_attrs),
        "counts": study.counts,
        "fidelity": study.fidelity,
        "best": standings[0].number if has_best else None,
        "front": sorted(standing.number for standing in standings),
        "trials": (trial_json(state, study, trial) for trial in trials),
    }


def trial_json(state: JournalState, study: StudyState, trial: TrialEntry) -> dict[str, Any]:
    """The 18 fields of a FrozenTrial, and after them whatever else applies to this trial."""
    frozen, extras = freeze(state, study, trial), trial.extras
    result = _frozen_json(frozen)
    more = {
        "unconfirmed": sorted(frozen.params.keys() - set(trial.used)),
        "fixed": by_key(extras.fixed),
        "system_attrs": by_key(extras.system_attrs),
        "cost": extras.cost,
    }
    result |= {key: value for key, value in more.items() if value}
    return result if extras.set_aside is None else result | {"set_aside": extras.set_aside}


def _frozen_json(frozen: FrozenTrial) -> dict[str, Any]:
    result = {name: getattr(frozen, name) for name in _FIELDS}
    result["distributions"] = _space_json(frozen.distributions)
    result["replicates"] = [replicate._asdict() for replicate in frozen.replicates]
    return result


def _space_json(space: Space) -> dict[str, Any]:
    return {name: _plain_distribution(distribution) for name, distribution in space.items()}
