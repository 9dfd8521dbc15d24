"""The first pass: each draw and decision that the journal records, with the lines around it."""

from collections.abc import Sequence
from typing import NamedTuple

from atune.journal.commits import Line
from atune.journal.records import Record
from atune.journal.state import JournalState

_VERDICTS = {"pruned": "prune", "paused": "pause"}
ASSIGNMENTS = ("start", "resume", "fork")


class Choice(NamedTuple):
    """A `params` record with values or, with `decision`, a scheduler's record."""

    seq: int
    study: int
    number: int
    worker: int
    view: int | None
    # Where its commit began, and the trial's last claim and report before it.
    commit_seq: int
    claim_seq: int
    report_seq: int
    decision: Record | None


class Choices:
    """An observer of a replay."""

    def __init__(self) -> None:
        self.choices: list[Choice] = []
        # What is said to be a scheduler's doing, and has no decision behind it.
        self.without_decision: list[tuple[Record, str]] = []
        # The last `origin`, which follows a repair or an import. No view before it is whole.
        self.origin_seq, self.origin_kind = 0, ""
        # Trials that hold values which no worker of ours drew.
        self.without_view: set[tuple[int, int]] = set()
        # The seq from which a trial's draws rest on lines that their writer saw, and that vanished.
        self.unsure: dict[tuple[int, int], int] = {}
        self.study_seqs: dict[int, int] = {}
        self.imported: set[tuple[int, int]] = set()
        # Trials that were created as sampled, and yet with values.
        self.prefilled: set[tuple[int, int]] = set()
        self._commit: list[Record] = []
        self._claimed: dict[tuple[int, int], int] = {}
        self._reported: dict[tuple[int, int], int] = {}
        self._verdicts: dict[tuple[int, int], str] = {}

    def __call__(self, state: JournalState, lines: Sequence[Line]) -> None:
        for record, *_ in lines:
            self._commit.append(record)
            if record.get("more") is not True:
                self._take(self._commit)
                self._commit = []

    def _take(self, commit: list[Record]) -> None:
        decisions = [record for record in commit if record["op"] == "decision"]
        forks = {(d["study"], d["trial"]) for d in decisions if d["action"] == "fork"}
        displaced = {(d["study"], d.get("prunes")) for d in decisions}
        for record in commit:
            op = record["op"]
            if op == "origin":
                self.origin_seq, self.origin_kind = record["seq"], record["kind"]
            if op == "study":
                self.study_seqs[record["study"]] = record["seq"]
            if op not in ("import", "create", "transition", "report", "params", "decision"):
                continue
            key = record["study"], record["trial"]
            copies_unsure = (record["study"], record.get("replaces")) in self.unsure
            if (op == "params" and record.get("unsure")) or (op == "create" and copies_unsure):
                self.unsure.setdefault(key, record["seq"])
            if op == "import":
                self.imported.add(key)
            elif op == "create":
                if "parent" in record and "replaces" not in record and key not in forks:
                    self.without_decision.append(
                        (record, "it was forked, but no scheduler decision asked for that")
                    )
                if record["why"] == "sample" and record.get("fixed"):
                    self.prefilled.add(key)
            elif op == "transition":
                self._move(record, key, key in displaced)
            elif op == "report":
                self._reported[key] = record["seq"]
            elif op == "decision" or "params" in record:
                decision = record if op == "decision" else None
                if decision:
                    self._verdicts[key] = record["action"]
                elif "view" not in record:
                    self.without_view.add(key)
                where = commit[0]["seq"], self._claimed.get(key, 0), self._reported.get(key, 0)
                self.choices.append(
                    Choice(
                        record["seq"], *key, record["worker"], record.get("view"), *where, decision
                    )
                )

    def _move(self, record: Record, key: tuple[int, int], displaced: bool) -> None:
        verdict = self._verdicts.pop(key, None)
        self._claimed.pop(key, None)
        self._reported.pop(key, None)
        if record["to"] == "running":
            self._claimed[key] = record["seq"]
        elif record["why"] == "scheduler" and record["to"] in _VERDICTS:
            decided = (
                displaced if record["from"] == "paused" else verdict == _VERDICTS[record["to"]]
            )
            if not decided:
                what = (
                    f"it was {record['to']} by the scheduler according to the journal, but no such "
                    "decision is recorded"
                )
                self.without_decision.append((record, what))
