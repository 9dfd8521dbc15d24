"""Attempts laid out in rows: one for each worker, and more where its threads overlap."""

from collections import defaultdict
from heapq import heappop, heappush
from typing import Any

from atune.audit.report.diary import Diary
from atune.journal.state import JournalState, StudyState
from atune.journal.words import Who
from atune.model.printable import printable
from atune.reading.attempts import RecordedAttempt


def timeline(state: JournalState, study: StudyState, diary: Diary) -> dict[str, Any]:
    """A bar is trial, row, outcome, start, last heard and end, in seconds from `startMillis`."""
    attempts = sorted(diary.attempts[study.id], key=lambda each: each.started_micros)
    origin = attempts[0].started_micros if attempts else 0
    by_worker: dict[int, list[RecordedAttempt]] = defaultdict(list)
    for each in attempts:
        by_worker[each.worker].append(each)
    rows: list[str] = []
    bars = []
    for worker in sorted(by_worker, key=lambda id: (_host(state, id), id)):
        label, busy = short_name(Who.of(state.workers[worker])), list[tuple[int, int]]()
        for each in by_worker[worker]:
            start = each.started_micros
            end = diary.last_micros[study.id] if each.ended_micros is None else each.ended_micros
            end = max(start, end)  # Two hosts' clocks may disagree.
            heard = min(max(start, each.heard_micros), end) if each.retry else end
            if busy and busy[0][0] <= start:
                row = heappop(busy)[1]
            else:
                row = len(rows)
                rows.append("" if busy else label)
            heappush(busy, (end, row))
            seconds = [(micros - origin) / 1e6 for micros in (start, heard, end)]
            bars.append([each.number, row, each.outcome, *seconds])
    workers = [Who.of(state.workers[worker]) for worker in by_worker]
    return {
        "startMillis": origin // 1000,
        "rows": rows,
        "bars": bars,
        # Optuna's databases do not say who ran a trial, nor its journals that a worker died.
        "workers": len(workers) if all(who.name or who.host for who in workers) else None,
        "knowsLosses": all(who.host for who in workers),
    }


def _host(state: JournalState, worker: int) -> str:
    return Who.of(state.workers[worker]).host or ""


def short_name(who: Who) -> str:
    return printable(f"{who.host} #{who.id}" if who.host else who.name or f"worker {who.id}")
