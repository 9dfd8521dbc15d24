"""In a long study a sampler looks at a bounded part of the trials, and still misses nothing."""

import numpy as np
import pytest

import atune
from atune.journal import view as views
from atune.samplers import Auto, Tpe, shortlist
from atune.samplers.cube import cube_of, inside
from tests.samplers.cases import set_aside, view_of

X = atune.FloatDistribution(0, 1)


@pytest.fixture
def soon_long(monkeypatch):
    for name, size in {"_LATEST": 8, "_SAMPLED": 8, "_BLOCK": 4}.items():
        monkeypatch.setattr(shortlist, name, size)


def curve(trial):
    x = trial.suggest("x", X)
    trial.report(x + 1, 1)
    if x > 0.7:
        raise atune.TrialPruned
    return x


def test_a_shortlist_holds_the_best_and_the_latest(soon_long):
    study = atune.create_study()
    study.optimize(curve, 202)
    set_aside(study, study.best_trial.number)
    counted = sorted(study.trials, key=lambda trial: trial.params["x"])[1:]
    points, results = shortlist.shortlist(view_of(study), cube_of({"x": X}), inside, 5)
    numbers = results.numbers.tolist()
    assert len(numbers) <= 8 + 8 + 4 + 5
    assert {trial.number for trial in counted[:5]} | {*range(194, 202)} <= {*numbers}
    assert {*numbers} <= {trial.number for trial in counted}
    assert points[:, 0].tolist() == [study.trials[number].params["x"] for number in numbers]


def test_a_branch_that_was_left_long_ago_keeps_its_results(soon_long):
    study = atune.create_study()
    study.optimize(lambda trial: trial.suggest("old" if trial.number < 5 else "x", X), 100)
    results = shortlist.shortlist(view_of(study), cube_of({"old": X}), inside, 2)[1]
    assert np.array_equal(results.numbers, np.arange(5))


@pytest.mark.parametrize("sampler", [Tpe(max_good=3), Auto()])
def test_a_long_study_is_the_same_across_stops(soon_long, sampler):
    whole, storage = atune.create_study(sampler=sampler), atune.MemoryStorage()
    whole.optimize(curve, 36)
    for total in (23, 30, 36):
        (study := atune.create_study(storage=storage, sampler=sampler)).optimize(curve, total)
    assert [trial.params for trial in study.trials] == [trial.params for trial in whole.trials]


def test_a_trial_that_was_paused_long_ago_is_not_repeated(journal, monkeypatch):
    def objective(trial):
        loss = trial.suggest_int("a", 0, 7) + trial.suggest_int("b", 0, 7) / 10
        for step in range(trial.checkpoint.step + 1 if trial.checkpoint else 1, 10):
            trial.report(loss, step, checkpoint="saved")
            if trial.should_prune():
                raise atune.TrialPruned
        return loss

    monkeypatch.setattr(views, "_LATEST_PAUSED", 2)
    scheduler = atune.schedulers.Asha(max_resource=9, promote=True)
    study = atune.create_study(storage=journal, sampler=Tpe(2), scheduler=scheduler)
    study.optimize(objective, 60)
    assert len(view_of(study).pending) > 20
    assert view_of(study).latest_pending == view_of(study).pending[-2:]
    assert len({(trial.params["a"], trial.params["b"]) for trial in study.trials}) == 60
    [derived] = atune.audit.audit(journal, rederive=True).rederived
    assert derived.trials_matched == 60
