"""Real worker processes for tests. The `cluster` fixture gives a `Cluster`."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import pytest

import atune
from tests.cluster.job import JOURNAL, objective
from tests.simulator.promises import records_in

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 120
# Hundreds of jobs start, and compiling atune for each would be most of their cost.
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""}
PRELUDE = "import os, signal, sys, threading, time, atune\nfrom tests.cluster.job import *"

in_both_lock_modes = pytest.mark.parametrize("lock", ["kernel", "soft"])


def until(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return result


def unshare(*options):
    """The command prefix for new namespaces. Skips the test where they are not permitted."""
    prefix = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]), *options]
    with suppress(FileNotFoundError):
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    return pytest.skip(f"`{' '.join(prefix)}` is not permitted here")


def essence(trials):
    return [(t.number, t.state, t.params, t.values, t.intermediates) for t in trials]


def calm(count, func=objective):
    study = atune.create_study(seed=7)
    study.optimize(func, count)
    return essence(study.trials)


def processes():
    """The pid, state and session of every process."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, session = stat.read_text().rpartition(")")[2].split()[:4]
            yield int(stat.parent.name), state, int(session)


class Job:
    """A script in a session of its own, by which its helpers and children are known."""

    def __init__(self, script, folder, prefix):
        self._log = script.with_suffix(".log")
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, script],
                cwd=folder,
                env=ENVIRONMENT,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def output(self):
        """Without the line that names the default sampler."""
        return re.sub(r"study .*This is random search.*\n", "", self._log.read_text())

    def says(self, text, times=1):
        until(lambda: not self.is_running or self.output.count(text) >= times, repr(text))
        assert self.output.count(text) >= times, self.output
        return self

    @property
    def is_running(self):
        return self.process.poll() is None

    def resume(self, times=1):
        self.process.stdin.write(b"." * times)
        return self

    def send(self, signum):
        self.process.send_signal(signum)
        return self

    def ends(self, status=0):
        assert self.process.wait(PATIENCE_SECONDS) == status, self.output
        return self

    def kill(self):
        return self.send(signal.SIGKILL).ends(-signal.SIGKILL)

    def family(self):
        return [pid for pid, state, session in processes() if session == self.pid and state != "Z"]

    def signal_family(self, signum):
        """As a batch system does. Helpers go first, so that they see nothing of the job's end."""
        if signum == signal.SIGKILL:
            self.send(signal.SIGSTOP)  # Or it could replace a helper in between.
        for pid in sorted(self.family(), key=lambda pid: pid == self.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signum)
        return self


class Cluster:
    def __init__(self, folder):
        self._scripts, self.folder = folder, folder / "shared"
        self.folder.mkdir()
        self.journal = self.folder / JOURNAL
        self.jobs = []

    def start(self, code, prefix=(), **constants):
        """Run `code`, with the names of `tests.cluster.job` and the `constants` in scope."""
        script = self._scripts / f"job{len(self.jobs)}.py"
        given = [f"{name} = {value!r}" for name, value in constants.items()]
        lines = [PRELUDE, *given, textwrap.dedent(code)]
        script.write_text("\n".join(lines))
        self.jobs.append(Job(script, self.folder, prefix))
        return self.jobs[-1]

    def run(self, code, prefix=(), **constants):
        return self.start(code, prefix, **constants).ends()

    def open_study(self, lock=None, **options):
        storage = atune.FileStorage(self.journal, lock=lock)
        return atune.create_study(storage=storage, seed=7, **options)

    @property
    def trials(self):
        return atune.replay(self.journal).study().trials

    @property
    def states(self):
        return [trial.state for trial in self.trials]

    @property
    def litter(self):
        kept = [
            f"{self.journal.name}{suffix}"
            for suffix in ("", ".trials", ".checkpoint", ".0.history")
        ]
        return sorted(path.name for path in self.folder.iterdir() if path.name not in kept)

    def records(self, op, **fields):
        wanted = ({"op": op} | fields).items()
        return [r for r in records_in(self.journal.read_bytes()) if wanted <= r.items()]

    def close(self):
        sessions = {job.pid for job in self.jobs}
        for pid, _, session in processes() if sessions else ():
            if session in sessions:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for job in self.jobs:
            job.process.stdin.close()
            job.process.wait()


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()
