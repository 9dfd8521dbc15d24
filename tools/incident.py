"""Stage the incident of docs/incident.md: python tools/incident.py JOURNAL"""

import math
import multiprocessing
import os
import signal
import sys

import atune

EPOCHS, TRIALS = 5, 40


def objective(trial: atune.Trial) -> float:
    rate = trial.suggest_float("rate", 1e-5, 1e-1, log=True)
    dropout = trial.suggest_float("dropout", 0.0, 0.6)
    if trial.number == 11:
        raise MemoryError("out of memory on the GPU")
    done = trial.checkpoint.step if trial.checkpoint else 0
    total = 0.0  # The bug: this sum is not in the checkpoint.
    for epoch in range(done + 1, EPOCHS + 1):
        loss = 1 / epoch + 0.01 * (math.log10(rate) + 3) ** 2 + 0.1 * (dropout - 0.2) ** 2
        total += loss
        trial.report(loss, epoch, checkpoint=f"epoch-{epoch}")
        if (trial.number, epoch) == (23, 4):
            os.kill(os.getpid(), signal.SIGKILL)  # As Slurm does when a job's time is up.
    return total / EPOCHS


def work(path: str) -> None:
    study = atune.create_study("model", path, sampler=atune.samplers.Tpe(), metric_names=["loss"])
    study.optimize(objective, n_trials=TRIALS, show_progress_bar=False)


if __name__ == "__main__":
    workers = [multiprocessing.Process(target=work, args=sys.argv[1:2]) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    # The others may have left before the kill. Then the resubmitted job finds the dead worker.
    if atune.replay(sys.argv[1]).study().counts["running"]:
        work(sys.argv[1])
