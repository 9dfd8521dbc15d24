"""What a trial leaves behind: no model, no lost value, and no stale error."""

import gc
import weakref

import optuna
import pytest

import atune
from atune.optuna import Storage
from tests.support import run_atune


class Model:
    pass


def chained(model):
    try:
        raise MemoryError
    except MemoryError as error:
        raise RuntimeError from error


def pruned(model):
    raise atune.TrialPruned


def kept(model):
    error = ValueError(model)
    raise error


@pytest.mark.slow
@pytest.mark.parametrize("fail", [chained, pruned, kept, lambda model: model.typo, lambda m: m])
def test_the_next_trial_finds_the_model_of_a_failed_one_gone(fail):
    models, alive = [], []

    def objective(trial):
        alive.extend(filter(None, (model() for model in models)))
        models.append(weakref.ref(model := Model()))
        return fail(model) if trial.number % 2 else 0.0

    gc.disable()
    try:
        atune.create_study().optimize(objective, 6)
    finally:
        gc.enable()
    assert len(models) == 6 and not alive


def test_a_rerun_that_runs_nothing_raises_no_old_error(journal, caplog):
    with pytest.raises(atune.TooManyFailures, match="NameError"):
        atune.create_study(storage=journal).optimize(lambda trial: eval("typo"), 3)
    caplog.clear()
    atune.create_study(storage=journal).optimize(lambda trial: 0.0, 3)
    assert "all failed in earlier runs" in caplog.text and "typo" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("between", [0, 20])
@pytest.mark.parametrize("by_number", [False, True])
def test_an_enqueued_trial_that_is_told_by_hand_keeps_its_values(journal, between, by_number):
    study = atune.create_study(storage=journal)
    study.optimize(lambda t: t.suggest_float("x", 1, 2) + t.suggest_int("n", 1, 9), 1)
    study.optimize(lambda t: 9 + t.suggest_float("other", 1, 2), 1 + between)
    study.enqueue_trial({"x": 1.5, "n": 3})
    trial = study.ask(detached=True)
    assert trial.params == {"x": 1.5, "n": 3}
    if by_number:
        atune.load_study(storage=journal).tell(trial.number, 0.0)
    else:
        study.tell(trial, 0.0)
    assert study.best_trial.params == {"n": 3, "x": 1.5}
    assert run_atune("audit", journal, "--rederive").returncode == 0


@pytest.mark.parametrize("sampler", ["Random", "Tpe", "GpEi", "Cmaes"])
def test_values_of_unknown_range_are_still_the_trials_params(journal, caplog, sampler):
    given = {"batch": 32, "norm": None, "x": 0.5}
    study = atune.create_study(storage=journal, sampler=getattr(atune.samplers, sampler)())
    study.enqueue_trial(given)
    assert study.tell(study.ask(), 0.0).params == given and not caplog.messages
    study.optimize(lambda trial: trial.suggest_categorical("batch", [16, 32]), 12)
    best = atune.replay(journal).study().best_trial
    assert best.params == study.best_params == given and study.counts["complete"] == 12
    assert best.distributions["x"] == atune.FloatDistribution(0.5, 0.5)
    assert optuna.load_study(study_name=None, storage=Storage(journal)).best_params == given


def test_a_misspelt_enqueued_name_is_pointed_out(caplog):
    study = atune.create_study()
    study.enqueue_trial({"learning_rte": 0.1})
    study.optimize(lambda trial: trial.suggest_float("learning_rate", 0, 1), 1)
    assert "'learning_rte'" in caplog.text and "Did you mean 'learning_rate'?" in caplog.text


def test_a_value_of_unknown_range_stands_beside_those_that_were_asked_for():
    study = atune.create_study()
    study.enqueue_trial({"batch": 32, "x": 0.5})
    (trial := study.ask()).suggest_float("x", 0, 1)
    study.tell(trial, 0.0)
    assert study.best_params == {"batch": 32, "x": 0.5}
    assert list(study.trials_dataframe()["params_batch"]) == [32]
