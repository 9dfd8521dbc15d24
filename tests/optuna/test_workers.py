"""Optuna's own code on our storage: its algorithms, its processes and its dashboard."""

import json
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import urllib.request
from wsgiref.simple_server import make_server

import optuna
import optuna_dashboard
import pytest
from optuna import pruners, samplers
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import TrialState

import atune
from atune.optuna import Storage
from atune.storage.file import FileConnection
from atune.study.failover import fail_over
from tests.optuna.comparing import by_atune, by_optuna, objective, run_optuna
from tests.support import bowl, records, run_atune

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def in_children(*works):
    children = [multiprocessing.get_context("fork").Process(target=work) for work in works]
    for child in children:
        child.start()
    for child in children:
        child.join()
    return [child.exitcode for child in children]


def curve(trial):
    x, n = trial.suggest_float("x", -5, 5), trial.suggest_int("n", 1, 4)
    for step in range(1, 4):
        trial.report(x * x + n / step, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return x * x + n


ALGORITHMS = {
    "tpe": lambda: (samplers.TPESampler(seed=1, n_startup_trials=3), pruners.MedianPruner(2)),
    "cmaes": lambda: (samplers.CmaEsSampler(seed=1, popsize=4), pruners.SuccessiveHalvingPruner()),
    "nsga2": lambda: (samplers.NSGAIISampler(seed=1, population_size=3), pruners.NopPruner()),
    "qmc": lambda: (samplers.QMCSampler(seed=1), pruners.HyperbandPruner(1, 3)),
}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_decides_as_on_optunas_own_storage(name, journal):
    found = []
    for storage in (None, Storage(journal)):
        sampler, pruner = ALGORITHMS[name]()
        study = optuna.create_study(study_name="s", storage=storage, sampler=sampler, pruner=pruner)
        study.optimize(curve, n_trials=14)
        found.append(([(t.state, t.params, t.values) for t in study.trials], study.best_value))
    assert found[0] == found[1]


@pytest.mark.slow
def test_forked_workers_share_a_study_and_each_queued_trial_runs_once(journal):
    storage = Storage(journal)
    study = optuna.create_study(study_name="s", storage=storage)
    for x in range(6):
        study.enqueue_trial({"x": x})
    study.optimize(curve, n_trials=1)

    def work(name):
        sampler, pruner = ALGORITHMS[name]()
        own = pickle.loads(pickle.dumps(storage)) if name == "tpe" else storage
        joined = optuna.load_study(study_name="s", storage=own, sampler=sampler, pruner=pruner)
        joined.optimize(curve, n_trials=8, n_jobs=2 if name == "tpe" else 1)

    assert in_children(*(lambda name=name: work(name) for name in ALGORITHMS)) == [0] * 4
    assert [trial.state.is_finished() for trial in study.trials] == [True] * 33
    assert [trial.params["x"] for trial in study.trials[:6]] == list(range(6))
    assert sum(move["to"] == "running" for move in records(journal, "transition")) == 33
    assert len({worker["pid"] for worker in records(journal, "worker")}) == 5
    assert by_atune(journal) == by_optuna(storage)
    for command in (["verify", journal], ["history", journal, 7], ["audit", journal, "--rederive"]):
        done = run_atune(*command)
        assert done.returncode == 0, done.stdout + done.stderr
    assert not list(journal.parent.glob(".*.pulse"))


def dying(how):
    def die(trial):
        trial.suggest_float("x", -5, 5)
        how()

    return die


KILLED = dying(lambda: os.kill(os.getpid(), signal.SIGKILL))


@pytest.mark.parametrize("end", [KILLED, dying(sys.exit)], ids=["killed", "exits in mid-trial"])
def test_a_dead_workers_trial_is_run_again_with_its_values(journal, end):
    study = optuna.create_study(storage=Storage(journal))
    in_children(lambda: study.optimize(end, n_trials=1))
    (left,) = study.trials
    assert left.state == TrialState.RUNNING
    study.optimize(lambda trial: trial.suggest_float("x", -5, 5), n_trials=1)
    assert [(t.state, t.value) for t in study.trials] == [(TrialState.COMPLETE, left.params["x"])]
    assert atune.replay(journal).study().trials[0].retries == 1


@pytest.mark.parametrize(
    ("failover", "states", "same_values"),
    [
        (atune.Replace(), ["FAIL", "COMPLETE"], True),
        (atune.Requeue(max_retries=0), ["FAIL", "COMPLETE"], False),
        (None, ["RUNNING", "COMPLETE"], False),
    ],
)
def test_the_failover_policy_is_followed(journal, failover, states, same_values):
    study = optuna.create_study(storage=Storage(journal, failover))
    study.enqueue_trial({"x": 1.25})
    in_children(lambda: study.optimize(KILLED, n_trials=1))
    study.optimize(lambda trial: trial.suggest_float("x", -5, 5), n_trials=1)
    assert [trial.state.name for trial in study.trials] == states
    assert (study.trials[1].value == 1.25) == same_values


def test_an_asked_trial_outlives_a_process_that_ends_on_purpose(journal):
    study = optuna.create_study(storage=Storage(journal))
    assert in_children(study.ask) == [0]
    study.optimize(curve, n_trials=1)
    assert study.tell(0, 2.0).state == TrialState.COMPLETE
    assert not records(journal, "retry")


def test_a_worker_that_was_taken_for_dead_can_change_nothing(journal):
    slow = optuna.create_study(study_name="s", storage=Storage(journal))
    trial = slow.ask()
    judge = atune.load_study(storage=journal)._session.worker
    judge.commit(lambda draft, study: fail_over(draft, study, 0, "silent", atune.Requeue(), None))
    other = optuna.load_study(study_name="s", storage=Storage(journal))
    again = other.ask()
    for write in (lambda: trial.report(1.0, 0), lambda: slow.tell(trial, 1.0)):
        with pytest.raises(UpdateFinishedTrialError, match="no longer this worker's"):
            write()
    other.tell(again, 2.0)
    assert [(t.value, t.intermediate_values) for t in slow.trials] == [(2.0, {})]
    assert [late["values"] for late in records(journal, "late")] == [[1.0]]


def test_unchanged_trials_are_not_converted_again(journal):
    storage = Storage(journal)
    study = run_optuna(storage)
    trial = study.ask()
    before = study.get_trials(deepcopy=False)
    Storage(journal).set_trial_user_attr(trial._trial_id, "by", "another")
    after = study.get_trials(deepcopy=False)
    assert [a is b for a, b in zip(before, after, strict=True)] == [True] * 6 + [False]
    assert (before[6].user_attrs, after[6].user_attrs) == ({}, {"by": "another"})
    study.tell(trial, 0.0)


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_what_optuna_users_store_comes_back_as_from_optunas_journal(journal):
    def shapes(trial):
        trial.set_user_attr("by layer", {1: (2, 3)})
        return float(sum(trial.suggest_categorical("shape", [[8], [64, 64]])))

    sampler = samplers.TPESampler(seed=0, n_startup_trials=2)
    study = optuna.create_study(storage=Storage(journal), sampler=sampler)
    study.optimize(shapes, n_trials=6)
    assert study.best_params == {"shape": [8]}
    attrs = study.best_trial.user_attrs
    attrs["by layer"]["1"].append(4)
    assert (attrs, study.best_trial.system_attrs) == ({"by layer": {"1": [2, 3, 4]}}, {})


def test_optuna_and_atune_work_on_one_study(journal):
    ours = atune.create_study("s", journal, metric_names=["loss"], sampler=atune.samplers.Tpe())
    ours.optimize(lambda trial: trial.record_constraints([-1.0]) or bowl(trial), n_trials=3)
    ours.enqueue_trial({"x": 2.0})
    theirs = optuna.load_study(study_name="s", storage=Storage(journal))
    assert (theirs.best_params, theirs.metric_names) == (ours.best_params, ["loss"])
    assert theirs.trials[0].constraints == {"0": -1.0}
    theirs.optimize(lambda trial: trial.suggest_float("x", -5, 5), n_trials=1)
    assert ours.trials[3].values == (2.0,)
    assert isinstance(atune.load_study(storage=journal).sampler, atune.samplers.Tpe)


def test_the_dashboard_shows_a_live_study_and_can_write_to_it(journal):
    study = run_optuna(Storage(journal))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with make_server("127.0.0.1", 0, optuna_dashboard.wsgi(Storage(journal))) as server:
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()

        def call(path, body=None):
            url = f"http://127.0.0.1:{server.server_port}/api/{path}"
            data = body and json.dumps(body).encode()
            request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
            with opener.open(request, timeout=120) as response:
                return json.loads(response.read() or "null")

        try:
            assert [s["study_name"] for s in call("studies")["study_summaries"]] == ["tuning"]
            study.optimize(objective, n_trials=1)
            trial = study.ask()
            call(f"trials/{trial._trial_id}/tell", {"state": "Complete", "values": [-1.0]})
            shown = call("studies/0")
        finally:
            server.shutdown()
            thread.join()
    assert [t["state"] for t in shown["trials"]] == [t.state.name.title() for t in study.trials]
    assert [t["number"] for t in shown["best_trials"]] == [7] == [study.best_trial.number]


def test_a_trial_costs_one_sync_which_comes_with_its_result(journal, monkeypatch):
    study = optuna.create_study(storage=Storage(journal))
    synced, write = [], FileConnection.write

    def watched(connection, offset, data, sync):
        write(connection, offset, data, sync)
        synced.extend([records(journal)[-1].get("to")] * sync)

    monkeypatch.setattr(FileConnection, "write", watched)
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)
    assert synced == ["complete"] * 3
