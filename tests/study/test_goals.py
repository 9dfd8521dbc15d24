"""A budget's `patience` and `target`."""

import math
import random
import threading

import pytest

import atune
from atune import Budget
from atune.journal.partial import Partial
from atune.storage import summary_file
from tests.samplers.cases import set_aside
from tests.support import records, run_atune


def scripted(*results):
    """Trial n ends as `results[n]`: a value, (value, violation), "fail", or {step: report}."""

    def objective(trial):
        result = results[trial.number]
        if result == "fail":
            raise RuntimeError("broken")
        if isinstance(result, dict):
            for step, value in result.items():
                trial.report(value, step)
            raise atune.TrialPruned
        if isinstance(result, tuple):
            trial.record_constraints([result[1]])
            return result[0]
        return result

    return objective


def count_run(results, limits, **options):
    study = atune.create_study(**options)
    study.optimize(scripted(*results), budget=Budget(len(results), **limits))
    return len(study.trials)


@pytest.mark.parametrize(
    ("results", "count"),
    [
        ([5, 6, 4, 7, 7, 1], 5),
        ([5, 5, 5, 1], 3),  # A tie is no new best.
        ([5, "fail", {1: 0}, 1], 3),  # Nor is a failure, or a report.
        ([{1: 1}, {2: 9}, {2: 8}, 50, 60, 70, 1], 6),  # Until one completes, the furthest leads.
        ([(5, 0), (1, 1), (0, 2), (1, 0)], 3),
        ([(1, 3), (2, 2), (9, 0), (0, 1), (0, 1), (0, 0)], 5),
        ([(3, 1), (2, 1), (1, 1), (0, 0)], 3),  # Among infeasible trials, values count for nothing.
    ],
)
def test_patience_follows_the_rule_for_the_best_trial(results, count):
    assert count_run(results, {"patience": 2}) == count


@pytest.mark.parametrize(
    ("results", "count"),
    [([3, 2, 1, 0], 3), ([{1: 0}, 5, 0.5, 0], 3), ([(0, 1), (5, 0), (1, 0), (0, 0)], 3)],
)
def test_only_a_feasible_complete_trial_reaches_the_target(results, count):
    assert count_run(results, {"target": 1}) == count


def test_both_follow_the_direction():
    assert count_run([1, 2, 3, 4], {"target": 3}, direction="maximize") == 3
    assert count_run([1, 2, 0, 0, 9], {"patience": 2}, direction="maximize") == 4


def test_with_several_objectives_a_gain_is_a_new_point_and_one_trial_must_meet_all_targets():
    both = {"directions": ["minimize", "maximize"]}
    results = [[1, 1], [2, 0], [5, 5], [5, 5], [6, 1], [1, 5], [0, 9]]
    assert count_run(results, {"patience": 2}, **both) == 5
    assert count_run(results, {"target": [1, 5]}, **both) == 6
    with pytest.raises(atune.UsageError, match="a value for each"):
        count_run(results, {"target": 1}, **both)


@pytest.mark.parametrize(
    "limits", [{"patience": 0}, {"patience": 1.5}, {"target": math.nan}, {"target": "1"}]
)
def test_a_wrong_limit_is_refused(limits):
    with pytest.raises(atune.UsageError):
        Budget(**limits)


def test_a_trial_set_aside_neither_leads_nor_counts():
    study, objective = atune.create_study(), scripted(5, 0, 6, 4, 7, 7, 7, 7)
    study.optimize(objective, budget=Budget(target=0))
    set_aside(study, 1)
    study.optimize(objective, budget=Budget(target=0, patience=2))
    assert len(study.trials) == 6


@pytest.mark.parametrize("objectives", [1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_a_late_worker_counts_as_one_that_watched(objectives, seed):
    chance, storage = random.Random(seed), atune.MemoryStorage()
    study = atune.create_study(storage=storage, directions=["minimize"] * objectives)
    seen, streak = [], 0
    for _ in range(25):
        values = [chance.randrange(6) for _ in range(objectives)]
        study.tell(study.ask(), values)
        is_new = not any(all(a <= b for a, b in zip(old, values, strict=True)) for old in seen)
        seen, streak = [*seen, values], 0 if is_new else streak + 1
    with pytest.raises(atune.BudgetExhausted, match="patience"):
        atune.load_study(storage=storage, budget=Budget(patience=streak)).ask()
    assert atune.load_study(storage=storage, budget=Budget(patience=streak + 1)).ask().number == 25


def test_nothing_starts_once_the_target_is_reached_and_a_rerun_says_why(journal, caplog):
    study = atune.create_study(storage=journal)
    for x in range(4):
        study.enqueue_trial({"x": x})
    for _ in range(2):
        study.optimize(lambda t: 3 - t.suggest_int("x", 0, 9), 9, budget=Budget(target=2))
    assert [t.state for t in study.trials] == ["complete"] * 2 + ["waiting"] * 2
    assert "none was run: trial 1 has reached the target, 2.0" in caplog.text
    assert records(journal, "start")[0]["budget"] == {"trials": 9, "target": 2.0}
    assert records(journal, "stop")[0]["why"] == "target"
    for _ in range(2):
        study.optimize(lambda t: 5 + t.suggest_int("x", 0, 9), budget=Budget(patience=3))
    assert "none was run: the last 3 trials gave no new best" in caplog.text


def test_all_slots_go_on_after_a_late_new_best():
    patience_met, together = threading.Event(), threading.Barrier(2, timeout=60)

    def objective(trial):
        if trial.number == 0:
            assert patience_met.wait(60)
        if trial.number in (4, 5):
            together.wait()
        return 0 if trial.number == 0 else 1

    def told(study, trial):
        if trial.number == 3:
            threading.Timer(0.05, patience_met.set).start()

    study = atune.create_study()
    study.optimize(objective, n_jobs=2, budget=Budget(6, patience=2), callbacks=[told])
    assert study.counts["complete"] == 6


def test_a_worker_that_joins_from_the_summary_reads_no_history(journal, monkeypatch):
    monkeypatch.setattr("atune.storage.reopening._MOST_BYTES", 0)
    monkeypatch.setattr(summary_file, "EVERY_BYTES", 2**12)
    monkeypatch.setattr("atune.journal.summary._MOST_LEADERS", 10)
    first = atune.create_study(storage=journal)
    first.optimize(lambda trial: float(trial.number < 7), 600)
    late = atune.load_study(storage=journal)
    late.optimize(lambda trial: 0.0, budget=Budget(patience=600, target=-1))
    with late.folded() as (_, study):
        assert isinstance(study.trials, Partial) and len(study.trials) == 608
    assert (late.best_trial.number, len(late.best_trials)) == (7, 601)


def test_workers_share_the_patience(cluster):
    cluster.run("""
        def work(index):
            open_study().optimize(lambda trial: 1.0, budget=atune.Budget(patience=20))
        forked(4, work)
    """)
    assert 21 <= len(cluster.states) <= 24 and set(cluster.states) == {"complete"}
    finished = [move["seq"] for move in cluster.records("transition", to="complete")]
    assert cluster.records("create")[-1]["seq"] < finished[20]


@pytest.mark.slow
def test_the_command_line_takes_both(journal, tmp_path):
    program = "--", "sh", "-c", "echo $((0 - ATUNE_TRIAL_NUMBER))"
    wrong = run_atune("run", journal, "--int", "x=0:9", "--target", 1, "--target", 2, *program)
    assert wrong.returncode == 2 and not journal.exists()
    run_atune("run", journal, "--int", "x=0:9", "--target", -2, *program)
    assert len(atune.replay(journal).study().trials) == 3
    (settings := tmp_path / "study.toml").write_text("patience = 2\ntarget = -9")
    run_atune("run", journal, "-c", settings, "--", "sh", "-c", "echo 7")
    assert len(atune.replay(journal).study().trials) == 5
    asked = run_atune("ask", journal, "--patience", 2)
    assert (asked.returncode, asked.stdout) == (2, "") and "patience" in asked.stderr
