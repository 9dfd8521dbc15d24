"""`optimize` on thread pools, process pools and a real Dask cluster."""

import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import pytest

import atune
from tests.cluster.harness import until
from tests.support import bowl, outcomes, records, run_atune


def deadly(trial, flag):
    """Trial 3 kills its process, once."""
    value = bowl(trial)
    if trial.number == 3 and not flag.exists():
        flag.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return value


def calm(count):
    study = atune.create_study()
    study.optimize(bowl, count)
    return outcomes(study)


def processes(count=2, **options):
    # Earlier tests leave threads behind, which a plain fork would not survive for certain.
    return ProcessPoolExecutor(count, get_context("forkserver"), **options)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(3) as pool:
        yield pool


def test_every_thread_of_a_pool_works_even_on_a_study_in_memory(threads):
    study, together = atune.create_study(), threading.Barrier(3, timeout=100)

    def objective(trial):
        if trial.number < 3:
            together.wait()
        return bowl(trial)

    study.optimize(objective, 30, executor=threads)
    assert outcomes(study) == calm(30)


def test_a_study_in_memory_is_refused_to_other_processes():
    with processes() as pool, pytest.raises(atune.UsageError, match="storage="):
        atune.create_study().optimize(bowl, 3, executor=pool)


def test_a_broken_pool_is_raised_and_a_new_one_finishes_the_study(journal, tmp_path):
    study, objective = atune.create_study(storage=journal), partial(deadly, flag=tmp_path / "f")
    with processes() as pool, pytest.raises(BrokenExecutor, match="new pool"):
        study.optimize(objective, 12, executor=pool)
    with processes() as pool:
        study.optimize(objective, 12, executor=pool)
    assert outcomes(study) == calm(12) and study.trials[3].retries == 1


def meet(trial, folder):
    """Return once three processes have each had a trial."""
    (folder / f"{os.getpid()}.here").touch()
    return until(lambda: len(list(folder.glob("*.here"))) == 3)


def test_every_process_of_a_pool_works(journal, tmp_path):
    with processes(3) as pool:
        study = atune.create_study(storage=journal)
        study.optimize(partial(meet, folder=tmp_path), 3, executor=pool)
    assert len({trial.worker for trial in study.get_trials(["complete"])}) == 3


def test_workers_that_die_before_any_trial_are_not_replaced_for_ever(journal):
    with processes(1, initializer=os._exit, initargs=(1,)) as pool, pytest.raises(BrokenExecutor):
        atune.create_study(storage=journal).optimize(bowl, 3, executor=pool)


@pytest.mark.slow
def test_a_killed_dask_worker_costs_nothing(journal, tmp_path):
    distributed = pytest.importorskip("distributed")
    study, flag = atune.create_study(storage=journal), tmp_path / "flag"
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        study.optimize(lambda trial: deadly(trial, flag), 20, executor=client)
        assert outcomes(study) == calm(20) and study.trials[3].retries == 1
        study.optimize(bowl, executor=client, callbacks=[lambda study, trial: study.stop()])
        assert 20 < len(study.trials) <= 22 and outcomes(study) == calm(len(study.trials))
    assert not any(f":{os.getpid()}:" in trial.worker for trial in study.trials)
    assert run_atune("audit", journal, "--rederive").returncode == 0


def test_callbacks_run_in_the_caller_and_a_stop_starts_no_more_trials(journal, threads):
    study, seen = atune.create_study(storage=journal), []

    def callback(study, trial):
        seen.append((trial.number, threading.current_thread()))
        if len(seen) == 4:
            study.stop()

    study.optimize(bowl, executor=threads, callbacks=[callback])
    finished = [r["trial"] for r in records(journal, "transition") if r["to"] == "complete"]
    assert seen == [(number, threading.main_thread()) for number in finished]
    assert 4 <= len(seen) == len(study.trials) <= 6


def test_a_timeout_lets_running_trials_end(journal, threads):
    study = atune.create_study(storage=journal, clock=(clock := atune.ManualClock()))
    study.optimize(lambda trial: clock.advance(1) or 0.0, timeout=5, executor=threads)
    assert 5 <= study.counts["complete"] == len(study.trials) <= 7


@pytest.mark.slow
def test_a_broken_objective_or_callback_is_raised_in_the_caller(journal, threads):
    study = atune.create_study(storage=journal)
    with pytest.raises(atune.TooManyFailures, match="first 10 .*ZeroDivisionError"):
        study.optimize(lambda trial: 1 / 0, executor=threads)
    assert 10 <= study.counts["failed"] == len(study.trials) <= 12
    with pytest.raises(KeyError):
        study.optimize(bowl, executor=threads, callbacks=[lambda study, trial: {}[0]])
    assert not study.get_trials(["running"])


def test_an_objective_that_cannot_be_sent_is_an_error(journal):
    with processes(1) as pool, pytest.raises(Exception, match="(?i)pickle|local object"):
        atune.create_study(storage=journal).optimize(lambda trial: 0, 3, executor=pool)


def test_ctrl_c_returns_at_once_and_the_running_trial_is_still_recorded(journal):
    study, go_on = atune.create_study(storage=journal), threading.Event()

    def objective(trial):
        os.kill(os.getpid(), signal.SIGINT)
        go_on.wait(100)
        time.sleep(1)  # Its shift is over.
        return 1.0

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            study.optimize(objective, n_jobs=2, executor=pool)
        assert [trial.state for trial in study.trials] == ["running"]
        go_on.set()
        until(lambda: study.counts["complete"])
    assert [trial.state for trial in study.trials] == ["complete"]


def test_paused_trials_are_resumed_on_an_executor(journal, threads):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range((trial.checkpoint or (0,))[0] + 1, 10):
            trial.report(x, step, checkpoint=f"at {step}")
            if trial.should_prune():
                raise atune.TrialPruned
        return x

    scheduler = atune.schedulers.Asha(max_resource=9, promote=True)
    study = atune.create_study(storage=journal, scheduler=scheduler)
    study.optimize(objective, 9, executor=threads)
    best = min(study.trials, key=lambda trial: trial.params["x"])
    assert len(study.trials) == 9 and best.state == "complete" and len(best.intermediates) == 9
