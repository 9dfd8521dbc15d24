"""What the charts and the table need of a study, as columns by trial number."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from atune.journal.entry import TrialEntry
from atune.journal.ranking import feasible_leaders, is_unmeasured, ranked_values, standing
from atune.journal.state import JournalState, StudyState
from atune.journal.words import shortened, show_component
from atune.model.distributions import CategoricalDistribution, Distribution
from atune.model.pareto import Standing, violation
from atune.model.printable import printable
from atune.model.states import COMPLETE
from atune.reading.study import how_far, why_no_result

T = TypeVar("T")

_MOST_PARAMETERS = 40
_MOST_CURVES = 600
_BEST_CURVES = 100
_MOST_POINTS = 200
_LONGEST_CELL = 200
# From here on the page shows a float with an exponent.
_LONG_INTEGER = 10**9


def overview(state: JournalState, study: StudyState) -> dict[str, Any]:
    config, trials, about = study.config, study.trials, state.workers[study.binder].about
    results = [ranked_values(trial) for trial in trials]
    standings = [each for trial in trials if (each := standing(study, trial))]
    leading = feasible_leaders(study)
    front = [each.number for each in leading]
    places = {tier: place for place, tier in enumerate(sorted({each.tier for each in standings}))}
    tiers = {each.number: places[each.tier] for each in standings}
    return {
        "name": config.name,
        "title": printable(config.name),
        "seed": None if state.known_seed(study) is None else str(config.seed),
        "unit": printable(config.resource_unit),
        "components": [
            [_cell(f"{role} {about[role]['name']}"), show_component(about[role])]
            for role in ("sampler", "scheduler")
            if about.get(role, {}).get("name", "Never") != "Never"
        ],
        "attributes": [_cell(f"{key} = {value!r}") for key, value in study.user_attrs.items()],
        "objectives": [
            {
                "name": printable(label),
                "direction": config.directions[index],
                "values": [for_chart(row[index]) if row else None for row in results],
            }
            for index, label in enumerate(config.value_labels)
        ],
        "states": [trial.state.value for trial in trials],
        "excluded": [_why_excluded(study, trial) for trial in trials],
        "remarks": [_cell(trial.extras.set_aside or trial.extras.error or "") for trial in trials],
        "workers": [trial.worker for trial in trials],
        "seconds": [trial.duration_seconds() for trial in trials],
        "parents": [t.extras.parent if t.extras.replaces is None else None for t in trials],
        "replaces": [trial.extras.replaces for trial in trials],
        "front": front,
        # Values compare only within a tier, and 0 is that of the front.
        "tiers": [tiers.get(trial.number, len(places)) for trial in trials],
        "caveat": how_far(trials[front[0]]) if front and leading[0].tier.incomplete else None,
        "noResult": None if front else _cell(why_no_result(study), 500),
        **_parameters(trials),
        **_curves(study, standings, front),
    }


def for_chart(number: float) -> float | str:
    """As text where JSON lacks the number, or JavaScript would round an integer."""
    if isinstance(number, int) and abs(number) >= _LONG_INTEGER:
        return str(number)
    if math.isfinite(number):
        return number
    return "Infinity" if number > 0 else "-Infinity" if number < 0 else "NaN"


def curve_points(trial: TrialEntry) -> list[list[float | str]]:
    """The step, then the values, of an even choice of the reports."""
    points = _evenly(sorted(trial.curve().items()), _MOST_POINTS)
    return [[step, *map(for_chart, values)] for step, values in points]


def _evenly(items: Sequence[T], most: int) -> Sequence[T]:
    if len(items) <= most:
        return items
    return [items[index * (len(items) - 1) // (most - 1)] for index in range(most)]


def _cell(text: str, most: int = _LONGEST_CELL) -> str:
    return printable(shortened(text, most))


def _why_excluded(study: StudyState, trial: TrialEntry) -> str | None:
    if trial.extras.set_aside is not None:
        return "set aside"
    if trial.state is COMPLETE and is_unmeasured(study, trial):
        return "no constraints recorded"
    return "infeasible" if violation(trial.extras.constraints) else None


def _parameters(trials: Sequence[TrialEntry]) -> dict[str, Any]:
    used = [trial.params() for trial in trials]
    uses = Counter(name for values, _ in used for name in values)
    columns = [
        _parameter(
            name,
            {number: values[name] for number, (values, _) in enumerate(used) if name in values},
            {space[name] for _, space in used if name in space},
            len(trials),
        )
        for name in sorted(name for name, _ in uses.most_common(_MOST_PARAMETERS))
    ]
    return {"parameters": columns, "parameterCount": len(uses)}


def _parameter(
    name: str, values: dict[int, Any], distributions: set[Distribution], count: int
) -> dict[str, Any]:
    """A choice is given as its place among the `labels`."""
    ranges = [each for each in distributions if not isinstance(each, CategoricalDistribution)]
    column: dict[str, Any] = {"name": _cell(name)}
    if len(ranges) == len(distributions):
        cells = {number: for_chart(value) for number, value in values.items()}
        column["log"] = all(each.log for each in ranges)
        column["whole"] = all(each.kind == "int" for each in ranges)
    else:
        choices = sorted({repr(value): value for value in values.values()}.values(), key=_order)
        places = {repr(choice): place for place, choice in enumerate(choices)}
        cells = {number: places[repr(value)] for number, value in values.items()}
        ambiguous = len(set(map(str, choices))) < len(choices)
        column["labels"] = [_cell(repr(each) if ambiguous else str(each)) for each in choices]
    return column | {"values": [cells.get(number) for number in range(count)]}


def _order(choice: Any) -> tuple[int, float, str]:
    is_number = type(choice) is int or (type(choice) is float and not math.isnan(choice))
    return (0, choice, "") if is_number else (1, 0, str(choice))


def _curves(study: StudyState, standings: list[Standing], front: list[int]) -> dict[str, Any]:
    numbers = [trial.number for trial in study.trials if trial.last_report()]
    chosen = set(numbers)
    if len(numbers) > _MOST_CURVES:
        ranked = dict.fromkeys([*front, *(each.number for each in sorted(standings))])
        best = {*[number for number in ranked if number in chosen][:_BEST_CURVES]}
        others = [number for number in numbers if number not in best]
        chosen = best | {*_evenly(others, _MOST_CURVES - len(best))}
    trials = [study.trials[number] for number in sorted(chosen)]
    thinned = []
    if len(chosen) < len(numbers):
        thinned.append(
            f"Drawn are {len(chosen)} of {len(numbers):,} curves: the best trials' and an even "
            "choice of the rest. A trial's history shows its own."
        )
    if any(len(trial.curve()) > _MOST_POINTS for trial in trials):
        thinned.append(f"Long curves are thinned to {_MOST_POINTS} points.")
    return {"curves": [[t.number, curve_points(t)] for t in trials], "thinned": " ".join(thinned)}
