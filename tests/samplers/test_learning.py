"""What each sampler is for: it finds what random search does not, and by its own rules."""

import math
import statistics
from types import SimpleNamespace

import numpy as np
import pytest

import atune
from atune import CategoricalDistribution as Choice
from atune import FloatDistribution as Float
from atune.samplers import Auto, Cmaes, GpEi, Nsga2, Random, Tpe
from tests.samplers.cases import proposed, set_aside, view_of


def run(sampler, objective, trials, **options):
    study = atune.create_study(sampler=sampler, **options)
    study.optimize(objective, n_trials=trials)
    assert not study.get_trials(states=["failed"])
    return study


def notes(study):
    view, name = view_of(study), type(study.sampler).__name__
    found = [view.note(trial.number, name) for trial in study.trials]
    return [note and note.content for note in found]


def bowl(trial):
    return sum((trial.suggest_float(name, -5, 5) - 2) ** 2 for name in "xyz")


def mixed(trial):
    rate = math.log10(trial.suggest_float("rate", 1e-6, 1, log=True))
    kind = trial.suggest_categorical("kind", ["a", "b", "c"])
    return (rate + 2) ** 2 + (trial.suggest_int("n", 0, 20) - 13) ** 2 / 10 + (kind != "b")


TRIALS = [
    (Auto(), 24),
    (Tpe(), 100),
    (Cmaes(), 150),
    (GpEi(), 24),
    (Nsga2(population_size=10), 200),
]
with_enough_trials = pytest.mark.parametrize(
    ("sampler", "trials"), TRIALS, ids=[type(sampler).__name__ for sampler, _ in TRIALS]
)


@pytest.mark.slow
@with_enough_trials
@pytest.mark.parametrize("objective", [bowl, mixed])
def test_it_beats_random_search_by_far(sampler, trials, objective):
    by_chance = [run(Random(), objective, trials, seed=seed).best_value for seed in range(9)]
    assert run(sampler, objective, trials).best_value < statistics.median(by_chance) / 3


@pytest.mark.slow
@with_enough_trials
def test_it_closes_in_on_the_edge_of_a_constraint_and_the_best_trial_is_feasible(sampler, trials):
    def objective(trial):
        x, y = trial.suggest_float("x", -5, 5), trial.suggest_float("y", -5, 5)
        trial.record_constraints([4 - x - y])
        return x * x + y * y

    study = run(sampler, objective, trials)
    assert 8 <= study.best_value < 8.4
    assert min(trial.values[0] for trial in study.trials) < 8


@pytest.mark.parametrize("sampler", [Tpe(), Nsga2(population_size=20)], ids=["Tpe", "Nsga2"])
def test_it_spreads_along_the_feasible_front(sampler):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.record_constraints([0.3 - x])
        return x, x - sum((trial.suggest_float(name, -1, 1) - 0.4) ** 2 for name in "abc")

    study = run(sampler, objective, 240, directions=["minimize", "maximize"])
    close = [cost for cost, gain in (t.values for t in study.pareto_front()) if cost - gain < 0.05]
    assert {min(int(cost * 4), 3) for cost in close} == {1, 2, 3}
    assert min(close) >= 0.3


def test_tpe_learns_a_parameter_that_only_one_branch_has():
    def objective(trial):
        if trial.suggest_categorical("branch", ["left", "right"]) == "left":
            return abs(trial.suggest_float("left", 0, 10) - 8) / 10
        return 0.5 + trial.suggest_float("right", 0, 1)

    late = [t.params["left"] for t in run(Tpe(), objective, 60).trials[40:] if "left" in t.params]
    assert len(late) > 12
    assert statistics.median(abs(value - 8) for value in late) < 1


def test_tpe_moves_away_from_running_trials():
    study = atune.create_study(sampler=Tpe(), space={"x": Float(0, 1)})
    for x in [0.2, 0.8] * 2 + [0.0, 0.5, 1.0] * 7:
        study.enqueue_trial({"x": x})
        study.tell(study.ask(), float(x not in (0.2, 0.8)))

    def share_on_the_left():
        points = [proposed(study.sampler, view_of(study), n).params for n in range(99, 129)]
        return statistics.mean(point["x"] < 0.5 for point in points)

    assert share_on_the_left() > 0.2
    for _ in range(6):
        study.enqueue_trial({"x": 0.2})
        study.ask()
    assert share_on_the_left() == 0


@pytest.mark.parametrize("sampler", [Tpe(n_startup_trials=2), GpEi(n_startup_trials=2)])
def test_a_small_grid_is_not_tried_twice_while_most_of_it_is_untried(sampler):
    study = run(sampler, lambda t: t.suggest_int("a", 0, 5) + t.suggest_int("b", 0, 5), 12)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 12


def test_a_cmaes_generation_closes_on_its_own_valued_trials_alone():
    study = atune.create_study(sampler=Cmaes(popsize=4), space={k: Float(-5, 5) for k in "xyz"})
    late = study.ask()
    study.tell(study.ask(), error="out of memory")
    study.enqueue_trial({"x": 2.0})
    study.optimize(bowl, n_trials=9)
    study.tell(late, -1e9)
    study.optimize(bowl, n_trials=12)
    generations = [note and note["generation"] for note in notes(study)]
    assert generations == [0, 0, None, 0, 0, 0, 0, 1, 1, 1, 1, 2]


def test_cmaes_draws_have_the_mean_and_the_width_that_were_set():
    study = atune.create_study(sampler=Cmaes(sigma0=0.05), space={k: Float(0, 20) for k in "xyz"})
    draws = [proposed(study.sampler, view_of(study), number).params for number in range(600)]
    for name in "xyz":
        values = [params[name] for params in draws]
        assert statistics.mean(values) == pytest.approx(10, abs=0.15)
        assert statistics.stdev(values) == pytest.approx(1, abs=0.12)


def test_cmaes_restarts_with_twice_the_population_on_a_plateau():
    study = run(Cmaes(popsize=4), lambda trial: 0 * bowl(trial), 34)
    places = [(note["run"], note["generation"]) for note in notes(study)[1:]]
    assert places[12:] == [(0, 3)] * 4 + [(1, 0)] * 8 + [(1, 1)] * 8 + [(1, 2)]


def test_cmaes_restarts_when_a_name_is_dropped_or_a_range_has_moved():
    study = run(Cmaes(popsize=4), bowl, 9)
    study.optimize(lambda trial: trial.suggest_float("x", -5, 5), n_trials=14)
    study.optimize(lambda trial: trial.suggest_float("x", 10, 50), n_trials=20)
    runs = [(note["run"], len(note["vector"])) for note in notes(study)[1:]]
    assert runs == [(0, 3)] * 9 + [(1, 1)] * 8 + [(2, 1)] * 2


def test_cmaes_leaves_a_wrong_integer_even_after_it_has_narrowed():
    def objective(trial):
        wanted = 1 if trial.number < 150 else 2
        return trial.suggest_float("x", -1, 1) ** 2 + abs(trial.suggest_int("n", 0, 3) - wanted)

    study = run(Cmaes(), objective, 330)
    assert {note["run"] for note in notes(study)[1:]} == {0}
    assert statistics.mode(trial.params["n"] for trial in study.trials[120:150]) == 1
    assert statistics.mode(trial.params["n"] for trial in study.trials[300:]) == 2


def test_cmaes_refuses_a_declared_space_without_a_range():
    with pytest.raises(atune.UsageError, match=r"needs a numeric range.*Tpe\(\)"):
        atune.create_study(sampler=Cmaes(), space={"kind": Choice([1, 2]), "x": Float(1, 1)})


def test_nsga2_parents_are_survivors_and_a_trial_set_aside_breeds_no_more():
    study = run(Nsga2(population_size=4), bowl, 12)
    assert [note["generation"] for note in notes(study)] == [0] * 4 + [1] * 4 + [2] * 4
    best = [trial.number for trial in sorted(study.trials, key=lambda trial: trial.values)]

    def parents():
        drawn = [proposed(study.sampler, view_of(study), number) for number in range(12, 92)]
        assert {each.note.content["generation"] for each in drawn} == {3}
        return {parent for each in drawn for parent in each.note.content["parents"]}

    assert parents() == set(best[:4])
    set_aside(study, best[0])
    assert parents() == set(best[1:4])


@pytest.mark.slow
def test_gp_ei_is_pure_and_still_learns_past_its_limits_on_size():
    study = run(GpEi(n_startup_trials=1203), bowl, 1205)
    fresh = proposed(GpEi(), view_of(study), 1205)
    assert fresh == proposed(study.sampler, view_of(study), 1205)
    assert study.best_trial.number >= 1203


def test_cmaes_draws_from_the_distribution_that_the_package_would():
    """We read two private members of `cmaes.CMA`. This fails if their meaning changes."""
    study = run(Cmaes(), bowl, 40)
    with study.sampler._cache.borrow(view_of(study), list) as runs:
        generation, cma = runs.at(view_of(study)), runs._cma
    normals = iter(np.eye(3))
    cma._rng = SimpleNamespace(randn=lambda count: next(normals))
    axes = np.array([cma.ask() - generation.mean for _ in range(3)]).T
    assert generation.number == 5
    assert generation.axes @ generation.axes.T == pytest.approx(axes @ axes.T, abs=1e-12)
