import multiprocessing

import pytest

import atune
from tests.support import bowl, outcomes, records


def parameters(seed, jobs, objective=bowl):
    study = atune.create_study(seed=seed)
    study.optimize(objective, n_trials=64, n_jobs=jobs)
    return {trial.number: trial.params for trial in study.trials}


def test_a_trials_parameters_do_not_depend_on_the_workers():
    alone = parameters(7, jobs=1)
    assert list(alone) == list(range(64))
    assert len({params["x"] for params in alone.values()}) == 64
    for jobs in (4, 8, 4, 8):
        assert parameters(7, jobs) == alone


def test_the_next_seed_gives_another_study():
    xs = [{params["x"] for params in parameters(seed, jobs=1).values()} for seed in (7, 8)]
    assert not xs[0] & xs[1]


def test_adding_a_parameter_moves_no_other():
    wider = parameters(7, 1, lambda trial: trial.suggest_float("added", 0, 1) + bowl(trial))
    without = {n: {k: v for k, v in params.items() if k != "added"} for n, params in wider.items()}
    assert without == parameters(7, 1)


def work(path, start):
    start.wait(timeout=120)
    atune.create_study("s", path, seed=7).optimize(bowl, n_trials=100)


@pytest.mark.slow
def test_eight_racing_processes_equal_one_and_a_run_stopped_at_37(tmp_path):
    context = multiprocessing.get_context("spawn")
    start = context.Barrier(8)
    workers = [context.Process(target=work, args=(tmp_path / "raced", start)) for _ in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 8

    atune.create_study("s", tmp_path / "alone", seed=7).optimize(bowl, n_trials=100)
    for total in (37, 100):
        atune.create_study("s", tmp_path / "resumed", seed=7).optimize(bowl, n_trials=total)

    raced, alone, resumed = (
        outcomes(atune.replay(tmp_path / name).study()) for name in ("raced", "alone", "resumed")
    )
    assert len(raced) == 100
    assert raced == alone == resumed
    assert len(records(tmp_path / "raced", "study")) == 1
