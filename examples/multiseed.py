"""Each configuration runs under five seeds, so that one lucky run cannot win.

python examples/multiseed.py [JOURNAL]
"""

import random
import sys
import tempfile

import atune


def objective(trial):
    # This is called once for each replicate: the same parameters, another trial.seed.
    dropout = trial.suggest_float("dropout", 0.0, 0.8, step=0.05)
    activation = trial.suggest_categorical("activation", ["relu", "gelu", "tanh"])
    noise = random.Random(trial.seed).uniform(-0.05, 0.05)
    return {"relu": 0.88, "gelu": 0.9, "tanh": 0.85}[activation] - abs(dropout - 0.25) / 4 + noise


def main(journal):
    fan, sampler = atune.SeedProtocol(width=5, aggregate="median"), atune.samplers.Auto()
    study = atune.create_study(
        "multiseed", journal, seed=42, direction="maximize", sampler=sampler, seed_protocol=fan
    )
    study.optimize(objective, n_trials=30)
    for replicate in study.best_trial.replicates:
        print(f"the best trial scored {replicate.values[0]:.3f} under seed {replicate.seed}")
    print(atune.parity_block(study))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/multiseed.jsonl")
