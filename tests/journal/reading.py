"""Read bytes as a journal, with none of the storage's waiting and reading again."""

import json
from typing import NamedTuple

from atune.journal.fold import fold_commit
from atune.journal.header import read_header
from atune.journal.lines import START, encode_commit, hash_of
from atune.journal.scanner import Scanner
from atune.journal.state import JournalState
from atune.reading.study_json import json_pieces, study_json
from tools.goldens.files import GOLDEN, read


class Reading(NamedTuple):
    state: JournalState
    scanner: Scanner


def golden(name):
    return read(GOLDEN / f"{name}.jsonl")


def scan(content, chunk_bytes=2**20, merge=False):
    header, head = read_header(content)
    state, scanner = JournalState(header), Scanner(head)
    starts = range(head.offset, len(content), chunk_bytes)
    for commit in scanner.commits((content[at : at + chunk_bytes] for at in starts), merge):
        fold_commit(state, commit)
    return Reading(state, scanner)


def shown(state):
    """Every live study as `--json` prints it: text, so that NaN equals NaN and 1 is not 1.0."""
    studies = [study_json(state, study, study.trials) for study in state.named.values()]
    return "".join(json_pieces(studies))


def records_in(content):
    """The records that count."""
    header, head = read_header(content)
    commits = Scanner(head).commits([content[head.offset :]])
    return [header, *(line.record for commit in commits for line in commit.lines)]


def commit_ends(content):
    """Where each commit of an untorn journal ends, and its last seq, found without the scanner."""
    ends, offset = {}, 0
    for line in content.splitlines():
        if not (record := json.loads(line)).get("more"):
            ends[offset + len(line)] = record["seq"]
        offset += len(line) + 1
    return ends


def chained(records):
    """A journal of these records, whatever they say."""
    lines, previous = [], START.hash
    for seq, record in enumerate(records):
        fields = {key: value for key, value in record.items() if key not in ("seq", "hash")}
        lines += encode_commit([fields], seq, previous)
        previous = hash_of(lines[-1])
    return b"\n".join([*lines, b""])
