"""`what_if` says what really happens when the same study runs under that scheduler."""

import json
import math
import random

import pytest

import atune
from atune import schedulers
from atune.audit import what_if
from atune.model.errors import UsageError
from atune.schedulers import Asha, Hyperband, Median, Never, Pbt
from tests.support import need_module, records, run_atune

STEPS, TRIALS = 9, 30
PLAYABLE = [
    Asha(),
    Asha(min_resource=2, reduction_factor=2),
    Asha(promote=True),
    Asha(promote=True, max_resource=STEPS),
    Hyperband(),
    Median(),
    schedulers.Auto(STEPS),
]


def loss(x, step):
    """Curves cross: the best ends start badly."""
    return x + (1 - x) * 1.5 / step**1.5 + 0.1 * math.sin(50 * x * step)


def objective(trial):
    x = trial.suggest_float("x", 0, 1)
    for step in range(trial.checkpoint.step + 1 if trial.checkpoint else 1, STEPS + 1):
        trial.report(loss(x, step), step, checkpoint=f"{trial.number}-{step}")
        if trial.should_prune():
            raise atune.TrialPruned
    return loss(x, STEPS)


def awkward(trial):
    """Some trials fail, some give up, and the best are infeasible."""
    x = trial.suggest_float("x", 0, 1)
    for step in range(trial.checkpoint.step + 1 if trial.checkpoint else 1, STEPS + 1):
        if step == 7 and trial.number % 7 == 1:
            raise ArithmeticError
        trial.report(loss(x, step), step, checkpoint=f"{step}" if step % 2 == 0 else None)
        if trial.should_prune() or (step == 5 and trial.number % 7 == 2):
            raise atune.TrialPruned
    trial.record_constraints([0.2 - x])
    return loss(x, STEPS)


def run(path, scheduler=None, function=objective, carried=(), **options):
    study = atune.create_study(storage=path, seed=3, scheduler=scheduler, **options)
    if carried:
        study.add_trials(carried)
    study.optimize(function, n_trials=TRIALS, catch=(ArithmeticError,))
    return study


def interleaved(path, scheduler):
    """Three workers that take turns by chance, and ask whether to stop at even steps alone."""
    study = atune.create_study(storage=path, seed=3, scheduler=scheduler)
    chance, held = random.Random(0), {}
    for _ in range(250):
        if (worker := chance.randrange(3)) not in held:
            trial = study.ask()
            held[worker] = trial, trial.checkpoint.step if trial.checkpoint else 0
        trial, step = held.pop(worker)
        x, step = trial.suggest_float("x", 0, 1), step + 1
        trial.report(loss(x, step), step, checkpoint=f"{trial.number}-{step}")
        if step == STEPS:
            study.tell(trial, loss(x, step))
        elif step % 2 == 0 and trial.should_prune():
            study.tell(trial, state="pruned")
        else:
            held[worker] = trial, step


def assert_same(answer, path):
    state = atune.replay(path).state.study_named(None)
    own = state.trials[state.carried :]
    assert answer.used == sum(trial.resource for trial in own)
    by_scheduler = {r["trial"] for r in records(path, "transition") if r["why"] == "scheduler"}
    assert {stop.number: (stop.state, stop.step) for stop in answer.stops} == {
        trial.number: (trial.state.value, trial.reports[-1].step)
        for trial in own
        if trial.state in ("pruned", "paused") and trial.number in by_scheduler and trial.verdict
    }
    best = [t for t in atune.replay(path).study().best_trials if max([0, *t.constraints]) == 0]
    assert {winner.number for winner in answer.winners} == {trial.number for trial in best}
    assert not answer.cuts
    assert answer.saved.least == answer.saved.most == answer.recorded - answer.used


def assert_unchanged(answer):
    assert (answer.saved.least, answer.saved.most, answer.saved_seconds) == (0, 0, 0)
    assert answer.stops
    assert not any(stop.is_new for stop in answer.stops)
    assert (answer.cuts, answer.winners) == ((), answer.recorded_winners)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full")
    for function in (objective, awkward):
        run(folder / function.__name__, function=function)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("function", [objective, awkward])
@pytest.mark.parametrize("scheduler", PLAYABLE, ids=repr)
def test_the_answer_is_what_really_happens(full, tmp_path, scheduler, function):
    run(tmp_path / "real", scheduler, function)
    answer = what_if(full / function.__name__, scheduler)
    assert_same(answer, tmp_path / "real")
    assert 0 < answer.saved_seconds < answer.recorded_seconds
    assert_unchanged(what_if(tmp_path / "real", scheduler))


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", [Asha(), Asha(promote=True), Median()], ids=repr)
def test_parallel_workers_own_scheduler_changes_nothing(tmp_path, scheduler):
    interleaved(tmp_path / "j", scheduler)
    assert_unchanged(what_if(tmp_path / "j", scheduler))


def test_reports_are_judged_in_their_recorded_order(tmp_path):
    study = atune.create_study(storage=tmp_path / "j")
    first, second = study.ask(), study.ask()
    second.report(1.0, 1)
    first.report(2.0, 1)
    assert [stop.number for stop in what_if(tmp_path / "j", Asha()).stops] == [0]


@pytest.mark.parametrize("scheduler", [Median(), Asha(promote=True)], ids=repr)
def test_carried_trials_are_seen_and_not_counted(full, tmp_path, scheduler):
    carried = atune.replay(full / "objective").study().trials[-6:]
    run(tmp_path / "full", carried=carried)
    run(tmp_path / "real", scheduler, carried=carried)
    assert_same(what_if(tmp_path / "full", scheduler), tmp_path / "real")


def test_several_objectives_give_the_front(tmp_path):
    def two(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range(1, STEPS + 1):
            trial.report([loss(x, step), -x], step)
            if trial.should_prune():
                raise atune.TrialPruned
        return loss(x, STEPS), -x

    for name, scheduler in (("full", None), ("real", Asha(metric=0))):
        run(tmp_path / name, scheduler, two, directions=["minimize"] * 2)
    assert_same(what_if(tmp_path / "full", Asha(metric=0)), tmp_path / "real")
    with pytest.raises(UsageError, match="ranks trials by one objective"):
        what_if(tmp_path / "full", Asha())


def test_a_retried_trial_keeps_its_lost_work(tmp_path):
    study = atune.create_study(storage=tmp_path / "j")
    trial = study.ask()
    for step in (1, 2, 3):
        trial.report(1.0, step, checkpoint="first" if step == 1 else None)
    atune.audit.requeue(tmp_path / "j", 0)
    atune.load_study(None, tmp_path / "j").optimize(
        lambda trial: [trial.report(1.0, step) for step in (2, 3, 4)] and 1.0, n_trials=1
    )
    same, pausing = (what_if(tmp_path / "j", each) for each in (Never(), Asha(promote=True)))
    assert (same.recorded, same.used, pausing.recorded, pausing.used) == (6, 6, 4, 4)


@pytest.mark.parametrize("recorded", [Asha(), Asha(promote=True), Median()], ids=repr)
def test_cut_curves_give_bounds_that_hold_the_truth(full, tmp_path, recorded):
    run(tmp_path / "j", recorded)
    for other in (Never(), Asha(min_resource=3), Asha(min_resource=2, promote=True)):
        answer, truth = what_if(tmp_path / "j", other), what_if(full / "objective", other)
        if not answer.cuts:
            assert answer.stops and answer.used == truth.used
            continue
        assert answer.saved_bounds.least <= answer.recorded - truth.used <= answer.saved_bounds.most
        certain = {(stop.number, stop.step) for stop in answer.stops if stop.is_certain}
        assert certain <= {(stop.number, stop.step) for stop in truth.stops}
    never = what_if(tmp_path / "j", Never())
    assert never.saved.least == never.recorded - STEPS * TRIALS
    assert never.saved.most == 0


def test_a_learning_sampler_is_named(full, tmp_path):
    run(tmp_path / "j", sampler=atune.samplers.Tpe())
    assert any("Tpe learns" in note for note in what_if(tmp_path / "j", Asha()).notes)
    assert not what_if(full / "objective", Asha()).notes


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"scheduler": Pbt(4, max_resource=STEPS)}, "is a fork of"),
        ({"seed_protocol": atune.SeedProtocol(2)}, "several seeds"),
        ({"function": lambda trial: 1.0}, "has reported a step"),
    ],
)
def test_a_study_that_cannot_be_played_is_refused(tmp_path, options, why):
    run(tmp_path / "j", **options)
    with pytest.raises(UsageError, match=why):
        what_if(tmp_path / "j", Asha())


def test_pbt_is_refused(full):
    with pytest.raises(UsageError, match="Pbt cannot be simulated"):
        what_if(full / "objective", Pbt())


@pytest.mark.parametrize("kind", ["journal", "database", "ours"])
def test_optunas_files_are_played(full, tmp_path, kind):
    need_module("optuna")
    import optuna

    path, storages = tmp_path / "theirs", optuna.storages
    storage = f"sqlite:///{path}"
    if kind == "journal":
        storage = storages.JournalStorage(storages.journal.JournalFileBackend(str(path)))
    elif kind == "ours":
        storage = atune.optuna.Storage(path)
    study = optuna.create_study(storage=storage)
    for ours in atune.replay(full / "objective").study().trials[:6]:
        trial = study.ask()
        for step in range(1, STEPS + 1):
            trial.report(loss(ours.params["x"], step), step)
        study.tell(trial, ours.value)
    at = [r["seq"] for r in records(full / "objective", "create")][6]
    answer, expected = what_if(path, Asha()), what_if(full / "objective", Asha(), at=at + 9)
    assert answer.stops
    assert answer.stops == tuple(stop for stop in expected.stops if stop.number < 6)
    assert (answer.saved_seconds is None) == (kind != "ours")
    trial = study.ask()
    trial.report(0.0, 1)
    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    assert [(cut.number, cut.step) for cut in what_if(path, Asha()).cuts] == [(6, 1)]


def test_the_command_says_where_the_winner_is_lost_and_writes_nothing(full):
    path = full / "objective"
    before, answer = {p: p.stat().st_mtime_ns for p in full.iterdir()}, what_if(path, Asha())
    [winner], [instead] = answer.recorded_winners, answer.winners
    [stop] = [stop for stop in answer.stops if stop.number == winner.number]
    text = run_atune("replay", path, "--what-if", "Asha", "--what-if", "Median").stdout
    assert f"is pruned at step {stop.step}: {stop.reason}" in text
    assert f"Instead, the best is trial {instead.number} with {instead.values[0]:.6g}" in text
    shown = json.loads(run_atune("replay", path, "--what-if", "Asha", "--json").stdout)
    assert shown["what_if"][0]["saved"]["most"] == answer.saved.most
    assert {p: p.stat().st_mtime_ns for p in full.iterdir()} == before
