"""How long Tpe takes, beside the TPE of Optuna and of Rustuna, on ten floats in memory.

    python -m tools.bench_tpe

Run it on idle cores. The exit status is 1 if a study takes more than an eighth of Optuna's time.
"""

import argparse
import statistics
import sys
import time

import optuna
import rustuna

import atune

NAMES = [f"x{index}" for index in range(10)]
TIMED_ASKS = 20


def objective(trial):
    return sum(trial.suggest_float(name, -5, 5) ** 2 for name in NAMES)


def new_study(library, n_startup_trials=10):
    if library is atune:
        return atune.create_study(sampler=atune.samplers.Tpe(n_startup_trials=n_startup_trials))
    sampler = library.samplers.TPESampler(seed=0, n_startup_trials=n_startup_trials)
    return library.create_study(sampler=sampler)


def study_seconds(library, trials):
    start = time.perf_counter()
    new_study(library).optimize(objective, n_trials=trials)
    return time.perf_counter() - start


def ask_seconds(library, history):
    """The median time to get one trial's ten values, once `history` random trials have ended."""
    study, times = new_study(library, n_startup_trials=history), []
    if library is optuna:
        # Its TPE reads every trial even while it draws at random, which would take many minutes.
        tpe, study.sampler = study.sampler, optuna.samplers.RandomSampler(seed=0)
    study.optimize(objective, n_trials=history)
    if library is optuna:
        study.sampler = tpe
    for _ in range(TIMED_ASKS):
        start = time.perf_counter()
        value = objective(trial := study.ask())
        times.append(time.perf_counter() - start)
        study.tell(trial.number, value)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=1000, help="the length of a timed study")
    parser.add_argument("--history", type=int, default=10_000, help="trials before a timed ask")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest study counts")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    print(f"| | {options.trials:,} trials | one ask at {options.history:,} trials |\n|---|---|---|")
    seconds = {}
    for library in (atune, optuna, rustuna):
        study_seconds(library, 12)  # Imports are not timed.
        seconds[library] = min(
            study_seconds(library, options.trials) for _ in range(options.repeats)
        )
        millis = 1000 * ask_seconds(library, options.history)
        print(f"| {library.__name__} | {seconds[library]:.2f} s | {millis:.1f} ms |", flush=True)
    print(f"\nOptuna takes {seconds[optuna] / seconds[atune]:.1f} times as long as atune.")
    return int(8 * seconds[atune] > seconds[optuna])


if __name__ == "__main__":
    sys.exit(main())
