"""What a failing program repeats of its secrets stays out of the journal."""

import pytest

from atune.launch.hiding import without_secrets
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
    assert without_secrets(["train", *arguments], "bad login swordfish") == "bad login [hidden]"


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
    assert without_secrets(["train"], "bad login swordfish") == "bad login [hidden]"


def test_the_names_of_options_stay():
    text = "unknown option --learning-rate"
    assert without_secrets(["train", "--learning-rate={x}"], text) == text


@pytest.mark.parametrize(
    "script", ['for i in 1 2 3 4; do echo "$1" >&2; done; exit 1', 'echo "atune: value $1"']
)
def test_no_part_of_a_long_secret_is_recorded(journal, script):
    program = ["sh", "-c", script, "sh", "swordfish" * 300]
    run_atune("run", journal, "--float", "x=0:1", "-n", 1, "-q", "--", *program)
    assert "[hidden]" in journal.read_text() and "swordfish" not in journal.read_text()
