"""A trial taken with `ask` outlives a process that exits on purpose, but not one that dies."""

import signal
import sys

import pytest

from tests.cluster.harness import calm, essence, until
from tests.cluster.job import objective

ASK = "objective(open_study().ask())"
ON_PURPOSE = {
    "the end of the script": ASK,
    "sys.exit": f"{ASK}; sys.exit(0)",
    "a forked child": f"forked(1, lambda _: {ASK})",
    "a spawned child": f"""
        import multiprocessing
        def ask():
            {ASK}
        if __name__ == "__main__":
            child = multiprocessing.get_context("spawn").Process(target=ask)
            child.start()
            child.join()
    """,
    "detached, then killed": """
        objective(open_study().ask(detached=True))
        os._exit(0)
    """,
}
BY_ACCIDENT = {
    "kill -9": (f"{ASK}; os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    "SIGTERM": (f"{ASK}; os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM),
    "an exception": (f"{ASK}; 1 / 0", 1),
}
# Newer Pythons run a child's exit handlers alike, however it ended.
IN_A_CHILD = f"forked(1, lambda _: {ASK} / 0)"
if sys.version_info < (3, 12):
    BY_ACCIDENT["an exception in a child"] = IN_A_CHILD, 1


@pytest.mark.slow
@pytest.mark.parametrize("way", ON_PURPOSE)
def test_a_trial_whose_asker_exits_on_purpose_is_not_stolen_and_is_told_later(cluster, way):
    asker = cluster.run(ON_PURPOSE[way])
    until(lambda: not asker.family())
    study = cluster.open_study()
    study.optimize(objective, 2)
    assert cluster.states == ["running", "complete"] and cluster.litter == []
    cluster.run("open_study().tell(0, VALUES)", VALUES=calm(1)[0][3])
    assert essence(study.trials) == calm(2) and not cluster.records("retry")


@pytest.mark.parametrize("way", BY_ACCIDENT)
def test_a_trial_whose_asker_dies_is_failed_over_by_the_next_ask(cluster, way):
    code, status = BY_ACCIDENT[way]
    cluster.start(code).ends(status)
    study = cluster.open_study()
    trial = study.ask()
    assert study.tell(trial, objective(trial)).retries == 1
    assert essence(study.trials) == calm(1)


def test_the_exit_of_a_forked_child_does_not_detach_its_parents_trial(cluster):
    code = f"""
        {ASK}
        forked(1, lambda _: None)
        if os.fork() == 0:
            sys.exit(0)
        os.wait()
        pause()
    """
    cluster.start(code).says("paused").kill()
    cluster.open_study().optimize(objective, 1)
    assert essence(cluster.trials) == calm(1) and not cluster.records("detach")


def test_of_two_processes_that_tell_one_trial_only_the_first_counts(cluster):
    code = "study = open_study(); trial = study.ask(); pause(); say('got', study.tell(trial, 2.0))"
    asker = cluster.start(code).says("paused")
    cluster.open_study().tell(0, 1.0)
    asker.resume().ends().says("got None")
    assert cluster.trials[0].values == (1.0,)
