"""Fuzz the reader and every command built on it, with atheris (`pip install atheris`).

    python tools/fuzz.py bytes CORPUS_FOLDER -max_total_time=60
    python tools/fuzz.py records CORPUS_FOLDER -max_total_time=180

`bytes` mutates whole files, starting from the goldens. Few of those get past the chain, so
`records` reads its input as edits to a golden's records, and computes the chain again.
A finding is any exception that is not atune's own, a repair that does not verify, or output
that a terminal would act on. Its journal is left in `finding.jsonl`.
"""

import contextlib
import io
import json
import shutil
import sys
import tempfile
from pathlib import Path

import atheris

READERS = ("replay", "history", "audit", "diff", "repair")

with atheris.instrument_imports(include=["atune"]):
    import atune.audit.deriving.verdicts
    from atune.audit.repairing import survey
    from atune.cli import main
    from atune.journal.lines import START, chain, suffix
    from atune.journal.records import SHAPES
    from atune.model.printable import printable
    from atune.storage import cursor

    LOADED = [main.get_command(None, name) for name in READERS]

GOLDENS = sorted((Path(__file__).parent.parent / "golden").glob("*/*.jsonl"))
STORIES = [
    [json.loads(line) for line in path.read_bytes().splitlines()]
    for path in GOLDENS
    if path.parent.name == "studies" and path.stat().st_size < 20_000
]


def climbing(trial: atune.Trial) -> float:
    rate, kind = (
        trial.suggest_float("x", 0.1, 1, log=True),
        trial.suggest_categorical("k", [1, "a"]),
    )
    for step in range(trial.checkpoint.step + 1 if trial.checkpoint else 1, 4):
        trial.report(rate / step, step, checkpoint=f"{trial.number}-{step}")
        if trial.should_prune():
            raise atune.TrialPruned
    return rate / (kind == 1)


# The goldens name no real platform, so only these make an audit run samplers and schedulers.
for parts in (
    {"sampler": atune.samplers.Tpe(n_startup_trials=2), "scheduler": atune.schedulers.Asha()},
    {"scheduler": atune.schedulers.Pbt(population_size=2, max_resource=3)},
):
    storage = atune.MemoryStorage()
    atune.create_study("s", storage, clock=atune.ManualClock(), **parts).optimize(climbing, 6)
    STORIES += [list(map(json.loads, storage.content.splitlines()))] * 2
FIELDS = sorted({name for shape in SHAPES.values() for part in shape for name in part})
ODD = [
    *[None, True, False, 0, 1, 2, 3, -1, 2**53, 2**63, -(2**63), 2**64 - 1, 10**17],
    *[0.0, -0.0, 0.5, 1e308, -1e308, 5e-324, "", "NaN", "-Infinity", "\x1b[2J\n"],
    *["running", "waiting", "paused", "failed", "pruned", "scheduler", "repair", "fork", "int"],
    *[[], {}, [[]], [0], ["NaN"], [1.0, 2.0], ["x"], [[0, "x"]], {"x": 0}, {"x": None}],
    *[{"$float": "NaN"}, {"$float": "Infinity"}, {"$int": "9" * 400}, {"name": "Tpe"}],
]
FOLDER = Path(tempfile.mkdtemp())


def examine(content: bytes) -> None:
    path, out = FOLDER / "journal.jsonl", FOLDER / "out.jsonl"
    path.write_bytes(content)
    out.unlink(missing_ok=True)
    # Each input takes one turn at these, so that a run is quick and yet can be repeated.
    form, number = ["--json"] * (len(content) % 2), str(len(content) // 2 % 3)
    try:
        run("replay", path, *form, "--sort", "value")
        run("history", path, number, *form)
        run("audit", path, "--rederive", *form)
        run("diff", path, GOLDENS[-1], *form)
        if run("repair", path, "-o", out, "--direction", "minimize", *form) == 0:
            assert atune.audit.verify(out).sound
    except BaseException:
        shutil.copy(path, "finding.jsonl")
        raise


def run(*arguments: object) -> int:
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = main(list(map(str, arguments)), standalone_mode=False) or 0
    lines = (stdout.getvalue() + stderr.getvalue()).split("\n")
    assert lines == list(map(printable, lines))
    if "--json" in arguments and stdout.getvalue():
        json.loads(stdout.getvalue())
    return status


def edited(data: bytes) -> bytes:
    source = atheris.FuzzedDataProvider(data)

    def pick(items: list) -> object:
        return items[source.ConsumeIntInRange(0, len(items) - 1)]

    records = json.loads(json.dumps(pick(STORIES)))
    for _ in range(source.ConsumeIntInRange(1, 4)):
        at, how = source.ConsumeIntInRange(1, len(records) - 1), source.ConsumeIntInRange(0, 9)
        holder, key = records[at], pick(FIELDS if how == 3 else list(records[at]))
        while how > 3 and type(inner := holder[key]) in (dict, list) and inner:
            if source.ConsumeIntInRange(0, 3) == 0:
                break
            holder, key = inner, pick(list(inner if type(inner) is dict else range(len(inner))))
        if how == 0:
            records.insert(at, json.loads(json.dumps(pick(records))))
        elif how == 1 and len(records) > 2:
            del records[at]
        elif how == 2:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(pick(ODD)))
    lines, previous = [], START.hash
    for seq, record in enumerate(records, 1):
        fields = {key: value for key, value in record.items() if key not in ("seq", "hash")}
        body = json.dumps({"seq": seq, **fields}, separators=(",", ":")).encode()[:-1]
        lines.append(body + suffix(previous := chain(previous, body)) + b"\n")
    if source.ConsumeIntInRange(0, 3) == 3:
        del lines[source.ConsumeIntInRange(0, len(lines) - 1)]
    return b"".join(lines)


if __name__ == "__main__":
    mode, corpus, *options = sys.argv[1:]
    Path(corpus).mkdir(exist_ok=True)
    # Neither waiting for NFS to settle nor a long search for a seed reaches more code.
    cursor._SIGHTINGS["junk-inside"], survey._SEEDS_TRIED = 2, 3
    for golden in GOLDENS if mode == "bytes" else ():
        shutil.copy(golden, corpus)
    target = {"bytes": examine, "records": lambda data: examine(edited(data))}[mode]
    size = "-max_len=6000" if mode == "bytes" else "-max_len=48"
    atheris.Setup([sys.argv[0], corpus, size, "-len_control=0", "-timeout=30", *options], target)
    atheris.Fuzz()
