"""Journals whose story is known, and ways to tamper with them."""

import json
import threading
from itertools import cycle

import orjson
from click.testing import CliRunner

import atune
from atune.cli import main
from atune.journal.lines import START, encode_commit, hash_of

NOON_MICROS = 1_767_268_800_000_000  # 1 January 2026.


class Cluster(atune.MemoryStorage):
    """Each handle is a worker on the host that `host` last named. All share one manual clock."""

    def __init__(self):
        super().__init__()
        self.clock, self.host, self._pids = (
            atune.ManualClock(NOON_MICROS),
            "node0",
            iter(range(100, 999)),
        )

    def identify_worker(self):
        pid = next(self._pids)
        job = f"77_{self.host[-1]}"
        return {
            "name": f"{self.host}:{pid}",
            "host": self.host,
            "pid": pid,
            "user": "ml",
            "job": job,
        }

    def worker(self, host="node0", **arguments):
        self.host = host
        return atune.create_study("s", self, **{"clock": self.clock} | arguments)

    def save(self, path):
        path.write_bytes(self.content)
        return path


def interleave(workers, objective, trials):
    """Run `optimize` on each handle, in turns: each is in mid-trial while the others go on."""
    turn, order, done = threading.Condition(), cycle(range(len(workers))), set()
    current = next(order)

    def pass_on():
        nonlocal current
        while len(done) < len(workers) and (current := next(order)) in done:
            pass
        turn.notify_all()

    def work(index):
        def in_turns(trial):
            result = objective(trial)
            pass_on()
            turn.wait_for(lambda: current == index)
            return result

        with turn:
            turn.wait_for(lambda: current == index)
            try:
                workers[index].optimize(in_turns, trials)
            finally:
                done.add(index)
                pass_on()

    threads = [threading.Thread(target=work, args=[index]) for index in range(len(workers))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def climbing(trial):
    """A learning curve that any scheduler can prune, pause or fork."""
    rate, depth = trial.suggest_float("rate", 0.1, 1), trial.suggest_int("depth", 1, 6)
    step, loss = (
        (trial.checkpoint.step, float(trial.checkpoint[1].split()[0]))
        if trial.checkpoint
        else (0, 10.0 + depth)
    )
    while step < (trial.fidelity or 9):
        step, loss = step + 1, loss * (1 - rate * (1 - rate))
        trial.report(loss, step, checkpoint=f"{loss} {trial.number} {trial.replicate} {step}")
        if trial.should_prune():
            raise atune.TrialPruned
    return loss


def rechain(records):
    """The bytes of a journal with these records, each hash computed again."""
    lines, previous, commit = [], START.hash, []
    for record in records:
        commit.append({k: v for k, v in record.items() if k not in ("seq", "hash", "more")})
        if record.get("more") is not True:
            lines += encode_commit(commit, len(lines), previous)
            previous, commit = hash_of(lines[-1]), []
    return b"".join(line + b"\n" for line in lines)


def forge(path, change, index=-1, /, **where):
    """Change one record in place, and mend the chain. Returns that record."""
    records = list(map(orjson.loads, path.read_bytes().splitlines()))
    record = [r for r in records if where.items() <= r.items()][index]
    change(record)
    path.write_bytes(rechain(records))
    return record


def line_of(path, index=0, /, **where):
    lines = enumerate(map(orjson.loads, path.read_bytes().splitlines()), 1)
    return [number for number, record in lines if where.items() <= record.items()][index]


def cli(*arguments, status=0):
    """The command, in this process. What it printed."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)
