"""Real tuning: scikit-learn models on the data sets that ship with it. The seed picks the split."""

from functools import cache

import numpy as np
from sklearn import config_context, datasets
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tools.quality.problem import problem


@cache
def _split(name, seed, train, test):
    features, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-9)
    rows = np.random.default_rng(seed).permutation(len(labels))
    first, second = rows[:train], rows[train : train + test]
    return features[first], labels[first], features[second], labels[second]


def _squared_error(model, seed):
    features, labels, new_features, new_labels = _split("diabetes", seed, 150, 200)
    predicted = model.fit(features, labels).predict(new_features)
    return ((predicted - new_labels) ** 2).mean() / new_labels.var()


@problem("scikit-learn", held_out=True)
def svr_diabetes4(trial, seed):
    model = SVR(
        kernel=trial.suggest_categorical("kernel", ["rbf", "sigmoid"]),
        C=trial.suggest_float("C", 0.1, 1e4, log=True),
        gamma=trial.suggest_float("gamma", 1e-4, 10, log=True),
        epsilon=trial.suggest_float("epsilon", 0.1, 100, log=True),
        max_iter=100_000,
    )
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return (_squared_error(model, seed),)


@problem("scikit-learn", held_out=True)
def tree_diabetes5(trial, seed):
    model = DecisionTreeRegressor(
        splitter=trial.suggest_categorical("splitter", ["best", "random"]),
        max_depth=trial.suggest_int("max_depth", 1, 12),
        min_samples_leaf=trial.suggest_int("min_samples_leaf", 1, 50, log=True),
        max_features=trial.suggest_float("max_features", 0.1, 1),
        ccp_alpha=trial.suggest_float("ccp_alpha", 0.1, 1000, log=True),
        random_state=0,
    )
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return (_squared_error(model, seed),)


@problem("scikit-learn", held_out=True, reference=(1, 130))
def tree_digits_4(trial, seed):
    """A tree's error rate against its count of leaves."""
    model = DecisionTreeClassifier(
        criterion=trial.suggest_categorical("criterion", ["gini", "entropy"]),
        max_leaf_nodes=trial.suggest_int("max_leaf_nodes", 2, 128, log=True),
        min_samples_leaf=trial.suggest_int("min_samples_leaf", 1, 30, log=True),
        max_features=trial.suggest_int("max_features", 1, 24),
        random_state=0,
    )
    features, labels, new_features, new_labels = _split("digits", seed, 200, 300)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        predicted = model.fit(features, labels).predict(new_features)
    return (predicted != new_labels).mean(), model.get_n_leaves()
