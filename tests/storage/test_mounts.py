"""The mount picks a new journal's lock mode, and local locks never guard a shared journal."""

import pytest

import atune
from atune.storage import mounts
from atune.storage.locked_file import LockedFile
from atune.storage.protocol import Chunk
from tests.cluster.harness import calm, essence
from tests.cluster.job import objective

ROOT = "20 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
MODES = [
    ("xfs", "rw", "kernel"),
    ("nfs", "rw,vers=3,hard,local_lock=none", "kernel"),
    ("nfs", "rw,vers=3,hard,local_lock=flock", "kernel"),
    ("nfs4", "rw,vers=4.2,hard,local_lock=none", "kernel"),
    ("nfs", "rw,vers=3,hard,nolock,local_lock=all", "soft"),
    ("nfs", "rw,vers=3,hard,local_lock=all", "soft"),
    ("nfs", "rw,vers=3,hard,local_lock=posix", "soft"),
    ("lustre", "rw,flock,lazystatfs", "kernel"),
    ("lustre", "rw,localflock", "soft"),
    ("lustre", "rw,noflock", "soft"),
    ("gpfs", "rw", "kernel"),
    ("ceph", "rw", "kernel"),
    ("beegfs", "rw,cfgFile=/etc/beegfs/beegfs-client.conf", "soft"),
    ("cifs", "rw,nobrl", "soft"),
    ("fuse.sshfs", "rw", "soft"),
]


@pytest.fixture
def mount(cluster, monkeypatch):
    table = cluster.folder.parent / "mountinfo"
    monkeypatch.setattr(mounts, "MOUNTINFO", table)

    def mount(kind, options):
        table.write_text(f"{ROOT}30 20 0:50 / {cluster.folder} rw - {kind} server:/x {options}\n")

    return mount


@pytest.mark.parametrize(("kind", "options", "mode"), MODES)
def test_the_mount_decides_the_mode_of_a_new_journal(cluster, mount, kind, options, mode):
    mount(kind, options)
    cluster.open_study().optimize(objective, 2)
    assert atune.replay(cluster.journal).state.header["lock"] == mode
    assert essence(cluster.trials) == calm(2)


@pytest.mark.parametrize(("kind", "options"), [row[:2] for row in MODES if row[2] == "soft"])
def test_a_host_with_local_locks_reads_a_kernel_journal_but_never_writes(
    cluster, mount, kind, options
):
    cluster.open_study("kernel").optimize(objective, 1)
    before = cluster.journal.read_bytes()
    mount(kind, options)
    study = cluster.open_study()
    with pytest.raises(atune.StorageError, match=f"{kind} mount {cluster.folder} may not reach"):
        study.optimize(objective, 2)
    assert len(study.trials) == 1 and cluster.journal.read_bytes() == before


def test_a_soft_journal_gets_its_marker_even_if_its_header_first_read_as_nuls(cluster, monkeypatch):
    cluster.open_study("soft")
    read = LockedFile.read
    monkeypatch.setattr(
        LockedFile, "read", lambda *args: read(*args) if args[3] else Chunk(bytes(99), False)
    )
    connection = atune.FileStorage(cluster.journal).connect()
    connection.read(0, 99, careful=False)
    connection.lock(0, 1)
    assert cluster.litter == ["journal.jsonl.lock"]
    connection.unlock()


@pytest.mark.parametrize(
    ("table", "path", "kind"),
    [
        (["30 20 /data nfs"], "/database/j", "ext4"),
        (["30 20 /data nfs", "31 30 /data/tmp tmpfs"], "/data/tmp/j", "tmpfs"),
        (["30 20 /home autofs", "31 30 /home nfs"], "/home/j", "nfs"),
        (["31 30 /home nfs", "30 20 /home autofs"], "/home/j", "nfs"),
        (["30 20 /data/old xfs", "31 20 /data nfs"], "/data/old/j", "nfs"),
        ([r"30 20 /my\040share nfs"], "/my share/j", "nfs"),
        (["30 20 /work/j nfs"], "/work/j", "nfs"),
    ],
)
def test_the_mount_is_the_one_that_the_kernel_would_reach(table, path, kind):
    lines = ["{} {} 0:9 / {} rw - {} source rw\n".format(*row.split()) for row in table]
    assert mounts.find_mount(ROOT + "".join(lines), path).kind == kind


def test_this_machines_own_table_is_understood():
    assert mounts.mount_of("/proc/self").kind == "proc"
