"""How times, workers, values and lists of numbers are put in words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from atune.journal.state import WorkerEntry
from atune.model.clock import to_datetime
from atune.model.distributions import CategoricalDistribution, Distribution
from atune.model.printable import as_written

_DIGITS = 6
_LARGEST_WITHOUT_EXPONENT = 1e9


@dataclass(frozen=True)
class Who:
    """A worker. What its record leaves out is None."""

    id: int
    name: str | None
    user: str | None
    host: str | None
    pid: int | None
    job: str | None

    @classmethod
    def of(cls, worker: WorkerEntry) -> "Who":
        return cls(worker.id, *map(worker.about.get, ("name", "user", "host", "pid", "job")))

    def __str__(self) -> str:
        facts = {"user": self.user, "host": self.host, "pid": self.pid, "Slurm job": self.job}
        known = ", ".join(f"{key} {value}" for key, value in facts.items() if value is not None)
        return f"worker {self.id} ({known or self.name or 'no identity recorded'})"


def show_time(micros: int) -> str:
    """In the reader's zone, with its offset."""
    return to_datetime(micros).astimezone().isoformat(" ", "milliseconds")


def show_seconds(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.2f} s"


def show_micros(micros: float) -> str:
    return show_seconds(micros / 1e6)


def rounded(number: float) -> str:
    """Six significant digits, or all those before the point. No zero stands in for a digit.

    `showNumber` in the page's text.js does the same.
    """
    if not abs(number) < _LARGEST_WITHOUT_EXPONENT:
        return f"{number:.{_DIGITS}g}"
    text = f"{number:.{max(_DIGITS, len(f'{abs(number):.0f}'))}g}"
    # ".0" tells 1.0 from the integer 1, but would be false after 123457, from 123456.7.
    return repr(number) if float(text) == number else text


def show_numbers(numbers: Iterable[int], most: int = 20) -> str:
    """Sorted, as in "0-3, 7". Past `most` runs, the rest is counted."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    shown = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in runs[:most])
    rest = sum(high - low + 1 for low, high in runs[most:])
    return f"{shown} and {rest} more" if rest else shown or "none"


def show_trials(numbers: Sequence[int]) -> str:
    return f"{'trial' if len(numbers) == 1 else 'trials'} {show_numbers(numbers)}"


def show_members(members: Mapping[str, Any]) -> str:
    text = ", ".join([f"{key}={value!r}" for key, value in members.items()])
    if "\\" not in text:
        return text
    return ", ".join(f"{key}={as_written(repr(value))}" for key, value in members.items())


def show_values(values: Iterable[Any]) -> str:
    return ", ".join(map(str, values))


def show_result(values: Sequence[Any], metric_names: Sequence[str] | None) -> str:
    if metric_names is None or len(metric_names) != len(values):
        return show_values(values)
    return show_values(f"{name}={value}" for name, value in zip(metric_names, values, strict=True))


def show_distribution(distribution: Distribution) -> str:
    if isinstance(distribution, CategoricalDistribution):
        return f"one of {as_written(repr(list(distribution.choices)))}"
    has_step = distribution.step not in (None, 1 if distribution.kind == "int" else None)
    scale = ", log" if distribution.log else f", step {distribution.step}" if has_step else ""
    return f"{distribution.kind} from {distribution.low} to {distribution.high}{scale}"


def show_component(description: Mapping[str, Any]) -> str:
    """A sampler or scheduler, as its worker's record has it."""
    version = f" version {description['version']}" if "version" in description else ""
    return f"{description['name']}({show_members(description.get('settings', {}))}){version}"


def count_of(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def shortened(text: str, most: int) -> str:
    """A cut is marked, or what is left of a number would read as another."""
    return text if len(text) <= most else f"{text[:most]}…"
