"""The sampler and the scheduler to start with: trials whose curves fall too slowly are stopped.

python examples/pruning.py [JOURNAL]
"""

import sys
import tempfile

import atune

TRIALS, EPOCHS = 30, 27


def objective(trial):
    rate = trial.suggest_float("rate", 0.0, 1.0)
    layers = trial.suggest_int("layers", 1, 8)
    floor = (rate - 0.3) * (rate - 0.3) + abs(layers - 5) / 20
    for epoch in range(1, EPOCHS + 1):
        loss = floor + 1 / epoch
        trial.report(loss, epoch)
        if trial.should_prune():
            raise atune.TrialPruned
    return loss


def main(journal):
    sampler, scheduler = atune.samplers.Auto(), atune.schedulers.Auto(max_resource=EPOCHS)
    study = atune.create_study("pruning", journal, seed=42, sampler=sampler, scheduler=scheduler)
    study.optimize(objective, n_trials=TRIALS)
    epochs = sum(len(trial.intermediates) for trial in study.trials)
    print(f"{study.counts['pruned']} trials were pruned: {epochs} of {TRIALS * EPOCHS} epochs ran")
    print(atune.parity_block(study))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/pruning.jsonl")
