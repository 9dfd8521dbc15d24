"""Whether a text that is to be published holds a path, or a user, host or job that is known."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_ROOTED = r"""(?:^|[\s=:,"'(\[])(?:~\w{0,32}|\.\.?)?/[\w.]|://|\\\w"""
# A name such as "val/loss" is no path. In a value, any slash may be part of one.
_PATH_IN_NAME = re.compile(_ROOTED + r"|/[^/\s]*\.[A-Za-z]")
_PATH_IN_VALUE = re.compile(r"[/\\]")
# A shorter name counts only as a word of its own, and a shorter job id is any small number.
_SHORTEST_WITHIN_WORD, _SHORTEST_JOB = 5, 4
_LONGEST_COMPARED = 32


class Private:
    """A search is O(length of the text), however many workers there are."""

    def __init__(self, workers: Iterable[Mapping[str, Any]]) -> None:
        names: dict[str, str] = {}
        for about in workers:
            host, job = about.get("host", ""), about.get("job", "").partition("_")[0]
            label = host.partition(".")[0]
            names[host if label.isdecimal() else label] = "a host"
            names[about.get("user", "")] = "a user"
            names[job if len(job) >= _SHORTEST_JOB else ""] = "a job id"
        self._kinds = {name.lower()[:_LONGEST_COMPARED]: it for name, it in names.items() if name}
        self._lengths = sorted(set(map(len, self._kinds)))
        self._seen: dict[tuple[str, bool], str | None] = {}

    def within(self, text: str, is_value: bool = False) -> str | None:
        """What it holds, such as "a host"."""
        if (key := (text, is_value)) not in self._seen:
            is_path = (_PATH_IN_VALUE if is_value else _PATH_IN_NAME).search(text)
            self._seen[key] = "a path" if is_path else self._name_in(text.lower())
        return self._seen[key]

    def is_job(self, number: int) -> bool:
        return self._kinds.get(str(number)) == "a job id"

    def _name_in(self, text: str) -> str | None:
        for length in self._lengths:
            for start in range(len(text) - length + 1):
                if kind := self._kinds.get(name := text[start : start + length]):
                    joins = str.isdecimal if name.isdecimal() else str.isalpha
                    edges = (
                        text[max(start - 1, 0) : start],
                        text[start + length : start + length + 1],
                    )
                    is_long = length >= _SHORTEST_WITHIN_WORD and not name.isdecimal()
                    if is_long or not any(map(joins, edges)):
                        return kind
        return None
