"""Count the RPCs of a trial and of a report, inside the lab's guest. `run --round-trips` starts it.

NFS calls are counted from /proc/self/mountstats. NFSv3 takes its locks through another protocol,
NLM, which that file leaves out. Those calls, and the order of all, come from a kernel trace.

Only one worker creates trials here, so a trial is one commit. Among several it is two.
"""

import argparse
import re
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import mode

import atune
from tools.nfs import lab
from tools.nfs.programs import Setup, halt, open_study
from tools.nfs.scenarios import PLAIN, soft
from tools.nfs.stage import Stage

# Heartbeats fall into a few of the samples, so the commonest sample is the one that is shown.
SAMPLES = 8
IDLE_SECONDS = 10
TRACING = Path("/sys/kernel/tracing")
# The call that takes the lock and the one that frees it, by lock mode.
TAKES = {"kernel": {"LOCK", "NLM_LOCK"}, "soft": {"LINK"}}
FREES = {"kernel": {"LOCKU", "NLM_UNLOCK"}, "soft": {"REMOVE"}}


def parse_arguments() -> None:
    argparse.ArgumentParser(prog="tools/nfs/run --round-trips").parse_args()


def measured(line: Connection, path: Path, setup: Setup) -> None:
    """Halts before and after each report, so steps alternate: a report, the rest of a trial."""

    def objective(trial: atune.Trial) -> float:
        value = sum(trial.suggest_float(f"x{i}", 0, 1) for i in range(10))
        halt(line, None)
        trial.report(value, 1)
        halt(line, None)
        return value

    open_study(path, setup).optimize(objective)


def rival(line: Connection, path: Path, setup: Setup) -> None:
    """Commits between the steps, so that no step finds the journal as it left it."""
    study = open_study(path, setup)
    while True:
        halt(line, None)
        study.set_user_attr("rival", True)


def nfs_counts(process: lab.Process, point: Path) -> Counter[str]:
    mounts = Path(f"/proc/{process.pid}/mountstats").read_text().split("device ")
    (ours,) = (text for text in mounts if f" mounted on {point} with " in text)
    return Counter({op: int(n) for op, n in re.findall(r"^\s*([A-Z_]+): (\d+) ", ours, re.M)})


def traced(action: Callable[[], object]) -> list[str]:
    (TRACING / "trace").write_text("")
    action()
    calls = re.findall(r"rpc_request: \S+ (nfs|lockd)v\d (\w+)", (TRACING / "trace").read_text())
    return [op if program == "nfs" else f"NLM_{op}" for program, op in calls]


def under_lock(calls: tuple[str, ...], lock: str) -> int:
    """How many calls nobody else can overlap: those after the one that takes the lock, up to and
    including the one that frees it.
    """
    takes = [i for i, op in enumerate(calls) if op in TAKES[lock]]
    return sum(
        max(i for i in range(start, end) if calls[i] in FREES[lock]) - start
        for start, end in zip(takes, [*takes[1:], len(calls)], strict=True)
    )


def measure(version: str, lock: str) -> None:
    stage = Stage(f"round_trips_{lock}", version, 0)
    setup = soft(stage) if lock == "soft" else PLAIN
    path = stage.path(1, setup)
    worker = stage.spawn(1, measured, path, setup)
    worker.receive()
    other = stage.spawn(2, rival, stage.path(2, setup), setup)
    other.receive()

    def step(process: lab.Process) -> None:
        stage.resume(process)
        process.receive()

    def sample(action: Callable[[], object]) -> tuple[tuple[tuple[str, int], ...], tuple[str, ...]]:
        step(other)
        before = nfs_counts(worker, path.parents[1])
        calls = traced(action)
        counts = nfs_counts(worker, path.parents[1]) - before
        counts.update(op for op in calls if op.startswith("NLM_"))
        return tuple(counts.items()), tuple(calls)

    samples = [sample(lambda: step(worker)) for _ in range(2 * SAMPLES)]
    for what, (counts, calls) in {
        "trial": mode(samples[1::2]),
        "report": mode(samples[::2]),
    }.items():
        total = sum(n for _, n in counts)
        print(f"v{version} {lock} {what}: {total} calls, {under_lock(calls, lock)} locked")
        print("    by operation:", ", ".join(f"{op} {n}" for op, n in counts))
        print("    in order:", *calls)
    if lock == "kernel":  # Heartbeats take no lock, so the mode makes no difference.
        counts, _ = sample(lambda: time.sleep(IDLE_SECONDS))
        print(f"v{version}, {IDLE_SECONDS} s inside a trial: {dict(counts)}")
    stage.close(keep=False)


def main() -> None:
    subprocess.run(["mount", "-t", "tracefs", "tracefs", TRACING], check=True)
    (TRACING / "events/sunrpc/rpc_request/enable").write_text("1")
    for version in lab.VERSIONS:
        for lock in TAKES:
            measure(version, lock)


if __name__ == "__main__":
    main()
