"""The best x is 3, and the first range ends at 1. An open range grows until it holds it.

python examples/open_range.py [JOURNAL]
"""

import sys
import tempfile

import atune

X = atune.open(0.0, 1.0, sides="high", limit=(None, 6.0))


def objective(trial):
    return abs(trial.suggest("x", X) - 3.0)


def main(journal):
    study = atune.create_study("open_range", journal, seed=42)
    study.optimize(objective, n_trials=100)
    print(atune.parity_block(study))  # Each range line names the first trial drawn from it.


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/open_range.jsonl")
