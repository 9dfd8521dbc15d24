"""Which names are used under which values is learnt from the finished trials."""

import numpy as np
import pytest

import atune
from atune.samplers.branches import _Learner, branches_at
from atune.samplers.cube import cube_of
from tests.samplers.cases import view_of


def nested(trial):
    trial.suggest_float("rate", 1e-4, 1, log=True)
    kind = trial.suggest_categorical("kind", ["tree", "net", None, 1, True])
    bias = trial.suggest_categorical("bias", [False, True])
    if kind == "net":
        for layer in range(trial.suggest_int("layers", 1, 3, log=True)):
            trial.suggest_int(f"units{layer}", 1, 64)
    if kind in ("tree", "net") and bias:
        trial.suggest_float("start", 0, 1)
    if kind is True:
        trial.suggest_float("only", 0, 1)
    return 0


def studied(objective, trials, seed=0):
    study = atune.create_study(seed=seed)
    study.optimize(objective, n_trials=trials)
    return study


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_both_forms_name_what_the_objective_asks_for(seed):
    branches = branches_at(view_of(studied(nested, 400, seed)))
    cube = cube_of(branches.space)
    points = cube.snap(np.random.default_rng(seed).random((200, len(cube))))
    study = atune.create_study()
    for point in points:
        study.enqueue_trial(cube.params(point))
    study.optimize(nested, n_trials=len(points))
    for point, active, trial in zip(
        points, branches.active(cube, points), study.trials, strict=True
    ):
        assert branches.used(cube.params(point)) == trial.params
        assert {*np.array(cube.names)[active]} == trial.params.keys()


def test_a_threshold_on_a_float_is_found():
    def objective(trial):
        return trial.suggest_float("y", 0, 1) if trial.suggest_float("x", 0, 1) > 0.5 else 0

    branches = branches_at(view_of(studied(objective, 100)))
    points = np.array([[0.1, 0.5], [0.45, 0.5], [0.51, 0.5], [1.0, 0.5]])
    assert branches.active(cube_of(branches.space), points)[:, 1].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("asks", [lambda number: number >= 20, lambda number: number % 2])
def test_a_name_that_no_value_explains_counts_as_used(asks):
    def objective(trial):
        x = trial.suggest_int("x", 0, 4)
        return trial.suggest_int("y", 0, 4) if asks(trial.number) else x

    branches = branches_at(view_of(studied(objective, 150)))
    assert all(branches.uses("y", {"x": x}) for x in range(5))


def test_a_past_view_has_the_rules_of_its_time():
    view = view_of(studied(nested, 60))
    assert branches_at(view).rules["start"]
    for count in (40, 9, 1):
        past = view.at(view.finished_seq(count - 1))
        assert branches_at(past) == branches_at(view_of(studied(nested, count)))


def test_a_few_trials_teach_another_worker_all_that_was_learnt():
    view = view_of(studied(nested, 500))
    expected = [branches_at(view.at(view.finished_seq(place))) for place in range(500)]
    positions, seen = view.key.caches.get(_Learner).lessons()
    view.key.caches.put(_Learner()).catch_up(view.key, positions, seen)
    assert [branches_at(view.at(view.finished_seq(place))) for place in range(500)] == expected
    assert len(positions) < 400
