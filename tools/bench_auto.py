"""The CPU time that a trial takes under `samplers.Auto`, in small studies and in large ones.

python -m tools.bench_auto
"""

import argparse
import logging
import time
from typing import NamedTuple

from threadpoolctl import threadpool_limits

import atune
from atune import samplers, schedulers
from tools.quality.standings import markdown

EPOCHS, NAMES = 27, 7
STOPPING, PAUSING = (schedulers.Asha(max_resource=EPOCHS, promote=each) for each in (False, True))


class Case(NamedTuple):
    """`earlier` trials are run at random under `earlier_scheduler`, and are not timed."""

    title: str
    scheduler: object = None
    constraints: bool = False
    failures: bool = False
    earlier: int = 0
    earlier_scheduler: object = None

    def objective(self, trial):
        x = [trial.suggest_float(f"x{axis}", 0, 1) for axis in range(NAMES)]
        if self.failures and x[0] + x[1] > 1.4:
            raise MemoryError
        if self.constraints:
            trial.record_constraints([x[2] + x[3] - 1.1, x[4] * x[5] - 0.3])
        loss = sum((each - 0.6) ** 2 / (1 + axis) for axis, each in enumerate(x))
        done = trial.checkpoint.step if trial.checkpoint else 0
        for epoch in range(done + 1, EPOCHS + 1) if self.scheduler else ():
            saved = f"{trial.number}-{epoch}" if self.scheduler is PAUSING else None
            trial.report(loss + (1 + x[6]) / epoch**2, epoch, checkpoint=saved)
            if trial.should_prune():
                raise atune.TrialPruned
        return loss + (1 + x[6]) / EPOCHS**2


CASES = {
    "plain": Case("100 trials"),
    "constraints": Case("with two constraints", constraints=True),
    "curves": Case("with `schedulers.Auto`", schedulers.Auto(EPOCHS)),
    "large": Case(
        "after 20,000 trials, with both, and with failures",
        schedulers.Auto(EPOCHS),
        constraints=True,
        failures=True,
        earlier=20_000,
        earlier_scheduler=STOPPING,
    ),
    "paused": Case("beside 1,000 paused trials", PAUSING, earlier=1040, earlier_scheduler=PAUSING),
}


def prepared(case: Case) -> atune.Study:
    storage = atune.MemoryStorage()
    study = atune.create_study(storage=storage, seed=0, scheduler=case.earlier_scheduler)
    if case.earlier:
        study.optimize(case.objective, case.earlier, catch=MemoryError, show_progress_bar=False)
    return atune.load_study(storage=storage, sampler=samplers.Auto(), scheduler=case.scheduler)


def millis(case: Case, study: atune.Study, total: int) -> tuple[float, float]:
    """The CPU time of running up to `total` trials: between the objective's calls, and in them."""
    within = 0.0

    def objective(trial):
        nonlocal within
        called = time.process_time()
        try:
            return case.objective(trial)
        finally:
            within += time.process_time() - called

    start = time.process_time()
    study.optimize(objective, total, catch=MemoryError, show_progress_bar=False)
    return 1000 * (time.process_time() - start - within), 1000 * within


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    logging.getLogger("atune").setLevel(logging.ERROR)
    rows = [["study", "sampling, ms", "reporting and judging, ms", "the first trial, ms"]]
    with threadpool_limits(1):
        for case in map(CASES.__getitem__, options.only):
            study = prepared(case)
            first = sum(millis(case, study, case.earlier + 1))
            rest = millis(case, study, case.earlier + 100)
            rows.append([case.title, *(f"{each / 99:.0f}" for each in rest), f"{first:.0f}"])
    print(markdown(rows))


if __name__ == "__main__":
    main()
