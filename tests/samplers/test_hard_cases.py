"""What real studies do to a sampler. Any warning from numpy fails a test."""

import math
import sys

import pytest

import atune
from atune import CategoricalDistribution as Choice
from atune import FloatDistribution as Float
from atune import IntDistribution as Int
from tests.samplers.cases import (
    SAMPLERS,
    SEVERAL,
    assert_all_differ,
    proposed,
    requeue,
    set_aside,
    study_of,
    view_of,
)

pytestmark = pytest.mark.filterwarnings("error")
every_sampler = pytest.mark.parametrize("name", SAMPLERS)

HUGE = sys.float_info.max
VALUES = {
    "equal": [1.0],
    "infinite": [math.inf, 1.0, -math.inf, 2.0],
    "all infinite": [math.inf],
    "near the limits": [HUGE, -HUGE, 5e-324, 0.0],
    "nan": [math.nan, 1.0, 2.0],
    "all nan": [math.nan],
}
EXTREME_SPACE = {
    "widest": Float(-HUGE, HUGE),
    "widest log": Float(5e-324, HUGE, log=True),
    "tiniest": Float(0, 1e-323),
    "narrow log": Float(1e300, math.nextafter(1e300, HUGE), log=True),
    "wide grid": Float(-1e308, 1e308, step=1e308),
    "widest int": Int(-(2**63), 2**63 - 1),
    "narrow int": Int(2**63 - 3, 2**63 - 1),
    "narrow log int": Int(2**63 - 3, 2**63 - 1, log=True),
    "log int": Int(1, 2**62, log=True),
    "one float": Float(2, 2),
    "one int": Int(3, 4, step=2),
    "one choice": Choice(["only"]),
    "alike choices": Choice([1, 1.0, True, math.nan, 1]),
}
# One name's range in each of the phases of a study.
DRIFTS = {
    "bounds": [Float(-1, 1), Float(-100, 100), Float(1e3, 1e4), Float(5, 5), Float(0, 1)],
    "log": [Float(-1, 1), Float(1e-3, 1, log=True), Float(0, 1, step=0.25)],
    "int": [Int(-5, 5), Int(1, 100, log=True), Int(0, 100, step=50)],
    "choices": [Choice("a b c".split()), Choice("c b d".split()), Choice([None, 0])],  # noqa: SIM905
}


def bowl(trial):
    return (trial.suggest_float("x", -5, 5) - 2) ** 2 + (trial.suggest_float("y", -5, 5) + 1) ** 2


def assert_none_failed(study):
    """A sampler's error fails its trial, and so does a value outside its range."""
    assert [trial.error for trial in study.trials if trial.error] == []


@pytest.mark.slow
@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
@pytest.mark.parametrize(("name", "count"), [(n, 1) for n in SAMPLERS] + [(n, 2) for n in SEVERAL])
def test_odd_values_and_constraints_neither_break_nor_stall_it(name, count, values):
    def objective(trial):
        bowl(trial)
        trial.report([values[(trial.number + i) % len(values)] for i in range(count)], step=1)
        trial.record_constraints(
            [-1.0, values[trial.number // 2 % len(values)]][: trial.number % 3]
        )
        raise atune.TrialPruned

    study = study_of(name, objectives=count)
    study.optimize(objective, n_trials=11)
    assert_none_failed(study)
    assert_all_differ(study)


@every_sampler
@pytest.mark.parametrize("declared", [False, True])
def test_ranges_at_the_limits_of_floats_give_values_in_range(name, declared):
    def objective(trial):
        for key, distribution in EXTREME_SPACE.items():
            assert distribution.contains(trial.suggest(key, distribution))
        return trial.params["widest"]

    study = study_of(name, space=EXTREME_SPACE if declared else None)
    study.optimize(objective, n_trials=11)
    assert_none_failed(study)
    assert_all_differ(study)


@pytest.mark.slow
@every_sampler
@pytest.mark.parametrize("phases", DRIFTS.values(), ids=DRIFTS)
def test_a_range_may_drift(name, phases):
    def objective(trial):
        distribution = phases[trial.number // 5]
        value = trial.suggest("drifting", distribution)
        assert distribution.contains(value)
        return trial.suggest_float("x", 0, 1) + len(repr(value))

    study = study_of(name)
    study.optimize(objective, n_trials=5 * len(phases))
    assert_none_failed(study)


@every_sampler
def test_ranges_and_names_may_change_in_every_trial(name):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        trial.suggest_float(f"own {trial.number}", 0, 1)
        below = trial.suggest_float("below", 0, x)
        assert 0 <= below <= x
        return trial.suggest_categorical("pick", [trial.number, trial.number + 1]) - below

    study = study_of(name)
    study.optimize(objective, n_trials=12)
    assert_none_failed(study)


@every_sampler
def test_an_objective_may_have_no_parameter_or_exhaust_its_space(name):
    for objective in (lambda trial: 1.0, lambda trial: trial.suggest_int("n", 0, 1)):
        study = study_of(name)
        study.optimize(objective, n_trials=10)
        assert_none_failed(study)


@every_sampler
def test_enqueued_values_are_kept_even_out_of_range(name):
    given = [{"x": 1e300, "y": -math.inf}, {"x": math.nan}, {"y": 10**400}, {"x": 2.0, "y": -1.0}]

    def objective(trial):
        trial.suggest_float("x", -5, 5), trial.suggest_float("y", -5, 5)
        return trial.number % 5

    study = study_of(name)
    for total in (6, 16):
        numbers = [study.enqueue_trial(params) for params in given]
        study.optimize(objective, n_trials=total)
        for number, params in zip(numbers, given, strict=True):
            assert repr({key: study.trials[number].params[key] for key in params}) == repr(params)
    assert_none_failed(study)


@every_sampler
def test_a_failed_trial_teaches_nothing(name):
    def proposal_after_failure_at(x):
        study = study_of(name)
        study.optimize(bowl, n_trials=9)
        study.enqueue_trial({"x": x})
        trial = study.ask()
        trial.report(bowl(trial), step=1)
        study.tell(trial, error="out of memory")
        return proposed(study.sampler, view_of(study), 10)

    assert proposal_after_failure_at(2.0) == proposal_after_failure_at(-4.0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Tpe", "Cmaes", "GpEi", "Nsga2"])
def test_a_cliff_beside_the_best_point_does_not_swallow_the_study(name):
    def objective(trial):
        rate = trial.suggest_float("rate", 0, 1)
        return -rate if rate < 0.7 else math.nan

    study = study_of(name)
    study.optimize(objective, n_trials=100)
    assert sum(trial.state == "complete" for trial in study.trials[50:]) >= 15
    assert study.best_value < -0.68


@every_sampler
def test_trials_that_are_all_pruned_at_one_step_count_by_their_reports_there(name):
    def pruned(trial):
        trial.report(-bowl(trial), step=0)
        trial.report(bowl(trial), step=1)
        raise atune.TrialPruned

    studies = study_of(name), study_of(name)
    studies[0].optimize(bowl, n_trials=12)
    studies[1].optimize(pruned, n_trials=12)
    assert [t.params for t in studies[0].trials] == [t.params for t in studies[1].trials]


@every_sampler
def test_a_trial_set_aside_teaches_nothing_from_then_on(name):
    def later_params(value, aside):
        study = study_of(name)
        study.optimize(bowl, n_trials=2)
        trial = study.ask()
        bowl(trial)
        study.tell(trial, value)
        if aside:
            set_aside(study, trial.number)
        study.optimize(bowl, n_trials=12)
        return [trial.params for trial in study.trials]

    assert later_params(-99.0, aside=True) == later_params(99.0, aside=True)
    assert later_params(-99.0, aside=False) != later_params(99.0, aside=False)


@every_sampler
def test_a_requeued_trial_keeps_its_parameters_whatever_was_learnt_since(name):
    study = study_of(name)
    study.optimize(bowl, n_trials=6)
    first = study.ask()
    bowl(first)
    study.optimize(bowl, n_trials=12)
    requeue(study, first)
    study.optimize(bowl, n_trials=13)
    assert (study.trials[6].params, study.trials[6].values) == (first.params, (bowl(first),))


@every_sampler
@pytest.mark.parametrize("written", [True, False], ids=["one by one", "all at once"])
def test_many_workers_do_not_propose_one_point(name, written):
    study = study_of(name)
    study.optimize(bowl, n_trials=12)
    if written:
        trials = [study.ask() for _ in range(6)]
        for trial in trials:
            bowl(trial)
        points = [trial.params for trial in trials]
    else:
        # Each has claimed its trial, and none has written a proposal yet.
        def claim(draft, state):
            waiting, running = atune.TrialState.WAITING, atune.TrialState.RUNNING
            number = draft.create(state, why="asked")
            draft.move(state, number, waiting, running, why="claimed", epoch=1)
            return number

        numbers = [study._session.worker.commit(claim) for _ in range(6)]
        points = [proposed(study.sampler, view_of(study), number).params for number in numbers]
    gaps = [math.dist(a.values(), b.values()) for i, a in enumerate(points) for b in points[:i]]
    assert min(gaps) > 1e-3


@pytest.mark.parametrize("name", sorted(SAMPLERS.keys() - SEVERAL))
def test_several_objectives_are_refused_before_a_journal_exists(journal, name):
    with pytest.raises(atune.UsageError, match=r"one objective.*Tpe\(\) or .*Nsga2\(\)"):
        study_of(name, journal, objectives=2)
    assert not journal.exists()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Tpe", {"n_startup_trials": -1}),
        ("Tpe", {"n_ei_candidates": 10**9}),
        ("Tpe", {"good_share": math.nan}),
        ("Cmaes", {"popsize": 1}),
        ("Cmaes", {"sigma0": 0}),
        ("GpEi", {"n_startup_trials": 2.5}),
        ("Nsga2", {"population_size": "50"}),
        ("Nsga2", {"mutation_prob": 2}),
    ],
)
def test_a_wrong_setting_is_refused_by_name(name, settings):
    with pytest.raises(atune.UsageError, match=f"{next(iter(settings))} of {name}"):
        SAMPLERS[name](**settings)
