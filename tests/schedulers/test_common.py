"""What every scheduler promises."""

import pickle
import subprocess
import sys
from functools import partial

import pytest

import atune
from atune.schedulers import Asha, Auto, Hyperband, Median, Pbt
from atune.schedulers.tracking import Score
from tests.schedulers.cases import SCHEDULERS, derive_again, essence, learner

for_each = pytest.mark.parametrize("name", SCHEDULERS)


@pytest.mark.slow
@for_each
def test_one_worker_makes_the_same_study_across_stops_and_resumes(name, journal):
    straight = atune.create_study(scheduler=SCHEDULERS[name]())
    straight.optimize(learner, 10)
    atune.create_study(storage=journal, scheduler=SCHEDULERS[name]())
    for _ in range(7):
        study = atune.load_study(storage=journal)
        study.optimize(partial(learner, each_step=lambda trial, step, s=study: s.stop()), 10)
    assert essence(study) != essence(straight)
    study.optimize(learner, 10)
    assert essence(study) == essence(straight)


@pytest.mark.slow
@for_each
def test_every_decision_of_a_parallel_run_can_be_derived_again(name, journal):
    def trouble(trial, step):
        if (trial.number % 5, step) == (2, 3):
            raise RuntimeError("out of memory")

    study = atune.create_study(storage=journal, scheduler=SCHEDULERS[name]())
    study.enqueue_trial({"x": 0.4})
    study.optimize(partial(learner, each_step=trouble), 16, n_jobs=3)
    assert len(derive_again(journal)) > 8


@pytest.mark.parametrize("name", sorted(SCHEDULERS.keys() - {"Auto"}))
def test_a_report_is_read_once_however_long_the_study_or_the_trial(name, monkeypatch):
    read = []
    monkeypatch.setattr(
        "atune.schedulers.tracking.Score", lambda *fields: read.append(fields) or Score(*fields)
    )
    study = atune.create_study(scheduler=SCHEDULERS[name]())
    made = []
    study.optimize(partial(learner, last=20, each_step=lambda _, step: made.append(step)), 20)
    assert len(read) == len(made)


@for_each
def test_a_scheduler_is_its_settings_and_nothing_more(name):
    used, fresh = SCHEDULERS[name](), SCHEDULERS[name]()
    study = atune.create_study(scheduler=used)
    study.optimize(learner, 5)
    assert used == fresh == pickle.loads(pickle.dumps(used))
    assert pickle.dumps(used) == pickle.dumps(fresh)


@for_each
def test_with_several_objectives_a_scheduler_ranks_by_the_one_that_is_named(name):
    options = {"directions": ["minimize", "maximize"], "metric_names": ["size", "gain"]}
    with pytest.raises(atune.UsageError, match=r"has 2. Name one of \['size', 'gain'\]"):
        atune.create_study(scheduler=SCHEDULERS[name](), **options)
    with pytest.raises(atune.UsageError, match="none is 'loss'"):
        atune.create_study(scheduler=SCHEDULERS[name](metric="loss"), **options)

    def objective(trial, values):
        x = trial.suggest_float("x", 0, 1)
        for step in range((trial.checkpoint or (0,))[0] + 1, 6):
            trial.report(values(x), step, checkpoint="saved")
            if trial.should_prune():
                raise atune.TrialPruned
        return values(x)

    one = atune.create_study(scheduler=SCHEDULERS[name]())
    one.optimize(partial(objective, values=lambda x: x), 10)
    for metric in ("gain", 1):
        two = atune.create_study(scheduler=SCHEDULERS[name](metric=metric), **options)
        two.optimize(partial(objective, values=lambda x: [-x, -x]), 10)
        assert [(t.state, t.params) for t in two.trials] == [
            (t.state, t.params) for t in one.trials
        ]


@pytest.mark.parametrize(
    ("scheduler", "setting", "value"),
    [
        (Auto, "max_resource", 0),
        (Median, "interval_steps", 0),
        (Median, "metric", -1),
        (Asha, "min_resource", 0),
        (Asha, "max_resource", 1),
        (Asha, "reduction_factor", 2.5),
        (Asha, "promote", "no"),
        (Hyperband, "max_resource", "all"),
        (Pbt, "population_size", 1),
        (Pbt, "quantile_fraction", 0.75),
        (Pbt, "mutate", "rate"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(scheduler, setting, value):
    with pytest.raises(atune.UsageError, match=f"{setting} of {scheduler.__name__}"):
        scheduler(**{setting: value})


def test_schedulers_that_only_rank_need_no_numpy():
    names = "Asha, Hyperband, Median, Never, Pbt"
    code = f"import sys; from atune.schedulers import {names}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
