import math
import pickle

import numpy as np
import pytest

import atune
from tests.support import bowl, lock_in_this_process, records


@pytest.fixture(params=["memory", "file"])
def study(request, journal):
    return atune.create_study("s", journal if request.param == "file" else None)


def test_outside_optimize_each_suggest_shows_at_once(study):
    study.optimize(bowl, n_trials=3)
    trial = study.ask()
    assert (study.trials[3].state, study.trials[3].params) == ("running", {})
    x = trial.suggest_float("x", -5, 5)
    assert study.trials[3].params == trial.params == {"x": x}
    assert study.tell(trial, 2.0) == study.trials[3]
    assert study.trials[3].values == (2.0,)


def test_a_name_asked_twice_keeps_its_value(study, caplog):
    trial = study.ask()
    x = trial.suggest_float("x", 0, 1)
    assert trial.suggest_float("x", 0, 1) == x and not caplog.messages
    assert trial.suggest_float("x", 5, 6) == x
    assert "keeps that value" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suggest", "message"),
    [
        (lambda t: t.suggest_float("y", 2, 1), r"'y': low \(2.0\) is greater than high"),
        (lambda t: t.suggest_int("y", 2, 1), "greater than high"),
        (lambda t: t.suggest_float("y", 0, 1, log=True), "log range must lie above 0"),
        (lambda t: t.suggest_int("y", 0, 9, log=True), "log range must lie above 0"),
        (lambda t: t.suggest_categorical("y", []), "empty"),
        (lambda t: t.suggest_categorical("y", {"a", "b"}), "fixed order"),
        (lambda t: t.suggest_categorical("y", [object()]), "choose among names"),
        (lambda t: t.suggest_int("x", 0, 1), "'x' is float .* cannot also be int"),
        (lambda t: t.suggest_float(3, 0, 1), "must be a string"),
        (lambda t: t.set_user_attr("atune:mine", 1), "reserved"),
        (lambda t: t.set_user_attr("model", {"a": [object()]}), "JSON cannot store"),
        (lambda t: t.set_user_attr("log", "x" * 2**24), "past the limit"),
        (lambda t: t.report("high", 1), "must be a number"),
        (lambda t: t.report(1.0, -1), "at least 0"),
        (lambda t: t.report([1.0, 2.0], 1), "2 values for 1"),
    ],
)
def test_a_bad_call_names_its_cause_and_writes_nothing(journal, suggest, message):
    study = atune.create_study("s", journal)
    first = study.ask()
    first.suggest_float("x", 0, 1)
    for trial in (first, study.ask()):
        before = journal.read_bytes()
        with pytest.raises(atune.UsageError, match=message):
            suggest(trial)
        assert journal.read_bytes() == before
        assert study.tell(trial, 1.0).state == "complete"


def test_choices_keep_their_types_and_may_change_between_trials(journal):
    study = atune.create_study("s", journal)
    lists = [(1,), (1.0,), (True,), np.array([np.int64(4)]), [math.inf], ["new", "new"]]
    study.optimize(lambda t: t.suggest_categorical("c", lists[t.number]) is None, len(lists))
    trials = atune.replay(journal).study().trials
    assert [repr(t.params["c"]) for t in trials] == ["1", "1.0", "True", "4", "inf", "'new'"]
    assert [t.distributions["c"].choices for t in trials] == [tuple(each) for each in lists]


def test_a_declared_space_is_in_params_from_the_start():
    space = {"z": atune.IntDistribution(1, 9), "a": atune.CategoricalDistribution(["p", "q"])}
    study = atune.create_study(space=space)
    study.optimize(lambda trial: trial.params["z"] - trial.suggest_int("z", 1, 9), n_trials=3)
    assert [(list(t.params), t.value) for t in study.trials] == [(["a", "z"], 0.0)] * 3
    assert list(study.ask().params) == ["z", "a"]


def test_reports_keep_their_order_and_a_pruned_trial_ranks_by_its_last(study):
    trial = study.ask()
    for step, value in [(2, math.nan), (1, np.float32(0.5)), (3, -math.inf), (1, 7)]:
        trial.report(value, np.int64(step))
    pruned = study.tell(trial, state="pruned")
    assert (
        repr([tuple(r) for r in pruned.intermediates]) == "[(2, (nan,)), (3, (-inf,)), (1, (7.0,))]"
    )
    assert (pruned.values, pruned.objective_value) == (None, (7.0,))
    assert study.tell(study.ask(), state="pruned").objective_value is None
    assert study.best_trial.number == 0


def test_attributes_survive_as_json_ordered_by_key(journal):
    study = atune.create_study("s", journal)
    attrs = {"z": np.arange(2), "nan": [math.nan, -math.inf], "big": 2**80, "none": None}
    trial = study.ask()
    for key, value in attrs.items():
        study.set_user_attr(key, value)
        trial.set_user_attr(key, value)
    with pytest.raises(atune.UsageError, match="reserved"):
        study.set_user_attr("atune:source", 1)
    read = atune.replay(journal).study()
    expected = f"{{'big': {2**80}, 'nan': [nan, -inf], 'none': None, 'z': [0, 1]}}"
    assert repr(read.user_attrs) == repr(read.trials[0].user_attrs) == expected


def test_a_snapshot_cannot_change_and_can_be_pickled(study):
    trial = study.ask()
    trial.set_user_attr("tags", ["a"])
    held = study.trials[0]
    trial.suggest_float("x", 0, 1)
    study.tell(trial, 1.0)
    assert (held.state, held.params) == ("running", {})
    with pytest.raises(TypeError):
        held.user_attrs["tags"].append("b")
    with pytest.raises(TypeError):
        study.trials[0].params["x"] = 2
    assert pickle.loads(pickle.dumps(study.trials)) == study.trials


def test_a_write_to_a_trial_known_to_be_finished_is_a_conflict(study):
    trial = study.ask()
    study.tell(trial, 1.0)
    for write in (
        lambda: study.tell(trial, 2.0),
        lambda: study.tell(0, 2.0),
        lambda: trial.report(2.0, 1),
        lambda: trial.set_user_attr("a", 1),
        lambda: trial.suggest_float("x", 0, 1),
    ):
        with pytest.raises(atune.Conflict):
            write()
    with pytest.raises(atune.NotFound):
        study.tell(5, 1.0)
    assert study.trials[0].values == (1.0,)


def test_losing_a_race_raises_nothing_and_writes_no_move(journal):
    mine = atune.create_study("s", journal)
    trial = mine.ask()
    assert atune.load_study("s", journal).tell(0, 1.0).state == "complete"
    trial.report(5.0, 1)
    assert trial.should_prune()
    assert mine.tell(trial, 2.0) is None
    assert [move["to"] for move in records(journal, "transition")] == ["running", "complete"]
    assert (mine.trials[0].values, mine.trials[0].intermediates) == ((1.0,), ())
    assert records(journal, "late")[0]["values"] == [2.0]


def test_a_trial_can_be_told_as_failed_with_its_error(study):
    assert study.tell(study.ask(), error=MemoryError("8 GB")).error == "MemoryError: 8 GB"
    assert study.tell(study.ask(), math.nan).state == "failed"


def test_a_trial_of_another_study_is_refused(study):
    study.ask()
    with pytest.raises(atune.UsageError, match="another study"):
        study.tell(atune.create_study().ask(), 1.0)


def test_only_a_storage_with_workers_stamps_them(journal):
    atune.create_study("s", journal).enqueue_trial({})
    creator = atune.replay(journal).study().trials[0].worker
    claimant = atune.load_study("s", journal)
    claimant.optimize(bowl, n_trials=1)
    assert None not in (creator, claimant.trials[0].worker)
    assert creator != claimant.trials[0].worker
    memory = atune.create_study()
    assert memory.tell(memory.ask(), 0).worker is None


def test_an_enqueued_trial_is_numbered_waits_and_uses_exactly_its_values(study, caplog):
    study.optimize(bowl, n_trials=2)
    assert study.enqueue_trial({"x": 99, "kind": "c", "unused": 1}, {"who": "baseline"}) == 2
    assert (study.trials[2].state, study.trials[2].params) == ("waiting", {})
    study.optimize(bowl, n_trials=4)
    trial = study.trials[2]
    assert (repr(trial.params["x"]), trial.params["kind"]) == ("99.0", "c")
    assert (sorted(trial.params), trial.user_attrs) == (
        ["kind", "layers", "x"],
        {"who": "baseline"},
    )
    assert sum("lies outside" in line for line in caplog.messages) == 2


def test_skip_if_exists_adds_a_baseline_once(study):
    assert [study.enqueue_trial({"x": 1.0}, skip_if_exists=True) for _ in range(2)] == [0, 0]
    study.optimize(bowl, n_trials=2)
    assert study.enqueue_trial({"x": 1.0}, skip_if_exists=True) == 0
    assert study.enqueue_trial({"x": 2.0}, skip_if_exists=True) == 2


def test_a_handles_budget_binds_ask_and_enqueue():
    study = atune.create_study(budget=atune.Budget(trials=1))
    study.ask()
    for call in (study.ask, lambda: study.enqueue_trial({})):
        with pytest.raises(atune.BudgetExhausted):
            call()
    assert len(study.trials) == 1


def test_a_result_that_comes_second_is_answered_with_none(journal):
    owner, other = (atune.create_study(storage=journal) for _ in range(2))
    trial = owner.ask()
    other.tell(trial.number, 1.0)
    assert owner.tell(trial, 2.0) is None and trial.should_prune()


@pytest.mark.parametrize(
    "acknowledge",
    [
        lambda study, trial: study.ask(),
        lambda study, trial: study.tell(trial, 1.0),
        lambda study, trial: study.enqueue_trial({"x": 1}),
        lambda study, trial: study.set_user_attr("a", 1),
        lambda study, trial: trial.report(1.0, 1, checkpoint="saved"),
    ],
    ids=["ask", "tell", "enqueue", "attribute", "checkpoint"],
)
def test_what_a_call_acknowledges_is_synced_before_it_returns(journal, monkeypatch, acknowledge):
    lock_in_this_process(monkeypatch)
    study, synced = atune.create_study(storage=journal), []
    trial = study.ask()
    monkeypatch.setattr("atune.storage.files.sync", synced.append)
    acknowledge(study, trial)
    assert len(synced) == 1


@pytest.mark.parametrize("isolate", [False, True])
def test_the_message_of_a_pruning_is_in_the_history(journal, monkeypatch, isolate):
    monkeypatch.setenv("API_TOKEN", "swordfish")

    def objective(trial):
        raise atune.TrialPruned("too slow for swordfish")

    atune.create_study(storage=journal).optimize(objective, 1, isolate=isolate)
    told = atune.audit.history(journal, 0)
    assert told.events[-1].text == "running -> pruned (objective): too slow for [hidden]"
    assert told.trial.error is None
