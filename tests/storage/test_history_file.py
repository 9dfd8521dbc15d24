"""A worker that learns from a study's past joins by its history file, and decides as without it."""

import shutil

import pytest

import atune
from atune import samplers, schedulers
from atune.samplers import paths
from atune.storage import reopening, summary_file
from tests.storage.test_summary_file import SPOILERS
from tests.support import outcomes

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
