import pytest

import atune
from tests.audit.journals import cli, cli_json
from tests.support import bowl, records


@pytest.fixture
def study(journal):
    study = atune.create_study("s", journal, sampler=atune.samplers.Tpe())
    study.optimize(bowl, 4)
    before = journal.read_bytes()
    yield study
    assert journal.read_bytes().startswith(before)
    assert isinstance(atune.load_study(storage=journal).sampler, atune.samplers.Tpe)


def test_an_enqueued_trial_runs_with_its_values_and_is_added_once(journal, study):
    command = ["enqueue", journal, "x=.5", "layers=3", "kind=None", "--skip-if-exists"]
    assert cli_json(*command)["line"] == records(journal)[-1]["seq"]
    size = journal.stat().st_size
    assert "has these values already" in cli(*command).stdout
    assert journal.stat().st_size == size
    study.optimize(bowl, 5)
    assert study.trials[4].params == {"x": 0.5, "layers": 3, "kind": None}
    assert "parameter layer" in cli("enqueue", journal, "layer=3", "kind=a").stderr


def test_a_cancelled_trial_fails_and_its_late_result_is_refused(journal, study):
    running, waiting = study.ask(), study.enqueue_trial({"x": 1})
    for number in (running.number, waiting):
        cli("cancel", journal, number, "--reason", "wrong data")
    assert study.tell(running, -1.0) is None
    assert [(t.state, t.error) for t in study.trials[4:]] == [
        ("failed", "cancelled: wrong data")
    ] * 2


def test_requeue_keeps_a_running_trials_number_and_copies_a_finished_one(journal, study):
    bowl(stuck := study.ask())
    assert cli_json("requeue", journal, 4)["number"] == 4
    assert cli_json("requeue", journal, 1)["number"] == 5
    study.optimize(bowl, 6)
    assert [trial.params for trial in study.trials[4:]] == [stuck.params, study.trials[1].params]
    assert study.counts["complete"] == 6
    assert atune.audit.history(journal, 5).origin == "rerun of trial 1"
    assert atune.audit.audit(journal, rederive=True).sound


def test_a_false_winner_keeps_its_history_and_loses_its_rank(journal, study):
    best = study.best_trial
    cli("set-aside", journal, best.number, "--reason", "the test set had leaked")
    assert study.best_trial.number != best.number
    assert study.trials[best.number] == best
    assert "set aside: the test set had leaked" in cli("history", journal, best.number).stdout
    study.optimize(bowl, 5)
    assert best.number not in atune.audit.history(journal, 4).knowledge.finished


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cancel", 0], "complete already"),
        (["cancel", 99], "no trial 99"),
        (["requeue", 4], "is waiting"),
        (["set-aside", 4, "--reason", "x"], "only a finished one"),
        (["set-aside", 0, "--reason", " "], "needs a reason"),
        (["enqueue", "x=big"], "not a number"),
        (["enqueue", "x"], "NAME=VALUE"),
        (["enqueue", "x=1", "x=2"], "twice"),
        (["enqueue", "x=1", "--study", "other"], "no study 'other'"),
    ],
)
def test_a_wrong_call_writes_nothing(journal, study, arguments, message):
    study.enqueue_trial({"x": 1})
    before = journal.read_bytes()
    assert message in cli(arguments[0], journal, *arguments[1:], status=2).stderr
    assert journal.read_bytes() == before


def test_a_mistyped_path_makes_no_file(journal):
    assert "no such file" in cli("enqueue", journal, "x=1", status=2).stderr
    assert not journal.exists()
