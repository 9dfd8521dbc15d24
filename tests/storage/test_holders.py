"""A marker is cleared once its holder is proved to have ended, and never without proof."""

import json
import os
import time
from pathlib import Path

import pytest

from atune.host import machine
from atune.host.processes import Life
from atune.storage import files, marker, mounts
from atune.storage.holders import Holding, life_of_holder
from tests.cluster.harness import calm, essence, unshare, until
from tests.support import lock_in_this_process, run_atune

CONTAINER = ("--pid", "--fork", "--mount-proc", "--uts")
IMPATIENT = """
    from atune.storage import marker, waiting
    marker.STUCK_SECONDS = waiting.FIRST_NOTICE_SECONDS = 0.05
"""
START = IMPATIENT + "    import socket; socket.sethostname(NAME)\n"
# It stops before it has the kernel's lock, so that the marker is all that protects it.
HOLD = """
    study, place = open_study("soft"), marker.place
    marker.place = lambda *arguments: place(*arguments) and (pause() or True)
    study.set_user_attr("held", True)
"""
WORK = "    open_study().optimize(objective, 2)"
BOOT = """
    import pathlib, subprocess
    subprocess.run("mount -t tmpfs tmpfs /sys/class".split(), check=True)
    os.makedirs("/sys/class/dmi/id")
    pathlib.Path("/sys/class/dmi/id/product_uuid").write_text(UUID)
    pathlib.Path("/sys/class/boot").write_text(os.urandom(16).hex())
    subprocess.run("mount -B /sys/class/boot /proc/sys/kernel/random/boot_id".split(), check=True)
"""


def power_off(job):
    job.signal_family(9).process.wait()
    until(lambda: not job.family())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "apart"), [("one", ()), ("another", ()), ("one", ("--map-root-user",))]
)
def test_a_containers_marker_is_kept_while_it_runs_and_cleared_once_it_is_gone(
    cluster, name, apart
):
    holder = cluster.start(START + HOLD, unshare(*CONTAINER), NAME="one").says("paused")
    before = marker.look(str(cluster.journal))
    waiter = cluster.start(START + WORK, unshare(*apart, *CONTAINER), NAME=name)
    waiter.says("held by process 1 on one", times=2)
    assert marker.look(str(cluster.journal)) == before and cluster.trials == []
    power_off(holder)
    waiter.ends()
    assert essence(cluster.trials) == calm(2) and cluster.litter == []


@pytest.mark.slow
def test_unlock_sees_that_a_holder_in_a_container_is_alive(cluster):
    cluster.start(START + HOLD, unshare(*CONTAINER), NAME="one").says("paused")
    assert "which is alive" in run_atune("unlock", cluster.journal).stderr


@pytest.mark.slow
def test_after_a_reboot_the_machine_clears_its_marker_and_its_namesake_does_not(cluster):
    holder = cluster.start(BOOT + START + HOLD, unshare(*CONTAINER), NAME="node", UUID="a")
    power_off(holder.says("paused"))
    boot = int(time.clock_gettime(time.CLOCK_BOOTTIME)) + 1
    until(lambda: time.clock_gettime(time.CLOCK_BOOTTIME) > boot)
    just_booted = unshare(*CONTAINER, "--time", f"--boottime={-boot}")
    namesake = cluster.start(BOOT + START + WORK, just_booted, NAME="node", UUID="b")
    namesake.says("held by process 1 on node", times=2)
    assert cluster.trials == []
    cluster.run(BOOT + START + WORK, just_booted, NAME="node", UUID="a")
    namesake.ends()
    assert essence(cluster.trials) == calm(2) and cluster.litter == []


HERE = {"uuid": "u", "cards": "c"}
EARLIER_BOOT = {"boot": "earlier", "time": 0}


@pytest.mark.parametrize(
    ("change", "life"),
    [
        ({}, Life.GONE),
        ({"hardware": {}}, Life.GONE),
        ({"hardware": {"uuid": "a clone's"}}, Life.UNKNOWN),
        ({"namespaces": ["user:1"]}, Life.UNKNOWN),
        (EARLIER_BOOT, Life.GONE),
        (EARLIER_BOOT | {"hardware": {"cards": "c"}}, Life.GONE),
        (EARLIER_BOOT | {"hardware": {}}, Life.UNKNOWN),
        (EARLIER_BOOT | {"hardware": HERE | {"uuid": "other"}}, Life.UNKNOWN),
        (EARLIER_BOOT | {"host": "other"}, Life.UNKNOWN),
        ({"boot": "a twin's, which ran at the same time as ours"}, Life.UNKNOWN),
        *[({field: None}, Life.UNKNOWN) for field in ("byte", "namespaces", "hardware", "time")],
        ({"byte": 2**70}, Life.UNKNOWN),
    ],
    ids=str,
)
def test_what_counts_as_proof(monkeypatch, change, life):
    monkeypatch.setattr(machine, "hardware", lambda: HERE)
    holding = Holding(1)
    unchanged = json.loads(holding.content) | {"machine": "another container"}
    assert life_of_holder(json.dumps(unchanged).encode()) is Life.RUNNING
    holding.close()
    assert life_of_holder(json.dumps(unchanged | change).encode()) is life


def test_of_two_waiters_that_clear_one_marker_the_slower_removes_no_other(journal, monkeypatch):
    name, unlink = str(journal), os.unlink
    slower, quicker = Holding(1), Holding(2)
    marker.place(name, b"dead", False)

    def be_overtaken(path):
        if path == marker.marker_path(name):
            monkeypatch.setattr(os, "unlink", unlink)
            marker.clear(name, b"dead", quicker.content)
            assert not marker.place(name, quicker.content, False)
        unlink(path)

    monkeypatch.setattr(os, "unlink", be_overtaken)
    marker.clear(name, b"dead", slower.content)
    assert os.listdir(journal.parent) == []
    slower.close(), quicker.close()


def test_a_waiter_that_dies_while_it_clears_a_marker_holds_nobody_up(cluster):
    cluster.start("study = open_study('soft'); in_next_write(pause); study.ask()").says(
        "paused"
    ).kill()
    code = """
        from atune.storage import marker
        marker._remove_anothers = lambda *_: pause()
        open_study().ask()
    """
    cluster.start(code).says("paused").kill()
    assert len([name for name in cluster.litter if name.endswith((".lock", ".tmp"))]) == 2
    cluster.run(WORK)
    assert essence(cluster.trials) == calm(2)
    assert not [name for name in cluster.litter if name.endswith((".lock", ".tmp"))]


def test_on_a_shared_mount_a_marker_is_synced_before_it_has_its_name(cluster, monkeypatch):
    cluster.open_study("soft")
    synced, path = [], Path(marker.marker_path(str(cluster.journal)))
    (table := cluster.folder.parent / "table").write_text("1 1 0:9 / / rw - beegfs source rw")
    monkeypatch.setattr(mounts, "MOUNTINFO", table)
    lock_in_this_process(monkeypatch)
    monkeypatch.setattr(files, "sync_all", lambda fd: synced.append((os.fstat(fd), path.exists())))
    cluster.open_study().set_user_attr("a", 1)
    assert synced and all(status.st_size and not named for status, named in synced)


def test_a_marker_that_a_power_cut_emptied_is_cleared_on_a_local_disk(cluster):
    cluster.open_study("soft")
    (path := Path(marker.marker_path(str(cluster.journal)))).touch()
    waiter = cluster.start(IMPATIENT + WORK)
    waiter.says("an unknown process", times=2)
    os.utime(path, (0, 0))
    waiter.ends()
    assert essence(cluster.trials) == calm(2) and cluster.litter == []
