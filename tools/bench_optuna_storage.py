"""The same Optuna code on `atune.optuna.Storage` and on Optuna's own journal storage.

    python -m tools.bench_optuna_storage [--folder FOLDER] [--scale 1.0] [--repeats 3]

Each trial has ten floats. Both run with their defaults: Optuna's storage syncs every line, and
ours each finished trial. Run it on an idle machine; FOLDER should be on the disk of interest.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time

import optuna

import atune

STORAGES = {
    "atune": atune.optuna.Storage,
    "Optuna": lambda path: optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(path)
    ),
}


def objective(trial):
    return sum(trial.suggest_float(f"x{index}", -5, 5) ** 2 for index in range(10))


def reporting(trial):
    value = objective(trial)
    for step in range(20):
        trial.report(value + 1 / (step + 1), step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return value


def open_study(name, path, sampler=optuna.samplers.RandomSampler, seed=0):
    return optuna.create_study(
        study_name="bench",
        storage=STORAGES[name](path),
        sampler=sampler(seed=seed),
        load_if_exists=True,
    )


def rate(name, path, trials, processes=1, function=objective, **options):
    """Trials a second, from before the first worker starts until the last has ended."""

    def work(seed):
        open_study(name, path, seed=seed, **options).optimize(function, trials // processes)

    study, context = open_study(name, path), multiprocessing.get_context("fork")
    workers = [context.Process(target=work, args=[seed]) for seed in range(processes)]
    start = time.perf_counter()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    seconds = time.perf_counter() - start
    finished = sum(trial.state.is_finished() for trial in study.get_trials(deepcopy=False))
    assert finished == trials // processes * processes, f"{name} finished {finished} trials"
    return finished / seconds


def reading(name, path, trials):
    """Milliseconds to open a study and list its trials, and to list them again after a write."""
    rate(name, path, trials)
    start = time.perf_counter()
    study = optuna.load_study(study_name="bench", storage=STORAGES[name](path))
    assert len(study.get_trials(deepcopy=False)) == trials
    opening, again, trial = time.perf_counter() - start, [], study.ask()
    for index in range(50):
        trial.set_user_attr("index", index)
        start = time.perf_counter()
        study.get_trials(deepcopy=False)
        again.append(time.perf_counter() - start)
    study.tell(trial, 0.0)
    return 1000 * opening, 1000 * statistics.median(again), os.path.getsize(path) / trials


def rows(scale):
    """The labels of each measurement's figures, and how to take it."""
    few, many = max(8, round(400 * scale)), max(8, round(2000 * scale))
    for label, options in {
        "random search, 1 process": {},
        "random search, 4 processes": {"processes": 4},
        "TPE, 1 process": {"sampler": optuna.samplers.TPESampler},
        "20 reports and the median pruner, 1 process": {"function": reporting},
    }.items():
        yield (
            [f"{label}, {few} trials (trials/s)"],
            lambda name, path, options=options: [rate(name, path, few, **options)],
        )
    labels = [f"open and list {many} trials (ms)", "list them again after a write (ms)"]
    yield [*labels, "bytes a trial"], lambda name, path: reading(name, path, many)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", help="where the journals go")
    parser.add_argument("--scale", type=float, default=1.0, help="of the counts of trials")
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)

    def take(measure, name):
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            return measure(name, f"{folder}/journal")

    print(f"| Optuna {optuna.__version__} on | `atune.optuna.Storage` | `JournalStorage` |")
    print("|---|---|---|")
    for labels, measure in rows(arguments.scale):
        # The two take turns, so that a slow moment falls on both alike.
        rounds = [[take(measure, name) for name in STORAGES] for _ in range(arguments.repeats)]
        for index, label in enumerate(labels):
            sides = zip(*rounds, strict=True)
            figures = [statistics.median(each[index] for each in side) for side in sides]
            cells = [f"{figure:,.{0 if figure >= 100 else 2}f}" for figure in figures]
            print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
