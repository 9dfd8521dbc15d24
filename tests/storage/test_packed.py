"""A gzip file or a pipe that is past a limit is refused by every reader, and a sound one is not."""

import gzip
import json
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

import atune
from atune.audit import repair
from atune.storage import packed
from tests.audit.journals import cli

MIB = 2**20
OPTUNA_DUMP = Path(__file__).parents[1] / "reading" / "optuna" / "old" / "2.10.1.sql"
OPTUNA_LINE = b'{"op_code": 0, "worker_id": "w", "study_name": "s", "directions": [1]}\n'


def repeated(piece, mebibytes=1024):
    return gzip.compress(piece * (MIB // len(piece))) * mebibytes


@pytest.fixture
def starts(tmp_path):
    """A sound file of each kind."""
    for name in ("ours.jsonl", "ours.db"):
        atune.create_study("s", tmp_path / name).optimize(lambda trial: 0.0, n_trials=1)
    with closing(sqlite3.connect(tmp_path / "optuna.db")) as database:
        database.executescript(OPTUNA_DUMP.read_text())
    (tmp_path / "optuna.log").write_bytes(OPTUNA_LINE)
    return {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}


def refusal(path, *arguments):
    return cli(arguments[0], path, *arguments[1:], status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ours.jsonl", "optuna.log", "ours.db", "optuna.db"])
def test_every_command_refuses_a_gzip_of_junk_and_writes_nothing(starts, tmp_path, kind):
    (path := tmp_path / "junk.gz").write_bytes(gzip.compress(starts[kind]) + repeated(b"x\n"))
    out = tmp_path / "out.csv"
    calls = [["replay"], ["verify"], ["audit"], ["history", 0], ["diff", path]]
    calls += [[command, "-o", out] for command in ("export", "report", "repair")]
    if "optuna" in kind:
        calls += [["import", "-o", out], ["replay", "--follow"]]
    else:
        calls += [["convert", "-o", out]]
    what = "longer than 200 times" if kind.endswith(".db") else "100,000 lines that hold no record"
    for call in calls:
        message = refusal(path, *call)
        assert "past a limit" in message and what in message, call
        assert not out.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (lambda: repeated(b"\n"), "100,000 lines that hold no record"),
        (lambda: repeated(b'"hash":12345678\n'), "100,000 lines that hold no record"),
        (lambda: repeated(b" " * 9999 + b"\n"), "longer than 200 times"),
        (lambda: bytes(8 * MIB), "1,048,576 of its bytes unpack to nothing"),
        (lambda: gzip.compress(b"") * (MIB // 4), "1,048,576 of its bytes unpack to nothing"),
    ],
)
def test_each_way_to_pad_a_gzip_meets_a_limit(starts, tmp_path, rest, message):
    (path := tmp_path / "junk.gz").write_bytes(gzip.compress(starts["ours.jsonl"]) + rest())
    assert message in refusal(path, "verify")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "piece", "command", "message"),
    [
        ("ours.jsonl", b"junk\n", "verify", "100,000 lines that hold no record"),
        ("ours.jsonl", b"\0", "repair", "268,435,456 bytes in a row"),
        ("optuna.log", b'{"op_code"', "import", "longer than 16,777,216 bytes"),
        ("ours.db", b"\0", "convert", "33,554,432 bytes follow the last page"),
        ("optuna.db", b"\0", "import", "33,554,432 bytes follow the last page"),
    ],
)
def test_an_endless_pipe_is_refused(starts, tmp_path, kind, piece, command, message):
    out = [] if command == "verify" else ["-o", tmp_path / "out"]
    call = [sys.executable, "-m", "atune", command, "-", *out]
    with subprocess.Popen(call, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as child:
        with suppress(BrokenPipeError):
            child.stdin.write(starts[kind])
            for _ in range(512):
                child.stdin.write(piece * (MIB // len(piece)))
            child.kill()
        assert message in child.stderr.read().decode()


def test_a_database_that_says_it_is_too_large_is_refused_unread(starts, tmp_path):
    start = starts["ours.db"]
    (path := tmp_path / "db.gz").write_bytes(gzip.compress(start[:28] + b"\xff" * 4 + start[32:]))
    assert "a database of more than 4,294,967,296 bytes" in refusal(path, "verify")


def test_the_size_of_sound_lines_has_a_limit_too(starts, tmp_path, monkeypatch):
    (path := tmp_path / "j.gz").write_bytes(gzip.compress(start := starts["ours.jsonl"]))
    monkeypatch.setattr(packed, "MAX_BYTES", len(start))
    cli("verify", path)
    monkeypatch.setattr(packed, "MAX_BYTES", len(start) - 1)
    assert f"more than {len(start) - 1:,} bytes" in refusal(path, "verify")


@pytest.mark.slow
def test_a_line_of_endless_torn_operations_is_refused(tmp_path):
    (path := tmp_path / "torn.log").write_bytes(OPTUNA_LINE + b'{"op_code"' * 100_001)
    assert "past the limit of 100,000 lines, or parts" in refusal(path, "replay")


@pytest.mark.parametrize(
    ("kind", "table", "columns"),
    [
        ("ours.db", "lines", "n AS start, 'x' AS text"),
        ("optuna.db", "trial_user_attributes", "n AS trial_id, n AS key, n AS value_json"),
    ],
)
def test_a_database_that_computes_endless_rows_is_refused(starts, tmp_path, kind, table, columns):
    endless = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r)"
    with closing(sqlite3.connect(tmp_path / kind)) as database:
        database.execute(f"DROP TABLE {table}")
        database.execute(f"CREATE VIEW {table} AS {endless} SELECT {columns} FROM r")
    for reader in (atune.replay, lambda path: atune.load_study("s", path)):
        with pytest.raises(atune.StorageError, match="table|another program"):
            reader(tmp_path / kind)


@pytest.mark.slow
def test_a_long_sound_journal_with_blank_lines_opens_packed(journal, tmp_path):
    study = atune.create_study("s", journal)
    for number in range(36):
        study.set_user_attr("curve", json.dumps([n / (number + 7) for n in range(60_000)]))
    content = journal.read_bytes()
    assert len(content) > packed.STRETCH_BYTES
    (path := tmp_path / "long.gz").write_bytes(gzip.compress(content.replace(b"\n", b"\n\n"), 1))
    # A repair reads it from the start three times.
    assert repair(path, tmp_path / "out").losses == []
    assert atune.replay(path).head == atune.replay(journal).head


def test_blank_lines_between_all_records_are_no_junk():
    limits, lines = packed.LineLimits("j"), (OPTUNA_LINE + b"\n" * 3) * 10_000
    for _ in range(10):
        limits.check(lines)
    with pytest.raises(atune.StorageError, match="hold no record"):
        limits.check(b"\n" * 100_001)
