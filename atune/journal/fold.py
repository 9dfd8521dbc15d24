"""The fold: one record at a time, accepted or refused. Writers and readers both run it."""

from collections.abc import Callable, Iterable
from typing import Any

from atune.journal import curve_rules, life_rules, parameter_rules, study_rules, trial_rules
from atune.journal.commits import Commit, records_of
from atune.journal.records import Record, check_shape
from atune.journal.state import JournalState
from atune.journal.study_rules import live_study
from atune.model.clock import MICROS_RANGE
from atune.model.errors import AtuneError, Conflict, Damage, NewerFormat

Rule = Callable[..., None]

# What a rule is given beside the state and the record.
_JOURNAL, _STUDY, _TRIAL, _SKIPPED = "nothing", "its study", "its study and trial", "skipped"
_ROUTES: dict[tuple[Any, ...], tuple[Rule, str]] = {}
_EARLIEST, _LATEST = MICROS_RANGE.start, MICROS_RANGE.stop


def fold_all(state: JournalState, records: Iterable[Record]) -> None:
    """Apply `records` to `state`, or raise one of our errors with the reason.

    Every record of every journal passes through this loop, so it calls as little as it can.
    """
    studies, workers, op = state.studies, state.workers, ""
    try:
        for record in records:
            op = record["op"]
            layout = (op, *record, *map(type, record.values()))
            rule, scope = _ROUTES.get(layout) or _route(record, layout)
            if scope is _TRIAL or scope is _STUDY:
                index = record["study"]
                if (
                    not 0 <= index < len(studies)
                    or (study := studies[index]).deleted
                    or study.idle_in
                ):
                    study = live_study(state, index)
                if scope is _TRIAL:
                    rule(state, study, study.trial(record["trial"]), record)
                else:
                    rule(state, study, record)
            else:
                rule(state, record)
            if scope is not _SKIPPED and not _EARLIEST <= (time := record["time"]) < _LATEST:
                raise ValueError("its time is out of range")
            if scope is not _SKIPPED and op != "seal":
                if not 0 <= (index := record["worker"]) < len(workers):
                    raise Conflict(f"worker {index} was never described")
                worker = workers[index]
                worker.heard_seq, worker.heard_micros = record["seq"], time
            state.seq = record["seq"]
    except AtuneError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise Malformed(f"its {op!r:.60} record is malformed: {error}") from None


def fold_commit(state: JournalState, commit: Commit) -> None:
    """Apply lines that are already in a journal, where a refusal means damage."""
    try:
        fold_all(state, records_of(commit.lines))
    except NewerFormat:
        raise
    except AtuneError as error:
        _, number, offset, _ = commit.lines[state.seq - commit.head.seq + len(commit.lines)]
        if isinstance(error, Malformed):
            raise Damage("malformed", number, offset, str(error)) from None
        raise Damage("broken-rule", number, offset, f"it breaks a rule: {error}") from None


def fold_commits(state: JournalState, commits: Iterable[Commit], source: str) -> None:
    """Apply each in turn. Damage, whether of a line or of a rule, is said to be in `source`."""
    try:
        for commit in commits:
            fold_commit(state, commit)
    except Damage as damage:
        damage.source = source
        raise


def _route(record: Record, layout: tuple[Any, ...]) -> tuple[Rule, str]:
    """Check a record's shape and find its rule. Lines repeat a few layouts, so that is kept."""
    op, only_known_fields = record["op"], check_shape(record)
    for scope, rules in _RULES.items():
        if op in rules:
            if only_known_fields and len(_ROUTES) < 1000:
                _ROUTES[layout] = rules[op], scope
            return rules[op], scope
    if record.get("skippable") is True:
        return _history_only, _SKIPPED
    raise NewerFormat(
        f"the journal is in a newer format: this atune does not know the record "
        f"{op!r:.60} at seq {record['seq']}. Upgrade atune"
    )


class Malformed(Conflict):
    """A record whose fields are not as the format says."""


def _history_only(*_: Any) -> None:
    """These records are for the audit, and change no snapshot."""


_JOURNAL_RULES: dict[str, Rule] = {
    "journal": study_rules.second_header,
    "upgrade": study_rules.upgrade,
    "seal": _history_only,
    "origin": study_rules.details,
    "loss": study_rules.details,
    "heartbeat": _history_only,
    "worker": study_rules.worker,
    "distribution": study_rules.distribution,
    "study": study_rules.study,
}
_STUDY_RULES: dict[str, Rule] = {
    "delete_study": study_rules.delete_study,
    "study_attr": study_rules.study_attr,
    "start": study_rules.start,
    "stop": study_rules.stop,
    "create": life_rules.create,
    "import": life_rules.import_trial,
}
_TRIAL_RULES: dict[str, Rule] = {
    "transition": life_rules.transition,
    "params": parameter_rules.params,
    "report": curve_rules.report,
    "constraints": trial_rules.constraints,
    "replicate": curve_rules.replicate,
    "trial_attr": trial_rules.trial_attr,
    "decision": trial_rules.decision,
    "detach": trial_rules.detach,
    "retry": trial_rules.retry,
    "late": trial_rules.late,
    "set_aside": trial_rules.set_aside,
}
_RULES = {_JOURNAL: _JOURNAL_RULES, _STUDY: _STUDY_RULES, _TRIAL: _TRIAL_RULES}
