"""The Node reader and atune make the same of any journal."""

import json
import math
import random
import re
import struct
import subprocess

import pytest

import atune
from atune.journal.records import SHAPES
from tests.journal.reading import chained, golden, records_in
from tests.journal.test_random_histories import play
from tests.support import need_program
from tools.goldens.files import GOLDEN, SPEC, replay_path, replayed
from tools.goldens.studies import STORIES
from tools.parity.arms import READER, read_with_node
from tools.parity.check import (
    GOLDEN_JOURNALS,
    blocks_of,
    check_goldens,
    check_vectors,
    disagreements,
)

# For the fields that the fold's rules turn on.
OTHER_VALUES = {
    **dict.fromkeys(["worker", "study", "trial", "parent", "replaces", "dead"], (0, 1, 2)),
    **dict.fromkeys(["epoch", "view", "step", "index", "replicate"], (1, 2, 3)),
    **dict.fromkeys(["from", "to", "state"], tuple(map(str, atune.TrialState))),
    "used": ([], ["x"]),
    "ahead": (True, False),
    "cost": (1, 0.5),
}


@pytest.fixture(autouse=True)
def node():
    return need_program("node")


@pytest.fixture
def read_twice(tmp_path):
    """For each journal: its path, the Node reader's account and atune's."""

    def read(contents):
        paths = [tmp_path / f"{index}.jsonl" for index in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        replays = (json.loads(replayed(content)) for content in contents)
        return list(zip(paths, read_with_node(paths), replays, strict=True))

    return read


def assert_agreement(readings):
    for path, reading, expected in readings:
        # atune pauses and reads a damaged file again, so those blocks are left to the goldens.
        blocks = reading["blocks"] if expected["status"] else blocks_of(path, expected)
        assert disagreements(reading, expected, blocks) == [], path


def test_every_golden_reads_as_expected():
    found = check_goldens(GOLDEN_JOURNALS)
    assert len(found) > 40 and {path.name: wrong for path, wrong in found.items() if wrong} == {}


def test_each_recovery_golden_is_refused_by_its_own_label():
    refused = [
        path for path in GOLDEN_JOURNALS if json.loads(replay_path(path).read_text())["status"]
    ]
    labels = [reading["refusal"]["case"] for reading in read_with_node(refused)]
    assert labels == [path.name.split(".")[0] for path in refused]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"one": 1.0', '"one": 1'),
        ('"values": [-0.0]', '"values": [0.0]'),
        ("18446744073709551615", "18446744073709551616"),
        ('"waiting": 0,\n', ""),
        ('"status": 0', '"status": 1'),
    ],
)
def test_a_golden_that_expects_something_else_fails(tmp_path, old, new):
    journal = tmp_path / "values.jsonl"
    journal.write_bytes(golden("studies/values"))
    expected = (GOLDEN / "studies/values.replay.json").read_text()
    replay_path(journal).write_text(expected.replace(old, new))
    assert len(check_goldens([journal])[journal]) == 1


def test_the_seed_vectors_hold_and_a_wrong_one_of_each_kind_is_named(tmp_path):
    assert check_vectors() == []
    vectors = json.loads((SPEC / "seed_vectors.json").read_text())
    vectors["trial_seeds"][0]["number"] += 1
    vectors["objective_seeds"][0]["seed"] += 1
    vectors["streams"][0]["words"][-1] = "0"
    vectors["draws"][2]["value"] = -0.0
    (tmp_path / "vectors.json").write_text(json.dumps(vectors))
    assert len(check_vectors(tmp_path / "vectors.json")) == 4


def test_a_draw_that_is_one_bit_off_is_named(read_twice):
    records = records_in(golden("studies/front"))
    drawn = next(record["params"] for record in records if record["op"] == "params")
    drawn["drop"] = math.nextafter(drawn["drop"], 1)
    [(path, reading, expected)] = read_twice([chained(records)])
    [found] = disagreements(reading, expected, blocks_of(path, expected))
    assert 'trial 0, "drop"' in found


@pytest.mark.slow
def test_cuts_and_changed_bytes_are_judged_alike(read_twice):
    rng, contents = random.Random(0), []
    for name in ("whole", "sealed.twice", "sealed.nuls", "copied") * 60:
        whole = golden(f"recovery/{name}")
        line_end = rng.choice([found.start() for found in re.finditer(b"\n", whole)])
        at = rng.choice(
            [rng.randrange(len(whole)), rng.randrange(175), line_end + rng.randint(-45, 9)]
        )
        byte = bytes([rng.choice(b'\0\n\r ~}"x0\xff')])
        rest = rng.choice(
            [b"", bytes(9), whole[at + 1 :], byte + whole[at + 1 :], byte + whole[at:]]
        )
        contents.append(whole[:at] + rest)
    readings = read_twice(contents)
    assert_agreement(readings)
    met = {reading["refusal"]["case"] for _, reading, _ in readings if reading["refusal"]}
    assert met >= {"cut-header", "wrong-hash", "wrong-seal", "junk-inside"}


@pytest.mark.slow
def test_a_changed_or_missing_record_is_folded_or_refused_alike(read_twice):
    rng, contents = random.Random(0), []
    for name in [*STORIES] * 15:
        records = records_in(golden(f"studies/{name}"))
        record = records[at := rng.randrange(1, len(records))]
        shape = SHAPES.get(record["op"], SHAPES["heartbeat"])
        field = rng.choice(sorted((shape.required | shape.optional).keys() & OTHER_VALUES.keys()))
        if rng.random() < 0.2:
            del records[at]
        else:
            record[field] = rng.choice(OTHER_VALUES[field])
        contents.append(chained(records))
    readings = read_twice(contents)
    for _, reading, expected in readings:
        reading["draws"]["wrong"] = []  # A value may have moved to another trial.
        for replay in (reading["replay"], expected["stdout"]):
            if replay["damage"]:
                assert replay["damage"].pop("case") in ("malformed", "broken-rule")
    assert_agreement(readings)
    assert 30 < sum(reading["status"] for _, reading, _ in readings) < len(readings) - 30


def test_an_open_range_that_does_not_fit_its_declaration_is_refused_alike(read_twice):
    changes = [{"low": 0.5}, {"high": 2.0}, {"step": 0.3}, {"growth": {"low": 1, "high": 1}}]
    changes += [{"growth": {"low": 0, "high": 1, "factor": factor}} for factor in (1.0, 3)]
    header, worker, first, *_ = records_in(golden("studies/open_range"))
    del first["more"]
    readings = read_twice([chained([header, worker, first | change]) for change in changes])
    statuses = [(reading["status"], expected["status"]) for _, reading, expected in readings]
    assert statuses == [(1, 1)] * 5 + [(0, 0)]


def test_the_reader_knows_every_keyword_of_the_schema():
    def keywords(schema):
        for key, inner in schema.items() if isinstance(schema, dict) else ():
            yield key
            named = key in ("properties", "$defs")
            for each in inner.values() if named else inner if isinstance(inner, list) else [inner]:
                yield from keywords(each)

    used = set(keywords({"$defs": json.loads((SPEC / "schema.json").read_text())["$defs"]}))
    known = set(re.findall(r"([$\w]+): \(", READER.with_name("records.mjs").read_text()))
    assert used - known == {"$defs"}


def test_random_histories_read_alike(read_twice):
    storages = [atune.MemoryStorage() for _ in range(4)]
    for seed, storage in enumerate(storages):
        play(storage, seed)
    readings = read_twice([bytes(storage.content) for storage in storages])
    assert_agreement(readings)
    assert all(reading["draws"]["checked"] for _, reading, _ in readings)


def test_floats_are_spelled_alike_and_grids_drawn_alike(read_twice):
    rng, storage = random.Random(0), atune.MemoryStorage()
    floats = [*struct.unpack("200d", rng.randbytes(1600)), -0.0, 5e-324, math.nan, math.inf]
    floats += [digits * 10.0**power for power in range(-8, 23) for digits in (1, -1.25)]
    study = atune.create_study(storage=storage)
    trial = study.ask()
    for index, value in enumerate(floats):
        trial.suggest_categorical(f"f{index}", [value])
    for index in range(100):
        low, step = round(rng.uniform(-9, 9), rng.choice([1, 17])), rng.choice([0.1, 1 / 3, 1e-7])
        trial.suggest_float(f"g{index}", low, low + step * rng.choice([1, 3, 7.5]), step=step)
    for name, step in [("short", 0.1), ("single", 0.10000000149011612)]:
        trial.suggest_float(name, 0, 0.7 + 0.1, step=step)
    study.tell(trial, 0.0)
    [(_, reading, _)] = readings = read_twice([bytes(storage.content)])
    assert_agreement(readings)
    assert reading["blocks"] == [atune.parity_block(study)]
    assert reading["draws"]["checked"] == len(floats) + 102


@pytest.mark.parametrize(
    ("journal", "status", "said"),
    [
        ("recovery/torn-line.jsonl", 0, "atune-parity/1\nstudy: study\n"),
        ("recovery/wrong-hash.jsonl", 1, "line 7: wrong-hash"),
        ("recovery/newer-format.jsonl", 2, "newer-format"),
        ("missing.jsonl", 2, "no such file"),
    ],
)
def test_the_command_prints_blocks_or_says_why_not(node, journal, status, said):
    done = subprocess.run([node, READER, "block", GOLDEN / journal], capture_output=True, text=True)
    assert done.returncode == status and said in (done.stderr if status else done.stdout)
