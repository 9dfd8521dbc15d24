"""The Transformers `Trainer`: report each evaluation, save a checkpoint with it, and resume.

A callback cannot reach its trainer, nor choose the checkpoint. So importing this module wraps
`Trainer.train`, which changes nothing for a trainer without ours.
"""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, wraps
from pathlib import Path
from typing import Any

from atune.integrations import torch_state
from atune.integrations.checkpoints import Training, is_live
from atune.integrations.constants import Constants
from atune.integrations.directions import Declared
from atune.integrations.rate_schedules import Schedules, counts_steps, stretch
from atune.integrations.state.index import Roots, by_class
from atune.integrations.state.kinds import package_of
from atune.integrations.state.tracker import Tracker
from atune.integrations.switches import Switches
from atune.integrations.torch_state import torch
from atune.integrations.training_rows import TrainingRows
from atune.integrations.transformers_draws import Draws
from atune.integrations.transformers_weights import Weights, adapter_scales, loading_whole_best
from atune.integrations.validation_rows import ValidationRows
from atune.model.errors import UsageError
from atune.model.extras import import_extra
from atune.runners.protocol import CannotStart

transformers = import_extra("transformers")

_OUR_FILE, _STATE_FILE = "atune.pt", "trainer_state.json"
_OF_ONE_TRAINING = (
    *("_constants", "_draws", "_schedules", "_switches"),
    *("_tracker", "_training_rows", "_weights"),
)
_RANKS_FILE = "atune-state-{}.pt"
_SAVED_PARTS = ("state", "control", "optimizer", "lr_scheduler", "processing_class")
_USERS_PARTS = ("args", "compute_loss_func", "compute_metrics", "label_smoother")
# Without these, `training_loss` and the next logged loss would be of the last run alone.
_LOSS_COUNTS = ("_total_loss_scalar", "_initial_global_step", "_globalstep_last_logged")
# While it trains, the trainer saves when we say so, and all that a resume needs.
_ARGUMENTS = {
    "save_strategy": "steps",
    "save_steps": 0,
    "save_total_limit": None,
    "save_only_model": False,
    "auto_find_batch_size": False,  # Until `_find_batch_size`.
}
_RESTARTED = (
    "auto_find_batch_size would start the training again, but it has reported already. "
    "Give a smaller batch size"
)


class Callback(transformers.TrainerCallback):  # type: ignore[misc,name-defined]
    """`metric` is a name such as "eval_loss", or one for each objective. A step is an evaluation.

    With a `FixedTrial` or a finished trial it only mends `load_best_model_at_end`. `check_split`
    resumes a trial only with the rows that its checkpoint had. `ignore` names values that a resume
    need not restore.
    """

    def __init__(
        self,
        trial: Any,
        metric: str | Sequence[str],
        *,
        check_split: bool = True,
        ignore: Collection[str] = (),
    ) -> None:
        self._ignored = [ignore] if isinstance(ignore, str) else ignore
        self._trial, self._metric, self._check_split = trial, metric, check_split
        self._training: Training | None = None
        self._trainer: Any = None
        self._metrics: dict[str, float] = {}
        self._has_trained = self._has_stepped = False
        self._asked_to_save_at: int | None = None
        # A fork's steps so far over its parent's, if it has another batch size.
        self._stretch: float | None = None
        # The prefix of the metrics, while an evaluation runs.
        self._data_name = ""
        # What each checkpoint is to hold for us, and what the one to start from holds.
        self._facts: dict[str, Any] = {}
        self._saved: dict[str, Any] = {}
        self._tracker: Any = None

    @contextmanager
    def training(self, trainer: Any) -> Iterator[str | None]:
        """Around `train`. It yields the checkpoint to start from."""
        if not is_live(self._trial):
            with loading_whole_best(trainer):
                yield None
            return
        if (theirs := trainer.args).eval_strategy == "no":
            raise CannotStart('there is nothing to report: give eval_strategy="epoch" or "steps"')
        self._training = training = Training(
            self._trial, self._metric, _declared_directions(theirs)
        )
        training.check_ranks()
        self._facts, self._has_trained = {"batch size": theirs.train_batch_size}, False
        self._saved = torch.load(Path(training.start, _OUR_FILE)) if training.start else {}
        self._rows = ValidationRows(
            self._saved.get("validation"), self._check_split, training.refuse
        )
        self._draws = Draws(trainer, training.start, self._saved.get("draws"))
        self._weights, self._tracker = Weights(trainer), None
        self._trainer, self._their_args, trainer.args = trainer, theirs, copy.copy(theirs)
        vars(trainer.args).update(_ARGUMENTS)
        # Callbacks keep files there, and other trials may run or take turns beside this one.
        if not Path(theirs.output_dir).resolve().is_relative_to(training.trial_folder.resolve()):
            trainer.args.output_dir = str(training.trial_folder)
        self._seconds_before = self._saved["seconds"] if training.resumes_itself else 0
        overrides = {
            "_load_from_checkpoint": self._load_weights,
            "_load_optimizer_and_scheduler": self._load_optimizer,
            "_load_best_model": self._weights.load_best,
            "_load_callback_state": self._load_callbacks,
            "_init_training_state": self._place,
            "_run_epoch": self._run_epoch,
            "_save_checkpoint": self._save_checkpoint,
            "_finalize_training": self._finalize,
            "evaluation_loop": self._evaluate,
            "prediction_step": self._watch,
            **self._draws.overrides(),
        }
        if theirs.auto_find_batch_size:
            overrides["_inner_training_loop"] = self._find_batch_size
        vars(trainer).update(overrides)
        handler = trainer.callback_handler
        hooks = {
            "call_event": self._call_event,
            "on_train_begin": self._begin,
            "on_epoch_begin": self._begin_epoch,
            "on_step_end": self._end_step,
            "on_save": self._after_save,
        }
        vars(handler).update(hooks)
        try:
            yield training.start
        finally:
            self._training, self._trainer, trainer.args = None, None, theirs
            for name in hooks:
                delattr(handler, name)
            # Or the trainer would refer to itself, and its model would outlast the trial.
            for name in _OF_ONE_TRAINING:
                setattr(self, name, None)
            for name in overrides:
                delattr(trainer, name)

    def on_train_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if self._training and self._training.start:
            args.eval_on_start = False  # The first attempt has done that.
            saved = state.load_from_json(Path(self._training.start, _STATE_FILE))
            state.best_model_checkpoint = self._training.relocated(saved.best_model_checkpoint)
            self._training.needs([state.best_model_checkpoint])
            if self._training.is_fork and self._saved["scales"] != adapter_scales(more["model"]):
                # The parent's best weights would be another model here.
                state.best_metric = state.best_model_checkpoint = state.best_global_step = None
            if self._training.resumes_itself:
                trainer, (unlogged, counts) = self._trainer, self._saved["loss"]
                trainer._tr_loss.fill_(torch_state.of_this_rank(unlogged))
                vars(trainer).update(counts)
        elif self._training:
            self._schedules = Schedules([more["lr_scheduler"]])
            # Loading a checkpoint of the user's own has noted these already.
            if "settings" not in self._facts:
                pair = [more["optimizer"]], [more["lr_scheduler"]]
                self._facts["settings"] = torch_state.initial_settings(*pair)
            if "constants" not in self._facts:
                self._facts["constants"] = Constants(more["model"]).digests

    def on_step_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if self._training:
            self._has_stepped, self._metrics = True, {}
            self._has_trained = True
            self._rows.forget()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        self._facts["is_in_epoch"] = False
        if self._training and self._training.start and not self._has_stepped:
            control.should_evaluate = False  # A stream was resumed at its end.

    def on_evaluate(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if self._training and self._has_stepped:
            self._metrics |= more["metrics"]  # There is one call for each data set.

    def _call_event(self, event: str, args: Any, state: Any, control: Any, **more: Any) -> Any:
        """We save after each evaluation and at no step's end, and note when the others ask to."""
        handler = self._trainer.callback_handler
        if is_evaluation := event == "on_evaluate":
            control.should_save &= not self._metrics  # Ours, for an earlier data set.
        control = type(handler).call_event(handler, event, args, state, control, **more)
        if control.should_save and (is_evaluation or not self._metrics):
            self._asked_to_save_at = state.global_step
        if is_evaluation:
            control.should_save |= bool(self._metrics)
        elif event == "on_step_end":
            control.should_save &= bool(self._metrics)
        return control

    def _end_step(self, *arguments: Any, **keywords: Any) -> Any:
        """Every callback's `on_step_end`."""
        handler = self._trainer.callback_handler
        control = type(handler).on_step_end(handler, *arguments, **keywords)
        self._tracker.after_batch()
        return control

    def _begin_epoch(self, args: Any, *arguments: Any, **keywords: Any) -> Any:
        """Every callback's `on_epoch_begin`, which the trainer repeats after a resume in it."""
        handler = self._trainer.callback_handler
        with nullcontext() if args.eval_strategy == "epoch" else self._tracker.epoch_hooks():
            control = type(handler).on_epoch_begin(handler, args, *arguments, **keywords)
        self._tracker.before_batch()
        return control

    @contextmanager
    def _saving(self) -> Iterator[None]:
        """Callbacks and subclasses look for a new checkpoint in `output_dir`."""
        assert self._training
        theirs = (args := self._trainer.args).output_dir
        args.output_dir = str(self._training.folder)
        try:
            yield
        finally:
            args.output_dir = theirs

    def _save_checkpoint(self, *arguments: Any, **keywords: Any) -> None:
        """The best model is one that the script would have saved without us, so it scores alike."""
        trainer, args, state = self._trainer, self._trainer.args, self._trainer.state
        best, step = state.best_model_checkpoint, state.global_step
        is_theirs = step == self._asked_to_save_at or _saves_at(self._their_args, state)
        may_be_best = is_theirs and step == state.best_global_step
        with self._saving():
            type(trainer)._save_checkpoint(trainer, *arguments, **keywords)
            if args.load_best_model_at_end and not may_be_best:
                state.best_model_checkpoint = best
                if args.should_save:
                    state.save_to_json(Path(args.output_dir, f"checkpoint-{step}", _STATE_FILE))

    def _after_save(self, args: Any, state: Any, control: Any, **more: Any) -> Any:
        """Every callback's `on_save`, any of which may add files to the checkpoint."""
        handler = self._trainer.callback_handler
        with self._saving():
            control = type(handler).on_save(handler, args, state, control, **more)
        if self._metrics:
            self._report(args, state, control)
        return control

    def _report(self, args: Any, state: Any, control: Any) -> None:
        assert self._training
        values = self._training.values_in(self._metrics, prefix="eval_")
        self._metrics, self._has_stepped = {}, False
        self._rows.end()
        self._facts |= {"draws": self._draws.gathered(), "switches": self._switches.saved()}
        self._facts["waits"] = [it.early_stopping_patience_counter for it in self._stoppers()]
        path = self._training.folder / f"checkpoint-{state.global_step}"
        is_in_epoch = bool(self._facts["is_in_epoch"] and state.epoch % 1)
        ahead = self._draws.read_ahead() if is_in_epoch else {}
        own = self._tracker.saved(values, is_in_epoch), self._training_rows.saved(), ahead
        torch.save(own, path / _RANKS_FILE.format(args.process_index))
        self._facts["shares"] = self._schedules.saved()
        self._facts["scales"] = adapter_scales(self._trainer.model)
        speed = transformers.trainer_utils.speed_metrics("run", self._start_time)
        self._facts["seconds"] = self._seconds_before + speed["run_runtime"]
        unlogged = torch_state.from_all_ranks(self._trainer._tr_loss.item())
        if args.should_save:
            self._weights.save(path)
            loss = unlogged, {name: getattr(self._trainer, name) for name in _LOSS_COUNTS}
            torch.save(
                self._facts | {"loss": loss, "validation": self._rows.history}, path / _OUR_FILE
            )
        is_last, best = control.should_training_stop, state.best_model_checkpoint
        self._training.report(values, path, is_last, state.is_world_process_zero, [best])

    def _begin(self, *arguments: Any, **keywords: Any) -> Any:
        """Every callback's `on_train_begin`, any of which may freeze layers."""
        trainer, is_fork = self._trainer, bool(self._training and self._training.is_fork)
        handler = trainer.callback_handler
        self._switches = Switches(trainer.model, has_modes=False)  # Each step sets the modes.
        assert self._training
        if not self._tracker:  # Or `auto_find_batch_size` has started again.
            roots = partial(
                _state_roots, trainer, self._weights, [*self._weights.tensors().values()]
            )
            self._tracker = Tracker(roots, self._ignored, self._training)
        self._training.note_loaded(trainer.model)
        control = type(handler).on_train_begin(handler, *arguments, **keywords)
        self._training.check_loaded(trainer.model)
        self._weights.begin()
        self._switches.begin(self._saved.get("switches"), is_fork)
        for stopper, count in zip(self._stoppers(), self._saved.get("waits", ()), strict=False):
            stopper.early_stopping_patience_counter = count
        self._tracker.after_start_hooks()
        self._training_rows = TrainingRows(lambda: [handler.train_dataloader], self._check_split)
        self._repeats_epoch = bool(self._saved.get("is_in_epoch") and trainer.state.epoch % 1)
        if self._repeats_epoch:
            own = self._own_part()
            self._tracker.restore_epoch_start(own[0])
            self._draws.once_in_place = partial(self._restore_state, *own)
        elif self._saved:
            self._restore_state(*self._own_part())
            trainer.model.eval()  # As the checkpoint's evaluation left it.
            self._draws.resume_between_epochs()
            if self._saved["is_in_epoch"]:  # The checkpoint came at the last step, before this.
                control = handler.on_epoch_end(trainer.args, trainer.state, control)
        return control

    def _stoppers(self) -> list[Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return [it for it in callbacks if isinstance(it, transformers.EarlyStoppingCallback)]

    def _own_part(self) -> Any:
        """This rank's state, its samples of the training rows, and the batch that it had read."""
        assert self._training and self._training.start
        path = Path(self._training.start, _RANKS_FILE.format(self._trainer.args.process_index))
        path = path if path.exists() else path.with_name(_RANKS_FILE.format(0))  # Fewer ranks.
        return torch.load(path, weights_only=False)

    def _restore_state(self, state: Any, rows: Any, ahead: Any) -> dict[str, Any]:
        assert self._training
        self._tracker.restore(state)
        self._constants.reapply()
        self._training.refuse(self._training_rows.difference(rows))
        return {} if self._training.is_fork else dict(ahead)

    def _find_batch_size(self, batch_size: int, **arguments: Any) -> Any:
        """The trainer would start from the checkpoint's, also in a fork that is to have another."""
        trainer, training = self._trainer, self._training

        def attempt(size: int, **arguments: Any) -> Any:
            if training and training.step and self._has_trained:
                raise UsageError(_RESTARTED)
            return type(trainer)._inner_training_loop(trainer, size, **arguments)

        is_tuned = self._saved and self._saved["batch size"] != self._facts["batch size"]
        if (start := arguments["resume_from_checkpoint"]) and not is_tuned:
            state = transformers.TrainerState.load_from_json(Path(start, _STATE_FILE))
            batch_size = state.train_batch_size or batch_size
        trainer.args.auto_find_batch_size = True
        find = transformers.trainer_utils.find_executable_batch_size
        return find(attempt, batch_size, auto_find_batch_size=True)(**arguments)

    def _run_epoch(self, **arguments: Any) -> None:
        epoch, self._facts["is_in_epoch"] = arguments["epoch"], True
        self._start_time = arguments["start_time"]
        if self._repeats_epoch:  # Its `on_epoch_begin` has run a second time.
            self._repeats_epoch = False
            self._switches.restore()
        self._draws.begin_epoch(epoch)
        type(self._trainer)._run_epoch(self._trainer, **arguments)

    def _finalize(self, trial: Any, samples: int, start_time: float) -> Any:
        """The speeds count the steps of every run, so `train_runtime` has their time too."""
        self._tracker.after_training()
        finalize = type(self._trainer)._finalize_training
        return finalize(self._trainer, trial, samples, start_time - self._seconds_before)

    def _evaluate(self, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        """A user's callback may also predict or evaluate other data, under another prefix."""
        self._data_name = name = keywords.get("metric_key_prefix", "eval")
        if name.startswith("eval"):
            self._rows.begin(name, [dataloader], lambda: (("", batch) for batch in dataloader))
        try:
            loop = type(self._trainer).evaluation_loop
            return loop(self._trainer, dataloader, *arguments, **keywords)
        finally:
            self._data_name = ""

    def _watch(self, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        self._rows.watch(self._data_name, "", inputs)
        step = type(self._trainer).prediction_step
        return step(self._trainer, model, inputs, *arguments, **keywords)

    def _place(self, max_steps: int, per_epoch: int, *more: Any) -> Any:
        """The epochs and batches that are done. The trainer divides its steps by `per_epoch`."""
        trainer, self._facts["per_epoch"] = self._trainer, per_epoch
        place = type(trainer)._init_training_state(trainer, max_steps, per_epoch, *more)
        state, args, self._stretch = trainer.state, trainer.args, None
        state.train_batch_size = trainer._train_batch_size
        epochs, share = divmod(state.epoch or 0, 1)
        if share and self._saved and not self._saved["is_in_epoch"]:  # A stream's has ended.
            return int(epochs) + 1, 0
        if epochs and share and per_epoch == max_steps:  # A stream, which has no length.
            batches = round(share * max_steps * args.gradient_accumulation_steps)
            return int(epochs), 0 if args.ignore_data_skip else batches
        if (then := self._saved.get("per_epoch", per_epoch)) == per_epoch or args.max_steps > 0:
            return place
        # A fork with another batch size. Its steps name other checkpoints than its parent's.
        parents = state.global_step
        state.global_step, state.best_global_step = parents * per_epoch // then, None
        state.compute_steps(args, max_steps)
        self._stretch = state.global_step / parents
        epochs, steps = divmod(state.global_step, per_epoch)
        return epochs, 0 if args.ignore_data_skip else steps * args.gradient_accumulation_steps

    def _load_weights(self, *arguments: Any) -> None:
        trainer, is_fork = self._trainer, bool(self._training and self._training.is_fork)
        self._constants = Constants(trainer.model, is_fork)
        self._facts["constants"] = self._constants.digests
        if self._weights.trainer_can_load or not self._saved:
            type(trainer)._load_from_checkpoint(trainer, *arguments)
        if is_fork:
            self._constants.restore(self._saved["constants"])

    def _load_callbacks(self) -> None:
        """The trainer would build new ones, and a fork would get its parent's arguments."""
        trainer = self._trainer
        if not self._saved:  # The checkpoint is the user's own.
            type(trainer)._load_callback_state(trainer)
            return
        for each in trainer.callback_handler.callbacks:  # Saving fails on one that a fork added.
            if isinstance(each, transformers.trainer_callback.ExportableState):
                trainer.state.stateful_callbacks.setdefault(type(each).__name__, {})

    def _load_optimizer(self, path: str | None) -> None:
        trainer = self._trainer
        pair = [trainer.optimizer], [trainer.lr_scheduler]
        self._facts["settings"] = torch_state.initial_settings(*pair)
        self._schedules, is_fork = Schedules(pair[1]), self._training and self._training.is_fork
        type(trainer)._load_optimizer_and_scheduler(trainer, path)
        if self._saved and path:
            self._weights.load(Path(path))
            with self._schedules.changing(pair[1] if is_fork else (), self._saved["shares"]):
                torch_state.apply_settings(*pair, self._saved["settings"], self._facts["settings"])
                if self._stretch is not None and counts_steps(trainer.lr_scheduler):
                    stretch(trainer.lr_scheduler, self._stretch)


def _state_roots(trainer: Any, weights: Weights, saved: list[Any]) -> Roots:
    """`saved` are the tensors that there were before the start hooks."""
    handler = trainer.callback_handler
    own = [it for it in handler.callbacks if package_of(type(it)) not in ("transformers", "atune")]
    parts = {name: getattr(trainer, name) for name in _SAVED_PARTS}
    parts["inner optimizer"] = getattr(trainer.optimizer, "optimizer", None)  # Accelerate wraps it.
    data = {name: getattr(trainer, name) for name in ("train_dataset", "data_collator")}
    others = {name: getattr(trainer, name) for name in _USERS_PARTS}
    others["callbacks"] = handler.callbacks
    return Roots(
        own={"model": trainer.model, **by_class(own), "trainer": trainer, **others},
        data=data | {"sampler": (*torch_state.samplers_of([handler.train_dataloader]),)},
        closed=parts | {"callback_handler": handler},
        weights=saved,
        learning=[*weights.in_optimizer()],
        packages=["transformers"],
    )


def _saves_at(args: Any, state: Any) -> bool:
    """Whether the user's own arguments save after this evaluation."""
    if args.save_strategy != "steps":
        return True
    every = math.ceil(state.max_steps * args.save_steps) if args.save_steps < 1 else args.save_steps
    return bool(every and state.global_step % every == 0)


def _declared_directions(args: Any) -> Declared:
    if not args.metric_for_best_model or args.greater_is_better is None:
        return {}
    name = args.metric_for_best_model.removeprefix("eval_")
    return dict.fromkeys([name, f"eval_{name}"], (args.greater_is_better, "greater_is_better"))


def _resuming(train: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(train)
    def resuming_train(
        trainer: Any, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any
    ) -> Any:
        ours = (each for each in trainer.callback_handler.callbacks if isinstance(each, Callback))
        if (callback := next(ours, None)) is None:
            return train(trainer, resume_from_checkpoint, *arguments, **keywords)
        with callback.training(trainer) as start:
            return train(trainer, start or resume_from_checkpoint, *arguments, **keywords)

    return resuming_train


transformers.Trainer.train = _resuming(transformers.Trainer.train)
