"""Which number, if any, a `--metric` pattern finds in a line of a program's log."""

import re
import time
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import regex  # type: ignore[import-untyped]

from atune.model.errors import UsageError
from atune.runners.program_lines import Line
from atune.runners.program_numbers import NUMBER, read_value

# Matching may take this long at once, and each line earns a little of it back. A search by `re`
# could not be stopped, and would hold the GIL and so the worker's heartbeats.
MATCH_SECONDS, _SECONDS_PER_LINE = 2.0, 0.001
# A group that begins or ends here has caught only a part, as ([\d.]+) does of -1e-05.
_INSIDE_A_NUMBER = re.compile(
    r"(?<=\d)\.?(?:[eE][-+]?)?\d|(?<=\d\.)\d|(?<=\d[eE])[-+]?\d|(?:(?<=\d[eE][-+])|(?<=[\s=:]-))\d"
)
# In a pattern, where a name begins: at the start, or after `.*`. Escapes and sets are passed over.
_BEFORE_A_NAME = re.compile(
    r"(?P<gap>^(?:\(\?[a-z]+\))?|\.[*+]\??)(?=[A-Za-z])|\\.|\[\^?\]?(?:\\.|[^]\\])*\]"
)
_NOT_WITHIN_A_NAME = r"(?<!\w[/.-]?)"
# In a line, read backwards from a value: its name and what follows that, as in `val/loss': `.
_LABEL = regex.compile(r"(?r)[^\W\d][\w/.-]{0,80}\W{1,8}")


class BadMetric(Exception):
    """A pattern gave no number where one was needed. It fails its trial."""


class Metric:
    """A pattern, and which of its groups hold the value and the step."""

    def __init__(self, pattern: str) -> None:
        self._name = f"--metric '{pattern}'"
        try:
            self.pattern = regex.compile(pattern)
            # With `loss=`, this one passes over `val_loss=` and `train/loss=`.
            self.whole_names = regex.compile(_BEFORE_A_NAME.sub(_guarded, pattern))
        except (regex.error, RecursionError) as error:
            raise UsageError(f"{self} is not a regular expression: {error}") from None
        self.skips_on_purpose = "(?!" in pattern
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


def _guarded(piece: re.Match[str]) -> str:
    return piece[0] + ("" if piece["gap"] is None else _NOT_WITHIN_A_NAME)


class Found(NamedTuple):
    value: float
    step: str | None


class Unclear(NamedTuple):
    """Text that stands where the value should."""

    text: str
    line: str
    why: str


class Finder:
    """One metric in one run's log. Earlier lines show under which name the value is logged."""

    def __init__(self, metric: Metric) -> None:
        self._metric, self._seconds_left = metric, MATCH_SECONDS
        self._has_whole_name = False
        # The label and the text of the latest value.
        self._label = self._text = ""
        self._has_several_labels = False

    def find(self, line: Line) -> Found | Unclear | None:
        self._seconds_left = min(MATCH_SECONDS, self._seconds_left + _SECONDS_PER_LINE)
        matches = self._search(line.text)
        if not matches:
            return self._passed_over(line.text)
        match, group = matches[-1], self._metric.value
        try:
            value = self._value(match)
        except ValueError as error:  # Such as `val_loss=N/A`, before the first evaluation.
            return Unclear(match[group], line.text, str(error))
        label = _LABEL.match(line.text, 0, match.start(group))
        before, self._label, self._text = self._label, label[0] if label else "", match[group]
        self._has_whole_name |= match.re is self._metric.whole_names
        self._has_several_labels |= before.strip() not in ("", self._label.strip())
        if self._is_one_of_several(matches, value, line.is_redrawn):
            why = "is one of several that its line has: add the text that comes before it"
            return Unclear(match[group], line.text, why)
        if self._has_several_labels and not self._has_whole_name:
            why = "follows only a part of a name, which several names have: give the whole name"
            return Unclear(match[group], line.text, why)
        return Found(value, match[self._metric.step] if self._metric.step else None)

    def _value(self, match: re.Match[str]) -> float:
        group = self._metric.value
        if any(_INSIDE_A_NUMBER.match(match.string, edge) for edge in match.span(group)):
            raise ValueError(r"is only a part of a number: capture it with (\S+)")
        return read_value(match[group])

    def _is_one_of_several(self, matches: list[re.Match[str]], value: float, is_bar: bool) -> bool:
        """Whether the line has another value for the same step, as in `acc: 0.7, best acc: 0.8`."""
        group, step = self._metric.value, self._metric.step
        for later, earlier in pairwise(reversed(matches)):
            # A print may follow a bar on its line, and is newer than what the bar shows.
            if is_bar and "]" in earlier.string[earlier.start(group) : later.start(group)]:
                break
            if step and earlier[step] != later[step]:
                break
            with suppress(ValueError):
                if repr(self._value(earlier)) != repr(value):  # As text, for NaN.
                    return True
        return False

    def _passed_over(self, text: str) -> Unclear | None:
        r"""A value that only its form keeps from matching, as ([\d.]+) does nan and -0.2."""
        if not self._label or self._label not in text or self._metric.skips_on_purpose:
            return None
        labelled = re.compile(rf"(?<={re.escape(self._label)}){NUMBER}\b", re.IGNORECASE)
        numbers = labelled.findall(text)
        if numbers and self._search(labelled.sub(lambda _: self._text, text)):
            return Unclear(numbers[-1], text, r"does not fit its group: capture it with (\S+)")
        return None

    def _search(self, text: str) -> list[re.Match[str]]:
        """Matches within longer names count only while the log has shown no others."""
        loose = self._matches(self._metric.pattern, text)
        whole = loose and self._matches(self._metric.whole_names, text)
        return whole if whole or self._has_whole_name else loose

    def _matches(self, pattern: "regex.Pattern[str]", text: str) -> list[re.Match[str]]:
        began = time.thread_time()
        try:
            every = pattern.finditer(text, timeout=max(self._seconds_left, 0))
            matches = [match for match in every if match[self._metric.value] is not None]
        except TimeoutError:
            raise BadMetric(
                f"{self._metric} is too slow on a line of {len(text):,} characters. Begin it with "
                "fixed text, and use fewer .* and no repeat within a repeat"
            ) from None
        self._seconds_left -= time.thread_time() - began
        return matches
