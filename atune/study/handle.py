"""Study: one worker's handle on a study."""

import inspect
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from atune.host.job import OPT_OUT, this_job
from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.journal.values import encode_value
from atune.model.budget import Budget
from atune.model.distributions import Space
from atune.model.errors import UsageError
from atune.model.plain import real, whole
from atune.model.spelling import knows_optunas
from atune.model.states import TrialState
from atune.model.trial import FrozenTrial
from atune.reading.study import Folded, StudyReader
from atune.runners import outcome
from atune.runners.choosing import runner_for
from atune.runners.protocol import GRACE_SECONDS, Objective, Runner
from atune.runners.trial import Trial, checked_attr
from atune.samplers.protocol import Sampler
from atune.schedulers.protocol import Scheduler
from atune.study.carrying import carry, warn_of_carried_constraints
from atune.study.faults import FailureStreak
from atune.study.loop import Loop
from atune.study.optimizing import plan_for, run_as_rank
from atune.study.progress import Progress
from atune.study.queueing import (
    add_rerun,
    enqueuing,
    failed_for_rerun,
    has_unfinished_rerun,
    use_enqueued,
)
from atune.study.run import Run
from atune.study.scripts import stop_if_loading
from atune.study.session import Address, Session

Callback = Callable[["Study", FrozenTrial], object]


class Study(StudyReader):
    """Made by `create_study` or `load_study`. Threads may share it.

    In a forked child, or once unpickled, it is a new worker on the same study.
    """

    # Optuna's callback for Lightning asks whether this is one of Optuna's databases.
    _storage = None

    def __init__(self, session: Session | Address) -> None:
        self._session = session.open() if isinstance(session, Address) else session
        self.config, self._streak = self._session.config, FailureStreak()
        storage = self._session.journal.storage
        self._file = storage.name if storage.path else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Study, (self._session.address,)

    @property
    def sampler(self) -> Sampler:
        return self._session.components.sampler

    @property
    def scheduler(self) -> Scheduler:
        return self._session.components.scheduler

    def __setattr__(self, name: str, value: object) -> None:
        if name == "pruner":  # Optuna's code sets it, and nothing here would read it.
            raise UsageError("a study has no pruner: give scheduler= to create_study or load_study")
        super().__setattr__(name, value)

    @contextmanager
    def folded(self) -> Iterator[Folded]:
        with self._session.journal.read(fresh=True) as state, self._session.worker.read() as study:
            yield state, study

    @knows_optunas("catch", "gc_after_trial")
    def optimize(
        self,
        func: Objective | Runner,
        n_trials: int | None = None,
        timeout: float | None = None,
        n_jobs: int | None = None,
        *,
        budget: Budget | None = None,
        callbacks: Iterable[Callback] | None = None,
        show_progress_bar: bool | None = None,
        executor: Any = None,
        isolate: bool = False,
        devices: Sequence[int | str] | Literal["all"] | None = None,
        time_limit: float | None = None,
        grace: float = GRACE_SECONDS,
    ) -> None:
        """Run trials until the budget is met, or `stop()` is called.

        `n_trials` is the study's total over all workers, so running a script again resumes it.
        `timeout` is in seconds from now. `n_jobs` counts threads, and -1 is one for each CPU.
        With `executor`, a Dask client or a `concurrent.futures.Executor`, the trials run there, and
        `n_jobs` counts its workers: by default, all of them.

        With `isolate`, each trial runs in a child process, `n_jobs` at a time. `devices` gives each
        its own GPUs, and `time_limit` fails one after that many seconds; both imply `isolate`. A
        child that is told to stop has `grace` seconds before it is killed.
        """
        self._check_may_run(func)
        session = self._session
        isolate = isolate or devices is not None or time_limit is not None
        if isolate and executor is not None:
            raise UsageError("isolate, devices and time_limit cannot be used with an executor")
        plan = plan_for(n_jobs, session.options.n_jobs, devices, time_limit, grace)
        budget = self._budget(budget or session.options.budget, n_trials, timeout)
        progress = Progress(show_progress_bar, budget.trials)
        bound = [partial(callback, self) for callback in callbacks or ()]
        session.components.check()

        def work(runner: Runner) -> None:
            loop = Loop(session, session.home(self), runner, budget, plan, bound, self._streak)
            with session.optimizing(loop.stop):
                if executor is None:
                    loop.run(progress)
                else:
                    from atune.study.dispatch import Dispatcher  # Few studies need it.

                    size = None if n_jobs in (None, -1) else plan.jobs
                    Dispatcher(loop, executor, size).run(progress)
            loop.check_result()
            with session.worker.read() as study:
                warn_of_carried_constraints(study)

        runner = runner_for(func, isolate, self)
        if (job := this_job()) is None:
            work(runner)
        elif executor is None:
            self._session = run_as_rank(job, session, runner, plan, work)
        else:
            raise UsageError(
                f"the ranks of a job share each trial, so executor cannot be used. {OPT_OUT}"
            )

    def rerun_failed(self, func: Objective | Runner, **options: Any) -> list[int]:
        """Run each failed trial's parameters again, in a new trial, and return those numbers.

        A trial that was cancelled, or has had its rerun, is left out. `options` go to `optimize`.
        """

        def build(draft: Draft, study: StudyState) -> tuple[list[int], int, bool]:
            numbers = [add_rerun(draft, study, trial) for trial in failed_for_rerun(study)]
            draft.sync = bool(numbers)
            return numbers, len(study.trials) + len(numbers), has_unfinished_rerun(study)

        inspect.signature(self.optimize).bind(func, **options)  # Before anything is written.
        numbers, total, has_work = self._session.worker.commit(build)
        if numbers or has_work or this_job():  # The other ranks wait for this one.
            budget = replace(self._session.options.budget, trials=total)
            self.optimize(func, **{"budget": budget, **options})
        else:
            logging.getLogger("atune").warning("no failed trial is left to run again")
        return numbers

    def stop(self) -> None:
        """Make this handle's `optimize` return once its running trials have ended."""
        if stop := self._session.stop:
            stop("stopped")

    @knows_optunas("fixed_distributions")
    def ask(self, *, detached: bool = False) -> Trial:
        """Take a waiting trial, or create one, to be run by the caller and then told.

        It is failed over if this process dies, but not if it exits on purpose, and never if it
        is `detached`. Any handle can then `tell` it by number.
        """
        self._check_may_run()
        if self.config.seed_protocol.width > 1:
            raise UsageError(
                "a study with several seeds per trial does not support ask: use optimize"
            )
        if (job := this_job()) and job.rank:
            raise UsageError(
                f"rank {job.rank} would get another trial than rank 0. Use optimize, or ask "
                f"on rank 0 alone and send the values on. {OPT_OUT}"
            )
        return Run(self._session.ask(detached), self._session.home(self)).trial()

    @knows_optunas("skip_if_finished")
    def tell(
        self,
        trial: Trial | int,
        values: Any = None,
        state: TrialState | str | None = None,
        *,
        error: BaseException | str | None = None,
    ) -> FrozenTrial | None:
        """End a running trial, durably. Returns it, or None if another worker got there first."""
        told = outcome.told(values, state, error, len(self.config.directions))
        attempt = (run := self._run_of(trial)).attempt
        with attempt.worker.read():
            attempt.check_not_finished()
            run.catch_up()
            told = run.conclude(told)
            if told.state.is_finished() and run.params().keys() - attempt.params:
                attempt.write(use_enqueued)
            self._session.finish(attempt, told, lambda draft, study: None)
            ended = None if attempt.lost else attempt.worker.snapshot(attempt.number, run.folders)
        attempt.tell_sampler()
        return ended

    def enqueue_trial(
        self,
        params: Mapping[str, Any],
        user_attrs: Mapping[str, Any] | None = None,
        skip_if_exists: bool = False,
    ) -> int:
        """Add a waiting trial that uses these values, and return its number.

        With `skip_if_exists`, a trial that was enqueued with the same values is returned instead.
        """
        skip_if_exists = skip_if_exists or this_job() is not None  # Every rank makes this call.
        build = enqueuing(params, user_attrs or {}, skip_if_exists, self._session.options.budget)
        return self._session.worker.commit(build)

    def add_trials(self, trials: Iterable[Any], *, space: Space | None = None) -> int:
        """Carry finished trials over, atune's or Optuna's, and return how many were new here.

        One that the study has already is left out, so a script may be run again, or by many
        workers. `space` gives today's range of each undeclared name whose kind has changed.
        """
        return carry(self._session.worker, trials, space, self._session.options.budget.trials)

    def add_trial(self, trial: Any) -> int:
        """`add_trials` for one."""
        return self.add_trials([trial])

    def set_user_attr(self, key: str, value: Any) -> None:
        key, value = checked_attr(key, value)

        def build(draft: Draft, study: StudyState) -> None:
            draft.add("study_attr", study=study.id, key=key, value=encode_value(value))
            draft.sync = True

        self._session.worker.commit(build)

    def _check_may_run(self, func: object = None) -> None:
        stop_if_loading(func)
        if self._session.worker.is_read_only():
            raise UsageError(f"study {self.name!r} can run no trial while one is being reproduced")

    def _run_of(self, trial: Trial | int) -> Run:
        """The run of a trial that was asked for here, or else one that writes for its owner."""
        session = self._session
        if not isinstance(trial, Trial):
            attempt = session.join(whole(trial, "a trial or its number"))
        elif trial._facts.study != (session.journal.id, session.worker.study_id):
            raise UsageError(f"trial {trial.number} belongs to another study")
        elif not isinstance(run := trial._owner, Run):
            attempt = session.join(trial.number, trial._facts.epoch)
        elif run.attempt.ahead:
            raise UsageError(
                "tell() cannot end a trial of `optimize`: it ends when its objective returns"
            )
        else:
            return run
        run = Run(attempt, session.home(self))
        run.should_stop()
        return run

    def _budget(self, budget: Budget, n_trials: int | None, timeout: float | None) -> Budget:
        if not isinstance(budget, Budget):
            raise UsageError(f"budget must be an atune.Budget, not {budget!r}")
        budget.target_losses(self.config.signs)
        given = Budget(trials=n_trials)
        if timeout is not None:
            if not (timeout := real(timeout, "timeout")) >= 0:
                raise UsageError(f"timeout must be at least 0, not {timeout}")
            now_seconds = self._session.journal.clock.now_micros() / 1e6
            given = replace(given, deadline=now_seconds + timeout)
        return budget.tightened(given)
