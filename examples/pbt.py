"""Population-based training: the worst runs give way to altered forks of the best.

python examples/pbt.py [JOURNAL]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import atune

STEPS = 24


def objective(checkpoints, trial):
    rate = trial.suggest_float("rate", 0.01, 0.2)
    done, weight = 0, 0.0
    if trial.checkpoint:  # This trial was paused, or is a fork of another.
        done, weight = trial.checkpoint.step, float(Path(trial.checkpoint.reference).read_text())
    for step in range(done + 1, STEPS + 1):
        weight += rate * (1.0 - weight)
        loss = 1.0 - weight + rate * step / STEPS  # A high rate helps early, and hurts late.
        saved = checkpoints / f"{trial.number}-{step}.txt"
        saved.write_text(repr(weight))
        trial.report(loss, step, checkpoint=str(saved))
        if trial.should_prune():  # Under Pbt this pauses the trial.
            raise atune.TrialPruned
    return loss


def main(journal):
    checkpoints = Path(f"{journal}.weights").absolute()
    scheduler = atune.schedulers.Pbt(population_size=6, interval_steps=4, max_resource=STEPS)
    sampler = atune.samplers.Auto()  # It spreads the first members over the range.
    study = atune.create_study("pbt", journal, seed=42, sampler=sampler, scheduler=scheduler)
    checkpoints.mkdir(exist_ok=True)
    study.optimize(partial(objective, checkpoints), n_trials=30)
    by_id, trial = {each.id: each for each in study.trials}, study.best_trial
    while trial:
        origin = "started afresh" if trial.parent is None else "is a fork of:"
        print(f"trial {trial.number}, with rate {trial.params['rate']:.3f}, {origin}")
        trial = by_id.get(trial.parent)
    print(atune.parity_block(study))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/pbt.jsonl")
