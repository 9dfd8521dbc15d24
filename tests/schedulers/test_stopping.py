"""The rules of Median, Asha and Hyperband."""

import math
import random
from collections import Counter
from functools import partial
from itertools import product

import optuna
import pytest

import atune
from atune.journal.comparable import measured
from atune.schedulers import Asha, Hyperband, Median
from tests.samplers.cases import requeue, set_aside
from tests.schedulers.cases import decisions, learner, play, steps_of
from tests.support import outcomes, records


def test_asha_finds_the_same_best_in_under_a_third_of_the_steps():
    def falling(trial):
        floor, pace = trial.suggest_float("floor", 0, 1), trial.suggest_float("pace", 0.5, 1.5)
        for step in range(1, 82):
            trial.report(loss := floor + 1 / (1 + step) ** pace, step)
            if trial.should_prune():
                raise atune.TrialPruned
        return loss

    study = atune.create_study(scheduler=Asha())
    study.optimize(falling, n_trials=120)
    unpruned = min(t.params["floor"] + 1 / 82 ** t.params["pace"] for t in study.trials)
    assert sum(len(trial.intermediates) for trial in study.trials) < 120 * 81 / 3
    assert study.best_value == pytest.approx(unpruned, abs=0.01)


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Median(), optuna.pruners.MedianPruner()),
        (Median(2, 3, 2, 3), optuna.pruners.MedianPruner(2, 3, 2, n_min_trials=3)),
        (Asha(), optuna.pruners.SuccessiveHalvingPruner(1, 3)),
        (Asha(2, reduction_factor=2), optuna.pruners.SuccessiveHalvingPruner(2, 2)),
    ],
)
def test_each_trial_stops_where_optuna_stops_it(ours, theirs, direction):
    noise = random.Random(0)
    curves = [[noise.randrange(12) for _ in range(10)] for _ in range(40)]  # With many ties.
    if isinstance(ours, Median):  # Optuna's judges the best report so far, and ours the latest.
        curves = [sorted(curve, reverse=direction == "minimize") for curve in curves]

    def objective(trial, pruned):
        for step, value in enumerate(curves[trial.number]):
            trial.report(value, step)
            if trial.should_prune():
                raise pruned
        return value

    study = atune.create_study(direction=direction, scheduler=ours)
    study.optimize(partial(objective, pruned=atune.TrialPruned), 40)
    peer = optuna.create_study(direction=direction, pruner=theirs)
    peer.optimize(partial(objective, pruned=optuna.TrialPruned), 40)
    ends = [(trial.state.value, steps_of(trial)[-1]) for trial in study.trials]
    assert ends == [(trial.state.name.lower(), trial.last_step) for trial in peer.trials]
    assert study.counts["pruned"] > 3


@pytest.mark.parametrize(
    ("scheduler", "evidence"),
    [
        (Median(2), {"count": 2, "cutoff": 1.5, "cutoff_trials": [1, 0]}),
        (Asha(), {"rung": 1, "rank": 3, "count": 3, "kept": 1, "cutoff": 1, "cutoff_trials": [1]}),
    ],
)
def test_a_pruning_says_where_on_what_value_and_against_whom(journal, scheduler, evidence):
    study = atune.create_study(storage=journal, scheduler=scheduler)
    for value in (2, 1, 7):
        play(study, [value])
    [decision] = decisions(journal, "prune")
    assert (decision["trial"], decision["evidence"]) == (2, {"step": 1, "value": 7} | evidence)
    assert records(journal, "transition")[-1]["why"] == "scheduler"


def test_a_report_past_a_rung_is_read_at_the_rung(journal):
    study = atune.create_study(storage=journal, direction="maximize", scheduler=Asha(9))
    play(study, [9, 27], steps=[9, 27])
    assert play(study, [5, 11], steps=[6, 12]).state == "pruned"
    evidence = decisions(journal, "prune")[0]["evidence"]
    assert (evidence["rung"], evidence["value"], evidence["cutoff"]) == (9, 8, 9)


@pytest.mark.parametrize("first", [[], [0]], ids=["none before", "a wide gap"])
def test_a_report_far_past_a_rung_competes_at_its_own_step(first):
    study = atune.create_study(scheduler=Asha())

    def coarse(value):
        return play(study, [99] * len(first) + [value], steps=[*first, 10]).state

    assert [coarse(2), coarse(3), coarse(1)] == ["complete", "pruned", "complete"]
    assert play(study, [9, 8, 7], steps=[1, 3, 9]).state == "complete"
    assert coarse(1) == "complete"


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
@pytest.mark.parametrize("scheduler", [Median(), Asha(), Hyperband(max_resource=999)], ids=type)
def test_trials_that_report_at_steps_of_their_own_are_pruned_by_merit(scheduler, direction):
    study, noise = atune.create_study(direction=direction, scheduler=scheduler), random.Random(0)
    sign, floors = study.config.signs[0], [noise.random() for _ in range(40)]
    for number, floor in enumerate(floors):
        steps = sorted(noise.sample(range(1, 1000), 20))
        trial = play(study, [sign * (floor - step / 10) for step in steps], steps)
        assert trial.state == "complete" or floor > min(floors[:number])
    assert study.counts["pruned"] >= 20


def test_median_reads_no_curve_before_its_first_report_or_after_its_last(journal):
    study = atune.create_study(storage=journal, scheduler=Median(3))
    for curve, steps in ([0, 0], [1, 4]), ([0, 0], [6, 9]), ([8, 2], [4, 7]):
        play(study, curve, steps)
    assert play(study, [7], steps=[5]).state == "pruned"
    evidence = decisions(journal, "prune")[0]["evidence"]
    assert (evidence["count"], evidence["cutoff"], evidence["cutoff_trials"]) == (1, 6, [2])


@pytest.mark.parametrize("scheduler", [Median(1), Median(1, n_warmup_steps=2), Asha()])
def test_an_easy_first_fold_does_not_shield_a_trial_on_later_ones(scheduler):
    study = atune.create_study(scheduler=scheduler)
    play(study, [1, 5, 5, 5])
    assert play(study, [1, 9, 9, 9]).state == "pruned"


@pytest.mark.parametrize("scheduler", [Median(1), Asha()], ids=type)
def test_a_step_that_is_reported_again_is_not_judged_again(scheduler):
    study = atune.create_study(scheduler=scheduler)
    (trial := study.ask()).report(5, 1, checkpoint="saved")
    play(study, [1, 1])
    trial.report(5, 1, checkpoint="saved")
    assert not trial.should_prune()
    assert play(study, [5]).state == "pruned"


@pytest.mark.parametrize("scheduler", [Median(), Asha(), atune.schedulers.Auto(9)], ids=type)
def test_folds_that_report_the_same_steps_are_judged_as_the_first_alone(scheduler, tmp_path):
    def objective(trial, folds):
        floor = trial.suggest_float("floor", 0, 1)
        for fold, step in product(range(folds), range(1, 10)):
            trial.report(floor + 1 / step - fold, step)
            if trial.should_prune():
                raise atune.TrialPruned
        return floor

    def run(folds):
        path, sampler = tmp_path / f"{folds}.jsonl", atune.samplers.Tpe()
        study = atune.create_study(storage=path, sampler=sampler, scheduler=scheduler)
        study.optimize(partial(objective, folds=folds), 30)
        assert study.counts["pruned"] > 5
        return outcomes(study), [it["reason"] for it in records(path, "decision")]

    assert run(3) == run(1)


def test_a_trial_that_gives_up_in_an_easier_fold_still_ranks_by_its_first():
    study = atune.create_study()
    (trial := study.ask()).report(9, 1)
    trial.report(0, 1)
    study.tell(trial, state="pruned")
    with study.folded() as (_, state):
        assert measured(state, state.trials[0]).losses == (9,)


def test_a_promoted_trial_that_redoes_its_steps_pauses_only_at_the_next_rung():
    study = atune.create_study(scheduler=Asha(2, promote=True))
    assert play(study, [1, 1], checkpoint="saved").state == "paused"
    trial = play(study, [1] * 9, checkpoint="saved")
    assert (trial.number, trial.state, steps_of(trial)[-1]) == (0, "paused", 6)


def test_rungs_are_counted_in_integers_and_end_below_max_resource(journal):
    study = atune.create_study(storage=journal, scheduler=Asha(max_resource=729))
    play(study, [0] * 4, steps=[242, 243, 244, 729])
    assert [d["evidence"]["rung"] for d in decisions(journal, "continue")] == [242, 243]
    assert play(study, [9], steps=[729]).state == "complete"


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
@pytest.mark.parametrize("scheduler", [Median(1), Asha()])
def test_nan_stops_and_ranks_behind_even_the_worst_value(scheduler, direction):
    study = atune.create_study(direction=direction, scheduler=scheduler)
    first = study.ask()
    first.report(math.nan, 1)
    study.tell(first, 0)
    assert play(study, [math.inf if direction == "minimize" else -math.inf]).state == "complete"
    assert play(study, [math.nan]).state == "pruned"


@pytest.mark.parametrize("scheduler", [Median(1), Asha()])
def test_a_trial_that_was_set_aside_no_longer_prunes_others(scheduler):
    study = atune.create_study(scheduler=scheduler)
    play(study, [-100])
    assert play(study, [2]).state == "pruned"
    set_aside(study, 0)
    assert play(study, [1]).state == "complete"


def test_a_failed_trial_leaves_the_rungs():
    study = atune.create_study(scheduler=Asha())
    (leader := study.ask()).report(-100, 1)
    assert play(study, [2]).state == "pruned"
    study.tell(leader, error="out of memory")
    assert play(study, [1]).state == "complete"


def test_a_requeued_trial_keeps_only_the_rungs_that_it_reached_by_its_checkpoint(journal):
    study = atune.create_study(storage=journal, scheduler=Asha())
    (trial := study.ask()).report(5, 1, checkpoint="saved")
    trial.report(-100, 3)
    requeue(study, trial)
    play(study, [4], steps=[3])
    play(study, [5, 4.5], steps=[1, 3])
    evidence = decisions(journal, "prune")[0]["evidence"]
    assert (evidence["rung"], evidence["count"], evidence["cutoff"]) == (3, 2, 4)


def test_a_verdict_stands_until_the_objective_asks():
    study = atune.create_study(scheduler=Asha())
    play(study, [1, 1, 1])
    trial = study.ask()
    for step, value in enumerate([2, 0, 0], 1):
        trial.report(value, step)
    assert trial.should_prune()


def test_hyperband_shares_trials_among_brackets_by_their_weights():
    study = atune.create_study(scheduler=Hyperband(max_resource=9))

    def ever_worse(trial):
        for step in (1, 3, 9):
            trial.report(trial.number, step)
            if trial.should_prune():
                raise atune.TrialPruned
        return trial.number

    study.optimize(ever_worse, 510)
    ends = Counter(steps_of(trial)[-1] for trial in study.trials)
    assert ends == pytest.approx({1: 270, 3: 150, 9: 90}, abs=30)  # 9 : 5 : 3


@pytest.mark.parametrize("first", [0, 1])
def test_hyperband_takes_max_resource_from_the_first_complete_trial(journal, first):
    study = atune.create_study(storage=journal, scheduler=Hyperband(max_resource="auto"))
    study.optimize(partial(learner, first=first, last=8 + first), 12)
    judged = records(journal, "decision")
    assert {d["evidence"]["max_resource"] for d in judged} == {9}
    assert min(d["trial"] for d in judged) > 0
    assert {d["evidence"]["bracket"] for d in judged} == {1, 2}
