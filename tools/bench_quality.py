"""How good our samplers' results are, beside those of Optuna, Rustuna and random search.

    python -m tools.bench_quality [CONTEST ...] [--plot docs/samplers.png]

The arms of a contest are ranked on each problem and seed, by best value or by hypervolume. The
exit status is 1 if ours has a mean rank more than two standard errors behind a peer's.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from tools.quality import learning, several, single  # noqa: F401  They register their problems.
from tools.quality.cache import scores
from tools.quality.contests import CONTESTS
from tools.quality.problem import PROBLEMS
from tools.quality.standings import Standings, plot


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("contests", nargs="*", help=f"any of {', '.join(CONTESTS)}; by default all")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--tuning", action="store_true", help="use the problems meant for tuning")
    parser.add_argument("--cache", type=Path, default=Path("build/quality"), help="finished runs")
    parser.add_argument("--plot", type=Path, help="where to save the picture")
    options = parser.parse_args()
    if unknown := [name for name in options.contests if name not in CONTESTS]:
        parser.error(f"there is no contest {unknown[0]!r}")
    if options.seeds < 2:
        parser.error("a standard error needs at least two seeds")

    results = []
    for contest in map(CONTESTS.get, options.contests or CONTESTS):
        problems = [
            problem
            for problem in PROBLEMS.values()
            if problem.held_out != options.tuning and (problem.objectives > 1) == contest.several
            if problem.name not in contest.skipped
        ]
        table = [
            [scores(options.cache, arm, each, contest.trials, options.seeds) for each in problems]
            for arm in contest.arms
        ]
        results.append(Standings(contest, problems, np.array(table)))
        print(results[-1].markdown(), end="\n\n", flush=True)
    if options.plot:
        plot(results, options.plot)
    return int(any(standings.is_lost() for standings in results))


if __name__ == "__main__":
    sys.exit(main())
