"""What one process can tell of another, and what it says of itself."""

import ast
import os
import signal

import pytest

from atune.host.identity import describe_process
from atune.host.processes import Life, life_of, this_process
from tests.cluster.harness import until


def test_a_process_is_followed_from_running_to_stopped_to_a_zombie_and_gone(cluster):
    code = """
        from atune.host.processes import this_process
        with open("/proc/self/comm", "w") as name:
            name.write("a) Z 1 (b")
        say(this_process())
        pause()
    """
    job = cluster.start(code).says("paused")
    about = ast.literal_eval(job.output.splitlines()[0])
    assert life_of(about) is Life.RUNNING
    os.kill(job.pid, signal.SIGSTOP)
    until(lambda: life_of(about) is Life.STOPPED)
    os.kill(job.pid, signal.SIGKILL)
    until(lambda: life_of(about) is Life.GONE)
    assert os.path.exists(f"/proc/{job.pid}")
    job.ends(-signal.SIGKILL)
    assert life_of(about) is Life.GONE


def test_a_pid_that_was_started_at_another_time_is_another_process():
    me = this_process()
    assert life_of(me | {"started": me["started"] - 1}) is Life.GONE


@pytest.mark.parametrize(
    "change", [{"machine": "another"}, {"pid": 0}, {"pid": -1}, {"pid": 2**40}]
)
def test_nothing_is_said_of_another_machine_or_an_impossible_pid(change):
    assert life_of(this_process() | change) is Life.UNKNOWN


def test_a_worker_names_its_slurm_job_and_nothing_else_of_its_environment(monkeypatch):
    given = {"SLURM_JOB_ID": "905", "SLURM_ARRAY_JOB_ID": "900", "SLURM_ARRAY_TASK_ID": "5"}
    for name, value in (given | {"API_KEY": "hunter2"}).items():
        monkeypatch.setenv(name, value)
    about = describe_process()
    assert about["job"] == "900_5" and "hunter2" not in repr(about)
    assert about["token"] != describe_process()["token"]
