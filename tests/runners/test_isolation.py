"""`isolate=True`: one bad trial costs one trial, and the study is the one that inline gives."""

import ctypes
import faulthandler
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest

import atune
from atune.samplers import Carbs, Dehb, Tpe
from atune.schedulers import Asha, Pbt
from tests.cluster.harness import calm, essence, until
from tests.cluster.job import objective
from tests.runners.test_run import is_alive
from tests.schedulers import cases
from tests.support import bowl, need_module, records, run_atune


def segfault():
    ctypes.string_at(0)


def exit_at_once():
    os._exit(3)


def run_out_of_memory():
    time.sleep(1.5)
    os.kill(os.getpid(), signal.SIGKILL)


def abort():
    os.abort()


def leave():
    sys.exit(4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("crash", "cause"),
    [
        (segfault, "SIGSEGV"),
        (exit_at_once, "exit status 3"),
        (run_out_of_memory, "SIGKILL"),
        (abort, "SIGABRT"),
        (leave, "SystemExit: 4"),
    ],
)
def test_a_crash_fails_its_trial_alone_with_the_cause_and_the_stack(journal, crash, cause):
    study = atune.create_study(storage=journal, seed=7)
    study.optimize(lambda t: crash() if t.number == 1 else objective(t), 5, n_jobs=2, isolate=True)
    assert [trial.state for trial in study.trials].count("complete") == 4
    assert cause in study.trials[1].error and not records(journal, "retry")
    [failure] = [move for move in records(journal, "transition") if move["to"] == "failed"]
    assert f"in {crash.__name__}" in failure["traceback"]
    assert [worker["pid"] for worker in records(journal, "worker")] == [os.getpid()]


def costly(trial):
    trial.record_cost(1 + trial.suggest_float("size", 0, 1))
    trial.record_constraints([trial.params["size"] - 0.9])
    trial.set_user_attr("seen", dict(trial.user_attrs))
    return cases.learner(trial, last=trial.fidelity or 4)


STUDIES = {
    "pruning": {"sampler": Tpe(n_startup_trials=4), "scheduler": Asha()},
    "pausing": {"scheduler": Asha(promote=True)},
    "forks": {"scheduler": Pbt(4)},
    "fans": {"scheduler": Asha(promote=True), "seed_protocol": atune.SeedProtocol(2)},
    "fidelities": {"sampler": Dehb(max_resource=9)},
    "costs": {"sampler": Carbs()},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", STUDIES)
def test_an_isolated_study_is_the_inline_one_record_for_record(tmp_path, kind):
    def written(isolate):
        path = tmp_path / f"{isolate}.jsonl"
        atune.create_study(storage=path, **STUDIES[kind]).optimize(costly, 8, isolate=isolate)
        lines = [line for line in records(path) if line["op"] not in ("journal", "worker")]
        varying = ("time", "hash", "provenance")
        return [{k: v for k, v in line.items() if k not in varying} for line in lines]

    assert written(True) == written(False)
    assert run_atune("audit", tmp_path / "True.jsonl", "--rederive").returncode == 0


def test_a_closure_reaches_its_own_study_and_changes_nothing_else():
    study, seen = atune.create_study(), []

    def closure(trial):
        seen.append(trial.number)
        if study.counts["complete"] == 2:
            study.stop()
        return len(seen)

    study.optimize(closure, isolate=True)
    assert [trial.value for trial in study.trials] == [1, 1, 1] and not seen


def test_each_trial_has_a_process_and_random_numbers_of_its_own():
    study = atune.create_study(directions=["minimize"] * 2)
    study.optimize(lambda trial: (os.getpid(), np.random.rand()), 4, isolate=True)
    assert [len(set(column)) for column in zip(*(t.values for t in study.trials), strict=True)] == [
        4,
        4,
    ]


def test_a_scripts_own_class_can_be_pickled_and_its_own_function_spawned(cluster):
    code = """
        import multiprocessing, pickle
        class Model:
            pass
        def train(trial):
            trial.report(objective(trial), 1)
        def outer(trial):
            assert type(pickle.loads(pickle.dumps(Model()))) is Model
            child = multiprocessing.get_context("spawn").Process(target=train, args=(trial,))
            child.start()
            child.join()
            return objective(trial)
        if __name__ == "__main__":
            open_study().optimize(outer, 2, isolate=True)
    """
    cluster.run(code)
    assert [trial.intermediates for trial in cluster.trials] == [((1, t[3]),) for t in calm(2)]


def test_what_cannot_be_sent_or_loaded_is_refused_before_any_trial():
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    study, lock, odd = atune.create_study(), threading.Lock(), Unloadable()
    with pytest.raises(atune.UsageError, match="cannot be sent.*lock"):
        study.optimize(lambda trial: lock, 1, isolate=True)
    with pytest.raises(atune.UsageError, match="cannot load.*not a number"):
        study.optimize(lambda trial: odd, 1, isolate=True)
    assert study.trials == []


def test_an_error_that_is_meant_for_the_worker_reaches_it():
    study = atune.create_study(scheduler=Pbt(2))
    with pytest.raises(atune.NeedsCheckpoint, match="wrote over"):
        study.optimize(
            lambda t: [t.report(1, step, checkpoint=__file__) for step in (1, 2)], 2, isolate=True
        )


def test_a_broken_objective_raises_with_the_childs_traceback():
    def broken(trial):
        return {}["layer"]

    with pytest.raises(atune.TooManyFailures) as raised:
        atune.create_study().optimize(broken, 99, isolate=True)
    assert "in broken" in raised.value.__notes__[0]


MODULES = {
    "plain": ("", 1),
    "a thread": ("threading.Thread(target=time.sleep, args=(99,), daemon=True).start()", 4),
    "a process": ("import subprocess; screen = subprocess.Popen(['sleep', '99'])", 4),
    "an open file": ("data = open(__file__)", 4),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODULES)
def test_a_module_is_loaded_once_unless_a_fork_would_break_it(cluster, kind):
    line, loads = MODULES[kind]
    module = f"import threading, time\nprint('loaded')\n{line}\ndef train(trial): return 0.0"
    (cluster.folder.parent / "model.py").write_text(module)
    job = cluster.run("import model; open_study().optimize(model.train, 3, isolate=True)")
    assert cluster.states == ["complete"] * 3 and job.output.count("loaded\n") == 1 + loads


def test_a_trial_flushes_and_cleans_up_as_python_would_at_its_exit(cluster, tmp_path):
    module = """if True:
        import ctypes, multiprocessing, os, tempfile
        log, shared = open("../log", "a"), tempfile.TemporaryDirectory(dir=".")
        log.write("loaded ")
        kept = []
        def train(trial):
            log.write(f"trial{trial.number} ")
            ctypes.CDLL(None).printf(b"from C")
            kept.append(tempfile.TemporaryDirectory(dir=shared.name))
            kept.append(multiprocessing.get_context("spawn").Lock())
            return len(os.listdir(shared.name))
    """
    (tmp_path / "model.py").write_text(module)
    job = cluster.run("import model; open_study().optimize(model.train, 2, isolate=True)")
    # Its temporary folder differs from the worker's, so it is imported once more to compare.
    assert (tmp_path / "log").read_text() == "loaded loaded trial0 trial1 loaded "
    assert [trial.value for trial in cluster.trials] == [1, 1]
    assert job.output == "from C" * 2 and cluster.litter == []


def test_a_library_that_the_first_trial_imports_is_there_for_the_next():
    def importing(trial):
        was_there = "wave" in sys.modules
        __import__("wave")
        return was_there

    study = atune.create_study()
    study.optimize(importing, 3, isolate=True)
    assert [trial.value for trial in study.trials] == [0, 1, 1]


@pytest.mark.slow
def test_a_parent_whose_torch_has_started_its_threads_can_isolate(cluster):
    need_module("torch")
    code = """
        import torch
        torch.set_num_threads(2)
        data = torch.ones(600, 600)
        data @ data
        def train(trial):
            torch.set_num_threads(2)
            loader = torch.utils.data.DataLoader(data, batch_size=600, num_workers=1)
            return sum((batch @ data).sum() for batch in loader) / 600**3 * objective(trial)
        open_study().optimize(train, 2, isolate=True)
    """
    cluster.run(code)
    assert [t.values for t in cluster.trials] == [pytest.approx(t[3]) for t in calm(2)]


def with_a_family(trial, pids):
    """A child, and a daemon that has left both the session and its parent."""
    script = f"sleep 600 & echo $! >>{pids}; (setsid sleep 600 & echo $! >>{pids})"
    subprocess.run(["sh", "-c", f"{script}; echo {os.getpid()} >>{pids}"])
    return 0.0


def hang_in_native_code(trial, pids):
    with_a_family(trial, pids)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] if trial.number else [])
    while trial.number < 2:
        ctypes.PyDLL(None).sleep(600)
    return 0.0


@pytest.mark.slow
def test_nothing_outlives_a_trial_and_the_time_limit_ends_one_that_hangs(journal, tmp_path):
    study, pids = atune.create_study(storage=journal), tmp_path / "pids"
    study.optimize(partial(hang_in_native_code, pids=pids), 3, n_jobs=3, time_limit=3, grace=0.2)
    assert [t.error for t in study.trials] == [*["TimeLimit: stopped after 3 s"] * 2, None]
    stacks = {move["trial"]: move.get("traceback") for move in records(journal, "transition")}
    assert "hang_in_native_code" in stacks[0]
    assert len(pids.read_text().split()) == 9 and not any(map(is_alive, pids.read_text().split()))


def test_the_time_limit_spares_a_result_that_came_in_time_and_no_other():
    def uploading(trial):
        if trial.number:
            signal.signal(signal.SIGTERM, lambda *_: None)
            signal.pause()
        else:
            threading.Thread(target=time.sleep, args=(600,), daemon=False).start()
        return 1.0

    study = atune.create_study()
    study.optimize(uploading, 2, n_jobs=2, time_limit=2)
    assert [trial.state for trial in study.trials] == ["complete", "failed"]


WAITING = """
    from tests.runners.test_isolation import with_a_family
    def train(trial):
        value = objective(trial)
        if trial.number < JOBS and not trial.checkpoint:
            try:
                with_a_family(trial, "../pids")
                say("waiting")
                time.sleep(600)
            finally:
                say("saving")
                time.sleep(SAVING)
                trial.report(value, 1, checkpoint="saved")
        return value
    open_study().optimize(train, 3, n_jobs=JOBS, isolate=True)
"""


def family(cluster):
    return [pid for pid in (cluster.folder.parent / "pids").read_text().split() if is_alive(pid)]


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_no_child_outlives_a_killed_parent_and_its_trial_is_retried(cluster, jobs):
    job = cluster.start(WAITING, JOBS=jobs, SAVING=600).says("waiting", jobs)
    assert len(family(cluster)) == 3 * jobs
    job.kill()
    until(lambda: not family(cluster))
    cluster.open_study().optimize(objective, 3, isolate=True)
    assert essence(cluster.trials) == calm(3) and len(cluster.records("retry")) == jobs


@pytest.mark.slow
@pytest.mark.parametrize(("jobs", "signum"), [(1, signal.SIGTERM), (2, signal.SIGINT)])
def test_after_a_signal_a_trial_has_time_to_save_and_is_released(cluster, jobs, signum):
    job = cluster.start(WAITING, JOBS=jobs, SAVING=6).says("waiting", jobs)
    job.send(signum).ends(-signum)
    assert [(t.state, t.retries, len(t.intermediates)) for t in cluster.trials] == [
        ("waiting", 0, 1)
    ] * jobs
    assert not family(cluster) and cluster.litter == []


@pytest.mark.slow
@pytest.mark.parametrize("signalled", ["the worker", "all", "the loader first"])
def test_a_data_loaders_end_does_not_cut_the_saving_short(cluster, signalled):
    need_module("torch")
    code = """
        import multiprocessing, torch
        def train(trial):
            loader = torch.utils.data.DataLoader(range(999), num_workers=1, persistent_workers=True)
            warned = []
            if not TO_ALL:
                signal.signal(signal.SIGTERM, lambda *_: warned.append(True))
            try:
                for _ in loader:
                    say("group", os.getpgrp(), multiprocessing.active_children()[0].pid)
                    time.sleep(0.5)
                    if warned:
                        say("left the loop")
                        break
            finally:
                say("saving")
                time.sleep(1)
                trial.report(0, 1, checkpoint="saved")
        open_study().optimize(train, 1, isolate=True)
    """
    job = cluster.start(code, TO_ALL=signalled != "the worker").says("group")
    group, loader = map(int, job.output.partition("group")[2].split()[:2])
    if signalled == "the loader first":
        os.kill(loader, signal.SIGTERM)
        job.says("saving")
    if signalled != "the worker":
        os.killpg(group, signal.SIGTERM)
    job.send(signal.SIGTERM).ends(-signal.SIGTERM)
    assert [(t.state, len(t.intermediates)) for t in cluster.trials] == [("waiting", 1)]
    assert signalled != "the worker" or "left the loop" in job.output


@pytest.mark.slow
def test_a_program_that_a_stopped_trial_waits_for_is_told_too(tmp_path):
    command = f"trap 'touch {tmp_path}/told; exit' TERM; sleep 600 & wait"
    study = atune.create_study()
    study.optimize(lambda trial: trial.number and os.system(command), 2, time_limit=2, grace=4)
    assert study.trials[1].state == "failed" and (tmp_path / "told").exists()


def test_a_signal_that_reaches_the_child_first_does_not_fail_its_trial(cluster):
    job = cluster.start(WAITING, JOBS=1, SAVING=0).says("waiting")
    os.kill(int(child := family(cluster)[-1]), signal.SIGTERM)
    until(lambda: not is_alive(child))
    job.send(signal.SIGTERM).ends(-signal.SIGTERM)
    assert cluster.states == ["waiting"]


@pytest.mark.slow
def test_a_second_ctrl_c_does_not_wait_for_the_grace(cluster):
    job = cluster.start(
        WAITING.replace("isolate=True", "isolate=True, grace=600"), JOBS=1, SAVING=600
    )
    job.says("waiting").send(signal.SIGINT)
    job.says("saving").send(signal.SIGINT).ends(-signal.SIGINT)
    assert cluster.states == ["waiting"] and not family(cluster)


@pytest.mark.slow
def test_cancel_stops_a_running_trial_and_the_study_goes_on(cluster):
    job = cluster.start(WAITING, JOBS=1, SAVING=0).says("waiting")
    assert run_atune("cancel", cluster.journal, 0).returncode == 0
    job.ends()
    assert cluster.states == ["failed", "complete", "complete"] and not family(cluster)


def test_a_killed_fork_server_costs_its_trial_alone():
    def killing(trial):
        if trial.number == 1:
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(600)
        return bowl(trial)

    study = atune.create_study()
    study.optimize(killing, 3, isolate=True)
    assert [trial.state for trial in study.trials] == ["complete", "failed", "complete"]


def test_a_data_loaders_crash_is_not_the_trials():
    def loading(trial):
        child = multiprocessing.get_context("fork").Process(target=segfault)
        child.start()
        child.join()
        assert faulthandler.is_enabled()
        return child.exitcode

    study = atune.create_study()
    study.optimize(loading, 1, isolate=True)
    assert study.best_value == -signal.SIGSEGV


@pytest.mark.parametrize("isolate", [False, True])
def test_a_worker_may_have_over_1024_open_files(journal, isolate):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    with ExitStack() as files:
        files.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        for _ in range(1024):
            files.enter_context(open(os.devnull))
        study = atune.create_study(storage=journal)
        study.optimize(bowl, 1, isolate=isolate)
    assert study.trials[0].state == "complete"


def test_a_server_that_ends_before_it_has_read_the_objective_is_named(monkeypatch):
    monkeypatch.setattr("atune.host.helper._SERVE", "raise SystemExit(7)")
    data = bytes(2**22)
    with pytest.raises(atune.UsageError, match="loads the objective ended: exit status 7"):
        atune.create_study().optimize(lambda trial: len(data), 1, isolate=True)
