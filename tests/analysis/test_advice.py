import json
import math
import random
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


def optimizers(trial):
    """sgd is best, but only at a high rate."""
    bests = {"adam": (-4, 0.3), "sgd": (-0.7, 0), "bad": (-3, 3)}
    best, cost = bests[trial.suggest_categorical("optimizer", list(bests))]
    distance = math.log10(trial.suggest_float("rate", 1e-5, 1, log=True)) - best
    others = sum((x - 0.3) ** 2 / (1 + axis) for axis, x in enumerate(units(trial, 2)))
    return cost + math.tanh(distance**2 / 3) + others


def learning(trial):
    """As `optimizers`, but at a wrong rate all do equally badly, and one does so at any rate."""
    bests = {"adam": (-3.5, 0.8), "sgd": (-0.7, 0.95), "bad": (-3, 0)}
    best, gain = bests[trial.suggest_categorical("optimizer", list(bests))]
    distance = math.log10(trial.suggest_float("rate", 1e-5, 1, log=True)) - best
    return 1 - gain * math.exp(-(distance**2))


@pytest.mark.parametrize("objective", [optimizers, learning])
@pytest.mark.parametrize("seed", range(2))
def test_a_choice_that_was_tried_only_where_it_is_poor_stays_with_the_rest_of_the_range(
    objective, seed
):
    study = atune.create_study(seed=seed)
    for number in range(60):
        poor = {"optimizer": "sgd", "rate": 10 ** (number / 30 - 5)}
        study.enqueue_trial({"optimizer": ("adam", "bad")[number % 2]} if number % 5 else poor)
    study.optimize(objective, n_trials=60)
    advice = advice_of(study)
    optimizer, rate, *_ = advice.parameters
    assert optimizer.good == ("adam",) and optimizer.next.choices == ("adam", "sgd")
    assert rate.next.contains(2e-4) and rate.next.contains(0.2)
    assert any("do not rule out optimizer='sgd' with" in text for text in advice.sentences)


@pytest.mark.slow
def test_the_best_choice_and_its_range_outlast_a_sampler_that_settled_on_another():
    missed = dropped = 0
    for seed in range(8):
        optimizer, rate, *_ = advice_of(run(optimizers, sampler=Tpe(), seed=seed)).parameters
        assert optimizer.next.contains("sgd") and rate.next.contains(0.2)
        missed += "sgd" not in optimizer.good
        dropped += not optimizer.next.contains("bad")
    assert missed >= 2 and dropped >= 4


def test_a_choice_that_was_tried_all_over_is_dropped_though_it_is_only_somewhat_worse():
    def objective(trial):
        return line(trial) + (trial.suggest_categorical("kind", ["a", "b"]) == "b")

    x0, *_, kind = advice_of(run(objective)).parameters
    assert kind.next.choices == ("a",) and x0.next.high < 0.7


def test_choices_without_effect_do_not_keep_the_ranges_wide():
    def objective(trial):
        trial.suggest_categorical("idle", list("abcd"))
        return line(trial)

    idle, x0, *_ = advice_of(run(objective, sampler=Tpe())).parameters
    assert idle.next == idle.searched and x0.next.high < 0.4


def test_a_choice_that_is_infeasible_all_over_is_dropped_however_good_its_results():
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["a", "b", "big"])
        trial.record_constraints([float(kind == "big")])
        return trial.suggest_float("x", 0, 1) - (kind == "big")

    kind, x = advice_of(run(objective)).parameters
    assert kind.next.choices == ("a", "b") and x.next.high < 0.6


def test_a_choice_stays_that_is_best_in_no_objective_but_may_lie_on_the_front():
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["a", "b", "mid", "bad"])
        ends = {"a": (0, 3), "b": (3, 0), "mid": (1, 1), "bad": (9, 9)}[kind]
        x = trial.suggest_float("x", 0, 1)
        return [end + 4 * (1 - x if kind == "mid" else x) for end in ends]

    study = atune.create_study(directions=["minimize"] * 2)
    for number in range(60):
        kind = ["a", "b", "mid", "bad"][number % 4]
        study.enqueue_trial({"kind": kind} | ({"x": number / 200} if kind == "mid" else {}))
    study.optimize(objective, n_trials=60)
    kind, x = advice_of(study).parameters
    assert kind.next.choices == ("a", "b", "mid") and x.next.high == 1


def rates(trial):
    """adam is best at 1e-4, and sgd as high as it may go."""
    if trial.suggest_categorical("optimizer", ["adam", "sgd"]) == "adam":
        return abs(math.log10(trial.suggest_float("lr", 1e-5, 1e-2, log=True)) + 4)
    return -math.log10(trial.suggest_float("lr", 1e-3, 0.5, log=True) / 0.5) * 0.5


def pasted(advice, trials=40):
    return run(lambda trial: exec(advice.next_space_code, {"trial": trial}) or 0, trials).trials


def test_each_branch_has_its_own_range_good_range_and_pressed_bound(tmp_path):
    advice = advice_of(run(rates, 150, storage=tmp_path / "j"))
    _, adam, sgd = sorted(advice.parameters, key=lambda each: each.branch or "")
    assert (adam.branch, sgd.branch) == ("if optimizer in ['adam']", "if optimizer in ['sgd']")
    assert (adam.searched.high, adam.presses) == (1e-2, None)
    assert (sgd.searched.low, sgd.presses) == (1e-3, "upper")
    assert 1e-5 < adam.next.low < adam.good[0] < adam.good[1] < adam.next.high < 1e-3
    assert adam.next.contains(1e-4) and 0.02 < sgd.next.low < sgd.good[0] and sgd.next.high > 0.5
    drawn = {(t.params["optimizer"], t.distributions["lr"]) for t in pasted(advice)}
    assert drawn == {("adam", adam.next), ("sgd", sgd.next)}
    printed = CliRunner().invoke(main, ["explain", str(tmp_path / "j")]).stdout
    assert "upper bound of lr (if optimizer in ['sgd']), 0.5." in printed
    assert "\n  if optimizer in ['adam'] " in printed and "--float" not in printed
    told = json.loads(CliRunner().invoke(main, ["explain", str(tmp_path / "j"), "--json"]).stdout)
    assert told["next_space_flags"] is None
    assert [each["name"] for each in told["shares"]].count("lr") == 1


def test_a_branch_keeps_its_ranges_together_when_they_were_changed():
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["a", "b"])
        low = {"a": 0, "b": 10}[kind] + (trial.number >= 30)
        return trial.suggest_float("x", low, low + 2) % 10

    found = {each.searched for each in advice_of(run(objective)).parameters[1:]}
    assert found == {atune.FloatDistribution(0, 3), atune.FloatDistribution(10, 13)}


def by_choices(trial):
    family = trial.suggest_categorical("family", ["bert", "gpt"])
    size = trial.suggest_categorical("size", {"bert": ["s", "m"], "gpt": ["m", "xl"]}[family])
    if size == "m":
        trial.suggest_float("x", 0, 1)


def by_a_count(trial):
    if trial.suggest_int("frozen", 0, trial.suggest_int("layers", 1, 3)) >= 2:
        trial.suggest_float("x", 0, 1)


def by_two_choices(trial):
    a, b = (trial.suggest_categorical(name, [False, True]) for name in "ab")
    trial.suggest_float("x", 0, 9 if a and b else 1)


def by_either(trial):
    a, b = trial.suggest_categorical("a", [False, True]), trial.suggest_int("b", 1, 4)
    if a or b > 3:
        trial.suggest_float("x", 0, 1)


def within_a_condition(trial):
    if (kind := trial.suggest_categorical("kind", ["a", "b", "c"])) != "c":
        trial.suggest_int("x", 1, 3 if kind == "a" else 9)
    else:
        trial.suggest_int("constant", 3, 3)


@pytest.mark.parametrize(
    "ask", [by_choices, by_a_count, by_two_choices, by_either, within_a_condition]
)
def test_the_code_takes_the_objectives_own_branches(ask):
    advice = advice_of(run(lambda trial: ask(trial) or trial.suggest_float("loss", 0, 1), 90))
    for trial in pasted(advice):
        study = atune.create_study()
        study.enqueue_trial(dict(trial.params))
        study.optimize(lambda again: ask(again) or 0, n_trials=1)
        wanted = {name: each for name, each in trial.distributions.items() if name != "loss"}
        assert study.trials[0].distributions == wanted
    assert not any("do not show why" in sentence for sentence in advice.sentences)


def test_branches_of_a_threshold_leave_no_gap():
    def objective(trial):
        trial.suggest_float("x", *((0, 1) if trial.suggest_float("a", 0, 1) > 0.5 else (5, 6)))
        return trial.suggest_float("loss", 0, 1)

    trials = pasted(advice_of(run(objective)), 200)
    assert all((t.params["a"] > 0.5) == (t.params["x"] <= 1) for t in trials)


@pytest.mark.parametrize(
    ("ask", "said"),
    [
        (lambda t: t.suggest_float("y", t.suggest_float("x0", 0, 1), 1), "range of y differs"),
        (lambda t: t.suggest_float("y", 0, 1 + (t.number > 40)), "range of y differs"),
        (lambda t: t.number > 20 and t.suggest_float("y", 0, 1), "Some trials lack y"),
        (lambda t: t.number != 4 and t.suggest_float("y", 0, 1), "Some trials lack y"),
        (lambda t: t.number % 2 and t.suggest_float("y", 0, 1), "Some trials lack y"),
    ],
)
def test_no_branch_is_made_up_and_the_output_says_what_it_could_not_explain(ask, said):
    advice = advice_of(run(lambda trial: line(trial) + 0 * ask(trial), sampler=Tpe()))
    assert "if " not in advice.next_space_code
    assert any(said in sentence for sentence in advice.sentences)


@pytest.mark.parametrize("noise", [0, 0.2])
def test_the_outlook_says_when_a_gain_may_be_luck(noise):
    study = run(lambda trial: line(trial) + random.Random(trial.seed).gauss(0, noise))
    assert any("luckier" in sentence for sentence in advice_of(study).sentences) == bool(noise)


def test_too_few_trials_are_said_and_are_no_error(tmp_path):
    run(line, 3, storage=tmp_path / "j")
    result = CliRunner().invoke(main, ["explain", str(tmp_path / "j")])
    assert result.exit_code == 0 and "too few trials" in result.stdout
    assert "Next space" not in result.stdout
