"""A secret in a `.env` file is one even if it never enters the environment."""

import pytest

import atune

TOKEN = "hf_a1b2c3d4e5f6"


@pytest.fixture(autouse=True)
def env_file(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text(f"HF_TOKEN={TOKEN}\nMODEL=bert-base\n")
    monkeypatch.chdir(tmp_path)


def test_it_is_hidden_in_attributes(journal):
    def objective(trial):
        trial.set_user_attr("settings", {"token": TOKEN, "model": "bert-base"})
        return 0.0

    study = atune.create_study("s", journal)
    study.set_user_attr("login", f"with {TOKEN}")
    study.optimize(objective, 1)
    assert study.best_trial.user_attrs == {"settings": {"token": "[hidden]", "model": "bert-base"}}
    assert TOKEN not in journal.read_text()


def test_it_is_refused_as_an_enqueued_value(journal):
    with pytest.raises(atune.UsageError, match="holds a secret"):
        atune.create_study("s", journal).enqueue_trial({"token": TOKEN})
