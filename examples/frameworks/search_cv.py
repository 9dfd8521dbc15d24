"""Tuning a scikit-learn pipeline. Run again with the same journal, it carries on.

python examples/frameworks/search_cv.py [JOURNAL]
"""

import sys

from scipy.stats import loguniform
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

import atune
from atune.integrations.sklearn import SearchCV


def main(journal=None):
    X, y = load_breast_cancer(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    pipeline = Pipeline([("scale", StandardScaler()), ("svc", SVC())])
    space = {
        "scale": [StandardScaler(), MinMaxScaler()],
        "svc__C": loguniform(1e-2, 1e3),
        "svc__gamma": atune.FloatDistribution(1e-4, 10, log=True),
    }
    search = SearchCV(pipeline, space, n_trials=20, sampler=atune.samplers.Auto(), storage=journal)
    search.fit(X_train, y_train)
    print(f"{search.study_.counts['pruned']} trials were pruned")
    print(f"best accuracy {search.best_score_:.4f} with {search.best_params_}")
    print(f"accuracy on the test set {search.score(X_test, y_test):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
