"""Helper processes stay out of the way of the program that they serve."""

import os
from contextlib import suppress

from tests.cluster.harness import calm, essence, until


def test_a_helper_holds_none_of_its_workers_files(cluster):
    code = """
        os.set_inheritable(os.open("../data", os.O_CREAT), True)
        open_study().optimize(blocking, 2, n_jobs=2)
    """
    job = cluster.start(code).says("paused", 2)

    def held(pid):
        with suppress(FileNotFoundError):
            return {os.readlink(entry) for entry in os.scandir(f"/proc/{pid}/fd")}
        return held(pid)

    helpers = set(job.family()) - {job.pid}
    ours = {name for name in held(job.pid) if name.endswith((".log", "/data"))}
    assert len(helpers) == len(ours) == 2
    until(lambda: not any(ours & held(helper) for helper in helpers))


def test_a_module_in_the_working_folder_cannot_stand_in_for_one_of_a_helpers(cluster):
    (cluster.folder / "importlib.py").write_text("raise SystemExit")
    cluster.run("open_study().optimize(objective, 4, n_jobs=2)")
    assert essence(cluster.trials) == calm(4)


def test_a_worker_with_its_standard_streams_closed_still_works(cluster):
    cluster.run("os.closerange(0, 3); open_study().optimize(objective, 4, n_jobs=2)")
    assert essence(cluster.trials) == calm(4)


def test_a_worker_that_cannot_start_a_process_says_so_and_does_not_spin(cluster):
    code = """
        import errno
        def refuse(*_, **__):
            raise OSError(errno.EAGAIN, "no more processes")
        os.posix_spawn = refuse
        study = open_study()
        study.optimize(objective, 2)
        study.optimize(objective, 4, n_jobs=2)
    """
    assert "StorageError" in cluster.start(code).ends(1).says("no more processes").output
    assert essence(cluster.trials) == calm(2)
