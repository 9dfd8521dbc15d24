"""Charts of what the trials achieved: progress, curves, the front, and studies compared."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from atune.analysis.charts_parts import (
    COLOURS,
    SCALES,
    Chart,
    Dots,
    Figure,
    Layer,
    Scale,
    by_tone,
    label,
    labels,
    layout,
    merged,
    value_scale,
)
from atune.analysis.charts_table import Floats, Rows, Table, evenly
from atune.journal.entry import TrialEntry
from atune.journal.words import count_of

AXES = {"across": "x", "up": "y"}
MOST_LINES = 600
_MOST_POINTS = 200
_STUDY_COLOURS = ("#3b7fe8", "#f0820f", "#2aa565", "#e5484d", "#ad52db", "#12a9bc", "#b39429")


def views(table: Table) -> Iterator[tuple[dict[str, int], int, str]]:
    """Each objective on each scale, with the condition of its layer."""
    for objective, (place, scale) in product(range(len(table.objectives)), enumerate(SCALES)):
        yield {"objective": objective, "scale": place}, objective, scale


def objective_scale(table: Table, objective: int, scale: str) -> Scale:
    values = table.values[objective]
    kept = values[table.front] if len(table.objectives) > 1 else None
    return value_scale(values, table.study.config.signs[objective], scale, kept)


def height_layers(table: Table, dots: Dots) -> list[Layer]:
    """Each trial as high as its value."""
    values, names = table.values, list(map(label, table.objectives))
    return [
        (when, dots.heights(values[at], objective_scale(table, at, scale), names[at]))
        for when, at, scale in views(table)
    ]


def marks_note(table: Table) -> str:
    early, lacking = np.isfinite(table.steps[table.has_result]), np.isnan(table.values[0]).sum()
    notes = {
        "A hollow mark is a last report, not a result: the smaller, the earlier.": early.any(),
        f"Ticks at the bottom: {count_of(int(lacking), 'trial')} with no value.": lacking,
    }
    return " ".join(note for note, applies in notes.items() if applies)


def progress(table: Table) -> Chart | None:
    if not len(table.numbers):
        return None
    dots, last = Dots(table), len(table.numbers) - 1
    traces = merged(dots.traces(), dots.along("x", table.numbers))
    line = _stairs("best so far", COLOURS["best"]) | {"hoverinfo": "skip", "showlegend": False}
    axis = _counting_axis(0, last, "trial")
    layers: list[Layer] = [({}, {"data": [*traces, line], "layout": layout(300, xaxis=axis)})]
    for when, objective, scale in views(table):
        records = _records(table, objective, table.leading)
        ys = objective_scale(table, objective, scale).placed(table.values[objective][records])
        stairs = {"x": np.r_[records, last], "y": np.r_[ys, ys[-1:]]}
        layers.append((when, {"data": [*[{}] * len(traces), stairs]}))
    note = "The line is the best so far. " if table.front else ""
    return Chart("Progress", layers + height_layers(table, dots), note + marks_note(table))


def _stairs(name: str, colour: str) -> Figure:
    line = {"color": colour, "shape": "hv", "width": 2}
    return {"type": "scatter", "mode": "lines", "name": name, "line": line}


def _counting_axis(first: float, last: float, title: str) -> Figure:
    axis = Scale(first, max(last, first + 1), False).axis(title)
    return axis | ({"tickmode": "linear", "dtick": 1} if last - first < 7 else {})


def _records(table: Table, objective: int, rows: Rows) -> Rows:
    """Those of `rows` that beat all before them."""
    best = np.minimum.accumulate(table.losses(objective)[rows])
    records: Rows = np.r_[rows[:1], rows[1:][best[1:] < best[:-1]]].astype(np.intp)
    return records


def _points(trial: TrialEntry) -> list[tuple[float, ...]]:
    """The step, then the values, of an even choice of the reports."""
    return [(step, *row) for step, row in evenly(sorted(trial.curve().items()), _MOST_POINTS)]


def curves(table: Table) -> Chart | None:
    trials, config = table.study.trials, table.study.config
    reporting = np.array([t.number for t in trials if t.reports and t.last_report()], np.intp)
    if not len(reporting):
        return None
    rows, gap = table.sample(reporting, MOST_LINES), (np.nan,) * (1 + len(table.objectives))
    points = {number: _points(trials[number]) for number in rows.tolist()}
    ends = np.full((len(gap), len(trials)), np.nan)
    ends[:, rows] = np.array([each[-1] for each in points.values()]).T
    faint, lines, columns = min(0.9, max(0.25, 5 / len(rows) ** 0.5)), [], []
    for tone, group in by_tone(table, rows).items():
        columns.append(np.array([at for n in group.tolist() for at in (*points[n], gap)]).T)
        stands_out = tone == "running" or (tone == "best" and len(group) < 10)
        lines.append(
            {"type": "scatter", "mode": "lines", "name": tone, "legendgroup": tone}
            | {"showlegend": False, "opacity": 1 if stands_out else faint, "x": columns[-1][0]}
            | {"line": {"color": COLOURS[tone], "width": 2.2 if stands_out else 1.2}}
            | {"customdata": np.repeat(group, [len(points[n]) + 1 for n in group.tolist()])}
            | {"meta": {"x": "step", "y": "reported"}}
        )
    dots, every = Dots(table, rows), np.hstack(columns)
    axis = _counting_axis(np.nanmin(every[0]), np.nanmax(every[0]), label(config.resource_unit))
    traces = [*lines, *merged(dots.traces(), dots.along("x", ends[0]))]
    layers: list[Layer] = [({}, {"data": traces, "layout": layout(300, xaxis=axis)})]
    for when, objective, scale in views(table):
        at = objective + 1
        # Most reports come late in training, and where a typical curve begins is no outlier.
        starts = np.sort([each[0][at] for each in points.values()])
        typical = starts[len(starts) // 2 :][:1] if len(starts) > 2 else None
        fitted = value_scale(every[at], config.signs[objective], scale, typical)
        layer = dots.heights(ends[at], fitted, label(table.objectives[objective]))
        layer["data"][:0] = [{"y": fitted.placed(each[at])} for each in columns]
        layers.append((when, layer))
    notes = {
        "A mark is a trial's last report.": True,
        f"Drawn are {len(rows)} of {len(reporting):,} curves: the running and the best trials', "
        "and an even choice of the rest. A trial's history has its own.": len(rows)
        < len(reporting),
        f"Long curves are thinned to {_MOST_POINTS} points.": any(
            len(each) == _MOST_POINTS for each in points.values()
        ),
        "A report of NaN leaves a gap.": np.isnan(every[1:]).sum() > len(rows) * (len(gap) - 1),
    }
    return Chart("Learning curves", layers, " ".join(note for note in notes if notes[note]))


def one_curve(table: Table) -> Chart:
    """Empty until it is given the layers of `own_curve`."""
    trace = {"type": "scatter", "mode": "lines+markers", "marker": {"size": 4}}
    trace |= {"line": {"color": COLOURS["complete"]}, "hoverinfo": "x+y"}
    axis = {"title": {"text": label(table.study.config.resource_unit)}}
    layers: list[Layer] = [
        ({}, {"data": [trace], "layout": layout(190, showlegend=False, xaxis=axis)})
    ]
    for when, objective, scale in views(table):
        title = {"text": label(table.objectives[objective])}
        axis_type = "log" if scale == "log" else "linear"
        height = {"title": title, "type": axis_type, "exponentformat": "e"}
        layers.append((when, {"layout": {"yaxis": height}}))
    return Chart("Learning curve", layers)


def own_curve(trial: TrialEntry) -> list[Layer]:
    if not (trial.reports and (points := _points(trial))):
        return []
    steps, *columns = zip(*points, strict=True)
    layers: list[Layer] = []
    for at, values in enumerate(columns):
        layers.append(({"objective": at}, {"data": [{"x": steps, "y": values}]}))
        if 0 < 30 * min(values) < max(values):  # A spike would flatten the rest.
            layers.append(({"objective": at, "scale": 0}, {"layout": {"yaxis": {"type": "log"}}}))
    return layers


def front(table: Table) -> Chart | None:
    if len(table.objectives) < 2 or not table.has_result.any():
        return None
    dots = Dots(table, np.flatnonzero(table.has_result))
    layers: list[Layer] = [({}, {"data": dots.traces(), "layout": layout(300)})]
    for (when, objective, scale), (choice, axis) in product(views(table), AXES.items()):
        fitted, goal = objective_scale(table, objective, scale), table.study.config.directions
        title = f"{label(table.objectives[objective])}, to {goal[objective]}"
        # Those of the other axis come first.
        others: list[Figure] = [{}, {}] if axis == "y" else []
        bands = {name: [*others, *items] for name, items in fitted.bands(axis).items()}
        layer = {
            "data": dots.along(axis, fitted.placed(table.values[objective])),
            "layout": {f"{axis}axis": fitted.axis(title)} | bands,
        }
        layers.append(({choice: objective, "scale": when["scale"]}, layer))
    note = f"{count_of(len(table.front), 'feasible trial')} that no other dominates."
    choices = {choice: [*table.objectives] for choice in AXES}
    return Chart("Pareto front", layers, note, choices, {"up": 1})


def comparison(tables: Sequence[Table], names: Sequence[str]) -> Chart | None:
    """The best so far of each study. Those whose objective has another direction are set apart."""
    goals: dict[tuple[int, str], list[int]] = {}
    for at, table in enumerate(tables):
        for goal in enumerate(table.study.config.directions):
            goals.setdefault(goal, []).append(at)
    if not any(table.front for table in tables):
        return None
    units = " or ".join(dict.fromkeys(label(t.study.config.resource_unit) for t in tables))
    titles = {"trials": "trials finished", "resource": f"{units} spent", "time": "time"}
    spending, shown = list(map(_spending, tables)), labels(names, 48)
    unit, size = time_unit(max(spent[2].max(initial=0) for _, spent in spending))
    titles["time"] = f"time in {unit} since the first trial began"
    layers: list[Layer] = [({}, {"data": [], "layout": layout(320)})]
    options = []
    for place, ((objective, direction), members) in enumerate(goals.items()):
        called = " or ".join(dict.fromkeys(tables[at].objectives[objective] for at in members))
        options.append(f"{direction} {called}")
        traces, spans, heights, held = [], [], [], []
        for at in members:
            table, (order, spent) = tables[at], spending[at]
            records = _records(table, objective, order[np.isin(order, table.leading)])
            ends = np.r_[np.flatnonzero(np.isin(order, records)), len(order) - 1]
            spans.append(spent[:, ends if len(records) else []] / [[1], [1], [size]])
            heights.append(table.values[objective][np.r_[records, records[-1:]]])
            # A value counts for as long as it was the best, so a bad start does not set the scale.
            held.append(evenly(np.repeat(heights[-1][:-1], np.diff(ends)), 200))
            traces.append(_study_line(table, shown[at], at, heights[-1]))
        layers.append(({"goal": place}, {"data": traces}))
        for by, title in enumerate(titles.values()):
            axis = Scale.of(np.r_[0, *(span[by] for span in spans)]).axis(title)
            layer = {"data": [{"x": span[by]} for span in spans], "layout": {"xaxis": axis}}
            layers.append(({"goal": place, "by": by}, layer))
        finals = np.concatenate([each[-1:] for each in heights])
        for at, scale in enumerate(SCALES):
            sign = tables[members[0]].study.config.signs[objective]
            fitted = value_scale(np.concatenate(held), sign, scale, finals)
            below, above = fitted.beyond(np.concatenate(heights))
            fitted = fitted._replace(has_below=bool(below.any()), has_above=bool(above.any()))
            axes = {"yaxis": fitted.axis(label(called))} | fitted.bands("y")
            layer = {"data": [{"y": fitted.placed(each)} for each in heights], "layout": axes}
            layers.append(({"goal": place, "scale": at}, layer))
    note = "The best so far, as trials finished. Only studies with one direction share a chart."
    return Chart("Studies compared", layers, note, {"goal": options, "by": [*titles]}, each="by")


def _study_line(table: Table, name: str, place: int, values: Floats) -> Figure:
    line = _stairs(name, _STUDY_COLOURS[place % len(_STUDY_COLOURS)])
    line |= {"legendgroup": f"study-{place}", "hovertext": [f"{each:.6g}" for each in values]}
    line |= {"hoverinfo": "x+text+name", "hoverlabel": {"namelength": -1}}
    if table.front and np.isfinite(step := table.steps[table.front[0]]):
        line = merged(line, {"name": f"{name}, only at step {step:.0f}", "line": {"dash": "dot"}})
    return line


def _spending(table: Table) -> tuple[Rows, Floats]:
    """The trials that have ended or paused, in order, and the trials, resource and seconds so far.

    Where a study does not record when, its trials take no time.
    """
    trials = table.study.trials
    ended = [t for t in trials if t.state.is_finished() or table.has_result[t.number]]
    start = min((t.started_micros or t.created_micros for t in trials), default=0)
    times = np.array([t.finished_micros or t.heard_micros or start for t in ended], np.float64)
    order = np.argsort(times, kind="stable")
    resource = np.cumsum(np.array([t.resource for t in ended], np.float64)[order])
    spent = np.array([np.arange(len(ended)) + 1, resource, (times[order] - start) / 1e6])
    return np.array([t.number for t in ended], np.intp)[order], spent


def time_unit(seconds: float) -> tuple[str, float]:
    units = [("d", 86_400.0), ("h", 3_600.0), ("min", 60.0), ("s", 1.0)]
    return next(((unit, size) for unit, size in units if seconds >= 2 * size), ("ms", 1e-3))
