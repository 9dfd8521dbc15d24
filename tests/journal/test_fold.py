"""What the fold refuses, and that a refusal leaves no trace."""

import copy
import itertools
from array import array
from dataclasses import fields, is_dataclass

import pytest

import atune
from atune.journal.fold import fold_all
from atune.journal.savepoint import Savepoint
from atune.journal.state import JournalState
from atune.model.states import MOVES, TrialState
from tests.journal.reading import golden, records_in, scan, shown
from tools.goldens.stage import Stage, about, forge, move
from tools.goldens.studies import STORIES

# Trial 0 is complete and trial 1 waits. Then trial 2 runs its second attempt, and 3 is paused.
BASE = forge(
    golden("recovery/whole"),
    {"op": "distribution", "id": 0, "kind": "float", "low": 0.0, "high": 1.0},
    {"op": "distribution", "id": 1, "kind": "int", "low": 0, "high": 1},
    about(2, "create", id=2, why="sample"),
    move(2, "waiting", "running", "ask", epoch=1),
    about(2, "params", epoch=1, view=5, params={"x": 0.5}, distributions={"x": 0}),
    move(2, "running", "waiting", "released", epoch=1),
    move(2, "waiting", "running", "ask", epoch=2),
    about(3, "import", id=7, state="paused"),
)
REPORT = {"step": 1, "values": [1.0]}
STUDY = {"op": "study", "study": 1, "name": "other", "seed": 0, "directions": ["minimize"]}
RANGE = {"op": "distribution", "id": 2, "kind": "float", "low": 0.0, "high": 1.0}


def running(op, **fields):
    return about(2, op, epoch=2, **fields)


def proposal(value, distribution, name="x"):
    return running("params", params={name: value}, distributions={name: distribution})


# Each commit is refused at its last record, with these words.
REFUSALS = [
    ("is running, not waiting", move(2, "waiting", "running", "race", epoch=3)),
    ("needs epoch 1", move(1, "waiting", "running", "ask", epoch=2)),
    ("needs epoch 2", move(2, "running", "complete", "back", epoch=1, values=[1.0])),
    ("needs epoch None", move(1, "waiting", "failed", "cancelled", epoch=1)),
    ("2 values for 1", move(2, "running", "complete", "told", epoch=2, values=[1.0, 2.0])),
    ("not a float", move(2, "running", "complete", "told", epoch=2, values=[1])),
    ("does not own", about(2, "report", epoch=1, **REPORT)),
    ("does not own", about(2, "report", **REPORT)),
    ("does not own", about(1, "trial_attr", epoch=1, key="k", value=1)),
    ("can no longer change", about(0, "constraints", values=[])),
    ("no trial 4", about(4, "report", **REPORT)),
    ("no trial -1", about(-1, "report", **REPORT)),
    ("no study", about(0, "report", **REPORT) | {"study": 1}),
    ("was deleted", {"op": "delete_study", "study": 0}, running("report", **REPORT)),
    ("worker 1 was never described", running("report", worker=1, **REPORT)),
    ("time is out of range", running("report", time=2**62, **REPORT)),
    ("lacks step", running("report", values=[1.0])),
    ("step must be", running("report", step=-1, values=[1.0])),
    ("step must be", running("report", step=True, values=[1.0])),
    ("no replicate 1", running("report", replicate=1, **REPORT)),
    ("ended already", *[running("replicate", index=0, seed=1, values=[1.0])] * 2),
    ("next trial is 4", about(5, "create", id=8, why="gap")),
    ("not above", about(4, "create", id=7, why="reused")),
    ("no trial 9", about(4, "create", id=8, why="fork", parent=9)),
    ("list or an object", about(4, "create", id=8, why="enqueue", fixed={"x": [1]})),
    ("not a number", proposal("high", 0)),
    ("never described", proposal(0.5, 2)),
    ("cannot also be int", proposal(1, 1)),
    ("different parameters", running("params", params={}, distributions={"x": 0})),
    ("no value for 'y'", running("params", used=["y"])),
    ("cannot have seen", running("params", view=6)),
    ("cannot have seen", running("decision", view=99, action="prune", reason="")),
    ("does not own", running("retry", dead=5, policy="requeue", why="")),
    ("policy", running("retry", dead=0, policy="ignore", why="")),
    ("never described", proposal(0.5, False)),
    ("has not ended", running("late", to="complete")),
    ("only a finished one", about(2, "set_aside", why="")),
    ("set aside already", *[about(0, "set_aside", why="")] * 2),
    ("exists already", STUDY | {"name": "study"}),
    ("next study is 1", STUDY | {"study": 2}),
    ("minimize", STUDY | {"directions": ["up"]}),
    ("next distribution is 2", RANGE | {"id": 0}),
    ("greater than high", RANGE | {"low": 2.0}),
    ("kind must be", RANGE | {"kind": "normal"}),
    ("next worker is 1", {"op": "worker", "worker": 0}),
    ("only the first line", {k: v for k, v in records_in(BASE)[0].items() if k != "seq"}),
]


def dump(value):
    """All that a state holds, as plain data, less its caches."""
    if is_dataclass(value):
        names = [spec.name for spec in fields(value) if spec.name != "caches"]
        return {name: dump(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return [(repr(key), dump(item)) for key, item in value.items()]
    return list(map(dump, value)) if isinstance(value, list | tuple | array) else repr(value)


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: f"{case[-1]['op']}: {case[0]}")
def test_a_reader_names_a_record_that_breaks_a_rule(case):
    words, *records = case
    content = forge(BASE, *records)
    with pytest.raises(atune.Damage, match=words) as refusal:
        scan(content)
    assert refusal.value.line == content.count(b"\n")


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: f"{case[-1]['op']}: {case[0]}")
def test_a_refused_commit_is_neither_written_nor_remembered(case):
    words, *records = case
    stage = Stage(BASE)
    journal = stage.worker().journal
    with journal.read() as state:
        before = dump(state)
    sound = [running("report", **REPORT), proposal(1, 1, name="n")]
    stamped = [{"worker": 0, "time": 0} | record for record in [*sound, *records]]
    with pytest.raises(atune.AtuneError, match=words):
        journal.commit(lambda draft: draft.records.extend(stamped))
    with journal.read() as state:
        assert stage.content == BASE and dump(state) == before


@pytest.mark.parametrize(("source", "target"), list(itertools.product(TrialState, repeat=2)))
def test_only_the_moves_in_the_table_are_accepted(source, target):
    epoch = {"epoch": 1} if "running" in (source, target) else {}
    content = forge(
        BASE,
        about(4, "import", id=8, state=source),
        move(4, source, target, "test", values=[1.0], **epoch),
    )
    if target in MOVES.get(source, ()):
        assert scan(content).state.studies[0].trials[4].state is target
    else:
        with pytest.raises(atune.Damage, match="cannot become"):
            scan(content)


@pytest.mark.slow
@pytest.mark.parametrize("name", STORIES)
def test_a_savepoint_restores_exactly_and_the_fold_can_go_on(name):
    header, *records = records_in(golden(f"studies/{name}"))
    state = JournalState(header)
    for index, record in enumerate(records):
        before = dump(state)
        for undone in (records[index : index + 1], records[index : index + 3], records[index:]):
            savepoint = Savepoint(state, undone)
            for ahead in undone:
                fold_all(state, [ahead])
            savepoint.restore()
            assert dump(state) == before, record
        fold_all(state, [record])
    assert dump(state) == dump(scan(golden(f"studies/{name}")).state)


@pytest.mark.parametrize("name", STORIES)
def test_a_field_from_a_later_version_changes_nothing(name):
    header, *records = records_in(golden(f"studies/{name}"))
    state = JournalState(header)
    for record in copy.deepcopy(records):
        for part in (record, record.get("seed_protocol", {}), record.get("growth", {})):
            part["later"] = [1]
        fold_all(state, [record])
    assert shown(state) == shown(scan(golden(f"studies/{name}")).state)


def test_a_field_of_any_wrong_type_is_refused_or_shown_and_never_crashes():
    wrong = [None, True, -1, 0.5, "x", [], [[]], [[None, None]], {}, {"x": []}, {"name": {}}]
    tried = set()
    for name in STORIES:
        header, *records = records_in(golden(f"studies/{name}"))
        for index, record in enumerate(records):
            fresh = [k for k in record if k not in ("seq", "op") and (record["op"], k) not in tried]
            tried |= {(record["op"], key) for key in fresh}
            for key, value in itertools.product(fresh, wrong):
                state = JournalState(header)
                for earlier in records[:index]:
                    fold_all(state, [earlier])
                try:
                    fold_all(state, [record | {key: value}])
                except atune.AtuneError:
                    continue
                assert shown(state).startswith("["), (record, key, value)
