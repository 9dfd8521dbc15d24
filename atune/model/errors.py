"""Every error that atune raises on purpose."""

from typing import Any


class AtuneError(Exception):
    """The base of all our errors. Its text is one message that names the cause."""


class UsageError(AtuneError, ValueError):
    """An argument that cannot be right. Nothing was written."""


class ConfigMismatch(UsageError):
    """A study was reopened with a configuration other than its own."""


class NeedsCheckpoint(UsageError):
    """The scheduler pauses trials, and the objective gave it nothing to resume them from."""

    def __init__(self, scheduler: str, number: int) -> None:
        super().__init__(scheduler, number)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} pauses trials, but trial {self.args[1]} gave no checkpoint. Save its "
            "state, call trial.report(value, step, checkpoint=path), and resume from "
            "trial.checkpoint; or use a scheduler that only prunes, such as Asha()"
        )


class NotFound(AtuneError, LookupError):
    """No such study or trial."""


class NoResult(AtuneError, ValueError):
    """The study has no best trial, or no importances."""


class Conflict(AtuneError):
    """The rules refuse a change, such as a write to a finished trial. Nothing was written."""


class BudgetExhausted(AtuneError):
    """The handle's budget allows no further trial."""


class TooManyFailures(AtuneError):
    """Trials fail so steadily that the objective itself must be broken."""


class RankLost(AtuneError):
    """Another rank of this job has stopped, or is out of step with this one."""


class MissingExtra(AtuneError, ImportError):
    """An optional dependency is not installed, or is too old."""


class StorageError(AtuneError):
    """The storage cannot be read or written."""


class JournalNotFound(StorageError, FileNotFoundError):
    """Nothing exists at the path."""


class NotAJournal(StorageError):
    """What is at the path is no journal."""


class NewerFormat(StorageError):
    """The journal needs a later release of atune."""


class JournalChanged(StorageError):
    """The journal was deleted, replaced or shortened under a live handle."""


class Damage(StorageError):
    """The journal is not what was written. `case` is its row in the recovery table."""

    def __init__(self, case: str, line: int, offset: int, detail: str, source: str = "") -> None:
        super().__init__(case, line, offset, detail, source)
        self.case, self.line, self.offset, self.detail = case, line, offset, detail
        self.source = source

    def __str__(self) -> str:
        return (
            f"{self.source or 'the journal'} is damaged at line {self.line} "
            f"(byte {self.offset}): {self.detail}. `atune repair` salvages it into a new journal"
        )


class ResultNotWritten(StorageError):
    """A trial ended but the storage would not take its result, which this error carries."""

    def __init__(
        self, number: int, values: tuple[float, ...] | None, params: dict[str, Any], cause: str
    ) -> None:
        super().__init__(number, values, params, cause)
        self.number, self.values, self.params, self.cause = number, values, params, cause

    def __str__(self) -> str:
        return (
            f"the result of trial {self.number} may not be in the journal: "
            f"values {self.values}, parameters {self.params}. {self.cause}"
        )


class TrialPruned(Exception):
    """Raised by an objective to end its trial early. It is a signal, not an error."""
