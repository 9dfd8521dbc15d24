"""A pruned trial ranks by its last report. If that is lost, no earlier one may take its place."""

from bisect import bisect_right
from operator import attrgetter

from atune.journal.records import Record


class LastReports:
    """It is shown well-formed records in order, with the ids and seqs of the damaged file."""

    def __init__(self) -> None:
        self.lost_seqs: list[range] = []
        self._lost: set[tuple[int, int]] = set()

    def see(self, record: Record, kept: bool) -> None:
        if record["op"] == "report":
            (self._lost.discard if kept else self._lost.add)((record["study"], record["trial"]))
        elif record["op"] == "decision" and record["action"] in ("prune", "pause"):
            # A verdict's view ends with the report that it is about.
            index = bisect_right(self.lost_seqs, record["view"], key=attrgetter("start"))
            if index and record["view"] in self.lost_seqs[index - 1]:
                self._lost.add((record["study"], record["trial"]))

    def is_missed_by(self, record: Record) -> bool:
        """Whether the record prunes a trial that has then no true value."""
        prunes = record["op"] == "transition" and record["to"] == "pruned"
        return (
            prunes and "values" not in record and (record["study"], record["trial"]) in self._lost
        )
