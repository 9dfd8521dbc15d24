"""`Grid` gives each point to one trial, and then ends the study."""

import itertools
import os
from collections import Counter

import numpy as np
import pytest

import atune
from atune.samplers import Grid, Tpe
from tests.support import outcomes, run_atune

LISTS = {"x": [0.1, 0.5, 1], "kind": ["a", None], "n": [1, 4]}
POINTS = Counter(itertools.product(*LISTS.values()))


def objective(trial):
    x, kind = trial.suggest_float("x", 0, 1), trial.suggest_categorical("kind", ["a", "b", None])
    return x + (kind == "a") + trial.suggest_int("n", 1, 9)


def points(trials):
    return Counter(tuple(trial.params[name] for name in LISTS) for trial in trials)


def derives(journal):
    [result] = atune.audit.audit(journal, rederive=True).rederived
    assert not result.mismatches
    return result.trials_matched


def test_listed_values_end_the_study_and_a_rerun_says_so(journal, caplog):
    atune.create_study(storage=journal, sampler=Grid(LISTS)).optimize(objective, 5)
    for limit in (99, None):
        (study := atune.load_study(storage=journal)).optimize(objective, limit)
    assert points(study.trials) == POINTS and derives(journal) == 12
    assert "has covered its whole grid, so none was run" in caplog.text


def test_a_declared_space_gives_its_values():
    space = {
        "x": atune.FloatDistribution(0, 0.3, step=0.1),
        "kind": atune.CategoricalDistribution([1, 1.0, True, 1]),
        "n": atune.IntDistribution(1, 99, log=True),
        "one": atune.FloatDistribution(2, 2),
    }
    study = atune.create_study(space=space, sampler=Grid({"n": np.array([3, 9, 3])}))
    study.optimize(lambda trial: 0)
    due = itertools.product([0.0, 0.1, 0.2, 0.3], [1, 1.0, True], [3, 9])
    assert sorted(map(repr, due)) == sorted(repr(*points([trial])) for trial in study.trials)


def test_a_huge_grid_is_never_listed_and_its_start_is_spread_out():
    space = dict.fromkeys("abcdef", atune.IntDistribution(0, 10**9))
    study = atune.create_study(space=space, sampler=Grid())
    study.optimize(lambda trial: 0, 20)
    for name in space:
        assert len({trial.params[name] for trial in study.trials}) > 15


@pytest.mark.parametrize(
    ("lists", "options", "words"),
    [
        (None, {}, "must know its points"),
        (None, {"space": {"x": atune.FloatDistribution(0, 1)}}, "every value of 'x'"),
        (None, {"space": {"x": atune.open(1, 5, integer=True)}}, "every value of 'x'"),
        ({"x": [7]}, {"space": {"x": atune.IntDistribution(0, 1)}}, "lists 7 for 'x'"),
        ({"y": [1]}, {"space": {"x": atune.IntDistribution(0, 1)}}, "lists 'y'"),
        ({"x": []}, {}, "values of 'x'"),
        ({"x": "abc"}, {}, "values of 'x'"),
        ([1, 2], {}, "a list of values for each name"),
        ({"x": ["hunter2-hunter2"]}, {}, "holds a secret"),
        (LISTS, {"scheduler": atune.schedulers.Pbt()}, "no trial to fork into"),
    ],
)
def test_what_makes_no_grid_is_refused_before_a_file_exists(
    journal, monkeypatch, lists, options, words
):
    monkeypatch.setitem(os.environ, "API_TOKEN", "hunter2-hunter2")
    with pytest.raises(atune.UsageError, match=words):
        atune.create_study(storage=journal, sampler=Grid(lists), **options)
    assert not journal.exists()


@pytest.mark.parametrize(
    ("lists", "words"),
    [({"x": [0.5], "kind": ["a"]}, "asks for 'n'"), (LISTS | {"n": [50]}, "gave 50 for 'n'")],
)
def test_a_value_that_the_grid_lacks_is_never_drawn_at_random(lists, words):
    study = atune.create_study(storage=(storage := atune.MemoryStorage()))
    study.optimize(objective, 2)
    study = atune.load_study(storage=storage, sampler=Grid(lists))
    study.optimize(objective, 3)
    assert words in study.trials[2].error


def test_enqueued_and_carried_trials_take_their_points(journal):
    old = atune.create_study(sampler=Grid(LISTS), seed=3)
    old.optimize(objective, 4)
    free = next(point for point in POINTS if point not in points(old.trials))
    study = atune.create_study(storage=journal, sampler=Grid(LISTS))
    study.add_trials(old.trials)
    study.enqueue_trial({"kind": None})
    study.enqueue_trial(dict(zip(LISTS, free, strict=True)))
    study.enqueue_trial({"x": 0.3})
    study.optimize(objective)
    assert points(t for t in study.trials if t.number != 6) == POINTS and derives(journal) == 9


def test_a_grid_that_grows_runs_only_its_new_points(journal):
    atune.create_study(storage=journal, sampler=Grid(LISTS | {"n": [4]})).optimize(objective)
    (study := atune.create_study(storage=journal, sampler=Grid(LISTS))).optimize(objective)
    assert points(study.trials) == POINTS and derives(journal) == 12


def test_the_points_of_another_sampler_are_not_run_again(journal):
    space = {name: atune.CategoricalDistribution(values) for name, values in LISTS.items()}
    study = atune.create_study(storage=journal, space=space, sampler=Tpe())
    study.optimize(lambda trial: 0, 3)
    study.ask(detached=True)
    before = points(study.trials)
    atune.load_study(storage=journal, sampler=Grid()).optimize(lambda trial: 0)
    assert points(study.trials) == before | POINTS


def test_trials_that_are_asked_for_at_once_share_out_the_points(journal):
    handles = [atune.create_study(storage=journal, sampler=Grid(LISTS)) for _ in range(2)]
    handles[0].enqueue_trial({"n": 4})
    handles[0].enqueue_trial({"n": 4})
    trials = [handles[number % 2].ask() for number in range(12)]
    with pytest.raises(atune.BudgetExhausted, match="every point"):
        handles[0].ask()
    for trial in reversed(trials):
        handles[trial.number % 2].tell(trial, objective(trial))
    assert points(handles[0].trials) == POINTS and derives(journal) == 12


def test_paused_trials_go_on_after_the_last_point(journal):
    def train(trial):
        value = objective(trial)
        for step in range((trial.checkpoint or (0,))[0] + 1, 10):
            trial.report(value, step, checkpoint=str(step))
            if trial.should_prune():
                raise atune.TrialPruned
        return value

    scheduler = atune.schedulers.Asha(max_resource=9, promote=True)
    study = atune.create_study(storage=journal, sampler=Grid(LISTS), scheduler=scheduler)
    study.optimize(train)
    assert points(study.trials) == POINTS and derives(journal) == 12
    assert study.best_trial.state == "complete" and study.best_value == 1.1


JOB = """
    from tests.samplers.test_grid import LISTS, objective
    options = dict(sampler=atune.samplers.Grid(LISTS), failover=getattr(atune, policy)())
"""


def test_any_number_of_workers_gives_one_study_and_another_seed_another(cluster):
    cluster.run(
        JOB + "    forked(8, lambda _: open_study(**options).optimize(objective))", policy="Requeue"
    )
    alone = [atune.create_study(seed=seed, sampler=Grid(LISTS)) for seed in (7, 8)]
    for study in alone:
        study.optimize(objective)
    assert outcomes(atune.replay(cluster.journal).study()) == outcomes(alone[0])
    assert outcomes(alone[0]) != outcomes(alone[1]) and derives(cluster.journal) == 12


@pytest.mark.slow
@pytest.mark.parametrize(("policy", "count"), [("Requeue", 12), ("Replace", 14)])
def test_a_dead_workers_point_is_run_once_more(cluster, policy, count):
    dying = """
    def run(trial):
        if trial.number == fatal:  # It has asked for no value yet.
            os.kill(os.getpid(), signal.SIGKILL)
        return objective(trial)
    open_study(**options).optimize(run)
    """
    for fatal in (0, count - 2 + (policy == "Requeue")):
        cluster.start(JOB + dying, policy=policy, fatal=fatal).ends(-9)
    cluster.run(JOB + dying, policy=policy, fatal=None)
    assert points(trial for trial in cluster.trials if trial.state == "complete") == POINTS
    assert len(cluster.trials) == derives(cluster.journal) == count


def test_the_command_line_runs_a_grid(journal):
    space = "--int", "n=1:3", "--choice", "kind=a,b"
    run_atune("run", journal, *space, "--sampler", "Grid", "-j", 2, "--", "sh", "-c", "echo 1")
    tried = [(t.params["n"], t.params["kind"]) for t in atune.replay(journal).study().trials]
    assert sorted(tried) == list(itertools.product([1, 2, 3], "ab"))
    assert run_atune("ask", journal).returncode == 2


@pytest.mark.parametrize(("theirs", "ours"), [("GridSampler", "Grid"), ("QMCSampler", "Sobol")])
def test_optunas_spelling_gets_advice(theirs, ours):
    with pytest.raises(AttributeError, match=f"use atune.samplers.{ours}"):
        getattr(atune.samplers, theirs)
