"""What all commands share: their place in the help, and the exit status after Ctrl-C."""

import inspect
import re
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

import atune
from atune.cli import GROUPS, load_command, main
from tests.support import bowl


def help_text(columns):
    return CliRunner().invoke(main, ["--help"], terminal_width=columns).stdout


def test_the_help_says_what_atune_is_and_lists_the_commands_by_task():
    paragraphs = help_text(80).split("\n\n")
    assert "atune is a hyper-parameter tuner" in paragraphs[1]
    listed = {each.partition(":")[0]: re.findall(r"(?m)^  (\S+)", each) for each in paragraphs}
    assert listed["Run a study"] == ["run", "ask", "tell"] and "Commands" not in listed
    assert {title: listed[title] for title in GROUPS} == {t: [*g] for t, g in GROUPS.items()}


@pytest.mark.parametrize("columns", [80, 50])
def test_the_help_cuts_no_summary_short(columns):
    shown = help_text(columns)
    assert max(map(len, shown.splitlines())) <= columns
    for names in GROUPS.values():
        for name in names:
            whole = inspect.cleandoc(load_command(name).help).partition("\n\n")[0]
            assert "".join([name, *whole.split()]) in "".join(shown.split())


def test_ctrl_c_exits_with_130_and_not_with_the_status_for_damage(journal, tmp_path):
    atune.create_study("s", journal).optimize(bowl, 1)
    (script := tmp_path / "train.py").write_text("""
import time
def objective(trial):
    print("training", flush=True)
    time.sleep(60)
""")
    command = [sys.executable, "-m", "atune", "reproduce", journal, "0", "--objective"]
    with subprocess.Popen(
        [*command, f"{script}:objective"], stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stderr.readline() == "training\n"
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == ""
    assert process.returncode == 130
