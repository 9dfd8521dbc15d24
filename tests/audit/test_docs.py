import os
import platform
import re
import shutil
import subprocess
import sys

import pytest

import atune
from tests.support import ROOT, bowl, need_program


def follow(text, folder, python, **variables):
    """Type each command of a page's `console` blocks, and look for the lines that it shows."""
    blocks = re.findall(r"```console\n(.*?)```", text, re.S)
    steps = [step.splitlines() for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]
    names = f'python() {{ "{python}" "$@"; }}; atune() {{ python -m atune "$@"; }}; '
    environment = os.environ | {"HOME": str(folder), "PYTHONPATH": str(ROOT)} | variables
    for command, *shown in steps:
        typed = ["sh", "-ec", names + command.replace(" tools/", f" {ROOT}/tools/")]
        printed = subprocess.check_output(typed, cwd=folder, env=environment, text=True)
        lines = iter(printed.splitlines())
        for expected in shown:
            pattern = ".*".join(map(re.escape, expected.split("...")))
            assert any(re.match(pattern, line) for line in lines), f"{expected}\n{printed}"
    return len(steps)


@pytest.mark.slow
def test_the_commands_of_the_incident_print_what_the_page_shows(tmp_path):
    need_program("ssh-keygen")
    first, second = (ROOT / "docs/incident.md").read_text().split("## A second person")
    (author := tmp_path / "author").mkdir()
    (reader := tmp_path / "reader").mkdir()
    assert follow(first, author, sys.executable) == 11
    for path in (author / "public.jsonl", author / "key.pub", ROOT / "tools/incident.py"):
        shutil.copy(path, reader)
    # .ci/run makes an environment with older releases of numpy and scipy.
    python = os.environ.get("OTHER_PYTHON", sys.executable)
    kernel = {"OPENBLAS_CORETYPE": "Nehalem"} if platform.machine() == "x86_64" else {}
    assert follow(second, reader, python, LOGNAME="reader", TZ="Asia/Tokyo", **kernel) == 4


def test_the_python_on_the_forensics_page_runs(journal, monkeypatch, capsys):
    monkeypatch.chdir(journal.parent)
    atune.create_study("s", journal).optimize(bowl, 3)
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/forensics.md").read_text(), re.S)
    exec(code, {})
    assert "3 of 3 trials" in capsys.readouterr().out
