"""Whatever dies, the study ends as a calm one would. And the simulator notices when it does not."""

from collections import Counter

import pytest

from atune.journal.draft import Draft
from atune.journal.scanner import Scanner
from atune.storage.live import LiveJournal
from atune.study.attempt import Attempt
from atune.study.liveness import Observation
from tests.simulator.disk import Disk, Outage, Storage
from tests.simulator.promises import records_in
from tests.simulator.story import RATES, outages, storm, sweep_step

SEEDS = range(30)


@pytest.mark.slow
def test_every_promise_holds_in_a_storm():
    mishaps, seen = Counter(), Counter()
    for seed in SEEDS:
        disk = storm(seed).disk
        mishaps += disk.mishaps
        seen += Counter(record.get("policy", record["op"]) for record in records_in(disk.cache))
    assert mishaps.keys() == RATES.keys()
    assert seen.keys() >= {"seal", "late", "requeue", "replace", "give_up"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 3, 4])
def test_every_promise_holds_with_isolation_too(seed):
    assert storm(seed, isolate=True).disk.mishaps


@pytest.mark.slow
def test_every_promise_holds_whichever_call_fails_once_or_for_long():
    tried = list(outages())
    assert len(tried) > 150
    for outage in tried:
        assert len(sweep_step(outage).disk.calls) > outage.at


def test_a_seed_gives_the_same_journal_byte_for_byte():
    assert storm(3).disk.cache == storm(3).disk.cache != storm(4).disk.cache


def no_lock(patch):
    patch.setattr(Disk, "acquire", lambda disk, process: None)
    patch.setattr(Storage, "_check_lock", lambda storage: None)


def no_epoch_check(patch):
    def stands(attempt, study):
        attempt.epoch = study.trials[attempt.number].epoch
        return study.trials[attempt.number].state == "running"

    patch.setattr(Attempt, "stands", stands)


def no_seal(patch):
    mend = Scanner.mend

    def mend_without_seal(scanner, time):
        scanner.void = None
        return mend(scanner, time)

    patch.setattr(Scanner, "mend", mend_without_seal)


def no_sync(patch):
    patch.setattr(Draft, "sync", property(lambda _: False, lambda *_: None), raising=False)


def no_look_after_a_failed_write(patch):
    patch.setattr(LiveJournal, "_settle", lambda *_: False)


def no_patience(patch):
    cause = Observation.cause_of_death
    patch.setattr(Observation, "cause_of_death", lambda known, timeout: cause(known, timeout / 100))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (no_lock, "Damage|JournalChanged"),
        (no_epoch_check, "not its own"),
        (no_seal, "Damage"),
        (no_sync, "an acknowledged result was lost"),
        (no_look_after_a_failed_write, "was told that it lost|has no trial|differs|finished"),
        (no_patience, "a healthy worker was failed over"),
    ],
)
def test_a_planted_bug_is_caught_and_its_seed_reproduces_it(plant, symptom, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=symptom) as caught:
        for seed in SEEDS:
            storm(seed)
    assert str(caught.value).endswith(f"--seed {seed}")
    with pytest.raises(AssertionError) as again:
        storm(seed)
    assert str(again.value) == str(caught.value)


def test_a_sync_that_is_merely_tried_again_is_caught(monkeypatch):
    write = Storage.write

    def write_only_what_is_new(storage, offset, data, sync):
        if storage._disk.cache[offset : offset + len(data)] != data:
            return write(storage, offset, data, sync)
        storage._disk.sync()
        return storage.unlock()

    monkeypatch.setattr(Storage, "write", write_only_what_is_new)
    first_write = sweep_step(None).disk.calls.index("write")
    with pytest.raises(AssertionError, match=r"Damage|was lost"):
        sweep_step(Outage(first_write, 0.0, "unsynced"))
