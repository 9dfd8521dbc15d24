"""The streams are those of journal_spec/seeding.md, computed here with another ChaCha8."""

import json
import random
from hashlib import sha256

import pytest
from randomgen import ChaCha

import atune
from atune.seeding.chacha import blocks
from atune.seeding.streams import Stream, first_words, objective_seed, trial_seed
from tools.goldens.files import SPEC

VECTORS = json.loads((SPEC / "seed_vectors.json").read_text())


def their_words(key, count, block=0):
    # Its counter is in 32-bit words.
    generator = ChaCha(key=int.from_bytes(key, "little"), counter=16 * block, rounds=8)
    return generator.random_raw(count).tolist()


def u64(number):
    return number.to_bytes(8, "little")


def spec_seed(study_seed, number, tag):
    digest = sha256(u64(study_seed) + u64(number) + tag.encode()).digest()
    return int.from_bytes(digest[:8], "little")


@pytest.mark.parametrize("count", [0, 1, 2, 7, 64, 300])
def test_a_batch_of_blocks_equals_randomgens(count):
    rng = random.Random(count)
    keys = [rng.choice([rng.randbytes(32), bytes(32), b"\xff" * 32]) for _ in range(count)]
    counters = [rng.choice([0, 1, 2**32 - 1, 2**32, 2**59]) for _ in keys]
    expected = [w for key, at in zip(keys, counters, strict=True) for w in their_words(key, 8, at)]
    assert blocks(keys, counters) == expected


def test_a_stream_is_the_same_however_it_is_taken():
    stream = Stream(5, "x")
    taken = [word for count in (1, 0, 31, 1, 100, 7) for word in stream.words(count)]
    assert [*taken, stream.word()] == their_words(sha256(u64(5) + b"x").digest(), 141)
    assert first_words(5, ["y", "x"]) == [Stream(5, "y").word(), taken[0]]


def test_the_seed_vectors_follow_the_spec():
    for vector in VECTORS["trial_seeds"]:
        given = vector["study_seed"], vector["number"], vector["tag"]
        assert trial_seed(*given) == spec_seed(*given) == int(vector["seed"], 16)
    for vector in VECTORS["objective_seeds"]:
        given, index = (vector["study_seed"], vector["number"]), vector["replicate"]
        tag = "objective" if index is None else f"replicate:{index}"
        assert objective_seed(*given, index) == spec_seed(*given, tag) % 2**32 == vector["seed"]


def test_the_stream_vectors_follow_the_spec():
    for vector in VECTORS["streams"]:
        seed, words = int(vector["seed"], 16), [int(word, 16) for word in vector["words"]]
        key = sha256(u64(seed) + vector["name"].encode()).digest()
        assert key.hex() == vector["key"]
        assert Stream(seed, vector["name"]).words(10) == their_words(key, 10) == words


def test_a_study_draws_what_the_spec_says_whatever_else_it_draws():
    study = atune.create_study(seed=7)
    for number in range(4):
        trial = study.ask()
        trial.suggest_int(f"other {number}", 0, 9)
        [word] = their_words(sha256(u64(spec_seed(7, number, "sampler")) + b"x").digest(), 1)
        assert trial.suggest_float("x", 0, 1) == (word >> 11) / 2**53
        assert trial.seed == spec_seed(7, number, "objective") % 2**32
        study.tell(trial, 0.0)
