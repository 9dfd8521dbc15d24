"""A journal that one process opens again is not folded again, and nothing else shows that."""

import gc
import weakref

import pytest

import atune
from atune.journal import fold
from atune.journal.copies import copy_of, own_study
from atune.journal.fold import fold_all
from atune.storage import reopening
from tests.cluster.harness import until
from tests.journal.reading import golden, records_in
from tests.storage.test_summary_file import folded, spelled_out
from tests.support import bowl, outcomes
from tools.goldens.studies import STORIES


def owned(state):
    for study in state.studies:
        own_study(state, study.id)
    return spelled_out(state)


@pytest.mark.parametrize("story", STORIES)
def test_a_copy_and_its_original_go_on_apart(story):
    records = records_in(golden(f"studies/{story}"))
    middle, end = len(records) // 2, spelled_out(folded(records))
    first = folded(records[:middle])
    second = copy_of(first)
    third, untouched = copy_of(second), copy_of(second)
    for state in (second, first, third):
        for record in records[middle:]:
            fold_all(state, [record])
        assert owned(state) == end
    assert owned(untouched) == spelled_out(folded(records[:middle]))


def test_each_of_many_studies_folds_only_what_is_new(journal, monkeypatch):
    counted = []

    def counting(state, records):
        counted.extend(records := list(records))
        fold_all(state, records)

    monkeypatch.setattr(fold, "fold_all", counting)
    handles = []
    for index in range(20):
        handles.append(atune.create_study(f"fold{index}", journal, seed=index))
        handles[-1].optimize(bowl, n_trials=2)
    assert len(counted) < len(journal.read_bytes().splitlines())
    handles[3].optimize(bowl, n_trials=3)
    atune.audit.set_aside(journal, 0, "a bug", study="fold3")
    for handle in (*handles, atune.load_study("fold3", journal)):
        assert handle.trials == atune.replay(journal).study(handle.name).trials


@pytest.mark.parametrize("opened", [1, 2, 3])
@pytest.mark.parametrize("count", [1, -1], ids=["an old line", "every line"])
def test_damage_since_the_last_opening_is_found(journal, opened, count):
    for trials in range(1, opened + 1):
        atune.create_study("s", journal).optimize(bowl, n_trials=3 * trials)
    journal.write_bytes(journal.read_bytes().replace(b'"returned"', b'"Returned"', count))
    with pytest.raises(atune.Damage):
        atune.load_study("s", journal)


def test_damage_in_what_the_last_handle_wrote_is_found(journal):
    for trials in (2, 4, 6):
        atune.create_study("s", journal).optimize(bowl, n_trials=trials)
    journal.write_bytes(journal.read_bytes().replace(b'"trial":4,"why"', b'"trial":4,"Why"'))
    with pytest.raises(atune.Damage):
        atune.load_study("s", journal)


@pytest.mark.parametrize("trials", [1, 6, 20])
def test_another_file_under_the_same_name_is_read_as_it_is(journal, trials):
    for count in (3, 6):
        atune.create_study("s", journal, seed=1).optimize(bowl, n_trials=count)
    other = atune.create_study("s", memory := atune.MemoryStorage(), seed=2)
    other.optimize(bowl, n_trials=trials)
    journal.write_bytes(memory.content)
    assert outcomes(atune.load_study("s", journal)) == outcomes(other)


@pytest.mark.parametrize("trials, is_kept", [(2, True), (30, False)])
def test_a_journal_that_has_grown_long_is_freed_with_its_handle(
    journal, trials, is_kept, monkeypatch
):
    monkeypatch.setattr(reopening, "_MOST_BYTES", 15_000)
    study = atune.create_study("s", journal)
    study.optimize(bowl, n_trials=trials)
    live = weakref.ref(study._session.journal)
    del study

    def is_freed():
        gc.collect(), gc.collect()
        return live() is None

    if is_kept:
        assert not is_freed()
    else:  # The monitor's thread holds it for a moment longer.
        until(is_freed)
