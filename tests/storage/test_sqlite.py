"""A journal in SQLite. tests/journal/test_random_histories.py compares it with the others."""

import gzip
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from click.testing import CliRunner

import atune
from atune.cli import main
from atune.storage import mounts, sqlite
from atune.storage.sources import open_source
from tests.support import ROOT, bowl, outcomes, run_atune


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "my study?#%41.db"
    atune.create_study(storage=path).optimize(bowl, 5)
    return path


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def call(*arguments, **options):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)


def calm(count):
    study = atune.create_study()
    study.optimize(bowl, count)
    return outcomes(study)


def test_a_name_decides_for_a_new_file_and_content_for_an_old_one(tmp_path, database):
    for name in ("a.sqlite", "a.SQLITE3"):
        atune.create_study(storage=tmp_path / name)
        assert sql(tmp_path / name, "SELECT text ->> 'op' FROM lines")[0] == ("journal",)
    atune.create_study(storage=atune.FileStorage(tmp_path / "text.db")).optimize(bowl, 5)
    for path in (database.rename(tmp_path / "renamed"), tmp_path / "text.db"):
        study = pickle.loads(pickle.dumps(atune.load_study(storage=path)))
        study.optimize(bowl, 7)
        assert outcomes(study) == calm(7)
    with pytest.raises(atune.JournalNotFound):
        atune.load_study(storage=tmp_path / "missing.db")
    assert not (tmp_path / "missing.db").exists()


def test_another_programs_database_is_left_alone_and_read_as_bytes(tmp_path):
    sql(path := tmp_path / "other.db", "CREATE TABLE lines (start, text)")
    before = path.read_bytes()
    for storage in (path, atune.SqliteStorage(path)):
        with pytest.raises(atune.NotAJournal, match="another program's"):
            atune.create_study(storage=storage)
    with open_source(path) as (source, _):
        assert source.read(0, 2**20, False).data == before == path.read_bytes()


@pytest.mark.slow
def test_processes_threads_forks_and_readers_share_one_database(tmp_path):
    script = """if True:
        import os, sys, threading, atune
        from tests.support import bowl

        def objective(trial):
            if trial.number % 10 == 0:
                if (child := os.fork()) == 0:
                    os._exit(len(atune.load_study(storage=sys.argv[1]).trials) <= trial.number)
                assert os.waitpid(child, 0)[1] == 0
                assert atune.replay(sys.argv[1]).study().trials
            return bowl(trial)

        atune.create_study(storage=sys.argv[1]).optimize(objective, 60, n_jobs=2)
    """
    path = tmp_path / "shared.db"
    workers = [subprocess.Popen([sys.executable, "-c", script, path], cwd=ROOT) for _ in range(3)]
    assert [worker.wait(200) for worker in workers] == [0, 0, 0]
    assert outcomes(atune.replay(path).study()) == calm(60)
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_opening_the_file_in_another_thread_does_not_drop_the_lock(database):
    connection = atune.SqliteStorage(database).connect()
    connection.lock(0, 1)
    reader = threading.Thread(target=atune.replay, args=[database])
    reader.start()
    probe = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
    done = subprocess.run([sys.executable, "-c", probe, database], capture_output=True, text=True)
    connection.unlock()
    reader.join()
    assert "database is locked" in done.stderr


def test_a_writer_killed_in_mid_commit_leaves_no_trace(database):
    script = """if True:
        import os, sys, atune
        from atune.storage import sqlite

        def insert_and_die(database, start, lines, insert=sqlite._insert):
            insert(database, start, [b"x" * 1000] * 5000)  # More than SQLite's cache holds.
            os.kill(os.getpid(), 9)

        sqlite._insert = insert_and_die
        atune.load_study(storage=sys.argv[1]).ask()
    """
    before = database.read_bytes()
    assert subprocess.run([sys.executable, "-c", script, database]).returncode == -signal.SIGKILL
    assert database.stat().st_size > len(before)
    assert outcomes(atune.replay(database).study()) == calm(5)
    assert database.read_bytes() == before


def test_every_commit_is_synced_and_one_in_doubt_counts_once(database, monkeypatch):
    study, insert, levels = atune.load_study(storage=database), sqlite._insert, []

    def unreliable(connection, start, lines):
        levels.append(connection.execute("PRAGMA synchronous").fetchone()[0])
        insert(connection, start, lines)
        if len(levels) == 3:
            connection.commit()
        if len(levels) in (1, 3):
            raise OSError(5, "Input/output error")

    monkeypatch.setattr(sqlite, "_insert", unreliable)
    study.optimize(bowl, 8)
    assert outcomes(atune.replay(database).study()) == calm(8) and set(levels) == {3}


def test_a_deleted_database_is_not_made_again(database):
    study = atune.load_study(storage=database)
    database.unlink()
    with pytest.raises(atune.JournalChanged):
        study.ask()
    assert not database.exists()


def test_every_command_reads_a_database_as_it_reads_the_file(database, tmp_path):
    file = tmp_path / "j.jsonl"
    assert call("convert", database, "-o", file).exit_code == 0
    for command, *rest in (["replay"], ["history", 2], ["verify"], ["audit", "--rederive"]):
        ours, theirs = (call(command, path, *rest, "--json") for path in (database, file))
        assert ours.exit_code == 0
        assert ours.stdout.replace(database.name, file.name) == theirs.stdout
    assert call("diff", database, file).exit_code == 0
    assert call("set-aside", database, 1, "--reason", "a bug").exit_code == 0


def test_a_copy_reads_the_same_from_gzip_or_a_pipe(database, tmp_path):
    (packed := tmp_path / "copy.gz").write_bytes(gzip.compress(database.read_bytes()))
    expected = call("replay", database, "--json").stdout
    assert call("replay", packed, "--json").stdout == expected
    assert call("replay", "-", "--json", input=database.read_bytes()).stdout == expected


@pytest.mark.parametrize("edit", ["UPDATE lines SET text = text || 'x'", "DELETE FROM lines"])
def test_an_edited_row_is_damage_at_its_line(database, tmp_path, edit):
    sql(database, f"{edit} WHERE text ->> 'seq' = 12")
    done = call("verify", database)
    assert done.exit_code == 1 and "line 12" in done.output
    with pytest.raises(atune.Damage):
        atune.load_study(storage=database)
    assert call("convert", database, "-o", tmp_path / "out.jsonl").exit_code == 1
    assert os.listdir(tmp_path) == [database.name]
    call("repair", database, "-o", tmp_path / "out.jsonl")
    assert len(atune.load_study(storage=tmp_path / "out.jsonl").trials) == 5


def test_a_cut_database_gets_one_message(database):
    database.write_bytes(database.read_bytes()[:5000])
    done = run_atune("replay", database)
    assert done.returncode == 1 and "malformed" in done.stderr


def test_conversion_keeps_every_byte_and_both_copies_carry_on(journal, tmp_path):
    atune.create_study(storage=journal).optimize(bowl, 2)
    with journal.open("ab") as file:
        file.write(b'{"seq":99,"\xff\0\0')
    atune.load_study(storage=journal).optimize(bowl, 4)
    whole = journal.read_bytes()
    journal.write_bytes(whole + b'{"seq')
    journal.chmod(0o400)
    there, back = tmp_path / "there.db", tmp_path / "back.jsonl"
    assert "incomplete write" in call("convert", journal, "-o", there).stderr
    assert atune.replay(journal).head.hash in call("convert", there, "-o", back).stdout
    assert back.read_bytes() == whole and there.stat().st_mode & 0o777 == 0o600
    assert call("convert", there, "-o", back).exit_code == 2 and back.read_bytes() == whole
    for path in (there, back):
        atune.load_study(storage=path).optimize(bowl, 6)
        assert outcomes(atune.replay(path).study()) == calm(6)


def test_a_network_mount_is_refused_and_a_database_there_can_be_converted(
    database, tmp_path, monkeypatch
):
    table = tmp_path / "mountinfo"
    table.write_text(f"30 20 0:50 / {tmp_path} rw - nfs4 server:/x rw\n")
    monkeypatch.setattr(mounts, "MOUNTINFO", table)
    for path in (database, tmp_path / "new.db"):
        with pytest.raises(atune.StorageError, match="nfs4 mount .* can corrupt"):
            atune.create_study(storage=path)
    assert call("convert", database, "-o", tmp_path / "new.db").exit_code == 1
    assert not (tmp_path / "new.db").exists()
    assert call("convert", database, "-o", tmp_path / "new.jsonl").exit_code == 0


def test_a_repair_or_an_import_is_a_database_if_its_name_says_so(database, tmp_path):
    (log := tmp_path / "optuna.log").write_text(
        '{"op_code":0,"worker_id":"w","study_name":"s","directions":[1]}\n'
    )
    for command, source in (("repair", database), ("import", log)):
        out = tmp_path / f"{command}.db"
        assert CliRunner().invoke(main, [command, str(source), "-o", str(out)]).exit_code == 0
        assert out.read_bytes().startswith(b"SQLite format 3")
        assert atune.load_study(None, out).ask().number == len(atune.replay(source).study().trials)
