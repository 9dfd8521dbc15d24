"""atune's speed beside Optuna's and Rustuna's journal storage, with ten floats a trial.

    python -m tools.bench_speed [ROW ...] [--keep FOLDER]

All three run with their defaults and random search, so all three sync. Run it on an idle machine.
"""

import argparse
import itertools
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from tools.speed import measures
from tools.speed.contenders import CONTENDERS, SEARCHERS
from tools.speed.measures import fresh

# Enough trials to keep each contender busy for a few seconds.
TRIALS = {"atune": 5120, "Optuna": 384, "Rustuna": 640}
JOINERS = [("Random", "Never"), ("Tpe", "Never"), ("Auto", "Never"), ("Tpe", "Asha")]
ATUNE = [sys.executable, "-m", "atune"]

_serial = itertools.count()


def medians(measure, names, repeats):
    """Each name's median. The names take turns, so that a slow moment falls on all alike."""
    rounds = [{name: measure(name) for name in names} for _ in range(repeats)]
    return {name: statistics.median(each[name] for each in rounds) for name in names}


def compare(work, figures, unit, higher_is_better):
    ours = figures["atune"]
    cells = [
        f"{name} {figure:,.{0 if figure >= 100 else 2}f}"
        + ("" if name == "atune" else f" ({_ratio(ours, figure, higher_is_better):.1f} x)")
        for name, figure in figures.items()
    ]
    print(f"{work}, {unit}: {'; '.join(cells)}", flush=True)


def _ratio(ours, theirs, higher_is_better):
    return ours / theirs if higher_is_better else theirs / ours


def journal_of(name, trials, keep):
    """A journal of that many trials. It is written where syncs are free, and kept for reuse."""
    path = keep / f"{name}-{trials}.jsonl"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir="/dev/shm") as quick:
            fresh(measures.fill, name, f"{quick}/{path.name}", trials)
            for made in sorted(Path(quick).iterdir(), reverse=True):
                shutil.copy(made, keep)
    return str(path)


def write_rate(name, scratch, processes):
    path = str(scratch / f"write-{next(_serial)}.jsonl")
    if name == "bare sync":
        return fresh(measures.bare_rate, path, 1150, TRIALS["atune"])
    return fresh(measures.write_rate, CONTENDERS[name], path, TRIALS[name], processes)


def write(scratch, keep):
    rates = medians(lambda name: write_rate(name, scratch, 1), [*CONTENDERS, "bare sync"], 5)
    compare("write, 1 process", rates, "trials/s", higher_is_better=True)


def crowd(scratch, keep):
    for count, repeats in ((8, 3), (64, 3)):
        rates = medians(lambda name, n=count: write_rate(name, scratch, n), CONTENDERS, repeats)
        compare(f"write, {count} processes", rates, "trials/s", higher_is_better=True)


def search(scratch, keep):
    def rate(name):
        path = str(scratch / f"search-{next(_serial)}.jsonl")
        return fresh(measures.write_rate, SEARCHERS[name], path, 800, 8)

    rates = medians(rate, SEARCHERS, 3)
    compare("800 trials of TPE with halving, 8 processes", rates, "trials/s", higher_is_better=True)


def read(scratch, keep):
    paths = {name: journal_of(name, 20_000, keep) for name in CONTENDERS}
    seconds = medians(lambda name: fresh(measures.read_seconds, name, paths[name]), paths, 5)
    compare("open 20,000 trials cold and give the best", seconds, "s", higher_is_better=False)
    sizes = {name: Path(path).stat().st_size / 20_000 for name, path in paths.items()}
    compare("size of a trial", sizes, "bytes", higher_is_better=False)


def start(scratch, keep):
    commands = {
        "atune": [*ATUNE, "replay", journal_of("atune", 100, keep)],
        "import optuna": [sys.executable, "-c", "import optuna"],
    }
    seconds = medians(lambda name: measures.command(*commands[name])[0], commands, 11)
    compare("atune replay of 100 trials, whole process", seconds, "s", higher_is_better=False)


def marginal(scratch, keep):
    sizes = (5000, 100_000)
    for sampler, scheduler in itertools.product(("Random", "Tpe", "Nsga2"), ("Never", "Asha")):
        small, large = fresh(measures.marginal_seconds, scratch, sampler, scheduler, sizes).values()
        for work, before, after in zip(("trial", "report"), small, large, strict=True):
            print(
                f"one more {work}, {sampler} and {scheduler}, ms: {before * 1e3:.3f} at 5,000 "
                f"trials; {after * 1e3:.3f} at 100,000 ({after / before:.2f} x)",
                flush=True,
            )


def million(scratch, keep):
    for trials in (100_000, 1_000_000):
        path = journal_of("atune", trials, keep)
        results = {
            "atune verify": measures.command(*ATUNE, "verify", path),
            "atune replay --top 10": measures.command(*ATUNE, "replay", path, "--top", "10"),
        }
        for worker in JOINERS:
            fresh(measures.join, path, *worker)  # The first of its kind saves what it has learnt.
            results[f"join with {' and '.join(worker)}"] = fresh(measures.join, path, *worker)
        for work, (seconds, peak) in results.items():
            print(f"{work}, {trials:,} trials: {seconds:.2f} s, {peak / 1e6:,.0f} MB", flush=True)


def isolation(scratch, keep):
    trials = {"inline": 200, "isolate": 200, "a new process": 4}
    for library in ("numpy", "torch"):

        def measure(way, library=library):
            path = str(scratch / f"isolation-{next(_serial)}.jsonl")
            return fresh(measures.isolation_seconds, path, way, library, trials[way])

        cells = [f"{way} {1e3 * each:,.1f}" for way, each in medians(measure, trials, 3).items()]
        print(f"a trial with {library} imported, ms: {'; '.join(cells)}", flush=True)


ROWS = {
    row.__name__: row for row in (write, crowd, search, isolation, read, start, marginal, million)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; or all")
    parser.add_argument("--keep", type=Path, help="where the large journals stay for another run")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    # Not /tmp, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=".") as folder:
        scratch = Path(folder).resolve()
        keep = options.keep or scratch
        keep.mkdir(parents=True, exist_ok=True)
        for name in options.rows or ROWS:
            ROWS[name](scratch, keep)


if __name__ == "__main__":
    main()
