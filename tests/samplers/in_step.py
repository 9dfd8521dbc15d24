"""Four processes on one journal, with four trials always running at once."""

import multiprocessing

import atune

FAR = atune.open(0, 1, limit=(None, 6))


def far_off(trial):
    """Here, and not in a test module, so that the workers have little to import."""
    return (trial.suggest("x", FAR) - 2.5) ** 2


def run_in_step(path, objective, trials):
    context = multiprocessing.get_context("spawn")
    arguments = path, objective, trials, context.Barrier(4)
    workers = [context.Process(target=_work, args=arguments) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4


def _work(path, objective, trials, barrier):
    def in_step(trial):
        barrier.wait(timeout=600)
        return objective(trial)

    atune.load_study(storage=path).optimize(in_step, n_trials=trials)
