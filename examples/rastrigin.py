"""Random search on four threads. The result is the same for any number of them.

python examples/rastrigin.py [JOURNAL]
"""

import math
import sys
import tempfile

import atune


def objective(trial):
    x = trial.suggest_float("x", -5.12, 5.12)
    y = trial.suggest_float("y", -5.12, 5.12)
    return 20 + x * x + y * y - 10 * (math.cos(math.tau * x) + math.cos(math.tau * y))


def main(journal):
    study = atune.create_study("rastrigin", journal, seed=42)
    study.optimize(objective, n_trials=200, n_jobs=4)
    print(atune.parity_block(study))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/rastrigin.jsonl")
