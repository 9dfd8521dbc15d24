"""Study: one worker's handle on a study."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from atune.host.forks import tell_of_forks
from atune.host.identity import cpu_count
from atune.journal.draft import Draft
from atune.journal.state import StudyState
from atune.model.budget import Budget
from atune.model.errors import UsageError
from atune.model.plain import real, whole
from atune.model.states import TrialState
from atune.model.trial import FrozenTrial
from atune.samplers.protocol import Sampler
from atune.schedulers.protocol import Scheduler
from atune.study.asking import Asked, told_outcome
from atune.study.binding import Binding
from atune.study.curves import Curve
from atune.study.evaluation import Objective, concluded
from atune.study.queueing import enqueuing
from atune.study.reader import Folded, StudyReader
from atune.study.run import Run
from atune.study.spelling import knows_optunas
from atune.study.streak import FailureStreak
from atune.study.trial import Trial, attr_fields
from atune.study.watch import Watch

Callback = Callable[["Study", FrozenTrial], object]


class Study(StudyReader):
    """Made by `create_study` or `load_study`. Threads may share it.

    In a forked child, or once unpickled, it is a new worker on the same study.
    """

    def __init__(self, binding: Binding) -> None:
        self._binding, self.config = binding, binding.config
        self._watch = Watch(binding)
        self._asked = Asked(binding, self._watch)
        self.after_fork()
        tell_of_forks(self)

    def after_fork(self) -> None:
        self._run: Run | None = None
        self._streak = FailureStreak()

    def __reduce__(self) -> tuple[Any, ...]:
        return Study, (self._binding,)

    def __repr__(self) -> str:
        return f"Study({self.name!r}, in {self._binding.journal.storage.name})"

    @property
    def sampler(self) -> Sampler:
        return self._binding.sampler

    @property
    def scheduler(self) -> Scheduler:
        return self._binding.scheduler

    @contextmanager
    def folded(self) -> Iterator[Folded]:
        with self._binding.journal.mutex:
            yield self._binding.journal.refresh(), self._binding.study()

    @knows_optunas("catch", "gc_after_trial")
    def optimize(
        self,
        func: Objective,
        n_trials: int | None = None,
        timeout: float | None = None,
        n_jobs: int | None = None,
        *,
        budget: Budget | None = None,
        callbacks: Iterable[Callback] | None = None,
        show_progress_bar: bool | None = None,
        executor: Any = None,
    ) -> None:
        """Run trials until the budget is met, or `stop()` is called.

        `n_trials` is the study's total over all workers, so running a script again resumes it.
        `timeout` is in seconds from now. `n_jobs` counts threads, and -1 is one for each CPU.
        With `executor`, a Dask client or a `concurrent.futures.Executor`, the trials run there, and
        `n_jobs` counts its workers: by default, all of them.
        """
        binding = self._binding
        if not callable(func):
            raise UsageError(f"the objective must be a function of a trial, not {func!r}")
        jobs = binding.options.n_jobs if n_jobs is None else n_jobs
        jobs = cpu_count() if jobs == -1 else whole(jobs, "n_jobs", least=1)
        start: Callable[..., Run] = Run
        if executor is not None:
            from atune.study.dispatch import Dispatch, Workers  # Few runs need it.

            count = None if n_jobs in (None, -1) else jobs
            workers = Workers(executor, count, shares_memory=not binding.journal.storage.path)
            start, jobs = partial(Dispatch, workers), 1
        budget = self._budget(budget or binding.options.budget, n_trials, timeout)
        if show_progress_bar is None:
            show_progress_bar = sys.stderr is not None and sys.stderr.isatty()
        bound = [partial(callback, self) for callback in callbacks or ()]
        with self.folded():
            binding.check_components()
            if self._run:
                raise UsageError("this handle is optimizing already: use n_jobs, or another handle")
            run = self._run = start(binding, self._watch, self._streak, func, budget, bound)
        try:
            run.run(jobs, show_progress_bar)
        finally:
            self._run = None

    def stop(self) -> None:
        """Make this handle's `optimize` return once its running trials have ended."""
        if run := self._run:
            run.stop("stopped")

    @knows_optunas("fixed_distributions")
    def ask(self, *, detached: bool = False) -> Trial:
        """Take a waiting trial, or create one, to be run by the caller and then told.

        It is failed over if this process dies, but not if it exits on purpose, and never if it
        is `detached`. Any handle can then `tell` it by number.
        """
        if self.config.seed_protocol.width > 1:
            raise UsageError("a study with a fan of seeds runs its replicates itself: use optimize")
        return Trial(Curve(self._asked.ask(detached)))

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
        told = told_outcome(values, state, error, len(self.config.directions))
        with self._binding.journal.mutex:
            if not isinstance(trial, Trial):
                attempt = self._asked.attempt_for(whole(trial, "a trial or its number"))
            elif not (attempt := trial._attempt).binding.is_same_study(self._binding):
                raise UsageError(f"trial {trial.number} belongs to another study")
            elif attempt.ahead:
                raise UsageError("a trial of `optimize` ends when its objective returns")
            attempt.check_not_ended()
            curve = trial._curve if isinstance(trial, Trial) else Curve(attempt)
            return self._asked.tell(attempt, concluded(curve, told))

    def enqueue_trial(
        self,
        params: Mapping[str, Any],
        user_attrs: Mapping[str, Any] | None = None,
        skip_if_exists: bool = False,
    ) -> int:
        """Add a waiting trial that uses these values, and return its number.

        With `skip_if_exists`, a trial that was enqueued with the same values is returned instead.
        """
        budget = self._binding.options.budget
        return self._binding.commit(enqueuing(params, user_attrs or {}, skip_if_exists, budget))

    def set_user_attr(self, key: str, value: Any) -> None:
        fields = attr_fields(key, value)

        def build(draft: Draft, study: StudyState) -> None:
            draft.add("study_attr", study=study.id, **fields)
            draft.sync = True

        self._binding.commit(build)

    def _running(self, number: int) -> Trial:
        """A running trial, to write to it for whoever has it."""
        with self._binding.journal.mutex:
            return Trial(Curve(self._asked.attempt_for(number)))

    def _budget(self, budget: Budget, n_trials: int | None, timeout: float | None) -> Budget:
        if not isinstance(budget, Budget):
            raise UsageError(f"budget must be an atune.Budget, not {budget!r}")
        given = Budget(trials=n_trials)
        if timeout is not None:
            if not (timeout := real(timeout, "timeout")) >= 0:
                raise UsageError(f"timeout must be at least 0, not {timeout}")
            now_seconds = self._binding.journal.clock.now_micros() / 1e6
            given = replace(given, deadline=now_seconds + timeout)
        return budget.tightened(given)
