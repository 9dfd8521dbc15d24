"""Charts of the parameters: each against the value, all together, two together, their shares."""

import numpy as np

from atune.analysis.charts_parts import (
    COLOURS,
    Chart,
    Dots,
    Figure,
    Layer,
    Scale,
    label,
    labels,
    layout,
    parameter_axis,
    spread,
    value_scale,
)
from atune.analysis.charts_table import Floats, Mask, Parameter, Rows, Table
from atune.analysis.charts_values import (
    AXES,
    MOST_LINES,
    height_layers,
    marks_note,
    views,
)
from atune.analysis.importances import Importances

_RANKS = {"best quarter": 0.25, "second quarter": 0.5, "worse half": 1.0}
_RANK_COLOURS = (COLOURS["complete"], "#3fae9a", "#a9a074")
_SOLID = ("complete", "best", "excluded", "failed")
_CELLS = 14
# Where a line crosses the axis of a parameter that its trial did not use.
_UNUSED = -0.14


def slices(table: Table) -> Chart | None:
    if not table.parameters:
        return None
    dots = Dots(table)
    layers: list[Layer] = [({}, {"data": dots.traces(), "layout": layout(240)})]
    for place, parameter in enumerate(table.parameters):
        axes: Figure = {"xaxis": parameter_axis(parameter), "height": 240 + _room(parameter)}
        axes["meta"] = {"least_width": 13 * len(parameter.labels or ())}
        layer = {"data": dots.along("x", spread(parameter)), "layout": axes}
        layers.append(({"parameter": place}, layer))
    note = marks_note(table)
    if len(table.uses) > len(table.parameters):
        note += f" Here and in the table are the {len(table.parameters)} most used of "
        note += f"{len(table.uses):,} parameters. A trial's history has all of its own."
    choices = {"parameter": [each.name for each in table.parameters]}
    layers += height_layers(table, dots)
    return Chart("Parameters", layers, note, choices, each="parameter")


def _room(parameter: Parameter) -> int:
    """The height of labels that are too long to lie side by side."""
    longest = min(32, max(map(len, parameter.labels or [""])))
    return 5 * longest if longest * len(parameter.labels or ()) > 36 else 0


def contour(table: Table) -> Chart | None:
    """plotly keeps the last value that it is given for a cell, and fills the empty cells.

    Nothing lies between two choices, so with an axis of choices plain tiles take the surface's
    place. They begin with an empty one for each row and column, or a tile would cover others.
    """
    varied = [each for each in table.parameters if _distinct(each.values[table.leading]) > 1]
    if len(varied) < 2:
        return None
    dots, ink = Dots(table), {"width": 0.7, "color": "white"}
    marks = [
        each | {"marker": each["marker"] | {"line": ink}} if each["name"] in _SOLID else each
        for each in dots.traces()
    ]
    surface = {"type": "contour", "connectgaps": True, "hoverinfo": "skip", "ncontours": 10}
    surface |= {"line": {"width": 0}, "opacity": 0.75, "zauto": False}
    tiles = {"type": "heatmap", "visible": False, "hoverinfo": "skip", "opacity": 0.75}
    most = max(len(each.labels or ()) for each in varied)
    blanks = np.arange(max(most, _CELLS + 1) if most else 0)
    layers: list[Layer] = [
        ({}, {"data": [surface, tiles, *marks], "layout": layout(380, margin={"r": 90})})
    ]
    for objective, name in enumerate(table.objectives):
        values, sign = table.values[objective], table.study.config.signs[objective]
        rows = table.leading[np.argsort(-table.losses(objective)[table.leading], kind="stable")]
        for when, _, scale in (view for view in views(table) if view[1] == objective):
            fitted = value_scale(values[rows], sign, scale)
            heights = fitted.shares(values[rows]).clip(0, 1)
            layer = {"customdata": rows, "z": heights} | _colours(fitted, sign, name)
            tiled = {"customdata": np.r_[-1 - blanks, rows], "z": np.r_[blanks * np.nan, heights]}
            layers.append((when, {"data": [layer, layer | tiled] if len(blanks) else [layer]}))
        for place, parameter in enumerate(varied):
            cells = _cells(parameter)[rows]
            every = _cells(parameter)[np.isfinite(parameter.values)]
            places = np.arange(len(parameter.labels)) if parameter.labels else np.unique(every)
            first = np.resize(places, len(blanks))
            for choice, axis in AXES.items():
                data: list[Figure] = [{axis: cells}]
                data += [{axis: np.r_[first, cells]}] if len(blanks) else []
                layers.append(({"objective": objective, choice: place}, {"data": data}))
    for place, parameter in enumerate(varied):
        for choice, axis in AXES.items():
            data = [{"visible": False}, {"visible": True}] if parameter.labels else [{}, {}]
            data += dots.along(axis, spread(parameter))
            axes = {f"{axis}axis": parameter_axis(parameter) | {"showgrid": False}}
            axes |= {"meta": {"least_width": 500}} if _room(parameter) else {}
            layers.append(({choice: place}, {"data": data, "layout": axes}))
    richest = sorted(range(len(varied)), key=lambda at: -_distinct(varied[at].values))[:2]
    note = f"The colour is the best value in each cell, among {_compared(table)}, and is "
    note += "interpolated between cells if both axes are ranges. Stronger is better."
    choices = {choice: [each.name for each in varied] for choice in AXES}
    return Chart("Contour", layers, note, choices, dict(zip(AXES, sorted(richest), strict=True)))


def _distinct(values: Floats) -> int:
    return len(np.unique(values[np.isfinite(values)]))


def _compared(table: Table) -> str:
    step = table.steps[table.front[0]]
    which = "complete" if np.isnan(step) else f"at step {step:.0f}"
    kind = "trials" if table.study.constrained_seq is None else "feasible trials"
    return f"the {len(table.leading):,} {kind} that are {which}"


def _cells(parameter: Parameter) -> Floats:
    if _distinct(parameter.values) <= _CELLS or parameter.labels:
        return parameter.values
    scale = Scale.of(parameter.values, parameter.log)
    cells: Floats = scale.at(np.round(scale.shares(parameter.values) * _CELLS) / _CELLS)
    return cells


def _colours(scale: Scale, sign: float, name: str) -> Figure:
    shades = ["#1f9d6b", "#8fd0a8", "#f1f0d8"][:: int(sign)]
    ticks = _ticks(scale)
    bar = {"tickvals": [*ticks], "ticktext": [*ticks.values()], "thickness": 10, "outlinewidth": 0}
    return {
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[at / 2, shade] for at, shade in enumerate(shades)],
        "colorbar": bar | {"title": {"text": label(name), "side": "right"}},
    }


def _ticks(scale: Scale, whole: bool = False) -> dict[float, str]:
    """By their share of the way along, with as many digits as tell them apart."""
    values = scale.at(np.linspace(0, 1, 5))
    values = np.unique(np.round(values)) if whole else values
    tries = ([f"{each:.{digits}g}" for each in values] for digits in range(3, 18))
    texts = next((each for each in tries if len(set(each)) == len(each)), [""] * len(values))
    texts = [f"{each:.0f}" for each in values] if whole else texts
    texts[0] = f"≤ {texts[0]}" if scale.has_below else texts[0]
    texts[-1] = f"≥ {texts[-1]}" if scale.has_above else texts[-1]
    return dict(zip(scale.shares(values).tolist(), texts, strict=True))


def parallel(table: Table) -> Chart | None:
    """Of plain lines, since plotly's own parallel coordinates need WebGL and name no trial."""
    if not table.parameters or not table.front:
        return None
    rows, count = table.sample(table.numbers, MOST_LINES), len(table.parameters)
    columns, ticks = zip(*map(_upright, table.parameters), strict=True)
    paths = np.array([column[rows] for column in columns]).T
    names = labels([each.name for each in table.parameters], 20)
    across = {"range": [-0.15, count + 0.5], "tickvals": [*range(count + 1)], "gridwidth": 2}
    up = {"range": [-0.05 + (_UNUSED if (paths < 0).any() else 0), 1.07], "visible": False}
    longest = max(len(text) for each in table.parameters for text in each.labels or [""])
    width = max(100, 6 * min(longest, 26)) * (count + 1)
    base = layout(380, xaxis=across, yaxis=up, meta={"least_width": width})
    base["margin"] |= {"l": 16, "b": 30}
    layers: list[Layer] = [({}, {"layout": base})]
    for when, objective, scale in views(table):
        values, sign = table.values[objective], table.study.config.signs[objective]
        fitted = value_scale(values[table.leading], sign, scale)
        # Any other trial's value is not like these, so its line ends before the last axis.
        last = np.where(np.isin(rows, table.leading), fitted.shares(values[rows]), np.nan)
        ys = np.c_[paths, last.clip(0, 1), np.full(len(rows), np.nan)]
        traces = [
            {"type": "scatter", "mode": "lines", "name": name, "legendgroup": name}
            | {"x": np.tile(np.arange(count + 2), chosen.sum()), "y": ys[chosen].ravel()}
            | {"customdata": np.repeat(rows[chosen], count + 2), "opacity": opacity}
            | {
                "line": {
                    "color": colour,
                    "width": 2.2 if name == "best" else 1.1,
                    "simplify": False,
                }
            }
            for name, colour, opacity, chosen in _bands(table, objective, rows)
            if chosen.any()
        ]
        marked = [
            (at, *tick) for at, each in enumerate([*ticks, _ticks(fitted)]) for tick in each.items()
        ]
        words = dict(zip(("x", "y", "text"), map(list, zip(*marked, strict=True)), strict=True))
        traces.append(
            {"type": "scatter", "mode": "text", "textposition": "middle right", **words}
            | {"textfont": {"size": 10}, "hoverinfo": "skip", "showlegend": False}
        )
        axis = {"ticktext": [*names, label(table.objectives[objective], 20)]}
        layers.append((when, {"data": traces, "layout": {"xaxis": axis}}))
    is_partial = len(table.leading) < len(table.numbers)
    note = f"Only {_compared(table)} reach the last axis." if is_partial else ""
    if len(rows) < len(table.numbers):
        note += f" Drawn are {len(rows)} trials: the best, and an even choice of the rest."
    return Chart("Parallel coordinates", layers, note)


def _upright(parameter: Parameter) -> tuple[Floats, dict[float, str]]:
    """Its values as heights from 0 to 1, and its ticks."""
    if parameter.labels is None:
        scale = Scale.of(parameter.values, parameter.log)
        ticks = _ticks(scale, parameter.whole)
    else:
        scale = Scale.of(parameter.values)
        places = scale.shares(np.arange(len(parameter.labels), dtype=np.float64)).tolist()
        ticks = dict(zip(places, labels(parameter.labels, 26), strict=True))
    if np.isnan(parameter.values).any():
        ticks[_UNUSED] = "not used"
    return np.nan_to_num(scale.shares(parameter.values), nan=_UNUSED), ticks


def _bands(table: Table, objective: int, rows: Rows) -> list[tuple[str, str, float, Mask]]:
    """The name, colour, opacity and members of each set of lines, from the bottom one up."""
    ranks = np.full(len(table.numbers), np.inf)
    ranked = table.ranked(objective)[: len(table.leading)]
    ranks[ranked] = np.arange(len(ranked)) / len(ranked)
    bands = np.searchsorted([*_RANKS.values()], ranks[rows], side="right")
    tones, faint = table.tones[rows], min(0.7, max(0.2, 4 / len(rows) ** 0.5))
    others = [
        (tone, colour, faint / 2, (bands == len(_RANKS)) & (tones == tone))
        for tone, colour in COLOURS.items()
    ]
    ranked_bands = [
        (name, _RANK_COLOURS[at], faint * (1.4 - 0.4 * at), (bands == at) & (tones != "best"))
        for at, name in enumerate(_RANKS)
    ]
    return [*others, *ranked_bands[::-1], ("best", COLOURS["best"], 1, tones == "best")]


def shares(found: Importances) -> Chart | None:
    if not (shown := found.shares[:20]):
        return None
    places, ends = list(range(len(shown))), [max(each.high, each.share) for each in shown]
    errors = {
        "array": [max(0.0, each.high - each.share) for each in shown],
        "arrayminus": [max(0.0, each.share - each.low) for each in shown],
    }
    bars: Figure = {
        "type": "bar",
        "orientation": "h",
        "y": places,
        "x": [each.share for each in shown],
    }
    bars |= {"marker": {"color": COLOURS["complete"]}, "hoverinfo": "text"}
    bars["hovertext"] = [f"{each.share:.0%} ({each.low:.0%} to {each.high:.0%})" for each in shown]
    bars["error_x"] = errors | {"color": COLOURS["pruned"], "thickness": 1.5}
    across = {"tickformat": ".0%", "range": [0, 1.03 * max(ends)], "title": {"text": "share"}}
    up = {"tickvals": places, "ticktext": labels([each.name for each in shown], 24)}
    up_axis = up | {"range": [len(shown) - 0.5, -0.5], "showgrid": False, "ticklabelstandoff": 6}
    axes = layout(80 + 26 * len(shown), showlegend=False, xaxis=across, yaxis=up_axis)
    note = f"From {found.trials:,} trials. A whisker is the uncertainty of a share."
    return Chart("Importances", [({}, {"data": [bars], "layout": axes})], note)
