"""`what_if`: what another scheduler would have made of a study's recorded curves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import cast

from atune import samplers
from atune.audit.playing import Play, Recording, Recordings, has_checkpoints
from atune.journal.carried import is_carried
from atune.journal.entry import TrialEntry
from atune.journal.ranking import feasible_leaders, ranked_values
from atune.journal.state import JournalState, StudyState
from atune.journal.words import count_of, show_component, show_trials
from atune.model.errors import UsageError
from atune.model.states import COMPLETE, FAILED, MOVES, PAUSED, PRUNED, RUNNING, WAITING
from atune.model.trial import Values
from atune.reading.opening import JournalPath, opened
from atune.reading.replaying import Replay, read
from atune.samplers.protocol import Traits as SamplerTraits
from atune.schedulers.protocol import PausingScheduler, Scheduler, Traits
from atune.study.components import check, describe


@dataclass(frozen=True)
class Stop:
    """A trial that the scheduler prunes, or leaves paused, for its report at `step`."""

    number: int
    state: str
    step: int
    reason: str
    # Whether the trial really got further than that.
    is_new: bool
    # Whether it was settled before any value was missing.
    is_certain: bool


@dataclass(frozen=True)
class Cut:
    """A trial that was really stopped at `step`, where this scheduler would have gone on."""

    number: int
    state: str
    step: int | None


@dataclass(frozen=True)
class Winner:
    number: int
    state: str
    values: Values


@dataclass(frozen=True)
class Range:
    """`least` is None if nothing shows how long a cut curve would have been."""

    least: int | None
    most: int


@dataclass(frozen=True)
class WhatIf:
    study: str
    scheduler: str
    unit: str
    trials: int
    # The resource that the study really used, and what the scheduler uses of the recorded curves.
    recorded: int
    used: int
    # `saved` holds if the verdicts stand that were made without the missing values. The bounds
    # hold whatever those values are. Without a cut, all four numbers are the same.
    saved: Range
    saved_bounds: Range
    # Working time, summed over workers. With a cut, the saving is at most that.
    recorded_seconds: float | None
    saved_seconds: float | None
    # The best trial or the front: as it really is, and under this scheduler.
    recorded_winners: tuple[Winner, ...]
    winners: tuple[Winner, ...]
    # Whether it stops none of `recorded_winners`, and whether no missing value could change that.
    winner_survives: bool
    winner_is_certain: bool
    stops: tuple[Stop, ...]
    cuts: tuple[Cut, ...]
    # What the answer assumes, in sentences.
    notes: tuple[str, ...]


def what_if(
    path: JournalPath,
    scheduler: Scheduler,
    study: str | None = None,
    *,
    at: int | datetime | None = None,
) -> WhatIf:
    """Play a study's recorded curves through `scheduler`. Nothing is written."""
    replayed, [answer] = what_ifs(path, [scheduler], study, at)
    replayed.checked()
    return answer


def what_ifs(
    path: JournalPath, schedulers: Sequence[Scheduler], name: str | None, at: int | datetime | None
) -> tuple[Replay, list[WhatIf]]:
    """Several answers from one reading. They are about the sound part of a damaged journal."""
    for scheduler in schedulers:
        kind = describe("scheduler", scheduler)["name"]
        if Traits.of(scheduler).forks:
            raise UsageError(
                f"{kind} cannot be simulated: it forks trials, and no journal holds the curves "
                "that those forks would have had"
            )
    recordings = Recordings(name)
    with opened(path) as source:
        replayed = read(source, recordings, at)
    if not replayed.chosen(name):
        replayed.checked()
    study = replayed.state.study_named(name)
    if why := _why_unplayable(study):
        replayed.checked()
        raise UsageError(f"study {study.config.name!r} cannot be simulated: {why}")
    for scheduler in schedulers:
        check(study.config, scheduler=scheduler)
    recording = recordings.by_id[study.id]
    return replayed, [_answer(replayed.state, study, recording, each) for each in schedulers]


def _why_unplayable(study: StudyState) -> str | None:
    if study.config.seed_protocol.width > 1:
        return "each trial runs with several seeds, in an order that depends on the scheduler"
    own = _own_trials(study)
    for trial in own:
        if (replaced := trial.extras.replaces) is not None:
            return (
                f"trial {trial.number} replaces trial {replaced}, which another scheduler might "
                "have stopped before its worker died"
            )
        if (parent := trial.extras.parent) is not None:
            return (
                f"trial {trial.number} is a fork of trial {parent}, and under another scheduler "
                "it would not exist"
            )
        if (note := trial.note()) and note.fidelity:
            return f"{note.sampler} decided how far each trial goes, and takes no scheduler"
    if not any(trial.reports for trial in own):
        return "none of its trials has reported a step, so a scheduler has nothing to judge"
    return None


def _answer(
    state: JournalState, study: StudyState, recording: Recording, scheduler: Scheduler
) -> WhatIf:
    described, traits = describe("scheduler", scheduler), Traits.of(scheduler)
    used_before = [state.workers[each].about.get("scheduler") for each in recording.workers]
    # Only a built-in has a version, which shows that its code is the same too.
    is_same = "version" in described and {each == described for each in used_before} == {True}
    keeps_order = is_same or not (traits.pauses or recording.has_pauses)
    play, own = Play(study, scheduler), _own_trials(study)
    if keeps_order:
        play.follow(recording, is_same)
        recorded = sum(trial.resource for trial in own)
    else:
        play.share_out(recording, cast("PausingScheduler", scheduler) if traits.pauses else None)
        recorded = sum(map(_reach, own))  # Work that was lost with a worker is not played.
    played = _own_trials(play.study)
    used, stops = sum(trial.resource for trial in played), tuple(_stops(study, play))
    # Only a complete trial shows how long a curve is.
    is_known = any(trial.state is COMPLETE and trial.reports for trial in own)
    last_step = max(study.furthest_step, 0 if is_known else traits.max_resource or 0)
    missing = sum(last_step - _reach(study.trials[number]) for number in play.cut)
    fewest, most = (used, used) if not play.cut else _bounds(study, play, last_step)
    is_bounded = is_known or traits.max_resource is not None or not play.cut
    winners, new_stops = _winners(study), {stop.number for stop in stops if stop.is_new}
    times = play.recorded_micros / 1e6, (play.recorded_micros - play.micros) / 1e6
    notes = [*_notes_on_order(study, recording, keeps_order, traits.pauses)]
    notes += _notes_on_trials(study, play, last_step if is_bounded else None)
    notes += _notes_on_sampler(state, recording) if new_stops or play.cut else ()
    return WhatIf(
        study=study.config.name,
        scheduler=show_component({"name": described["name"], "settings": described["settings"]}),
        unit=study.config.resource_unit,
        trials=sum(trial.epoch > 0 for trial in played),
        recorded=recorded,
        used=used,
        saved=Range(recorded - used - missing if is_bounded else None, recorded - used),
        saved_bounds=Range(recorded - most if is_bounded else None, recorded - fewest),
        recorded_seconds=times[0] if recording.has_times else None,
        saved_seconds=times[1] if recording.has_times else None,
        recorded_winners=winners,
        winners=_winners(play.study),
        winner_survives=not any(winner.number in new_stops for winner in winners),
        winner_is_certain=all(_is_certain(play, winner.number) for winner in winners),
        stops=stops,
        cuts=tuple(_cut(study.trials[number]) for number in play.cut),
        notes=tuple(notes),
    )


def _own_trials(study: StudyState) -> list[TrialEntry]:
    return [trial for trial in study.trials if not is_carried(trial)]


def _reach(trial: TrialEntry) -> int:
    return max((report.step for report in trial.reports), default=0)


def _cut(trial: TrialEntry) -> Cut:
    return Cut(trial.number, trial.state.value, _reach(trial) if trial.reports else None)


def _is_certain(play: Play, number: int) -> bool:
    before = play.before_cut
    if before is None or is_carried(play.study.trials[number]):
        return True
    return number < len(before) and before[number][0] not in MOVES


def _stops(study: StudyState, play: Play) -> Iterator[Stop]:
    for number, (decision, step) in sorted(play.verdicts.items()):
        played, real = play.study.trials[number], study.trials[number]
        if played.state in (PRUNED, PAUSED):
            is_new = real.state not in (PRUNED, PAUSED) or _reach(real) > _reach(played)
            is_certain = _is_certain(play, number)
            yield Stop(number, played.state.value, step, decision.reason, is_new, is_certain)


def _bounds(study: StudyState, play: Play, last_step: int) -> tuple[int, int]:
    """The least and the most resource used, if any verdict after the first cut may be wrong."""
    before, fewest, most = play.before_cut or [], 0, 0
    for trial in _own_trials(study):
        state, so_far = before[trial.number] if trial.number < len(before) else (WAITING, 0)
        if state in MOVES:
            is_short = trial.state in (PRUNED, PAUSED)
            fewest += max(so_far, trial.reports[0].step if trial.reports else 0)
            most += trial.resource + (last_step - _reach(trial) if is_short else 0)
        else:
            fewest, most = fewest + so_far, most + so_far
    return fewest, most


def _winners(study: StudyState) -> tuple[Winner, ...]:
    leaders = feasible_leaders(study)[: 1 if len(study.config.signs) == 1 else None]
    trials = [study.trials[each.number] for each in leaders]
    return tuple(Winner(t.number, t.state.value, ranked_values(t) or ()) for t in trials)


def _notes_on_order(
    study: StudyState, recording: Recording, keeps_order: bool, pauses: bool
) -> Iterator[str]:
    if any(end > start for (_, end), (start, _) in pairwise(sorted(recording.spans))):
        yield (
            "Trials overlapped, but the order of their reports is not recorded, so they are "
            "simulated one after another."
        )
    if recording.most_running > 1 and not keeps_order:
        yield (
            "Pauses change who runs when, so the trials are redistributed among "
            f"{recording.most_running} workers. A real run would differ with its timing."
        )
    if pauses and not keeps_order:
        assumed = "" if has_checkpoints(study) else "Each report is assumed to have a checkpoint. "
        yield f"{assumed}The cost of saving and loading checkpoints is not known."
    if not keeps_order and any(trial.extras.dropped for trial in study.trials):
        yield "Work that was lost with a worker and done again is left out of both totals."


def _notes_on_trials(study: StudyState, play: Play, last_step: int | None) -> Iterator[str]:
    own = _own_trials(play.study)
    if play.cut and last_step is not None:
        yield f"A curve that was stopped early is assumed to end by step {last_step}."
    if failed := [trial.number for trial in own if trial.state is FAILED]:
        yield f"It does not stop {show_trials(failed)}, assumed to fail again at the same step."
    if going := [t.number for t in own if t.state in (RUNNING, WAITING) and t.epoch]:
        yield (
            f"It has not stopped {show_trials(going)}, still unfinished: the remaining steps are "
            "left out of both totals, and may change the winner."
        )
    if study.carried:
        yield (
            f"It sees {count_of(study.carried, 'carried trial')}, which it neither stops nor "
            "counts."
        )
    if any(trial.reports and trial.reports[0].step == 0 for trial in own):
        yield "As in a fidelity budget, a trial uses as much as its last step, so step 0 is free."


def _notes_on_sampler(state: JournalState, recording: Recording) -> Iterator[str]:
    described = [state.workers[each].about.get("sampler") for each in sorted(recording.workers)]
    built_in = [each["name"] for each in described if each and not each.get("custom")]
    for name in built_in:
        if not SamplerTraits.of(getattr(samplers, name, None)).ignores_history:
            yield (
                f"The sampler {name} learns from results, so under this scheduler it would have "
                "drawn other trials."
            )
            return
    if not built_in or len(built_in) < len(described):
        yield "If the sampler learns from results, as TPE does, it would have drawn other trials."
