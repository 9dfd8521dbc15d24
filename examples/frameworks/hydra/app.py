"""Fit a polynomial by gradient descent, and tune it with Hydra: `python app.py -m`.

The space and the sweeper's settings are in conf/config.yaml. Without `-m` it trains once.
"""

import hydra
import numpy as np

import atune
from atune.integrations.hydra import current_trial


@hydra.main(version_base="1.3", config_path="conf", config_name="config")
def main(cfg):
    x = np.linspace(-1, 1, 200)
    features, y = np.vander(x, cfg.model.degree + 1), np.sin(3 * x)
    weights, velocity = np.zeros((2, features.shape[1]))
    for epoch in range(1, cfg.epochs + 1):
        for _ in range(20):
            gradient = features[::2].T @ (features[::2] @ weights - y[::2]) / 100
            velocity = cfg.momentum * velocity - cfg.lr * gradient
            weights += velocity
        loss = np.mean((features[1::2] @ weights - y[1::2]) ** 2)
        if trial := current_trial():
            trial.report(loss, epoch)
            if trial.should_prune():
                raise atune.TrialPruned
    print(f"validation loss {loss:.5f}")
    return loss


if __name__ == "__main__":
    main()
