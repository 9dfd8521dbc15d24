"""Who runs against whom, and how each library runs a problem. All keep their defaults."""

import importlib
import warnings
from typing import NamedTuple

from tools.quality.problem import Problem


class Arm(NamedTuple):
    library: str
    sampler: str

    def __str__(self) -> str:
        return f"{self.library} {self.sampler}"


class Contest(NamedTuple):
    """Our sampler is the first of `arms`."""

    several: bool
    trials: int
    arms: tuple[Arm, ...]
    skipped: tuple[str, ...] = ()


def _arms(ours: str, **peers: str) -> tuple[Arm, ...]:
    return Arm("atune", ours), *map(Arm._make, peers.items()), Arm("atune", "Random")


_TPES = _arms("Tpe", optuna="TPESampler", rustuna="TPESampler")
CONTESTS = {
    "tpe": Contest(False, 100, _TPES),
    "tpe-multi": Contest(True, 60, _TPES),
    "cmaes": Contest(False, 200, _arms("Cmaes", optuna="CmaEsSampler", rustuna="CmaEsSampler")),
    # Optuna's GP takes long over integers, so it is spared two problems that have many.
    "gp": Contest(False, 30, _arms("GpEi", optuna="GPSampler"), skipped=("gears4", "vessel4")),
    "nsga2": Contest(True, 300, _arms("Nsga2", optuna="NSGAIISampler", rustuna="NSGAIISampler")),
}


def run(arm: Arm, problem: Problem, seed: int, trials: int, **settings: object) -> float:
    """The score of one study, from the objective's own record and not from the library's."""
    library = importlib.import_module(arm.library)
    make = getattr(importlib.import_module(f"{arm.library}.samplers"), arm.sampler)
    results, count = [], problem.objectives

    def objective(trial):
        results.append(result := tuple(map(float, problem.function(trial, seed))))
        if arm.library != "atune":
            for index, value in enumerate(result[count:]):
                trial.set_constraint(str(index), value)
        elif result[count:]:
            trial.record_constraints(result[count:])
        return result[:count] if count > 1 else result[0]

    directions = ["minimize"] * count
    with warnings.catch_warnings(action="ignore"):
        if arm.library == "atune":
            study = library.create_study(directions=directions, sampler=make(**settings), seed=seed)
        else:
            if arm.library == "optuna":
                library.logging.set_verbosity(library.logging.ERROR)
            study = library.create_study(directions=directions, sampler=make(seed=seed))
        study.optimize(objective, n_trials=trials)
    if len(results) != trials:
        raise RuntimeError(f"{arm} ended {len(results)} of {trials} trials of {problem.name}")
    return problem.score(results)
