"""Tuning LightGBM by cross-validation, with early stopping and pruning.

python examples/frameworks/lightgbm_cv.py [JOURNAL]
"""

import sys

import lightgbm
from sklearn.datasets import load_breast_cancer

import atune
from atune.integrations.lightgbm import Callback

ROUNDS = 60
X, y = load_breast_cancer(return_X_y=True)


def objective(trial):
    params = {
        "objective": "binary",
        "metric": "binary_logloss",
        "verbosity": -1,
        "max_bin": 31,
        "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.5, log=True),
        "num_leaves": trial.suggest_int("num_leaves", 2, 16, log=True),
        "feature_fraction": trial.suggest_float("feature_fraction", 0.2, 1.0),
    }
    callbacks = [Callback(trial, "binary_logloss"), lightgbm.early_stopping(10, verbose=False)]
    # The same folds in every trial, or a lucky split would pass for good parameters.
    folds = {"nfold": 3, "seed": 0}
    curves = lightgbm.cv(params, lightgbm.Dataset(X, y), ROUNDS, callbacks=callbacks, **folds)
    return min(curves["valid binary_logloss-mean"])


def main(journal=None):
    study = atune.create_study(
        "lightgbm",
        journal,
        sampler=atune.samplers.Auto(),
        scheduler=atune.schedulers.Asha(min_resource=10, max_resource=ROUNDS),
    )
    study.optimize(objective, n_trials=15)
    print(f"{study.counts['pruned']} trials were pruned")
    print(f"best log loss {study.best_value:.4f} with {study.best_params}")


if __name__ == "__main__":
    main(*sys.argv[1:])
