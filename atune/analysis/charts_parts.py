"""What charts share: layers, colours, labels, and axes that an outlier cannot flatten.

A chart is a plotly figure in layers. Each layer holds for some of the reader's choices, and the
figure is the layers that hold, merged. So a chart with two choices among n parameters has 2n
layers, not n * n figures. Where a trace has `customdata`, that is the trial of each point,
or a negative number for a point of no trial.
"""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from atune.analysis.charts_table import Floats, Parameter, Rows, Table
from atune.model.printable import readable

Figure = dict[str, Any]
Layer = tuple[dict[str, int], Figure]

SCALES = ("fitted", "linear", "log")
# They show on white and on black. What is rare or matters most comes last, and so lies on top.
COLOURS = {
    "excluded": "#c98aa6",
    "waiting": "#8b7d6b",
    "released": "#8b7d6b",
    "paused": "#b39429",
    "pruned": "#8c98ab",
    "complete": "#3b7fe8",
    "running": "#12a9bc",
    "failed": "#e5484d",
    "lost": "#ad52db",
    "best": "#f0820f",
}
FAINT = "rgba(140,152,171,0.16)"
# plotly's numbers for its markers.
_DOT, _UP, _DOWN, _TICK, _HOLLOW = 0, 5, 6, 142, 100
# plotly reads tags, entities, %{templates} and $formulas$ in any text.
_MARKUP = {ord(c): f"&#{ord(c)};" for c in "&<>%$"} | {ord("\n"): "<br>", ord("\r"): ""}
_LONGEST_LABEL = 32
# plotly's arithmetic overflows beyond this.
_HUGE = 1e150


@dataclass(frozen=True)
class Chart:
    title: str
    layers: list[Layer]
    note: str = ""
    # The options of each choice of its own. "objective" and "scale" are common to all charts.
    choices: dict[str, list[str]] = field(default_factory=dict)
    defaults: dict[str, int] = field(default_factory=dict)
    # A choice whose options are all shown, side by side.
    each: str | None = None

    def figure(self, **chosen: int) -> Figure:
        chosen = self.defaults | chosen
        held = [
            layer
            for when, layer in self.layers
            if all(chosen.get(name, 0) == option for name, option in when.items())
        ]
        figure: Figure = reduce(merged, held)
        return figure


def merged(under: Any, over: Any) -> Any:
    """Dicts merge by key, and lists of dicts by place. `merged` in plots.js does the same."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: merged(under.get(key), value) for key, value in over.items()}
    if isinstance(under, list) and under and isinstance(under[0], dict):
        return [*map(merged, under, over), *under[len(over) :], *over[len(under) :]]
    return over


def layout(height: int, **more: Any) -> Figure:
    axis = {"automargin": True, "zeroline": False, "title": {"standoff": 6}}
    common = {
        "height": height,
        # Room for ordinary labels, since plotly draws a chart twice if it has to make more.
        "margin": {"l": 62, "r": 12, "t": 26, "b": 46},
        "hovermode": "closest",
        "showlegend": True,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "tracegroupgap": 0},
        "xaxis": axis,
        "yaxis": axis,
    }
    found: Figure = merged(common, more)
    return found


def label(text: str, most: int = 48) -> str:
    """Users' text as plotly shows it unchanged, and so that it cannot reorder what is around it."""
    inert = readable(_cut(text, most)).translate(_MARKUP)
    return inert if text.isascii() else f"\u2068{inert}\u2069"


def labels(texts: Sequence[str], most: int = _LONGEST_LABEL) -> list[str]:
    """Short, and still different from each other."""
    common = len(os.path.commonprefix(list(texts)))  # noqa: RUF071 - They are no paths.
    attempts = (
        texts,
        [f"…{text[max(0, common - 6) :]}" if len(text) > most else text for text in texts],
        [f"{text} ({place})" for place, text in enumerate(texts, 1)],
    )
    cuts = ([label(text, most) for text in attempt] for attempt in attempts)
    return next(cut for cut in cuts if len(set(cut)) == len(cut))


def _cut(text: str, most: int) -> str:
    """Names differ most often at their ends, so the middle goes."""
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


class Scale(NamedTuple):
    """An axis from `low` to `high`, which are logarithms if `log`, with room for what is beyond."""

    low: float
    high: float
    log: bool
    has_below: bool = False
    has_above: bool = False

    @classmethod
    def of(cls, values: Floats, log: bool = False) -> "Scale":
        """One that covers every finite value."""
        along = _along(values[np.isfinite(values)], log)
        low, high = (float(along.min()), float(along.max())) if len(along) else (0.0, 1.0)
        if low == high:
            low, high = low - (abs(low) or 1) / 10, high + (abs(low) or 1) / 10
        return cls(low, high, log)

    def at(self, share: Any) -> Any:
        """The value that lies this share of the way along."""
        along = self.low + share * (self.high - self.low)
        return 10.0**along if self.log else along

    def shares(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            along = np.log10(np.maximum(values, 0)) if self.log else values
            shares: Floats = (along - self.low) / (self.high - self.low)
        return shares

    def beyond(self, values: Floats) -> tuple[Any, Any]:
        shares = self.shares(values)
        return shares < -1e-9, shares > 1 + 1e-9

    def placed(self, values: Floats) -> Floats:
        """What is off the scale goes in a band at its end."""
        placed: Floats = np.select(self.beyond(values), [self.at(-0.07), self.at(1.07)], values)
        return placed

    def axis(self, title: str, rug: bool = False) -> Figure:
        ends = -0.04 - 0.07 * self.has_below - 0.06 * rug, 1.04 + 0.07 * self.has_above
        span = self.high - self.low
        axis = {
            "type": "log" if self.log else "linear",
            "range": [self.low + end * span for end in ends],
            "title": {"text": f"{title} (log)" if self.log else title},
            "tickmode": "auto",
            "exponentformat": "e",
        }
        if not self.log or span < 0.6:
            return axis | {"nticks": 7, "minexponent": 6}
        # Left to itself, plotly labels the ticks between powers of ten with a lone digit.
        ticks = {"dtick": "D2", "tickformat": "~g"} if span < 2.2 else {"dtick": -(-span // 5)}
        return axis | ticks | {"tickmode": "linear"}

    def bands(self, along: str) -> Figure:
        """The layout of the two bands. A badge covers the ticks beside each, which do not hold."""
        across = "y" if along == "x" else "x"
        band: Figure = {"type": "rect", "layer": "below", "fillcolor": FAINT, "line": {"width": 0}}
        badge: Figure = {"text": "off scale", "showarrow": False, "bgcolor": "#6b778c", across: 0}
        badge |= {"font": {"size": 9, "color": "white"}}
        badge[f"{across}anchor"] = "right" if along == "y" else "top"
        place = {f"{along}ref": along, f"{across}ref": f"{across} domain"}
        shapes, badges = [], []
        for shown, middle in ((self.has_below, -0.07), (self.has_above, 1.07)):
            ends = {f"{along}0": self.at(middle - 0.04), f"{along}1": self.at(middle + 0.04)}
            shapes.append(
                band | place | ends | {"visible": shown, f"{across}0": 0, f"{across}1": 1}
            )
            # Unlike a shape, an annotation is placed by the logarithm.
            at = self._replace(log=False).at(middle)
            badges.append(badge | place | {"visible": shown, along: at})
        return {"shapes": shapes, "annotations": badges}


def value_scale(values: Floats, sign: float, scale: str, kept: Floats | None = None) -> Scale:
    """A "fitted" scale leaves out what is far from most values, unless it is to be `kept`."""
    finite = values[np.isfinite(values)]
    log = scale != "linear" and len(finite) > 0 and bool(finite.min() > 0)
    if log and scale == "fitted":
        least, most = np.quantile(finite, [0.02, 0.8], method="nearest")
        most = most if kept is None else kept.max(initial=most, where=np.isfinite(kept))
        log = bool(most / 10 > least) and (sign > 0 or bool(most / 1000 > least))
    if scale == "fitted" and len(finite) > 3:
        losses = sign * _along(finite, log)
        good = np.quantile(losses, 0.02, method="higher")
        # The second is for a study of which more than a quarter has diverged.
        reaches = (np.quantile(losses, [0.75, 0.5], method="lower") - good) * [3, 12]
        reach = min(reaches[reaches > 0], default=math.inf)
        # A value that is far better than the rest is what people look for, so it gets more room.
        finite = finite[(losses <= good + reach) & (losses >= good - 8 * reach)]
    if kept is not None:
        finite = np.r_[finite, kept[kept > 0] if log else kept]
    found = Scale.of(finite, log)
    below, above = found.beyond(values)
    return found._replace(has_below=bool(below.any()), has_above=bool(above.any()))


def _along(values: Floats, log: bool) -> Floats:
    return np.log10(values.clip(1 / _HUGE, _HUGE)) if log else values.clip(-_HUGE, _HUGE)


def parameter_axis(parameter: Parameter) -> Figure:
    if parameter.labels is None:
        scale = Scale.of(parameter.values, parameter.log)
        axis = scale.axis(label(parameter.name))
        is_short = parameter.whole and not parameter.log and scale.high - scale.low < 7
        return axis | ({"tickmode": "linear", "dtick": 1} if is_short else {})
    return {
        "type": "linear",
        "title": {"text": label(parameter.name)},
        "range": [-0.5, len(parameter.labels) - 0.5],
        "tickmode": "array",
        "tickvals": list(range(len(parameter.labels))),
        "ticktext": labels(parameter.labels),
        # plotly would slant a long label past the chart's edge, and then hide it.
        "autotickangles": [0, 90],
        "ticklabeloverflow": "allow",
        "showgrid": False,
    }


def spread(parameter: Parameter) -> Floats:
    """Its values, with the trials of one choice set side by side."""
    if parameter.labels is None:
        return parameter.values
    golden = np.arange(len(parameter.values)) * 0.6180339887 % 1
    return np.add(parameter.values, (golden - 0.5) / 2)


class Dots:
    """A trace of markers for each tone, and then one that stands for it in the legend.

    A trial that stopped early is hollow, and the smaller the earlier: its value is not like a
    complete trial's, nor like that of one that stopped at another step.
    """

    def __init__(self, table: Table, rows: Rows | None = None) -> None:
        self._table = table
        self._groups = by_tone(table, table.numbers if rows is None else rows)
        self._hollow = np.where(np.isin(table.states, ["pruned", "paused"]), _HOLLOW, 0)

    def traces(self) -> list[Figure]:
        table, count = self._table, sum(map(len, self._groups.values()))
        size = 4.0 if count > 3000 else 5.5 if count > 400 else 7.5
        progress = np.nan_to_num(table.steps / max(1, table.study.furthest_step), nan=1)
        sizes = np.round(size * (0.55 + 0.45 * np.sqrt(progress)), 1)
        sizes[table.front] = max(size + 3, 9) if len(table.front) < 100 else size
        marks = [
            {"type": "scatter", "mode": "markers", "customdata": rows, "showlegend": False}
            | {"name": tone, "legendgroup": tone}
            | {
                "marker": {"color": COLOURS[tone], "size": sizes[rows], "line": {"width": 0}}
                | {"symbol": self._hollow[rows], "opacity": 1 if tone == "best" else 0.8}
            }
            for tone, rows in self._groups.items()
        ]
        return marks + [legend_entry(table, tone) for tone in self._groups]

    def along(self, axis: str, column: Any) -> list[Figure]:
        return [{axis: column[rows]} for rows in self._groups.values()]

    def heights(self, values: Floats, scale: Scale, title: str) -> Figure:
        """A triangle is off the scale. A tick below all the rest is a trial with no value."""
        lacking = np.isnan(values)
        ys = np.where(lacking, scale.at(-0.07 - 0.07 * scale.has_below), scale.placed(values))
        shapes = np.select(scale.beyond(values), [_DOWN, _UP], _DOT) + self._hollow
        symbols = np.where(lacking, _TICK, shapes)
        groups = self._groups.values()
        axis = scale.axis(title, rug=any(lacking[rows].any() for rows in groups))
        return {
            "data": [{"y": ys[rows], "marker": {"symbol": symbols[rows]}} for rows in groups],
            "layout": {"yaxis": axis | {"showticklabels": not lacking.all()}} | scale.bands("y"),
        }


def by_tone(table: Table, rows: Rows) -> Mapping[str, Rows]:
    tones = table.tones[rows]
    return {tone: found for tone in COLOURS if len(found := rows[tones == tone])}


def legend_entry(table: Table, tone: str) -> Figure:
    best = "front" if len(table.objectives) > 1 else "best"
    name = {"best": best, "excluded": "infeasible or set aside"}.get(tone, tone)
    symbol = _HOLLOW if tone in ("pruned", "paused") else _DOT
    entry = {"type": "scatter", "mode": "markers", "x": [None], "y": [None], "hoverinfo": "skip"}
    marker = {"color": COLOURS[tone], "size": 8, "symbol": symbol}
    return entry | {"name": name, "legendgroup": tone, "marker": marker}
