"""SIGTERM and Ctrl-C release the running trials, and the process exits as it would without us."""

import os
import signal

import pytest

from tests.cluster.harness import calm, essence, in_both_lock_modes, until
from tests.cluster.job import objective

either_signal = pytest.mark.parametrize(
    "signum", [signal.SIGTERM, signal.SIGINT], ids=lambda s: s.name
)


def assert_released(cluster, count, signum):
    assert [(t.state, t.retries, t.error) for t in cluster.trials] == [("waiting", 0, None)] * count
    assert len(cluster.records("transition", to="waiting", why=signum.name)) == count
    assert cluster.litter == []


@pytest.mark.slow
@either_signal
@pytest.mark.parametrize("jobs", [1, 3])
def test_preemption_releases_every_trial_for_another_worker(cluster, signum, jobs):
    job = cluster.start("open_study().optimize(blocking, 5, n_jobs=JOBS)", JOBS=jobs)
    job.says("paused", jobs).signal_family(signum).ends(-signum)
    assert_released(cluster, jobs, signum)
    cluster.open_study().optimize(objective, 5)
    assert essence(cluster.trials) == calm(5) and not cluster.records("retry")


@either_signal
@in_both_lock_modes
def test_a_signal_in_mid_commit_waits_for_the_commit(cluster, signum, lock):
    code = """
        def train(trial):
            in_next_write(lambda: signal.raise_signal(SIGNUM))
            trial.report(1.0, 1, checkpoint="saved")
            time.sleep(1000)
        open_study(LOCK).optimize(train, 5)
    """
    cluster.start(code, SIGNUM=int(signum), LOCK=lock).ends(-signum)
    assert_released(cluster, 1, signum)
    assert len(cluster.trials[0].intermediates) == 1 and not cluster.records("seal")


@pytest.mark.parametrize(
    ("containing", "states"),
    [(b'"op":"worker"', ["waiting"]), (b'"to":"complete"', ["complete", "waiting"])],
)
def test_a_signal_in_the_commit_of_a_claim_releases_that_claim(cluster, containing, states):
    code = """
        study = open_study()
        in_next_write(lambda: signal.raise_signal(signal.SIGTERM), CONTAINING)
        study.optimize(lambda trial: say("ran", trial.number) or 0.0, 5)
    """
    cluster.open_study()
    job = cluster.start(code, CONTAINING=containing).ends(-signal.SIGTERM)
    assert cluster.states == states and job.output.count("ran") == len(states) - 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lock", "jobs", "signum"),
    [("kernel", 1, signal.SIGTERM), ("soft", 1, signal.SIGINT), ("soft", 2, signal.SIGTERM)],
)
def test_a_signal_ends_a_wait_for_a_stuck_lock_and_shows_the_result(cluster, lock, jobs, signum):
    code = """
        from atune.storage import locked_file, waiting
        from atune.study import signals
        signals.PATIENCE_SECONDS = waiting.FIRST_NOTICE_SECONDS = 0.3
        locked_file.READ_PATIENCE_SECONDS = 0.1
        open_study(LOCK).optimize(lambda trial: pause() or 12.5, 1, n_jobs=JOBS)
    """
    job = cluster.start(code, LOCK=lock, JOBS=jobs).says("paused")
    hog = "study = open_study(); in_next_write(pause); study.set_user_attr('a', 1)"
    holder = cluster.start(hog).says("paused")
    job.resume().says("waiting").send(signum).ends(-signum)
    assert "the result of trial 0 may not be in the journal: values (12.5,)" in job.output
    until(lambda: not job.family(), "its helpers to end while the lock is still held")
    holder.resume().ends()
    cluster.open_study().optimize(objective, 1)
    assert essence(cluster.trials) == calm(1)


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(("ending", "status"), [("None", 143), ("sys.exit(7)", 7)])
def test_a_users_own_handler_runs_once_and_is_put_back(cluster, jobs, ending, status):
    code = f"""
        def handler(signum, frame):
            say("handled", signum)
            {ending}
        signal.signal(signal.SIGTERM, handler)
        try:
            open_study().optimize(blocking, 5, n_jobs={jobs})
        finally:
            say("put back", signal.getsignal(signal.SIGTERM) is handler)
    """
    job = cluster.start(code).says("paused", jobs).send(signal.SIGTERM).ends(status)
    assert job.output.count("handled 15") == 1 and "put back True" in job.output
    assert_released(cluster, jobs, signal.SIGTERM)


def test_an_ignored_signal_stays_ignored(cluster):
    code = "signal.signal(signal.SIGINT, signal.SIG_IGN); open_study().optimize(blocking, 1)"
    cluster.start(code).says("paused").send(signal.SIGINT).resume().ends()
    assert cluster.states == ["complete"]


def test_what_an_objective_returns_after_swallowing_the_signal_is_no_result(cluster):
    code = """
        def stubborn(trial):
            try:
                pause()
            except BaseException:
                return -1.0
        open_study().optimize(stubborn, 5)
    """
    cluster.start(code).says("paused").send(signal.SIGTERM).ends(-signal.SIGTERM)
    assert_released(cluster, 1, signal.SIGTERM)


def test_a_handle_carries_on_after_ctrl_c_as_in_a_notebook(cluster):
    code = """
        study = open_study()
        try:
            study.optimize(blocking, 3)
        except KeyboardInterrupt:
            study.optimize(objective, 3)
    """
    cluster.start(code).says("paused").send(signal.SIGINT).ends()
    assert essence(cluster.trials) == calm(3)


def test_a_signal_ends_the_wait_for_a_silent_host(cluster):
    far = "move_to('far'); open_study(failover=atune.Requeue(timeout=1e6)).optimize(blocking, 1)"
    cluster.start(far).says("paused").signal_family(signal.SIGKILL)
    job = cluster.start("open_study(failover=atune.Requeue(timeout=1)).optimize(objective, 1)")
    job.says("without a recent heartbeat").send(signal.SIGTERM).ends(-signal.SIGTERM)


def test_a_data_loaders_child_dies_of_sigterm_and_releases_nothing(cluster):
    code = """
        import multiprocessing
        def train(trial):
            for wait in [0.0] * 20 + [0.05]:
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(999,))
                child.start()
                if wait:
                    time.sleep(wait)
                child.terminate()
                child.join(30)
                assert child.exitcode == -signal.SIGTERM
            return objective(trial)
        open_study().optimize(train, 1)
    """
    cluster.run(code)
    assert essence(cluster.trials) == calm(1) and not cluster.records("transition", to="waiting")


@pytest.mark.parametrize("jobs", [1, 2])
def test_an_error_from_a_loader_that_the_same_signal_killed_is_no_failure(cluster, jobs):
    code = """
        def train(trial):
            if (child := os.fork()) == 0:
                pause()
                os._exit(0)
            os.waitpid(child, 0)
            raise RuntimeError("the data loader was killed")
        open_study().optimize(train, JOBS, n_jobs=JOBS)
    """
    job = cluster.start(code, JOBS=jobs).says("paused", jobs)
    os.killpg(job.pid, signal.SIGTERM)
    job.ends(-signal.SIGTERM)
    assert_released(cluster, jobs, signal.SIGTERM)


def test_an_exit_from_a_handler_that_the_objective_installed_is_no_retry(cluster):
    code = """
        def train(trial):
            signal.signal(signal.SIGUSR1, lambda *_: sys.exit(9))
            pause()
        open_study().optimize(train, 1)
    """
    cluster.start(code).says("paused").send(signal.SIGUSR1).ends(9)
    assert [(t.state, t.retries) for t in cluster.trials] == [("waiting", 0)]
