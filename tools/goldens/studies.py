"""Sound journals. Each story is a function of a Stage, and becomes golden/studies/NAME.jsonl.

Draw from linear ranges only, and keep tracebacks out: logarithms and paths differ by machine.
Keep floats below 1e16, whose exponent JSON libraries spell in different ways.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256

import atune
from atune.audit.redacting.redact import mark_record
from atune.audit.signing import signature_record
from atune.reading.replaying import JournalHead
from atune.samplers.protocol import Proposal
from atune.schedulers.protocol import Assignment, Decision
from atune.study.failover import fail_over
from tools.goldens.stage import NOON_MICROS, Stage, about, move

STORIES: dict[str, Callable[[Stage], None]] = {}


def story(tell: Callable[[Stage], None]) -> Callable[[Stage], None]:
    STORIES[tell.__name__] = tell
    return tell


def told(tell: Callable[[Stage], None]) -> bytes:
    stage = Stage()
    tell(stage)
    return bytes(stage.content)


@story
def optimize(stage):
    """Define-by-run with a branch, stopped after two trials and resumed by another worker."""

    def objective(trial):
        stage.clock.advance(1.5)
        x = trial.suggest_float("x", -5.0, 5.0)
        if trial.suggest_categorical("kernel", ["linear", "poly"]) == "poly":
            return x * x + trial.suggest_int("degree", 2, 8, step=2)
        return x * x + trial.suggest_float("margin", 0.0, 1.0, step=0.1)

    stage.study(seed=7).optimize(objective, n_trials=2, show_progress_bar=False)
    stage.study().optimize(objective, n_trials=4, show_progress_bar=False)


@story
def asking_and_telling(stage):
    """Every way to end an asked trial, an enqueued one, and one left running."""
    study = stage.study(direction="maximize")
    study.enqueue_trial({"rate": 0.01}, user_attrs={"source": "baseline"})
    first = study.ask()
    first.suggest_float("rate", 0.001, 1.0, log=True)  # Enqueued, so no logarithm is taken.
    first.record_cost(2.5)
    study.tell(first, 0.75)
    study.enqueue_trial({"rate": 0.5})
    pruned = study.ask()
    pruned.report(0.5, 1)
    pruned.report(0.875, 2)
    study.tell(pruned, state="pruned")
    for rate, ending in [(0.25, {"error": ValueError("diverged")}), (0.125, {"values": math.nan})]:
        study.enqueue_trial({"rate": rate})
        stage.clock.advance(2)
        study.tell(study.ask(), **ending)
    study.enqueue_trial({"rate": 1.0})
    study.ask(detached=True)
    study.enqueue_trial({"rate": 0.75})


@story
def values(stage):
    """Values that plain JSON would bend."""
    study = stage.study("größe ✓")
    [odd_nan] = struct.unpack(">d", bytes.fromhex("fff8000000000123"))
    study.set_user_attr("floats", [0.1, -0.0, 5e-324, math.inf, -math.inf, math.nan, odd_nan])
    study.set_user_attr("integers", [-(2**63), 2**64 - 1, 2**64, -(10**30)])
    study.set_user_attr("look-alikes", [{"$float": "NaN"}, "NaN", {"a": 1, "hash": "0" * 32}])
    study.set_user_attr("text", 'line\nbreak, "quote", \0, \u2028, 😀')
    for result in (math.inf, -0.0):
        trial = study.ask()
        trial.suggest_categorical("one", [1, 1.0, True, "1", None, math.nan])
        trial.set_user_attr("nothing", None)
        trial.report(math.nan, 0)
        study.tell(trial, result)


@story
def names(stage):
    """Names and values that a language or a line of text would bend, with each kind of draw."""
    study = stage.study('two\nlines: "quoted"', seed=2**63 + 1)
    trial = study.ask()
    # By code point, U+FB01 comes before U+1F600, and "10" before "9".
    for name in ("9", "10", "😀", "ﬁ", "a b", "__proto__", "true"):
        trial.suggest_int(name, -(2**62), 2**62, step=3)
        trial.set_user_attr(name, {"9": 1, "10": 1.0, "1": True})
    for index, choice in enumerate(["null", None, "1", "", "x: y\n\x1b[0m\x7f", -math.inf, 2**70]):
        trial.suggest_categorical(f"choice.{index}", [choice])
    trial.suggest_float("grid", 0.1, 0.75, step=0.1)
    study.tell(trial, 2.0**53)


@story
def open_range(stage):
    """Two open ranges. The best trials crowd the upper bound of one, which grows to its limit."""
    space = {"x": atune.open(0.0, 1.0, limit=(0.0, 1.5)), "n": atune.around(4, 0.5, integer=True)}
    study = stage.study(space=space)
    for number in range(11):
        study.enqueue_trial({"x": 0.875, "n": 4} if number < 10 else {"n": 4})
        trial = study.ask()
        study.tell(trial, -trial.params["x"])


@story
def no_result(stage):
    """Studies with no best trial: an empty one, an infeasible one, and one with no front."""
    stage.study("empty")
    study = stage.study("infeasible")
    trial = study.ask()
    trial.record_constraints([math.nan])
    study.tell(trial, 1.0)
    study = stage.study("failed", directions=["minimize", "minimize"])
    study.tell(study.ask(), state="failed")


@story
def front(stage):
    """A declared space, two objectives and constraints."""
    study = stage.study(
        directions=["minimize", "maximize"],
        metric_names=["latency", "accuracy"],
        resource_unit="epochs",
        space={"width": atune.IntDistribution(1, 64), "drop": atune.FloatDistribution(0.0, 0.5)},
    )
    for result, slack in [([1.0, 0.5], 0), ([2.0, 0.75], -1), ([3.0, 0.5], -1), ([0.5, 1.0], 2)]:
        trial = study.ask()
        trial.record_constraints([slack])
        study.tell(trial, result)


@dataclass
class Midpoint:
    def sample(self, request):
        params = {name: (d.low + d.high) / 2 for name, d in request.space.items()}
        return Proposal(params, note={"rung": request.number}, fidelity=3, partial=True)


@dataclass
class Threshold:
    limit: float

    def judge(self, view, number):
        [value] = view.reports(number)[-1].values
        action = "prune" if value > self.limit else "continue"
        return Decision(action, "compared with the limit", {"value": value, "limit": self.limit})


@story
def decisions(stage):
    """A sampler's notes and a scheduler's decisions."""

    def objective(trial):
        for step in (1, 2):
            stage.clock.advance(1)
            trial.report(trial.number + 1 / step, step)
            if trial.should_prune():
                raise atune.TrialPruned
        return 0.5

    space = {"x": atune.FloatDistribution(0.0, 1.0)}
    study = stage.study(space=space, sampler=Midpoint(), scheduler=Threshold(1.5))
    study.optimize(objective, n_trials=2, show_progress_bar=False)


class Breeder:
    """Starts two trials and pauses both, then forks the first in place of the second."""

    pauses = True

    def judge(self, view, number):
        return (
            Decision("pause", "a round has ended") if view.reports(number)[-1].step == 1 else None
        )

    def boundary(self, view, number):
        return 1

    def assign(self, view, vacancy):
        if view.state(1) is None:
            return Assignment("start", "the population is not full", plan={"round": 0})
        if view.state(2) is None:
            return Assignment("fork", "it leads", number=0, params={"rate": 0.5}, prunes=1)
        return Assignment("resume", "its turn", number=0) if view.state(0) == "paused" else None


@story
def forks(stage):
    """A scheduler that pauses, forks and resumes. The fork keeps its parent's seed."""

    def objective(trial):
        rate = trial.suggest_float("rate", 0.0, 1.0)
        step = trial.checkpoint.step + 1 if trial.checkpoint else 1
        stage.clock.advance(1)
        trial.report(rate / step, step, checkpoint=f"{trial.number}-{step}.pt")
        if trial.should_prune():
            raise atune.TrialPruned
        return rate / step

    stage.study(scheduler=Breeder()).optimize(objective, n_trials=3, show_progress_bar=False)


@story
def fan(stage):
    """One trial under three seeds."""

    def objective(trial):
        trial.record_cost(1.5)
        trial.report(trial.seed % 16, 1)
        return trial.seed % 8 + trial.suggest_int("depth", 1, 4)

    study = stage.study(seed_protocol=atune.SeedProtocol(width=3, aggregate="median"))
    study.optimize(objective, n_trials=1, show_progress_bar=False)


@story
def failover(stage):
    """A worker dies under each policy, and each time turns out to be alive after all."""
    study, watcher = stage.study(), stage.worker()
    for policy in (atune.Requeue(), atune.Replace(), atune.Requeue(max_retries=2)):
        trial = study.ask()
        trial.suggest_float("x", 0.0, 1.0)
        trial.report(0.75, 1, checkpoint="step-1.pt")
        trial.report(0.5, 2)
        stage.clock.advance(61)
        watcher.write(
            lambda draft, policy=policy: fail_over(
                draft, draft.state.studies[0], 0, "silent for 61 s", policy, None
            )
        )
        study.tell(trial, 0.25)


@story
def unconfirmed(stage):
    """A worker dies before it has said which of the proposed values it used."""
    stage.study()
    dead = stage.worker()
    stage.commit(
        dead,
        {"op": "distribution", "id": 0, "kind": "int", "low": 1, "high": 9, "log": False},
        about(0, "create", id=0, why="sample"),
        move(0, "waiting", "running", "optimize", epoch=1, ahead=True),
    )
    proposal = {"params": {"a": 3, "b": 8}, "distributions": {"a": 0, "b": 0}}
    stage.commit(dead, about(0, "params", epoch=1, view=7, **proposal))
    stage.commit(dead, about(0, "params", epoch=1, used=["b"]))
    stage.commit(dead, {"op": "heartbeat"})
    watcher = stage.worker()
    stage.commit(
        watcher,
        about(0, "retry", epoch=1, dead=1, policy="requeue", why="its process is gone"),
        move(0, "running", "waiting", "worker died", epoch=1),
    )


@story
def pause_and_fork(stage):
    """Every move into and out of `paused`, a fork, and a cancelled trial."""
    stage.study()
    worker = stage.worker()
    for number in range(3):
        stage.commit(
            worker,
            about(number, "create", id=number, why="sample"),
            move(number, "waiting", "running", "optimize", epoch=1),
            about(number, "report", epoch=1, step=4, values=[1.0 + number], checkpoint=f"{number}"),
            move(number, "running", "paused", "scheduler", epoch=1, used=[]),
        )
    stage.commit(
        worker,
        move(0, "paused", "running", "promoted", epoch=2),
        move(0, "running", "complete", "returned", epoch=2, values=[0.5], used=[]),
        about(1, "decision", view=16, action="prune", reason="never promoted"),
        move(1, "paused", "pruned", "never promoted"),
        move(2, "paused", "failed", "cancelled", error="cancelled"),
    )
    fork = {"parent": 0, "checkpoints": [[4, "0"]], "plan": {"round": 1}, "fixed": {"rate": 0.5}}
    stage.commit(
        worker,
        about(3, "create", id=10, why="fork", **fork),
        move(3, "waiting", "running", "optimize", epoch=1),
        about(3, "report", epoch=1, step=6, values=[0.25]),
        about(4, "create", id=11, why="enqueue"),
        move(4, "waiting", "failed", "cancelled", error="cancelled"),
    )


@story
def fan_released(stage):
    """Two replicates. The second is released half-way and loses its unsaved report."""
    stage.study(seed_protocol=atune.SeedProtocol(width=2, aggregate="worst"))
    worker = stage.worker()
    stage.commit(
        worker,
        about(0, "create", id=0, why="sample"),
        move(0, "waiting", "running", "optimize", epoch=1),
        about(0, "report", epoch=1, step=3, values=[1.0], replicate=0),
        about(0, "report", epoch=1, step=3, values=[1.0]),
        about(0, "replicate", epoch=1, index=0, seed=1737936806, values=[1.0]),
        about(0, "report", epoch=1, step=2, values=[4.0], replicate=1),
        move(0, "running", "waiting", "SIGTERM", epoch=1, used=[]),
    )
    stage.commit(
        worker,
        move(0, "waiting", "running", "optimize", epoch=2),
        about(0, "report", epoch=2, step=3, values=[2.0], replicate=1),
        about(0, "replicate", epoch=2, index=1, seed=3930696197, values=[2.0]),
        move(0, "running", "complete", "returned", epoch=2, values=[2.0], used=[]),
    )


@story
def imported(stage):
    """Trials from another tuner in any state, a known loss, and a result set aside."""
    stage.study()
    worker = stage.worker()
    growth = {"low": 0.0, "high": 1.0, "grow_low": False, "limit_high": 8.0}
    drawn = {"params": {"x": 1.5}, "distributions": {"x": 0}, "used": ["x"]}
    times = {"started": NOON_MICROS - 9_000_000, "finished": NOON_MICROS - 1_000_500}
    more = {"reports": [[1, [2.0]]], "constraints": [-1.0], "system_attrs": {"generation": 1}}
    stage.commit(
        worker,
        {"op": "origin", "kind": "optuna", "details": {"file": "old.log"}},
        {"op": "distribution", "id": 0, "kind": "float", "low": 0.0, "high": 2.0, "growth": growth},
        {"op": "study_attr", "study": 0, "key": "source", "value": "old.log", "system": True},
        about(0, "import", id=0, state="complete", values=[1.0], **drawn, **times, **more),
        about(1, "import", id=1, state="complete", values=[0.0], user_attrs={"gpu": 3}, **times),
        about(2, "import", id=2, state="failed", error="out of memory"),
        about(3, "import", id=3, state="running", **drawn),
        about(4, "import", id=4, state="waiting", fixed={"x": 0.5}),
        about(2, "loss", why="its parameters could not be read", details={"line": 17}),
    )
    stage.commit(worker, about(1, "set_aside", why="the test set had leaked"))


@story
def many_studies(stage):
    """Trial ids run through the journal, and a deleted study's name is free again."""
    for name in ("kept", "scratch"):
        study = stage.study(name)
        study.tell(study.ask(), 1.0)
    worker = stage.worker()
    stage.commit(worker, {"op": "delete_study", "study": 1})
    stage.commit(worker, {"op": "upgrade", "reader": 1, "writer": 1})
    study = stage.study("scratch", seed=2**64 - 1)
    study.tell(study.ask(), 2.0)


# The key was made for this story alone, and its private half was thrown away.
SIGNER = "golden ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAICokJB1Iu84WYO03t3MrqYC5kKbhQFeH+p+8cFNxO+ez"
_SIGNATURE = """\
-----BEGIN SSH SIGNATURE-----
U1NIU0lHAAAAAQAAADMAAAALc3NoLWVkMjU1MTkAAAAgKiQkHUi7zhZg7Te3cyupgLmQpu
FAV4f6n7xwU3E757MAAAANYXR1bmUtam91cm5hbAAAAAAAAAAGc2hhNTEyAAAAUwAAAAtz
c2gtZWQyNTUxOQAAAECQFM+97Vm+0AHZ8wqVxykFqMeZL3LyIELlSmEXbPzlbL8wmoOt+x
6suqVHFmhP2KFDKJ/MUZGOW53gDGtW3xMN
-----END SSH SIGNATURE-----
"""


@story
def published(stage):
    """Provenance, a message and a recorded file; redacted, signed, and then added to."""
    stage.study()
    worker = stage.worker()
    git = {"commit": "c0ffee00" * 5, "changes": None}
    hardware = {"cpu": "any", "cpus": 8, "memory_gib": 16}
    provenance = {"git": git, "packages": {"torch": "2.5.1"}, "hardware": hardware, "since": 4}
    content = {"size": 5, "sha256": sha256(b"model").hexdigest()}
    stage.commit(
        worker,
        {"op": "start", "study": 0, "budget": {"trials": 2}, "jobs": 1},
        about(0, "create", id=0, why="sample"),
        move(0, "waiting", "running", "optimize", epoch=1, provenance=provenance),
        about(0, "trial_attr", epoch=1, key="atune:file:file-1", value=content, system=True),
        move(0, "running", "complete", "returned", epoch=1, values=[0.5]),
        about(1, "create", id=1, why="sample"),
        move(1, "waiting", "running", "optimize", epoch=1),
        move(1, "running", "pruned", "objective", epoch=1, message="[redacted A]"),
        {"op": "stop", "study": 0, "why": "trials", "provenance": {"packages": {"scipy": "1.14"}}},
    )
    stage.append({"op": "omitted", "skippable": True})
    stage.append(mark_record(JournalHead(stage.head.seq, "5eed" * 8), NOON_MICROS))
    stage.append(signature_record(stage.head, _SIGNATURE, NOON_MICROS))
    study = stage.study()
    study.tell(study.ask(), 0.25)
