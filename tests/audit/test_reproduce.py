"""Running a recorded trial again: its lineage, its fan, and the first step that differs."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import atune
from atune.schedulers import Asha, Median, Pbt
from tests.support import contents, need_module, run_atune


def training(trial, last=6, off_at=None, folder=None):
    """It seeds at each start, so its curve depends on where it was paused."""
    x, done, total, chance = trial.suggest_float("x", 0, 1), 0, 0.0, random.Random(trial.seed)
    if trial.checkpoint:
        done, total = trial.checkpoint.step, float(Path(trial.checkpoint.reference).read_text())
    for step in range(done + 1, (trial.fidelity or last) + 1):
        total += x + chance.random() / 10 + (step == off_at)
        path = (folder or trial.folder) / f"{trial.number}-{trial.replicate}-{step}.pt"
        path.write_text(repr(total))
        trial.report(total / step, step, checkpoint=path)
        if trial.should_prune():
            raise atune.TrialPruned
    trial.record_constraints([x - 2])
    return total / last


STUDIES = {
    "plain": {},
    "pruned": {"scheduler": Median(2)},
    "paused": {"scheduler": Asha(promote=True)},
    "forked": {"scheduler": Pbt(3, 2)},
    "fan": {"seed_protocol": atune.SeedProtocol(2), "scheduler": Asha()},
    "forked fan": {"seed_protocol": atune.SeedProtocol(2), "scheduler": Pbt(3, 2)},
    "fidelity": {"sampler": atune.samplers.Dehb(6, 2)},
    "fidelity fan": {"sampler": atune.samplers.Dehb(6, 2), "seed_protocol": atune.SeedProtocol(2)},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STUDIES)
def test_every_trial_is_reproduced_and_nothing_is_written(name, journal):
    study = atune.create_study("s", journal, **STUDIES[name])
    study.optimize(training, 7)
    before = contents(journal.parent)
    results = [study.reproduce(training, trial.number) for trial in study.trials]
    assert [str(each) for each in results if not (each.same and each.matched)] == []
    assert contents(journal.parent) == before
    assert any(len(each.lineage) > 1 for each in results) == ("forked" in name)


def test_the_first_difference_is_named_even_if_it_lies_in_an_ancestor(journal):
    study = atune.create_study("s", journal, scheduler=Pbt(3, 2))
    study.optimize(training, 7)
    fork = max(study.trials, key=lambda trial: trial.intermediates[0].step)
    reader, start = atune.replay(journal).study(), fork.intermediates[0].step
    for step, in_ancestor in [(1, True), (start, False)]:
        result = reader.reproduce(lambda t, step=step: training(t, off_at=step), fork.number)
        assert not result.same and result.first_difference.step == step
        assert result.first_difference.number == result.lineage[0 if in_ancestor else -1]
        assert result.matched >= step - 1 and f"differs at step {step}" in str(result)


@pytest.mark.parametrize(
    ("other", "step", "says"),
    [
        (lambda trial: training(trial) + 1e-15, None, "the result"),
        (lambda trial: training(trial, last=5), 6, "no report"),
        (lambda trial: training(trial, last=7), 7, "no further report"),
        (lambda trial: training(trial) / 0, None, "ZeroDivisionError"),
        (lambda trial: trial.suggest_int("new", 0, 1), 1, "no parameter 'new'"),
        (lambda trial: (training(trial), trial.record_constraints([1]))[0], None, "constraints"),
    ],
)
def test_any_other_course_is_a_difference(other, step, says):
    (study := atune.create_study()).optimize(training, 1)
    difference = study.reproduce(other, 0).first_difference
    assert difference.step == step and says in str(difference)


def test_a_failure_and_an_answer_to_a_stop_are_reproduced():
    def objective(trial):
        for step in range(1, 5):
            trial.report(1 / (trial.number - 1) + trial.number * 9, step)
            if trial.should_prune():
                break
        return step

    (study := atune.create_study(scheduler=Asha())).optimize(objective, 3)
    assert [trial.value for trial in study.trials] == [4, None, 1]
    assert all(study.reproduce(objective, number).same for number in range(3))
    assert not study.reproduce(lambda trial: 0.0, 1).same
    with pytest.raises(atune.UsageError, match="no run to compare"):
        study.reproduce(objective, study.ask().number)


def test_files_that_the_objective_names_for_itself_are_put_back(journal, tmp_path):
    study = atune.create_study("s", journal)
    study.optimize(lambda trial: training(trial, folder=tmp_path), 1)
    before = contents(tmp_path)
    assert not study.reproduce(lambda trial: training(trial, off_at=2, folder=tmp_path), 0).same
    assert contents(tmp_path) == before
    study.ask()
    with pytest.raises(atune.UsageError, match="a running trial may be using"):
        study.reproduce(training, 0)


SCRIPT = """
import random, sys, atune

study = atune.create_study("s", "journal.jsonl")

def objective(trial):
    print("training")
    trial.study.set_user_attr("last", trial.number)
    return trial.suggest_float("x", 0, 1) + random.random() + float(sys.argv[1])

study.optimize(objective, len(study.trials) + 2, isolate=True)
"""


def test_a_script_with_no_guard_gives_its_objective_and_runs_no_trial(journal, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "train.py", "0"], cwd=tmp_path, check=True)
    before, command = journal.read_bytes(), ["reproduce", journal, "best", "--json"]
    command += ["--objective", "train.py:objective", "--"]
    same, other = (run_atune(*command, shift, cwd=tmp_path) for shift in "01")
    assert (same.returncode, json.loads(same.stdout)["same"]) == (0, True), same.stderr
    assert other.returncode == 1 and json.loads(other.stdout)["first_difference"]["step"] is None
    assert journal.read_bytes() == before


@pytest.mark.slow
def test_a_program_is_reproduced_as_it_is_named(journal):
    script = 'for step in 1 2 3; do echo "epoch $step loss $1$ATUNE_SEED$0"; done'
    how = ["--metric", r"epoch (\d) loss (\S+)", "--", "sh", "-c", script]
    run_atune("run", journal, "--int", "x=1:9", "-n", 2, *how, "", "{x}")
    same, other = (run_atune("reproduce", journal, 1, *how, end, "{x}") for end in ("", "0"))
    assert same.returncode == 0 and "3 report(s) matched" in same.stdout
    assert other.returncode == 1 and "differs at step 1" in other.stdout
    assert run_atune("reproduce", journal, 1).returncode == 2


def test_a_trial_that_ran_out_of_time_is_compared_only_as_far_as_it_reported(journal):
    def objective(trial):
        if trial.number:
            trial.report(1, 1)
        signal.pause()

    with pytest.raises(atune.TooManyFailures):
        (study := atune.create_study("s", journal)).optimize(objective, 2, n_jobs=2, time_limit=1)
    with pytest.raises(atune.UsageError, match="nothing to compare"):
        study.reproduce(objective, 0)
    assert "1 report(s) matched, up to where it was stopped" in str(study.reproduce(objective, 1))


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("on_disk", [False, True])
def test_an_objective_that_holds_its_study_cannot_change_it(journal, isolate, on_disk):
    def objective(trial):
        study.enqueue_trial({})
        if on_disk:
            atune.load_study("s", journal).set_user_attr("at", time.time())
        (inner := atune.create_study("inner", seed=0)).optimize(lambda trial: 1.0, 1)
        return inner.best_value

    study = atune.create_study("s", journal if on_disk else None)
    study.optimize(objective, 1, isolate=isolate)
    before = contents(journal.parent)
    assert study.reproduce(objective, 0, isolate=isolate).same
    assert len(study.trials) == 2 and contents(journal.parent) == before


PACKAGED = """
import functools, sys, threading, atune
from .data import SHIFT

def objective(trial, shift):
    return trial.suggest_float("x", 0, 1) + shift

if __name__ == "__main__":
    first = atune.load_study("first", "journal.jsonl")
    threading.Thread(target=first.set_user_attr, args=("used", True)).start()
    shift = SHIFT + float((first.best_trial.saved_folder / "shift").read_text())
    study = atune.create_study("s", "journal.jsonl")
    study.enqueue_trial({"x": 0.5})
    study.optimize(functools.partial(objective, shift=shift), 1, isolate=True)
"""


def test_a_main_program_in_a_package_reads_its_journal_and_gives_its_objective(journal, tmp_path):
    (package := tmp_path / "package").mkdir()
    for name, text in {"__init__": "", "data": "SHIFT = 2", "train": PACKAGED}.items():
        (package / f"{name}.py").write_text(text)
    first = atune.create_study("first", journal)
    first.optimize(lambda trial: (trial.folder / "shift").write_text("3"), 1)
    subprocess.run([sys.executable, "-m", "package.train"], cwd=tmp_path, check=True)
    before, options = journal.read_bytes(), ["--study", "s", "--objective", "package/train.py"]
    done = run_atune("reproduce", journal, 0, *options, "--json", cwd=tmp_path)
    assert done.returncode == 0 and json.loads(done.stdout)["results"] == [[5.5]], done.stderr
    assert journal.read_bytes() == before


def test_an_optuna_script_runs_no_trial_of_its_own(tmp_path):
    need_module("optuna")
    (tmp_path / "train.py").write_text("""
import optuna
file = optuna.storages.journal.JournalFileBackend("optuna.log")
study = optuna.create_study(storage=optuna.storages.JournalStorage(file))
study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 1)
""")
    subprocess.run([sys.executable, "train.py"], cwd=tmp_path, check=True)
    before = (tmp_path / "optuna.log").read_bytes()
    done = run_atune("reproduce", "optuna.log", 0, "--objective", "train.py", cwd=tmp_path)
    assert done.returncode == 0 and (tmp_path / "optuna.log").read_bytes() == before, done.stderr


def test_a_programs_result_file_is_put_back(journal, tmp_path):
    how = ["--result-file", "score", "--", "sh", "-c"]
    run_atune("run", journal, "--int", "x=1:9", "-n", 1, *how, "echo 1 > score", cwd=tmp_path)
    assert run_atune("reproduce", journal, 0, *how, "echo 22 > score", cwd=tmp_path).returncode == 1
    assert (tmp_path / "score").read_text() == "1\n"


def naming(journal, *references):
    def objective(trial):
        for step, reference in enumerate(references, 1):
            trial.report(0, step, checkpoint=str(reference))
        return 0

    (study := atune.create_study("s", journal)).optimize(objective, 1)
    return study


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_file_restored_and_a_change_to_it_kept(journal, tmp_path, signum):
    (model := tmp_path / "model").write_text("first")
    os.mkfifo(tmp_path / "fifo")
    naming(journal, model, tmp_path / "fifo", "/dev/zero")
    (tmp_path / "train.py").write_text(f"""
import pathlib, signal
def objective(trial):
    pathlib.Path("model").write_text("other")
    signal.raise_signal({int(signum)})
""")
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": tmp_path}}
    done = run_atune("reproduce", journal, 0, "--objective", "train.py:objective", **options)
    assert done.returncode and model.read_text() == "first"
    assert [each.read_text() for each in tmp_path.glob("atune-*/**/model")] == ["other"]


@pytest.mark.parametrize("name", ["original.jsonl", "original.db"])
def test_a_redacted_copy_spares_the_files_that_its_original_names(tmp_path, name):
    def objective(trial):
        (path := tmp_path / "model").write_bytes(os.urandom(8))
        trial.report(0.0, 1, checkpoint=path)
        return 0.0

    atune.create_study("s", tmp_path / name).optimize(objective, 1)
    atune.audit.redact(tmp_path / name, copy := tmp_path / "public.jsonl")
    (tmp_path / "data.jsonl").write_text('{"text": "no journal"}\n')
    before = (tmp_path / "model").read_bytes()
    assert atune.replay(copy).study().reproduce(objective, 0).same
    assert (tmp_path / "model").read_bytes() == before


def test_a_backup_with_a_running_trial_does_not_keep_a_journal_from_being_reproduced(tmp_path):
    def objective(trial):
        (tmp_path / "backup.jsonl").write_bytes((tmp_path / "j.jsonl").read_bytes())
        return training(trial, folder=tmp_path)

    study = atune.create_study("s", tmp_path / "j.jsonl")
    study.optimize(objective, 1)
    assert study.reproduce(lambda trial: training(trial, folder=tmp_path), 0).same


@pytest.mark.parametrize("reference", [".", "/", "journal"])
def test_a_checkpoint_that_names_the_readers_whole_folder_is_refused(journal, reference):
    study = naming(journal, journal.parent if reference == "journal" else reference)
    with pytest.raises(atune.UsageError, match="cannot protect"):
        study.reproduce(training, 0)


def test_a_trial_starts_again_without_the_attributes_that_it_set_itself(tmp_path):
    def objective(trial):
        calls = trial.user_attrs.get("calls", 0) + 1
        trial.set_user_attr("calls", calls)
        return calls + trial.suggest_float("x", 0, 1)

    study = atune.create_study(storage=tmp_path / "journal.jsonl")
    study.optimize(objective, n_trials=1)
    assert study.reproduce(objective, 0).same
