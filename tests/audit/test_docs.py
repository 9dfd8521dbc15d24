import re
import shlex
import subprocess
import sys

import atune
from tests.audit.journals import cli
from tests.support import ROOT, bowl


def test_the_commands_of_the_incident_print_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/incident.md").read_text(), re.S)
    steps = [step.splitlines() for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]
    assert len(steps) == 8
    for command, *shown in steps:
        program, *arguments = shlex.split(command)
        if program == "python":
            subprocess.run([sys.executable, ROOT / arguments[0], *arguments[1:]], check=True)
            continue
        printed = cli(*arguments).stdout
        lines = iter(printed.splitlines())
        for expected in shown:
            pattern = ".*".join(map(re.escape, expected.split("...")))
            assert any(re.match(pattern, line) for line in lines), f"{expected}\n{printed}"


def test_the_python_on_the_forensics_page_runs(journal, monkeypatch, capsys):
    monkeypatch.chdir(journal.parent)
    atune.create_study("s", journal).optimize(bowl, 3)
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/forensics.md").read_text(), re.S)
    exec(code, {})
    assert "3 of 3 trials" in capsys.readouterr().out
