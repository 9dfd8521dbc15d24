"""What a call of `optimize` shows of the whole study, whichever workers its trials come from."""

import logging
import sys
import time
from datetime import timedelta
from typing import Any

from atune.journal.state import StudyState
from atune.model.printable import printable
from atune.model.states import FAILED
from atune.reading.study import describe_counts, describe_lead
from atune.study.components import Components

_REDRAW_SECONDS = 0.1
_BAR_CHARACTERS = 20

log = logging.getLogger("atune")


class Progress:
    """Redrawn as trials end. A thread of its own would make every commit need the deputy.

    `wanted` is None for a bar wherever somebody is looking: on a terminal, or in a notebook.
    """

    def __init__(self, wanted: bool | None, total: int | None) -> None:
        self._wanted, self._total, self._drawn_at = wanted, total, 0.0
        self.bar: _TerminalBar | _NotebookBar | None = None

    def begin(self, study: StudyState, components: Components, is_code_changed: bool) -> None:
        """Name the sampler in the log and, unless that shows it, above the bar."""
        in_notebook = _is_in_notebook()
        is_watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        has_bar = is_watched if self._wanted is None else self._wanted
        line = _first_line(study, components, is_code_changed)
        # A batch job with no logging set up shows only warnings, and must not search at random
        # unawares.
        is_unseen = self._wanted is None and not (has_bar or log.hasHandlers())
        is_warning = is_unseen and components.is_default_sampler
        log.log(logging.WARNING if is_warning else logging.INFO, "%s", line)
        if has_bar:
            if not (log.isEnabledFor(logging.INFO) and log.hasHandlers()):
                print(line, file=sys.stdout if in_notebook else sys.stderr, flush=True)
            self.bar = (_NotebookBar if in_notebook else _TerminalBar)(self._total)
            self.show(study, at_once=True)

    def show(self, study: StudyState, at_once: bool = False) -> None:
        if self.bar and (at_once or time.monotonic() - self._drawn_at >= _REDRAW_SECONDS):
            self._drawn_at, failed = time.monotonic(), study.counts[FAILED]
            facts = filter(None, [f"{failed} failed" if failed else "", describe_lead(study)])
            self.bar.draw(len(study.finished), "; ".join(facts))

    def close(self) -> None:
        if self.bar:
            self.bar.close()


def _first_line(study: StudyState, components: Components, is_code_changed: bool) -> str:
    sampler, scheduler = (type(it).__name__ for it in (components.sampler, components.scheduler))
    line = f"study {study.config.name!r}: sampler {sampler}, scheduler {scheduler}"
    if study.trials:
        line += f"; it has {describe_counts(study)}"
    if is_code_changed:
        line += ". The objective's code has changed since the last run, whose results still count"
    if components.is_default_sampler:
        line += ". This is random search: to learn from results, give "
        line += "sampler=atune.samplers.Auto() or --sampler Auto"
    return printable(line)


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _TerminalBar:
    def __init__(self, total: int | None) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.BarColumn(_BAR_CHARACTERS),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bar.add_task("", total=total)
        self._bar.start()
        self.close = self._bar.stop

    def draw(self, done: int, facts: str) -> None:
        self._bar.update(self._task, completed=done, description=facts, refresh=True)


class _NotebookBar:
    """A line of plain text that is replaced in place, which every front end can show."""

    def __init__(self, total: int | None) -> None:
        self._total, self._began = total, time.monotonic()
        self._output: Any = None

    def draw(self, done: int, facts: str) -> None:
        count = f"{done} trials"
        if self._total:
            filled = "█" * (_BAR_CHARACTERS * min(done, self._total) // self._total)
            count = f"{filled:░<{_BAR_CHARACTERS}} {done}/{self._total}"
        elapsed = timedelta(seconds=round(time.monotonic() - self._began))
        content = {"text/plain": f"{count} {elapsed} {facts}".rstrip()}
        if self._output:
            self._output.update(content, raw=True)
        else:
            self._output = sys.modules["IPython"].display.display(
                content, raw=True, display_id=True
            )

    def close(self) -> None:
        pass
