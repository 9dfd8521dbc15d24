"""Telling the same validation rows from a new split, over many seeded splits."""

import numpy as np
import pytest

from atune.integrations.same_rows import are_same, summary

SOURCE, COUNT = np.random.default_rng(0), 5000
INPUTS, LABELS = SOURCE.normal(size=COUNT).astype("f4"), SOURCE.integers(10, size=COUNT)

SPLITS = {
    "at random": lambda source: source.permutation(COUNT)[:200],
    "three rows": lambda source: source.permutation(COUNT)[:3],
    "by a mask": lambda source: np.flatnonzero(source.random(COUNT) < 0.2),
    "most of the rows": lambda source: source.permutation(COUNT)[:4000],
    "class by class": lambda source: by_class(source).flatten(),
    "one row a user": lambda source: np.arange(0, COUNT, 50) + source.integers(50, size=100),
}


def by_class(source):
    return np.array([source.permutation(np.flatnonzero(each == LABELS))[:20] for each in range(10)])


def plain(rows, source):
    return {"x": INPUTS[rows], "y": LABELS[rows], "user": rows // 50}


def rounded(rows, source):
    return plain(rows, source) | {"x": INPUTS[rows] * source.normal(1, 3e-7, len(rows))}


PASSES = {
    "plain": plain,
    "rounded otherwise": rounded,
    "shuffled": lambda rows, source: plain(source.permutation(rows), source),
    "padded for two ranks": lambda rows, source: plain(np.r_[rows, source.choice(rows)], source),
    "numbered": lambda rows, source: plain(rows, source) | {"index": np.arange(len(rows))},
    "ids that recur": lambda rows, source: {"user": rows % 31, "item": rows % 37},
    "a mask": lambda rows, source: {"x": INPUTS, "mask": np.isin(np.arange(COUNT), rows)},
    "a mask alone": lambda rows, source: {"mask": np.isin(np.arange(COUNT), rows)},
    "a mask and edges": lambda rows, source: PASSES["a mask"](rows, source) | {"edges": LABELS[:2]},
}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("kind", PASSES)
def test_only_the_same_split_is_recognized(split, kind):
    source, read = np.random.default_rng(1), PASSES[kind]
    for _ in range(10):
        ours, others = SPLITS[split](source), SPLITS[split](source)
        then = summary(read(ours, source))
        assert are_same(then, summary(read(ours, source)))
        assert not are_same(then, summary(read(others, source)))


@pytest.mark.parametrize("place", [0, 2500, 3999])
def test_one_other_row_is_another_split(place):
    others = INPUTS[:4000].copy()
    others[place] = INPUTS[-1]
    assert not are_same(summary({"x": INPUTS[:4000]}), summary({"x": others}))


def test_rows_that_differ_by_more_than_rounding_are_other_rows():
    assert not are_same(summary({"x": INPUTS}), summary({"x": INPUTS * 1.0001}))


def test_a_field_that_is_gone_is_not_recognized():
    assert not are_same(summary({"x": INPUTS, "y": LABELS}), summary({"y": LABELS}))


def test_batches_that_hold_nothing_known_are_not_recognized():
    assert not are_same(summary({}), summary({}))


def test_what_a_checkpoint_keeps_does_not_grow_with_the_data():
    few, many = (summary({"x": SOURCE.normal(size=count)}) for count in (1000, 100_000))
    assert len(repr(many)) < 1.2 * len(repr(few))
