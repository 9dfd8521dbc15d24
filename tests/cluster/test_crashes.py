"""Without isolation, a trial that crashes its worker costs that worker, and no other trial."""

import signal

import pytest

from tests.cluster.harness import calm, essence, until
from tests.cluster.job import objective

CRASHING = """
    import ctypes
    def train(trial):
        value = objective(trial)
        if trial.number == 0:
            while len(study.trials) < JOBS:
                time.sleep(0.01)
            CRASH
        time.sleep(600)
    study = open_study()
    DRIVE
"""
OPTIMIZE = "study.optimize(train, 4, n_jobs=JOBS)"
ON_A_POOL = """from concurrent.futures import ThreadPoolExecutor
    study.optimize(train, 4, executor=ThreadPoolExecutor(JOBS))"""
IN_A_NATIVE_THREAD = "ctypes.CDLL(None).pthread_create(ctypes.byref(ctypes.c_long()), 0, 8, 0)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("crash", "drive", "jobs", "signum", "name"),
    [
        ("ctypes.string_at(0)", OPTIMIZE, 1, signal.SIGSEGV, "Segmentation fault"),
        ("ctypes.string_at(0)", OPTIMIZE, 4, signal.SIGSEGV, "Segmentation fault"),
        ("os.abort()", ON_A_POOL, 3, signal.SIGABRT, "Aborted"),
        ("os.abort()", "train(study.ask())", 1, signal.SIGABRT, "Aborted"),
        ("os.abort()", f"move_to('far'); {OPTIMIZE}", 2, signal.SIGABRT, "Aborted"),
        (IN_A_NATIVE_THREAD, OPTIMIZE, 1, signal.SIGSEGV, "Segmentation fault"),
    ],
)
def test_a_crash_fails_its_own_trial_at_once_and_charges_no_other(
    cluster, crash, drive, jobs, signum, name
):
    code = CRASHING.replace("    CRASH", f"    {crash}").replace("DRIVE", drive)
    job = cluster.start(code, JOBS=jobs).ends(-signum)
    until(lambda: not job.family())
    cluster.open_study().optimize(objective, 4)
    culprit, *others = cluster.trials
    assert (culprit.state, culprit.params) == ("failed", calm(1)[0][2]) and name in culprit.error
    assert "in train" in cluster.records("transition", to="failed")[0]["traceback"]
    assert essence(others) == calm(4)[1:] and not any(trial.retries for trial in others)
    assert cluster.litter == []


def test_a_crash_that_names_no_trial_charges_none_and_is_pinned_down_by_the_next(cluster):
    code = CRASHING.replace("CRASH", f"{IN_A_NATIVE_THREAD}; time.sleep(600)")
    for _ in range(2):
        cluster.start(code.replace("DRIVE", OPTIMIZE), JOBS=3).ends(-signal.SIGSEGV)
    cluster.open_study().optimize(objective, 4)
    assert cluster.states == ["failed", "complete", "complete", "complete"]
    assert [trial.retries for trial in cluster.trials[1:]] == [0, 0, 0]
    assert "Segmentation fault" in cluster.trials[0].error


def test_the_crash_of_a_data_loader_is_not_held_against_a_trial_that_is_then_preempted(cluster):
    code = """
        def train(trial):
            os.wait() if os.fork() else os.abort()
            pause()
        open_study().optimize(train, 1)
    """
    cluster.start(code).says("paused").kill()
    cluster.open_study().optimize(objective, 1)
    assert essence(cluster.trials) == calm(1) and cluster.trials[0].retries == 1


@pytest.mark.slow
def test_a_trial_that_runs_out_of_memory_fails_none_of_its_neighbours(cluster):
    code = """
        def train(trial):
            time.sleep(0.3)
            if trial.number == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.3)
            return objective(trial)
        open_study(failover=atune.Requeue(max_retries=1)).optimize(train, 3, n_jobs=3)
    """
    for _ in range(2):
        cluster.start(code).ends(-signal.SIGKILL)
    cluster.run(code)
    assert cluster.states == ["complete", "failed", "complete"]


@pytest.mark.parametrize("ending", ["raise OSError", "return 0.0", "sys.exit(3)"])
@pytest.mark.parametrize("place", ["train, 3", "objective, 3, callbacks=[lambda s, t: train(t)]"])
def test_a_forked_child_never_becomes_a_worker(cluster, ending, place):
    code = f"""
        def train(trial):
            if os.fork() == 0:
                {ending}
            os.wait()
            return objective(trial) if isinstance(trial, atune.Trial) else None
        open_study().optimize({place})
        say("the end")
    """
    assert cluster.run(code).output.count("the end") == 1
    assert essence(cluster.trials) == calm(3) and len(cluster.records("worker")) == 1
