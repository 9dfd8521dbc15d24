"""A worker that learns from a study's past joins by its history file, and decides as without it."""

import errno
import os
import shutil

import pytest

import atune
from atune import samplers, schedulers
from atune.journal import columns
from atune.samplers import paths
from atune.storage import files, reopening, summary_file
from tests.storage.test_summary_file import SPOILERS
from tests.support import bowl, outcomes

pytestmark = pytest.mark.slow

TRIALS = 150
WORKERS = {
    "Tpe": (samplers.Tpe(), schedulers.Never()),
    "Asha": (samplers.Random(), schedulers.Asha(max_resource=4, reduction_factor=2)),
    "promotion": (samplers.Tpe(), schedulers.Asha(max_resource=4, promote=True)),
    "Hyperband": (samplers.Tpe(), schedulers.Hyperband(max_resource=4, reduction_factor=2)),
    "Auto": (samplers.Auto(prior={"depth": 2}), schedulers.Auto(max_resource=4)),
}


@pytest.fixture(autouse=True)
def frequent(monkeypatch):
    monkeypatch.setattr(summary_file, "EVERY_BYTES", 20_000)
    monkeypatch.setattr(reopening, "_MOST_BYTES", 0)  # Each handle opens as a new process would.
    monkeypatch.setattr(summary_file.SummaryFiles, "_space_out", lambda self, path, size: None)
    monkeypatch.setattr(paths, "_WORTH_SAVING", 4)


def training(trial):
    loss = abs(trial.suggest_int("depth", 1, 9) - 4) + trial.suggest_int("width", 0, 20) / 10
    if trial.suggest_categorical("kind", ["plain", "tuned"]) == "tuned":
        loss -= trial.suggest_float("rate", 0, 1, step=0.25)
    if trial.number % 17 == 5:
        raise MemoryError
    for step in range(trial.checkpoint.step + 1 if trial.checkpoint else 1, 5):
        value = float("nan") if trial.number % 23 == 9 else loss + 1 / step
        trial.report(value, step, checkpoint="saved")
        if trial.should_prune():
            raise atune.TrialPruned
    return loss


def join(journal, worker, trials, name="s"):
    sampler, scheduler = WORKERS[worker]
    study = atune.create_study(name, journal, sampler=sampler, scheduler=scheduler, seed=1)
    study.optimize(training, n_trials=trials)
    return study


def grown(journal, worker):
    if worker == "Auto":  # Which is slow to get that far.
        join(journal, "Asha", TRIALS - 12)
    join(journal, worker, TRIALS)
    return journal.with_name(f"{journal.name}.0.history")


def assert_carries_on_as_without(journal, worker, tmp_path, more=25):
    plain = shutil.copy(journal, tmp_path / "plain.jsonl")
    joined, unaided = (join(path, worker, TRIALS + more) for path in (journal, plain))
    # As text, since NaN equals nothing.
    assert repr(outcomes(joined)) == repr(outcomes(unaided))
    assert repr(outcomes(joined)) == repr(outcomes(atune.replay(journal).study()))


@pytest.mark.parametrize("worker", WORKERS)
def test_a_worker_reads_only_the_end_and_decides_the_same(journal, worker, tmp_path, bytes_read):
    grown(journal, worker)
    bytes_read.clear()
    join(journal, worker, TRIALS + 2)
    assert sum(size for size, _ in bytes_read) < journal.stat().st_size / 3
    assert_carries_on_as_without(journal, worker, tmp_path)


@pytest.mark.parametrize("worker", ["Asha", "promotion"])
def test_a_trial_that_is_set_aside_later_no_longer_counts(journal, worker, tmp_path):
    grown(journal, worker)
    for number in (9, best := atune.replay(journal).study().best_trial.number):
        atune.audit.set_aside(journal, number, "a bug")
    assert_carries_on_as_without(journal, worker, tmp_path)
    study = join(journal, worker, TRIALS + 26)
    assert repr(study.trials) == repr(atune.replay(journal).study().trials)
    assert study.best_trial.number != best


def test_a_history_that_others_have_left_behind_is_brought_up_to_date(journal, tmp_path):
    history = grown(journal, "Hyperband")
    before = history.read_bytes()
    idle = atune.load_study("s", journal, scheduler=schedulers.Never(), sampler=samplers.Random())
    idle.optimize(training, n_trials=TRIALS + 60)
    assert history.read_bytes() == before
    assert_carries_on_as_without(journal, "Hyperband", tmp_path, more=61)
    assert history.read_bytes() != before


def test_one_that_was_written_after_a_worker_joined_serves_it_too(journal, bytes_read):
    grown(journal, "Tpe")
    early = atune.load_study("s", journal)
    join(journal, "Tpe", TRIALS + 20)
    expected = atune.replay(journal).study().trials
    bytes_read.clear()
    assert repr(early.trials) == repr(expected)
    assert sum(size for size, _ in bytes_read) < journal.stat().st_size / 3


def test_studies_that_share_a_journal_each_have_their_own(journal, bytes_read):
    for trials in (100, TRIALS):
        for name, worker in (("s", "Tpe"), ("t", "Asha")):
            join(journal, worker, trials, name)
    bytes_read.clear()
    study = join(journal, "Tpe", TRIALS + 1)
    assert sum(size for size, _ in bytes_read) < journal.stat().st_size / 2
    assert repr(study.trials) == repr(atune.replay(journal).study("s").trials)


SPOILT = {name: SPOILERS[name] for name in ("deleted", "empty", "torn", "another release")}


def flipped(path):
    content = bytearray(path.read_bytes())
    content[-20_000] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("spoil", [*SPOILT.values(), flipped], ids=[*SPOILT, "flipped"])
def test_one_that_cannot_be_believed_is_passed_over(journal, spoil, bytes_read):
    spoil(grown(journal, "Hyperband"))
    for trials, reads_all in ((TRIALS + 1, True), (TRIALS + 2, False)):
        bytes_read.clear()
        join(journal, "Hyperband", trials)
        assert (sum(size for size, _ in bytes_read) > journal.stat().st_size / 2) == reads_all
        assert not any(held for _, held in bytes_read)


def test_what_threads_save_while_they_sample_lets_every_decision_be_derived(journal):
    sampler, scheduler = WORKERS["promotion"]
    for trials in range(50, 201, 50):
        study = atune.create_study("s", journal, sampler=sampler, scheduler=scheduler)
        study.optimize(training, n_trials=trials, n_jobs=3)
    [derived] = atune.audit.audit(journal, rederive=True).rederived
    assert (derived.mismatches, derived.unchecked, derived.trials_matched) == ([], [], 200)


def test_what_ctrl_c_left_half_loaded_is_never_saved(journal, tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    grown(journal, "Tpe")
    study = atune.load_study("s", journal)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(columns._Growing, "load", interrupted)
        study.optimize(training, n_trials=TRIALS + 1)
    study.set_user_attr("enough for the next history", "x" * summary_file.EVERY_BYTES)
    assert_carries_on_as_without(journal, "Tpe", tmp_path)


def test_an_objective_with_very_many_parameters_gets_one_too(journal, bytes_read):
    """Their paths are deeper than JSON can nest."""

    def wide(trial):
        return sum(trial.suggest_int(f"p{index}", 1, 1) for index in range(100)) + bowl(trial)

    atune.create_study("s", journal, sampler=samplers.Random()).optimize(wide, n_trials=36)
    sampler = samplers.Tpe(n_startup_trials=100)
    atune.load_study("s", journal, sampler=sampler).optimize(wide, n_trials=38)
    bytes_read.clear()
    atune.load_study("s", journal).optimize(wide, n_trials=39)
    assert sum(size for size, _ in bytes_read) < journal.stat().st_size / 3


def test_many_short_studies_do_not_each_save_a_summary_of_all(journal):
    for sampler, trials in ((samplers.Random(), 40), (samplers.Tpe(), 41)):
        for name in "abcdefgh":
            atune.create_study(name, journal, sampler=sampler).optimize(bowl, n_trials=trials)
    histories = journal.parent.glob("*.history")
    assert sum(each.stat().st_size for each in histories) < journal.stat().st_size


@pytest.mark.parametrize("error", [OSError(errno.EROFS, "Read-only file system"), MemoryError()])
def test_a_worker_that_cannot_save_goes_on_and_tries_ever_less_often(journal, error, monkeypatch):
    def refuse(path, parts, like):
        tries.append(path)
        raise error

    tries = []
    monkeypatch.setattr(files, "replace", refuse)
    monkeypatch.setattr(summary_file, "EVERY_BYTES", 2000)
    history = grown(journal, "Asha")
    assert len(atune.replay(journal).study().trials) == TRIALS
    marks = journal.stat().st_size // 2000
    assert 0 < tries.count(str(history)) <= marks.bit_length() + 1
    assert len(tries) <= 2 * marks.bit_length() + 2


def test_those_of_a_private_journal_are_never_open_to_others(journal, monkeypatch):
    def spy(fd, path, like):
        modes.append(os.fstat(fd).st_mode & 0o777)
        share(fd, path, like)

    journal.touch(0o600)
    history, modes, share = grown(journal, "Asha"), [], files.share
    study = join(journal, "Asha", TRIALS + 1)
    monkeypatch.setattr(files, "share", spy)
    study.set_user_attr("enough for the next history", "x" * summary_file.EVERY_BYTES)
    assert {*modes} == {history.stat().st_mode & 0o777} == {0o600}


def test_a_prior_that_another_sampler_tried_is_tried_as_without_it(journal, tmp_path):
    class Mine(samplers.Auto):
        pass

    join(journal, "Asha", TRIALS - 2)
    mine = atune.load_study("s", journal, sampler=Mine(prior={"depth": 2}))
    mine.optimize(training, n_trials=TRIALS)
    mine.set_user_attr("enough for the next history", "x" * summary_file.EVERY_BYTES)
    assert_carries_on_as_without(journal, "Auto", tmp_path, more=1)


def test_the_draft_of_a_worker_that_was_killed_long_ago_is_removed(journal):
    grown(journal, "Asha")
    old, recent = (journal.with_name(f".{journal.name}.{token}.summary.tmp") for token in "ab")
    old.touch(), recent.touch(), os.utime(old, (0, 0))
    join(journal, "Asha", TRIALS + 30)
    assert (old.exists(), recent.exists()) == (False, True)
