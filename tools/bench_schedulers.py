"""Best score against resource used, for atune's schedulers and Optuna's pruners.

python -m tools.bench_schedulers --seeds 20 --plot docs/schedulers.png
"""

import json
import tempfile
import time
import warnings
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from tools.scheduling import report
from tools.scheduling.arms import ARMS, run
from tools.scheduling.training import Trainer


def _run_seed(seed: int) -> dict[str, list[float]]:
    start = time.process_time()
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        trainer = Trainer(seed, Path(folder))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Divergence.
            curves = {name: run(name, seed, trainer) for name in ARMS}
    click.echo(f"seed {seed}: {time.process_time() - start:.0f} s of CPU", err=True)
    return curves


@click.command(help=__doc__)
@click.option("--seeds", type=click.IntRange(2), default=20, show_default=True)
@click.option("--plot", type=Path, help="Draw the curves into this file.")
@click.option("--keep", type=Path, help="Keep results in this file, and run only those it lacks.")
def main(seeds: int, plot: Path | None, keep: Path | None) -> None:
    results = json.loads(keep.read_text()) if keep and keep.exists() else []
    for seed in range(len(results), seeds):
        results.append(_run_seed(seed))
        if keep:
            keep.write_text(json.dumps(results))
    curves = {name: np.array([result[name] for result in results[:seeds]]) for name in ARMS}
    click.echo(report.table(curves))
    if plot:
        report.plot(curves, plot)


if __name__ == "__main__":
    main()
