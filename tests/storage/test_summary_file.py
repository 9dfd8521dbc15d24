"""A summary changes nothing but time."""

import dataclasses
import errno
import os
import shutil
from multiprocessing import get_context
from threading import Event, Thread

import orjson
import pytest

import atune
from atune.journal import summary
from atune.journal.fold import fold_all
from atune.journal.state import JournalState
from atune.model.clock import SystemClock
from atune.storage import reopening, summary_file
from atune.storage.live import LiveJournal
from atune.storage.locked_file import LockedFile
from tests.journal.reading import golden, records_in
from tests.support import bowl, outcomes, run_atune
from tools.goldens.studies import STORIES

TRIALS = 300


@pytest.fixture(autouse=True)
def frequent(monkeypatch):
    monkeypatch.setattr(summary_file, "EVERY_BYTES", 20_000)
    monkeypatch.setattr(reopening, "_MOST_BYTES", 0)  # Each handle opens as a new process would.
    monkeypatch.setattr(summary_file.SummaryFiles, "_space_out", lambda self, path, size: None)


@pytest.fixture(scope="module")
def long_study():
    storage = atune.MemoryStorage()
    atune.create_study("s", storage).optimize(bowl, n_trials=TRIALS - 1)
    return bytes(storage.content)


@pytest.fixture
def beside(journal, long_study):
    """The summary that a worker leaves once it has had to read a long journal."""
    journal.write_bytes(long_study)
    study = atune.load_study("s", journal)
    assert os.listdir(journal.parent) == [journal.name]
    study.optimize(bowl, n_trials=TRIALS)
    return journal.with_name(journal.name + ".checkpoint")


def spelled_out(part):
    if dataclasses.is_dataclass(part):
        names = [f.name for f in dataclasses.fields(part) if f.name not in ("caches", "layouts")]
        return {name: spelled_out(getattr(part, name)) for name in names}
    if isinstance(part, dict):
        return [(key, spelled_out(value)) for key, value in part.items()]
    if hasattr(part, "__iter__") and not isinstance(part, str | type):
        return list(map(spelled_out, part))
    return repr(part)


def folded(records):
    state = JournalState(records[0])
    for record in records[1:]:
        fold_all(state, [record])
    return state


@pytest.mark.parametrize("story", STORIES)
def test_a_summary_from_mid_story_carries_on_to_the_same_state(story, monkeypatch):
    monkeypatch.setattr(summary, "TAIL", 1)
    records = records_in(golden(f"studies/{story}"))
    for cut in range(len(records), 0, -max(1, len(records) // 12)):
        state, before = JournalState(records[0]), records[:cut]
        written = orjson.loads(orjson.dumps(summary.summarize(folded(before))))

        def recall(study, state=state, before=before):
            summary.complete(state.studies[study], folded(before).studies[study])

        summary.restore(state, written, recall)
        for record in records[cut:]:
            fold_all(state, [record])
        assert spelled_out(state) == spelled_out(folded(records)), cut


def test_a_worker_joins_reads_the_best_and_carries_on_without_the_past(journal, beside, bytes_read):
    study = atune.load_study("s", journal)
    best = study.best_trial
    study.optimize(bowl, n_trials=TRIALS + 100)
    assert study.counts["complete"] == TRIALS + 100
    assert sum(size for size, _ in bytes_read) < journal.stat().st_size / 10
    assert best == atune.replay(journal).study().trials[best.number]
    assert study.trials == atune.replay(journal).study().trials


def test_one_worker_renews_it_as_the_journal_grows(journal, beside):
    before = beside.read_bytes()
    atune.load_study("s", journal).optimize(bowl, n_trials=TRIALS + 50)
    assert beside.read_bytes() != before
    assert sorted(os.listdir(journal.parent)) == [journal.name, beside.name]


def test_a_sampler_that_needs_the_past_decides_as_without_it(journal, beside, tmp_path):
    plain = shutil.copy(journal, tmp_path / "plain.jsonl")
    studies = [
        atune.load_study("s", path, sampler=atune.samplers.Tpe()) for path in (journal, plain)
    ]
    for study in studies:
        study.optimize(bowl, n_trials=TRIALS + 3)
    assert outcomes(studies[0]) == outcomes(studies[1])


def test_the_past_is_never_recalled_under_the_lock(journal, beside, bytes_read):
    study = atune.load_study("s", journal)
    old = next(number for number in range(9) if number != study.best_trial.number)
    atune.audit.set_aside(journal, old, "a bug")
    study.set_user_attr("note", "this commit meets a record about an old trial")
    assert sum(size for size, _ in bytes_read) > journal.stat().st_size
    assert not any(held for _, held in bytes_read)
    assert study.trials == atune.replay(journal).study().trials


def foreign(path):
    other = path.with_name("other.jsonl")
    atune.create_study("s", other, seed=1).optimize(bowl, n_trials=100)
    shutil.move(f"{other}.checkpoint", path)


def cut_short(path):
    journal = path.with_suffix("")
    journal.write_bytes(journal.read_bytes()[:100_000])


SPOILERS = {
    "deleted": os.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "torn": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "edited": lambda path: path.write_bytes(path.read_bytes().replace(b'"x"', b'"y"')),
    "another release": lambda path: path.write_bytes(path.read_bytes().replace(b"/", b"/9", 1)),
    "a folder": lambda path: path.unlink() or path.mkdir(),
    "foreign": foreign,
    "ahead of its journal": cut_short,
}


@pytest.mark.slow
@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_one_that_cannot_be_believed_is_passed_over(journal, beside, spoil):
    spoil(beside)
    study = atune.load_study("s", journal, failover=None)  # A cut can leave a trial running.
    assert study.best_trial == atune.replay(journal).study().best_trial
    study.optimize(bowl, n_trials=TRIALS + 1)
    assert study.trials == atune.replay(journal).study().trials
    assert not list(journal.parent.glob(".*.tmp"))


def test_no_command_that_checks_a_journal_trusts_it(journal, beside):
    content = journal.read_bytes()
    journal.write_bytes(content.replace(b'"why":"returned"', b'"why":"Returned"', 1))
    for command in ("verify", "audit", "replay"):
        assert run_atune(command, journal).returncode == 1
    with pytest.raises(atune.Damage):
        atune.load_study("s", journal).trials  # noqa: B018


def test_a_passing_fault_while_the_past_is_recalled_is_retried(journal, beside, monkeypatch):
    study, read, faults = atune.load_study("s", journal), LockedFile.read, [errno.EIO]

    def flaky(self, offset, *arguments):
        if offset == 0 and faults:
            raise OSError(faults.pop(), "Input/output error")
        return read(self, offset, *arguments)

    monkeypatch.setattr(LockedFile, "read", flaky)
    assert (len(study.trials), faults) == (TRIALS, [])


def test_a_follower_starts_without_the_past(journal, beside, bytes_read):
    update = next(atune.audit.follow(journal))
    assert update.changed == {"s": [*range(TRIALS)]}
    assert sum(size for size, _ in bytes_read) < journal.stat().st_size / 10


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_commit_can_recall_the_past(journal, beside):
    live, inside, forked = LiveJournal(atune.FileStorage(journal), SystemClock()), Event(), Event()
    writer = Thread(target=live.commit, args=[lambda draft: (inside.set(), forked.wait())])
    writer.start(), inside.wait()
    child = get_context("fork").Process(target=lambda: [*live.study(0).trials])
    child.start(), forked.set(), writer.join(), child.join()
    assert child.exitcode == 0
