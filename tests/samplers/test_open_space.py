"""An open range grows towards an optimum outside it, and no further than it may."""

import math
import random
import sys
from functools import partial
from itertools import product

import pytest

import atune
from atune import FloatDistribution as Float
from atune import IntDistribution as Int
from atune.model.distributions import distribution_from_plain, distribution_to_plain
from atune.model.growth import sides_of
from atune.samplers import Carbs, Cmaes, Dehb, GpEi, Nsga2, Random, Tpe
from atune.samplers.open_space import in_outer_fifth, live_range, replayed_ranges
from tests.samplers.cases import derive_again, set_aside, view_of
from tests.samplers.in_step import FAR, far_off, run_in_step
from tests.support import outcomes

# Each sampler, and the trials that it gets to take a bound up two levels.
SAMPLERS = {
    "Random": (Random, 90),
    "Tpe": (Tpe, 70),
    "Cmaes": (Cmaes, 90),
    "GpEi": (GpEi, 40),
    "Nsga2": (partial(Nsga2, population_size=10), 250),
    "Dehb": (partial(Dehb, max_resource=9), 250),
    "Carbs": (Carbs, 60),
}
every_sampler = pytest.mark.parametrize("name", SAMPLERS)
UNIT = atune.open(0, 1)


def ends(distribution):
    return distribution.low, distribution.high


def replayed(study, name="x"):
    return ends(replayed_ranges(view_of(study))[name])


def told(study, *results, distribution=UNIT):
    """Add a complete trial for each (x, value)."""
    for x, value in results:
        study.enqueue_trial({"x": x})
        trial = study.ask()
        trial.suggest("x", distribution)
        study.tell(trial, value)
    return study


def crowd(count, x=0.9, value=0.0):
    return [(x, value)] * count


def middle(count, value=1.0):
    return [(0.5, value)] * count


@every_sampler
def test_an_open_bound_finds_an_optimum_outside_the_first_range(name):
    make, trials = SAMPLERS[name]
    study = atune.create_study(sampler=make())
    study.optimize(far_off, n_trials=trials)
    assert study.best_params["x"] == pytest.approx(2.5, abs=0.3)
    assert ends(study.trials[0].distributions["x"]) == (0, 1)
    assert replayed(study) == (0, 4)


@pytest.mark.slow
@every_sampler
def test_a_bound_stops_at_its_limit_and_at_its_cap(name):
    make, trials = SAMPLERS[name]
    limited = atune.open(4, 16, integer=True, limit=(None, 19))
    capped = atune.open(0.1, 1, log=True, max_expansions=1)
    for distribution, sign, widest in (limited, -1, (4, 19)), (capped, 1, (0.01, 1)):
        study = atune.create_study(sampler=make(), space={"x": distribution})
        study.optimize(lambda trial, sign=sign: sign * trial.params["x"], n_trials=trials * 2 // 3)
        assert replayed(study) == widest
        assert not distribution.contains(study.best_params["x"])
        assert all(widest[0] <= trial.params["x"] <= widest[1] for trial in study.trials)


@pytest.mark.slow
@every_sampler
def test_a_resumed_study_grows_as_the_unbroken_one_did(journal, name):
    make = SAMPLERS[name][0]

    def objective(trial):
        return -trial.suggest("x", atune.open(0, 0.3, step=0.1))

    studies = [atune.create_study(sampler=make(), storage=path) for path in (None, journal)]
    for study in studies:
        told(study, *[(0.3, -0.3)] * 4, distribution=atune.open(0, 0.3, step=0.1))
    studies[0].optimize(objective, n_trials=18)
    for total in (9, 10, 14, 18):
        resumed = atune.load_study(storage=journal)
        resumed.optimize(objective, n_trials=total)
    assert outcomes(resumed) == outcomes(studies[0])
    assert [t.distributions for t in resumed.trials] == [t.distributions for t in studies[0].trials]
    assert resumed.trials[-1].distributions["x"].high > 0.3


def test_an_optimum_inside_seldom_causes_growth():
    def objective(trial):
        return (trial.params["x"] - 0.35) ** 2 + (trial.params["y"] - 0.6) ** 2

    grown, space = [], {"x": UNIT, "y": UNIT}
    for name, seed in product(SAMPLERS, range(3)):
        study = atune.create_study(seed=seed, sampler=SAMPLERS[name][0](), space=space)
        study.optimize(objective, n_trials=14 if name in ("GpEi", "Carbs") else 30)
        grown += [replayed(study, key) != (0, 1) for key in space]
    assert sum(grown) <= len(grown) / 10


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        (crowd(4) + middle(6), (0, 2)),
        (crowd(4, x=0.2) + middle(6), (-1, 1)),
        (crowd(4, x=0.8) + middle(6), (0, 2)),
        (crowd(4, x=math.nextafter(0.8, 0)) + middle(6), (0, 1)),
        (crowd(3) + middle(7), (0, 1)),
        (crowd(5) + middle(4), (0, 1)),
        (middle(2, value=0.0) + crowd(8), (0, 1)),
        (crowd(4, x=math.nan) + middle(6), (0, 1)),
        (crowd(4) + middle(6) + crowd(4, x=1.6, value=-1.0), (0, 4)),
    ],
)
def test_a_side_grows_once_four_of_the_best_five_of_ten_lie_in_its_outer_fifth(results, expected):
    assert replayed(told(atune.create_study(), *results)) == expected


def test_the_best_are_feasible_on_the_front_and_at_the_highest_fidelity():
    def grows(objective, **options):
        study = atune.create_study(space={"x": UNIT}, **options)
        study.optimize(objective, n_trials=60)
        return replayed(study)

    def constrained(trial):
        trial.record_constraints([trial.params["x"] - 0.5])
        return trial.params["x"]

    def misleading(trial):
        x = trial.params["x"]
        return (x - 0.5) ** 2 if trial.fidelity == 3 else -1 - (x > 0.8 and trial.number > 30)

    assert grows(constrained, direction="maximize") == (0, 1)
    assert grows(misleading, sampler=Dehb(3)) == (0, 1)
    both = {"directions": ["minimize", "minimize"]}
    assert grows(lambda t: [abs(t.params["x"] - at) for at in (0.3, 0.7)], **both) == (0, 1)
    assert grows(lambda t: [abs(t.params["x"] - at) for at in (1.2, 1.5)], **both) == (0, 2)


def test_a_trial_set_aside_stops_counting_but_its_expansion_stands():
    study = told(atune.create_study(), *crowd(4), *middle(5))
    set_aside(study, 0)
    assert replayed(told(study, *middle(5))) == (0, 1)
    assert replayed(told(study, *crowd(1))) == (0, 2)
    set_aside(study, 14)
    assert replayed(told(study, *middle(1))) == (0, 2)


def test_a_trial_sees_the_triggers_numbered_below_it_that_had_finished():
    study = told(atune.create_study(), *crowd(4), *middle(5))
    early = study.ask()
    before = view_of(study).seq
    told(study, *middle(1))
    grown = live_range(view_of(study), 11, "x", UNIT)
    assert ends(grown) == (0, 2)
    assert live_range(view_of(study), 10, "x", grown) == UNIT
    assert live_range(view_of(study, before), 11, "x", grown) == UNIT
    early.suggest("x", UNIT)
    assert early.distributions["x"] == UNIT


def assert_recorded_within_replayed(study):
    low, high = replayed(study)
    recorded = [ends(trial.distributions["x"]) for trial in study.trials]
    assert all(low <= least and most <= high for least, most in recorded)
    assert len(set(recorded)) > 1


@pytest.mark.parametrize("seed", range(3))
def test_recorded_lies_within_replayed_in_any_order_of_finishing(seed):
    study, running, chance = atune.create_study(seed=seed), [], random.Random(seed)
    for _ in range(150):
        running.append(study.ask())
        while running and chance.random() < len(running) / 24:
            trial = running.pop(chance.randrange(len(running)))
            study.tell(trial, -abs(trial.suggest("x", UNIT) - 0.45))
    for trial in running:
        study.tell(trial, trial.suggest("x", UNIT))
    assert_recorded_within_replayed(study)


def test_recorded_lies_within_replayed_on_four_processes(journal):
    study = told(atune.create_study(storage=journal), *[(0.9, 2.56)] * 4, distribution=FAR)
    run_in_step(journal, far_off, trials=32)
    assert_recorded_within_replayed(study)
    assert derive_again(journal) >= 32
    replay = atune.replay(journal)
    folded = replay.state.study_named(None)
    for trial in folded.trials:
        view = atune.StudyView(replay.state, folded, trial.view)
        recorded = trial.space()["x"]
        assert live_range(view, trial.number, "x", recorded) == recorded


@pytest.mark.parametrize(
    ("declared", "lows", "highs"),
    [
        (atune.open(0.1, 0.3), (0.1, -0.1, -0.5, -1.3), (0.3, 0.5, 0.9, 1.7)),
        (atune.open(1e-3, 1e-2, log=True, max_expansions=2), (1e-3, 1e-4, 1e-6), (1e-2, 0.1, 10)),
        (atune.open(0, 1, sides="high", limit=(None, 3)), (0,), (1, 2, 3)),
        (atune.open(0, 1, step=0.3, factor=1.5, limit=(-0.7, 2)), (0, -0.6), (0.9, 1.5, 1.8)),
        (atune.open(3, 7, integer=True, log=True, limit=(None, 99)), (3, 1), (7, 17, 97, 99)),
        (atune.open(0, 2**62 + 1, integer=True, sides="high"), (0,), (2**62 + 1, 2**63 - 1)),
        (atune.open(0, 1e308, sides="high"), (0,), (1e308, sys.float_info.max)),
        (
            atune.open(1e-200, 1, log=True, factor=3, sides="low"),
            (1e-200, sys.float_info.min),
            (1,),
        ),
    ],
)
def test_bounds_are_exact_on_the_grid_and_within_the_limit_and_the_type(declared, lows, highs):
    assert [side.bounds for side in sides_of(declared)] == [lows, highs]
    assert distribution_from_plain(distribution_to_plain(declared)) == declared


def test_the_band_of_large_integers_is_exact():
    linear = atune.open(0, 5 * 10**17, integer=True)
    assert in_outer_fifth(linear, 0, linear.high, 4 * 10**17)
    assert not in_outer_fifth(linear, 0, linear.high, 4 * 10**17 - 1)
    log = atune.open(1, 3**35, integer=True, log=True)
    assert in_outer_fifth(log, 1, log.high, 3**28)
    assert not in_outer_fifth(log, 1, log.high, 3**28 - 1)
    assert in_outer_fifth(log, log.high, 1, 3**7)
    assert not in_outer_fifth(log, log.high, 1, 3**7 + 1)


@pytest.mark.parametrize(
    ("made", "kind", "expected"),
    [
        (atune.open(0, 1), Float, (0, 1)),
        (atune.around(0.3, 0.1), Float, (0.2, 0.4)),
        (atune.around(1e-3, log=True), Float, (5e-4, 2e-3)),
        (atune.around(0.1, 0.25, step=0.1, limit=(0, 1)), Float, (0, 0.4)),
        (atune.around(5, log=True, integer=True), Int, (2, 10)),
        (atune.around(1, log=True, integer=True), Int, (1, 2)),
    ],
)
def test_a_range_starts_where_it_was_declared(made, kind, expected):
    assert (type(made), ends(made), ends(made.growth)) == (kind, expected, expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: atune.open(1, 1), "two values"),
        (lambda: atune.open(0, 1, sides="up"), "sides"),
        (lambda: atune.open(0, 1, limit=5), "lowest, highest"),
        (lambda: atune.open(0, 1, limit=(0.5, None)), "limit"),
        (lambda: atune.open(0, 1, limit=(None, math.nan)), "limit"),
        (lambda: atune.open(1, 2, log=True, limit=(0, None)), "above 0"),
        (lambda: atune.open(1, 5, integer=True, limit=(None, 7.5)), "whole number"),
        (lambda: atune.open(0, 1, factor=1), "factor"),
        (lambda: atune.open(0, 1, max_expansions=10**9), "max_expansions"),
        (lambda: atune.open(0.1, 1000, step=1 / 3), "too many digits"),
        (lambda: atune.around(1), "needs a spread"),
        (lambda: atune.around(1, 0.5, log=True), "spread above 1"),
        (lambda: atune.around(1, 1, limit=(2, 3)), "hold the centre"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_cause(make, message):
    with pytest.raises(atune.UsageError, match=message):
        make()


@pytest.mark.parametrize(
    "wrong", [{"low": "0"}, {"high": 3.0}, {"factor": math.inf}, {"max_expansions": 10**9}]
)
def test_a_journal_cannot_describe_a_growth_that_a_user_cannot(wrong):
    description = distribution_to_plain(UNIT)
    with pytest.raises(atune.UsageError):
        distribution_from_plain(description | {"growth": description["growth"] | wrong})


def test_importing_every_name_leaves_the_built_in_open_alone():
    names = {}
    exec("from atune import *", names)
    assert "around" in names
    assert "open" not in names
