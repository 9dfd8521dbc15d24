"""Values come back as they went in, and the limits bind writers and readers alike."""

import itertools
import math
import random
import struct

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import atune
from atune.journal import lines, scanner
from atune.journal.lines import MARKER, MAX_LINE_BYTES, START, chain, encode_commit, hash_of, suffix
from atune.journal.values import decode_float, decode_value, encode_float, encode_value
from atune.model.distributions import exact_key
from atune.model.plain import MAX_INTEGER_BITS, MAX_NESTING
from tests.journal.reading import golden, scan
from tools.goldens.stage import Stage, forge

WHOLE = golden("recovery/whole")
KEYS = st.sampled_from(["$float", "$int", "$object", "hash", "seq", "more"]) | st.text(max_size=3)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5)
EDGES = st.sampled_from([-(2**63) - 1, -(2**63), 2**64 - 1, 2**64, "NaN", "0" * 32, ',"hash":"'])
VALUES = st.recursive(
    SCALARS | EDGES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=8,
)


def exactly(value):
    if isinstance(value, dict):
        return {"members": [(key, exactly(item)) for key, item in value.items()]}
    return [exactly(item) for item in value] if isinstance(value, list) else exact_key(value)


def stored(value):
    stage = Stage(WHOLE)
    stage.study().set_user_attr("key", value)
    return scan(bytes(stage.content)).state.studies[0].user_attrs["key"]


def attr(value):
    return {"op": "study_attr", "study": 0, "key": "key", "value": value}


def nested(depth, wrap):
    value = math.nan
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(VALUES)
def test_a_value_keeps_its_types_bits_and_order(value):
    assert exactly(stored(value)) == exactly(value)
    [line] = encode_commit([attr(encode_value(value))], START.seq, START.hash)
    assert line.count(MARKER) == 1


def test_any_float_keeps_its_bits():
    rng = random.Random(0)
    for _ in range(20_000):
        # Exponents at both ends give subnormals, and NaNs with a payload.
        exponent = rng.choice([0, 2047, rng.getrandbits(11)])
        bits = (rng.getrandbits(1) << 63 | exponent << 52 | rng.getrandbits(52)).to_bytes(8)
        written = orjson.dumps(encode_float(*struct.unpack(">d", bits)))
        assert struct.pack(">d", decode_float(orjson.loads(written))) == bits


def test_numpy_values_become_plain_ones():
    given = [np.float32(0.5), np.int64(3), np.True_, np.array([[1.0, np.inf]]), np.str_("a")]
    assert exactly(stored(given)) == exactly([0.5, 3, True, [[1.0, math.inf]], "a"])


@pytest.mark.parametrize(
    "value",
    [
        *[{"$float": text} for text in ("nan", "1.5", 1, "NaN:7ff0000000000000", "NaN:00")],
        *[{"$int": text} for text in (5, "1_000", " 5", "+5", "٥", "9" * 5000)],  # noqa: RUF001
        {"$object": []},
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_tag_with_the_wrong_content_is_refused(value):
    with pytest.raises(ValueError):
        decode_value(value)


@pytest.mark.parametrize(
    ("largest", "beyond"),
    [
        (1 - 2**MAX_INTEGER_BITS, 2**MAX_INTEGER_BITS),
        *[
            (nested(MAX_NESTING, wrap), nested(MAX_NESTING + 1, wrap))
            for wrap in (lambda v: [v], lambda v: {"a": v}, lambda v: {"$object": v})
        ],
    ],
    ids=["integer", "lists", "objects", "tags"],
)
def test_a_limit_on_values_binds_writers_and_readers_at_the_same_point(largest, beyond):
    assert exactly(stored(largest)) == exactly(largest)
    stage = Stage(WHOLE)
    with pytest.raises(atune.UsageError, match="more than"):
        stage.study().set_user_attr("key", beyond)
    assert stage.content == WHOLE
    for record in (attr(encode_value(beyond)), attr(0) | {"later": encode_value(beyond)}):
        with pytest.raises(atune.Damage, match="line 10.*malformed"):
            scan(forge(WHOLE, record))


def test_endless_nesting_is_damage_and_no_crash():
    body = b'{"seq":10,"op":"heartbeat","worker":0,"time":0,"x":' + b"[" * 10**5 + b"]" * 10**5
    with pytest.raises(atune.Damage, match="line 10"):
        scan(WHOLE + body + suffix(chain(hash_of(WHOLE[:-1]), body)))


def test_the_limit_on_a_line_binds_writers_and_readers_at_the_same_point(monkeypatch):
    room = MAX_LINE_BYTES - len(forge(WHOLE, attr("")).splitlines()[-1])
    longest = forge(WHOLE, attr("x" * room))
    assert scan(longest[:-1] + b"\r\n").state.seq == 10
    with pytest.raises(atune.UsageError, match="past the limit"):
        forge(WHOLE, attr("x" * (room + 1)))
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2 * MAX_LINE_BYTES)
    with pytest.raises(atune.Damage, match="line 10.*longer than"):
        scan(forge(WHOLE, attr("x" * (room + 1))))


def test_a_longest_line_that_was_cut_and_padded_can_still_be_sealed(monkeypatch):
    for module in (lines, scanner):
        monkeypatch.setattr(module, "MAX_LINE_BYTES", 1000)
    room = 1000 - len(forge(WHOLE, attr("")).splitlines()[-1])
    longest = forge(WHOLE, attr("x" * room))
    for lost, padding in [(1, 1), (2, 0), (2, 2), (500, 5000)]:
        stage = Stage(longest[:-lost] + bytes(padding))
        stage.study().set_user_attr("after", 1)
        assert scan(bytes(stage.content)).state.studies[0].user_attrs["after"] == 1


@pytest.mark.parametrize("byte", [b"\0", b"x"])
def test_a_line_without_end_is_refused_at_a_limit(byte):
    endless = itertools.chain([b"\n"], itertools.repeat(byte * 2**20))
    with pytest.raises(atune.Damage, match=r"line 10.*longer than"):
        list(scanner.Scanner(scan(WHOLE).scanner.head).commits(endless))


@pytest.mark.parametrize("merge", [False, True])
def test_the_limit_on_a_commit_binds_writers_and_readers_at_the_same_point(monkeypatch, merge):
    records = [attr("x" * 100)] * 3
    content = forge(WHOLE, *records)
    size = sum(map(len, content.splitlines()[-3:-1]))
    for module in (lines, scanner):
        monkeypatch.setattr(module, "MAX_COMMIT_BYTES", size)
    assert scan(forge(WHOLE, *records), merge=merge).state.seq == 12
    for module in (lines, scanner):
        monkeypatch.setattr(module, "MAX_COMMIT_BYTES", size - 1)
        monkeypatch.setattr(module, "MAX_LINE_BYTES", size - 1)  # Never the larger of the two.
    with pytest.raises(atune.UsageError, match="commit is past the limit"):
        forge(WHOLE, *records)
    with pytest.raises(atune.Damage, match="line 11.*commit is past the limit"):
        scan(content, merge=merge)


@pytest.mark.parametrize("value", [{1, 2}, b"x", {1: 2}, 1j, "\ud800", [range(2)]], ids=ascii)
def test_what_json_cannot_hold_is_refused_before_anything_is_written(value):
    stage = Stage(WHOLE)
    with pytest.raises(atune.UsageError):
        stage.study().set_user_attr("key", value)
    assert stage.content == WHOLE
