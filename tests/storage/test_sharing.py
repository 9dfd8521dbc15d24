"""Several users of one group share a journal, and nobody else is let in."""

import os
import signal
import stat
import tempfile
from pathlib import Path

import pytest

from tests.cluster.harness import Cluster, calm, essence, in_both_lock_modes

GROUP = 61000
# Everything is loaded first, because the interpreter may lie where these users cannot read.
AS_USER = """
    warm = atune.create_study(storage=f"../warm{UID}.jsonl")
    warm.optimize(objective, 1)
    os.setgroups([GROUP])
    os.setgid(UID)
    os.setuid(UID)
    os.umask(0o022)
    open_study(LOCK).optimize(globals()[FUNC], TOTAL)
"""


@pytest.mark.slow
@in_both_lock_modes
def test_a_second_user_finishes_the_study_of_a_first_who_died_holding_the_lock(lock):
    if os.geteuid() != 0:
        pytest.skip("only root can run jobs as two other users")
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        cluster = Cluster(Path(folder))
        os.chown(cluster.folder, 0, GROUP)
        cluster.folder.chmod(0o770)
        dying = "    die = lambda trial: in_next_write(lambda: os.kill(os.getpid(), 9)) or 0.0"
        shared = {"GROUP": GROUP, "LOCK": lock, "TOTAL": 3}
        try:
            cluster.start(dying + AS_USER, UID=61001, FUNC="die", **shared).ends(-signal.SIGKILL)
            cluster.run(AS_USER, UID=61002, FUNC="objective", **shared)
        finally:
            cluster.close()
        assert essence(cluster.trials) == calm(3) and cluster.litter == []
        status = cluster.journal.stat()
        assert (status.st_uid, status.st_gid) == (61001, GROUP)


@pytest.mark.parametrize(
    ("folder_mode", "umask", "mode"),
    [(0o755, 0o022, 0o644), (0o775, 0o022, 0o664), (0o775, 0o077, 0o600), (0o1777, 0o022, 0o644)],
)
def test_a_journal_is_writable_by_a_group_only_in_that_groups_folder(
    cluster, folder_mode, umask, mode
):
    cluster.folder.chmod(folder_mode)
    earlier = os.umask(umask)
    try:
        cluster.open_study()
    finally:
        os.umask(earlier)
    assert stat.S_IMODE(cluster.journal.stat().st_mode) == mode
