"""The fold: one record at a time, accepted or refused. Writers and readers both run it."""

from collections.abc import Callable
from typing import Any

from atune.journal import study_rules, trial_rules
from atune.journal.records import Record, check_shape
from atune.journal.scanner import Commit
from atune.journal.state import JournalState
from atune.model.clock import MICROS_RANGE
from atune.model.errors import AtuneError, Conflict, Damage, NewerFormat


def fold(state: JournalState, record: Record) -> None:
    """Apply `record` to `state`, or raise one of our errors with the reason."""
    op = record["op"]
    try:
        check_shape(record)
        if op in _TRIAL_RULES:
            study = study_rules.live_study(state, record["study"])
            _TRIAL_RULES[op](state, study, study.trial(record["trial"]), record)
        elif op in _STUDY_RULES:
            _STUDY_RULES[op](state, study_rules.live_study(state, record["study"]), record)
        elif op in _JOURNAL_RULES:
            _JOURNAL_RULES[op](state, record)
        elif record.get("skippable") is True:
            state.seq = record["seq"]
            return
        else:
            raise NewerFormat(
                f"the journal is in a newer format: this atune does not know the record "
                f"{op!r:.60} at seq {record['seq']}. Upgrade atune"
            )
        _hear(state, record)
    except AtuneError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise Malformed(f"its {op!r:.60} record is malformed: {error}") from None
    state.seq = record["seq"]


def fold_commit(state: JournalState, commit: Commit) -> None:
    """Apply a commit that is already in a journal, where a refusal means damage."""
    for record, number, offset, _ in commit.lines:
        try:
            fold(state, record)
        except NewerFormat:
            raise
        except Malformed as error:
            raise Damage("malformed", number, offset, str(error)) from None
        except AtuneError as error:
            raise Damage("broken-rule", number, offset, f"it breaks a rule: {error}") from None


class Malformed(Conflict):
    """A record whose fields are not as the format says."""


def _hear(state: JournalState, record: Record) -> None:
    if record["time"] not in MICROS_RANGE:
        raise ValueError("its time is out of range")
    if record["op"] != "seal":
        if not 0 <= record["worker"] < len(state.workers):
            raise Conflict(f"worker {record['worker']} was never described")
        worker = state.workers[record["worker"]]
        worker.heard_seq, worker.heard_micros = record["seq"], record["time"]


def _history_only(*_: Any) -> None:
    """These records are for the audit, and change no snapshot."""


_JOURNAL_RULES: dict[str, Callable[..., None]] = {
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
_STUDY_RULES: dict[str, Callable[..., None]] = {
    "delete_study": study_rules.delete_study,
    "study_attr": study_rules.study_attr,
    "start": study_rules.start,
    "stop": _history_only,
    "create": trial_rules.create,
    "import": trial_rules.import_trial,
}
_TRIAL_RULES: dict[str, Callable[..., None]] = {
    "transition": trial_rules.transition,
    "params": trial_rules.params,
    "report": trial_rules.report,
    "constraints": trial_rules.constraints,
    "replicate": trial_rules.replicate,
    "trial_attr": trial_rules.trial_attr,
    "decision": trial_rules.decision,
    "detach": trial_rules.detach,
    "retry": trial_rules.retry,
    "late": trial_rules.late,
    "set_aside": trial_rules.set_aside,
}
