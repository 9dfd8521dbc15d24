"""Many processes on one journal."""

import inspect
import os
import random
import signal
import time
from collections import Counter

import pytest

import atune
from tests.cluster.harness import calm, essence, in_both_lock_modes, until
from tests.simulator.promises import each_move_has_one_winner, records_in

pytestmark = pytest.mark.slow


def test_an_array_of_100_jobs_that_start_together_makes_one_study(cluster):
    code = """
        def job(index):
            study = open_study()
            trial = study.ask(detached=True)
            study.tell(trial, objective(trial))
        forked(100, job)
    """
    cluster.run(code)
    assert len(cluster.records("study")) == 1
    assert essence(cluster.trials) == calm(100) and cluster.litter == []


def test_16_workers_that_each_ask_for_150_trials_run_150_in_all(cluster):
    code = """
        def pruning(trial):
            if objective(trial) > 1:
                raise atune.TrialPruned
            return 0.0
        forked(16, lambda _: open_study().optimize(pruning, 150))
    """
    cluster.run(code)
    assert [t.params for t in cluster.trials] == [params for _, _, params, *_ in calm(150)]
    assert min(Counter(cluster.states)[state] for state in ("pruned", "complete")) > 50
    assert set(cluster.states) == {"pruned", "complete"} and cluster.litter == []


def test_30_workers_run_each_of_100_enqueued_trials_once(cluster):
    study = cluster.open_study()
    for number in range(100):
        study.enqueue_trial({"n": number})
    code = """
        run = lambda trial: say("ran", trial.suggest_int("n", 0, 99), trial.number) or 0.0
        study = open_study()
        forked(30, lambda _: study.optimize(run, 100))
    """
    ran = [line for line in cluster.run(code).output.splitlines() if line.startswith("ran")]
    assert sorted(ran) == sorted(f"ran {number} {number}" for number in range(100))
    assert cluster.states == ["complete"] * 100


def test_a_baseline_that_every_job_enqueues_at_once_is_added_once(cluster):
    code = """
        study = open_study()
        forked(20, lambda _: say("got", study.enqueue_trial({"x": 0.5}, skip_if_exists=True)))
    """
    assert cluster.run(code).output.count("got 0\n") == 20
    assert cluster.states == ["waiting"]


@in_both_lock_modes
def test_64_processes_share_a_journal_and_none_starves(cluster, lock):
    # Nobody stops asking for the lock until all have had their share: a starved one would let the
    # others use the budget up.
    code = """
        import multiprocessing
        study, counts = open_study(LOCK), multiprocessing.RawArray("i", 64)
        def job(index):
            def counted(trial):
                counts[index] += 1
                if min(counts) >= 2:
                    study.stop()
                return objective(trial)
            study.optimize(counted, 64 * 400)
        forked(64, job)
    """
    cluster.run(code, LOCK=lock)
    trials = cluster.trials
    shares = Counter(trial.worker for trial in trials)
    assert len(shares) == 64 and min(shares.values()) >= 2
    assert essence(trials) == calm(len(trials)) and cluster.litter == []


def learning(trial):
    x = trial.suggest_float("x", 0, 1)
    depth = trial.suggest_int("depth", 1, 9) if x < 0.5 else 0
    for step in range(trial.checkpoint.step + 1 if trial.checkpoint else 1, 4):
        trial.report(x / step, step, checkpoint="saved" if step == 2 else None)
    if x > 0.85:
        raise atune.TrialPruned
    return x + depth


@pytest.mark.parametrize(
    ("lock", "isolate", "kills"), [("kernel", False, 30), ("soft", False, 30), ("kernel", True, 9)]
)
def test_twenty_trials_for_each_kill_equal_a_calm_run(cluster, lock, isolate, kills):
    # Each job stalls in the trial after the last that the test has let through, so that the kills
    # are spread over the whole study however fast the machine is.
    code = f"""
        import mmap
        exec(LEARNING)
        def gated(trial):
            say("working")
            with open("../gate", "rb") as file:
                gate = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            while trial.number >= int(gate[:]):
                time.sleep(0.005)
            return learning(trial)
        study = open_study({lock!r}, failover=atune.Requeue(max_retries=30))
        study.optimize(gated, {20 * kills}, isolate={isolate})
    """
    source, draw = inspect.getsource(learning), random.Random(0)
    with (cluster.folder.parent / "gate").open("wb", buffering=0) as gate:
        os.pwrite(gate.fileno(), b"%3d" % 0, 0)
        jobs = [cluster.start(code, LEARNING=source) for _ in range(4)]
        for kill in range(kills):
            victim = jobs.pop(0).says("working")
            os.pwrite(gate.fileno(), b"%3d" % (19 * (kill + 1)), 0)
            time.sleep(draw.uniform(0, 0.02))
            signum = signal.SIGTERM if kill % 3 == 2 else signal.SIGKILL
            victim.send(signum).ends(-signum)
            jobs.append(cluster.start(code, LEARNING=source))
        os.pwrite(gate.fileno(), b"600", 0)
        for job in jobs:
            job.ends()
    assert essence(cluster.trials) == calm(20 * kills, learning)
    assert len(cluster.records("retry")) >= kills // 2
    assert cluster.records("transition", why="SIGTERM")
    each_move_has_one_winner(records_in(cluster.journal.read_bytes()))


@in_both_lock_modes
def test_a_reader_sees_a_valid_prefix_while_many_workers_append(cluster, lock):
    # A read may wait 2 s for writers as busy as these, so they go on until it has seen enough.
    study = cluster.open_study(lock)
    code = """
        from atune.storage import files
        write_all = files.write_all
        def write_in_halves(fd, data, offset):
            write_all(fd, data[: len(data) // 2], offset)
            time.sleep(0.001)
            write_all(fd, data, offset)
        files.write_all = write_in_halves
        def until_enough(trial):
            if os.path.exists("../enough"):
                trial.study.stop()
            return objective(trial)
        forked(6, lambda _: open_study().optimize(until_enough, 10**6))
    """
    writers, heads = cluster.start(code), []

    def read_once():
        heads.append(atune.replay(cluster.journal).head)
        numbers = [trial.number for trial in study.trials]
        assert numbers == list(range(len(numbers)))
        assert writers.is_running, writers.output
        return len(set(heads)) >= 10 and len(numbers) >= 300

    until(read_once)
    (cluster.folder.parent / "enough").touch()
    writers.ends()
    written = {(r["seq"], r["hash"]) for r in records_in(cluster.journal.read_bytes())}
    assert heads == sorted(heads) and set(heads) <= written
    assert essence(study.trials) == calm(len(study.trials))
