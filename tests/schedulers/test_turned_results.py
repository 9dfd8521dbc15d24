"""An objective that returns the opposite of what it reports would have its best trials stopped."""

import numpy
import pytest

import atune
from atune.schedulers import Asha, Auto, Median


def optimized(result, scheduler, trials=12, **options):
    def objective(trial):
        accuracy = trial.suggest_float("accuracy", 0.6, 0.9)
        for step, drop in enumerate([0.2, 0, 0.1], 1):
            trial.report(accuracy - drop, step)
            if trial.should_prune():
                raise atune.TrialPruned
        return result(accuracy)

    study = atune.create_study(scheduler=scheduler, **options)
    study.optimize(objective, trials)
    return study


@pytest.mark.parametrize("scheduler", [Median(), Asha(), Auto(3)])
@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda best: 1 - best, "1 minus"),
        (lambda best: numpy.float32(1) - numpy.float32(best - 0.1), "1 minus"),
        (lambda best: 100 - best, "100 minus"),
        (lambda best: -best, "minus"),
    ],
)
def test_the_third_such_result_stops_the_study_and_is_kept(journal, scheduler, result, words):
    with pytest.raises(atune.UsageError, match=f"returns {words} what it reports"):
        optimized(result, scheduler, 40, storage=journal)
    assert atune.load_study(storage=journal).counts["complete"] == 3


class KnowsItsMetric:
    def judge(self, view, number):
        return None


@pytest.mark.parametrize("scheduler", [None, KnowsItsMetric()])
def test_reports_that_are_not_ranked_may_be_anything(scheduler):
    assert optimized(lambda best: 1 - best, scheduler).counts["complete"] == 12


@pytest.mark.parametrize(
    "result",
    [
        lambda best: best,
        lambda best: best / 2,
        lambda best: 1 - best if best > 0.85 else best + 0.01,
    ],
)
def test_other_results_go_on_even_if_some_add_up_by_chance(result):
    assert optimized(result, Median(n_startup_trials=40), 40).counts["complete"] == 40


def test_a_residual_that_falls_from_one_to_nothing_is_not_taken_for_one_minus_its_start():
    def objective(trial):
        trial.report(1.0, 1)
        return trial.suggest_float("residual", 1e-9, 1e-7)

    (study := atune.create_study(scheduler=Median())).optimize(objective, 6)
    assert study.counts["complete"] == 6
