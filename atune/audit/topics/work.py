"""Where the compute went, what was run more than once, and why workers stopped."""

from collections import defaultdict
from collections.abc import Iterator

from atune.audit.events import event
from atune.audit.findings import Case, Finding
from atune.journal.records import Record
from atune.journal.words import count_of, show_members, show_micros, show_time, show_trials
from atune.model.distributions import exact_key
from atune.reading.attempts import RecordedAttempt

_OUTCOMES = {
    "complete": "that completed",
    "pruned": "that ended in pruning",
    "failed": "that failed",
    "paused": "that ended in a pause",
    "released": "that a worker gave back",
    "lost": "lost with a dead worker",
}
_STOPS = {
    "trials": "the budget of trials was met",
    "fidelity": "the fidelity budget was used up",
    "deadline": "the deadline had passed",
    "patience": "the best result had not improved for too long",
    "target": "the target was reached",
    "grid": "no point of the grid was left",
    "stopped": "stop() was called",
    "failures": "too many trials failed",
    "scheduler": "the scheduler had no more work",
}


def compute(case: Case) -> Iterator[Finding]:
    noted, workers = case.noted, case.replayed.state.workers
    total = sum(noted.micros.values())
    for outcome, words in _OUTCOMES.items():
        if count := noted.attempts[outcome]:
            micros = noted.micros[outcome]
            text = f"{show_micros(micros)} ({micros / (total or 1):.0%}) went to "
            text += f"{count_of(count, 'attempt')} {words}"
            if outcome == "lost":
                bound = _lost_micros(noted.lost)[1]
                text += f", counted to its last line; up to {show_micros(bound)} until it was "
                text += "found dead"
            figures = {"outcome": outcome, "attempts": count, "seconds": micros / 1e6}
            yield case.found("note", text, noted.seqs[outcome], **figures)
    if noted.running:
        text = f"not counted, because still running: {show_trials(list(noted.running))}"
        yield case.found("note", text, [a.claim_seq for a in noted.running.values()], noted.running)
    for worker, spent in noted.worker_times.items():
        end = max(spent.last_micros, workers[worker].heard_micros)
        busy = spent.busy_micros + (max(0, end - spent.held_since) if spent.held else 0)
        idle = max(0, end - spent.first_micros - busy)
        text = (
            f"{case.who(worker)} made {count_of(spent.attempts, 'attempt')} from "
            f"{show_time(spent.first_micros)}: busy {show_micros(busy)}, idle {show_micros(idle)}"
        )
        figures = {"worker": worker, "busy_seconds": busy / 1e6, "idle_seconds": idle / 1e6}
        yield case.found("note", text, [spent.first_seq, spent.last_seq], **figures)
    yield from case.lacking("lost attempts, or when workers were idle")


def attempts(case: Case) -> Iterator[Finding]:
    """Dead workers, trials that ran twice, results that were refused, and the ends of runs."""
    yield from _deaths(case)
    again: dict[int, list[Record]] = defaultdict(list)
    for move in case.noted.requeues:
        if case.study.trials[move["trial"]].epoch > move["epoch"]:
            again[move["trial"]].append(move)
    for number, moves in again.items():
        causes = "; ".join(f"attempt {move['epoch']}: {move['why']}" for move in moves)
        text = f"trial {number} was run {len(moves) + 1} times ({causes})"
        yield case.found(
            "note", text, [move["seq"] for move in moves], [number], runs=len(moves) + 1
        )
    for record in case.noted.restarts:
        number = record["trial"]
        text = f"trial {number} {event(case.replayed, record, number).text}"
        yield case.found("note", text, [record["seq"]], [number], restart=True)
    if not (again or case.noted.restarts):
        yield from case.absent("no trial was run twice")
    for record in case.noted.records["late"]:
        late = event(case.replayed, record, record["trial"])
        text = (
            f"trial {record['trial']}: {late.text}, from {late.who} at {show_time(record['time'])}"
        )
        yield case.found("warning", text, [record["seq"]], [record["trial"]], late=True)
    if not case.noted.records["late"]:
        yield from case.absent("no late result was refused")
    yield from _stops(case)
    yield from case.lacking("retries, late results, or why a run stopped")


def _deaths(case: Case) -> Iterator[Finding]:
    by_worker = defaultdict(list)
    for attempt in case.noted.lost:
        by_worker[attempt.worker].append(attempt)
    for worker, lost in by_worker.items():
        retries = [attempt.retry for attempt in lost if attempt.retry]
        retry, numbers = retries[0], [attempt.number for attempt in lost]
        least, most = _lost_micros(lost)
        text = (
            f"{case.who(worker)} was considered dead at {show_time(retry['time'])} "
            f"({retry['why']}). Lost with it: from {show_micros(least)} to {show_micros(most)} "
            f"of work on {show_trials(numbers)}"
        )
        seqs = [attempt.claim_seq for attempt in lost] + [each["seq"] for each in retries]
        yield case.found(
            "warning", text, seqs, numbers, dead=worker, seconds=[least / 1e6, most / 1e6]
        )


def _lost_micros(lost: list[RecordedAttempt]) -> tuple[int, int]:
    """Their time until their workers were last heard, and until they were missed."""
    least = sum(max(0, a.heard_micros - a.started_micros) for a in lost)
    ends = (max(a.started_micros, a.heard_micros, a.ended_micros or 0) for a in lost)
    return least, sum(ends) - sum(a.started_micros for a in lost)


def _stops(case: Case) -> Iterator[Finding]:
    by_reason = defaultdict(list)
    for record in case.noted.records["stop"]:
        by_reason[record["why"]].append(record)
    for why, stops in sorted(by_reason.items(), key=lambda item: item[1][-1]["seq"]):
        text = (
            f"{count_of(len(stops), 'run')} stopped: {_STOPS.get(why, why)}. The last was "
            f"{case.who(stops[-1]['worker'])} at {show_time(stops[-1]['time'])}"
        )
        yield case.found("note", text, [stop["seq"] for stop in stops], stopped=why)
    for worker, start in unstopped(case).items():
        heard = case.replayed.state.workers[worker]
        text = f"{case.who(worker)} has not recorded that it stopped; "
        text += f"last heard {show_time(heard.heard_micros)}"
        yield case.found("note", text, [start["seq"], heard.heard_seq], unstopped=worker)


def unstopped(case: Case) -> dict[int, Record]:
    """The workers whose last run of `optimize` has no end in the journal, each with its start."""
    stops = {record["worker"]: record["seq"] for record in case.noted.records["stop"]}
    starts = {record["worker"]: record for record in case.noted.records["start"]}
    return {w: start for w, start in starts.items() if start["seq"] > stops.get(w, 0)}


def repeats(case: Case) -> Iterator[Finding]:
    """Configurations that several finished trials have, other than by a fork or a replacement."""
    first: dict[int, int] = {}
    groups: dict[frozenset[object], set[int]] = defaultdict(set)

    def key(number: int) -> frozenset[object]:
        params = case.study.trials[number].params()[0]
        return frozenset(zip(params, map(exact_key, params.values()), strict=True))

    for trial in map(case.study.trials.__getitem__, case.study.finished):
        # A sampler that sets fidelities means to try a configuration again, for longer.
        intended = trial.extras.parent is not None or trial.extras.replaces is not None
        note = trial.note()
        if not intended and not (note and note.fidelity) and (own := key(trial.number)):
            # Only hashes are kept, since nearly every configuration is new.
            earlier = first.setdefault(hash(own), trial.number)
            if earlier != trial.number and key(earlier) == own:
                groups[own] |= {earlier, trial.number}
    if groups:
        largest = max(map(sorted, groups.values()), key=len)
        numbers = {number for group in groups.values() for number in group}
        spare = len(numbers) - len(groups)
        text = (
            f"{count_of(spare, 'trial')} repeated an earlier configuration. The most repeated is "
            f"{show_members(case.study.trials[largest[0]].params()[0])}: {show_trials(largest)}"
        )
        seqs = [case.study.trials[number].moves[0] for number in numbers]
        yield case.found("warning", text, seqs, numbers, groups=list(map(sorted, groups.values())))
