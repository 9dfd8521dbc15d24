"""The goldens, the spec and the code say the same."""

import json
import re
from dataclasses import fields

import pytest
from jsonschema import Draft202012Validator

from atune import FrozenTrial
from atune.journal import header, lines
from atune.journal.records import SHAPES, SKIPPABLE_SHAPES
from atune.model.states import MOVES
from tests.journal.reading import golden, records_in
from tools.goldens import files, frozen
from tools.goldens.files import GOLDEN, ROOT, SPEC, read, replay_path

JOURNALS = [path for path in files.golden_files() if ".jsonl" in path.name]
BLESS = "if the change is meant, run: python -m tools.bless"


def expected(journal):
    return json.loads(replay_path(journal).read_text())


def page(name):
    return (SPEC / name).read_text("utf-8")


def rows(text):
    """The cells of each table row that begins with a name in backticks."""
    found = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("| `")]
    return [[cell.strip(" `") for cell in row] for row in found]


@pytest.fixture(scope="module")
def sound_records():
    sound = [path for path in JOURNALS if expected(path)["status"] == 0]
    return [record for path in sound for record in records_in(read(path))]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(page("schema.json"))
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_goldens_are_written_again_byte_for_byte():
    written = files.journals()
    known = {*written, *map(replay_path, written), *frozen.frozen_files()}
    assert known == set(files.golden_files()), BLESS
    assert [path.name for path in written if read(path) != written[path]] == [], BLESS


def test_no_golden_of_a_released_format_has_changed():
    stored = {path: read(path) for path in frozen.frozen_files()}
    assert stored and frozen.broken_by(stored) == []
    pinned = GOLDEN / "studies" / "optimize.jsonl"
    for path, old, new in [(pinned, b"\n", b"\r\n"), (replay_path(pinned), b"complete", b"pruned")]:
        assert frozen.broken_by(stored | {path: stored[path].replace(old, new)}) == [pinned]


@pytest.mark.parametrize("journal", JOURNALS, ids=lambda path: path.name)
def test_a_golden_replays_as_expected(journal):
    assert files.replayed(journal).decode() == replay_path(journal).read_text(), BLESS


def test_the_schema_the_vectors_and_the_examples_are_current():
    assert [path.name for path, new in files.spec_files().items() if read(path) != new] == [], BLESS


def test_the_goldens_hold_to_the_schema(validator, sound_records):
    for record in {record["hash"]: record for record in sound_records}.values():
        validator.validate(record)


@pytest.mark.parametrize(
    "change",
    [
        {"op": "merge"},
        {"op": "report"},
        {"to": "done"},
        {"hash": "abc"},
        {"values": ["nan"]},
        {"epoch": 0},
        {"time": 2**62},
        {"op": "trial_attr", "key": "k", "value": [{"$int": 5}]},
    ],
    ids=str,
)
def test_the_schema_refuses_a_wrong_record(validator, change):
    sound = next(r for r in records_in(golden("recovery/whole")) if r["op"] == "transition")
    assert validator.is_valid(sound)
    assert not validator.is_valid(sound | change)


def test_the_goldens_have_every_record_and_every_legal_move(sound_records):
    assert {record["op"] for record in sound_records} >= (SHAPES | SKIPPABLE_SHAPES).keys()
    made = {(r["from"], r["to"]) for r in sound_records if r["op"] == "transition"}
    assert made == {(source, target) for source in MOVES for target in MOVES[source]}


def test_each_row_of_the_recovery_table_has_goldens_that_end_as_it_says():
    statuses = {row[0]: int(row[-1]) for row in rows(page("recovery.md"))}
    journals = {path: path.name.split(".")[0] for path in JOURNALS if path.match("recovery/*")}
    assert set(journals.values()) == statuses.keys()
    for path, label in journals.items():
        outcome = expected(path)
        assert outcome["status"] == statuses[label], path.name
        if outcome["stdout"]:
            damage, torn = outcome["stdout"]["damage"], outcome["stdout"]["torn"]
            assert (damage and damage["case"]) == (label if statuses[label] else None), path.name
            assert bool(torn) == label.startswith(("torn", "nul")), path.name


def test_the_recovery_table_has_every_damage_that_the_code_can_name():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "atune/journal").glob("*.py"))
    named = set(re.findall(r'Damage\(\s*"([a-z-]+)"', source))
    assert named == {row[0] for row in rows(page("recovery.md")) if row[-1] == "1"}


def test_the_spec_lists_every_field_of_every_record():
    _, *parts = re.split(r"^### `(\w+)`$", page("records.md"), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert sections.keys() == (SHAPES | SKIPPABLE_SHAPES).keys()
    common = {"seq", "op", "hash", "more", "skippable", "worker", "time", "study", "trial"}
    for op, shape in (SHAPES | SKIPPABLE_SHAPES).items():
        listed = {row[0]: row[2] == "yes" for row in rows(sections[op]) if row[0] not in common}
        names = (shape.required | shape.optional).keys() - common
        assert listed == {name: name in shape.required for name in names}, op


def test_the_spec_has_the_moves_the_snapshot_and_the_limits_of_the_code():
    moves, snapshot = page("fold.md").split("## A trial's snapshot")
    listed = {row[0]: set(re.findall(r"\w+", row[1])) for row in rows(moves) if len(row) == 2}
    assert listed == MOVES
    assert [row[0] for row in rows(snapshot)] == [spec.name for spec in fields(FrozenTrial)]
    limits = [lines.MAX_LINE_BYTES, lines.MAX_PADDED_BYTES, lines.MAX_COMMIT_BYTES]
    for limit in (header.MAX_HEADER_BYTES, *limits):
        assert f"| {limit:,} bytes |" in page("README.md")


def test_no_golden_study_depends_on_a_path():
    for path in (GOLDEN / "studies").iterdir():
        assert b"File \\" not in read(path) and bytes(ROOT) + b"/" not in read(path), path.name
