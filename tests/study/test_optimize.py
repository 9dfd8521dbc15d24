import itertools
import logging
import math
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime

import numpy as np
import pytest

import atune
from atune.storage import files, kernel_lock
from tests.support import bowl, is_the_tests_thread, lock_in_this_process, outcomes, records


def failing_on(numbers):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.number in numbers:
            raise KeyError(f"no such layer in {trial.number}")
        return x

    return objective


def test_n_trials_is_a_total_so_running_again_resumes(journal, caplog):
    atune.create_study("s", journal).optimize(bowl, n_trials=5)
    before = journal.read_bytes()
    atune.create_study("s", journal).optimize(bowl, n_trials=5)
    assert journal.read_bytes() == before
    assert [("is met" in line) for line in caplog.messages] == [True]
    study = atune.create_study("s", journal)
    study.optimize(bowl, n_trials=8)
    assert [trial.number for trial in study.trials] == list(range(8))


def test_an_exception_fails_its_trial_and_the_study_goes_on(journal):
    study = atune.create_study("s", journal)
    study.optimize(failing_on({1}), n_trials=3)
    failed = study.trials[1]
    assert [trial.state for trial in study.trials] == ["complete", "failed", "complete"]
    assert failed.error == "KeyError: 'no such layer in 1'"
    assert (list(failed.params), failed.values, failed.retries) == (["x"], None, 0)
    assert failed.finished_at_millis >= failed.created_at_millis
    [move] = [r for r in records(journal, "transition") if r["to"] == "failed"]
    assert move["error_type"] == "KeyError"
    assert "in objective" in move["traceback"]


def test_a_huge_or_unencodable_error_is_shortened_with_a_mark(journal):
    def objective(trial):
        if trial.number == 0:
            raise RuntimeError("\udc80start" + "x" * 5_000_000 + "end")
        return 0

    atune.create_study("s", journal).optimize(objective, n_trials=2)
    error = atune.replay(journal).study().trials[0].error
    assert "characters left out" in error
    assert error.startswith("RuntimeError: \\udc80start") and error.endswith("end")
    assert journal.stat().st_size < 20_000


@pytest.mark.parametrize(
    ("result", "cause"),
    [(math.nan, "NaN"), (None, "None"), ("0.5", "'0.5'"), ([1, 2], "2 values"), ([], "0 values")],
)
def test_a_result_that_cannot_be_ranked_fails_its_trial(result, cause):
    study = atune.create_study()
    study.optimize(lambda trial: result if trial.number else 1.0, n_trials=2)
    assert study.trials[1].state == "failed"
    assert cause in study.trials[1].error
    assert study.best_trial.number == 0


@pytest.mark.parametrize(
    ("result", "value"),
    [
        (np.float32(0.1), float(np.float32(0.1))),
        (np.int64(3), 3.0),
        (np.array(2.5), 2.5),
        (np.array([2.5]), 2.5),
        (-math.inf, -math.inf),
        (math.inf, math.inf),
    ],
)
def test_numpy_and_infinite_results_are_kept(journal, result, value):
    atune.create_study("s", journal).optimize(lambda trial: result, n_trials=1)
    assert atune.replay(journal).study().best_trial.values == (value,)


@pytest.mark.slow
@pytest.mark.parametrize(("failures", "count"), [(range(99), 10), (range(3, 99), 53)])
def test_a_broken_objective_raises_with_its_cause(failures, count):
    study = atune.create_study()
    with pytest.raises(atune.TooManyFailures, match="no such layer") as raised:
        study.optimize(failing_on(failures), n_trials=99)
    assert isinstance(raised.value.__cause__, KeyError)
    assert len(study.trials) == count
    assert study.counts["running"] == 0


def test_failures_just_short_of_the_limits_are_borne():
    study = atune.create_study()
    study.optimize(failing_on({*range(9), *range(10, 59)}), n_trials=60)
    assert study.counts["complete"] == 2


def test_a_study_that_ends_with_every_trial_failed_raises():
    study = atune.create_study()
    with pytest.raises(atune.TooManyFailures, match="all 3 trials.*no such layer"):
        study.optimize(failing_on(range(3)), n_trials=3)
    with pytest.raises(atune.NoResult, match="3 failed.*no such layer"):
        study.best_trial  # noqa: B018


def test_a_trial_whose_sampler_fails_has_used_its_slot():
    class Broken:
        def sample(self, request):
            raise ZeroDivisionError("in the sampler")

    study = atune.create_study(sampler=Broken())
    with pytest.raises(ZeroDivisionError):
        study.optimize(bowl, n_trials=3)
    assert [(t.state, t.error) for t in study.trials] == [
        ("failed", "ZeroDivisionError: in the sampler")
    ]


def test_a_callback_sees_each_finished_trial_and_can_stop_before_the_next_claim():
    seen = []

    def callback(study, trial):
        seen.append((trial.number, trial.state, len(study.trials)))
        if trial.number == 2:
            study.stop()

    study = atune.create_study()
    study.optimize(bowl, callbacks=[callback])
    assert seen == [(0, "complete", 1), (1, "complete", 2), (2, "complete", 3)]
    assert len(study.trials) == 3


def test_stop_from_the_objective_keeps_its_result_and_ends_only_this_call():
    study = atune.create_study()
    study.optimize(lambda trial: study.stop() or 1.0, n_trials=9)
    assert [trial.state for trial in study.trials] == ["complete"]
    study.optimize(bowl, n_trials=9)
    assert len(study.trials) == 9


def test_n_jobs_runs_trials_side_by_side(journal):
    together = threading.Barrier(3, timeout=60)
    study = atune.create_study("s", journal, n_jobs=3)
    study.optimize(lambda trial: together.wait(), n_trials=6)
    assert study.counts["complete"] == 6


def test_a_deadline_is_read_from_the_studys_clock():
    clock = atune.ManualClock()

    def minute(trial):
        clock.advance(60)
        return 0

    study = atune.create_study(clock=clock)
    study.optimize(minute, timeout=150)
    assert [trial.finished_at_millis for trial in study.trials] == [60_000, 120_000, 180_000]
    study.enqueue_trial({})
    study.enqueue_trial({})
    study.optimize(minute, budget=atune.Budget(deadline=datetime(1970, 1, 1, 0, 4, tzinfo=UTC)))
    assert [trial.state for trial in study.trials[3:]] == ["complete", "waiting"]


def test_fidelity_counts_pruned_work_and_reserves_nothing():
    def objective(trial):
        for step in range(1, 11):
            trial.report(0.0, step)
            if trial.number % 2 and step == 4:
                raise atune.TrialPruned
        return 0.0

    study = atune.create_study(budget=atune.Budget(fidelity=25, trials=100))
    study.optimize(objective)
    assert [len(trial.intermediates) for trial in study.trials] == [10, 4, 10, 4]


def test_a_met_limit_still_runs_the_waiting_trials_numbered_below_it():
    study = atune.create_study()
    for x in range(3):
        study.enqueue_trial({"x": x})
    study.optimize(bowl, n_trials=2)
    assert [trial.state for trial in study.trials] == ["complete", "complete", "waiting"]


def test_a_trial_costs_one_sync_and_at_most_two_lock_cycles(journal, monkeypatch):
    calls = []
    for module, name in [(files, "sync"), (kernel_lock, "acquire")]:
        real = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k)
        )
    lock_in_this_process(monkeypatch)

    class FromHistory:
        def sample(self, request):
            return atune.samplers.draw_at_random(request, request.space)

    def objective(trial):
        return sum(trial.suggest_float(f"x{index}", 0, 1) for index in range(10))

    study = atune.create_study("s", journal, sampler=FromHistory())
    study.optimize(objective, n_trials=1)
    calls.clear()
    study.optimize(objective, n_trials=51)
    assert calls.count("sync") == 50
    assert calls.count("acquire") <= 2 * 50 + 2
    assert len(records(journal, "distribution")) == len(records(journal, "worker")) == 1


def test_a_live_handle_reads_only_what_is_new(journal, monkeypatch):
    study = atune.create_study("s", journal)
    atune.load_study("s", journal).optimize(bowl, n_trials=200)
    assert len(study.trials) == 200
    sizes, pread = [], os.pread

    def watched(*arguments):
        data = pread(*arguments)
        sizes.append(len(data) if is_the_tests_thread() else 0)
        return data

    monkeypatch.setattr(os, "pread", watched)
    lock_in_this_process(monkeypatch)
    study.optimize(bowl, n_trials=201)
    assert 0 < sum(sizes) < 2000


def test_a_value_is_in_the_file_before_the_objective_has_it(journal):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1 + trial.number // 3)
        return float(atune.replay(journal).study().trials[trial.number].params["x"] == x)

    study = atune.create_study("s", journal)
    study.optimize(objective, n_trials=8)
    assert [trial.value for trial in study.trials] == [1.0] * 8


def test_a_proposal_that_was_not_used_is_no_parameter():
    study = atune.create_study()
    study.optimize(bowl, n_trials=30)
    assert {("rate" in t.params, t.params["kind"] == "a") for t in study.trials} == {
        (True, True),
        (False, False),
    }


def test_a_study_that_keeps_inventing_names_grows_in_a_straight_line():
    sizes = []
    for count in (100, 200):
        storage = atune.MemoryStorage()
        study = atune.create_study(storage=storage)
        study.optimize(lambda trial: trial.suggest_float(f"x{trial.number}", 0, 1), count)
        sizes.append(len(storage.content))
    assert sizes[1] < 2.2 * sizes[0]


def test_failures_are_logged_without_their_terminal_escapes(caplog):
    def objective(trial):
        if trial.number:
            raise ValueError("\x1b]0;owned\x07")
        return 0

    with caplog.at_level(logging.INFO, logger="atune"):
        atune.create_study().optimize(objective, n_trials=2)
    assert caplog.messages[1].startswith("trial 0 complete")
    assert caplog.messages[2] == r"trial 1 failed: ValueError: \x1b]0;owned\x07"


@pytest.mark.parametrize(
    ("head", "name"), [("class Config", "Config.epochs"), ("if __name__ == '__main__'", "epochs")]
)
def test_a_settings_source_is_part_of_the_code_and_what_it_computes_is_not(tmp_path, head, name):
    def digest(epochs):
        (script := tmp_path / "train.py").write_text(
            f"import os, atune\n{head}:\n    epochs, process = {epochs}, os.getpid()\n"
            f"atune.create_study('s', 'j').optimize(lambda t: {name}, {next(counts)})"
        )
        subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
        return records(tmp_path / "j", "start")[-1]["code"]

    counts = itertools.count(1)
    assert digest(10) == digest(10) != digest(50)


def test_the_journal_says_which_code_ran_under_which_budget_and_why_it_stopped(journal):
    study = atune.create_study("s", journal)
    study.optimize(bowl, n_trials=2)
    counter = itertools.count()
    study.optimize(lambda trial: study.stop() or next(counter), n_trials=4)
    first, second = records(journal, "start")
    assert (first["objective"], first["budget"]) == ("bowl", {"trials": 2})
    assert first["code"] != second["code"]
    assert [stop["why"] for stop in records(journal, "stop")] == ["trials", "stopped"]
    assert outcomes(study) == outcomes(atune.replay(journal).study())
