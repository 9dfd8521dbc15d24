"""Nothing reaches a decision or a file from the time of day, a foreign generator or `hash()`."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

FORBIDDEN = {
    r"\btime\.time(_ns)?\(|\bdatetime\.(now|utcnow|today)\(": ["atune/model/clock.py"],
    # These only read, save or restore the user's own generators.
    r"^\s*(import|from) random\b|\b(np|numpy)\.random\b": [
        "atune/integrations/sklearn.py",
        "atune/integrations/torch_state.py",
        "atune/runners/fork_server.py",
    ],
}
STUDY = """
import atune, sys
from tests.support import bowl
storage = atune.MemoryStorage()
study = atune.create_study(storage=storage, clock=atune.ManualClock(), sampler=atune.samplers.Tpe())
study.enqueue_trial({"layers": 2, "kind": "a", "x": 0.5}, {"who": "me", "why": {"a": 1, "b": 2}})
study.optimize(bowl, 25)
sys.stdout.buffer.write(storage.content)
"""


@pytest.mark.parametrize("pattern", FORBIDDEN)
def test_only_the_clock_reads_the_time_and_only_our_generator_draws(pattern):
    found = [
        str(path.relative_to(ROOT))
        for path in (ROOT / "atune").rglob("*.py")
        if re.search(pattern, path.read_text(), re.MULTILINE)
    ]
    assert sorted(found) == FORBIDDEN[pattern]


@pytest.mark.slow
def test_a_journal_does_not_depend_on_how_python_hashes():
    def records_under(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        output = subprocess.check_output([sys.executable, "-c", STUDY], cwd=ROOT, env=environment)
        # The header has a random id, which every line's hash takes in.
        return [line.rpartition(b",")[0] for line in output.splitlines()[1:]]

    assert len(first := records_under("1")) > 100 and first == records_under("2")
