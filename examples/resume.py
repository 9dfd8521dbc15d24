"""A study stops half-way, and is reopened from its file. It ends as if it had never stopped.

python examples/resume.py [JOURNAL]
"""

import sys
import tempfile

import atune


def objective(trial):
    x = trial.suggest_float("x", -10.0, 10.0)
    y = trial.suggest_int("y", -10, 10)
    return abs(x - 2.5) + abs(y + 3)


def new_study(storage):
    return atune.create_study("resume", storage, seed=42, sampler=atune.samplers.Auto())


def main(journal):
    new_study(journal).optimize(objective, n_trials=20)

    # Another day, on another machine. The file has the seed, the sampler and the trials.
    study = atune.load_study("resume", journal)
    study.optimize(objective, n_trials=40)  # In all, so 20 more.

    unbroken = new_study(None)
    unbroken.optimize(objective, n_trials=40)
    same = [trial.params for trial in study.trials] == [trial.params for trial in unbroken.trials]
    print(f"the same trials as without the stop: {same}")
    print(atune.parity_block(study))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/resume.jsonl")
