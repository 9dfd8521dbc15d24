"""FrozenTrial snapshots of the fold's state."""

from functools import partial

from atune.journal.carried import carried_key, is_carried
from atune.journal.entry import CHECKPOINT_FIRST, TrialEntry
from atune.journal.state import JournalState, StudyState
from atune.model.frozen import FrozenDict, Numbers, SortedParams, by_key
from atune.model.states import RUNNING
from atune.model.trial import Background, FrozenTrial, Intermediate, Place, with_background
from atune.seeding.streams import objective_seed


def freeze(
    state: JournalState, study: StudyState, trial: TrialEntry, place: Place | None = None
) -> FrozenTrial:
    params, space = trial.shown_params()
    extras, worker = trial.extras, state.workers[trial.worker]
    heard = worker.heard_micros if trial.state is RUNNING else trial.heard_micros
    names = sorted(params)
    kind = FrozenDict if names == [*params] else SortedParams
    frozen = FrozenTrial(
        id=trial.id,
        number=trial.number,
        study=study.id,
        state=trial.state,
        params=kind({name: params[name] for name in names}),
        distributions=by_key(space),
        values=trial.values and Numbers(trial.values),
        intermediates=tuple(map(Intermediate._make, trial.curve().items())),
        created_at_millis=trial.created_micros // 1000,
        finished_at_millis=_millis(trial.finished_micros),
        heartbeat_millis=_millis(heard),
        retries=extras.retries,
        error=extras.error,
        worker=worker.about.get("name"),
        parent=None if extras.parent is None else study.trials[extras.parent].id,
        replicates=extras.replicates,
        constraints=extras.constraints,
        user_attrs=by_key(extras.user_attrs),
    )
    config, note = study.config, trial.note()
    replicate = 0 if config.seed_protocol.width > 1 else None
    is_ours = "sampler" in worker.about and not (study.carried and is_carried(trial))
    background = Background(
        place,
        config.name,
        state.header["id"],
        config.directions,
        config.metric_names or (),
        trial.created_micros,
        trial.started_micros,
        trial.finished_micros,
        extras.set_aside,
        extras.cost,
        carried_key(trial) if study.carried else None,
        tuple(trial.rangeless()),
        tuple(params),
        replicate,
        partial(objective_seed, config.seed, trial.seed_of(), replicate) if is_ours else None,
        trial.checkpoint(replicate),
        CHECKPOINT_FIRST in extras.system_attrs,
        note.fidelity if note else None,
    )
    return with_background(frozen, background)


def _millis(micros: int | None) -> int | None:
    return None if micros is None else micros // 1000
