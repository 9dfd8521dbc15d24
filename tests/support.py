"""What tests of every layer share."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def bowl(trial):
    x = trial.suggest_float("x", -5, 5)
    layers = trial.suggest_int("layers", 1, 9)
    kind = trial.suggest_categorical("kind", ["a", "b", None])
    rate = trial.suggest_float("rate", 1e-4, 1, log=True) if kind == "a" else 0.5
    return x * x + layers + rate + trial.seed % 7 / 100


def outcomes(study):
    """What must be equal between two runs of one study."""
    return [(t.number, t.state, t.params, t.values) for t in study.trials]


def records(path, op=None):
    lines = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return [line for line in lines if op in (None, line["op"])]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run_atune(*arguments, **options):
    """The real command, in a process of its own. No call may ever end in a traceback."""
    command = [sys.executable, "-m", "atune", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    return done


def need_program(name):
    """The path of a program that a test drives. Only CI insists that it is installed."""
    found = shutil.which(name)
    if found is None and os.environ.get("CI"):
        pytest.fail(f"CI must install {name}")
    return found or pytest.skip(f"{name} is not installed")


def need_module(name):
    """A large library that `tools/setup frameworks` installs. Only CI insists on it."""
    if name not in sys.modules and importlib.util.find_spec(name) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def is_the_tests_thread():
    """A trial that another test has left running has a monitor, which still reads its journal."""
    return threading.current_thread() is threading.main_thread()


def lock_in_this_process(monkeypatch):
    """A thread that another test has left would move the locking to a helper, past any patch."""
    monkeypatch.setattr("atune.storage.file.may_lose_the_gil", lambda: False)
