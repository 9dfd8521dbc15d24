"""The ids of an Optuna journal's studies and trials, which the file itself does not hold.

An id is the count of earlier creations, so a lost creation would hand every later line to the
wrong trial. But a line that names an id not given out yet shows the loss, and then the id is kept.
"""

from collections.abc import Sequence

from atune.reading.optuna.calls import Call, Op, Reading
from atune.reading.optuna.lines import Gap

_NOUNS = {Op.STUDY: "study", Op.TRIAL: "trial"}


def number_entries(entries: Sequence[Call | Gap], reading: Reading) -> None:
    """Give `reading` the calls that Optuna's rules for studies accept, with their ids."""
    gaps = [entry for entry in entries if isinstance(entry, Gap)]
    if gaps:
        Numbering(Reading(reading.kind, None)).run(entries, learning=True)
    numbering = Numbering(reading)
    numbering.run(entries, learning=False)
    for gap in gaps:
        reading.skipped.append((gap.line, gap.why + _consequence(gap, numbering)))
        if not gap.torn or gap.lost.total():
            reading.damaged.add(gap.line)


class Numbering:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._next = dict.fromkeys(_NOUNS, 0)
        # The live studies. One whose creation is lost has no name.
        self._live: dict[int, str | None] = {}
        self._names: set[str | None] = set()
        # Each gap so far, once for every creation that it may still hide.
        self._suspects: dict[Op, list[Gap]] = {op: [] for op in _NOUNS}
        self.last_creation = dict.fromkeys(_NOUNS, 0)
        self.unplaced: set[Gap] = set()

    def run(self, entries: Sequence[Call | Gap], learning: bool) -> None:
        for entry in entries:
            if isinstance(entry, Gap):
                for op in filter(entry.may_be, _NOUNS if learning else ()):
                    self._suspects[op] += [entry] * entry.room
                self._restore(entry)
            elif entry.op is Op.STUDY:
                self._create_study(entry)
            elif entry.op is Op.DISCARD:
                why = "trials that Rustuna discarded are shown, as Optuna shows them"
                self._reading.changed.setdefault(why, entry.line)
            elif entry.op <= Op.TRIAL:
                self._on_study(entry)
            elif self._exists(Op.TRIAL, entry):
                self._reading.calls.append(entry)

    def _take(self, op: Op, line: int | None) -> int:
        self._next[op] += 1
        self.last_creation[op] = line or 0
        return self._next[op] - 1

    def _create_study(self, call: Call) -> None:
        name = call.content[0]
        if name in self._names:
            self._reading.refused.append((call.line or 0, f"a study named {name!r} exists already"))
            return
        created = self._take(Op.STUDY, call.line)
        self._live[created] = name
        self._names.add(name)
        self._reading.calls.append(call._replace(created=created))

    def _on_study(self, call: Call) -> None:
        if not self._exists(Op.STUDY, call):
            return
        if call.target not in self._live:
            self._reading.refused.append((call.line or 0, f"study {call.target} was deleted"))
            return
        if call.op is Op.DELETE:
            self._names.discard(self._live.pop(call.target))
        if call.op is Op.TRIAL:
            call = call._replace(created=self._take(Op.TRIAL, call.line))
        self._reading.calls.append(call)

    def _exists(self, op: Op, call: Call) -> bool:
        missing, suspects = call.target + 1 - self._next[op], self._suspects[op]
        if 0 < missing <= len(suspects):
            for _ in self._lose(op, missing):
                gap = suspects.pop()
                gap.lost[op] += 1
                gap.doubtful |= self.last_creation[op] > gap.line
        if 0 <= call.target < self._next[op]:
            return True
        self._reading.refused.append((call.line or 0, f"no {_NOUNS[op]} has id {call.target}"))
        why = (
            f"a line names a {_NOUNS[op]} that was never created. If lines were removed from the "
            "file, later ids have shifted, and results may be missing or under the wrong trial"
        )
        self._reading.changed.setdefault(why, call.line)
        return False

    def _lose(self, op: Op, count: int) -> range:
        ids = range(self._next[op], self._next[op] + count)
        self._next[op] += count
        if op is Op.STUDY:
            self._live |= dict.fromkeys(ids)
        return ids

    def _restore(self, gap: Gap) -> None:
        """Use up the ids that were lost in a gap. A trial is put back if its study is known."""
        self._lose(Op.STUDY, gap.lost[Op.STUDY])
        only = next(iter(self._live)) if len(self._live) == 1 else None
        study = gap.hints.get("study_id", only)
        for created in self._lose(Op.TRIAL, gap.lost[Op.TRIAL]):
            if study is not None and study in self._live:
                call = Call(gap.line, Op.TRIAL, None, study, None, None, created)
                self._reading.calls.append(call)
            else:
                self.unplaced.add(gap)


def _consequence(gap: Gap, numbering: Numbering) -> str:
    if gap.lost[Op.STUDY]:
        return ". It created a study, which is left out, and later ids may have shifted"
    if gap in numbering.unplaced:
        return ". It created a trial of an unknown study, so later trial numbers may have shifted"
    if lost := gap.lost[Op.TRIAL]:
        text = f". Later lines show that it created {lost} trial(s), which are put back"
        doubt = ". If they were lost elsewhere, the ids in between have shifted"
        return text + doubt if gap.doubtful else text
    for op, noun in reversed(_NOUNS.items()):
        if gap.may_be(op) and numbering.last_creation[op] >= gap.line:
            return f". It may have created a {noun}, so later ids and numbers may have shifted"
    if "trial_id" in gap.hints:
        return f". It was about the trial with id {gap.hints['trial_id']}"
    return ""
