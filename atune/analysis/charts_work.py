"""Charts of how the work went: who ran what and when, and which trial came from which."""

from collections import defaultdict
from collections.abc import Iterable
from heapq import heappop, heappush
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from atune.analysis.charts_parts import COLOURS, Chart, Dots, Figure, Scale, labels, layout, merged
from atune.analysis.charts_table import Table
from atune.analysis.charts_values import time_unit
from atune.journal.words import Who
from atune.model.clock import to_datetime

_MOST_ROW_LABELS = 40


class Span(NamedTuple):
    """An attempt, in microseconds. Only one that was lost was last `heard` before its `end`."""

    number: int
    worker: int
    outcome: str
    start: int
    heard: int
    end: int


def short_name(who: Who) -> str:
    return f"{who.host} #{who.id}" if who.host else who.name or f"worker {who.id}"


def latest_attempts(table: Table) -> list[Span]:
    """All that the fold keeps of attempts. The earlier ones are only in the journal's lines."""
    spans = []
    for trial in table.study.trials:
        if (start := trial.started_micros) is not None and trial.state.value != "waiting":
            heard = table.state.workers[trial.worker].heard_micros
            ended = heard if trial.state.value == "running" else trial.heard_micros
            end = max(start, trial.finished_micros or ended or start)
            spans.append(Span(trial.number, trial.worker, trial.state.value, start, end, end))
    return spans


def timeline(table: Table, spans: Iterable[Span]) -> Chart | None:
    names, placed, rows = _rows(table, spans)
    if not placed:
        return None
    numbers, _, outcomes, *micros = map(np.array, zip(*placed, strict=True))
    origin = int(micros[0].min())
    unit, size = time_unit((micros[2].max() - origin) / 1e6)
    start, heard, end = ((each - origin) / 1e6 / size for each in micros)
    places, traces = np.array(rows), []
    for outcome, colour in COLOURS.items():
        if not (chosen := outcomes == outcome).any():
            continue
        # Trouble stays visible, however short it was.
        edge = 2 if outcome in ("lost", "failed") else 0.6
        bars: Figure = {"type": "bar", "orientation": "h", "width": 0.7, "legendgroup": outcome}
        bars |= {"name": "lost with its worker" if outcome == "lost" else outcome}
        bars |= {"customdata": numbers[chosen], "y": places[chosen]}
        bars["marker"] = {"color": _translucent(colour), "line": {"color": colour, "width": edge}}
        bars["meta"] = {"x": f"this attempt, {bars['name']}, in {unit}"}
        traces.append(bars | {"base": start[chosen], "x": (heard - start)[chosen]})
        if outcome == "lost":
            silence = {"base": heard[chosen], "x": (end - heard)[chosen], "opacity": 0.25}
            traces.append(
                bars | silence | {"showlegend": False, "meta": {"x": f"silent, in {unit}"}}
            )
    since = f"{to_datetime(origin):%Y-%m-%d %H:%M:%S} UTC"
    across = Scale(0, float(end.max()) or 1, False).axis(f"{unit} since {since}")
    named = [row for row, name in enumerate(names) if name]
    named = named[:: -(-len(named) // _MOST_ROW_LABELS)]
    up = {"tickvals": named, "ticktext": labels([names[row] for row in named], 20)}
    up_axis = up | {"range": [len(names) - 0.5, -0.5], "showgrid": False}
    axes = layout(90 + min(24 * max(2, len(names)), 600), xaxis=across, yaxis=up_axis)
    note = "A lost attempt is solid until its worker's last line, and faint until it was taken "
    note = f"{note}for dead." if "lost" in outcomes else ""
    margin = {"l": 16 + 7 * min(20, max(map(len, names)))}
    figure = {"data": traces, "layout": merged(axes, {"barmode": "overlay", "margin": margin})}
    return Chart("Timeline by worker", [({}, figure)], note)


def _translucent(colour: str) -> str:
    """So that the outline tells one bar from the next."""
    return "rgba({},{},{},0.55)".format(*bytes.fromhex(colour[1:]))


def _rows(table: Table, spans: Iterable[Span]) -> tuple[list[str], list[Span], list[int]]:
    """A row for each worker, and more where its threads overlap: their names, and each span's."""
    by_worker: dict[int, list[Span]] = defaultdict(list)
    for span in sorted(spans, key=attrgetter("start")):
        by_worker[span.worker].append(span)
    workers = (Who.of(table.state.workers[worker]) for worker in by_worker)
    names, placed, rows = list[str](), [], []
    for who in sorted(workers, key=lambda who: (who.host or "", who.id)):
        busy: list[tuple[int, int]] = []
        for span in by_worker[who.id]:
            if busy and busy[0][0] <= span.start:
                row = heappop(busy)[1]
            else:
                row = len(names)
                names.append("" if busy else short_name(who))
            heappush(busy, (span.end, row))
            placed.append(span)
            rows.append(row)
    return names, placed, rows


def lineage(table: Table) -> Chart | None:
    sources: dict[int, int] = {}
    children: dict[int, list[int]] = defaultdict(list)
    for trial in table.study.trials:
        extras = trial.extras
        if (source := extras.parent if extras.replaces is None else extras.replaces) is not None:
            sources[trial.number] = source
            children[source].append(trial.number)
    if not sources:
        return None
    # Depth first, so that no two lines cross: the last child goes straight on, and others branch.
    lanes, lane = np.full(len(table.numbers), np.nan), 0
    stack = sorted(children.keys() - sources.keys(), reverse=True)
    while stack:
        lanes[number := stack.pop()] = lane
        lane += number not in children
        stack += children.get(number, ())
    ancestry = table.front[:1]
    while ancestry and ancestry[-1] in sources:
        ancestry.append(sources[ancestry[-1]])

    def edges(numbers: list[int], tone: str, width: float) -> Figure:
        xs = [x for n in numbers for x in (sources[n], sources[n], n, np.nan)]
        ys = [y for n in numbers for y in (lanes[sources[n]], lanes[n], lanes[n], np.nan)]
        line = {"color": COLOURS[tone], "width": width}
        trace = {"type": "scatter", "mode": "lines", "hoverinfo": "skip", "showlegend": False}
        return trace | {"x": np.array(xs), "y": np.array(ys), "line": line}

    members = np.flatnonzero(np.isfinite(lanes))
    dots = Dots(table, members)
    marks = merged(merged(dots.traces(), dots.along("x", table.numbers)), dots.along("y", lanes))
    traces = [edges([*sources], "pruned", 1), edges(ancestry[:-1], "best", 2.2), *marks]
    across = Scale.of(members.astype(np.float64)).axis("trial")
    up = {"range": [lane - 0.3, -0.7], "visible": False}
    figure = {"data": traces, "layout": layout(110 + min(14 * lane, 360), xaxis=across, yaxis=up)}
    note = (
        "A line leads from a trial to its fork or replacement. The best one's ancestry is orange."
    )
    return Chart("Lineage", [({}, figure)], note)
