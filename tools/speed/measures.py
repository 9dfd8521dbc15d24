"""The measurements. Each runs in a fresh process, so that none warms another's caches."""

import importlib
import itertools
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tools.speed.contenders import CONTENDERS, FLOATS, objective

SPAWN = multiprocessing.get_context("spawn")


def fresh(measure, *arguments):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(measure, *arguments).result()


def bare_rate(path, size, count):
    """Writes a second, each of `size` bytes and synced: the most that a durable tuner could do."""
    with open(path, "wb", buffering=0) as file:
        start = time.perf_counter()
        for _ in range(count):
            file.write(b"x" * size)
            os.fdatasync(file.fileno())
        return count / (time.perf_counter() - start)


def write_rate(kind, path, trials, processes):
    """Trials a second, from when all workers have the study open until the last has ended."""
    contender = kind()
    contender.create_study(path)
    ready, ends = SPAWN.Barrier(processes + 1), SPAWN.Queue()
    share = trials if contender.shares_budget else trials // processes
    workers = [
        SPAWN.Process(target=_write, args=(kind, path, share, ready, ends))
        for _ in range(processes)
    ]
    for worker in workers:
        worker.start()
    ready.wait()
    spans = [ends.get() for _ in workers]
    ready.wait()
    for worker in workers:
        worker.join()
    done = sum(
        trial.state.name in ("COMPLETE", "PRUNED") for trial in contender.load_study(path).trials
    )
    return done / (max(end for _, end in spans) - min(start for start, _ in spans))


def _write(kind, path, trials, ready, ends):
    study = (contender := kind()).load_study(path)
    ready.wait()
    start = time.monotonic()
    try:
        study.optimize(contender.objective, n_trials=trials)
    finally:
        ends.put((start, time.monotonic()))
        ready.wait()  # An interpreter that shuts down would take time from those still at work.


def isolation_seconds(path, way, library, trials):
    """The median time from one trial's end to the next one's, with that library imported."""
    import atune

    # The objective refers to the module, as it would to a script's import.
    training = partial(_with_library, importlib.import_module(library))
    if way == "a new process":
        training = partial(_in_a_new_process, library)
    ends = []
    callbacks = [lambda *_: ends.append(time.perf_counter())]
    study = atune.create_study(storage=path)
    study.optimize(training, trials, callbacks=callbacks, isolate=way == "isolate")
    return statistics.median(later - sooner for sooner, later in itertools.pairwise(ends))


def _with_library(module, trial):
    return objective(trial)


def _in_a_new_process(library, trial):
    """What is usually done with a tuner that has no isolation."""
    subprocess.run([sys.executable, "-c", f"import {library}"], check=True)
    return objective(trial)


def fill(name, path, trials):
    CONTENDERS[name]().create_study(path).optimize(objective, n_trials=trials)


def read_seconds(name, path):
    contender = CONTENDERS[name]()
    start = time.perf_counter()
    contender.read_best(path)
    return time.perf_counter() - start


def _with_a_report(trial):
    trial.report(value := objective(trial), 1)
    trial.should_prune()
    return value


def join(path, sampler, scheduler):
    """Seconds and peak bytes to import atune, open a study, read its best and run a trial."""
    start = time.perf_counter()
    import atune

    sampler, scheduler = getattr(atune.samplers, sampler)(), getattr(atune.schedulers, scheduler)()
    study = atune.load_study(storage=path, sampler=sampler, scheduler=scheduler)
    study.best_trial  # noqa: B018
    study.optimize(_with_a_report, n_trials=sum(study.counts.values()) + 1)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def command(*arguments):
    """Seconds and peak bytes of a whole process."""
    start = time.perf_counter()
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def marginal_seconds(folder, sampler, scheduler, sizes, rounds=9, batch=60):
    """For a study of each size: the median seconds of one more trial, and of one more report.

    The sizes take turns, so that a slow moment of the machine falls on all of them alike.
    """
    import atune

    reports = []

    def curve(trial):
        height = sum(trial.suggest_float(name, -5.0, 5.0) ** 2 for name in FLOATS)
        for step in (1, 2, 3):
            start = time.perf_counter()
            trial.report(height / step, step)
            stop = trial.should_prune()
            reports.append(time.perf_counter() - start)
            if stop:
                raise atune.TrialPruned
        return height / 3

    studies = {}
    for size in sizes:
        # Filled at random in memory, where nothing waits for a disk, and carried on from a file.
        filled = folder / f"marginal-{scheduler}-{size}.jsonl"
        if not filled.exists():
            memory, made = atune.MemoryStorage(), getattr(atune.schedulers, scheduler)()
            atune.create_study("bench", memory, scheduler=made).optimize(curve, n_trials=size)
            filled.write_bytes(memory.content)
        path = shutil.copy(filled, folder / f"running-{size}.jsonl")
        studies[size] = atune.load_study("bench", path, sampler=getattr(atune.samplers, sampler)())
        studies[size].optimize(curve, n_trials=size + 1)
    seconds = {size: ([], []) for size in sizes}
    for turn in range(1, rounds + 1):
        for size, study in studies.items():
            reports.clear()
            start = time.perf_counter()
            study.optimize(curve, n_trials=size + 1 + turn * batch)
            seconds[size][0].append((time.perf_counter() - start) / batch)
            seconds[size][1].append(statistics.fmean(reports))
    return {size: tuple(map(statistics.median, each)) for size, each in seconds.items()}
