"""`Auto` trusts an early report as far as the study's own curves bear it out."""

import math
import random

import pytest

import atune
from atune.schedulers import Auto
from tests.schedulers.cases import decisions, play
from tests.support import run_atune

STEPS = 20
CURVES = {
    "parallel": lambda final, step, luck: final + 1 / step,
    "crossing": lambda final, step, luck: final if step >= 15 else 2 - final,
    "meaningless": lambda final, step, luck: final if step == STEPS else luck.gauss(),
}


def run(shape, scheduler=None, seed=0, trials=40, steps=range(1, STEPS + 1), **options):
    def objective(trial):
        final, luck = trial.suggest_float("final", 0, 1), random.Random(trial.seed)
        for index, step in enumerate(steps, 1):
            trial.report(CURVES[shape](final, index, luck), step)
            if trial.should_prune():
                raise atune.TrialPruned
        return final

    study = atune.create_study(seed=seed, scheduler=scheduler, **options)
    study.optimize(objective, trials)
    return study


def share_of_steps(study):
    return sum(len(trial.intermediates) for trial in study.trials) / len(study.trials) / STEPS


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["parallel", "crossing"])
@pytest.mark.parametrize("seed", range(3))
def test_where_early_reports_foretell_the_end_it_stops_hard_and_keeps_the_winner(shape, seed):
    study = run(shape, Auto(STEPS), seed)
    assert share_of_steps(study) < 0.45
    assert study.best_value == run(shape, seed=seed).best_value


@pytest.mark.slow
def test_where_they_say_nothing_it_lets_nearly_all_run():
    shares = [share_of_steps(run("meaningless", Auto(STEPS), seed)) for seed in range(3)]
    assert sum(shares) / 3 > 0.85


@pytest.mark.parametrize("steps", [range(STEPS), range(500, 500 * STEPS + 1, 500)])
def test_steps_may_start_at_0_or_come_in_strides(steps):
    study = run("parallel", Auto(max(steps[-1], STEPS)), steps=steps)
    assert share_of_steps(study) < 0.45 and study.best_value == run("parallel").best_value


def annealed(rate, length=STEPS):
    """A higher rate looks worse until it has annealed, and then ends better."""
    return [1 - rate / 10 + (1 + rate) * (1 - step / length) for step in range(1, length + 1)]


def test_a_trial_that_trails_by_less_than_the_best_went_on_to_gain_is_spared():
    study = atune.create_study(scheduler=Auto(STEPS))
    for offset in (0.3, 0.2, 0.1, 0.0):
        play(study, [value + offset for value in annealed(0.1)])
    assert play(study, annealed(0.5)).state == "complete"
    assert study.best_trial.number == 4
    assert play(study, [value + 2 for value in annealed(0.1)]).state == "pruned"


def test_where_trials_differ_in_length_a_long_one_is_not_judged_by_the_short_ones():
    study = atune.create_study(scheduler=Auto(2 * STEPS))
    for offset, length in enumerate([12, 16, 20, 24]):
        play(study, [value + offset / 2 for value in annealed(0.1, length)])
    assert play(study, annealed(1, 2 * STEPS)).state == "complete"
    assert study.best_trial.number == 4


def test_where_lengths_differ_and_curves_keep_their_order_it_prunes_once_ten_are_complete():
    study = atune.create_study(scheduler=Auto(STEPS))
    states = [play(study, line(final)[: (10, STEPS)[final % 2]]).state for final in range(12)]
    assert states == ["complete"] * 10 + ["pruned"] * 2


def test_folds_are_read_as_their_running_mean_if_that_is_the_result():
    def steps_run(as_means):
        def objective(trial):
            loss, luck = trial.suggest_float("x", 0, 1) ** 2, random.Random(trial.seed)
            scores = [loss + luck.gauss(0, 0.2) for _ in range(8)]
            means = [sum(scores[:count]) / count for count in range(1, 9)]
            for fold, value in enumerate(means if as_means else scores, 1):
                trial.report(value, fold)
                if trial.should_prune():
                    raise atune.TrialPruned
            return means[-1]

        study = atune.create_study(seed=0, scheduler=Auto(8))
        study.optimize(objective, 30)
        return [len(trial.intermediates) for trial in study.trials]

    assert steps_run(as_means=False) == steps_run(as_means=True) != [8] * 30


def line(final):
    return [final + 1 / step for step in range(1, STEPS + 1)]


def test_it_prunes_nothing_until_three_are_complete_and_then_a_diverged_trial():
    study = atune.create_study(scheduler=Auto(STEPS))
    assert [play(study, line(final)).state for final in (0, 5, 9)] == ["complete"] * 3
    assert play(study, [math.nan] * STEPS).state == "pruned"
    assert play(study, line(-1)).state == "complete"


def test_a_trial_need_only_beat_the_best_that_is_feasible():
    study = atune.create_study(scheduler=Auto(STEPS))
    for final in range(8):
        (trial := study.ask()).record_constraints([5 - final])
        for step, value in enumerate(line(final), 1):
            trial.report(value, step)
        study.tell(trial, value) if final < 6 else study.tell(trial, state="pruned")
    assert study.best_trial.number == 5
    assert [play(study, line(final)).state for final in (4, 7)] == ["complete", "pruned"]


def test_history_explains_a_pruning_and_the_audit_derives_it(journal):
    run("parallel", Auto(STEPS), trials=12, storage=journal)
    pruned = decisions(journal, "prune")[0]
    assert pruned["evidence"]["chance"] < pruned["evidence"]["needed"]
    told = " ".join(run_atune("history", journal, pruned["trial"]).stdout.split())
    assert f"chance to end ahead of trial {pruned['evidence']['best_trial']}" in told
    [checked] = atune.audit.audit(journal, rederive=True).rederived
    assert checked.decisions_matched == checked.decisions > 0


def test_threads_share_it_with_the_automatic_sampler():
    study = run("parallel", Auto(STEPS), trials=24, sampler=atune.samplers.Auto(), n_jobs=4)
    assert study.counts["pruned"] > 0 and study.counts["failed"] == 0


def test_a_trial_whose_reports_begin_later_than_the_others_is_judged_on_what_it_has():
    def objective(trial):
        final, stride = trial.suggest_float("final", 0, 1), trial.suggest_int("stride", 1, 30)
        for step in range(stride, 121, stride):
            trial.report(final + 1 / step, step)
            if trial.should_prune():
                raise atune.TrialPruned
        return final

    study = atune.create_study(scheduler=Auto(120))
    for final, stride in [(0.5, 1), (0.7, 1), (0.9, 1), (0.6, 1), (0.1, 30), (0.8, 30)]:
        study.enqueue_trial({"final": final, "stride": stride})
    study.optimize(objective, 6)
    assert study.best_value == 0.1
    assert study.trials[5].state == "pruned" and len(study.trials[5].intermediates) == 1
