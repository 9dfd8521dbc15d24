"""Input past a limit is refused in little memory, whichever command meets it."""

import gzip
import json
import subprocess
import sys

import pytest

import atune
from atune.journal.lines import chain, hash_of, suffix

CAP_BYTES = 256 * 2**20
SCRIPT = f"""
import json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({CAP_BYTES}, {CAP_BYTES}))
from atune.cli import main
for command in json.loads(sys.argv[1]):
    print("status", main(command, standalone_mode=False) or 0, file=sys.stderr)
"""


def nested(start, depth):
    body = b'{"seq":4,"op":"study_attr","study":0,"key":"k","worker":0,"time":1,"value":'
    body += b"[" * depth + b"]" * depth
    return start + body + suffix(chain(hash_of(start.splitlines()[-1]), body)) + b"\n"


def expanding(start, byte):
    """Half a megabyte that unpacks to one line of twice the cap."""
    return gzip.compress(start) + gzip.compress(byte * 2**20) * 512


CASES = {
    "a long line": (lambda start: start + b"x" * 17 * 2**20 + b"\n", "longer than"),
    "nesting past the limit": (lambda start: nested(start, 65), "nested more than 64"),
    "nesting past any stack": (lambda start: nested(start, 10**6), "not valid JSON"),
    "gzip of a long line": (lambda start: expanding(start, b"x"), "longer than"),
    "gzip of NUL bytes": (lambda start: expanding(start, b"\0"), "longer than"),
    "gzip of nesting": (lambda start: gzip.compress(nested(start, 10**6)), "not valid JSON"),
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_under_a_memory_cap(journal, name):
    make, message = CASES[name]
    atune.create_study("s", journal)
    journal.write_bytes(make(journal.read_bytes()))
    commands = [["replay"], ["history", "0"]] if "gzip" in name else [["verify"], ["audit"]]
    if "NUL" in name:
        commands = [["verify"]]
    commands = [[command, str(journal), *rest] for command, *rest in commands]
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, json.dumps(commands)], capture_output=True, text=True
    )
    assert done.stderr.count("status 1") == done.stderr.count(message) == len(commands), done.stderr
