"""A dead holder frees the lock, a live one keeps it, and those who wait say who it is."""

import errno
import os
import signal
import socket
import subprocess
import sys

import pytest

import atune
from atune.storage import files, marker
from tests.cluster.harness import calm, essence, in_both_lock_modes, until
from tests.cluster.job import objective
from tests.support import lock_in_this_process, run_atune

HOLD = """
    if HOST:
        move_to(HOST)
    study = open_study(LOCK)
    in_next_write(pause)
    study.set_user_attr("held", True)
"""
IMPATIENT = """
    from atune.storage import locked_file, waiting
    locked_file.READ_PATIENCE_SECONDS = waiting.FIRST_NOTICE_SECONDS = 0.1
    open_study().optimize(objective, 2)
"""
WITHOUT_KERNEL_LOCKS = """
    import errno
    from atune.storage import kernel_lock
    def refuse(*_, **__):
        raise OSError(errno.ENOSYS, "as on Lustre with noflock")
    kernel_lock.acquire = refuse
"""


def holding(cluster, lock, host=None):
    return cluster.start(HOLD, LOCK=lock, HOST=host).says("paused")


def unlock(cluster):
    command = [sys.executable, "-m", "atune", "unlock", cluster.journal]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.slow
@in_both_lock_modes
def test_the_lock_of_a_holder_that_died_in_mid_write_needs_no_clean_up(cluster, lock):
    holder = holding(cluster, lock)
    waiters = [cluster.start(IMPATIENT) for _ in range(3)]
    for waiter in waiters:
        waiter.says(f"held by process {holder.pid} on {socket.gethostname()}")
    holder.kill()
    for waiter in waiters:
        waiter.ends()
    assert essence(cluster.trials) == calm(2) and len(cluster.records("seal")) == 1
    assert cluster.open_study().user_attrs == {} and cluster.litter == []


def test_a_dead_holders_marker_is_broken_where_there_are_no_kernel_locks_at_all(cluster):
    holding(cluster, "soft").kill()
    cluster.run(
        WITHOUT_KERNEL_LOCKS + "    forked(4, lambda _: open_study().optimize(objective, 9))"
    )
    assert essence(cluster.trials) == calm(9)


@pytest.mark.slow
@in_both_lock_modes
def test_a_stopped_holder_keeps_the_lock_but_not_readers_waiting(cluster, lock, monkeypatch):
    monkeypatch.setattr("atune.storage.locked_file.READ_PATIENCE_SECONDS", 0.1)
    holder = holding(cluster, lock, host="far").send(signal.SIGSTOP)
    waiter = cluster.start(IMPATIENT).says(f"held by process {holder.pid} on far")
    assert cluster.trials == [] and waiter.is_running
    holder.send(signal.SIGCONT).resume().ends()
    waiter.ends()
    assert cluster.open_study().user_attrs == {"held": True} and not cluster.records("seal")


def test_a_waiter_names_the_host_of_a_holder_that_joined_since_it_last_read(cluster):
    waiter = cluster.start("""
        from atune.storage import waiting
        waiting.FIRST_NOTICE_SECONDS = 0.1
        study = open_study()
        pause()
        study.set_user_attr("waited", True)
    """).says("paused")
    holder = cluster.start("""
        move_to("far")
        study = open_study()
        study.set_user_attr("joined", True)
        in_next_write(pause)
        study.set_user_attr("held", True)
    """).says("paused")
    assert f"held by process {holder.pid} on far" in waiter.resume().says("held by").output
    holder.resume().ends()
    waiter.ends()


@pytest.mark.slow
def test_another_hosts_marker_stays_until_the_user_unlocks_it(cluster):
    holder = holding(cluster, "soft", host="far").kill()
    os.utime(marker.marker_path(cluster.journal), (0, 0))
    waiter = cluster.start(IMPATIENT)
    waiter.says(f"on far. If that process is dead, run: atune unlock {cluster.journal}")
    command = unlock(cluster)
    assert command.communicate()[0] == f"removed the lock of process {holder.pid} on far\n"
    assert command.returncode == 0
    waiter.ends()
    assert essence(cluster.trials) == calm(2)


@pytest.mark.slow
def test_unlock_refuses_a_holder_that_it_can_see_is_alive(cluster):
    holder, command = holding(cluster, "soft"), unlock(cluster)
    assert "which is alive" in command.communicate()[0] and command.returncode != 0
    holder.resume().ends()
    assert cluster.open_study().user_attrs == {"held": True}


@in_both_lock_modes
def test_unlock_says_when_there_is_nothing_to_do(cluster, lock):
    cluster.open_study(lock)
    command = unlock(cluster)
    assert command.communicate()[0].startswith("nothing to unlock") and command.returncode == 0


def test_a_holder_whose_marker_was_removed_before_its_write_commits_again(cluster):
    study, seen = cluster.open_study("soft"), []

    def build(draft, _):
        seen.append(draft.state.seq)
        if len(seen) == 1:
            os.unlink(marker.marker_path(cluster.journal))
        draft.add("heartbeat")

    study._session.worker.commit(build)
    assert len(seen) == 2 and len(cluster.records("heartbeat")) == 1


def test_an_interrupt_just_after_placing_the_marker_does_not_leave_it(cluster, monkeypatch):
    lock_in_this_process(monkeypatch)
    study, place = cluster.open_study("soft"), marker.place

    def place_and_be_interrupted(*arguments):
        place(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(marker, "place", place_and_be_interrupted)
    with pytest.raises(KeyboardInterrupt):
        study.set_user_attr("a", 1)
    assert cluster.litter == []


GIL_TAKEN_IN_MID_COMMIT = """
    study, go, builds = open_study(LOCK), threading.Event(), []
    native = threading.Thread(target=lambda: go.wait() and hold_the_gil())
    native.start()
    def build(draft, _):
        builds.append(go.set())
        native.join()
        draft.add("heartbeat")
    study._session.worker.commit(build)
    say("built", len(builds))
"""


@pytest.mark.slow
@in_both_lock_modes
def test_a_thread_that_takes_the_gil_in_mid_commit_does_not_keep_the_lock(cluster, lock):
    threaded = cluster.start(GIL_TAKEN_IN_MID_COMMIT, LOCK=lock).says("holding the GIL")
    cluster.run("open_study().optimize(objective, 2)")
    threaded.resume().ends().says("built 2")
    assert essence(cluster.trials) == calm(2) and len(cluster.records("heartbeat")) == 1


@pytest.mark.slow
def test_a_commit_that_lost_the_lock_to_the_gil_still_counts_if_nobody_else_wrote(cluster):
    threaded = cluster.start(GIL_TAKEN_IN_MID_COMMIT, LOCK="soft").says("holding the GIL")
    until(lambda: cluster.litter == [])
    threaded.resume().ends().says("built 1")
    assert len(cluster.records("heartbeat")) == 1


def test_n_jobs_takes_the_lock_through_a_helper_that_is_replaced_if_it_dies(cluster):
    job = cluster.start("open_study().optimize(blocking, 4, n_jobs=2)").says("paused", 2)
    helpers = set(job.family()) - {job.pid}
    assert len(helpers) == 2, "one for the heartbeat and one for the lock"
    for helper in helpers:
        os.kill(helper, signal.SIGKILL)
    job.resume(4).ends()
    assert essence(cluster.trials) == calm(4)


@pytest.mark.slow
@pytest.mark.parametrize(("lock", "number"), [("kernel", errno.EIO), ("soft", errno.EPERM)])
def test_the_defaults_work_with_neither_symbolic_nor_hard_links(cluster, lock, number):
    code = """
        def refuse(*_, **__):
            raise OSError(NUMBER, "no links here")
        os.link = os.symlink = refuse
        forked(8, lambda _: open_study(LOCK).optimize(objective, 40))
    """
    cluster.run(code, LOCK=lock, NUMBER=number)
    assert essence(cluster.trials) == calm(40) and cluster.litter == []


def test_without_hard_links_a_slow_creator_does_not_overwrite_the_header(cluster, monkeypatch):
    share = files.share

    def refuse(*_):
        raise PermissionError(errno.EPERM, "no links here")

    def be_overtaken(fd, path, like):
        if path == str(cluster.journal):
            cluster.run("open_study().optimize(objective, 1)")
        share(fd, path, like)

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(files, "share", be_overtaken)
    cluster.open_study().optimize(objective, 2)
    assert essence(cluster.trials) == calm(2) and len(cluster.records("worker")) == 2


def test_unlock_knows_a_database_for_ours(tmp_path):
    atune.create_study(storage=tmp_path / "study.db")
    assert "nothing to unlock" in run_atune("unlock", tmp_path / "study.db").stdout
