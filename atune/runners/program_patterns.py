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
    r"(?P<lead>^(?:\(\?[a-z]+\))?|\.(?P<repeat>[*+]\??))(?=[A-Za-z]|\[[A-Za-z]{2}\])"
    r"|\\.|\[\^?\]?(?:\\.|[^]\\])*\]"
)
# Where spaces part the words of a name, only `best` is known to be one of them.
_NOT_WITHIN_A_NAME = r"(?<![^\W\d]\d{0,9}[/.-]?|\b(?i:best) )"
# In a line, read backwards from a value: its name and what follows that, as in `val/loss': `.
_LABEL = regex.compile(r"(?r)(?P<name>[^\W\d][\w/.-]{0,80}(?<=\w))\W{1,80}")
# What ([\d.]+) cannot match, with its padding.
_ODD_NUMBER = re.compile(
    rf"(?:(\s)\s{{0,20}}|(?<![\w.]))(?=[-+ni]|[\d.]{{1,30}}e)(?P<number>{NUMBER})\b", re.IGNORECASE
)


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
    guarded = piece[0] + ("" if piece["lead"] is None else _NOT_WITHIN_A_NAME)
    if piece["repeat"] and piece.string[: piece.start()][-1:].isalpha():
        return rf"(?:[\w/.-]{piece['repeat']}|{guarded})"  # `val.*loss` may be one name.
    return guarded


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
        self._label = self._name = self._text = ""  # Of the latest value.
        self._has_several_names = False
        # How many values had the whole name, and the values under longer ones since the last.
        self._whole_count = 0
        self._longer: set[str] = set()

    def find(self, line: Line) -> Found | Unclear | None:
        self._seconds_left = min(MATCH_SECONDS, self._seconds_left + _SECONDS_PER_LINE)
        matches, longer = self._search(line.text)
        if not matches:
            return self._passed_over(line.text) or self._outnumbering(longer)
        match, group = matches[-1], self._metric.value
        try:
            value = self._value(match)
        except ValueError as error:  # Such as `val_loss=N/A`, before the first evaluation.
            return Unclear(match[group], line.text, str(error))
        self._note(match)
        if self._is_one_of_several(matches, value, line.is_redrawn):
            why = "is one of several that its line has: add the text that comes before it"
            return Unclear(match[group], line.text, why)
        if self._has_several_names and not self._whole_count:
            why = "follows only a part of a name, which several names have: give the whole name"
            return Unclear(match[group], line.text, why)
        return Found(value, match[self._metric.step] if self._metric.step else None)

    def _note(self, match: re.Match[str]) -> None:
        self._text = match[self._metric.value][:40]
        self._whole_count += match.re is self._metric.whole_names
        self._longer.clear()
        if label := _LABEL.match(match.string, 0, match.start(self._metric.value)):
            self._has_several_names |= self._name not in ("", label["name"])
            self._label, self._name = label[0], label["name"]

    def _outnumbering(self, longer: list[re.Match[str]]) -> Unclear | None:
        """The whole name may have been only a baseline's, and the longer one be meant."""
        if not longer:
            return None
        text = longer[-1][self._metric.value]
        if len(self._longer) <= self._whole_count:
            self._longer.add(text)
        why = r"is under a longer name than the first: give that name, or put \s before yours"
        is_outnumbered = len(self._longer) > self._whole_count
        return Unclear(text, longer[-1].string, why) if is_outnumbered else None

    def _value(self, match: re.Match[str]) -> float:
        group = self._metric.value
        if any(_INSIDE_A_NUMBER.match(match.string, edge) for edge in match.span(group)):
            raise ValueError(r"is only a part of a number: capture it with (\S+)")
        return read_value(match[group])

    def _is_one_of_several(self, matches: list[re.Match[str]], value: float, is_bar: bool) -> bool:
        """Whether the line has another value for the same step, as in `acc: 0.7, test acc: 0.8`."""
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
        if not self._text or self._metric.skips_on_purpose:
            return None
        odd = [match["number"] for match in _ODD_NUMBER.finditer(text)]
        plain = _ODD_NUMBER.sub(lambda match: (match[1] or "") + self._text, text) if odd else text
        if self._name and self._name in text:  # Or its padding differs, or it has no decimals.
            labelled = re.compile(rf"{re.escape(self._label.rstrip())}\s*({NUMBER})", re.IGNORECASE)
            odd += labelled.findall(text)[:1]
            plain = labelled.sub(lambda _: self._label + self._text, plain)
        if plain != text and self._search(plain)[0]:
            return Unclear(odd[-1], text, r"does not fit its pattern: capture it with \s*(\S+)")
        return None

    def _search(self, text: str) -> tuple[list[re.Match[str]], list[re.Match[str]]]:
        """The matches that count, and if none, those within longer names."""
        loose = self._matches(self._metric.pattern, text)
        if whole := loose and self._matches(self._metric.whole_names, text):
            return whole, []
        return ([], loose) if self._whole_count else (loose, [])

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
