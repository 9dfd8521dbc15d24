"""One scenario's study, with its workers and its reader. Client 1 is the one that suffers."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tools.nfs import checks, lab, programs
from tools.nfs.lab import Process, require
from tools.nfs.programs import Order, Setup


class Stage:
    def __init__(self, name: str, version: str, trials: int) -> None:
        self.name, self.version, self.trials = f"v{version}-{name}", version, trials
        self.folder = lab.export() / self.name
        self.folder.mkdir()
        self.journal = self.folder / "journal.jsonl"
        self.workers: list[Process] = []
        # The trial in which each worker last halted.
        self.trial_of: dict[Process, int] = {}
        self._logs = Path(tempfile.mkdtemp())
        self._processes: list[Process] = []
        self._killed: list[Process] = []
        self._reader: Process | None = None
        self._cut_at: float | None = None

    def path(self, client: int, setup: Setup) -> Path:
        point = lab.mount(client, setup.options, setup.version or self.version)
        return point / self.name / self.journal.name

    def spawn(self, client: int, program: Callable[..., object], *arguments: object) -> Process:
        name = f"{program.__name__}-{len(self._processes)}-on-client{client}"
        self._processes.append(Process(client, self._logs / f"{name}.log", program, *arguments))
        return self._processes[-1]

    def spawn_worker(self, client: int, setup: Setup) -> Process:
        return self.spawn(client, programs.worker, self.path(client, setup), setup, self.trials)

    def start(self, *setups: Setup) -> list[Process]:
        """Start a worker for each setup at one instant, dealt round the three clients.

        Returns once each has halted inside a trial, and a reader is following on client 2.
        """
        workers = [self.spawn_worker(i % 3 + 1, setup) for i, setup in enumerate(setups)]
        require(not any(worker.receive() for worker in workers), "the journal exists too early")
        self.resume(*workers)
        self.trial_of = {worker: worker.receive() for worker in workers}
        self.workers += workers
        self._reader = self.spawn(2, programs.reader, self.path(2, setups[1]))
        self._reader.wait_for_output("saw")
        return workers

    def join(self, client: int, setup: Setup) -> None:
        """Add a worker that never halts."""
        self.workers.append(self.spawn_worker(client, setup))
        self.resume(self.workers[-1], self.workers[-1])

    def resume(self, *workers: Process) -> None:
        for worker in workers:
            worker.send(Order())

    def hold_lock(self, holder: Process, order: Order) -> None:
        holder.send(order)
        holder.receive()

    def queue_behind(self, holder: Process, *waiters: Process) -> None:
        """Let the waiters go on, and see that each of them names the holder."""
        self.resume(*waiters)
        for waiter in waiters:
            waiter.wait_for_output(f"held by process {holder.pid} on client{holder.client}")

    def kill(self, worker: Process) -> None:
        worker.kill()
        self._killed.append(worker)

    def cut(self) -> None:
        lab.cut(1)
        self._cut_at = time.monotonic()

    def outlast_lease(self) -> None:
        assert self._cut_at is not None
        time.sleep(max(0, self._cut_at + 1.5 * lab.LEASE_SECONDS - time.monotonic()))

    def restore(self) -> None:
        if self._cut_at is not None:
            lab.restore(1)
            self._cut_at = None

    def finish(self, mode: str) -> None:
        """Wait for the study's end, and check all that every scenario promises."""
        for worker in self.workers:
            if worker not in self._killed:
                worker.succeed(lab.PATIENCE_SECONDS + self.trials)
        self.check_journal()
        found = checks.records(self.journal)[0]["lock"]
        require(found == mode, f"the journal is in {found} mode, not {mode}")
        assert self._reader
        self._reader.send("stop")
        self._reader.succeed()
        checks.check_reader(self.journal, self._reader.output, self.trials)
        lab.wait_until(
            # What isolated trials print is kept in their folders.
            lambda: (
                {*os.listdir(self.folder)} - {f"{self.journal.name}.trials"} == {self.journal.name}
            ),
            "the files beside the journal to go",
        )

    def check_journal(self) -> None:
        trials = checks.verified_trials(self.journal)
        checks.check_equals_local_run(trials, self.trials)
        checks.check_no_result_was_lost(trials, "".join(w.output for w in self.workers))

    def check_failed_over(self, worker: Process, why: str) -> None:
        number = self.trial_of[worker]
        causes = [r["why"] for r in checks.records(self.journal, "retry") if r["trial"] == number]
        require(any(why in cause for cause in causes), f"trial {number} was retried for {causes}")

    def close(self, keep: bool) -> None:
        """With `keep`, the shared folder and the logs outlive the guest."""
        kept = Path(os.environ["OUT"], self.name)
        shutil.rmtree(kept, ignore_errors=True)
        if keep:
            kept.mkdir()
            for file in (*self.folder.iterdir(), *self._logs.iterdir()):
                if file.is_file():
                    shutil.copyfile(file, kept / file.name)
        self.restore()
        for process in self._processes:
            process.kill()
