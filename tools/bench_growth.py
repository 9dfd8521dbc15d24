"""How the CPU time of running, replaying, deriving and repairing a study grows with its size.

    python -m tools.bench_growth [--only CASE ...]

Each case runs at a size and at four times that, so a ratio of 4 is linear and 16 is quadratic.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_limits

import atune
from atune import samplers, schedulers
from atune.audit import audit, repair
from tools.quality.standings import markdown

FACTOR = 4


def attributes(path, size):
    def objective(trial):
        for index in range(size):
            trial.set_user_attr(f"key{index}", index)
        return 0.0

    atune.create_study(storage=path).optimize(objective, 1)


def parameters(path, size, sampler=None, trials=3):
    def objective(trial):
        return sum(trial.suggest_float(f"x{index}", 0, 1) for index in range(size))

    atune.create_study(storage=path, sampler=sampler).optimize(objective, trials)


def training(epochs):
    def objective(trial):
        rate = trial.suggest_float("rate", 0, 1)
        loss = (rate - 0.3) ** 2 + trial.suggest_float("decay", 0, 1) / 10
        for epoch in range(trial.checkpoint.step + 1 if trial.checkpoint else 1, epochs + 1):
            trial.report(loss + 1 / epoch, epoch, checkpoint=f"{trial.number}-{epoch}")
            if trial.should_prune():
                raise atune.TrialPruned
        return loss + 1 / epochs

    return objective


def population(path, size):
    study = atune.create_study(storage=path, scheduler=schedulers.Pbt(size, max_resource=4))
    study.optimize(training(4), 3 * size)


def promotion(path, size):
    scheduler = schedulers.Asha(max_resource=9, promote=True)
    study = atune.create_study(storage=path, sampler=samplers.Tpe(), scheduler=scheduler)
    study.optimize(training(9), size)


def studies(path, size):
    for index in range(size):
        atune.create_study(f"fold{index}", path).optimize(training(1), 5)


def handles(path, size):
    for index in range(size):
        atune.create_study(storage=path).optimize(training(1), index + 1)


class Case(NamedTuple):
    title: str
    run: Callable[[Path, int], None]
    size: int


CASES = {
    "attributes": Case("attributes on a trial", attributes, 10_000),
    "parameters": Case("parameters", parameters, 1000),
    "tpe": Case("parameters, with `Tpe`", lambda *at: parameters(*at, samplers.Tpe(), 20), 1000),
    "pbt": Case("members of a `Pbt`", population, 400),
    "promotion": Case("trials of `Tpe` with promotion", promotion, 2000),
    "studies": Case("studies in one journal", studies, 300),
    "handles": Case("handles in turn", handles, 500),
}


def seconds(case, size):
    # Not on a disk, whose syncs would hide the rest.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path, damaged = Path(folder, "journal.jsonl"), Path(folder, "damaged.jsonl")
        times = [_cpu_seconds(case.run, path, size), _cpu_seconds(atune.replay, path)]
        times.append(_cpu_seconds(audit, path, rederive=True))
        lines = path.read_bytes().splitlines(keepends=True)
        del lines[len(lines) // 2]
        damaged.write_bytes(b"".join(lines))
        return [*times, _cpu_seconds(repair, damaged, Path(folder, "repaired.jsonl"))]


def _cpu_seconds(function, *arguments, **keywords):
    start = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    logging.getLogger("atune").setLevel(logging.ERROR)
    rows = [["", "`optimize`", "`replay`", "`audit --rederive`", "`repair`"]]
    with threadpool_limits(1):
        for case in map(CASES.__getitem__, options.only):
            seconds(case, 12)  # Imports are not timed.
            small, large = seconds(case, case.size // FACTOR), seconds(case, case.size)
            cells = [f"{b:.2f} s, {b / a:.1f} x" for a, b in zip(small, large, strict=True)]
            rows.append([f"{case.size:,} {case.title}", *cells])
    print(markdown(rows))


if __name__ == "__main__":
    main()
