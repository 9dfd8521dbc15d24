"""From scores to mean ranks, as a table and as a picture."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import rankdata

from tools.quality.contests import Arm, Contest
from tools.quality.problem import Problem

_COLOURS = {"atune": "#c1440e", "optuna": "#1f6fb2", "rustuna": "#2e8b57"}


@dataclass
class Standings:
    """`scores` is shaped (arms, problems, seeds), with our sampler first. Lower is better."""

    contest: Contest
    problems: list[Problem]
    scores: np.ndarray

    @property
    def ranks(self) -> np.ndarray:
        return rankdata(self.scores, axis=0)

    @property
    def title(self) -> str:
        objectives = "several objectives" if self.contest.several else "one objective"
        return f"{self.contest.arms[0].sampler}, {objectives}, {self.contest.trials} trials"

    def is_lost(self) -> bool:
        gaps = [mean_and_error(self.ranks[0] - other) for other in self.ranks[1:]]
        return any(gap > 2 * error for gap, error in gaps)

    def markdown(self) -> str:
        """Each cell has a mean rank, and the median best value or hypervolume."""
        medians = np.median(self.scores, axis=2) * (-1 if self.contest.several else 1)
        rows = [[self.title, *map(str, self.contest.arms)], ["---"] * (1 + len(self.scores))]
        for problem, ranks, middles in zip(
            self.problems, self.ranks.mean(axis=2).T, medians.T, strict=True
        ):
            cells = [f"{r:.2f} ({m:.4g})" for r, m in zip(ranks, middles, strict=True)]
            lost = ", lost" if ranks[0] > ranks.min() else ""
            rows.append([f"{problem.name} ({problem.kind}){lost}", *cells])
        rows.append(["all", *("{:.2f} ± {:.2f}".format(*mean_and_error(r)) for r in self.ranks)])
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def mean_and_error(values: np.ndarray) -> tuple[float, float]:
    """The mean of (problems, seeds) values, and its standard error over seeds on those problems."""
    by_seed = values.mean(axis=0)
    return by_seed.mean(), by_seed.std(ddof=1) / len(by_seed) ** 0.5


def plot(results: list[Standings], path: Path) -> None:
    """A panel for each contest: a row for each problem, and the mean of all at the foot."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 4.2 * -(-(len(results) + 1) // 3)), layout="constrained")
    panels = figure.subplots(-(-(len(results) + 1) // 3), 3, squeeze=False).ravel()
    handles = {}
    for panel, standings in zip(panels, results, strict=False):
        count, arms = len(standings.problems), standings.contest.arms
        for index, (arm, ranks) in enumerate(zip(arms, standings.ranks, strict=True)):
            label, style = _look(arm)
            rows = np.arange(count) + 0.1 * (index - 1.5)  # Ties must not hide each other.
            (handles[label],) = panel.plot(ranks.mean(axis=1), rows, linestyle="", **style)
            mean, error = mean_and_error(ranks)
            panel.errorbar(mean, count + 0.5, xerr=2 * error, capsize=4, **style)
        names = [problem.name for problem in standings.problems]
        panel.set_yticks([*range(count), count + 0.5], [*names, "all"])
        panel.set(xlim=(0.85, len(arms) + 0.15), ylim=(count + 1.3, -0.7), xlabel="mean rank")
        panel.set_xticks(range(1, len(arms) + 1))
        panel.set_title(standings.title, fontsize=11)
        panel.axhline(count - 0.25, color="0.4", linewidth=0.8)
        panel.grid(axis="y", color="0.92")
    for panel in panels[len(results) :]:
        panel.axis("off")
    seeds = results[0].scores.shape[2]
    note = f"Over {seeds} seeds. Further left is better.\nBars span two standard errors each way."
    panels[-1].legend(handles.values(), handles, loc="center", title=note, frameon=False)
    figure.savefig(path, dpi=90)


def _look(arm: Arm) -> tuple[str, dict[str, str]]:
    if arm.sampler == "Random":
        return "random search", {"color": "0.55", "marker": "x"}
    marker = {"atune": "o", "optuna": "s", "rustuna": "^"}[arm.library]
    return arm.library, {"color": _COLOURS[arm.library], "marker": marker}
