"""A pruned trial counts by how it stood at its own step, and no constraint holds unmeasured."""

import math
import random
import statistics
from functools import partial

import numpy as np
import pytest

import atune
from atune.journal.comparable import _MAX_REFERENCES
from atune.samplers import Dehb, Tpe
from atune.schedulers import Asha, Median, Pbt
from tests.samplers.cases import (
    SAMPLERS,
    SEVERAL,
    derive_again,
    proposed,
    set_aside,
    study_of,
    view_of,
)
from tests.schedulers.cases import learner

pytestmark = pytest.mark.filterwarnings("error")
# Dehb takes its trials to steps of its own choosing, and has tests of its own below.
CASES = [(name, 1) for name in SAMPLERS if name != "Dehb"] + [(name, 2) for name in SEVERAL]


def add(study, curve, value=None, constraints=None, **told):
    """A trial with reports by step. It is pruned unless it has a value."""
    trial = study.ask()
    for name, distribution in (study.config.space or {}).items():
        trial.suggest(name, distribution)
    for step, reported in curve.items():
        trial.report(reported, step)
    if constraints:
        trial.record_constraints(constraints)
    study.tell(trial, value, **({"state": "pruned"} if value is None else told))


def losses(study, seq=None):
    return view_of(study, seq).columns.losses[:, 0].tolist()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("curve", "expected"),
    [
        ({2: 150}, 1.5),  # Half-way between the first two.
        ({2: 0, 4: 35}, 3.0),  # Only its last report matters.
        ({3: 110}, 2.0),  # At a step that no other reported.
        ({2: 400}, 5.5),  # Behind all, by as much as the gaps between them came to.
        ({2: -1000}, 1.0),  # Ahead of all.
        ({1: 0}, 7.0),  # Before any other's first report.
        ({9: 0}, 7.0),  # After every other's last.
        ({2: math.inf}, math.inf),
        ({2: math.nan}, math.nan),
    ],
    ids=str,
)
def test_a_pruned_trial_has_the_final_loss_of_its_rank_at_its_step(curve, expected, sign):
    study = atune.create_study(direction="minimize" if sign == 1 else "maximize")
    add(study, {step: sign * value for step, value in curve.items()})
    for early, late, final in (100, 10, 1), (200, 20, 2), (300, 50, 4):
        add(study, {2: sign * early, 4: sign * late}, sign * final)
    assert losses(study) == pytest.approx([expected, 1, 2, 4], nan_ok=True)
    assert not losses(study)[0] <= 1
    assert repr(study.trials[0].value) == repr(float(sign * [*curve.values()][-1]))


def test_while_none_is_complete_the_furthest_set_the_scale_and_a_past_view_stays():
    study = atune.create_study()
    add(study, {1: 2})
    add(study, {1: 1, 3: 11})
    seq = view_of(study).seq
    add(study, {1: 0, 3: 10, 5: 20}, 20)
    assert losses(study) == [22, 21, 20]
    assert losses(study, seq) == [12, 11]
    set_aside(study, 2)
    assert losses(study) == [12, 11]


def test_a_step_at_which_all_report_the_same_earns_a_pruned_trial_nothing():
    study = atune.create_study()
    for value in 1, 2, 3, None:
        add(study, {1: 0}, value)
    assert losses(study) == [1, 2, 3, 3]


def test_a_steep_curve_makes_no_outlier_even_beside_one_complete_trial():
    study = atune.create_study()
    add(study, {1: 1000, 9: 0.1}, 0.1)
    add(study, {1: 2000})
    assert losses(study) == pytest.approx([0.1, 0.2])


def test_values_that_a_pruned_trial_was_told_have_no_step():
    study = atune.create_study()
    add(study, {1: 10}, 1)
    add(study, {1: 30}, 3)
    add(study, {1: 20}, -5, state="pruned")
    add(study, {1: 20}, math.inf, state="pruned")
    add(study, {}, -8, state="pruned")
    add(study, {}, -9, state="pruned")
    assert losses(study) == [1, 3, 2, math.inf, 5, 4]


def test_a_fan_stands_by_its_own_curve_and_not_by_one_replicate():
    def objective(trial):
        trial.report(10 * [1, 3, 2][trial.number] + trial.replicate * trial.number, 1)
        if trial.should_prune():
            raise atune.TrialPruned
        return trial.number

    class Third:
        def judge(self, view, number):
            return atune.schedulers.Decision("prune", "it is the third") if number == 2 else None

    study = atune.create_study(seed_protocol=atune.SeedProtocol(3), scheduler=Third())
    study.optimize(objective, n_trials=3)
    first, second, third = (trial.intermediate_values[1] for trial in study.trials)
    assert losses(study) == pytest.approx([0, 1, (third - first) / (second - first)])


def test_no_member_that_pbt_displaced_counts_as_its_best():
    class Rising:
        """Reports that get worse with every step, so that an early one looks best."""

        def __init__(self, trial):
            self.trial = trial

        def __getattr__(self, name):
            return getattr(self.trial, name)

        def report(self, value, step, checkpoint):
            self.trial.report(value + step, step, checkpoint=checkpoint)

    study = atune.create_study(scheduler=Pbt(4, 2, max_resource=9))
    study.optimize(lambda trial: learner(Rising(trial)) + 9, n_trials=12)
    columns = view_of(study).columns
    assert study.counts["pruned"] and np.isfinite(columns.losses).all()
    assert study.trials[columns.numbers[columns.losses.argmin()]].state == "complete"


def test_the_order_at_a_step_is_kept_among_many_trials_whose_curves_cross():
    study, noise = atune.create_study(), random.Random(0)
    for _ in range(3 * _MAX_REFERENCES):
        add(study, {1: noise.random()}, noise.random() + 5)
    for value in range(1, 30):
        add(study, {1: value / 20})
    placed = losses(study)[-29:]
    assert placed == sorted(set(placed))
    assert placed[9] == pytest.approx(5.5, abs=0.15)


def folds(trial, first, objectives=1):
    """The first fold is easier or harder than the rest, by the same amount for every trial."""
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    # On a grid of floats, so that adding to a value loses nothing.
    values = [round(each * 2**20) / 2**20 for each in ((x - 0.3) ** 2 + y, y - x)[:objectives]]
    for step, offset in (1, first), (2, 0):
        trial.report([value + offset for value in values], step)
        if trial.number % 3 == 2:
            raise atune.TrialPruned
    return values


@pytest.mark.slow
@pytest.mark.parametrize(("name", "objectives"), CASES)
def test_how_easy_the_first_fold_is_changes_no_proposal(journal, name, objectives):
    easy, plain = study_of(name, journal, objectives), study_of(name, None, objectives)
    easy.optimize(partial(folds, first=-0.5, objectives=objectives), n_trials=16)
    plain.optimize(partial(folds, first=0, objectives=objectives), n_trials=16)
    assert [trial.params for trial in easy.trials] == [trial.params for trial in plain.trials]
    assert derive_again(journal) >= 16


@pytest.mark.parametrize("scheduler", [Median, Asha])
def test_tpe_finds_the_optimum_despite_an_easy_first_fold(scheduler):
    def objective(trial):
        distance = sum((trial.suggest_float(name, 0, 1) - 0.3) ** 2 for name in "abcd")
        for step, ease in enumerate([1.2, 0.6, 0.3, 0.1, 0], 1):
            trial.report(distance - ease, step)
            if trial.should_prune():
                raise atune.TrialPruned
        return distance

    closest = []
    for seed in range(3):
        study = atune.create_study(seed=seed, sampler=Tpe(), scheduler=scheduler())
        study.optimize(objective, n_trials=80)
        closest.append(min(trial.value for trial in study.get_trials(states=["complete"])))
    assert statistics.median(closest) < 0.01


def test_a_trial_without_constraints_is_infeasible_once_any_has_them():
    study = atune.create_study()
    add(study, {}, 1)
    seq = view_of(study).seq
    assert view_of(study).columns.violations.tolist() == [0]
    add(study, {}, 2, constraints=[-1])
    add(study, {}, 3, constraints=[2])
    add(study, {1: 0})
    assert view_of(study).columns.violations.tolist() == [math.inf, 0, 2, math.inf]
    assert view_of(study, seq).columns.violations.tolist() == [0]


@pytest.mark.parametrize("name", sorted(SAMPLERS.keys() - {"Auto", "GpEi"}))
def test_a_constraint_that_was_not_measured_counts_as_one_that_came_out_nan(journal, name):
    def objective(trial, instead):
        x = trial.suggest_float("x", 0, 1)
        if trial.number % 2:
            trial.record_constraints([-1])
        elif instead:
            trial.record_constraints(instead)
        return x - 2 * (trial.number % 2 == 0)

    silent, explicit = study_of(name, journal), study_of(name)
    silent.optimize(partial(objective, instead=None), n_trials=16)
    explicit.optimize(partial(objective, instead=[math.nan]), n_trials=16)
    assert [trial.params for trial in silent.trials] == [trial.params for trial in explicit.trials]
    assert derive_again(journal) >= 16


def test_gp_ei_neither_models_nor_tries_to_beat_an_unmeasured_trial():
    study = study_of("GpEi", space={"x": atune.FloatDistribution(0, 1)})
    for x in 0.0, 0.1, 0.2, 0.3, 0.4, 0.7, 0.85, 1.0:
        study.enqueue_trial({"x": x})
        add(study, {}, x, constraints=[0.5 - x] if x > 0.25 else None)
    assert proposed(study.sampler, view_of(study), 8).params["x"] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("inner", "outer", "grows"),
    [
        (({1: 1}, 5), ({1: 2},), False),  # The outer trials stood behind, on an easy fold.
        (({1: 9}, 5), ({1: 8},), True),  # They stood ahead, on a hard one.
        (({}, 5, [-1]), ({}, 1), False),  # They may break the constraint.
        (({}, 5), ({}, 1), True),
    ],
)
@pytest.mark.parametrize("outer_first", [False, True])
def test_an_open_range_grows_by_the_same_rules(inner, outer, grows, outer_first):
    study = atune.create_study(space={"x": atune.open(0, 1)})
    curve, value, *rest = inner
    trials = [(0.5, (curve, value + k / 10, *rest)) for k in range(6)] + [(0.9, outer)] * 4
    for x, arguments in trials[::-1] if outer_first else trials:
        study.enqueue_trial({"x": x})
        add(study, *arguments)
    assert (study.ranges["x"].high > 1) == grows


def test_dehb_reads_a_trial_that_overshoots_at_its_fidelity():
    def objective(trial):
        trial.suggest_float("x", 0, 1)
        for step in 0, 2 + trial.number:  # The later a trial, the worse it is and the further.
            trial.report(loss := trial.number - 10 * step, step)
        return loss

    study = atune.create_study(sampler=Dehb(3))
    study.optimize(objective, n_trials=4)
    assert study.trials[3].params == study.trials[0].params


def test_dehb_learns_from_trials_that_all_give_up_early():
    def objective(trial):
        trial.report(trial.suggest_float("x", 0, 1), 1)
        raise atune.TrialPruned

    study = atune.create_study(sampler=Dehb(6, min_resource=2))
    study.optimize(objective, n_trials=4)
    assert study.trials[3].value == min(trial.value for trial in study.trials[:3])
