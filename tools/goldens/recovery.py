"""A journal for each row of the recovery table: golden/recovery/LABEL[.VARIANT].jsonl."""

import codecs
import json

from atune.journal.lines import MAX_LINE_BYTES, START, encode_commit
from atune.journal.records import FORMAT
from tools.goldens.stage import JOURNAL_ID, Stage, about, forge, move
from tools.goldens.studies import told


def one_trial(stage):
    study = stage.study()
    study.tell(study.ask(), 0.25)
    study.enqueue_trial({"x": 0.5}, user_attrs={"note": "café"})


def appended(content: bytes) -> bytes:
    """What the next writer makes of `content`."""
    stage = Stage(content)
    stage.study().set_user_attr("mended", True)
    return bytes(stage.content)


def header(**fields) -> bytes:
    record = {"op": "journal", "format": FORMAT, "reader": 1, "writer": 1, "id": JOURNAL_ID}
    return encode_commit([record | {"lock": "kernel"} | fields], START.seq, START.hash)[0] + b"\n"


def cases() -> dict[str, bytes]:
    whole = told(one_trial)
    lines = whole.splitlines(keepends=True)
    torn = whole[: whole.index("é".encode()) + 1]
    sealed = appended(torn)
    torn_seal = sealed[: sealed.index(b'"digest"')]

    def edited(start: int, stop: int, *replacement: bytes) -> bytes:
        return b"".join([*lines[:start], *replacement, *lines[stop:]])

    return {
        "whole": whole,
        "no-newline": whole[:-1],
        "copied": codecs.BOM_UTF8 + whole.replace(b"\n", b"\r\n\r\n"),
        "torn-commit": b"".join(lines[:-1]),
        "torn-line": torn,
        "nul-padding": whole + bytes(40),
        "nul-padding.no-newline": whole[:-1] + bytes(40),
        "torn-seal": torn_seal,
        "sealed": sealed,
        "sealed.twice": appended(torn_seal),
        "sealed.nuls": appended(whole[:-1] + bytes(40)),
        "skippable": forge(whole, {"op": "comment", "skippable": True, "text": "from the future"}),
        "skippable.field": forge(whole, {"op": "heartbeat", "load": 0.5}),
        "newer-writer": forge(whole, {"op": "upgrade", "reader": 1, "writer": 2}),
        "newer-format": header(reader=2, writer=2),
        "newer-format.upgrade": forge(whole, {"op": "upgrade", "reader": 2, "writer": 2}),
        "newer-format.record": forge(whole, {"op": "merge"}),
        "cut-header": whole[:90],
        "cut-header.empty": b"",
        "not-a-journal": b"trial,value\n0,0.25\n",
        "reserialised": "".join(json.dumps(json.loads(line)) + "\n" for line in lines).encode(),
        "wrong-hash": whole.replace(b"0.25", b"0.15"),
        "wrong-hash.last-line": whole.replace(b"caf", b"Caf"),
        "wrong-hash.not-json": whole[: -len(b"}\n")] + b",}\n",
        "wrong-seq.dropped": edited(4, 5),
        "wrong-seq.swapped": edited(3, 5, lines[4], lines[3]),
        "wrong-seq.repeated": whole + lines[-1],
        "run-on": edited(2, 3, lines[2][:-1]),
        "junk-inside": edited(3, 3, b"<<<<<<< HEAD\n"),
        "wrong-seal": sealed.replace(b"caf", b"tea"),
        "wrong-seal.gone": edited(-2, len(lines), sealed[len(torn) + len(b"~\n") :]),
        "past-limit": whole + b"x" * (MAX_LINE_BYTES + 1) + b"\n",
        "malformed": forge(whole, about(1, "report", step="one", values=[1.0])),
        "broken-rule": forge(whole, move(0, "complete", "running", "again", epoch=2)),
    }
