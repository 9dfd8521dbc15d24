import csv
import io
import json
import math
import os
import random
import re
import stat
import struct
import sys
from datetime import UTC, datetime, timedelta

import pandas
import pyarrow.parquet
import pytest

import atune
from atune.audit import export, exporting
from tests.audit.journals import Cluster, cli, climbing
from tests.cli.terminal import on_terminal
from tests.docs_support import run_page
from tests.support import bowl, run_atune

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def csv_rows(*arguments, status=0):
    printed = cli("export", *arguments, status=status).stdout_bytes.decode()
    return list(csv.DictReader(io.StringIO(printed, newline="")))


def parquet_table(journal, *arguments):
    cli("export", journal, "-o", out := journal.with_suffix(".parquet"), *arguments)
    return pyarrow.parquet.read_table(out)


def with_attributes(path, attributes):
    """One complete trial for each mapping."""
    study = (cluster := Cluster()).worker()
    for members in attributes:
        trial = study.ask()
        for key, value in members.items():
            trial.set_user_attr(key, value)
        cluster.clock.advance(1.5)
        study.tell(trial, -1.0)
    return cluster.save(path)


@pytest.fixture
def small(journal):
    (cluster := Cluster()).worker(metric_names=["loss"]).optimize(bowl, 12)
    return cluster.save(journal)


def test_both_formats_hold_what_the_study_holds(small):
    trials = atune.replay(small).study().trials
    for rows in csv_rows(small), parquet_table(small).to_pylist():
        assert [int(row["number"]) for row in rows] == list(range(12))
        assert [float(row["value_loss"]) for row in rows] == [trial.value for trial in trials]
        assert [float(row["params_x"]) for row in rows] == [trial.params["x"] for trial in trials]
        assert [bool(row["params_rate"]) for row in rows] == ["rate" in t.params for t in trials]
    assert [row["params_kind"] for row in csv_rows(small)] == [
        str(t.params["kind"]) for t in trials
    ]
    assert parquet_table(small)["params_layers"].type == pyarrow.int64()


def test_floats_keep_their_bits(journal):
    draw = random.Random(1)
    floats = [-0.0, 5e-324, sys.float_info.max, math.inf, -math.inf, math.nan, 0.1 + 0.2]
    floats += [draw.uniform(-1, 1) * 10.0 ** draw.randint(-300, 300) for _ in range(50)]
    with_attributes(journal, [{"f": each} for each in floats] + [{}])
    for *rows, absent in csv_rows(journal), parquet_table(journal).to_pylist():
        read = [float(row["user_attrs_f"]) for row in rows]
        assert struct.pack("57d", *read) == struct.pack("57d", *floats)
        assert absent["user_attrs_f"] in ("", None)


def test_times_carry_their_zone(journal):
    with_attributes(journal, [{}])
    [text], [typed] = csv_rows(journal), parquet_table(journal).to_pylist()
    assert datetime.fromisoformat(text["datetime_start"]) == typed["datetime_start"] == NOON
    assert (text["duration"], typed["duration"]) == ("1.5", timedelta(seconds=1.5))


@pytest.mark.parametrize(
    "cells",
    [[1, "1"], [1, 1.0], [True, 1], [2**70, 1], [2**53 + 1, 0.5], ["a", None, 2], [[1], {"k": 2}]],
)
def test_a_mixed_column_is_json_in_parquet_and_loses_nothing(journal, cells):
    table = parquet_table(with_attributes(journal, [{"a": cell} for cell in cells]))
    assert table.schema.field("user_attrs_a").metadata == {b"encoding": b"json"}
    assert repr(list(map(json.loads, table["user_attrs_a"].to_pylist()))) == repr(cells)


def test_whole_and_fractional_numbers_share_a_numeric_column(journal):
    parquet_table(with_attributes(journal, [{"a": 0}, {"a": 0.5}]))
    assert list(pandas.read_parquet(journal.with_suffix(".parquet"))["user_attrs_a"]) == [0, 0.5]


def test_text_is_inert_in_a_spreadsheet_and_numbers_stay_numbers(journal):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", "\rx", " =1", "'x", "\uff1d1"]
    harmless = ["a;b", 'a",=1', "é-1"]
    with_attributes(journal, [{"=a": text, "n": -2} for text in formulas + harmless])
    study = atune.create_study("=s", journal, metric_names=["@m"])
    study.tell(study.ask(), error="-boom")
    *rows, failed = csv_rows(journal)
    assert [row["user_attrs_=a"] for row in rows] == [f"'{text}" for text in formulas] + harmless
    assert (rows[0]["value"], rows[0]["user_attrs_n"]) == ("-1.0", "-2")
    assert (failed["study"], failed["error"]) == ("'=s", "'-boom")
    assert all(name[0].isalpha() for name in failed)
    assert parquet_table(journal)["user_attrs_=a"].to_pylist()[:-1] == formulas + harmless


@pytest.mark.parametrize("separator", ",;\t\u061b")
def test_no_cell_is_a_formula_whatever_the_spreadsheet_splits_at(journal, separator):
    rng = random.Random(0)
    texts = ["\0=1", "x;\0=1", "x;=1+1", "x\t=1+1", "x\n=1+1", 'x;"=1+1"', "\n=1"]
    texts += ["".join(rng.choices(",;\t\u061b\r\n\"' =+-@x", k=8)) for _ in range(300)]
    with_attributes(journal, [{"a": text, "b;=1\t=2": [text]} for text in texts])
    printed = cli("export", journal).stdout_bytes.decode()
    rows = csv.reader(io.StringIO(printed, newline=""), delimiter=separator)
    cells = {cell.replace("\0", "").lstrip() for row in rows for cell in row} - {"-1.0"}
    assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == []

    def exact(cell):
        return re.sub("(^|[;\u061b\t\r\n])'", r"\1", cell)

    read = [{exact(name): exact(cell) for name, cell in row.items()} for row in csv_rows(journal)]
    assert [row["user_attrs_a"] for row in read] == texts
    assert [json.loads(row["user_attrs_b;=1\t=2"])[0] for row in read] == texts


def test_a_semicolon_is_quoted(journal):
    assert ',"x;y",' in cli("export", with_attributes(journal, [{"a": "x;y"}])).stdout


@pytest.mark.parametrize("cells", [[2**53 + 1, -(2**63) + 1], [True, False]])
def test_a_gap_costs_a_column_neither_digits_nor_its_type(journal, cells):
    with_attributes(journal, [*({"a": cell} for cell in cells), {}])
    parquet_table(journal)
    export(journal, journal.with_suffix(".csv"))
    for frame in (
        atune.replay(journal).study().trials_dataframe(),
        pandas.read_parquet(journal.with_suffix(".parquet")),
        pandas.read_csv(journal.with_suffix(".csv"), dtype_backend="numpy_nullable"),
    ):
        assert repr(frame["user_attrs_a"].tolist()) == repr([*cells, pandas.NA])
        assert str(frame["user_attrs_a"].dtype) in ("Int64", "boolean")
    printed = json.loads(cli("replay", journal, "--json").stdout)["studies"][0]["trials"]
    assert [trial["user_attrs"].get("a") for trial in printed] == [*cells, None]


@pytest.mark.parametrize(
    "cells", [[2**64 - 1, None], [2**70, None], [2**53 + 1, 0.5], [1, 1.0], [True, 1], [[1], [2]]]
)
def test_a_frame_keeps_as_they_are_the_cells_that_no_one_type_holds(journal, cells):
    with_attributes(journal, [{"a": cell} for cell in cells])
    frame = atune.replay(journal).study().trials_dataframe()
    assert json.dumps(frame["user_attrs_a"].tolist()) == json.dumps(cells)
    assert frame["number"].dtype == "int64"


def test_escapes_do_not_reach_a_terminal(journal):
    with_attributes(journal, [{"a": "\x1b[2Jgone"}])
    shown = on_terminal([sys.executable, "-m", "atune", "export", journal])
    assert "\\x1b[2Jgone" in shown and "\x1b[2J" not in shown


def test_several_studies_share_a_table_unless_one_is_named(small):
    other = atune.create_study("two", small, directions=["minimize", "maximize"])
    other.tell(other.ask(), [1, 2])
    assert [row["study"] for row in csv_rows(small)] == ["s"] * 12 + ["two"]
    [row] = csv_rows(small, "--study", "two")
    assert (row["values_0"], row["values_1"], "params_x" in row) == ("1.0", "2.0", False)
    assert "no study 'three'" in cli("export", small, "--study", "three", status=2).stderr


@pytest.mark.parametrize("width", [1, 2])
def test_the_reports_are_a_second_table(journal, width):
    study = (cluster := Cluster()).worker(seed_protocol=atune.SeedProtocol(width))
    study.optimize(climbing, 3)
    rows = parquet_table(cluster.save(journal), "--table", "reports").to_pylist()
    own = [(r["number"], r["step"], (r["value"],)) for r in rows if r["replicate"] is None]
    assert own == [(t.number, *point) for t in study.trials for point in t.intermediates] != []
    assert sum(row["replicate"] == 1 for row in rows) == 27 * (width - 1)
    assert len(csv_rows(journal, "--table", "reports")) == len(rows)


def test_an_empty_study_has_columns_and_no_rows(journal):
    atune.create_study("s", journal)
    assert cli("export", journal).stdout.startswith("study,number,state,value,")
    assert parquet_table(journal).num_rows == 0


def test_invented_names_share_a_column_and_none_is_lost(journal):
    attributes = [{"common": n, f"a{n}": n, f"b{n}": n} for n in range(400)]
    rows = csv_rows(with_attributes(journal, attributes))
    assert len(rows[0]) < 220 and "user_attrs_common" in rows[0]
    assert atune.replay(journal).study().trials_dataframe().shape[1] < 220
    for row, given in zip(rows, attributes, strict=True):
        own = {k[11:]: int(v) for k, v in row.items() if k.startswith("user_attrs_") and v}
        assert own | json.loads(row["other_user_attrs"] or "{}") == given


def test_names_that_every_trial_has_keep_their_columns_however_many(journal):
    [row] = csv_rows(with_attributes(journal, [{f"a{n}": n for n in range(300)}]))
    assert sum(name.startswith("user_attrs_") for name in row) == 300


def test_damage_gives_the_sound_part_and_says_so(small, tmp_path):
    lines = small.read_bytes().splitlines(keepends=True)
    small.write_bytes(b"".join(lines[:30] + lines[31:]))
    assert 0 < len(csv_rows(small, status=1)) < 12
    assert "before the damage" in cli("export", small, status=1).stderr
    with pytest.raises(atune.Damage):
        export(small, tmp_path / "out.csv")
    assert os.listdir(tmp_path) == [small.name]


def test_an_optuna_journal_is_exported(tmp_path):
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    path = tmp_path / "optuna.log"
    study = optuna.create_study(storage=JournalStorage(JournalFileBackend(str(path))))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 3)
    assert [float(row["value"]) for row in csv_rows(path)] == [t.value for t in study.trials]


@pytest.mark.parametrize("command", [["export", "--format", "csv"], ["report"]])
def test_no_journal_is_ever_overwritten(small, tmp_path, command):
    content = small.read_bytes()
    (tmp_path / "soft").symlink_to(small)
    (tmp_path / "hard").hardlink_to(small)
    (tmp_path / "another").write_bytes(content)
    for name in (small.name, "soft", "hard", "another"):
        assert "not overwritten" in cli(*command, small, "-o", tmp_path / name, status=2).stderr
        assert (tmp_path / name).read_bytes() == content


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(small, tmp_path, monkeypatch):
    (out := tmp_path / "out.csv").write_text("old")

    def until_full(value):
        if value == 5:
            raise OSError(28, "No space left on device")
        return str(value)

    monkeypatch.setattr(exporting, "_csv_cell", until_full)
    with pytest.raises(atune.StorageError, match="cannot write .*No space"):
        export(small, out)
    assert (out.read_text(), {*os.listdir(tmp_path)}) == ("old", {small.name, out.name})


def test_the_export_of_a_private_journal_is_private(small, tmp_path):
    small.chmod(0o400)
    assert export(small, out := tmp_path / "out.csv").rows == 12
    assert stat.S_IMODE(out.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "message"), [("out.xlsx", "must end in .csv"), ("no/out.csv", "no folder")]
)
def test_a_wrong_output_is_a_wrong_call(small, tmp_path, name, message):
    assert message in cli("export", small, "-o", tmp_path / name, status=2).stderr


def test_only_parquet_needs_the_extra(small, tmp_path, monkeypatch):
    for name in ("pandas", "pyarrow"):
        monkeypatch.setitem(sys.modules, name, None)
    assert len(csv_rows(small)) == 12
    assert ".[pandas]" in cli("export", small, "-o", tmp_path / "out.parquet", status=2).stderr


def test_it_works_between_two_pipes(small):
    done = run_atune("export", "-", "-o", "/dev/stdout", "--format", "csv", input=small.read_text())
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 13)


@pytest.mark.slow
def test_the_page_of_the_docs_runs(tmp_path):
    assert run_page("docs/reports.md", tmp_path).startswith("study,number,state,value_loss,")
    assert len(pandas.read_parquet(tmp_path / "trials.parquet")) == 30
    assert (tmp_path / "report.html").exists()
