"""Problems with one objective. The number in a name counts its parameters."""

from math import cos, exp, log10, pi, sin, sqrt

import numpy as np

from tools.quality.problem import box, offsets, problem, shifted

_HARTMANN_WIDTHS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_HARTMANN_CENTRES = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


@problem("smooth", held_out=True)
def hartmann6(trial, seed):
    distances = (_HARTMANN_WIDTHS * (box(trial, 6, 0, 1) - _HARTMANN_CENTRES) ** 2).sum(axis=1)
    return (3.32237 - np.array([1, 1.2, 3, 3.2]) @ np.exp(-distances),)


@problem("smooth", held_out=True)
def rosenbrock4(trial, seed):
    x = shifted(trial, seed, 4, 3) + 1
    return ((100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),)


@problem("smooth", held_out=True)
def ellipsoid8(trial, seed):
    x, normal = shifted(trial, seed, 8, 5), offsets(seed + 1000, 8)
    reflected = x - 2 * normal * (normal @ x) / (normal @ normal)
    return (np.geomspace(1, 100, 8) @ reflected**2,)


@problem("rugged", held_out=True)
def rastrigin5(trial, seed):
    x = shifted(trial, seed, 5, 5.12)
    return ((x**2 + 10 - 10 * np.cos(2 * pi * x)).sum(),)


@problem("rugged", held_out=True)
def levy8(trial, seed):
    w = 1 + shifted(trial, seed, 8, 10) / 4
    middle = ((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(pi * w[:-1] + 1) ** 2)).sum()
    return (sin(pi * w[0]) ** 2 + middle + (w[-1] - 1) ** 2 * (1 + sin(2 * pi * w[-1]) ** 2),)


@problem("mixed", held_out=True)
def network7(trial, seed):
    """A made-up training run: the best rate depends on the batch size and the optimiser."""
    shift = offsets(seed, 4)
    rate = log10(trial.suggest_float("rate", 1e-6, 1, log=True))
    batch = log10(trial.suggest_int("batch", 8, 1024, log=True))
    layers, width = trial.suggest_int("layers", 1, 8), trial.suggest_int("width", 32, 512, step=32)
    dropout = trial.suggest_float("dropout", 0, 0.8)
    optimiser = trial.suggest_categorical("optimiser", [0, 1, 2])
    activation = trial.suggest_categorical("activation", [0, 1, 2, 3])
    miss = rate - (-4 + shift[0] + 0.5 * batch + 0.6 * optimiser)
    size = log10(layers * width) - 3 - shift[1]
    penalties = 0.1 * ((optimiser + seed) % 3) + 0.05 * ((activation + seed) % 4)
    fit = size**2 + (dropout - 0.3 - 0.2 * size - 0.3 * shift[2]) ** 2 + 0.02 * abs(layers - 4)
    return (1 - exp(-(miss**2) / 2) + fit + 0.1 * (batch - 2 - shift[3]) ** 2 + penalties,)


@problem("mixed", held_out=True)
def gears4(trial, seed):
    """The gear train: four counts of teeth whose ratio should be 1 / 6.931."""
    a, b, c, d = (trial.suggest_int(name, 12, 60) for name in "abcd")
    return (abs(1 / 6.931 - a * b / (c * d)),)


@problem("conditional", held_out=True)
def branches8(trial, seed):
    shift = offsets(seed, 7)
    shared = (trial.suggest_float("shared", -1, 1) - shift[0]) ** 2
    branch = trial.suggest_categorical("branch", [0, 1, 2])
    own = [trial.suggest_float(f"b{branch}_{index}", -1, 1) for index in range(2)]
    return (
        shared + ((own - shift[1 + 2 * branch :][:2]) ** 2).sum() + 0.15 * ((branch + seed) % 3),
    )


@problem("constrained", held_out=True)
def gramacy2(trial, seed):
    x, y = box(trial, 2, 0, 1)
    return x + y, 1.5 - x - 2 * y - 0.5 * sin(2 * pi * (x * x - 2 * y)), x * x + y * y - 1.5


@problem("constrained", held_out=True)
def vessel4(trial, seed):
    """The pressure vessel, with its plates in sixteenths of an inch."""
    shell, head = (trial.suggest_int(name, 1, 40) / 16 for name in ("shell", "head"))
    radius, length = trial.suggest_float("radius", 10, 100), trial.suggest_float("length", 10, 200)
    cost = 0.6224 * shell * radius * length + 1.7781 * head * radius**2
    cost += 3.1661 * shell**2 * length + 19.84 * shell**2 * radius
    volume = pi * radius**2 * (length + 4 / 3 * radius)
    return cost, 0.0193 * radius - shell, 0.00954 * radius - head, 1 - volume / 1_296_000


@problem("smooth", held_out=False)
def sphere10(trial, seed):
    return ((shifted(trial, seed, 10, 5) ** 2).sum(),)


@problem("smooth", held_out=False)
def branin2(trial, seed):
    x, y = box(trial, 2, 0, 15) - [5, 0]
    valley = y - 5.1 / (4 * pi**2) * x**2 + 5 / pi * x - 6
    return (valley**2 + 10 * (1 - 1 / (8 * pi)) * cos(x) + 10 - 0.397887,)


@problem("smooth", held_out=False)
def zakharov5(trial, seed):
    x = shifted(trial, seed, 5, 5)
    total = 0.5 * np.arange(1, 6) @ x
    return (x @ x + total**2 + total**4,)


@problem("smooth", held_out=False)
def sparse12(trial, seed):
    """Three parameters matter, and one of them is best at its bound."""
    x = shifted(trial, seed, 12, 1)
    return (1 - exp(-4 * x[0] ** 2 - 2 * (x[1] - x[0]) ** 2) + 0.3 * x[2] + 0.003 * x[3:] @ x[3:],)


@problem("rugged", held_out=False)
def ackley5(trial, seed):
    x = shifted(trial, seed, 5, 20)
    return (20 + np.e - 20 * exp(-0.2 * sqrt(x @ x / 5)) - exp(np.cos(2 * pi * x).mean()),)


@problem("rugged", held_out=False)
def styblinski4(trial, seed):
    x = box(trial, 4, -5, 5)
    return ((x**4 - 16 * x**2 + 5 * x).sum() / 2 + 156.665,)


@problem("rugged", held_out=False)
def terraces4(trial, seed):
    """Like an error rate: flat where it is bad, in steps, and rough where it is good."""
    x = shifted(trial, seed, 4, 3)
    rough = 0.01 * sin(1e3 * x.sum())
    return (round(min(0.9, 0.1 + 0.15 * (x[0] + x[1]) ** 2 + 0.03 * x[1:] @ x[1:] + rough), 3),)


@problem("mixed", held_out=False)
def lattice8(trial, seed):
    x = shifted(trial, seed, 2, 2)
    counts = np.array([trial.suggest_int(f"n{i}", 0, top) for i, top in enumerate((3, 9, 40))])
    picks = [(trial.suggest_categorical(f"c{i}", [0, 1, 2, 3, 4]) + seed) % 5 for i in range(3)]
    misses = counts / [3, 9, 40] - 0.5 - offsets(seed + 7, 3) / 2
    return ((x[0] - 0.2 * picks[0]) ** 2 + x[1] ** 2 + 4 * misses @ misses + 0.2 * sum(picks),)


@problem("conditional", held_out=False)
def stack7(trial, seed):
    shift = offsets(seed, 5)
    depth = trial.suggest_int("depth", 1, 4)
    units = [log10(trial.suggest_int(f"units{i}", 4, 400, log=True)) for i in range(depth)]
    loss = 0.1 * abs(depth - 3) + ((units - shift[:depth] - 1.6) ** 2).mean()
    if trial.suggest_categorical("decays", [False, True]):
        return (loss + 0.1 * (log10(trial.suggest_float("decay", 1e-6, 1, log=True)) + 4) ** 2,)
    return (loss + 0.1,)


@problem("constrained", held_out=False)
def ball4(trial, seed):
    x = shifted(trial, seed, 4, 2)
    return x.sum() + 2, x @ x - 1.5, x[0] - x[1]
