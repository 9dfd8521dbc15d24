import os
import pickle
from dataclasses import dataclass

import pytest

import atune
from tests.support import bowl, records


@dataclass
class Middle:
    shift: float = 0.0

    def sample(self, request):
        return {name: (d.low + d.high) / 2 + self.shift for name, d in request.space.items()}


def test_defaults_are_one_minimised_objective_seed_zero_and_random_search():
    study = atune.create_study()
    assert (study.directions, study.seed, study.metric_names) == (["minimize"], 0, None)
    assert (study.config.resource_unit, study.config.seed_protocol.width) == ("steps", 1)
    assert study.sampler == atune.samplers.Random()
    assert study.scheduler == atune.schedulers.Never()


def test_reopening_takes_what_is_stored_and_writes_nothing(journal):
    space = {"b": atune.IntDistribution(1, 3), "a": atune.FloatDistribution(0, 1)}
    first = atune.create_study(
        "s", journal, seed=7, direction="maximize", space=space, metric_names=["score"]
    )
    before = journal.read_bytes()
    for again in (atune.create_study(storage=journal), atune.load_study("s", journal)):
        assert again.config == first.config
        assert list(again.config.space) == ["b", "a"]
    assert journal.read_bytes() == before


@pytest.mark.parametrize(
    ("argument", "stored", "given"),
    [
        ({"seed": 8}, "7", "8"),
        ({"direction": "minimize"}, "maximize", "minimize"),
        ({"directions": ["maximize", "minimize"]}, "maximize", "minimize"),
        ({"space": {"x": atune.FloatDistribution(0, 2)}}, "high=1.0", "high=2.0"),
        ({"metric_names": ["loss"]}, "score", "loss"),
        ({"seed_protocol": atune.SeedProtocol(3)}, "width=1", "width=3"),
    ],
)
def test_another_configuration_is_an_error_that_shows_both(journal, argument, stored, given):
    space = {"x": atune.FloatDistribution(0, 1)}
    atune.create_study(
        "s", journal, seed=7, direction="maximize", space=space, metric_names=["score"]
    )
    before = journal.read_bytes()
    with pytest.raises(atune.ConfigMismatch, match=f"{stored}.*{given}"):
        atune.create_study("s", journal, **argument)
    assert journal.read_bytes() == before


def test_another_sampler_is_allowed_and_recorded_with_its_settings(journal):
    atune.create_study("s", journal)
    atune.create_study("s", journal, sampler=Middle(0.25))
    assert records(journal, "worker")[-1]["sampler"] == {
        "name": "Middle",
        "custom": True,
        "settings": {"shift": 0.25},
    }


def test_a_users_sampler_is_never_loaded_or_silently_replaced(journal):
    atune.create_study("s", journal, sampler=Middle())
    study = atune.load_study("s", journal)
    study.enqueue_trial({"x": 1.0})
    with pytest.raises(atune.UsageError, match="'Middle'.*sampler="):
        study.optimize(bowl, n_trials=2)
    assert [trial.state for trial in study.trials] == ["waiting"]


def test_loading_a_wrong_path_shows_it_in_full_and_creates_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(atune.JournalNotFound, match=str(tmp_path / "jornal.jsonl")):
        atune.load_study("s", "jornal.jsonl")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    "arguments",
    [
        {"direction": "up"},
        {"directions": []},
        {"directions": "minimize"},
        {"seed": -1},
        {"seed": 1.5},
        {"metric_names": ["a", "b"]},
        {"space": {"x": (0, 1)}},
        {"sampler": atune.samplers.Random},
        {"budget": 10},
        {"n_jobs": 0},
    ],
)
def test_a_wrong_call_leaves_no_file(journal, arguments):
    with pytest.raises(atune.UsageError):
        atune.create_study("s", journal, **arguments)
    assert not journal.exists()


def test_what_is_no_journal_is_named_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("my notes\n")
    with pytest.raises(atune.NotAJournal, match="notes.txt is not an atune journal"):
        atune.create_study("s", notes)
    with pytest.raises(atune.NotAJournal, match="is a folder"):
        atune.create_study("s", tmp_path)
    with pytest.raises(atune.JournalNotFound, match="no folder"):
        atune.create_study("s", tmp_path / "missing" / "journal.jsonl")
    assert notes.read_text() == "my notes\n"
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_an_empty_file_cannot_be_loaded_but_can_become_a_journal(journal):
    journal.touch()
    with pytest.raises(atune.NotAJournal, match="empty"):
        atune.load_study("s", journal)
    atune.create_study("s", journal).optimize(bowl, n_trials=2)
    assert len(atune.replay(journal).study().trials) == 2


def test_one_journal_holds_many_studies_with_their_own_numbers(journal):
    one, other = atune.create_study("one", journal), atune.create_study("other", journal)
    for total in (1, 2):
        one.optimize(bowl, n_trials=total)
        other.optimize(bowl, n_trials=total)
    assert [(t.number, t.id, t.study) for t in one.trials] == [(0, 0, 0), (1, 2, 0)]
    assert [(t.number, t.id, t.study) for t in other.trials] == [(0, 1, 1), (1, 3, 1)]
    with pytest.raises(atune.NotFound, match="'one', 'other'"):
        atune.load_study(storage=journal)
    with pytest.raises(atune.NotFound, match="no study 'third'"):
        atune.load_study("third", journal)


def test_a_handle_keeps_its_journal_after_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = atune.create_study("s", "journal.jsonl")
    monkeypatch.chdir("/")
    pickle.loads(pickle.dumps(study)).optimize(bowl, n_trials=1)
    assert len(study.trials) == 1


def test_a_worker_says_who_it_is_and_keeps_its_secrets(journal, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    monkeypatch.setenv("API_TOKEN", "hunter2")
    monkeypatch.setattr("sys.argv", ["train.py", "--password=hunter2"])
    atune.create_study("s", journal).optimize(bowl, n_trials=1)
    [worker] = records(journal, "worker")
    assert (worker["pid"], worker["job"]) == (os.getpid(), "4711")
    assert {"host", "user", "versions", "platform", "sampler", "scheduler"} <= worker.keys()
    assert "hunter2" not in journal.read_text()


def test_optunas_name_for_a_sampler_or_pruner_points_to_ours():
    with pytest.raises(AttributeError, match="use atune.samplers.Tpe"):
        atune.samplers.TPESampler()
    with pytest.raises(AttributeError, match="use atune.schedulers"):
        atune.pruners.MedianPruner()
