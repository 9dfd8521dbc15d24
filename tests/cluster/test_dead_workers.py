"""A dead worker's trial is run again, and a live worker's is left alone."""

import os
import signal
import time

import pytest

import atune
from tests.cluster.harness import calm, essence, unshare, until
from tests.cluster.job import objective

TIMEOUT = 1.5
ELSEWHERE = f"""
    move_to("far")
    clock = atune.ManualClock(time.time_ns() // 1000 + SKEW_SECONDS * 10**6)
    study = open_study(failover=atune.Requeue(timeout={TIMEOUT}), clock=clock)
    study.optimize(blocking, 1)
"""


def in_mid_trial(cluster, number=0):
    code = "open_study().optimize(lambda t: (blocking if t.number == N else objective)(t), N + 1)"
    return cluster.start(code, N=number).says("paused")


def watch_for(cluster, seconds):
    """Be another worker on the study for that long."""
    study = cluster.open_study(failover=atune.Requeue(timeout=TIMEOUT))
    study.optimize(lambda trial: time.sleep(seconds) or objective(trial), len(study.trials) + 1)


def test_a_hard_kill_with_the_budget_full_is_requeued_under_its_own_number(cluster):
    victim = in_mid_trial(cluster, 2).kill()
    cluster.open_study().optimize(objective, 3)
    assert essence(cluster.trials) == calm(3)
    assert [trial.retries for trial in cluster.trials] == [0, 0, 1]
    [retry], [dead] = cluster.records("retry"), cluster.records("worker", pid=victim.pid)
    assert (retry["trial"], retry["dead"], retry["policy"]) == (2, dead["worker"], "requeue")
    assert retry["why"] == "its process is gone"
    assert [r["epoch"] for r in cluster.records("transition", trial=2, to="running")] == [1, 2]
    assert cluster.litter == []


def test_a_requeued_trial_keeps_only_the_reports_up_to_its_checkpoint(cluster):
    code = """
        def train(trial):
            for step in (1, 2, 3):
                trial.report(-step, step, checkpoint="saved" if step == 2 else None)
            pause()
        open_study().optimize(train, 1)
    """
    cluster.start(code).says("paused").kill()
    resumed = []
    cluster.open_study().optimize(lambda trial: resumed.append(trial.checkpoint) or 0.0, 1)
    assert resumed == [(2, "saved")]
    assert [step for step, _ in cluster.trials[0].intermediates] == [1, 2]
    assert len(cluster.records("report")) == 3


def test_replace_fails_the_trial_and_creates_a_successor_in_one_commit(cluster):
    victim = in_mid_trial(cluster).kill()
    cluster.open_study(failover=atune.Replace()).optimize(objective, 2)
    dead, successor = cluster.trials
    assert (dead.state, dead.retries) == ("failed", 0)
    assert (successor.state, successor.retries, successor.params) == ("complete", 1, dead.params)
    assert f":{victim.pid}:" in dead.worker and "trial 1 replaces it" in dead.error
    [failure], [created] = cluster.records("transition", to="failed"), cluster.records("create")[1:]
    assert failure["more"] and created["seq"] == failure["seq"] + 1


def test_replace_requeues_when_the_budget_has_no_slot(cluster):
    in_mid_trial(cluster).kill()
    cluster.open_study(failover=atune.Replace()).optimize(objective, 1)
    assert essence(cluster.trials) == calm(1)
    assert cluster.records("retry")[0]["policy"] == "requeue"


def test_without_failover_a_dead_workers_trial_stays_running(cluster):
    in_mid_trial(cluster).kill()
    cluster.open_study(failover=None).optimize(objective, 2)
    assert cluster.states == ["running", "complete"]


def test_a_killer_configuration_fails_after_three_retries(cluster):
    code = """
        def hungry(trial):
            value = objective(trial)
            if trial.number == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return value
        open_study().optimize(hungry, 3)
    """
    for _ in range(4):
        cluster.start(code).ends(-signal.SIGKILL)
    cluster.run(code)
    killer = cluster.trials[1]
    assert cluster.states == ["complete", "failed", "complete"]
    assert killer.retries == 3 and "its worker died 4 times" in killer.error
    assert killer.params["x"] == calm(2)[1][2]["x"]


@pytest.mark.slow
def test_a_death_on_this_host_is_noticed_by_a_busy_worker_without_the_timeout(cluster):
    victim = in_mid_trial(cluster)
    busy = cluster.start("open_study(failover=atune.Requeue(timeout=1e6)).optimize(blocking, 2)")
    busy.says("paused")
    victim.signal_family(signal.SIGKILL)
    busy.says("is dead (its process is gone)").resume(2).ends()
    assert essence(cluster.trials) == calm(2)


def test_a_worker_that_execs_another_program_is_dead(cluster):
    code = """
        open_study().optimize(lambda trial: os.execlp("sh", "sh", "-c", "echo paused; cat"), 1)
    """
    cluster.start(code).says("paused")
    until(lambda: cluster.open_study().optimize(objective, 1) or cluster.states == ["complete"])


@pytest.mark.slow
@pytest.mark.parametrize("skew_seconds", [-900, 900])
def test_another_host_is_dead_only_after_the_timeout_whatever_its_clock_says(cluster, skew_seconds):
    far = cluster.start(ELSEWHERE, SKEW_SECONDS=skew_seconds).says("paused")
    watch_for(cluster, 1.3 * TIMEOUT)
    assert cluster.states == ["running", "complete"] and not cluster.records("retry")
    far.signal_family(signal.SIGKILL).ends(-signal.SIGKILL)
    started = time.monotonic()
    cluster.open_study(failover=atune.Requeue(timeout=TIMEOUT / 10)).optimize(objective, 2)
    assert time.monotonic() - started >= TIMEOUT, "the owner's own, longer timeout counts"
    assert essence(cluster.trials) == calm(2)
    assert cluster.records("retry")[0]["why"] == f"no heartbeat for {TIMEOUT} s"
    assert cluster.litter == []


def test_a_killed_process_on_a_live_host_needs_no_timeout(cluster):
    far = cluster.start("move_to('far'); open_study().optimize(blocking, 1)").says("paused").kill()
    until(lambda: not far.family())
    cluster.open_study().optimize(objective, 1)
    assert cluster.records("retry")[0]["why"] == "its process is gone"


@pytest.mark.slow
def test_containers_with_one_host_name_and_one_pid_are_told_apart(cluster):
    container = unshare("--pid", "--fork", "--kill-child", "--mount-proc")
    code = "open_study(failover=atune.Requeue(timeout=TIMEOUT)).optimize(blocking, 1)"
    first = cluster.start(code, container, TIMEOUT=TIMEOUT).says("paused")
    again = "open_study(failover=atune.Requeue(timeout=TIMEOUT)).optimize(objective, 2)"
    cluster.run(again, container, TIMEOUT=TIMEOUT)
    assert cluster.states == ["running", "complete"]
    assert len({(worker["host"], worker["pid"]) for worker in cluster.records("worker")}) == 1
    first.kill()
    until(lambda: not first.family())
    cluster.run(again, container, TIMEOUT=TIMEOUT)
    assert essence(cluster.trials) == calm(2)


def test_a_new_process_with_a_dead_workers_pid_does_not_keep_its_trial(cluster):
    code = """
        import subprocess
        crash = "from tests.cluster.job import *; open_study().optimize(lambda t: os._exit(0), 1)"
        worker = subprocess.Popen([sys.executable, "-c", crash])
        worker.wait()
        with open("/proc/sys/kernel/ns_last_pid", "w") as last:
            last.write(str(worker.pid - 1))
        assert subprocess.Popen(["sleep", "1000"]).pid == worker.pid
        open_study().optimize(objective, 1)
    """
    cluster.run(code, unshare("--pid", "--fork", "--kill-child", "--mount-proc"))
    assert cluster.records("retry")[0]["why"] == "its process is gone"


def test_a_frozen_worker_that_wakes_changes_nothing_that_it_lost(cluster):
    code = """
        def train(trial):
            value = objective(trial)
            if trial.number == 0:
                trial.report(-1.0, 1)
                pause()
                trial.report(-2.0, 2)
                trial.set_user_attr("by", "the sleeper")
                say("should_prune", trial.should_prune())
                return -99.0
            return value
        open_study(failover=atune.Requeue(timeout=0.5)).optimize(train, 2)
    """
    sleeper = cluster.start(code).says("paused").send(signal.SIGSTOP)

    def take_over(trial):
        trial.report(5.0, 5)
        sleeper.send(signal.SIGCONT).resume().ends()
        return objective(trial)

    study = cluster.open_study(failover=atune.Requeue(timeout=0.5))
    until(lambda: study.optimize(take_over, 1) or cluster.states[0] == "complete")
    assert "should_prune True" in sleeper.output and "no longer this worker's" in sleeper.output
    taken, following = cluster.trials
    assert (taken.values, taken.user_attrs) == (calm(1)[0][3], {})
    assert list(taken.intermediates) == [(5, (5.0,))]
    assert following.state == "complete" and f":{sleeper.pid}:" in following.worker
    assert [late["values"] for late in cluster.records("late")] == [[-99.0]]


@pytest.mark.slow
def test_native_code_that_holds_the_gil_does_not_stop_the_heartbeat(cluster):
    code = """
        move_to("far")
        study = open_study(failover=atune.Requeue(timeout=TIMEOUT))
        study.optimize(lambda trial: hold_the_gil() or objective(trial), 1)
    """
    native = cluster.start(code, TIMEOUT=TIMEOUT).says("holding the GIL")
    [pulse] = cluster.folder.glob("*.pulse")
    first_beat = pulse.read_bytes()
    until(lambda: pulse.read_bytes() != first_beat)
    watch_for(cluster, 1.5 * TIMEOUT)
    native.resume().ends()
    assert essence(cluster.trials) == calm(2) and not cluster.records("retry")


def test_a_killed_heartbeat_helper_is_replaced(cluster):
    far = cluster.start(ELSEWHERE, SKEW_SECONDS=0).says("paused")
    [helper] = set(far.family()) - {far.pid}
    os.kill(helper, signal.SIGKILL)
    until(lambda: set(far.family()) - {far.pid, helper})


@pytest.mark.slow
def test_where_no_pulse_can_be_kept_heartbeat_lines_keep_the_trial(cluster):
    code = """
        heartbeats = atune.FileStorage.probes.heartbeats
        keep = heartbeats.keep
        heartbeats.keep = lambda path, *rest: keep("/no/such/folder" + path, *rest)
    """
    cluster.start(code + ELSEWHERE.replace("\n", "\n    "), SKEW_SECONDS=0).says("paused")
    watch_for(cluster, 1.5 * TIMEOUT)
    assert cluster.states == ["running", "complete"] and not cluster.records("retry")
    assert len(cluster.records("heartbeat", worker=0)) >= 2


@pytest.mark.slow
def test_optimize_does_not_idle_for_slow_owners_that_are_alive(cluster):
    near, far = in_mid_trial(cluster), "move_to('far'); open_study().optimize(blocking, 2)"
    owners = [near, cluster.start(far).says("paused")]
    cluster.open_study(failover=atune.Requeue(timeout=1e6)).optimize(objective, 4)
    assert cluster.states == ["running", "running", "complete", "complete"]
    for owner in owners:
        owner.resume().ends()
    assert essence(cluster.trials) == calm(4)


def test_a_stop_or_a_deadline_does_not_wait_out_a_silent_host(cluster):
    code = "move_to('far'); open_study(failover=atune.Requeue(timeout=1e6)).optimize(blocking, 1)"
    cluster.start(code).says("paused").signal_family(signal.SIGKILL)
    cluster.run("study = open_study(); study.optimize(lambda trial: study.stop() or 0.0, 9)")
    cluster.run("open_study().optimize(objective, 2, timeout=0.2)")
    assert cluster.states == ["running", "complete"]
