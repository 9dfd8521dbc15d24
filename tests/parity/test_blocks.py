"""What a block says, and when two are equal."""

import math

import pytest

import atune
from tools.goldens.files import GOLDEN, SPEC
from tools.parity.blocks import BlockError, differences, last_block

HEAD = "atune-parity/1\nstudy: s\nseed: 1\ntrials: 12\nsampler: Random\n"
BEST = HEAD + 'best.number: 3\nbest.value: 0.1\nbest.param.a: 0.0\nbest.param."b c": "1.0"'
FRONT = HEAD + "front.size: 2\nfront.9.value: 1.0 2.0\nfront.10.value: 2.0 1.0\nrange.0.x: 0 1"


def lines_of(story, study=None):
    return atune.parity_block(atune.replay(GOLDEN / f"studies/{story}.jsonl").study(study)).split(
        "\n"
    )


def test_a_handle_and_its_replay_print_the_best_trial_with_sorted_parameters(journal):
    study = atune.create_study("s", journal, seed=1, direction="maximize")
    for z in (0.25, 1e-5):
        study.enqueue_trial({"z": z, "a": "adam"})
    study.optimize(
        lambda t: -t.suggest_float("z", 0, 1) * len(t.suggest_categorical("a", ["adam"])), 2
    )
    expected = "best.number: 1\nbest.value: -4e-05\nbest.param.a: adam\nbest.param.z: 1e-05"
    assert atune.parity_block(study) == HEAD.replace("12", "2") + expected
    assert atune.parity_block(atune.replay(journal).study()) == atune.parity_block(study)


def test_several_objectives_give_the_front():
    assert lines_of("front")[5:8] == [
        "front.size: 2",
        "front.0.value: 1.0 0.5",
        "front.0.param.drop: 0.3213500324879197",
    ]


def test_no_result_is_said_and_does_not_raise():
    ends = [lines_of("no_result", name)[5:] for name in ("empty", "infeasible", "failed")]
    assert ends == [["best.number: null"], ["best.number: null"], ["front.size: 0"]]


def test_an_open_range_has_a_line_for_its_start_and_for_each_change():
    ranges = [line for line in lines_of("open_range") if line.startswith("range.")]
    assert ranges == ["range.0.n: 3 5", "range.0.x: 0.0 1.0", "range.10.x: 0.0 1.5"]


def test_text_stays_on_one_line_and_apart_from_other_values():
    lines = lines_of("names")
    assert all(line.isascii() and line.isprintable() for line in lines)
    assert lines[1] == r'study: "two\nlines: \"quoted\""'
    choices = [line.split(": ", 1)[1] for line in lines if ".choice." in line]
    text = r'"x: y\n\u001b[0m\u007f"'
    assert choices == ['"null"', "null", '"1"', '""', text, "-Infinity", str(2**70)]


def test_the_block_in_the_spec_is_a_real_one():
    assert (GOLDEN / "blocks/open_range.txt").read_text() in (SPEC / "parity.md").read_text("utf-8")


@pytest.mark.parametrize("spelling", ["0.1", "1e-1", "0.10000000000000001"])
def test_floats_with_the_same_bits_are_equal(spelling):
    assert differences(BEST, BEST.replace("0.1", spelling)) == []


@pytest.mark.parametrize(
    ("block", "old", "new"),
    [
        (BEST, "0.1", repr(math.nextafter(0.1, 1))),
        (BEST, "0.0", "-0.0"),
        (BEST, "0.0", "0"),
        (BEST, '"1.0"', '"1.00"'),
        (BEST, "study: s", "study: S"),
        (BEST, "study: s", 'study: "s"'),
        (BEST, "seed: 1", "seed: 01"),
        (BEST, "param.a", "param.aa"),
        (FRONT, "2.0 1.0", "2.0 1.5"),
        (FRONT, "2.0 1.0", "2.0"),
        (FRONT, "\nrange.0.x: 0 1", ""),
    ],
    ids=lambda text: text[-20:],
)
def test_any_other_change_is_a_difference(block, old, new):
    assert differences(block, block) == []
    changed = block.replace(old, new)
    assert len(differences(block, changed)) == len(differences(changed, block)) == 1


@pytest.mark.parametrize(
    ("block", "why"),
    [
        (BEST.replace("/1", "/2"), "first line"),
        (BEST.replace("\n", "\r\n"), "first line"),
        (BEST.replace("param.a", "param.c"), "out of order"),
        (BEST + '\nbest.param."b c": 1', "twice"),
        (BEST + '\nbest.param."\\ud83d\\ude00": 1\nbest.param."\\ufb01": 1', "out of order"),
        (FRONT.replace("front.9", "front.11"), "out of order"),
        (BEST.replace("seed: 1\ntrials: 12", "trials: 12\nseed: 1"), "out of order"),
        (BEST.replace("seed: 1\n", ""), "must begin"),
        (BEST + "\nspeed: 1", "unknown"),
        (BEST + " ", "not `key: value`"),
        (BEST.replace("study: s", "study: é"), "ASCII"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_wrong_block_is_refused_even_if_both_arms_print_it(block, why):
    with pytest.raises(BlockError, match=why):
        differences(block, block)


def test_the_block_is_the_end_of_the_output():
    assert last_block(f"some words\n{FRONT}\n{BEST}\n") == BEST
    with pytest.raises(BlockError, match="no parity block"):
        last_block("some words\n")
