"""The table and the plot. `curves` holds, for each arm, one row of lowest errors for each seed."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tools.scheduling.arms import ARMS, BUDGET
from tools.scheduling.training import EPOCHS

_MARKS = (BUDGET // 4, BUDGET // 2, BUDGET)
_PANELS = {
    "Stopping and promoting, on the same random configurations": {
        "no scheduler": "0.45",
        "Median": "C2",
        "Optuna Median": "C2",
        "Asha": "C0",
        "Asha, promoting": "C9",
        "Optuna SuccessiveHalving": "C0",
        "Hyperband": "C1",
        "Optuna Hyperband": "C1",
    },
    "Methods that learn from their results": {
        "no scheduler": "0.45",
        "Pbt": "C4",
        "Dehb": "C3",
        "Asha + Tpe": "C0",
        "Optuna SuccessiveHalving + TPE": "C0",
        "Hyperband + Tpe": "C1",
        "Optuna Hyperband + TPE": "C1",
    },
}


def _mean_and_error(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return rows.mean(axis=0), rows.std(axis=0, ddof=1) / np.sqrt(len(rows))


def table(curves: dict[str, np.ndarray]) -> str:
    """An arm is level with its peer unless they end more than two standard errors apart."""
    head = ["arm", *(f"{mark} epochs" for mark in _MARKS), "peer", "difference at the end"]
    rows = [head, ["---"] * len(head)]
    for name, arm in ARMS.items():
        mean, error = _mean_and_error(curves[name])
        cells = [f"{mean[mark - 1]:.2f} ± {error[mark - 1]:.2f}" for mark in _MARKS]
        difference = ""
        if arm.peer:
            gap, spread = _mean_and_error((curves[name] - curves[arm.peer])[:, -1])
            verdict = "level" if abs(gap) <= 2 * spread else "ahead" if gap < 0 else "behind"
            difference = f"{gap:+.2f} ± {spread:.2f}, {verdict}"
        rows.append([name, *cells, arm.peer or "", difference])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(curves: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    epochs = np.arange(1, BUDGET + 1)
    for axes, (title, colours) in zip(
        figure.subplots(1, 2, sharey=True), _PANELS.items(), strict=True
    ):
        for name, colour in colours.items():
            mean, error = _mean_and_error(curves[name])
            theirs = name.startswith("Optuna")
            axes.plot(epochs, mean, color=colour, linestyle="--" if theirs else "-", label=name)
            axes.fill_between(epochs, mean - error, mean + error, color=colour, alpha=0.08, lw=0)
        lowest = min(rows[:, -1].mean() for rows in curves.values())
        axes.set(xlim=(EPOCHS, BUDGET), ylim=(0.9 * lowest, 2.5 * lowest))
        axes.set_title(title, fontsize=11)
        axes.set_xlabel("epochs trained, over all trials")
        axes.grid(alpha=0.25)
        axes.legend(fontsize=9)
    seeds = len(curves["Asha"])
    figure.axes[0].set_ylabel(f"lowest validation error, % (mean of {seeds} seeds ± 1 s.e.)")
    figure.savefig(path, dpi=100)
