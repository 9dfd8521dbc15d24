"""A trial's folder and its study, and what `atune clean` removes."""

import copy
import os
import pickle
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import atune
from tests.support import run_atune


def saving(trial, last=4):
    """It fails if a checkpoint that it is given has gone."""
    x, done, total = trial.suggest_float("x", 0, 1), 0, 0.0
    if trial.checkpoint:
        done, total = trial.checkpoint.step, float(Path(trial.checkpoint.reference).read_text())
    (trial.folder / "notes.txt").touch()
    for step in range(done + 1, last + 1):
        (path := trial.folder / f"{step}.pt").write_text(repr(total := total + x))
        trial.report(total / step, step, checkpoint=path)
        if trial.should_prune():
            raise atune.TrialPruned
    return total / last


def files_under(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def test_a_folder_is_made_on_first_use_and_is_its_trials_alone(journal):
    first, second = atune.create_study("a/../b", journal), atune.create_study("a_b", journal)
    trials = [first.ask(), first.ask(), second.ask()]
    assert not [path for path in journal.parent.iterdir() if path.is_dir()]
    folders = [trial.folder for trial in trials]
    assert len({*folders}) == 3 and all(folder.is_dir() for folder in folders)
    assert {folder.parents[1] for folder in folders} == {Path(f"{journal}.trials")}
    journal.unlink()
    assert atune.create_study("a_b", journal).ask().folder not in folders


@pytest.mark.parametrize(("mode", "wanted"), [(0o600, 0o700), (0o640, 0o2750), (0o664, 0o2775)])
def test_a_folder_is_as_private_as_its_journal(journal, mode, wanted):
    study = atune.create_study(storage=journal)
    journal.chmod(mode)
    folder = study.ask().folder
    assert {stat.S_IMODE(each.stat().st_mode) for each in (folder, *folder.parents[:2])} == {wanted}


def test_the_folders_of_a_study_in_memory_are_private_and_end_with_it(tmp_path):
    code = (
        "import atune; f = atune.create_study().ask().folder; print(f.parents[1].stat().st_mode, f)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    mode, folder = subprocess.check_output([sys.executable, "-c", code], env=environment).split()
    assert int(mode) & 0o077 == 0 and Path(folder.decode()).is_relative_to(tmp_path)
    assert [*tmp_path.iterdir()] == []


def test_a_study_goes_on_after_it_has_moved_with_its_folders(tmp_path):
    (old := tmp_path / "old").mkdir()
    scheduler = atune.schedulers.Asha(max_resource=4, promote=True)
    atune.create_study("s", old / "j.jsonl", scheduler=scheduler).optimize(saving, 5)
    new = Path(shutil.move(old, tmp_path / "new"))
    study = atune.load_study("s", new / "j.jsonl", scheduler=atune.schedulers.Never())
    assert study.counts["paused"] and Path(study.best_trial.checkpoint.reference).exists()
    study.optimize(saving, 5)
    assert study.counts["complete"] == 5


@pytest.mark.parametrize("where", ["inline", "isolated", "executor"])
def test_a_trial_can_read_and_stop_its_study(journal, where):
    def objective(trial):
        (trial.folder / "mark").touch()
        if len(trial.study.trials) == 3 and trial.study.direction == "minimize":
            trial.study.stop()
        return 0.0

    study = atune.create_study(storage=journal)
    with ThreadPoolExecutor(1) as pool:
        options = {"inline": {}, "isolated": {"isolate": True}, "executor": {"executor": pool}}
        study.optimize(objective, 30, **options[where])
    assert study.counts["complete"] == len(study.trials) == 3
    assert (study.trials[2].saved_folder / "mark").exists() and study.ask().study is study


@pytest.mark.slow
def test_clean_lists_first_and_removes_only_the_checkpoints_that_nothing_needs(journal):
    study = atune.create_study("s", journal, scheduler=atune.schedulers.Asha(max_resource=4))
    study.optimize(saving, 6)
    running = study.ask()
    running.report(9.0, 1, checkpoint=(held := running.folder / "held"))
    held.touch()
    before, written = files_under(journal.parent), journal.read_bytes()
    losers = [t for t in study.trials[:6] if t != study.best_trial]
    unneeded = {path for trial in losers for path in trial.saved_folder.glob("*.pt")}

    listed = run_atune("clean", journal, stdin=subprocess.DEVNULL)
    assert {Path(line.split()[0]) for line in listed.stdout.splitlines()[:-1]} == unneeded
    assert "--yes" in listed.stderr and files_under(journal.parent) == before
    assert len(atune.audit.unneeded_checkpoints(journal, keep=2)) < len(unneeded)
    assert run_atune("clean", journal, "--yes").returncode == 0
    assert files_under(journal.parent) == before - unneeded and journal.read_bytes() == written


def test_clean_follows_no_reference_or_link_out_of_a_trials_folder(journal, tmp_path):
    (outside := tmp_path / "data").mkdir()
    (precious := outside / "precious").touch()
    study = atune.create_study("s", journal)
    study.optimize(saving, 1)
    trial, best = study.ask(), study.best_trial
    (trial.folder / "link").symlink_to(outside)
    (trial.folder / "notes.txt").touch()
    references = [precious, trial.folder, trial.folder / "link" / "precious", trial.folder / ".."]
    references += [f"{trial.folder}/../0/notes.txt", best.checkpoint.reference, "s3://x", "a\0b"]
    for step, reference in enumerate([*references, trial.folder / "link"]):
        trial.report(9.0, step, checkpoint=reference)
    study.tell(trial, 9.0)
    before = {*tmp_path.rglob("*")}
    assert [each.path for each in atune.audit.clean(journal)] == [trial.folder / "link"]
    assert {*tmp_path.rglob("*")} == before - {trial.folder / "link"}


@pytest.mark.slow
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize(
    "scheduler",
    [atune.schedulers.Pbt(4, 2), atune.schedulers.Asha(promote=True), atune.schedulers.Median(2)],
    ids=["Pbt", "Asha", "Median"],
)
def test_a_study_that_is_cleaned_before_every_run_ends_as_one_that_is_not(
    scheduler, width, tmp_path
):
    removed, studies = [], []

    def objective(trial):
        if studies:
            removed.extend(atune.audit.clean(tmp_path / "cleaned.jsonl"))
        return saving(trial, last=8)

    for name in ("kept.jsonl", "cleaned.jsonl"):
        fan = atune.SeedProtocol(width)
        study = atune.create_study("s", tmp_path / name, scheduler=scheduler, seed_protocol=fan)
        study.optimize(objective, 10)
        studies.append(study)
    assert not study.counts["failed"] and (removed or isinstance(scheduler, atune.schedulers.Asha))
    assert atune.audit.diff(tmp_path / "kept.jsonl", tmp_path / "cleaned.jsonl") is None


def test_clean_keeps_the_earlier_checkpoints_of_a_trial_that_may_yet_be_forked(journal):
    """As a checkpoint of Transformers refers to the best one before it."""
    study = atune.create_study("s", journal, scheduler=atune.schedulers.Pbt(2, max_resource=9))

    def objective(trial):
        if trial.checkpoint and trial.checkpoint.step == 4:
            study.stop()
        return saving(trial, last=9)

    study.optimize(objective, 2)
    atune.audit.cancel(journal, 0, reason="enough")
    assert atune.audit.unneeded_checkpoints(journal) == []


def test_a_fixed_trials_copies_have_a_folder_after_it_has_gone():
    trial = atune.FixedTrial({})
    (trial.folder / "model").touch()
    clone, loaded = copy.deepcopy(trial), pickle.loads(pickle.dumps(trial))
    del trial
    assert (clone.folder / "model").exists() and loaded.folder.is_dir()


def test_a_program_is_given_its_folder(journal):
    script = 'test "$1" = "$ATUNE_FOLDER" && echo "$2" > "$1/result"'
    options = ["--float", "x=0:1", "-n", 3, "-j", 2, "--result-file", "{ATUNE_FOLDER}/result"]
    run_atune("run", journal, *options, "--", "sh", "-c", script, "sh", "{ATUNE_FOLDER}", "{x}")
    trials = atune.replay(journal).study().trials
    assert [trial.value for trial in trials] == [trial.params["x"] for trial in trials]
