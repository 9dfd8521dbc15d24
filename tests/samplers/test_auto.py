"""What `Auto` does beyond the promises that all samplers share."""

import math
import statistics

import numpy as np
import pytest
from scipy.optimize import approx_fprime

import atune
from atune.samplers import Auto, Random
from atune.samplers.auto import model
from atune.samplers.auto.failures import FailureModel
from atune.samplers.forecast import forecast
from atune.schedulers import Asha
from tests.samplers.cases import derive_again, requeue, view_of
from tests.support import run_atune

NUMBERS = np.zeros(2, bool)


def run(objective, trials, prior=None, **options):
    study = atune.create_study(sampler=Auto(prior), **options)
    study.optimize(objective, trials)
    return study


def reason(study, number):
    return view_of(study).note(number, "Auto").content["reason"]


def valley(trial):
    places = [trial.suggest_float(f"x{index}", -5, 5) for index in range(5)]
    return sum(abs(x - best) ** 1.5 for x, best in zip(places, [3, -2, 1, -3.5, 2.5], strict=True))


def prior_at(*places):
    return {f"x{index}": place for index, place in enumerate(places)}


def test_it_starts_in_the_middle_and_then_covers_each_fifth_of_each_range():
    trials = run(valley, 6).trials
    assert set(trials[0].params.values()) == {0.0}
    for name in trials[0].params:
        assert sorted((trial.params[name] + 5) // 2 for trial in trials[1:]) == [0, 1, 2, 3, 4]


def test_it_finds_the_best_branch_and_the_best_value_within_it():
    def objective(trial):
        if trial.suggest_categorical("kind", ["tree", "net", "line"]) == "net":
            return (math.log10(trial.suggest_float("rate", 1e-6, 1, log=True)) + 4) ** 2
        return 0.3 + abs(trial.suggest_int("depth", 1, 30) - 7) / 10

    assert run(objective, 25).best_value < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_under_three_tenths_fail_where_the_best_point_borders_on_failure(seed):
    def objective(trial):
        batch = trial.suggest_int("batch", 8, 1024, log=True)
        width = trial.suggest_int("width", 16, 2048, log=True)
        if batch * width > 2**16:
            raise MemoryError
        return (trial.suggest_float("drop", 0, 1) - 0.2) ** 2 - math.log2(batch * width**2)

    study = run(objective, 60, seed=seed)
    assert 0 < study.counts["failed"] < 18 and study.best_value < -26.8
    assert reason(study, 59).endswith("that failed")


def test_failures_that_strike_at_random_rule_nothing_out():
    random = np.random.default_rng(0)
    points = random.random((200, 2))
    flaky = FailureModel(points, random.random(200) < 0.3, NUMBERS)
    assert np.ptp(flaky.log_weight(points)) < 1
    walled = FailureModel(points, points[:, 0] > 0.6, NUMBERS)
    inside, beyond = walled.log_weight(np.array([[0.5, 0.5], [0.7, 0.5]]))
    assert inside > -0.1 and beyond < -1000


@pytest.mark.slow
def test_it_spreads_along_a_front():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        return x, (1 - x) ** 2 + sum((trial.suggest_float(n, -1, 1) - 0.4) ** 2 for n in "ab")

    front = [t.values for t in run(objective, 35, directions=["minimize"] * 2).pareto_front()]
    assert {min(int(4 * x), 3) for x, y in front if y - (1 - x) ** 2 < 0.02} == {0, 1, 2, 3}


@pytest.mark.slow
def test_a_diverged_trial_does_not_blind_it():
    study = run(lambda trial: 1e30 if (v := valley(trial)) and trial.number == 2 else v, 40)
    assert study.best_value < 1


@pytest.mark.slow
def test_a_long_study_looks_closely_at_its_best_trial_in_turn():
    def objective(trial):
        return abs(trial.suggest_float("x", 0, 1) - 0.3) + abs(trial.suggest_float("y", 0, 1) - 0.6)

    storage = atune.MemoryStorage()
    atune.create_study(storage=storage).optimize(objective, 300)
    before = atune.load_study(storage=storage).best_value
    study = run(objective, 330, storage=storage)
    assert study.best_value < before / 5
    assert "160 trials expects" in reason(study, 328) and "near the best" in reason(study, 329)


def test_a_study_past_its_models_is_handed_to_tpe():
    study = run(lambda t: [t.suggest_float("x", 0, 1)] * 5, 12, directions=["minimize"] * 5)
    assert study.counts["complete"] == 12 and "Tpe" in reason(study, 11)


def curve(trial):
    floor = abs(trial.suggest_float("x", 0, 1) - 0.8) + abs(trial.suggest_float("y", 0, 1) - 0.15)
    for step in range((trial.checkpoint or (0,))[0] + 1, 28):
        trial.report(loss := floor + 1 / step, step, checkpoint=str(step))
        if trial.should_prune():
            raise atune.TrialPruned
    return loss


def test_it_learns_from_paused_trials():
    def misses(sampler):
        study = atune.create_study(sampler=sampler, scheduler=Asha(max_resource=27, promote=True))
        study.optimize(curve, 20)
        assert study.counts["paused"] > 8
        return statistics.median(trial.intermediates[0][1][0] - 1 for trial in study.trials[12:])

    assert misses(Auto()) < misses(Random()) / 3


@pytest.mark.slow
def test_it_learns_from_running_trials_and_a_past_view_keeps_their_curves(journal):
    study = atune.create_study(
        storage=journal, sampler=Auto(), space={"x": atune.FloatDistribution(0, 1)}
    )
    running = [study.ask() for _ in range(8)]
    for trial in running:
        trial.report((trial.params["x"] - 0.8) ** 2, 1)
    then = view_of(study).seq
    x = study.ask().params["x"]
    assert abs(x - 0.8) < 0.1 and reason(study, 8).startswith("a model of 8 trials")
    running[0].report(9.0, 2)
    requeue(study, running[1])
    assert not view_of(study).reports(1)
    assert [len(view_of(study, then).reports(number)) for number in (0, 1)] == [1, 1]
    assert derive_again(journal) == 9
    assert run_atune("audit", journal, "--rederive").returncode == 0


def test_a_forecast_follows_what_the_other_curves_did():
    early = np.array([1.0, 2, 3, 4, 5, 6, 1.5, 5.5])
    for final, order in [(early, [6, 7]), (7 - early, [7, 6])]:
        losses = np.column_stack([early, np.where(np.arange(8) < 6, final, np.nan)])
        gaps, deviations = forecast(np.ones(1), losses).final_gaps()
        assert gaps[order[0]] < 0.5 < 1 < gaps[order[1]]
        assert (deviations[:6] == 0).all() and (deviations[6:] > 0).all()


@pytest.mark.slow
def test_a_prior_is_tried_first_and_only_once_by_many_workers(journal):
    prior = prior_at(2.5, -1, 1.5)
    study = atune.create_study(storage=journal, sampler=Auto(prior))
    for trial in [study.ask() for _ in range(4)]:
        study.tell(trial, valley(trial))
    atune.load_study(storage=journal).optimize(valley, 8)
    assert study.trials[0].params == prior_at(2.5, -1, 1.5, 0, 0)
    assert [trial.params["x0"] == 2.5 for trial in study.trials].count(True) == 1
    assert "because it is the prior" in run_atune("history", journal, 0).stdout
    assert "because a model of 7 trials expects" in run_atune("history", journal, 7).stdout
    assert run_atune("audit", journal, "--rederive").returncode == 0


def test_a_new_prior_is_tried_in_an_old_study(journal):
    run(valley, 8, prior_at(1, 1), storage=journal)
    assert run(valley, 10, prior_at(2, 2), storage=journal).trials[8].params["x1"] == 2


@pytest.mark.slow
def test_a_good_prior_draws_the_search_and_a_wrong_one_fades():
    good = run(valley, 12, prior_at(2.5, -1, 1.5, -3, 2))
    plain, wrong = run(valley, 12), run(valley, 40, prior_at(-4, 4, -4, 4, -4))
    later = [statistics.median(t.value for t in study.trials[6:]) for study in (good, plain)]
    assert later[0] < later[1] / 2 and "prior" in reason(good, 11)
    assert wrong.best_value < 1.5 and "prior" not in reason(wrong, 39)


def test_a_prior_that_does_not_fit_is_pointed_out_once(caplog):
    study = run(valley, 8, {"x0": 9, "x_1": 1})
    assert study.trials[0].params["x0"] == 5 and len(caplog.messages) == 2
    assert "x0=9 is not in" in caplog.text and "names 'x_1'" in caplog.text


@pytest.mark.parametrize("prior", [[1], {"x": [1]}, {"db": "sql://me:swordfish@db"}])
def test_a_prior_that_cannot_be_stored_is_refused(prior):
    with pytest.raises(atune.UsageError, match="prior"):
        Auto(prior)


def test_enqueued_values_are_held_while_the_rest_is_chosen():
    def objective(trial):
        return (trial.suggest_float("x", 0, 1) - trial.suggest_float("y", 0, 1)) ** 2

    storage = atune.MemoryStorage()
    atune.create_study(storage=storage).optimize(objective, 40)
    study = atune.load_study(storage=storage, sampler=Auto())
    for x in (0.2, 0.8):
        study.enqueue_trial({"x": x})
    study.optimize(objective, 42)
    assert [t.params["y"] for t in study.trials[40:]] == pytest.approx([0.2, 0.8], abs=0.1)


@pytest.mark.parametrize("are_gaps", [True, False])
def test_the_misfit_has_the_gradient_that_it_claims(are_gaps):
    random, categorical = np.random.default_rng(1), np.array([False, False, True])
    points = np.column_stack([random.random((12, 2)), random.choice([0.25, 0.75], 12)])
    data = model.Data(
        points, categorical, random.random(12) * 3, random.random(12) / 5, are_gaps, 1
    )
    features, scores = random.normal(size=(12, 4)), random.normal(size=10) / 2
    arguments = data, features @ features.T
    rises = approx_fprime(scores, lambda each: model.misfit(each, *arguments)[0], 1e-6)
    assert model.misfit(scores, *arguments)[1] == pytest.approx(rises, abs=1e-3)


@pytest.mark.parametrize("unit", [0.01, 100])
def test_reports_in_another_unit_than_the_result_teach_as_much(unit):
    def objective(trial):
        loss = sum((trial.suggest_float(n, -5, 5) - at) ** 2 for n, at in [("x", 1), ("y", -2)])
        for step in range(1, 10):
            trial.report(unit * (loss + 1 / step), step)
            if trial.should_prune():
                raise atune.TrialPruned
        return loss

    assert run(objective, 25, scheduler=Asha(max_resource=9)).best_value < 0.2


def test_it_keeps_out_of_where_trials_prune_themselves_without_a_report():
    def objective(trial):
        if (x := trial.suggest_float("x", -5, 5)) > 0:
            raise atune.TrialPruned
        return (x + 1) ** 2

    study = run(objective, 25)
    assert study.counts["pruned"] < 10 and study.best_value < 0.01
