"""On SMB a lock also keeps others from reading. The locks here are real, the refusals played."""

import errno
import os

import pytest

import atune
from tests.cluster.harness import calm, essence, in_both_lock_modes
from tests.support import lock_in_this_process

AS_ON_SMB = """
    import builtins, errno, fcntl, io
    from atune.storage import kernel_lock, locked_file, waiting
    locked_file.READ_PATIENCE_SECONDS = waiting.FIRST_NOTICE_SECONDS = 0.1
    real_pread, real_open = os.pread, open
    def check(fd):
        ofd = kernel_lock.OFD
        if kernel_lock._request(fd, ofd, ofd.get, fcntl.F_RDLCK, 0, 1)[0] == fcntl.F_WRLCK:
            raise PermissionError(errno.EACCES, "Permission denied")
    class Guarded(io.FileIO):
        def read(self, size):
            return check(self.fileno()) or super().read(size)
    os.pread = lambda fd, *rest: check(fd) or real_pread(fd, *rest)
    builtins.open = lambda path, *rest, **options: (
        Guarded(path) if str(path).endswith(JOURNAL) else real_open(path, *rest, **options)
    )
"""
HOLD = "study = open_study(LOCK); in_next_write(pause); study.set_user_attr('held', True)"


@pytest.mark.slow
@pytest.mark.parametrize(
    "reader",
    [
        "atune.replay(JOURNAL).study()",
        "atune.load_study(storage=JOURNAL)",
        "atune.create_study(storage=JOURNAL)",
    ],
)
@in_both_lock_modes
def test_a_reader_waits_for_the_holder_and_names_it(cluster, reader, lock):
    holder = cluster.start(HOLD, LOCK=lock).says("paused")
    job = cluster.start(f"{AS_ON_SMB}    say({reader}.user_attrs)")
    job.says(f"held by process {holder.pid}")
    holder.resume().ends()
    job.ends().says("{'held': True}")


def test_workers_and_readers_share_a_journal(cluster):
    code = """
    forked(4, lambda _: open_study("soft").optimize(objective, 60) or atune.replay(JOURNAL))
    """
    cluster.run(AS_ON_SMB + code)
    assert essence(cluster.trials) == calm(60)


def test_a_read_that_is_refused_even_under_the_lock_is_an_error(cluster, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    cluster.open_study()
    lock_in_this_process(monkeypatch)
    monkeypatch.setattr(os, "pread", refuse)
    with pytest.raises(atune.StorageError, match="Permission denied"):
        atune.replay(cluster.journal)
