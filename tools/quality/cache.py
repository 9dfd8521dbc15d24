"""Scores of finished runs, kept until the code that made them changes."""

import inspect
import json
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import atune.samplers
from tools.quality.contests import Arm, run
from tools.quality.problem import Problem

_OUR_CODE = ("atune.samplers.", "atune.seeding.arrays")


def scores(folder: Path, arm: Arm, problem: Problem, trials: int, seeds: int) -> list[float]:
    """One score for each seed. Only those that the folder lacks are run."""
    made_by = _code_of(arm) + inspect.getsource(problem.function)
    digest = sha256(made_by.encode()).hexdigest()[:12]
    path = folder / f"{arm.library}-{arm.sampler}-{problem.name}-{trials}-{digest}.json"
    known = json.loads(path.read_text()) if path.exists() else []
    for seed in range(len(known), seeds):
        known.append(run(arm, problem, seed, trials))
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(known))
    return known[:seeds]


@cache
def _code_of(arm: Arm) -> str:
    """A peer's release, or the source of our sampler and of the sampler modules that it uses."""
    if arm.library != "atune":
        return version(arm.library)
    modules = [inspect.getmodule(getattr(atune.samplers, arm.sampler))]
    for module in modules:
        for used in map(inspect.getmodule, vars(module).values()):
            if used and used.__name__.startswith(_OUR_CODE) and used not in modules:
                modules.append(used)
    return "".join(map(inspect.getsource, modules))
