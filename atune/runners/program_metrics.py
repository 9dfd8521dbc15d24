"""Finding reports and a result in the log of a program that knows nothing of atune."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

import regex  # type: ignore[import-untyped]

from atune.host.secrets import HIDDEN
from atune.model.errors import UsageError
from atune.runners.program_lines import Line
from atune.runners.program_numbers import read_step, read_value

Report = tuple[int, list[float]]

# Matching may take this long at once, and each line earns a little of it back. A search by `re`
# could not be stopped, and would hold the GIL and so the worker's heartbeats.
MATCH_SECONDS, _SECONDS_PER_LINE = 2.0, 0.001
# A group that begins or ends here has caught only a part, as ([\d.]+) does of -1e-05.
_INSIDE_A_NUMBER = re.compile(
    r"(?<=\d)\.?(?:[eE][-+]?)?\d|(?<=\d\.)\d|(?<=\d[eE])[-+]?\d|(?:(?<=\d[eE][-+])|(?<=[\s=:]-))\d"
)


class BadMetric(Exception):
    """A pattern gave no number where one was needed. It fails its trial."""


class Metric:
    """A pattern, and which of its groups hold the value and the step."""

    def __init__(self, pattern: str) -> None:
        self._name = f"--metric '{pattern}'"
        try:
            self.pattern = regex.compile(pattern)
        except (regex.error, RecursionError) as error:
            raise UsageError(f"{self} is not a regular expression: {error}") from None
        named = self.pattern.groupindex
        self.step: int | None = named.get("step")
        others = [group for group in range(1, self.pattern.groups + 1) if group != self.step]
        if "value" in named:
            others = [named["value"]]
        elif len(others) == 2 and not self.step:
            self.step = others.pop(0)
        if not others:
            raise UsageError(
                rf"{self} has no group for the value. Put it in parentheses, as in "
                r"'val_loss=(\S+)'. For a key of a result file, use --result-key"
            )
        if len(others) > 1:
            raise UsageError(
                f"{self} has too many groups: write (?P<value>...), and perhaps (?P<step>...)"
            )
        self.value = others[0]

    def __str__(self) -> str:
        return self._name


class Scanner:
    """Turns one run's lines into reports. Steps that no group gives are counted on from `start`."""

    def __init__(self, metrics: Sequence[Metric], hide: Callable[[str], str], start: int) -> None:
        self._metrics, self._hide, self._start = metrics, hide, start
        self._seconds_left = MATCH_SECONDS
        # For each metric, its last value, or else the text that was none, its line and why.
        self._last: dict[Metric, float | tuple[str, str, str]] = {}
        self._arrivals: dict[Metric, int] = {}
        # Each stream has its own count, so a line that is logged to both is one step.
        self._counts: Counter[tuple[Metric, bool]] = Counter()
        self._shown: dict[tuple[Metric, bool], str] = {}
        self._rows: defaultdict[int, dict[Metric, float]] = defaultdict(dict)
        self._reported = -1
        # The step that a progress bar is at. Its value may yet change.
        self._held: int | None = None

    def reports(self, line: Line) -> Iterator[Report]:
        self._seconds_left = min(MATCH_SECONDS, self._seconds_left + _SECONDS_PER_LINE)
        for metric in self._metrics:
            if not (found := self._match(metric, line)):
                continue
            step, value = found
            if self._held is not None and step > self._held:
                yield from self.last_report()
            if step <= self._reported:
                continue
            self._rows[step][metric] = value
            if metric.step and line.is_redrawn:
                self._held = step
            else:
                yield from self._report(step)

    def last_report(self) -> Iterator[Report]:
        """The one that was held back, if any."""
        step, self._held = self._held, None
        if step is not None:
            yield from self._report(step)

    def result(self) -> list[float]:
        values = []
        for metric in self._metrics:
            last = self._last.get(metric)
            if last is None:
                raise BadMetric(f"{metric} matched no line of standard output or standard error")
            if isinstance(last, tuple):
                raise self._bad(metric, "last value", *last)
            values.append(last)
        return values

    def _report(self, step: int) -> Iterator[Report]:
        if len(self._rows.get(step, ())) == len(self._metrics) and step > self._reported:
            self._reported, row = step, self._rows.pop(step)
            yield step, [row[metric] for metric in self._metrics]

    def _match(self, metric: Metric, line: Line) -> tuple[int, float] | None:
        """Note the line's value, and give it with its step if it may be a report."""
        if line.arrival < self._arrivals.get(metric, 0):
            return None
        if not (match := self._search(metric, line.text)):
            return None
        self._arrivals[metric] = line.arrival
        text = match[metric.value]
        try:
            if any(_INSIDE_A_NUMBER.match(line.text, edge) for edge in match.span(metric.value)):
                raise ValueError(r"is only a part of a number: capture it with (\S+)")
            self._last[metric] = value = read_value(text)
        except ValueError as error:  # Such as `val_loss=N/A`, before the first evaluation.
            self._last[metric] = text, line.text, str(error)
            return None
        if metric.step:
            if (step := match[metric.step]) is None:
                return None
            try:
                return read_step(step), value
            except ValueError as error:
                why = f"{error}. Of two groups without names, the first is the step"
                raise self._bad(metric, "step", step, line.text, why) from None
        source = metric, line.is_stderr
        if line.is_redrawn and self._shown.get(source) == repr(value):  # As text, for NaN.
            return None
        self._shown[source] = repr(value)
        self._counts[source] += 1
        return self._start + self._counts[source], value

    def _search(self, metric: Metric, text: str) -> "re.Match[str] | None":
        """The last match in the line."""
        began, last = time.thread_time(), None
        try:
            for match in metric.pattern.finditer(text, timeout=max(self._seconds_left, 0)):
                last = last if match[metric.value] is None else match
        except TimeoutError:
            raise BadMetric(
                f"{metric} is too slow on a line of {len(text):,} characters. Begin it with "
                "fixed text, and use fewer .* and no repeat within a repeat"
            ) from None
        self._seconds_left -= time.thread_time() - began
        return last

    def _bad(self, metric: Metric, what: str, text: str, line: str, why: str) -> BadMetric:
        # A group may have caught a part of a secret, which only the whole line gives away.
        shown = text[:80] if text in self._hide(line) else HIDDEN
        return BadMetric(f"the {what} of {metric}, {shown!r}, {why}")
