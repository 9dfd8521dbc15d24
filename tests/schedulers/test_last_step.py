"""A trial ends the same whether or not it was paused or killed at its last checkpoint."""

import math
import subprocess
import sys
from pathlib import Path

import pytest

import atune
from atune.schedulers import Asha, Pbt
from tests.support import ROOT

SCHEDULERS = [Asha(promote=True), Asha(promote=True, max_resource=27), Pbt(4)]
FILES = ["one for each step", "one for all", "only the latest"]


def train(trial, folder, files, last=9, after=lambda trial: None):
    """The state is a count of the steps trained, so a step done twice on one state shows."""
    x, best = trial.suggest_float("x", 0, 1), 0.0
    start, path = trial.checkpoint or (0, None)
    steps = int(Path(path).read_text()) if path else 0
    for step in range(start + 1, last + 1):
        steps, previous = steps + 1, path
        path = Path(folder, f"{trial.number}-{trial.replicate}-{step * (files != 'one for all')}")
        path.write_text(str(steps))
        trial.report(best := x + 1 / steps, step, checkpoint=path)
        if previous and files == "only the latest":
            Path(previous).unlink()
        if trial.should_prune():
            raise atune.TrialPruned
    after(trial)
    trial.record_constraints([0.01 - best])
    trial.set_user_attr("steps", steps)
    return round(1000 * best)


def assert_trained_to(study, last_of):
    assert study.counts["complete"] and not study.counts["failed"]
    for trial in study.get_trials(["complete"]):
        last = last_of(trial)
        assert trial.value == round(1000 * (trial.params["x"] + 1 / last))
        assert trial.user_attrs == {"steps": last} and trial.constraints[0] < 0


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("scheduler", SCHEDULERS, ids=repr)
def test_trials_of_different_lengths_each_end_with_their_own_result(tmp_path, scheduler, width):
    def objective(trial):
        return train(trial, tmp_path, FILES[0], trial.suggest_categorical("last", [1, 3, 9]))

    study = atune.create_study(scheduler=scheduler, seed_protocol=atune.SeedProtocol(width))
    study.optimize(objective, 25)
    assert_trained_to(study, lambda trial: trial.params["last"])


@pytest.mark.parametrize("files", FILES[1:])
def test_a_checkpoint_that_was_overwritten_or_deleted_is_not_gone_back_to(tmp_path, files):
    study = atune.create_study(scheduler=Asha(promote=True))
    study.optimize(lambda trial: train(trial, tmp_path, files), 25)
    assert_trained_to(study, lambda trial: 9)


@pytest.mark.parametrize("scheduler", [SCHEDULERS[1], Pbt(4, max_resource=27)], ids=repr)
def test_a_last_step_that_was_stated_too_high_costs_no_result(tmp_path, scheduler):
    study = atune.create_study(scheduler=scheduler)
    study.optimize(lambda trial: train(trial, tmp_path, FILES[0]), 25)
    assert_trained_to(study, lambda trial: 9)


@pytest.mark.parametrize("scheduler", [Asha(promote=True), Pbt(4)], ids=repr)
def test_the_code_after_the_loop_runs_once_for_trials_of_one_length(tmp_path, scheduler):
    study, ran = atune.create_study(scheduler=scheduler), []
    study.optimize(lambda t: train(t, tmp_path, FILES[0], after=lambda t: ran.append(t.number)), 25)
    assert sorted(ran) == [trial.number for trial in study.get_trials(["complete"])]


def test_an_asked_trial_always_has_a_step_to_do(tmp_path):
    study = atune.create_study(scheduler=Pbt(4), budget=atune.Budget(trials=8))
    with pytest.raises(atune.BudgetExhausted):
        while trial := study.ask():
            try:
                study.tell(trial, train(trial, tmp_path, FILES[0]))
            except atune.TrialPruned:
                study.tell(trial, state="pruned")
    assert_trained_to(study, lambda trial: 9)


KILLED = """
import os, sys, atune
from tests.schedulers.test_last_step import train
journal, files, victim = sys.argv[1:]
def after(trial):
    if str(trial.number) == victim:
        os.kill(os.getpid(), 9)
folder = os.path.dirname(journal)
atune.create_study(storage=journal).optimize(lambda t: train(t, folder, files, 3, after), 2)
"""


@pytest.mark.slow
@pytest.mark.parametrize("files", FILES)
def test_a_kill_after_the_last_checkpoint_changes_no_result(journal, files):
    for victim, status in [("0", -9), ("1", -9), ("none", 0)]:
        command = [sys.executable, "-c", KILLED, journal, files, victim]
        assert subprocess.run(command, cwd=ROOT).returncode == status
    study = atune.replay(journal).study()
    assert [trial.retries for trial in study.trials] == [1, 1]
    assert_trained_to(study, lambda trial: 3)


def test_with_its_last_step_stated_a_population_repeats_almost_no_step():
    done = []

    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range((trial.checkpoint or (0,))[0] + 1, 10):
            done.append((trial.number, step))
            trial.report(x, step, checkpoint=f"{trial.number}-{step}")
            if trial.should_prune():
                raise atune.TrialPruned
        return x

    atune.create_study(scheduler=Pbt(4, max_resource=9)).optimize(objective)
    assert len(done) - len(set(done)) == 1


def test_a_diverged_member_keeps_its_infinity(tmp_path):
    def objective(trial):
        diverges = trial.suggest_float("x", 0, 1) < 0.4 and trial.checkpoint
        return math.inf if diverges else train(trial, tmp_path, FILES[0])

    study = atune.create_study(scheduler=Pbt(max_resource=9))
    study.optimize(objective, 30)
    diverged = [t for t in study.get_trials(["complete"]) if t.params["x"] < 0.4]
    assert diverged and all(trial.value == math.inf for trial in diverged)


@pytest.mark.parametrize("step", [1, 2, 5])
def test_a_population_that_gives_up_ends(tmp_path, step):
    def objective(trial):
        assert trial.number < 300
        train(trial, tmp_path, FILES[0], last=step)
        raise atune.TrialPruned

    study = atune.create_study(scheduler=Pbt(interval_steps=2, max_resource=9))
    study.optimize(objective)
    assert study.counts["pruned"] == len(study.trials)


@pytest.mark.parametrize("result", [lambda: math.inf, lambda: max([])], ids=["inf", "an error"])
def test_with_steps_left_what_a_resumed_run_gives_first_ends_its_trial(tmp_path, result):
    def objective(trial):
        trial.suggest_float("x", 0, 1)
        if trial.number and trial.checkpoint and trial.checkpoint.step == 1:
            gave.append(trial.number)
            return result()
        return train(trial, tmp_path, FILES[0])

    study, gave = atune.create_study(scheduler=Asha(promote=True, max_resource=9)), []
    study.optimize(objective, 12)
    assert gave and all(study.trials[number].value in (None, math.inf) for number in gave)
    assert all(study.trials[number].state.is_finished() for number in gave)
