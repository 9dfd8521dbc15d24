"""`study.plot`. plotly checks each figure as it wraps it; tests/web has them in a browser."""

import math
import sys

import numpy as np
import pytest
from plotly.graph_objects import Figure

import atune
from atune.analysis.charts import CHARTS, KINDS
from atune.analysis.charts_parts import SCALES, labels, value_scale
from atune.analysis.charts_table import Table
from atune.analysis.charts_values import comparison
from tests.audit.journals import Cluster, climbing
from tests.support import bowl


def told(values, **settings):
    study = atune.create_study(**settings)
    for value in values:
        trial = study.ask()
        trial.suggest_float("x", 0, 1), trial.suggest_int("n", 1, 99)
        study.tell(trial, value)
    return study


def heights(figure):
    marks = [trace for trace in figure.data if trace.customdata is not None]
    return {n: y for trace in marks for n, y in zip(trace.customdata, trace.y, strict=True)}


@pytest.fixture(scope="module")
def bred():
    study = Cluster().worker(scheduler=atune.schedulers.Pbt(8, 3, max_resource=9))
    study.optimize(climbing, 30)
    return study


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("front", "importances")])
def test_each_kind_is_a_figure_whose_hovers_give_the_parameters(bred, kind):
    figure, best = bred.plot(kind), bred.best_trial
    hovers = [
        text for trace in figure.data if trace.hovertext is not None for text in trace.hovertext
    ]
    assert isinstance(figure, Figure)
    assert any(
        f"trial {best.number}," in t and f"depth: {best.params['depth']}" in t for t in hovers
    )


def test_a_replayed_study_plots_its_importances_and_a_slice_for_each_parameter(journal):
    (cluster := Cluster()).worker().optimize(bowl, 60)
    study = atune.replay(cluster.save(journal)).study()
    figure = study.plot("importances")
    assert (
        dict(zip(figure.layout.yaxis.ticktext, figure.data[0].x, strict=True))
        == study.importances()
    )
    titles = [axis.title.text for axis in study.plot("slice").select_xaxes()]
    assert titles == ["kind", "layers", "rate (log)", "x"]
    axes = study.plot("contour", params=["x", "kind"]).layout
    assert (axes.xaxis.title.text, axes.yaxis.ticktext) == ("x", ("None", "a", "b"))


def test_objectives_are_chosen_by_name_or_place():
    names = {"directions": ["minimize", "maximize", "minimize"], "metric_names": ["a", "b", "c"]}
    study = told([[1, 4, 7], [2, 5, 8]], **names)
    assert heights(study.plot("progress", objective="b")) == {0: 4, 1: 5}
    assert heights(study.plot("front", objective=("a", 2))) == {0: 7, 1: 8}


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"kind": "pie"}, atune.UsageError, ", ".join(KINDS)),
        ({"kind": "slice", "scale": "ln"}, atune.UsageError, "fitted, linear, log"),
        ({"kind": "slice", "params": ["y"]}, atune.UsageError, "'n', 'x'"),
        ({"kind": "contour", "params": ["x"]}, atune.UsageError, "two parameters"),
        ({"kind": "front"}, atune.NoResult, "several objectives"),
        ({"kind": "importances"}, atune.NoResult, "too few"),
    ],
)
def test_what_cannot_be_drawn_is_said(arguments, error, text):
    with pytest.raises(error, match=text):
        told([1, 2]).plot(**arguments)


def test_a_few_bad_trials_do_not_set_the_scale_and_are_still_drawn():
    values = [0.98 + n / 5000 for n in range(50)] + [0.1, 0.1, 0.2, -math.inf]
    study = told(values, direction="maximize")
    figure = study.plot("progress")
    (low, high), drawn = figure.layout.yaxis.range, heights(figure)
    assert high - low < 0.015 and [drawn[n] for n in range(50)] == values[:50]
    assert all(low < drawn[n] < 0.98 for n in range(50, 54))
    assert heights(study.plot("progress", scale="linear"))[50] == 0.1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(
    "values",
    [[], [math.nan], [0.0] * 9, [5e-324, 1e308] * 3, [sys.float_info.max, -1e308] * 3, [1e200] * 2],
)
def test_any_values_get_a_finite_axis_on_which_they_lie(values, scale):
    found = value_scale(values := np.array(values), 1.0, scale)
    low, high = found.axis("")["range"]
    placed = found.placed(values[~np.isnan(values)])
    along = np.log10(placed) if found.log else placed
    assert math.isfinite(high - low) and low < high and ((low < along) & (along < high)).all()


def test_a_pruned_trials_report_is_never_taken_for_a_result():
    study = told([3.0, 2.0, 2.5])
    trial = study.ask()
    trial.suggest_float("x", 0, 1), trial.suggest_int("n", 1, 99)
    trial.report(1.5, 1)
    study.tell(trial, state="pruned")
    traces = study.plot("progress").data
    assert list(traces[-1].y) == [3, 2, 2]
    assert "1.5 at step 1" in traces[0].hovertext[0] and traces[0].marker.symbol[0] >= 100
    assert list(study.plot("contour").data[0].customdata) == [0, 2, 1]
    assert np.isnan(next(t for t in study.plot("parallel").data if t.name == "pruned").y[2])


def test_labels_hold_no_markup_and_long_ones_stay_distinct():
    assert not set("<>$%") & set(labels(["<b>$x$%{y}"])[0])
    long = [f"{'a' * 40}{middle}{'z' * 40}" for middle in ("1", "2")]
    assert len(set(labels(long))) == 2 and len(set(labels([*long, "other"]))) == 3


def test_only_studies_of_one_direction_are_laid_over_each_other():
    studies = [told([3, 1, 2]), told([5, 4]), told([1, 2], direction="maximize"), told([])]
    tables = []
    for study in studies:
        with study.folded() as folded:
            tables.append(Table(*folded))
    chart = comparison(tables, ["a", "b", "c", "d"])
    lines = [(t.name, list(t.x), list(t.y)) for t in Figure(chart.figure(scale=1)).data]
    assert lines == [("a", [1, 2, 3], [3, 1, 1]), ("b", [1, 2, 2], [5, 4, 4]), ("d", [], [])]
    assert [trace["name"] for trace in chart.figure(goal=1)["data"]] == ["c"]


def test_a_contours_layers_grow_with_the_parameters_and_not_with_their_pairs():
    study = atune.create_study()
    study.optimize(lambda trial: sum(trial.suggest_float(f"x{n}", 0, 1) for n in range(30)), 3)
    with study.folded() as folded:
        assert len(CHARTS["contour"][0](Table(*folded)).layers) < 5 * 30


def test_a_contour_colours_nothing_between_choices():
    def objective(trial):
        loss = trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 0, 1)
        if trial.suggest_categorical("kind", ["a", "b", "c"]) == "b":
            raise atune.TrialPruned
        return loss

    study = atune.create_study()
    study.optimize(objective, n_trials=20)
    surface, tiles, *_ = study.plot("contour", params=["x", "kind"]).data
    assert surface.visible is False and tiles.visible and not tiles.connectgaps
    assert set(tiles.y) == {0, 1, 2} and set(tiles.y[np.isfinite(tiles.z)]) == {0, 2}
    assert study.plot("contour", params=["x", "y"]).data[0].visible is None
