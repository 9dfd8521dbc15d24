"""Telling the same validation rows from a new split, over many seeded splits."""

import numpy as np
import pytest

from atune.integrations.same_rows import Field, changed_fields

SOURCE = np.random.default_rng(0)
INPUTS, LABELS = SOURCE.normal(size=1000), SOURCE.integers(10, size=1000)

SPLITS = {
    "at random": lambda source: source.permutation(1000)[:200],
    "by a mask": lambda source: np.flatnonzero(source.random(1000) < 0.2),
    "most of the rows": lambda source: source.permutation(1000)[:800],
    "class by class": lambda source: by_class(source).flatten(),
    "classes in turn": lambda source: by_class(source).T.flatten(),
}


def by_class(source):
    return np.array([source.permutation(np.flatnonzero(each == LABELS))[:20] for each in range(10)])


def plain(rows, source):
    return {"x": INPUTS[rows], "y": LABELS[rows]}


def augmented(rows, source):
    return {"x": INPUTS[rows] + source.normal(0, 0.7, len(rows)), "y": LABELS[rows]}


def full_batches(rows, source):
    return source.permutation(rows)[: len(rows) // 16 * 16]


PASSES = {
    "plain": plain,
    "augmented": augmented,
    "shuffled": lambda rows, source: plain(source.permutation(rows), source),
    "last batch dropped": lambda rows, source: plain(full_batches(rows, source), source),
    "numbered": lambda rows, source: plain(rows, source) | {"index": np.arange(len(rows))},
    "with pure noise": lambda rows, source: plain(rows, source) | {"t": source.random(len(rows))},
    "ids that recur": lambda rows, source: {"user": rows % 31, "item": rows % 37},
}


def summary(fields):
    batches = {name: np.split(it, range(16, len(it), 16)) for name, it in fields.items()}
    return {name: Field.of(each, len(fields[name]), 1) for name, each in batches.items()}


def is_recognized(then, now):
    return changed_fields(summary(then), summary(now), now) is not None


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("kind", PASSES)
def test_only_the_same_split_is_recognized(split, kind):
    source, read = np.random.default_rng(1), PASSES[kind]
    for _ in range(20):
        ours, others = SPLITS[split](source), SPLITS[split](source)
        assert is_recognized(read(ours, source), read(ours, source))
        assert not is_recognized(read(ours, source), read(others, source))


@pytest.mark.parametrize("labels", [np.arange(16) == 15, LABELS[:8]], ids=["sorted", "too few"])
def test_labels_that_any_split_might_have_show_nothing(labels):
    then, now = INPUTS[: 2 * len(labels)].reshape(2, -1)
    assert not is_recognized({"x": then, "y": labels}, {"x": now, "y": labels})


def test_an_outlier_that_stays_in_place_shows_nothing():
    then, now = (np.insert(half, 7, 1e6) for half in INPUTS.reshape(2, -1))
    assert not is_recognized({"x": then}, {"x": now})


@pytest.mark.parametrize(
    ("batches", "size", "changed"), [(2, 100, {"offsets"}), (4, 100, set()), (2, 300, set())]
)
def test_a_field_counts_as_changed_only_if_it_is_packed_alike(batches, size, changed):
    labels = summary({"y": LABELS[:100]})
    then = labels | {"offsets": Field.of(np.split(INPUTS[:100], 2), 100, 1)}
    now = labels | {"offsets": Field.of(np.split(INPUTS[100:200], batches), size, 1)}
    assert changed_fields(then, now, {}) == changed


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_rank_may_drop_one_batch(ranks):
    rows = {"x": INPUTS[30:230]}
    now = {"x": Field.of(np.split(rows["x"], 10), 200, ranks)}
    assert (changed_fields(summary({"x": INPUTS[:200]}), now, rows) is not None) == (ranks == 2)


def test_what_a_checkpoint_keeps_does_not_grow_with_the_data():
    assert len(repr(Field.of([INPUTS] * 50, 0, 1))) < 2 * len(repr(Field.of([INPUTS], 0, 1)))


def test_what_each_batch_repeats_shows_nothing():
    edges = {"edges": Field.of([INPUTS, INPUTS], 2000, 1)}
    then, now = {"x": INPUTS[:50]}, {"x": INPUTS[50:100]}
    assert (
        changed_fields(summary(then) | edges, summary(now) | edges, now | {"edges": INPUTS}) is None
    )


def test_batches_that_hold_nothing_known_are_not_recognized():
    assert not is_recognized({}, {})
