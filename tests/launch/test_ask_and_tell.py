"""`atune ask` and `atune tell`."""

import json
import subprocess

import pytest
from click.testing import CliRunner

import atune
from atune.cli import main
from tests.support import records, run_atune


def call(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_an_asked_trial_outlasts_its_process_and_is_told_by_number(journal):
    asked = json.loads(run_atune("ask", journal, "--float", "x=0:1").stdout)
    assert json.loads(call("ask", journal).stdout)["number"] == 1
    told = json.loads(call("tell", journal, 0, -2.5, "--constraint", -1, "--json").stdout)
    assert (told["state"], told["values"], told["constraints"]) == ("complete", [-2.5], [-1])
    assert told["params"] == asked["params"] and not records(journal, "retry")
    assert call("tell", journal, 1, "--failed", "no GPU").exit_code == 0
    assert atune.replay(journal).study().trials[1].error == "no GPU"
    spent = call("ask", journal, "-n", 2)
    assert (spent.exit_code, spent.stdout) == (2, "")


def test_shell_output_is_only_data(journal, tmp_path):
    nasty = "it's $(touch hacked)\n`touch hacked`"
    space = {name: atune.CategoricalDistribution([nasty]) for name in ("PATH", "a;touch hacked")}
    atune.create_study(storage=journal, space=space)
    script = 'eval "$1"; printf "%s|" "$ATUNE_PARAM_PATH" "$ATUNE_PARAM_a_touch_hacked" $ATUNE_SEED'
    command = ["sh", "-c", script, "sh", call("ask", journal, "--shell").stdout]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed == f"{nasty}|{nasty}|{atune.create_study().ask().seed}|"
    assert not (tmp_path / "hacked").exists()


@pytest.mark.parametrize(
    "slip", [[0], [0, 1, 2], [0, "abc"], [0, 1, "--prune"], [0, 1, "--failed", "x"], [5, 1]]
)
def test_a_slip_in_tell_changes_nothing(journal, slip):
    call("ask", journal, "--int", "n=1:9")
    before = journal.read_bytes()
    assert call("tell", journal, *slip).exit_code == 2 and journal.read_bytes() == before
    assert "is pruned" in call("tell", journal, 0, "--pruned").stdout
    assert call("tell", journal, 0, 1).exit_code == 2


@pytest.mark.parametrize(
    "slip", [[], ["--float", "x=1"], ["--int", "a-b=1:2", "--int", "a_b=1:2", "--shell"]]
)
def test_a_slip_in_ask_leaves_no_file(journal, slip):
    assert call("ask", journal, *slip).exit_code == 2 and not journal.exists()
