"""A journal in which nothing depends on the machine or the moment."""

from typing import Any

import atune
from atune.journal.draft import Draft
from atune.journal.header import header_line
from atune.journal.lines import encode_commit, hash_of
from atune.journal.records import Record
from atune.reading.replaying import JournalHead
from atune.storage.live import LiveJournal
from atune.study.worker import Worker

JOURNAL_ID = "0123456789abcdef" * 2
NOON_MICROS = 1_767_268_800_000_000  # 1 January 2026.


class Stage(atune.MemoryStorage):
    def __init__(self, content: bytes = b"") -> None:
        super().__init__(content or header_line(JOURNAL_ID, "kernel") + b"\n")
        self.clock = atune.ManualClock(NOON_MICROS)

    def identify_worker(self) -> dict[str, Any]:
        number = self.content.count(b'"op":"worker"')
        return {
            "name": f"node{number}:{4000 + number}",
            "host": f"node{number}",
            "pid": 4000 + number,
            "versions": {"atune": "0", "python": "3"},
            "platform": {"system": "any"},
        }

    def study(self, name: str = "study", **arguments: Any) -> atune.Study:
        return atune.create_study(name, self, clock=self.clock, **arguments)

    def worker(self) -> Worker:
        return Worker(LiveJournal(self, self.clock), role=dict)

    def commit(self, worker: Worker, *records: Record) -> None:
        """Write, through the fold, records that the study API does not offer."""

        def build(draft: Draft) -> None:
            for fields in records:
                draft.add(**fields)

        self.clock.advance(1)
        worker.write(build)

    @property
    def head(self) -> JournalHead:
        lines = bytes(self.content).splitlines()
        return JournalHead(len(lines), hash_of(lines[-1]).decode())

    def append(self, record: Record) -> None:
        """Write a record that has no worker."""
        [line] = encode_commit([record], self.head.seq, self.head.hash.encode())
        self.content.extend(line + b"\n")


def about(trial: int, op: str, **fields: Any) -> Record:
    """A record about a trial of the first study."""
    return {"op": op, "study": 0, "trial": trial, **fields}


def move(trial: int, source: str, target: str, why: str, **fields: Any) -> Record:
    return about(trial, "transition", **{"from": source, "to": target}, why=why, **fields)


def forge(content: bytes, *records: Record) -> bytes:
    """`content`, which has no torn lines, with one more commit that no fold has seen."""
    lines = content.splitlines()
    stamped = [{"worker": 0, "time": NOON_MICROS} | record for record in records]
    return content + b"\n".join([*encode_commit(stamped, len(lines), hash_of(lines[-1])), b""])
