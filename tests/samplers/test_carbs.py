"""Carbs maps the best value at every cost, and repeats the front's trials while they are noisy."""

import math
from collections import Counter
from functools import partial

import numpy as np
import pytest

import atune
from atune.samplers import Carbs, Random
from atune.samplers.cost_front import front_of, normal_scores
from atune.samplers.ranking import Results
from tests.samplers.cases import derive_again, view_of
from tests.support import outcomes
from tools.bench_cost import PRICED, front_volume


def loss(trial):
    steps = trial.suggest_int("steps", 1, 1000, log=True)
    return steps**-0.3 + (trial.suggest_float("x", 0, 1) - 0.3) ** 2


def priced(trial):
    value = loss(trial)
    trial.record_cost(trial.params["steps"])
    return value


def noisy(trial):
    if trial.suggest_categorical("kind", ["a", "b"]) == "a":
        trial.suggest_float("only a", 0, 1)
    return priced(trial) + trial.seed % 100 / 1e4


def run(objective, trials, storage=None, **settings):
    study = atune.create_study(storage=storage, sampler=Carbs(**settings))
    study.optimize(objective, n_trials=trials)
    return study


def repeats(study):
    view = view_of(study)
    notes = {trial.number: view.note(trial.number, "Carbs") for trial in study.trials}
    return {number: note.content["repeat_of"] for number, note in notes.items() if note}


@pytest.mark.slow
def test_it_beats_random_search_at_equal_total_cost():
    problem = PRICED[2]._replace(budget=2000)
    for seed in range(2):
        assert front_volume(Carbs(), problem, seed) > front_volume(Random(), problem, seed)


def test_the_front_grows_towards_both_ends_unless_the_cost_is_capped():
    free, capped = (
        [trial.params["steps"] for trial in run(priced, 36, max_cost=cap).trials[4:]]
        for cap in (None, 50)
    )
    assert min(free) <= 3
    assert max(free) > 200
    assert 30 < max(capped) <= 60


def test_the_first_trials_lie_near_the_centre():
    study = run(lambda trial: trial.suggest("rate", atune.around(1e-3, 1e4, log=True)), 4)
    assert all(1e-4 < trial.params["rate"] < 1e-2 for trial in study.trials)


def test_without_a_recorded_cost_the_steps_are_the_cost(caplog):
    def reporting(trial):
        trial.report(value := loss(trial), step=trial.params["steps"])
        return value

    by_steps = outcomes(run(reporting, 9))
    assert by_steps == outcomes(run(priced, 9))
    assert "no trial has a cost" not in caplog.text
    assert by_steps != outcomes(run(loss, 9))
    assert caplog.text.count("no trial has a cost") == 1


def test_steps_are_never_weighed_against_recorded_costs():
    def pruning(step, trial):
        if trial.number % 3 == 1:
            trial.report(loss(trial), step)
            raise atune.TrialPruned
        return priced(trial)

    few, many = (run(partial(pruning, step), 9).trials for step in (1, 5000))
    assert [trial.params for trial in few] == [trial.params for trial in many]


@pytest.mark.slow
def test_a_noisy_front_is_repeated_after_every_five_trials_and_across_a_resume(journal):
    unbroken = run(noisy, 24)
    for total in (5, 6, 13, 24):
        resumed = run(noisy, total, journal)
    assert outcomes(resumed) == outcomes(unbroken)
    assert derive_again(journal) >= 24
    repeated, trials = repeats(resumed), resumed.trials
    assert list(repeated) == [5, 11, 17, 23]
    assert all(trials[new].params == trials[old].params for new, old in repeated.items())
    assert max(Counter(repeated.values()).values()) <= 2


def test_repeats_stop_once_they_have_shown_no_noise():
    assert list(repeats(run(priced, 19))) == [5, 11]
    assert not repeats(run(noisy, 7, repeat_every=None))


def test_a_running_or_failed_repeat_is_not_handed_out_again():
    study = run(noisy, 5)
    first, _ = study.ask(), study.ask()
    study.tell(first, error="out of memory")
    study.ask()
    assert list(repeats(study)) == [5]


def test_a_trial_out_of_range_is_not_repeated():
    study = atune.create_study(sampler=Carbs())
    study.enqueue_trial({"steps": 1, "x": 1.5})
    study.optimize(priced, n_trials=6)
    assert study.trials[5].params == study.trials[repeats(study)[5]].params


def test_a_single_result_must_beat_the_best_of_the_cheaper_point():
    def front(*results):
        origins, costs, scores = map(np.array, zip(*results, strict=True))
        found = front_of(np.arange(len(results)), origins, costs, scores)
        return dict(zip(origins[found.rows].tolist(), found.scores.tolist(), strict=True))

    cheap = [(0, 1.0, 4.0), (0, 1.0, 2.0)]
    assert front(*cheap, (2, 2.0, 2.5)) == {0: 3.0}
    assert front(*cheap, (2, 2.0, 2.5), (2, 2.0, 2.5)) == {0: 3.0, 2: 2.5}
    assert front((5, 3.0, 1.75), *cheap, (2, 2.0, 1.5)) == {0: 3.0, 2: 1.5}


def test_scores_keep_only_the_order_and_put_infeasible_results_behind():
    losses = np.array([[1e300], [-math.inf], [2.0], [2.0], [0.0], [math.nan]])
    scores = normal_scores(Results(losses, np.array([0, 0, 0, 0, 1.0, 0]), np.arange(6)))
    assert scores[1] < scores[2] == scores[3] < scores[0] < scores[4] < scores[5] < 2


@pytest.mark.parametrize(
    "settings", [{"max_cost": 0}, {"radius": 0}, {"repeat_every": 0}, {"n_startup_trials": 1}]
)
def test_a_wrong_setting_is_refused_by_name(settings):
    with pytest.raises(atune.UsageError, match=f"{next(iter(settings))} of Carbs"):
        Carbs(**settings)
