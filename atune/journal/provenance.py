"""A worker's provenance, as its records give it bit by bit: see `transition` in the spec."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from atune.journal.entry import TrialEntry
from atune.journal.records import Record
from atune.journal.state import JournalState, WorkerEntry
from atune.journal.values import decode_members
from atune.model.states import RUNNING

Facts = Mapping[str, Any]


def note_provenance(state: JournalState, record: Record) -> None:
    facts = dict(decode_members(record["provenance"]))
    since = facts.pop("since", None)
    if 0 <= record["worker"] < len(state.workers):
        entry = since if type(since) is int else record["seq"], facts
        state.workers[record["worker"]].provenance += (entry,)


def news_in(facts: Facts, written: Facts) -> dict[str, Any]:
    """What a record must say, after those that said `written`."""
    news = {key: it for key, it in facts.items() if key not in written or written[key] != it}
    packages = news.pop("packages", {}).items() - written.get("packages", {}).items()
    return news | ({"packages": dict(sorted(packages))} if packages else {})


def provenance_at(worker: WorkerEntry, seq: float) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for since, facts in worker.provenance:
        if since <= seq:
            packages = {**_members(merged, "packages"), **_members(facts, "packages")}
            merged |= {**facts, "packages": packages}
    return merged


def provenance_seq(state: JournalState, trial: TrialEntry) -> int:
    """Where its last attempt ended, or 0 if it has had none."""
    claims = [place for place, each in enumerate(trial.moves) if each is RUNNING]
    if not claims:
        return 0
    end: int = trial.moves[claims[-1] + 1] if claims[-1] + 1 < len(trial.moves) else state.seq
    return end


def trial_provenance(state: JournalState, trial: TrialEntry) -> dict[str, Any]:
    return provenance_at(state.workers[trial.worker], provenance_seq(state, trial))


def flattened(facts: Facts) -> dict[str, str]:
    """Each thing that can differ, by its name in a sentence. What is not known is left out."""
    flat = {}
    if git := _members(facts, "git"):
        flat["the commit"] = str(git.get("commit"))[:12]
        flat["the uncommitted changes"] = str(git.get("changes") or "none")
    flat |= {name: str(version) for name, version in _members(facts, "packages").items()}
    if machine := _members(facts, "hardware"):
        flat["the CPU"] = str(machine.get("cpu"))
        flat["the GPUs"] = _counted(machine.get("gpus")) or "none"
        flat["the GPU driver"] = str(machine.get("gpu_driver", "none"))
    return flat


class Change(NamedTuple):
    what: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.what} changed from {self.before} to {self.after}"


def changes_between(before: Facts, after: Facts) -> list[Change]:
    old, new = flattened(before), flattened(after)
    return [Change(key, old[key], new[key]) for key in old if new.get(key, old[key]) != old[key]]


def show_provenance(facts: Facts) -> list[str]:
    lines, git, machine = [], _members(facts, "git"), _members(facts, "hardware")
    if git:
        changes = f"with uncommitted changes {git['changes']}" if git.get("changes") else "clean"
        lines.append(f"code: commit {git.get('commit')}, {changes}")
    if packages := _members(facts, "packages"):
        lines.append(f"packages: {', '.join(f'{k} {packages[k]}' for k in sorted(packages))}")
    if machine:
        parts = [f"{machine.get('cpus')} CPUs ({machine.get('cpu')})"]
        parts += [f"{machine.get('memory_gib')} GiB", _counted(machine.get("gpus"))]
        lines.append(f"hardware: {', '.join(filter(None, parts))}")
    return lines


def _members(facts: Facts, key: str) -> Facts:
    """A stranger's journal may hold anything there."""
    return found if isinstance(found := facts.get(key), Mapping) else {}


def _counted(names: object) -> str:
    shown = list(map(str, names)) if isinstance(names, list) else []
    return ", ".join(f"{shown.count(name)} x {name}" for name in dict.fromkeys(shown[:64]))
