"""The kinds of chart, and each as the one whole figure that `study.plot` gives."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from atune.analysis import charts_parameters, charts_values, charts_work
from atune.analysis.charts_parts import SCALES, Chart, Figure, label, merged
from atune.analysis.charts_table import Table
from atune.analysis.importances import importances, objective_index
from atune.journal.state import JournalState, StudyState
from atune.journal.words import rounded
from atune.model.errors import NoResult, UsageError

# The charts that need only a table, and what a study must have for each.
CHARTS: dict[str, tuple[Callable[[Table], Chart | None], str]] = {
    "progress": (charts_values.progress, "a trial"),
    "curves": (charts_values.curves, "a trial that has reported"),
    "front": (charts_values.front, "several objectives, and a result"),
    "slice": (charts_parameters.slices, "a parameter"),
    "parallel": (charts_parameters.parallel, "a parameter, and a feasible result"),
    "contour": (charts_parameters.contour, "two parameters that vary among its feasible results"),
    "lineage": (charts_work.lineage, "a fork or a replacement"),
}
KINDS = (*CHARTS, "timeline", "importances")

_COLUMNS = 3
_MOST_IN_A_HOVER = 20


def figure(
    state: JournalState,
    study: StudyState,
    kind: str,
    params: Sequence[str] | None = None,
    objective: int | str | Sequence[int | str] | None = None,
    scale: str = "fitted",
) -> Figure:
    for what, given, known in (("kind of plot", kind, KINDS), ("scale", scale, SCALES)):
        if given not in known:
            raise UsageError(f"there is no {what} {given!r}: choose from {', '.join(known)}")
    table = Table(state, study, [params] if isinstance(params, str) else params)
    if kind == "contour" and params is not None and len(table.parameters) != 2:
        raise UsageError(f"a contour takes two parameters, not {params!r}")
    chosen = _objectives(study, kind, objective) | {"scale": SCALES.index(scale)}
    chart = _chart(table, kind, chosen.get("objective", 0))
    if chart.each:
        options = range(len(chart.choices[chart.each]))
        whole = _side_by_side([chart.figure(**chosen, **{chart.each: at}) for at in options])
    else:
        whole = chart.figure(**chosen)
    describe = cache(lambda number: _description(table, number))
    return {
        "data": [_with_hovers(trace, describe) for trace in whole["data"]],
        "layout": whole["layout"] | {"template": "plotly_white"},
    }


def _objectives(study: StudyState, kind: str, objective: Any) -> dict[str, int]:
    if objective is None:
        return {}
    if kind != "front":
        return {"objective": objective_index(study, objective)}
    if not isinstance(objective, list | tuple) or len(objective) != 2:
        raise UsageError(f"a front takes a pair of objectives, not {objective!r}")
    return dict(
        zip(charts_values.AXES, [objective_index(study, o) for o in objective], strict=True)
    )


def _chart(table: Table, kind: str, objective: int) -> Chart:
    if kind == "importances":
        found = importances(table.state, table.study, objective)
        chart, why = charts_parameters.shares(found), found.caveat
    elif kind == "timeline":
        chart = charts_work.timeline(table, charts_work.latest_attempts(table))
        why = "It needs a trial that has started."
    else:
        make, needs = CHARTS[kind]
        chart, why = make(table), f"It needs {needs}."
    if chart is None:
        raise NoResult(f"study {table.study.config.name!r} has no {kind!r} plot. {why}")
    return chart


def _description(table: Table, number: int) -> str:
    state = ", ".join(filter(None, [table.states[number], table.excluded[number]]))
    lines, step = [f"trial {number}, {state}"], table.steps[number]
    for name, value in zip(table.objectives, table.values[:, number].tolist(), strict=True):
        if table.has_result[number]:
            at = "" if np.isnan(step) else f" at step {step:.0f}"
            lines.append(f"{label(name)}: {rounded(value)}{at}")
    for name, value in sorted(table.used[number][0].items())[:_MOST_IN_A_HOVER]:
        text = rounded(value) if isinstance(value, float) else str(value)
        lines.append(f"{label(name)}: {label(text, 80)}")
    return "<br>".join(lines)


def _with_hovers(trace: Figure, describe: Callable[[int], str]) -> Figure:
    """The page says the same from its table, and so holds no text for each point."""
    if "customdata" not in trace or trace.get("hoverinfo") == "skip":
        return trace
    more = "".join(f"<br>{name}: %{{{axis}}}" for axis, name in trace.get("meta", {}).items())
    texts = list(map(describe, trace["customdata"].tolist()))
    return trace | {"hovertext": texts, "hovertemplate": f"%{{hovertext}}{more}<extra></extra>"}


def _side_by_side(figures: list[Figure]) -> Figure:
    """As one figure with a grid of axes, which share their heights and one legend."""
    columns, rows = min(_COLUMNS, len(figures)), -(-len(figures) // _COLUMNS)
    height = max(each["layout"]["height"] for each in figures)
    grid = {"rows": rows, "columns": columns, "pattern": "independent", "ygap": 1 - 170 / height}
    data, whole = [], figures[0]["layout"] | {"grid": grid, "height": rows * height}
    for at, each in enumerate(figures):
        suffix, layout = str(at + 1) if at else "", each["layout"]
        axes = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
        data += [trace | axes for trace in each["data"] if not at or "customdata" in trace]
        shared = {"matches": "y" if at else None} | (
            {"title": {"text": ""}} if at % columns else {}
        )
        whole[f"xaxis{suffix}"] = layout["xaxis"]
        whole[f"yaxis{suffix}"] = merged(layout["yaxis"], shared)
        references = {"xref": f"x{suffix} domain", "yref": f"y{suffix}"}
        for part in ("shapes", "annotations"):
            whole[part] = [*(whole[part] if at else ()), *(it | references for it in layout[part])]
    return {"data": data, "layout": whole}
