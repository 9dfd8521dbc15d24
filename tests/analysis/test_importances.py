import math
import random

import pytest

import atune
from atune.analysis.importances import importances
from atune.samplers import Tpe
from tests.support import need_module
from tools import bench_importances as bench


def run(objective, trials=60, **options):
    study = atune.create_study(**options)
    study.optimize(objective, n_trials=trials)
    return study


def found(study):
    with study.folded() as folded:
        return importances(*folded)


def units(trial, count):
    return [trial.suggest_float(f"x{axis}", 0, 1) for axis in range(count)]


def line(trial):
    x = units(trial, 3)
    return 2 * x[0] + x[1]


LINE = pytest.approx({"x0": 0.8, "x1": 0.2, "x2": 0}, abs=0.03)


@pytest.mark.parametrize("sampler", [None, Tpe()])
@pytest.mark.parametrize(
    ("function", "truth"),
    [
        (lambda x: 10 * x[0] + x[1], [100 / 101, 1 / 101, 0]),
        (lambda x: x[0] ** 2 + 0.1 * x[1] ** 2, [100 / 101, 1 / 101, 0]),
        (lambda x: (x[0] - 0.5) * (x[1] - 0.5), [0.5, 0.5, 0]),
    ],
)
def test_shares_are_the_true_total_effects_under_any_sampler(function, truth, sampler):
    shares = found(run(lambda trial: function(units(trial, 3)), sampler=sampler)).shares
    assert sum(each.share for each in shares) == pytest.approx(1)
    assert shares == sorted(shares, key=lambda each: -each.share)
    for each in shares:
        true = truth[int(each.name[1])]
        assert each.low - 1e-4 <= true <= each.high
        assert each.high - each.low < (0.2 if true == 0.5 else 0.02) * (2 if sampler else 1)


@pytest.mark.slow
@pytest.mark.parametrize("title", ["Friedman", "saturating"])
@pytest.mark.parametrize(("sampler", "seeds", "widest"), [("Tpe", 12, 0.45), ("Random", 3, 0.15)])
def test_intervals_allow_for_what_the_sampler_left_unseen(title, sampler, seeds, widest):
    truth, held, widths = bench.truth(task := bench.TASKS[title]), [], []
    for seed in range(seeds):
        for each in found(bench.run(task, sampler, 100, seed)).shares:
            if true := truth[int(each.name[1])]:
                held.append(each.low <= true <= each.high)
                widths.append(each.high - each.low)
    assert sum(held) >= 0.83 * len(held) and sum(widths) < widest * len(widths)


@pytest.mark.slow
def test_many_random_trials_give_narrow_intervals_however_noisy_they_are():
    task = bench.Task(20, lambda x: 2 * x[0] + x[1], noise=1.5)
    first = found(bench.run(task, "Random", 3000, 0)).shares[0]
    assert first.name == "x0" and first.high - first.low < 0.35


def test_nothing_is_unseen_in_a_grid_that_was_tried_whole():
    def objective(trial):
        loss = 2 * trial.suggest_int("a", 0, 1) + trial.suggest_int("b", 0, 1)
        return loss + random.Random(trial.seed).gauss(0, 0.02)

    first, _ = found(run(objective)).shares
    assert 0.75 < first.low < 0.8 < first.high < 0.85


def test_a_stray_extreme_is_not_blamed_along_with_the_bad_end_of_the_space():
    shares = bench.run(bench.TASKS["bowl, one outlier"], "Tpe", 300, 0).importances()
    assert (shares["x0"], shares["x3"]) == pytest.approx((0.77, 0), abs=0.04)


def test_a_lone_trial_at_the_bad_end_of_the_space_is_not_left_out():
    task = bench.Task(5, lambda x: math.exp(-6 * x[0]) + math.exp(-4 * x[1]) / 2 + x[2] / 5)
    importances = found(bench.run(task, "Tpe", 100, 1))
    assert importances.trials == 100


def test_a_parameter_that_only_moved_along_with_another_gets_nothing():
    study, draws = atune.create_study(), random.Random(0)
    for number in range(60):
        x0 = draws.random()
        study.enqueue_trial({"x0": x0, "x2": x0 if number >= 8 else draws.random()})
    study.optimize(line, n_trials=60)
    assert study.importances() == LINE


@pytest.mark.parametrize("outlier", [1e9, 1e308, math.inf])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_diverged_trial_does_not_set_the_scale(outlier, sign):
    def objective(trial):
        return sign * (line(trial) + (outlier if trial.number == 7 else 0))

    assert run(objective, direction="minimize" if sign > 0 else "maximize").importances() == LINE


def test_a_parameter_that_makes_trials_diverge_matters():
    def objective(trial):
        return line(trial) + (math.inf if trial.suggest_float("x2", 0, 1) > 0.8 else 0)

    shares = run(objective).importances()
    assert shares["x2"] > 0.3 and shares["x0"] > 0.15


@pytest.mark.parametrize(("sampler", "trials", "seed"), [(None, 100, 0), (Tpe(), 25, 1)])
def test_a_bad_region_counts_with_its_true_values_even_if_two_trials_found_it(
    sampler, trials, seed
):
    def objective(trial):
        x = units(trial, 4)
        return (x[0] > 0.8) + 0.5 * (x[1] - 0.3) ** 2 + 0.1 * x[2]

    shares = run(objective, trials, sampler=sampler, seed=seed).importances()
    assert shares["x0"] == pytest.approx(0.97, abs=0.04)


def test_trials_that_diverge_at_random_are_left_out_but_not_if_two_parameters_cause_it():
    def of_both(trial):
        x = units(trial, 3)
        return math.inf if (x[0] - 0.5) * (x[1] - 0.5) > 0.04 else 0.0

    def at_random(trial):
        return line(trial) + (math.inf if random.Random(trial.seed).random() < 0.2 else 0)

    assert run(of_both).importances() == pytest.approx({"x0": 0.5, "x1": 0.5, "x2": 0}, abs=0.15)
    assert run(at_random).importances() == LINE


def test_a_jump_that_few_trials_crossed_is_not_put_down_to_another_parameter():
    def objective(trial):
        x = units(trial, 5)
        return 2 * (x[0] > 0.6) + math.floor(3 * x[1]) / 2

    shares = run(objective, 100, sampler=Tpe(), seed=2).importances()
    assert (shares["x0"], shares["x1"]) == pytest.approx((0.85, 0.15), abs=0.04)


def test_a_slope_in_much_noise_is_not_taken_for_noise():
    def objective(trial):
        return units(trial, 5)[0] + random.Random(trial.seed).gauss(0, 0.29)

    assert run(objective, 100, sampler=Tpe(), seed=0).importances()["x0"] > 0.9


def test_pruned_trials_count_by_how_they_stood_at_their_step():
    def objective(trial):
        loss = line(trial)
        for step in range(3):
            trial.report(loss + 10 * (2 - step), step)
            if trial.suggest_float("x2", 0, 1) > 0.6:
                raise atune.TrialPruned
        return loss

    assert run(objective).importances() == LINE


def test_a_conditional_parameter_counts_where_it_is_used():
    def objective(trial):
        if trial.suggest_categorical("kind", ["a", "b"]) == "a":
            return trial.suggest_float("a", -1, 1)
        trial.suggest_float("b", -1, 1)
        return 0.0

    # Drawing `a` again gives a mean square of 1/2 * 2/3, and drawing `kind` again 1/2 * 1/3.
    truth = {"a": 2 / 3, "kind": 1 / 3, "b": 0}
    assert run(objective).importances() == pytest.approx(truth, abs=0.04)


def test_a_name_is_measured_over_each_branchs_own_range():
    def objective(trial):
        if trial.suggest_categorical("kind", ["a", "b"]) == "a":
            return 1000 * trial.suggest_float("x", -1e-3, 1e-3) + trial.suggest_float("y", -1, 1)
        return trial.suggest_float("x", 99, 101) - 100 + trial.suggest_float("y", -1, 1)

    # Drawing `kind` again draws `x` again half the time.
    assert run(objective).importances() == pytest.approx(
        {"x": 0.4, "y": 0.4, "kind": 0.2}, abs=0.04
    )


def test_log_ranges_integers_many_choices_and_constants_are_measured_alike():
    effects = {f"c{index}": index * 7 % 20 for index in range(20)}

    def objective(trial):
        trial.suggest_int("constant", 3, 3)
        trial.suggest_categorical("idle", list(effects))
        rate = math.log10(trial.suggest_float("rate", 1e-4, 1, log=True))
        choice = effects[trial.suggest_categorical("choice", list(effects))]
        return 5 * rate + trial.suggest_int("count", 1, 20) + choice

    truth = {"rate": 1 / 3, "count": 1 / 3, "choice": 1 / 3, "idle": 0, "constant": 0}
    assert run(objective, 100).importances() == pytest.approx(truth, abs=0.04)


def test_a_range_that_drifted_counts_whole_and_a_later_parameter_counts_too():
    study = run(lambda trial: 2 * trial.suggest_float("x0", 0, 1), 30)
    study.optimize(
        lambda trial: 2 * trial.suggest_float("x0", 0, 0.3) + trial.suggest_float("x1", 0, 1),
        n_trials=60,
    )
    assert study.importances() == pytest.approx({"x0": 0.8, "x1": 0.2}, abs=0.04)


@pytest.mark.slow
def test_a_study_with_more_trials_than_the_model_takes_has_the_same_shares():
    importances = found(run(line, 12_000))
    assert importances.trials == 12_000
    assert {each.name: each.share for each in importances.shares} == LINE


def test_each_objective_has_its_own_shares():
    study = run(
        lambda trial: units(trial, 2), 20, directions=["minimize"] * 2, metric_names=["a", "b"]
    )
    assert study.importances()["x0"] > 0.99
    assert study.importances("b") == study.importances(1) and study.importances(1)["x1"] > 0.99
    with pytest.raises(atune.UsageError, match="no objective 2: it has 0, 1, 'a', 'b'"):
        study.importances(2)


@pytest.mark.parametrize(
    ("function", "trials", "reason"),
    [
        (line, 5, "too few trials.*at least 10"),
        (lambda trial: 0 * line(trial), 20, "the same result"),
        (lambda trial: line(trial) + math.inf, 20, "0 did not diverge"),
        (lambda trial: trial.number, 20, "No parameter varies"),
        (lambda trial: 0 * line(trial) + random.Random(trial.seed).random(), 60, "like noise"),
    ],
)
def test_without_an_answer_the_error_says_why(function, trials, reason):
    with pytest.raises(atune.NoResult, match=reason):
        run(function, trials).importances()


def test_shares_of_a_small_part_come_with_a_warning(caplog):
    study = run(lambda trial: line(trial) + random.Random(trial.seed).gauss(0, 1), 100)
    assert next(iter(study.importances())) == "x0"
    assert "explain only" in caplog.text


def test_a_replay_gives_the_same_bits(tmp_path):
    study = run(line, 20, storage=tmp_path / "j.jsonl")
    assert atune.replay(tmp_path / "j.jsonl").study().importances() == study.importances()


def test_a_file_of_optunas_has_importances(tmp_path):
    need_module("optuna")
    import optuna

    path = str(tmp_path / "optuna.log")
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(path))
    optuna.create_study(storage=storage, sampler=optuna.samplers.TPESampler(seed=0)).optimize(
        line, n_trials=25
    )
    assert atune.replay(path).study().importances() == LINE
