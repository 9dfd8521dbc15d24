"""The new journal: each trusted record, and the moves without which the fold would refuse it."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from atune.audit.repairing.salvage import Gap, Piece
from atune.audit.repairing.survey import (
    NUMBERED_BY,
    Survey,
    inferred_distribution,
    is_well_formed,
    key_of,
    proven_study,
)
from atune.journal.appender import NewJournal
from atune.journal.entry import TrialEntry
from atune.journal.records import SHAPES, Record, check_version
from atune.journal.state import StudyState
from atune.journal.values import encode_members
from atune.journal.words import shortened, show_distribution, show_values
from atune.model.distributions import distribution_to_plain
from atune.model.errors import AtuneError, Conflict, NewerFormat, UsageError
from atune.model.states import FAILED, PAUSED, RUNNING, WAITING, TrialState
from atune.reading.replaying import LineIndex

WHY = "repair"
_FRAMING = ("seq", "hash", "more")
_MOST_LOST_TRIALS = 100_000
# Without one of these, a trial's result may rank as it should not.
_VITAL = ("params", "constraints")


class Loss(NamedTuple):
    """`lines` are those of the damaged file; `study` and `trial` are ids in the new one."""

    why: str
    lines: Sequence[int] = ()
    study: int | None = None
    trial: int | None = None


class Given(NamedTuple):
    """What the user knows, in case the line that said it is lost."""

    directions: Sequence[str]
    seed: int | None
    kinds: Mapping[str, str]


class MissingSetting(UsageError):
    """The repair cannot go on without a fact that only the user has."""


class _LastReports:
    """A pruned trial ranks by its last report. If that is lost, no earlier one may take its place.

    It is shown well-formed records in order, with the ids and seqs of the damaged file.
    """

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


class Rebuild(NewJournal):
    def __init__(self, header: bytes, survey: Survey, given: Given) -> None:
        super().__init__(header)
        self.losses: list[Loss] = []
        self.kept = 0
        # Trials, as (study, number): those that were open at a gap, and so may lack a line; those
        # known to lack one that a result depends on; and those whose creation is lost.
        self.exposed: set[tuple[int, int]] = set()
        self.damaged: set[tuple[int, int]] = set()
        self.uncreated: set[tuple[int, int]] = set()
        self._survey, self._given = survey, given
        self._ids: dict[tuple[str, int], int] = {}
        # The old epoch of each running trial, and the new seq of each old one.
        self._epochs: dict[tuple[int, int], int] = {}
        self._seqs = LineIndex()
        self._missing, self._suspects = 0, set[tuple[Any, Any]]()
        self._reports = _LastReports()
        # Who and when, for what is added on behalf of the record at hand.
        self.stamp: Record = {}
        self._line = 0

    def add(self, op: str, /, **fields: Any) -> None:
        """Add a commit of one record, or raise the fold's refusal and add nothing."""
        given = {key: value for key, value in fields.items() if value is not None or key == "value"}
        self.append([{"op": op, **given, **self.stamp}])

    def move(self, study: StudyState, trial: TrialEntry, target: TrialState, **fields: Any) -> None:
        source = trial.state
        epoch = trial.epoch + 1 if target is RUNNING else trial.epoch if source is RUNNING else None
        ends = {"from": source.value, "to": target.value, "epoch": epoch}
        self.add("transition", study=study.id, trial=trial.number, **ends, why=WHY, **fields)

    def skip(self, gap: Gap) -> None:
        first = gap.before.seq + 1 if gap.before else 1
        count = max(0, gap.after.seq - first) if gap.after else len(gap.doubtful)
        missing = count - len({piece.seq for piece in gap.doubtful if piece.seq >= first})
        self._missing += count
        self._reports.lost_seqs.append(range(first, first + count))
        lines = [piece.line for piece in gap.doubtful]
        if missing > 0:
            near = gap.unproven[0] if gap.unproven else gap.after
            place = [near.line] if near else []
            self.losses.append(Loss(f"{missing} record(s) from seq {first} on are missing", place))
        for piece in gap.doubtful[:100]:
            record = piece.record
            what = f"{record.get('op')!r:.40}"
            if "trial" in record:
                what += f" of trial {record['trial']!r:.20}"
            how = (
                "follows a gap, and so cannot be checked"
                if piece in gap.unproven
                else "does not verify"
            )
            self.losses.append(Loss(f"seq {piece.seq}, which reads as {what}, {how}", [piece.line]))
        if rest := lines[100:]:
            self.losses.append(Loss(f"{len(rest)} more lines do not verify", [rest[0], rest[-1]]))
        for record in filter(is_well_formed, (piece.record for piece in gap.doubtful)):
            self._suspect(record)
        for study in self.state.studies:
            self.exposed |= {(study.id, number) for number in study.open[RUNNING]}

    def _suspect(self, record: Record) -> None:
        """A line that is not carried over gives no result, but it can cast doubt on one."""
        op, old = record["op"], (record.get("study"), record.get("trial"))
        self._reports.see(record, kept=False)
        if op in _VITAL:
            self._suspects.add(old)
        elif op == "set_aside" and ("study", record["study"]) in self._ids:
            study = self.state.studies[self._ids["study", record["study"]]]
            if 0 <= record["trial"] < len(study.trials):
                self.damaged.add((study.id, record["trial"]))

    def take(self, piece: Piece) -> None:
        record, self._line = piece.record, piece.line
        op = record.get("op")
        if op in ("journal", "upgrade") and is_well_formed(record):
            check_version(record["reader"], "reader")
            check_version(record["writer"], "writer")
        if op in ("journal", "seal", "omitted"):
            return
        if op in ("signature", "redaction"):
            self._lose(f"a {op} is left out, since it does not hold for the repaired journal")
            return
        try:
            if not is_well_formed(record):
                if type(op) is str and op not in SHAPES and record.get("skippable") is not True:
                    raise NewerFormat(f"line {piece.line} has the record {op!r:.60}. Upgrade atune")
                raise ValueError("it is malformed, or of a later version")
            self._carry({key: value for key, value in record.items() if key not in _FRAMING})
            self.kept += 1
            self._seqs.note(piece.seq, self.state.seq)
        except (NewerFormat, MissingSetting):
            raise
        except (AtuneError, ValueError, TypeError, LookupError, OverflowError) as error:
            self._lose(f"seq {piece.seq} verifies, but cannot be carried over: {error!s:.300}")
            if is_well_formed(record):
                self._suspect(record)

    def _lose(self, why: str, study: int | None = None, trial: int | None = None) -> None:
        self.losses.append(Loss(why, [self._line], study, trial))

    def _carry(self, record: Record) -> None:
        op, time = record["op"], record.pop("time")
        if op != "worker":
            self.stamp = {"worker": self._id("worker", record["worker"], time), "time": time}
        if op in NUMBERED_BY:
            self._describe(record, time)
            return
        # A later version's field may have a name that means something else on another record.
        known = SHAPES[op].required | SHAPES[op].optional
        record = {key: value for key, value in record.items() if key in known and key != "worker"}
        old = record.get("study"), record.get("trial")
        self._reports.see(record, kept=True)
        unreported = self._reports.is_missed_by(record)
        if "study" in SHAPES[op].required:
            record["study"] = self._id("study", record["study"], time)
        if "distributions" in record:
            references = record["distributions"].items()
            record["distributions"] = {k: self._id("distribution", r, time) for k, r in references}
        if "dead" in record:
            record["dead"] = self._id("worker", record["dead"], time)
        if "view" in record:
            record["view"] = max(1, min(self._seqs[max(1, record["view"])], self.state.seq))
        if "trial" in SHAPES[op].required:
            self._prepare(self.state.studies[record["study"]], record)
            if unreported:
                self._lose("its last report is lost", record["study"], record["trial"])
            if unreported or old in self._suspects:
                self.damaged.add((record["study"], record["trial"]))
        self.add(record.pop("op"), **record)

    def _describe(self, record: Record, time: int) -> None:
        """Add a worker, a distribution or a study under the next id."""
        op, state, key = record["op"], self.state, key_of(record)
        if key in self._ids:
            raise Conflict(f"{op} {key[1]} is described already")
        fields = {k: v for k, v in record.items() if k not in (*_FRAMING, "op", "time", "worker")}
        if op == "worker":
            new_id = len(state.workers)
            outer, self.stamp = self.stamp, {"worker": new_id, "time": time}
            try:
                self.add(op, **fields)
            finally:
                self.stamp = outer
        elif op == "distribution":
            self.add(op, **fields | {"id": (new_id := len(state.distributions))})
        else:
            if "space" in fields:
                fields["space"] = [
                    [k, self._id("distribution", r, time)] for k, r in fields["space"]
                ]
            if earlier := state.named.get(fields["name"]):
                self.add("delete_study", study=earlier.id)
                self._lose(
                    f"the deletion of an earlier study {fields['name']!r} is lost", earlier.id
                )
            self.add(op, **fields | {"study": (new_id := len(state.studies))})
        self._ids[key] = new_id

    def _id(self, op: str, old_id: int, time: int) -> int:
        """The new id of a worker, distribution or study. One that is lost is described anew."""
        if (op, old_id) not in self._ids:
            hint, may_be_right = self._survey.hints.get((op, old_id), ({}, False))
            if may_be_right:
                record, how = hint, "is taken from a line that cannot be checked"
            elif op == "worker":
                record, how = {}, "is lost, and with it its host, user, sampler and scheduler"
            elif op == "distribution":
                record, how = self._distribution(old_id, hint)
            else:
                record, how = self._study(old_id, hint)
            self._describe({**record, "op": op, NUMBERED_BY[op]: old_id}, time)
            self._lose(f"the description of {op} {old_id} {how}")
        return self._ids[op, old_id]

    def _distribution(self, old_id: int, hint: Record) -> tuple[Record, str]:
        name = self._survey.names.get(old_id, "")
        known = (study.kinds[name] for study in self.state.studies if name in study.kinds)
        kind = self._given.kinds.get(name) or next(known, None) or hint.get("kind")
        inferred = inferred_distribution(self._survey.values[old_id], kind)
        how = f"is lost. By its values, {name} is now {shortened(show_distribution(inferred), 200)}"
        if kind is None:
            how += f"; if it is of another kind, repair again with --kind {name}=KIND"
        return encode_members(distribution_to_plain(inferred)), how

    def _study(self, old_id: int, hint: Record) -> tuple[Record, str]:
        survey, given = self._survey, self._given
        name = survey.binds.get(survey.writers.get(old_id, -1)) or hint.get("name", "study")
        if proven := proven_study(survey, old_id, name, given.seed):
            return proven, "was lost, and is found again: the next line's hash proves it"
        if len(given.directions) != survey.objectives.get(old_id, len(given.directions) or 1):
            raise MissingSetting(
                f"the line that created study {name!r} is lost, and which trial is best depends "
                f"on it. Give --direction {survey.objectives.get(old_id, 1)} time(s), and --seed"
            )
        record = {"name": name, "seed": given.seed or 0, "directions": list(given.directions)}
        record["seed_protocol"] = {"width": survey.widths.get(old_id, 1)}
        how = f"is lost. It is now {show_values(given.directions)} with seed {record['seed']}"
        return record, f"{how}, and no declared space or metric names"

    def _prepare(self, study: StudyState, record: Record) -> None:
        """Bring the trial to where `record` expects it, and fit the record to the new journal."""
        op, number = record["op"], record["trial"]
        self._fill(study, number + (op not in ("create", "import")))
        if op in ("create", "import"):
            record["id"] = max(record["id"], self.state.next_trial_id)
            return
        trial, key = study.trial(number), (study.id, number)
        if op == "set_aside" and not trial.state.is_finished():
            self.move(study, trial, FAILED, error="its end is lost, and it was then set aside")
        if op in ("late", "set_aside") or trial.state.is_finished():
            return
        claims = op == "transition" and record["to"] == "running"
        if "epoch" in record and not claims:
            if trial.state is not RUNNING or self._epochs.get(key, trial.epoch) != record["epoch"]:
                self._settle(study, trial, WAITING)
                self._claim(study, trial)
            self._epochs[key], record["epoch"] = record["epoch"], trial.epoch
        else:
            resumes = record.get("from") == "paused" or record.get("action") == "resume"
            self._settle(study, trial, PAUSED if resumes else WAITING)
            if op == "transition":
                record["from"] = trial.state.value
            if claims:
                self._epochs[key], record["epoch"] = record["epoch"], trial.epoch + 1
        if "view" in record and op == "params" and trial.view is not None:
            record["view"] = trial.view
        if record.get("used"):
            held = {*trial.drawn()[0], *record.get("params", ())}
            if not held.issuperset(record["used"]):
                record["used"] = [name for name in record["used"] if name in held]
                self.damaged.add(key)

    def _fill(self, study: StudyState, count: int) -> None:
        """Create the trials whose own lines are lost, so that later ones keep their numbers."""
        if count - len(study.trials) > min(self._missing, _MOST_LOST_TRIALS):
            raise Conflict(f"too few lines are lost for there to be {count} trials")
        for number in range(len(study.trials), count):
            self.add("create", study=study.id, trial=number, id=self.state.next_trial_id, why=WHY)
            self._lose("its creation is lost, with any enqueued values or parent", study.id, number)
            self.uncreated.add((study.id, number))

    def _claim(self, study: StudyState, trial: TrialEntry) -> None:
        self.move(study, trial, RUNNING)
        self.exposed.add((study.id, trial.number))
        self._lose("the start of an attempt is lost", study.id, trial.number)

    def _settle(self, study: StudyState, trial: TrialEntry, target: TrialState) -> None:
        if trial.state is WAITING and target is PAUSED:
            self._claim(study, trial)
        if trial.state is RUNNING:
            self.move(study, trial, target)
            self._lose("the end of an attempt is lost", study.id, trial.number)
