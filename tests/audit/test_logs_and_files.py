"""A trial's log, and the files that it vouches for."""

import ctypes
import importlib
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest

import atune
from atune.runners.output import hidden_output
from atune.storage import logs
from tests.support import run_atune


def test_an_isolated_trials_output_is_shown_and_kept_up_to_its_crash(journal, capfd, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "swordfish")

    def objective(trial):
        if trial.number < 2:
            print(f"\x1b[31mtrial {trial.number}\x1b[0m uses swordfish \x1b]0;title\x07")
            os.write(2, b"10%\r50%\r100%\n")
            os.system("echo from a child")
        return os.abort() if trial.number == 1 else 0.0

    study = atune.create_study(storage=journal)
    study.optimize(objective, 3, n_jobs=2, isolate=True)
    shown = capfd.readouterr()
    assert shown.out.count("from a child") == shown.err.count("100%") == 2
    for number in (0, 1):
        lines = run_atune("logs", journal, number).stdout.splitlines()
        first = rf"trial {number} uses [hidden] \x1b]0;title\x07"
        assert sorted(lines) == ["100%", "from a child", first]
    assert b"swordfish" not in (study.trials[0].saved_folder / "atune.log").read_bytes()
    assert not study.trials[2].saved_folder.exists()
    assert "has no log" in run_atune("logs", journal, 2).stderr


def printed_in(trial):
    return sorted((trial.saved_folder / "atune.log").read_text().splitlines())


@pytest.mark.parametrize("signum", [0, signal.SIGKILL, signal.SIGSEGV])
def test_a_secret_that_an_isolated_trial_sets_itself_is_hidden_however_it_ends(journal, signum):
    def objective(trial):
        os.environ["MY_TOKEN"] = secret = os.urandom(8).hex()
        os.environ["MY_MODEL"] = "resnet50"
        print("python", secret, os.environ["MY_MODEL"])
        ctypes.CDLL(None).dprintf(2, b"native %s\n", secret.encode())
        os.system("echo shell $MY_TOKEN")
        del os.environ["MY_TOKEN"]
        subprocess.run(["sh", "-c", "echo given $API_KEY"], env={"API_KEY": os.urandom(8).hex()})
        os.kill(os.getpid(), signum)
        return 0.0

    study = atune.create_study(storage=journal)
    with suppress(atune.TooManyFailures):
        study.optimize(objective, 1, isolate=True)
    assert study.trials[0].state == ("failed" if signum else "complete")
    assert printed_in(study.trials[0]) == [
        *("given [hidden]", "native [hidden]", "python [hidden] resnet50", "shell [hidden]")
    ]


def test_an_isolated_trials_error_hides_a_secret_that_it_gave_to_a_subprocess(journal):
    def objective(trial):
        said = subprocess.check_output(
            ["sh", "-c", "echo $A_KEY"], env={"A_KEY": "fishsword"[::-1]}
        )
        raise (atune.TrialPruned if trial.number else ValueError)(f"refused {said.split()[0]}")

    atune.create_study(storage=journal).optimize(objective, 2, isolate=True)
    assert "drowshsif" not in journal.read_text()
    assert journal.read_text().count("refused b'[hidden]'") == 3  # Once in the traceback.


def test_a_secret_that_the_objectives_module_sets_is_hidden_in_every_trial(
    journal, tmp_path, monkeypatch
):
    (tmp_path / "loads_a_token.py").write_text(
        "import os\n"
        "if os.getpid() != int(os.environ['WORKER']):\n"
        "    os.environ['MY_TOKEN'] = os.urandom(8).hex()\n"
        "def objective(trial): return print(os.environ['MY_TOKEN']) or 0\n"
    )
    monkeypatch.syspath_prepend(tmp_path), monkeypatch.setenv("WORKER", str(os.getpid()))
    study = atune.create_study(storage=journal)
    study.optimize(importlib.import_module("loads_a_token").objective, 3, isolate=True)
    assert [*map(printed_in, study.trials)] == [["[hidden]"]] * 3


@pytest.mark.parametrize("file", [".env", "work/.env.local", "code/.env", "other/prod.env"])
def test_a_secret_that_a_program_reads_from_its_env_file_is_hidden(journal, tmp_path, file):
    for name in ("work", "code", "other"):
        (tmp_path / name).mkdir()
    (tmp_path / file).write_text(
        "export A_TOKEN=swordfish # ours\nB_KEY='two words'\n"
        'C_SECRET="say \\"when\\""\nMODEL=resnet50\n'
    )
    (tmp_path / "code/train.sh").write_text(
        f'. ../{file}; echo "$A_TOKEN, $B_KEY, $C_SECRET, $MODEL" >&2\n'
        'echo "atune: attr used $A_TOKEN"; exit 1'
    )
    command = ["sh", "../code/train.sh", *([f"--env-file=../{file}"] if "prod" in file else [])]
    run_atune("run", journal, "--int", "x=0:1", "-n", 1, "--", *command, cwd=tmp_path / "work")
    [trial], line = atune.replay(journal).study().trials, "[hidden], [hidden], [hidden], resnet50"
    assert line in printed_in(trial) and line in trial.error
    assert b"swordfish" not in journal.read_bytes() and trial.user_attrs["used"] == "[hidden]"


def test_an_error_hides_a_secret_that_was_read_from_an_env_file(journal, tmp_path, monkeypatch):
    def objective(trial):
        raise atune.TrialPruned("no quota for swordfish")

    (work := tmp_path / "work").mkdir(), (work / ".env.local").touch()
    monkeypatch.chdir(work), (tmp_path / ".env").write_text("API_KEY=swordfish")
    study = atune.create_study(storage=journal)
    study.optimize(objective, 1)
    assert "no quota for [hidden]" in journal.read_text()
    told = study.tell(study.ask(), error=ValueError("refused: swordfish"))
    assert told.error == "ValueError: refused: [hidden]" and "swordfish" not in journal.read_text()


@pytest.mark.parametrize(
    ("printed", "kept"),
    [
        ("MODEL=resnet50,HF_TOKEN=swordfish", "MODEL=resnet50,HF_TOKEN=[hidden]"),
        ("+ export HF_TOKEN=swordfish", "+ export HF_TOKEN=[hidden]"),
        ("{'A': 'b', 'MY_API_KEY': 'swordfish'}", "{'A': 'b', 'MY_API_KEY': '[hidden]'}"),
        *[(text, text) for text in ("TOKEN_ACC=0.91234", "MODEL=resnet50", "key=val_loss")],
    ],
)
def test_a_listed_variable_is_hidden_by_its_name_wherever_it_came_from(printed, kept):
    assert hidden_output(printed, []) == kept


def test_a_log_keeps_its_start_and_its_end_within_a_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 100)
    path, written = tmp_path / "atune.log", b""
    for attempt in range(3):
        log = logs.LogWriter(lambda: path, "again", str)
        written += b"\n--- again ---\n" if attempt else b""
        for line in range(200):
            log.add(1, data := b"%d %d\n" % (attempt, line))
            log.flush()
            written += data
        log.flush(is_last=True)
    assert sum(each.stat().st_size for each in tmp_path.iterdir()) <= 300
    pieces = list(logs.read_log(path))
    start, gap, end = b"".join(data for _, data in pieces).partition(b" bytes left out ...]\n")
    assert start.startswith(written[:100]) and written.endswith(end) and len(end) > 100 and gap
    assert pieces[-1][0] == len(written) and not list(logs.read_log(path, len(written)))


def test_a_programs_log_is_followed_until_its_trial_ends(journal, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    script = 'echo first; read line < "$0"; echo "$line" >&2; echo "atune: value 1"'
    atune_command = [sys.executable, "-m", "atune"]
    running = [*atune_command, "run", journal, "--int", "x=0:1", "-n", "1"]
    with subprocess.Popen([*running, "--", "sh", "-c", script, gate], stderr=-1) as worker:
        while worker.stderr.readline() != b"first\n":
            assert worker.poll() is None
        with subprocess.Popen([*atune_command, "logs", journal, "0", "-f"], stdout=-1) as follower:
            try:
                assert follower.stdout.readline() == b"first\n"
            finally:
                gate.write_text("second\n")
            assert sorted(follower.stdout.read().splitlines()) == [b"atune: value 1", b"second"]
        worker.stderr.read()
    assert (worker.returncode, follower.returncode) == (0, 0)


def test_following_a_paused_trial_ends(journal):
    def objective(trial):
        for step in range(trial.checkpoint.step + 1 if trial.checkpoint else 1, 4):
            trial.report(trial.number, step, checkpoint=f"saved-{step}")
            if trial.should_prune():
                raise atune.TrialPruned
        return 0.0

    study = atune.create_study("s", journal, scheduler=atune.schedulers.Asha(promote=True))
    study.optimize(objective, 2)
    paused = study.get_trials("paused")[0].number
    assert "is paused" in run_atune("logs", journal, paused, "-f").stderr


@pytest.mark.parametrize("start", [b"", b"x" * 70_000], ids=["short line", "long line"])
def test_a_secret_that_comes_in_two_parts_is_hidden(tmp_path, monkeypatch, start):
    monkeypatch.setattr(logs, "time", SimpleNamespace(monotonic=count(0, 60).__next__))
    path = tmp_path / "atune.log"
    log = logs.LogWriter(lambda: path, "", lambda text: text.replace("swordfish", "*"))
    for part in (start + b"sword", b"fish\n"):
        log.add(1, part)
        log.flush()
    assert path.read_bytes() == start + b"*\n"


def test_a_link_in_place_of_a_log_is_not_followed(tmp_path):
    (tmp_path / "private").write_text("private")
    (tmp_path / "atune.log").symlink_to(tmp_path / "private")
    assert not list(logs.read_log(tmp_path / "atune.log"))


@pytest.mark.parametrize("isolate", [False, True])
def test_verify_tells_whether_a_file_is_the_one_that_a_trial_wrote(tmp_path, isolate):
    def objective(trial):
        (folder := trial.folder / "model").mkdir()
        (folder / "weights").write_text(f"weights {trial.number}")
        trial.report(trial.number, 1, checkpoint=folder)
        trial.record_file(folder)
        return trial.number

    (tmp_path / "old").mkdir()
    atune.create_study("s", tmp_path / "old/j.jsonl").optimize(objective, 3, isolate=isolate)
    journal = shutil.move(tmp_path / "old", tmp_path / "new") / "j.jsonl"
    weights = [
        trial.saved_folder / "model/weights" for trial in atune.replay(journal).study().trials
    ]
    assert atune.audit.clean(journal) == []
    assert run_atune("verify", journal, "--files").returncode == 0

    shutil.copy(weights[2], copy := tmp_path / "copy")
    weights[1].write_text("weights 7")
    weights[2].unlink()
    checks = atune.audit.verify(journal, files=True).files
    assert [(each.number, each.status) for each in checks] == [
        (0, "same"),
        (1, "changed"),
        (2, "missing"),
    ]
    assert run_atune("verify", journal, "--files").returncode == 1
    done = run_atune("verify", journal, "--files", copy)
    assert done.returncode == 0 and "copy is the file that trial 2 of study s" in done.stdout
    assert run_atune("verify", journal, "--files", weights[1]).returncode == 1
