"""Tuning XGBoost on a validation set, with early stopping and pruning.

python examples/frameworks/xgboost_train.py [JOURNAL]
"""

import sys

import xgboost
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import atune
from atune.integrations.xgboost import Callback

ROUNDS = 60
X, y = load_breast_cancer(return_X_y=True)
X_train, X_valid, y_train, y_valid = train_test_split(X, y, random_state=0)
train, valid = xgboost.DMatrix(X_train, y_train), xgboost.DMatrix(X_valid, y_valid)


def objective(trial):
    params = {
        "objective": "binary:logistic",
        "eval_metric": "logloss",
        "seed": trial.seed,
        "eta": trial.suggest_float("eta", 0.01, 0.5, log=True),
        "max_depth": trial.suggest_int("max_depth", 1, 6),
        "subsample": trial.suggest_float("subsample", 0.4, 1.0),
    }
    booster = xgboost.train(
        params,
        train,
        ROUNDS,
        evals=[(valid, "valid")],
        early_stopping_rounds=10,
        verbose_eval=False,
        callbacks=[Callback(trial, "logloss")],
    )
    return booster.best_score


def main(journal=None):
    study = atune.create_study(
        "xgboost",
        journal,
        sampler=atune.samplers.Auto(),
        scheduler=atune.schedulers.Asha(min_resource=10, max_resource=ROUNDS),
    )
    study.optimize(objective, n_trials=15)
    print(f"{study.counts['pruned']} trials were pruned")
    print(f"best log loss {study.best_value:.4f} with {study.best_params}")


if __name__ == "__main__":
    main(*sys.argv[1:])
