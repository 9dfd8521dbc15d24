import dataclasses
import json
import math
import os
import re
import subprocess
import sys

import pytest
from rich.cells import cell_len

import atune
from atune.journal.lines import START, encode_commit
from tests.cli.terminal import on_terminal
from tests.support import bowl, run_atune

NEWER_HEADER = {"op": "journal", "format": "atune-journal", "reader": 9}
ESCAPES = "\x1b[2J\x9b31m\u202e\n"


@pytest.fixture
def played(journal):
    study = atune.create_study("bowl", journal, metric_names=["loss"])
    study.optimize(bowl, n_trials=12)
    return study


def test_it_shows_counts_the_best_and_every_trial_and_writes_nothing(journal, played):
    before = journal.read_bytes(), journal.stat().st_mtime_ns, os.listdir(journal.parent)
    done = run_atune("replay", journal)
    assert (done.returncode, done.stderr) == (0, "")
    assert "12 trials: 12 complete" in done.stdout
    assert f"best: trial {played.best_trial.number}, loss {played.best_value!r}" in done.stdout
    assert re.findall(r"^(\d+) +complete", done.stdout, re.M) == [str(n) for n in range(12)]
    assert "\x1b" not in done.stdout
    assert before == (journal.read_bytes(), journal.stat().st_mtime_ns, os.listdir(journal.parent))


def test_json_has_the_18_fields_and_spells_out_what_json_lacks(journal, played):
    trial = played.ask()
    trial.report(math.nan, 1)
    trial.set_user_attr("deep", {"low": [-math.inf]})
    played.tell(trial, math.inf)
    printed = json.loads(run_atune("replay", journal, "--json").stdout, parse_constant=pytest.fail)
    assert printed["head"] == atune.replay(journal).head._asdict()
    [study] = printed["studies"]
    first, last = study["trials"][0], study["trials"][-1]
    assert (study["name"], study["directions"]) == ("bowl", ["minimize"])
    assert list(first) == [field.name for field in dataclasses.fields(atune.FrozenTrial)]
    assert len(first) == 18
    assert first["params"] == played.trials[0].params
    assert (last["values"], last["intermediates"]) == (["Infinity"], [[1, ["NaN"]]])
    assert last["user_attrs"] == {"deep": {"low": ["-Infinity"]}}


def test_study_and_at_choose_what_is_shown(journal, played):
    seq = atune.replay(journal).head.seq
    other = atune.create_study("two", journal, directions=["minimize", "maximize"])
    other.optimize(lambda trial: (trial.number, trial.number), n_trials=3)
    chosen = run_atune("replay", journal, "--study", "two").stdout
    assert "front: 3 trials" in chosen and "bowl" not in chosen
    assert "study two" not in run_atune("replay", journal, "--at", seq).stdout
    assert "inside a commit" in run_atune("replay", journal, "--at", seq + 1).stderr


def test_a_pruned_trial_with_a_better_report_is_not_the_best(journal, played):
    complete = played.best_trial.number
    trial = played.ask()
    trial.report(-1.0, 1)
    played.tell(trial, state="pruned")
    printed = run_atune("replay", journal).stdout
    assert f"best: trial {complete}," in printed


def test_with_no_feasible_trial_it_says_what_the_library_says(journal):
    study = atune.create_study("s", journal)
    study.optimize(lambda trial: trial.record_constraints([2]) or 0, n_trials=2)
    with pytest.raises(atune.NoResult) as raised:
        study.best_trial  # noqa: B018
    done = run_atune("replay", journal)
    assert (done.returncode, str(raised.value) in done.stdout) == (0, True)


@pytest.mark.parametrize("columns", [40, 80])
def test_the_table_fits_the_terminal(journal, columns):
    def objective(trial):
        trial.suggest_categorical("a模型" * 9, ["深い" * 30])
        return sum(trial.suggest_float(f"x{index}", 1e-9, 1e-8) for index in range(12))

    atune.create_study("s", journal).optimize(objective, n_trials=3)
    printed = on_terminal([sys.executable, "-m", "atune", "replay", journal], columns)
    table = re.sub(r"\x1b\[\d+m", "", printed).splitlines()[:4]
    assert [row.split()[1] for row in table] == ["state", *["complete"] * 3]
    assert max(map(cell_len, table)) <= columns
    assert "more columns" in printed


@pytest.mark.parametrize("options", [[], ["--json"], ["--study", ESCAPES + "?"]])
def test_users_text_is_inert(journal, options):
    study = atune.create_study(ESCAPES, journal, metric_names=[ESCAPES])
    study.optimize(lambda trial: len(trial.suggest_categorical(ESCAPES, [ESCAPES])), n_trials=1)
    study.tell(study.ask(), error=ESCAPES)
    done = run_atune("replay", journal, *options)
    assert "[2J" in done.stdout + done.stderr
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        (None, 2, "no such file"),
        ("folder", 2, "is a folder"),
        (b"", 2, "it is empty"),
        (b"a,b\n1,2\n", 2, "not an atune journal"),
        (bytes(range(256)), 2, "not an atune journal"),
        (encode_commit([NEWER_HEADER], 0, START.hash)[0], 2, "newer format: it needs a reader"),
    ],
)
def test_what_cannot_be_read_gets_one_message(journal, content, status, message):
    if content == "folder":
        journal.mkdir()
    elif content is not None:
        journal.write_bytes(content)
    done = run_atune("replay", journal)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr


def test_damage_is_named_and_the_part_before_it_is_shown(journal, played):
    lines = journal.read_bytes().splitlines(keepends=True)
    at = [n for n, line in enumerate(lines) if b'"to":"complete"' in line][5]
    lines[at] = lines[at].replace(b'"values":[', b'"values":[-')
    journal.write_bytes(b"".join(lines))
    done = run_atune("replay", journal)
    assert done.returncode == 1
    assert f"damaged at line {at + 1} " in done.stderr
    assert "5 complete" in done.stdout
    with pytest.raises(atune.Damage, match=f"line {at + 1} "):
        atune.create_study("bowl", journal)
    assert journal.read_bytes() == b"".join(lines)


def test_a_reader_that_stops_early_or_a_full_disk_gives_no_traceback(journal):
    atune.create_study("s", journal).optimize(bowl, n_trials=300)
    command = f'"{sys.executable}" -m atune replay "$0" --json'
    options = {"capture_output": True, "text": True}
    assert subprocess.run(["sh", "-c", command + " | head -c1", journal], **options).stderr == ""
    full = subprocess.run(["sh", "-c", command + " >/dev/full", journal], **options)
    assert (full.returncode, full.stderr.count("\n")) == (1, 1)
    assert "No space left" in full.stderr


def status_when_nobody_reads(*arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        command = [sys.executable, "-m", "atune", *arguments]
        return subprocess.run(command, stdout=closed, stderr=closed).returncode


@pytest.mark.parametrize("call", ["verify", "audit", "replay", "history 0"])
def test_a_reader_that_stops_early_does_not_change_the_exit_status(journal, played, call):
    name, *more = call.split()
    assert status_when_nobody_reads(name, journal, *more) == 0
    lines = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([*lines[:-5], *lines[-4:]]))
    assert status_when_nobody_reads(name, journal, *more) == 1


def test_a_reader_that_stops_early_does_not_keep_clean_from_its_work(journal):
    def objective(trial):
        (path := trial.folder / "model").write_text("weights")
        trial.report(trial.number, 1, checkpoint=str(path))
        return trial.number

    (study := atune.create_study("s", journal)).optimize(objective, 2)
    assert status_when_nobody_reads("clean", journal, "--yes") == 0
    assert [(trial.saved_folder / "model").exists() for trial in study.trials] == [True, False]


def test_importing_and_replaying_load_only_what_they_use(journal, played):
    script = (
        "import sys, atune; early = set(sys.modules); from atune.cli import main\n"
        "main(['replay', sys.argv[1]], standalone_mode=False)\n"
        "print(sorted(early & {'orjson', 'click'} | {'numpy', 'scipy', 'rich'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, journal], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "[]"


def test_replaying_loads_nothing_that_writes_audits_or_translates(journal, played):
    script = (
        "import sys, atune; print(*sys.modules); from atune.cli import main\n"
        "main(['replay', sys.argv[1]], standalone_mode=False); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, journal], capture_output=True, text=True)
    first, *_, last = done.stdout.splitlines()
    assert re.findall(r"\batune\S*", first) == ["atune"]
    unused = r"atune\.(?:audit|study|runners|samplers|optuna|reading\.optuna|storage\.live)"
    assert "atune.reading.replaying" in last and re.findall(unused, last) == []


def test_optimize_shows_a_progress_bar_on_a_terminal_only():
    command = [sys.executable, "-c", "import atune; atune.create_study().optimize(lambda t: 2, 5)"]
    assert re.search(r"5/5.*best is trial 0 with 2", on_terminal(command))
    (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "This is random search" in line


@pytest.mark.parametrize(
    ("opening", "running"),
    [("sampler=atune.samplers.Random()", ""), ("", "show_progress_bar=False")],
)
def test_a_batch_job_is_quiet_if_it_names_its_sampler_or_wants_no_bar(opening, running):
    code = f"import atune; atune.create_study({opening}).optimize(lambda t: 2, 5, {running})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""
