"""How much of an honest study is derived on another platform, and whether a forged trial shows.

python -m tools.bench_rederive python3.11 "OPENBLAS_CORETYPE=Nehalem /other/env/bin/python" ...

Each argument is an interpreter with atune's dependencies, after any variables to set for it. Each
writes a study for every built-in, and derives those of all the others.
"""

import argparse
import json
import logging
import math
import os
import random
import shlex
import statistics
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import atune
from atune import samplers, schedulers
from atune.host.identity import describe_software
from atune.journal.lines import START, encode_commit, hash_of

ROOT = Path(__file__).parent.parent
STEPS = 9


def mixed(trial: atune.Trial) -> float:
    rate = trial.suggest_float("rate", 1e-5, 1e-1, log=True)
    decay = trial.suggest_float("decay", 1e-6, 1e-2, log=True)
    dropout = trial.suggest_float("dropout", 0, 0.5)
    width = trial.suggest_int("width", 8, 512, log=True)
    layers = trial.suggest_int("layers", 1, 6)
    activation = trial.suggest_categorical("activation", ["relu", "gelu", "tanh"])
    loss = (math.log10(rate) + 3) ** 2 + (math.log10(decay) + 4) ** 2 / 4 + 8 * (dropout - 0.2) ** 2
    return loss + abs(math.log2(width) - 6) / 4 + abs(layers - 3) / 5 + (activation == "tanh")


def discrete(trial: atune.Trial) -> float:
    """Candidates tie here, and repeats are moved."""
    width, layers = trial.suggest_int("width", 1, 16, log=True), trial.suggest_int("layers", 1, 4)
    return abs(width - 4) + abs(layers - 2) + trial.suggest_categorical("kind", [0, 1, 2, 3])


def branching(trial: atune.Trial) -> float:
    """Candidates tie where they differ only in a value that they would not use."""
    loss = trial.suggest_int("heads", 1, 4, log=True) + trial.suggest_float("dropout", 0, 0.5)
    if trial.suggest_categorical("model", ["net", "tree"]) == "net":
        return loss + abs(math.log10(trial.suggest_float("rate", 1e-4, 1, log=True)) + 2)
    return loss + trial.suggest_int("depth", 1, 12, log=True) / 4


def growing(trial: atune.Trial) -> float:
    rate = trial.suggest("rate", atune.open(1e-3, 1e-2, log=True, factor=1.5))
    return abs(math.log10(rate)) + trial.suggest_float("dropout", 0, 0.5)


def training(trial: atune.Trial) -> float:
    final, chance = mixed(trial), random.Random(trial.seed)
    loss = final
    for step in range(trial.checkpoint.step if trial.checkpoint else 0, trial.fidelity or STEPS):
        loss = final + (3 + chance.random()) / (step + 1)
        trial.report(loss, step + 1, checkpoint=f"{trial.number} {step}")
        if trial.should_prune():
            raise atune.TrialPruned
    return loss


def cases() -> dict[str, tuple[Any, int, dict[str, Any]]]:
    """By title: the objective, the count of trials, and what the study is created with."""
    grid = {"rate": [1e-4, 1e-3, 1e-2], "decay": [1e-5, 1e-4], "dropout": [0.0, 0.1, 0.2]}
    grid |= {"width": [64], "layers": [2, 3], "activation": ["relu"]}
    pbt = schedulers.Pbt(population_size=6, max_resource=STEPS)
    return {
        "Random": (mixed, 60, {"sampler": samplers.Random()}),
        "Sobol": (mixed, 60, {"sampler": samplers.Sobol()}),
        "Grid": (mixed, 36, {"sampler": samplers.Grid(grid)}),
        "Tpe": (mixed, 100, {"sampler": samplers.Tpe()}),
        "Tpe, discrete": (discrete, 100, {"sampler": samplers.Tpe()}),
        "Tpe, open range": (growing, 60, {"sampler": samplers.Tpe()}),
        "Tpe, conditional": (branching, 100, {"sampler": samplers.Tpe()}),
        "Cmaes": (mixed, 100, {"sampler": samplers.Cmaes()}),
        "Nsga2": (mixed, 100, {"sampler": samplers.Nsga2(population_size=10)}),
        "Dehb": (training, 100, {"sampler": samplers.Dehb(max_resource=STEPS)}),
        "GpEi": (mixed, 50, {"sampler": samplers.GpEi()}),
        "Carbs": (training, 30, {"sampler": samplers.Carbs()}),
        "Auto": (mixed, 30, {"sampler": samplers.Auto()}),
        "Auto, conditional": (branching, 30, {"sampler": samplers.Auto()}),
        "Median": (training, 30, {"scheduler": schedulers.Median()}),
        "Asha": (training, 30, {"scheduler": schedulers.Asha()}),
        "Hyperband": (training, 30, {"scheduler": schedulers.Hyperband(max_resource=STEPS)}),
        "Pbt": (training, 30, {"scheduler": pbt}),
        "Auto, the scheduler": (training, 30, {"scheduler": schedulers.Auto(STEPS)}),
    }


def write(folder: Path, seed: int, only: list[str]) -> str:
    for title, (objective, trials, arguments) in cases().items():
        if not only or title in only:
            storage, arguments = atune.MemoryStorage(), {"sampler": samplers.Random()} | arguments
            atune.create_study("s", storage, seed=seed, **arguments).optimize(objective, trials)
            (folder / f"{title}.honest").write_bytes(storage.content)
            (folder / f"{title}.forged").write_bytes(forged(storage.content))
    found = describe_software(["numpy", "scipy"])
    versions = [f"{name} {found['versions'][name]}" for name in ("python", "numpy", "scipy")]
    return ", ".join([*versions, found["platform"]["blas"]])


def forged(journal: bytes) -> bytes:
    """With the last verdict turned or, if there is none, one value of the last draw moved."""
    records = [json.loads(line) for line in journal.splitlines()]
    if verdicts := [each for each in records if each["op"] == "decision"]:
        turnable = [each for each in verdicts if each["action"] in ("continue", "pause")]
        turnable[-1]["action"] = "prune"
    else:
        draws = [each.get("params", {}) for each in records]
        params = [each for each in draws if "dropout" in each or "kind" in each][-1]
        if "dropout" in params:
            params["dropout"] += 0.05 if params["dropout"] < 0.25 else -0.05
        else:
            params["kind"] = (params["kind"] + 2) % 4
    lines: list[bytes] = []
    commit = []
    for record in records:
        commit.append({k: v for k, v in record.items() if k not in ("seq", "hash", "more")})
        if not record.get("more"):
            lines += encode_commit(commit, len(lines), hash_of(lines[-1]) if lines else START.hash)
            commit = []
    return b"".join(line + b"\n" for line in lines)


def derive(path: Path) -> dict[str, Any]:
    """The classes of an honest study's decisions, or else of its trials, and of the forged one."""
    [honest], [false] = (
        atune.audit.audit(each, topics=(), rederive=True).rederived
        for each in (path, path.with_suffix(".forged"))
    )
    matched = honest.decisions_matched if honest.decisions else honest.trials_matched
    rounded = (
        honest.decisions_within_rounding if honest.decisions else honest.trials_within_rounding
    )
    new = set(false.differences) - set(honest.differences)
    size = max((each.size for each in new), default=0.0)
    is_largest = all(size > each.size for each in honest.differences)
    return {
        "counts": {
            "exact": matched - rounded,
            "rounding": rounded,
            "differs": len(honest.differences),
            "forged": len(honest.mismatches),
            "unchecked": len(honest.unchecked),
        },
        "sizes": [each.size for each in honest.differences],
        "forgery": "forged"
        if len(false.mismatches) > len(honest.mismatches)
        else "missed"
        if not new
        else "the largest difference"
        if is_largest
        else "a lesser difference",
    }


def under(interpreter: str, *arguments: object) -> Any:
    variables = {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}
    command = ["env", *shlex.split(interpreter), "-m", "tools.bench_rederive", *map(str, arguments)]
    output = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(output.stdout)


def row(title: str, results: list[dict[str, Any]]) -> str:
    counts = sum((Counter(each["counts"]) for each in results), Counter[str]())
    shares = [f"{counts[name] / counts.total():.1%}" for name in ("exact", "rounding", "differs")]
    sizes = [size for each in results for size in each["sizes"]]
    size = f"{statistics.median(sizes):.1g}, {max(sizes):.1g}" if sizes else ""
    forgeries = Counter(each["forgery"] for each in results).most_common()
    shown = ", ".join(f"{name} ({count})" for name, count in forgeries)
    name, comma, rest = title.partition(",")
    cells = [f"`{name}`{comma}{rest}", counts.total(), *shares, size, counts["forged"], shown]
    return f"| {' | '.join(map(str, cells))} |"


def compare(interpreters: list[str], only: list[str]) -> None:
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(index)) for index in range(len(interpreters))]
        for seed, (interpreter, folder) in enumerate(zip(interpreters, folders, strict=True)):
            folder.mkdir()
            print("-", under(interpreter, "--write", folder, "--seed", seed, "--only", *only))
        for interpreter, own in zip(interpreters, folders, strict=True):
            others = [folder for folder in folders if folder != own]
            for title, result in under(interpreter, "--derive", *others):
                results[title].append(result)
    print(
        "\n| Study | Derived | Exact | Within rounding | Differs | Its size: median, largest "
        "| Called forged | The forgery is |\n|---|---|---|---|---|---|---|---|"
    )
    for title in filter(results.__contains__, cases()):
        print(row(title, results[title]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("interpreters", nargs="*")
    parser.add_argument("--only", nargs="*", default=[], help="the titles of some studies")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--derive", type=Path, nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    logging.getLogger("atune").setLevel(logging.ERROR)
    if options.write:
        print(json.dumps(write(options.write, options.seed, options.only)))
    elif options.derive:
        paths = [path for folder in options.derive for path in sorted(folder.glob("*.honest"))]
        print(json.dumps([(path.stem, derive(path)) for path in paths]))
    elif len(options.interpreters) < 2:
        parser.error("name at least two interpreters")
    else:
        compare(options.interpreters, options.only)


if __name__ == "__main__":
    main()
