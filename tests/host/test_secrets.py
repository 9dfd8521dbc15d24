"""Secrets stay out of the journal, whichever way their text comes in."""

import html
import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from urllib.parse import quote, urlencode

import optuna
import pytest

import atune
from atune.host.secrets import without_secrets
from atune.optuna import import_studies
from atune.runners.program_arguments import possible_secrets
from tests.optuna.comparing import optuna_journal
from tests.support import run_atune


@pytest.mark.parametrize(
    "arguments",
    [
        ["-pswordfish"],
        ["--set=db.login=swordfish"],
        ["-c", "train --api-token swordfish --rate {x}"],
        ["-H", "Authorization: Bearer swordfish"],
        ["--db", "postgres://me:swordfish@db/runs"],
        ["--url=https://store/data?key=swordfish&v=2"],
    ],
)
def test_a_secret_within_an_argument_is_hidden(arguments):
    given = possible_secrets(["train", *arguments])
    assert without_secrets("bad login swordfish", given) == "bad login [hidden]"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", "postgres://me:swordfish@db/runs"),
        ("MYSQL_PWD", "swordfish"),
        ("SIGNING_KEY", "BEGIN\nswordfish\nEND"),
    ],
)
def test_a_secret_within_a_variable_is_hidden(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert without_secrets("bad login swordfish") == "bad login [hidden]"


def test_the_names_of_options_stay():
    text = "unknown option --learning-rate"
    assert without_secrets(text, possible_secrets(["train", "--learning-rate={x}"])) == text


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", ['for i in 1 2 3 4; do echo "$1" >&2; done; exit 1', 'echo "atune: value $1"']
)
def test_no_part_of_a_long_secret_is_recorded(journal, script):
    program = ["sh", "-c", script, "sh", "swordfish" * 300]
    run_atune("run", journal, "--float", "x=0:1", "-n", 1, "-q", "--", *program)
    assert "[hidden]" in journal.read_text() and "swordfish" not in journal.read_text()


AWKWARD = "made\\up'Tok3n123\"é /+&<Tok3n456"
ESCAPES = [str, repr, ascii, json.dumps, shlex.quote, quote, html.escape]
ESCAPES += [lambda text: repr(text.encode()), lambda text: urlencode({"q": text})]


@pytest.mark.parametrize("secret", [AWKWARD, "it's-Tok3n", 'a"Tok3n', "Tok3n\tx"])
def test_a_secret_is_hidden_however_it_was_escaped(monkeypatch, secret):
    monkeypatch.setenv("API_TOKEN", secret)
    for inner in ESCAPES:
        for outer in ESCAPES:
            for around in ("{}", 'say "{}"', "it's {}"):
                text = outer(inner(around.format(secret)))
                assert "Tok3n" not in without_secrets(text), text


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach postgres://me:swordfish@db/runs",
        "redis://:sword@fish@cache:6379",
        "https://swordfish_swordfish_swordfish@git/repo",
        "403 for url: https://store/data?v=2&api_key=swordfish",
        "jdbc:mysql://db/runs?user=me&password=swordfish",
        "https://store/data?access_key_id=swordfish",
        "postgres://me:sword/fish@db/runs",
        "host=db user=me password=swordfish",
        "Server=db;Pwd=swordfish;",
        "{'Authorization': 'Bearer swordfish.swordfish'}",
        "config {'lr': 0.1, 'wandb_api_key': 'swordfish'}",
        '{"apiKey":"swordfish"}',
        r'body: "{\"hf_token\": \"swordfish\"}"',
        "Namespace(lr=0.1, client_secret='swordfish')",
        'connect(password = "the sword fish")',
        "api_key=sk-3swordfish lr=1",
        "api_key: 3swordfish, lr: 0.1",
        "hf_token  : hf_3swordfish\x1b[0m",
        "secret_key = sword3fish  # of the bucket",
        "db:\r\n  password: swordfish\r\nlr: 0.1",
    ],
)
def test_a_secret_that_shows_by_its_place_is_hidden(text):
    assert "fish" not in without_secrets(text) and "[hidden]" in without_secrets(text)


def test_what_only_looks_like_a_secret_stays(monkeypatch, tmp_path):
    ordinary = {"TOKENIZER": "bert-base", "GIT_AUTHOR_NAME": "someone", "MAX_TOKENS": "100000"}
    for name, value in (ordinary | {"SSH_AUTH_SOCK": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    text = f"KeyError: 'bert-base' of someone, 100000 in {tmp_path}, http://host:8080/a@b"
    assert without_secrets(text) == text


@pytest.mark.parametrize(
    "value",
    [
        {"accuracy": 0.9, "resnet50": 0.8, "species": "accuracy"},
        '{"url":"http://localhost:8080","user":"me@example.org"}',
        "abfss://training-data-container@account/runs",
        "PWD=/home/me/runs",
        "accuracy/change_password: 0.9123",
        {"key": "val_loss", "eos_token": "</eos>", "api_key": "${oc.env:KEY}", "secret": None},
        "{'eos_token': '[UNK]x', 'hub_token': '<HUB_TOKEN>', 'private_key': '/keys/id'}",
        "Client(api_key=b64decode(key), secret=table2[0]), reset_password=0.912345 lr=1",
        "Client(api_key=settings.key), invalid password: please try again",
    ],
)
def test_an_ordinary_attribute_is_stored_whole(monkeypatch, value):
    arguments = ["--metric-key", "accuracy", "--label_key=species", "data/keypoints", "resnet50"]
    monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
    study = atune.create_study()
    study.set_user_attr("kept", value)
    assert study.user_attrs["kept"] == value


def test_a_prompt_that_shows_a_config_can_be_a_choice():
    prompt = 'Answer as in {"user": "someone", "password": "example"}'
    study = atune.create_study(space={"prompt": atune.CategoricalDistribution([prompt])})
    assert study.ask().suggest_categorical("prompt", [prompt]) == prompt


def test_a_secret_in_a_stored_config_is_hidden_by_its_key():
    study = atune.create_study()
    study.set_user_attr("wandb/api_key", "a sword fish")
    assert study.user_attrs["wandb/api_key"] == "[hidden]"
    study.set_user_attr("config", {"db": {"user": "trainer", "password": "swordfish"}})
    assert study.user_attrs["config"] == {"db": {"user": "trainer", "password": "[hidden]"}}


@pytest.mark.slow
def test_no_way_into_a_journal_records_a_secret(journal, monkeypatch):
    monkeypatch.setenv("API_TOKEN", AWKWARD)
    monkeypatch.setattr(sys, "argv", ["train.py", "--wandb-key", "Tok3n789"])

    @dataclass
    class Remote:
        token: str

        def sample(self, request):
            return {}

    def objective(trial):
        trial.set_user_attr("env", {"all": [AWKWARD, "Tok3n789"]})
        if trial.number == 1:
            subprocess.run(["false", AWKWARD], check=True)
        if trial.number == 2:
            raise ValueError("x" * 980 + AWKWARD + "x" * 5000)  # Where it is shortened.
        return AWKWARD if trial.number == 3 else 0.0

    study = atune.create_study(storage=journal, sampler=Remote(AWKWARD))
    study.optimize(objective, 4)
    study.set_user_attr("db", "postgres://me:Tok3n000@db")
    study.tell(study.ask(), error=AWKWARD)
    study.tell(study.ask(), error=OSError(AWKWARD))
    atune.audit.cancel(journal, study.enqueue_trial({}), reason=AWKWARD)
    atune.audit.set_aside(journal, 0, AWKWARD)
    assert study.counts["failed"] == 6 and "Tok3n" not in journal.read_text()
    assert study.user_attrs["db"] == "postgres://me:[hidden]@db"


@pytest.mark.parametrize("way", ["journal", "database", "copy"])
def test_a_study_that_comes_from_optuna_brings_no_secret(journal, tmp_path, way):
    source, url = tmp_path / "optuna", "postgres://me:swordfish@db"
    storage = f"sqlite:///{source}" if way == "database" else optuna_journal(source)
    study = optuna.create_study(study_name="s", storage=storage)
    study.set_user_attr("db", url)
    study.optimize(lambda trial: trial.set_user_attr("db", url) or 0.0, 1)
    if way == "copy":
        target = atune.optuna.Storage(journal)
        optuna.copy_study(from_study_name="s", from_storage=storage, to_storage=target)
    else:
        import_studies(source, journal)
    assert "swordfish" not in journal.read_text()
    assert atune.replay(journal).study("s").trials[0].user_attrs["db"].endswith(":[hidden]@db")


HANDED_BACK = {
    "checkpoint": lambda study, text: study.ask().report(1.0, 1, checkpoint=text),
    "choice": lambda study, text: study.ask().suggest_categorical("data", ["local", text]),
    "enqueued": lambda study, text: study.enqueue_trial({"data": text}),
    "declared": lambda study, text: atune.create_study(
        "other", study._session.journal.storage, space={"d": atune.CategoricalDistribution([text])}
    ),
}


@pytest.mark.parametrize("give", HANDED_BACK.values(), ids=HANDED_BACK)
def test_what_is_handed_back_is_refused_if_it_holds_a_secret(journal, monkeypatch, give):
    monkeypatch.setenv("STORE_TOKEN", "Tok3n123")
    options = ["--password", "Tok3n456", "--lowpass", "butterworth", "token_mixer=attention"]
    monkeypatch.setattr(sys, "argv", ["train.py", *options])
    study = atune.create_study("s", journal)
    for text, cause in [
        ("https://me:Tok3n000@store/1.pt", "secret, "),
        ("https://store/1.pt?signature=Tok3n000", "secret, "),
        ("s3://store/Tok3n123/1.pt", "the value of STORE_TOKEN"),
        ("Tok3n456", "secret, "),
    ]:
        with pytest.raises(atune.UsageError, match=cause) as refusal:
            give(study, text)
        assert "Tok3n" not in str(refusal.value) + journal.read_text()
    give(study, "s3://butterworth/attention/1.pt")
    assert "s3://butterworth/attention/1.pt" in journal.read_text()


def test_the_users_name_in_a_path_is_taken_though_it_is_also_a_password(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "ubuntu")
    monkeypatch.setenv("VNC_PASSWORD", "ubuntu")
    (folder := tmp_path / "ubuntu").mkdir()
    (trial := atune.create_study().ask()).report(1.0, 1, checkpoint=folder)
    assert trial.checkpoint == (1, str(folder))


@pytest.mark.parametrize("name", ["{}", "rate=0.1,hub={}"])
def test_a_token_is_refused_even_in_the_name_of_a_folder_that_exists(journal, monkeypatch, name):
    monkeypatch.setenv("HF_TOKEN", token := "Tok3n1")
    (folder := journal.parent / name.format(token)).mkdir()
    with pytest.raises(atune.UsageError, match="the value of HF_TOKEN"):
        atune.create_study(storage=journal).ask().report(1.0, 1, checkpoint=folder)
    assert token not in journal.read_text()


@pytest.mark.parametrize("name", ["AUTH_TYPE", "MAX_TOKEN_LENGTH", "PAD_TOKEN", "PASSENGER_ENV"])
def test_a_choice_that_equals_an_ordinary_setting_is_taken(monkeypatch, name):
    monkeypatch.setenv(name, "default")
    assert atune.create_study().ask().suggest_categorical("c", ["default"]) == "default"


@pytest.mark.filterwarnings("ignore:Heartbeat of storage")
@pytest.mark.parametrize("way", ["journal", "database", "storage"])
@pytest.mark.parametrize("enqueued", [False, True])
def test_a_secret_parameter_from_optuna_is_refused(journal, tmp_path, way, enqueued):
    source, url = tmp_path / "optuna", "postgres://me:swordfish@db"
    storage = {
        "journal": lambda: optuna_journal(source),
        "database": lambda: f"sqlite:///{source}",
        "storage": lambda: atune.optuna.Storage(journal),
    }[way]()
    study = optuna.create_study(storage=storage)
    with pytest.raises(atune.UsageError, match="holds a secret"):
        if enqueued:
            study.enqueue_trial({"db": url})
        else:
            study.ask().suggest_categorical("db", [url, "local"])
        import_studies(source, journal)
    assert not journal.exists() or "swordfish" not in journal.read_text()


def test_a_users_scheduler_and_the_key_of_an_attribute_leak_nothing(journal, monkeypatch):
    monkeypatch.setenv("API_TOKEN", AWKWARD)

    class Remote:
        def judge(self, view, number):
            return atune.schedulers.Decision("continue", f"asked {AWKWARD}", {"url": AWKWARD})

    def objective(trial):
        trial.report(0.0, 1)
        trial.set_user_attr(AWKWARD, 1)
        return 0.0

    atune.create_study(storage=journal, scheduler=Remote()).optimize(objective, 1)
    assert journal.read_text().count("[hidden]") == 3 and "Tok3n" not in journal.read_text()


def test_a_secret_in_a_users_note_or_plan_is_refused(journal, monkeypatch):
    monkeypatch.setenv("API_TOKEN", AWKWARD)

    class Noting:
        def sample(self, request):
            params = atune.samplers.Random().sample(request)
            return atune.samplers.Proposal(params, note={"urls": [AWKWARD]})

    class Planning:
        pauses = True

        def judge(self, view, number):
            return None

        def boundary(self, view, number):
            return None

        def assign(self, view, vacancy):
            return atune.schedulers.Assignment("start", "asked", plan={"urls": [AWKWARD]})

    for name, part in {"sampler": Noting(), "scheduler": Planning()}.items():
        study = atune.create_study(name, journal, **{name: part})
        with pytest.raises(atune.UsageError, match="holds a secret"):
            study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 1)
    assert "Tok3n" not in journal.read_text()
