"""What users expect of any Python package and command."""

import logging
import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

import atune
from atune.cli import COMMANDS
from tests.support import bowl, run_atune


def test_python_dash_m_is_the_command_and_knows_its_version():
    assert run_atune("--version").stdout == f"atune, version {atune.__version__}\n"


def test_the_package_says_that_it_is_typed():
    assert files("atune").joinpath("py.typed").is_file()


def test_bash_completes_commands_options_and_choices():
    script = """
        eval "$(_ATUNE_COMPLETE=bash_source atune)"
        offer() { COMP_WORDS=(atune "$@") COMP_CWORD=$# COMPREPLY=(); _atune_completion atune
                  echo "${COMPREPLY[@]}"; }
        offer ""; offer run --time-; offer run j --direction ma
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path})
    assert printed.decode().splitlines() == [" ".join(COMMANDS), "--time-limit", "maximize"]


def test_the_library_speaks_only_through_logging(caplog, capfd):
    with caplog.at_level(logging.INFO, "atune"):
        atune.create_study().optimize(lambda trial: bowl(trial) / trial.number, n_trials=2)
    said = [(record.name, record.levelname) for record in caplog.records]
    assert said == [("atune", "INFO"), ("atune", "WARNING"), ("atune", "INFO")]
    assert capfd.readouterr() == ("", "") and not logging.getLogger("atune").handlers


def test_a_missing_extra_is_one_message_with_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(
        atune.MissingExtra, match=r'^this needs pandas.*pip install "\.\[pandas\]"$'
    ):
        atune.create_study().trials_dataframe()
