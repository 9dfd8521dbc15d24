"""Who runs, and how each library runs the same objective."""

from typing import NamedTuple

import numpy as np
import optuna
from optuna.pruners import HyperbandPruner, MedianPruner, SuccessiveHalvingPruner

import atune
from atune.samplers import Dehb, Random, Tpe
from atune.schedulers import Asha, Hyperband, Median, Never, Pbt
from tools.scheduling.training import EPOCHS, Trainer, suggest

FULL_TRAININGS = 16
BUDGET = FULL_TRAININGS * EPOCHS


class Arm(NamedTuple):
    """`peer` names the arm that this one is compared with, seed by seed."""

    sampler: object
    scheduler: object
    peer: str | None = None


_NONE, _HALVING = "no scheduler", "Optuna SuccessiveHalving"
ARMS = {
    _NONE: Arm(Random, Never),
    "Median": Arm(Random, Median, "Optuna Median"),
    "Asha": Arm(Random, Asha, _HALVING),
    "Asha, promoting": Arm(Random, lambda: Asha(max_resource=EPOCHS, promote=True), _HALVING),
    "Hyperband": Arm(Random, lambda: Hyperband(max_resource=EPOCHS), "Optuna Hyperband"),
    "Pbt": Arm(Random, lambda: Pbt(FULL_TRAININGS, max_resource=EPOCHS), _NONE),
    "Dehb": Arm(lambda: Dehb(max_resource=EPOCHS), Never, "Optuna Hyperband + TPE"),
    "Asha + Tpe": Arm(Tpe, Asha, f"{_HALVING} + TPE"),
    "Hyperband + Tpe": Arm(Tpe, lambda: Hyperband(max_resource=EPOCHS), "Optuna Hyperband + TPE"),
    "Optuna Median": Arm(None, MedianPruner),
    _HALVING: Arm(None, SuccessiveHalvingPruner),
    "Optuna Hyperband": Arm(None, lambda: HyperbandPruner(max_resource=EPOCHS)),
    f"{_HALVING} + TPE": Arm(optuna.samplers.TPESampler, SuccessiveHalvingPruner),
    "Optuna Hyperband + TPE": Arm(
        optuna.samplers.TPESampler, lambda: HyperbandPruner(max_resource=EPOCHS)
    ),
}


def run(name: str, seed: int, trainer: Trainer) -> list[float]:
    """The lowest error so far after each epoch of the budget, by the objective's own count."""
    errors = []
    (_run_optuna if name.startswith("Optuna") else _run_atune)(ARMS[name], seed, trainer, errors)
    if len(errors) < BUDGET:
        raise RuntimeError(f"{name} used {len(errors)} of {BUDGET} epochs")
    return np.minimum.accumulate(errors[:BUDGET]).tolist()


def _run_atune(arm: Arm, seed: int, trainer: Trainer, errors: list[float]) -> None:
    def objective(trial):
        settings, (done, checkpoint) = suggest(trial), trial.checkpoint or (0, None)
        for epoch in range(done + 1, (trial.fidelity or EPOCHS) + 1):
            checkpoint, error = trainer.epoch(checkpoint, settings)
            errors.append(error)
            trial.report(error, epoch, checkpoint=checkpoint)
            if trial.should_prune():
                raise atune.TrialPruned
        return error

    study = atune.create_study(seed=seed, sampler=arm.sampler(), scheduler=arm.scheduler())
    study.optimize(objective, budget=atune.Budget(fidelity=BUDGET), show_progress_bar=False)


def _run_optuna(arm: Arm, seed: int, trainer: Trainer, errors: list[float]) -> None:
    def objective(trial):
        settings, checkpoint = suggest(trial), None
        for epoch in range(1, EPOCHS + 1):
            checkpoint, error = trainer.epoch(checkpoint, settings)
            errors.append(error)
            trial.report(error, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return error

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = (arm.sampler or optuna.samplers.RandomSampler)(seed=seed)
    # Optuna's Hyperband takes a trial's bracket from the study's name.
    study = optuna.create_study(study_name=str(seed), sampler=sampler, pruner=arm.scheduler())
    ours = atune.create_study(seed=seed)
    while len(errors) < BUDGET:
        if arm.sampler is None:  # The very same random configurations, so luck cancels out.
            suggest(drawn := ours.ask())
            study.enqueue_trial(drawn.params)
            ours.tell(drawn, 0)
        study.optimize(objective, n_trials=1)
