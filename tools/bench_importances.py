"""Importances against known truth, beside Optuna's evaluators: python -m tools.bench_importances

It also shows how often the intervals hold the truth, how often noise is taken for an effect,
whether the chance that more trials help comes true, and the CPU time for 10,000 trials.
"""

import argparse
import random
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

import atune
from atune.analysis.advice import advise
from atune.analysis.importances import importances
from atune.analysis.outlook import LEARNING


class Task(NamedTuple):
    """`function` takes a row for each parameter, from 0 to 1."""

    width: int
    function: Callable[[Any], Any]
    noise: float = 0.0
    # The trial with this number returns 1e9.
    diverges: int | None = None


def ishigami(x: Any) -> Any:
    a, b, c = (2 * x[:3] - 1) * np.pi
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def friedman(x: Any) -> Any:
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def bowl(x: Any) -> Any:
    return (2 * x[0] - 1) ** 2 + 0.5 * (2 * x[1] - 1) ** 2 + 0.2 * (2 * x[2] - 1) ** 2


TASKS = {
    "line": Task(4, lambda x: 10 * x[0] + x[1]),
    "bowl": Task(6, bowl),
    "bowl, noisy": Task(6, bowl, noise=0.15),
    "bowl, one outlier": Task(6, bowl, diverges=7),
    "interaction": Task(5, lambda x: 4 * (x[0] - 0.5) * (x[1] - 0.5) + x[2]),
    "steps": Task(5, lambda x: 2.0 * (x[0] > 0.6) + np.floor(3 * x[1]) / 2),
    "Ishigami": Task(4, ishigami),
    "Friedman": Task(10, friedman, noise=1.0),
    "saturating": Task(5, lambda x: np.tanh(4 * x[0] + 2 * x[1] + x[2] - 3.5)),
}
SAMPLERS = ("Random", "Tpe", "Cmaes")
PEERS = {
    "fANOVA": lambda module: module.FanovaImportanceEvaluator(seed=0),
    "PED-ANOVA": lambda module: module.PedAnovaImportanceEvaluator(),
    "MDI": lambda module: module.MeanDecreaseImpurityImportanceEvaluator(seed=0),
}


def truth(task: Task) -> Any:
    """The total effects, from the function itself."""
    first, second = np.random.default_rng(0).random((2, task.width, 200_000))
    redrawn = (
        np.where(np.arange(task.width)[:, None] == a, second, first) for a in range(task.width)
    )
    effects = np.array([np.mean((task.function(x) - task.function(first)) ** 2) for x in redrawn])
    return effects / effects.sum()


def objective_of(task: Task) -> Callable[[Any], float]:
    def objective(trial: Any) -> float:
        x = np.array([trial.suggest_float(f"x{axis}", 0, 1) for axis in range(task.width)])
        noise = random.Random(trial.seed).gauss(0, task.noise)
        return 1e9 if trial.number == task.diverges else float(task.function(x)) + noise

    return objective


def run(task: Task, sampler: str, trials: int, seed: int) -> Any:
    study = atune.create_study(seed=seed, sampler=getattr(atune.samplers, sampler)())
    study.optimize(objective_of(task), n_trials=trials)
    return study


def ours(study: Any) -> Any:
    with study.folded() as folded:
        return importances(*folded)


def theirs(study: Any) -> dict[str, dict[str, float]]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    copy, unit = optuna.create_study(), optuna.distributions.FloatDistribution(0, 1)
    for trial in study.trials:
        space = dict.fromkeys(trial.params, unit)
        params = dict(trial.params)
        copy.add_trial(optuna.create_trial(params=params, distributions=space, value=trial.value))
    with warnings.catch_warnings(action="ignore"):
        return {
            name: optuna.importance.get_param_importances(copy, evaluator=make(optuna.importance))
            for name, make in PEERS.items()
        }


def row(*cells: Any) -> None:
    print("|", " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells), "|")


def accuracy(trials: int, seeds: int) -> None:
    print(
        f"\nThe share that goes to the wrong parameter, in {trials} trials; mean of {seeds} seeds"
    )
    row("Function", "Sampler", "atune", *PEERS)
    refused, totals, idle = 0, defaultdict(list), defaultdict(list)
    for title, task in TASKS.items():
        true = {f"x{axis}": share for axis, share in enumerate(truth(task))}
        for sampler in SAMPLERS:
            errors = defaultdict(list)
            for seed in range(seeds):
                study = run(task, sampler, trials, seed)
                shares = ours(study).shares
                refused += not shares
                # No answer is scored as equal shares.
                mine = {s.name: s.share for s in shares} or dict.fromkeys(true, 1 / len(true))
                for name, found in ({"atune": mine} | theirs(study)).items():
                    errors[name].append(sum(abs(found[x] - true[x]) for x in true) / 2)
                    totals[name].append(errors[name][-1])
                    idle[name].append(sum(found[x] for x in true if not true[x]))
            row(title, sampler, *(float(np.mean(each)) for each in errors.values()))
    row("mean", "", *(float(np.mean(each)) for each in totals.values()))
    row("of which to parameters with no effect", "", *(float(np.mean(e)) for e in idle.values()))
    print(f"No answer: {refused} of {len(totals['atune'])} studies")


def intervals(trials: int, seeds: int) -> None:
    print("\nIntervals around a true share above 0: how many hold it, and their mean width")
    row("Function", *SAMPLERS)
    totals = defaultdict(list)
    for title, task in TASKS.items():
        true, found = truth(task), defaultdict(list)
        for sampler, seed in product(SAMPLERS, range(seeds)):
            for each in ours(run(task, sampler, trials, seed)).shares:
                if share := true[int(each.name[1:])]:
                    holds = each.low - 1e-3 <= share <= each.high + 1e-3
                    found[sampler].append((holds, each.high - each.low))
                    totals[sampler].append(found[sampler][-1])
        row(title, *("{:.0%}, {:.2f}".format(*np.mean(found[s], axis=0)) for s in SAMPLERS))
    row("all", *("{:.0%}, {:.2f}".format(*np.mean(totals[s], axis=0)) for s in SAMPLERS))


def noise(seeds: int) -> None:
    answered = [
        bool(ours(run(Task(width, lambda x: 0.0, noise=1.0), sampler, trials, seed)).shares)
        for sampler in SAMPLERS
        for width, trials in ((2, 15), (5, 30), (5, 100), (10, 50))
        for seed in range(seeds)
    ]
    print(f"\nStudies of pure noise that were given shares: {sum(answered)} of {len(answered)}")


def made_up(seed: int) -> Task:
    """A bowl or a cone, which may be rippled, narrow, twisted or noisy."""
    draws = np.random.default_rng(seed)
    width = int(draws.choice([1, 2, 3, 4, 6, 8, 12]))
    centre = draws.uniform(-0.1, 1.1, width)
    weights = draws.uniform(0, 1, width) ** draws.choice([1, 3])
    power = draws.choice([1, 2, 2])

    def function(x: Any) -> float:
        base = (weights * abs(x - centre) ** power).sum()
        ripple = 0.05 * (weights * np.cos(20 * (x - centre))).sum()
        twist = weights[0] * np.sin(5 * x[0] * x[-1]) / 2
        return [base, base + ripple, -np.exp(-4 * base), base + twist][seed % 4]

    spread = np.std([function(x) for x in draws.random((100, width))])
    return Task(width, function, noise=float(spread * draws.choice([0, 0, 0.03, 0.15])))


def forecasts(task: Task, sampler: str, seed: int, stops: tuple[int, ...]) -> Iterator[Any]:
    """At each stop, the outlook, and whether as many trials again bore it out."""
    study, outlooks = run(task, sampler, 1, seed), {}
    for stop in stops:
        study.optimize(objective_of(task), n_trials=stop)
        with study.folded() as folded:
            outlooks[stop] = advise(*folded).outlook
    study.optimize(objective_of(task), n_trials=2 * stops[-1])
    values = [trial.value for trial in study.trials]
    for stop, ahead in outlooks.items():
        if ahead:
            yield ahead, min(values[:stop]) - min(values[: 2 * stop]) >= ahead.gain


def calibration(seeds: int) -> None:
    print("\nWhether as many trials again helped, on functions that the forecast was not fitted to")
    tasks = [*TASKS.values(), *map(made_up, range(1000, 1008))]
    runs = product(enumerate(tasks), SAMPLERS, range(seeds))
    found = [
        (ahead.chance, helped)
        for (index, task), sampler, seed in runs
        for ahead, helped in forecasts(task, sampler, 100 * index + seed, (30, 100))
    ]
    row("Chance given", "Forecasts", "Mean chance", "Came true")
    for low, high in pairwise((0, 0.25, 0.6, 1)):
        inside = [pair for pair in found if low <= pair[0] < high]
        row(f"{low} to {high}", len(inside), *np.mean(inside, axis=0).tolist())


def fit() -> None:
    pairs = [
        pair
        for seed in range(360)
        if (sampler := SAMPLERS[seed % 3]) != "Random"
        for pair in forecasts(made_up(seed), sampler, seed, (20, 40, 80, 120))
    ]
    data = np.array([ahead.signs for ahead, _ in pairs]), np.array([each for _, each in pairs])
    print(minimize(surprise, np.zeros(len(LEARNING.weights)), data).x.round(2))


def surprise(weights: Any, signs: Any, helped: Any) -> float:
    chances = LEARNING._replace(weights=weights).chance(signs)
    return -np.log(np.where(helped, chances, 1 - chances)).mean()


def speed() -> None:
    print("\nCPU seconds for 10,000 trials")
    for width in (10, 30):
        study = run(Task(width, friedman, noise=1.0), "Random", 10_000, 0)
        start = time.process_time()
        with study.folded() as folded:
            advise(*folded)
        print(f"{width} parameters, importances and advice: {time.process_time() - start:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--fit", action="store_true", help="only fit the outlook's weights")
    arguments = parser.parse_args()
    if arguments.fit:
        fit()
        return
    accuracy(arguments.trials, arguments.seeds)
    intervals(arguments.trials, 10)
    noise(10)
    calibration(arguments.seeds)
    speed()


if __name__ == "__main__":
    main()
