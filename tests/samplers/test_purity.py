"""A decision depends on the settings, the seed, the trial's number and the view, and no more."""

import multiprocessing
import pickle
import subprocess
import sys
from functools import partial

import pytest

import atune
from atune.journal.view import StudyView
from tests.samplers.cases import (
    SAMPLERS,
    SEVERAL,
    assert_all_differ,
    derive_again,
    eventful,
    proposed,
    requeue,
    set_aside,
    study_of,
    view_of,
)
from tests.support import ROOT, outcomes

CASES = [(name, 1) for name in SAMPLERS] + [(name, 2) for name in SEVERAL]
every_case = pytest.mark.parametrize(("name", "objectives"), CASES)
every_sampler = pytest.mark.parametrize("name", SAMPLERS)

REOPEN = """
import sys, functools, atune
from tests.samplers.cases import eventful
for path in sys.argv[2:]:
    study = atune.load_study(storage=path)
    objective = functools.partial(eventful, objectives=len(study.directions))
    study.optimize(objective, n_trials=int(sys.argv[1]))
"""


@pytest.fixture(scope="module")
def reopened(tmp_path_factory):
    """A journal for each case, whose every seven trials were run by a new process."""
    folder = tmp_path_factory.mktemp("reopened")
    paths = {case: folder / f"{case[0]}-{case[1]}.jsonl" for case in CASES}
    for (name, objectives), path in paths.items():
        study_of(name, path, objectives, seed=5)
    for total in ("7", "14", "21", "28"):
        subprocess.run([sys.executable, "-c", REOPEN, total, *paths.values()], cwd=ROOT, check=True)
    return paths


@pytest.mark.slow
@every_case
def test_a_study_reopened_every_seven_trials_equals_the_unbroken_one(reopened, name, objectives):
    unbroken = study_of(name, objectives=objectives, seed=5)
    unbroken.optimize(partial(eventful, objectives=objectives), n_trials=28)
    assert repr(outcomes(atune.replay(reopened[name, objectives]).study())) == repr(
        outcomes(unbroken)
    )
    by_chance = atune.create_study(seed=5, directions=unbroken.directions)
    by_chance.optimize(partial(eventful, objectives=objectives), n_trials=28)
    assert unbroken.trials[-1].params != by_chance.trials[-1].params


def work_in_step(paths, barrier):
    """Four trials are always running at once, and they end in whatever order the race gives."""
    for path in paths:
        study = atune.load_study(storage=path)

        def objective(trial, objectives=len(study.directions)):  # noqa: B008
            barrier.wait(timeout=600)
            return eventful(trial, objectives)

        study.optimize(objective, n_trials=24)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder, context = tmp_path_factory.mktemp("shared"), multiprocessing.get_context("spawn")
    paths = {case: folder / f"{case[0]}-{case[1]}.jsonl" for case in CASES}
    for (name, objectives), path in paths.items():
        study_of(name, path, objectives).enqueue_trial({"x": 9.0})
    arguments = list(paths.values()), context.Barrier(4)
    workers = [context.Process(target=work_in_step, args=arguments) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0] * 4
    return paths


@pytest.mark.slow
@every_case
def test_every_decision_of_four_processes_follows_from_the_journal(shared, name, objectives):
    trials = atune.replay(shared[name, objectives]).study().trials
    assert len({trial.worker for trial in trials}) == 4
    assert derive_again(shared[name, objectives]) > len(trials) == 24
    assert_all_differ(atune.replay(shared[name, objectives]).study())


@pytest.mark.slow
@every_case
def test_a_warm_sampler_and_a_fresh_one_agree_at_every_position(journal, name, objectives):
    study, objective = study_of(name, journal, objectives), partial(eventful, objectives=objectives)
    study.optimize(objective, n_trials=6)
    set_aside(study, 1)
    study.enqueue_trial({"x": -7.0, "kind": "gone"})
    study.optimize(objective, n_trials=8)
    slow, released = study.ask(), study.ask()
    requeue(study, released)
    study.optimize(objective, n_trials=15)
    set_aside(study, 14)
    study.tell(slow, objective(slow))
    study.optimize(objective, n_trials=19)

    with study.folded() as (_, folded):
        seqs = sorted({*folded.finished_seqs, *(seq for seq, _ in folded.set_aside)})
    # The warm sampler has seen the future of each position, and the fresh one's journal has none.
    for seq in [*seqs[::2], *seqs[1::2][::-1]]:
        state = atune.replay(journal, at=seq).state
        then = StudyView(state, state.study_named(None))
        warm = proposed(study.sampler, view_of(study, then.seq), 99)
        assert repr(warm) == repr(proposed(SAMPLERS[name](), then, 99)), seq


@pytest.mark.slow
@every_sampler
def test_a_name_has_the_same_value_ahead_and_on_demand(name):
    study = study_of(name)
    study.optimize(eventful, n_trials=15)
    view = view_of(study)
    space = {**view.known_space, "unseen": atune.FloatDistribution(0, 1)}
    ahead = proposed(study.sampler, view, 15, space).params
    assert len(ahead) == 6
    for key, distribution in space.items():
        alone = proposed(SAMPLERS[name](), view, 15, {key: distribution}, first=False)
        assert alone.params == {key: ahead[key]}


@pytest.mark.slow
@every_sampler
def test_one_sampler_object_keeps_two_studies_apart(name):
    sampler = SAMPLERS[name]()
    first, second = (atune.create_study(seed=seed, sampler=sampler) for seed in (1, 2))
    for total in range(2, 14, 2):
        first.optimize(eventful, n_trials=total)
        second.optimize(eventful, n_trials=total)
    alone = study_of(name, seed=2)
    alone.optimize(eventful, n_trials=12)
    assert outcomes(second) == outcomes(alone) != outcomes(first)
    assert pickle.dumps(sampler) == pickle.dumps(SAMPLERS[name]())


@every_sampler
def test_maximising_a_value_is_minimising_its_negative(name):
    def objective(trial, sign):
        return sign * (trial.suggest_float("x", -5, 5) - trial.suggest_int("n", 0, 4)) ** 2

    down = atune.create_study(sampler=SAMPLERS[name]())
    up = atune.create_study(sampler=SAMPLERS[name](), direction="maximize")
    down.optimize(partial(objective, sign=1), n_trials=12)
    up.optimize(partial(objective, sign=-1), n_trials=12)
    assert [trial.params for trial in up.trials] == [trial.params for trial in down.trials]


def test_tpe_needs_neither_scipy_nor_cmaes():
    program = """
import sys, atune
study = atune.create_study(sampler=atune.samplers.Tpe())
study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=12)
assert not {"scipy", "cmaes"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
