"""Finding reports and a result in the log of a program that knows nothing of atune."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from atune.host.secrets import HIDDEN
from atune.runners.program_lines import Line
from atune.runners.program_numbers import read_step
from atune.runners.program_patterns import BadMetric, Finder, Found, Metric, Unclear

Report = tuple[int, list[float]]


class Scanner:
    """Turns one run's lines into reports. Steps that no group gives are counted on from `start`."""

    def __init__(self, metrics: Sequence[Metric], hide: Callable[[str], str], start: int) -> None:
        self._metrics, self._hide, self._start = metrics, hide, start
        self._finders = {metric: Finder(metric) for metric in metrics}
        self._last: dict[Metric, Found | Unclear] = {}
        self._arrivals: dict[Metric, int] = {}
        # Each stream has its own count, so a line that is logged to both is one step.
        self._counts: Counter[tuple[Metric, bool]] = Counter()
        self._shown: dict[tuple[Metric, bool], str] = {}
        # The metrics that a stream has shown in a progress bar, and not just beside one.
        self._in_bars: set[tuple[Metric, bool]] = set()
        self._rows: defaultdict[int, dict[Metric, float]] = defaultdict(dict)
        self._reported = -1
        # The step that a progress bar is at. Its value may yet change.
        self._held: int | None = None

    def reports(self, line: Line) -> Iterator[Report]:
        for metric in self._metrics:
            if not (found := self._match(metric, line)):
                continue
            step, value = found
            if self._held is not None and step > self._held:
                yield from self.last_report()
            if step <= self._reported:
                continue
            self._rows[step][metric] = value
            if metric.step and self._is_bar(metric, line):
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
            if isinstance(last, Unclear):
                raise self._bad(metric, "last value", *last)
            values.append(last.value)
        return values

    def _report(self, step: int) -> Iterator[Report]:
        if len(self._rows.get(step, ())) == len(self._metrics) and step > self._reported:
            self._reported, row = step, self._rows.pop(step)
            yield step, [row[metric] for metric in self._metrics]

    def _match(self, metric: Metric, line: Line) -> tuple[int, float] | None:
        """Note the line's value, and give it with its step if it may be a report."""
        if line.arrival < self._arrivals.get(metric, 0):
            return None
        if not (found := self._finders[metric].find(line)):
            return None
        self._arrivals[metric], self._last[metric] = line.arrival, found
        if isinstance(found, Unclear):
            return None
        (value, step), source = found, (metric, line.is_stderr)
        if line.is_overwritten:
            self._in_bars.add(source)
        if metric.step:
            try:
                return None if step is None else (read_step(step), value)
            except ValueError as error:
                has_name = "step" in metric.pattern.groupindex
                hint = "" if has_name else ". Of two groups without names, the first is the step"
                raise self._bad(metric, "step", step or "", line.text, f"{error}{hint}") from None
        if self._is_bar(metric, line) and self._shown.get(source) == repr(value):  # Text, for NaN.
            return None
        self._shown[source] = repr(value)
        self._counts[source] += 1
        return self._start + self._counts[source], value

    def _is_bar(self, metric: Metric, line: Line) -> bool:
        return line.is_redrawn and (metric, line.is_stderr) in self._in_bars

    def _bad(self, metric: Metric, what: str, text: str, line: str, why: str) -> BadMetric:
        # A group may have caught a part of a secret, which only the whole line gives away.
        shown = text[:80] if text in self._hide(line) else HIDDEN
        return BadMetric(f"the {what} of {metric}, {shown!r}, {why}")
