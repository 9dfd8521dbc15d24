import json
import math
import subprocess
import sys

import pytest
from click.testing import CliRunner

import atune
from atune.analysis.advice import advise
from atune.cli import main
from atune.model.distributions import distribution_to_plain
from atune.samplers import Cmaes, Tpe
from tests.analysis.test_importances import line, run, units


def advice_of(study):
    with study.folded() as folded:
        return advise(*folded)


def only_parameter(objective, **options):
    (parameter,) = advice_of(run(objective, 50, **options)).parameters
    return parameter


@pytest.mark.parametrize(
    ("searched", "side", "bound"),
    [
        (atune.FloatDistribution(0, 0.5), "lower", 0),
        (atune.FloatDistribution(0, 0.5), "upper", 0.75),
        (atune.FloatDistribution(0.5, 1), "upper", 1),
        (atune.FloatDistribution(0.5, 0.99), "upper", 0.995),
        (atune.FloatDistribution(0.1, 5), "lower", 0.05),
        (atune.FloatDistribution(-2, 2), "lower", -4),
        (atune.FloatDistribution(1e-4, 1e-2, log=True), "lower", 1e-5),
        (atune.FloatDistribution(0.1, 0.5, step=0.1), "upper", 0.7),
        (atune.IntDistribution(1, 8), "lower", 1),
        (atune.IntDistribution(16, 64, step=16), "upper", 96),
        (atune.open(2, 4, limit=(None, 4.5)), "upper", 4.5),
    ],
)
def test_a_pressed_bound_moves_out_but_not_into_nonsense(searched, side, bound):
    direction = "minimize" if side == "lower" else "maximize"
    found = only_parameter(lambda trial: trial.suggest("x", searched), direction=direction)
    assert found.presses == side
    assert (found.next.low if side == "lower" else found.next.high) == bound


def test_an_optimum_near_a_bound_is_not_pressing_and_stays_in_the_next_range():
    found = only_parameter(lambda t: (t.suggest_float("x", 0, 10) - 8.6) ** 2, sampler=Tpe())
    assert found.presses is None
    assert 5 < found.next.low < found.good[0] < 8.6 < found.good[1] < found.next.high <= 10


def test_a_parameter_without_effect_keeps_its_range_wherever_the_sampler_went():
    x0, _, x2 = advice_of(run(line, sampler=Tpe())).parameters
    assert x0.next.high < 0.4
    assert (x2.next, x2.presses) == (x2.searched, None)


def test_the_next_space_keeps_the_whole_front():
    def objective(trial):
        x = units(trial, 2)
        return x[0] + x[1], 1 - x[0] + x[1]

    x0, x1 = advice_of(run(objective, directions=["minimize"] * 2)).parameters
    assert x0.next.low < 0.1 and x0.next.high > 0.9 and x1.next.high < 0.6


def test_infeasible_failed_and_set_aside_trials_are_not_good(tmp_path):
    def objective(trial):
        loss = line(trial)
        trial.record_constraints([0.5 - trial.suggest_float("x0", 0, 1)])
        return loss / (trial.number != 3)

    study = run(objective, storage=tmp_path / "j")
    best = study.best_trial.number
    CliRunner().invoke(main, ["set-aside", str(tmp_path / "j"), str(best), "--reason", "a leak"])
    advice = advice_of(study)
    assert advice.importances.trials == 58 and best not in advice.good_trials
    assert advice.parameters[0].good[0] >= 0.5
    assert "Failed trials are left out (1 trial)." in advice.sentences


def test_carried_trials_count_but_not_their_ranges():
    study = atune.create_study(seed=1)
    study.add_trials(run(lambda trial: trial.suggest_float("x", -5, 5) ** 2, 20).trials)
    study.optimize(lambda trial: trial.suggest_float("x", -1, 1) ** 2, n_trials=25)
    advice = advice_of(study)
    assert advice.importances.trials == len(study.trials) > 20
    assert advice.parameters[0].searched == atune.FloatDistribution(-1, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("width", "sampler", "likely"), [(6, Cmaes(), True), (1, Tpe(), False), (1, None, False)]
)
def test_the_outlook_is_borne_out_by_going_on(width, sampler, likely):
    def objective(trial):
        return sum((x - 0.2) ** 2 / (1 + axis) for axis, x in enumerate(units(trial, width)))

    chances, helped = [], 0
    for seed in range(8 if likely else 5):
        study = run(objective, 50, sampler=sampler, seed=seed)
        outlook, before = advice_of(study).outlook, study.best_value
        study.optimize(objective, n_trials=100)
        chances.append(outlook.chance)
        helped += before - study.best_value >= outlook.gain
    assert (min(chances) > 0.6 and helped >= 4) if likely else (max(chances) < 0.25 and helped <= 1)


def test_a_space_that_is_used_up_gains_nothing_from_more_trials():
    advice = advice_of(run(lambda trial: trial.suggest_int("x", 1, 4), 30))
    assert advice.outlook.chance == 0 and "Every configuration" in advice.sentences[-1]


def test_the_code_asks_for_a_conditional_parameter_only_in_its_branch():
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["a", "b", "bad"])
        if kind == "bad":
            return 2 + trial.suggest_float("dropped", 0, 1)
        if kind == "a" and trial.suggest_int("layers", 1, 3) >= 2:
            trial.suggest_float("width", 0, 1)
        return trial.suggest_float("x", 0, 1)

    code = advice_of(run(objective, 90)).next_space_code
    again = run(lambda trial: exec(code, {"trial": trial}) or 0, 30).trials
    assert {(t.params["kind"], t.params.get("layers", 0) >= 2, *t.params) for t in again} == {
        ("b", False, "kind", "x"),
        ("a", False, "kind", "layers", "x"),
        ("a", True, "kind", "layers", "width", "x"),
    }


def test_both_forms_of_the_next_space_paste_whatever_names_and_choices_hold(tmp_path):
    choices = ["a,b", "1", 1, 1.0, True, "true", None, "", " x", 'it\'s "$HOME"', "[", "\n\x1b"]
    choices += [math.nan, -math.inf, "1e-3", "é", "a\\"]

    def objective(trial):
        trial.suggest_categorical("-it's $(x)", choices)
        trial.suggest_int('"class"\n', 2, 20, step=3)
        trial.suggest_float("a b", 0, 1, step=0.1)
        return math.log(trial.suggest_float("a=b", 1e-5, 1e-2, log=True))

    study = run(objective, 20, storage=tmp_path / "j")
    wanted = {each.name: each.next for each in advice_of(study).parameters}
    printed = CliRunner().invoke(main, ["explain", str(tmp_path / "j")]).stdout
    *code, flags = (text[4:] for text in printed.splitlines() if text.startswith("    "))
    (trial,) = run(lambda trial: exec("\n".join(code), {"trial": trial}) or 0, 1).trials
    assert trial.distributions == wanted and wanted["-it's $(x)"].size == len(choices)
    command = f'"$0" -m atune run "$1" -n 1 {flags} -- sh -c "echo 1"'
    subprocess.run(["sh", "-c", command, sys.executable, tmp_path / "next"], check=True)
    assert atune.replay(tmp_path / "next").study().trials[0].distributions == wanted
    told = json.loads(CliRunner().invoke(main, ["explain", str(tmp_path / "j"), "--json"]).stdout)
    assert told["shares"][0]["name"] == "a=b"
    assert told["parameters"][-1]["next"] == distribution_to_plain(wanted["a=b"])


def test_a_choice_that_comes_close_stays_with_its_own_range_and_a_dropped_one_is_named():
    def objective(trial):
        best, cost = {"a": (0.1, 0), "b": (0.9, 0.05), "c": (0.1, 2)}[
            trial.suggest_categorical("kind", ["a", "b", "c"])
        ]
        return cost + abs(trial.suggest_float("x", 0, 1) - best)

    study = atune.create_study()
    for step in range(10):
        study.enqueue_trial({"kind": "a", "x": 0.1 + step / 1000})
    study.optimize(objective, n_trials=70)
    advice = advice_of(study)
    kind, x = advice.parameters
    assert kind.good == ("a",) and list(kind.next.choices) == ["a", "b"] and x.next.contains(0.9)
    assert any("drops kind='c'." in sentence for sentence in advice.sentences)


def test_too_few_trials_are_said_and_are_no_error(tmp_path):
    run(line, 3, storage=tmp_path / "j")
    result = CliRunner().invoke(main, ["explain", str(tmp_path / "j")])
    assert result.exit_code == 0 and "too few trials" in result.stdout
    assert "Next space" not in result.stdout
