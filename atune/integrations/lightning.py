"""Lightning: report each validation, save a checkpoint with it, and carry on from there.

A callback is told of nothing before `fit` has chosen its checkpoint and started other processes.
So importing this module wraps `Trainer.fit`, which changes nothing for a trainer without ours.
"""

import inspect
import math
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial, wraps
from typing import Any

from atune.integrations import lightning_builtins, torch_state
from atune.integrations.checkpoints import Training, is_live
from atune.integrations.constants import Constants
from atune.integrations.lightning_builtins import PACKAGES
from atune.integrations.lightning_draws import Draws
from atune.integrations.lightning_epochs import EpochHooks
from atune.integrations.lightning_logged import Logged
from atune.integrations.lightning_losses import Losses
from atune.integrations.lightning_savers import Savers
from atune.integrations.lightning_tables import Tables
from atune.integrations.rate_schedules import Schedules, stretch
from atune.integrations.state.tracker import Tracker
from atune.integrations.switches import Switches
from atune.integrations.training_rows import TrainingRows
from atune.integrations.validation_rows import ValidationRows
from atune.runners.protocol import CannotStart

_OWN_LAUNCHER = (
    "Lightning would start this script again for each further device, and each copy would take "
    "another trial. Give Trainer(devices=1) and let optimize(devices='all') share the GPUs out, "
    "or start the script with torchrun, or give strategy='ddp_spawn'"
)
_TOO_LATE = (
    "the callback came after fit had begun, as from configure_callbacks, which is too late to "
    "choose a checkpoint. Give it in Trainer(callbacks=...)"
)
_LOOP_METHODS = (
    "on_run_start",
    "on_advance_start",
    "on_advance_end",
    "_load_combined_loader_states",
    "setup_data",
    "run",
)


class Callback(*(package.Callback for package in PACKAGES)):  # type: ignore[misc]
    """`metric` is a name given to `self.log`, or one for each objective. A step is a validation.

    With a `FixedTrial` or a finished trial it does nothing. `check_split` resumes a trial only
    with the rows that its checkpoint had. `ignore` names values that a resume need not restore.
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
        self._saved: dict[str, Any] = {}
        self._savers: Savers | None = None
        self._is_due = self._is_in_time = False

    def __getstate__(self) -> dict[str, Any]:
        """Some libraries save their callbacks with a model. Such a copy follows no trial."""
        # Lightning has given it those two methods of the module, and does so in each training.
        state = {key: it for key, it in self.__dict__.items() if key not in ("log", "log_dict")}
        if not self._savers:
            return state
        of_a_subclass = {key: it for key, it in state.items() if not key.startswith("_")}
        return of_a_subclass | Callback(None, self._metric).__dict__

    def before_fit(self, trainer: Any) -> str | None:
        """The checkpoint to start from."""
        strategy, self._is_in_time, self._training = trainer.strategy, True, None
        is_script = type(strategy.launcher).__name__ == "_SubprocessScriptLauncher"
        if not is_live(self._trial) or lightning_builtins.is_tuning(trainer):
            return None
        if is_script and not strategy.cluster_environment.creates_processes_externally:
            raise CannotStart(_OWN_LAUNCHER)
        obstacle = lightning_builtins.cannot_resume(trainer)
        declared = lightning_builtins.declared_directions(trainer)
        self._training = Training(self._trial, self._metric, declared, obstacle)
        if self._training.is_repeat:
            lightning_builtins.let_config_be_saved_again(trainer)
        return self._training.start

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        if stage == "fit" and not self._is_in_time and is_live(self._trial):
            raise CannotStart(_TOO_LATE)
        if not ((training := self._training) and stage == "fit"):
            return
        connector, loop = trainer._checkpoint_connector, trainer.fit_loop
        self._logged, self._draws = Logged(trainer), Draws(trainer)
        self._savers = Savers(trainer, training)

        def load(*arguments: Any) -> None:
            """The model is whole by now, and no hook comes before its weights are replaced."""
            del connector._restore_modules_and_callbacks
            if trainer.precision == "64-true":  # Lightning converts it after rounding the weights.
                module.double()
            self._constants, self._losses = Constants(module, training.is_fork), Losses(module)
            roots = partial(lightning_builtins.state_roots, trainer, module)
            self._tracker = Tracker(roots, self._ignored, training)
            self._epoch_hooks = EpochHooks(trainer, self._tracker, self._logged)
            try:
                connector._restore_modules_and_callbacks(*arguments)
            except RuntimeError as error:  # As when training has added a layer.
                if training.resumes_itself:
                    training.refuse(str(error))
                raise
            saved = self._saved if training.start else {}
            self._rows = ValidationRows(saved.get("validation"), self._check_split, training.refuse)
            self._losses.after_loading(saved.get("swapped", ()), training.is_fork)
            if training.is_fork:
                self._constants.restore(saved.get("constants", {}))

        connector._restore_modules_and_callbacks = load
        if training.resumes_itself:  # The first attempt has done that, and a module may count it.
            trainer._run_sanity_check = lambda: _make_validation_data(trainer)
        # The hooks come before early stopping and a plateau's scheduler have seen the result.
        loop.on_advance_end = partial(self._end_epoch, trainer)
        loop.epoch_loop.on_advance_end = partial(self._end_batch, trainer)
        # The user's hooks may change an optimizer's settings, until the checkpoint's replace them.
        if lightning_builtins.loads_optimizers_early(trainer):
            _after(trainer.strategy, "setup", lambda: self._note_settings(trainer))
        else:
            connector.restore_training_state = partial(self._load_optimizers, trainer)
        # A module may reset its metrics in `on_train_start`, which comes after ours.
        loop.on_run_start = partial(self._start, trainer)
        loop.on_advance_start = partial(self._start_epoch, trainer)
        # The first epoch's order is drawn right after this, perhaps for `configure_optimizers`.
        _after(loop, "_load_combined_loader_states", self._before_iterator)
        _after(loop, "setup_data", self._draws.after_iterator)
        _after(loop.epoch_loop, "_on_before_fetch", self._draws.before_batch)
        # So is each validation's, before any hook.
        _after(loop.epoch_loop.val_loop, "setup_data", lambda: self._note_validation(trainer))
        loop.epoch_loop.val_loop.run = partial(self._validate, trainer)

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        if self._training:
            self._training.check_ranks()
            self._training.note_loaded(module)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._first_accumulation = trainer.accumulate_grad_batches
        if self._training and self._training.start:
            pair = _optimizers_and_schedulers(trainer)
            self._loaded_rates = lightning_builtins.rates(trainer)
            intervals = lightning_builtins.intervals(trainer) if self._training.is_fork else {}
            with self._schedules.changing([*intervals], self._saved.get("shares", {})):
                torch_state.apply_settings(*pair, self._saved["settings"], self._settings)
                if self._training.is_fork:
                    self._rescale(trainer, [it for it in intervals if intervals[it] == "step"])

    def on_validation_batch_start(
        self, trainer: Any, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._is_scoring(trainer):
            self._rows.watch("", str(dataloader_idx), batch)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        self._is_due = self._is_scoring(trainer)
        if self._is_due:
            self._rows.end()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        """If no validation was left after a resume, the user may still score the model."""
        if self._training:
            self._tracker.after_training()
        if self._training and self._rows.is_unchecked and trainer.enable_validation:
            before, loop = torch_state.random_state(()), trainer.fit_loop.epoch_loop.val_loop
            trainer.validating = True
            loop.setup_data()
            for data_set, batch in _validation_batches(trainer, loop._combined_loader):
                self._rows.watch("", data_set, batch)
            self._rows.end()
            trainer.training = True
            torch_state.set_random_state(before, ())

    def _is_scoring(self, trainer: Any) -> bool:
        return bool(self._training) and trainer.state.fn == "fit" and not trainer.sanity_checking

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self.teardown(trainer, module, "fit")

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        if self._savers:
            self._savers.release()
        vars(trainer).pop("_run_sanity_check", None)
        vars(trainer.strategy).pop("setup", None)
        vars(trainer._checkpoint_connector).pop("restore_training_state", None)
        epoch_loop = trainer.fit_loop.epoch_loop
        for loop in (trainer.fit_loop, epoch_loop, epoch_loop.val_loop):
            for name in _LOOP_METHODS:
                vars(loop).pop(name, None)

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if self._training and self._training.start and trainer.state.fn == "fit":
            states = checkpoint["callbacks"]
            assert self._savers
            # Taken out, or the models that are saved before the next report would hold it too.
            self._savers.adapt(states, states[self.state_key].pop("models"))
            if self._training.is_fork:
                lightning_builtins.keep_patience(trainer, states)

    def state_dict(self) -> dict[str, Any]:
        return {key: it for key, it in self._saved.items() if it}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = dict(state_dict)

    def _load_optimizers(self, trainer: Any) -> None:
        self._note_settings(trainer)
        type(trainer._checkpoint_connector).restore_training_state(trainer._checkpoint_connector)

    def _note_settings(self, trainer: Any) -> None:
        self._settings = torch_state.initial_settings(*_optimizers_and_schedulers(trainer))
        self._schedules = Schedules(lightning_builtins.schedulers(trainer))

    def _start_epoch(self, trainer: Any) -> None:
        loop = trainer.fit_loop
        if loop.restarted_mid_epoch:  # Lightning calls no hook.
            type(loop).on_advance_start(loop)
        else:
            loop.setup_data()  # New loaders may draw, which is not the hooks' doing.
            with self._epoch_hooks.running(), self._draws.around_epoch_hooks():
                type(loop).on_advance_start(loop)
        self._tracker.before_batch()

    def _validate(self, trainer: Any) -> Any:
        loop = trainer.fit_loop.epoch_loop.val_loop
        if not trainer.sanity_checking:
            return type(loop).run(loop)
        self._tracker.after_early_hooks()
        outputs = type(loop).run(loop)
        self._tracker.after_sanity_check()
        return outputs

    def _note_validation(self, trainer: Any) -> None:
        if (loaders := trainer.fit_loop.epoch_loop.val_loop._combined_loader) is not None:
            self._rows.begin("", loaders.flattened, lambda: _validation_batches(trainer, loaders))

    def _end_batch(self, trainer: Any, fetcher: Any) -> None:
        loop = trainer.fit_loop.epoch_loop
        if loop._skip_next_val:  # It would end the checkpoint's batch, and step a plateau, again.
            loop._skip_next_val = False
            return
        self._tracker.after_batch()
        type(loop).on_advance_end(loop, fetcher)
        # A checkpoint holds no gradients, so it waits for the optimizer to use those so far.
        if self._is_due and not (loop.done or trainer.is_last_batch or loop._should_accumulate()):
            self._report(trainer, loop.batch_progress.current.completed)

    def _end_epoch(self, trainer: Any) -> None:
        with self._logged.ending_epoch():
            type(trainer.fit_loop).on_advance_end(trainer.fit_loop)
        if self._is_due or not trainer.enable_validation:
            self._report(trainer, batches=0)

    def _report(self, trainer: Any, batches: int) -> None:
        training = self._training
        assert training and self._savers
        self._is_due, values = False, training.values_in(trainer.callback_metrics)
        states = self._draws.gathered(is_mid_epoch=batches > 0)
        self._saved = {"settings": self._settings, "random": states, "batches": batches}
        self._saved |= {"validation": self._rows.history, "constants": self._constants.digests}
        own = self._tracker.saved(values, batches > 0), self._epoch_hooks.saved() if batches else {}
        self._saved["state"] = torch_state.from_all_ranks(torch_state.packed(own))
        self._saved["training rows"] = torch_state.from_all_ranks(self._training_rows.saved())
        self._saved["logged"] = torch_state.from_all_ranks(self._logged.saved())
        path = training.folder / f"checkpoint-{training.step + 1}.ckpt"
        self._saved |= {"models": self._savers.saved(path), "tables": self._tables.saved()}
        self._saved |= {"swapped": self._losses.swapped(), "shares": self._schedules.saved()}
        self._saved |= {"switches": self._switches.saved(), "pace": self._pace(trainer)}
        self._saved["accumulation"] = self._hooks_accumulation, trainer.accumulate_grad_batches
        begun = trainer.current_epoch + (batches > 0)
        self._saved["backbone"] = lightning_builtins.backbone_rate(trainer, self._settings, begun)
        trainer.save_checkpoint(path)
        self._saved = {}
        is_last = not batches and trainer.fit_loop.done
        training.report(values, path, is_last, trainer.is_global_zero, self._savers.needed())

    def _before_iterator(self) -> None:
        is_resumed = self._training and self._training.start
        self._draws.before_iterator(self._saved.get("random") if is_resumed else None)

    def _pace(self, trainer: Any) -> tuple[Any, int]:
        """The batches of an epoch, which may be infinite, and of an optimizer's step."""
        return trainer.num_training_batches, self._first_accumulation

    def _rescale(self, trainer: Any, by_steps: list[Any]) -> None:
        """A fork with another batch size takes more or fewer steps to the same place."""
        then, now, old = self._saved["pace"], self._pace(trainer), self._saved.get("batches", 0)
        if then == now or not math.isfinite(then[0] + now[0]):
            return
        self._saved["batches"] = new = old * now[0] // then[0] // now[1] * now[1]
        if old:
            place = trainer.fit_loop.epoch_loop.batch_progress.current
            place.ready = place.started = place.processed = place.completed = new
        if trainer.max_steps > 0:  # Steps and not epochs end the training.
            return
        before, after = (
            trainer.current_epoch * math.ceil(length / per_step) + batches // per_step
            for (length, per_step), batches in ((then, old), (now, new))
        )
        for scheduler in by_steps:
            stretch(scheduler, after / before)

    def _start(self, trainer: Any) -> None:
        """Every `on_train_start`, and then the progress that the checkpoint had."""
        training = self._training
        assert training
        self._switches = Switches(trainer.lightning_module)
        self._tracker.after_early_hooks()
        type(trainer.fit_loop).on_run_start(trainer.fit_loop)
        training.check_loaded(trainer.lightning_module)
        saved = self._saved if training.start else {}
        tables = saved.get("tables", []) if training.resumes_itself else []
        self._tables = Tables(trainer, training.trial_folder, tables)
        self._switches.begin(saved.get("switches"), training.is_fork)
        self._hooks_accumulation = trainer.accumulate_grad_batches
        self._tracker.after_start_hooks()
        are_reloaded = bool(trainer.reload_dataloaders_every_n_epochs)
        self._training_rows = TrainingRows(self._draws.loaders, self._check_split, are_reloaded)
        if saved:
            self._carry_on(trainer, training, saved)

    def _carry_on(self, trainer: Any, training: Training, saved: dict[str, Any]) -> None:
        at_first, at_last = saved["accumulation"]
        if training.resumes_itself or at_first == self._hooks_accumulation:  # Or it is tuned.
            trainer.accumulate_grad_batches = at_last
        logged, batches = torch_state.of_this_rank(saved["logged"]), saved.get("batches", 0)
        self._logged.restore(logged, batches > 0, training.is_fork)
        if training.is_fork:
            backbone = saved.get("backbone")
            lightning_builtins.adapt_fork(trainer, self._settings, self._loaded_rates, backbone)
        lightning_builtins.resume_averaging(trainer, self._loaded_rates)
        trainer.fit_loop._restarting = False  # Or a plateau's scheduler would miss this epoch.
        if not batches:  # Under `max_steps` it would end the same epoch again.
            trainer.fit_loop.epoch_loop.restarting = False
        state, epoch = torch_state.unpacked(torch_state.of_this_rank(saved["state"]))
        self._tracker.restore_epoch_start(state)
        hooks = partial(self._epoch_hooks.repeat, epoch, training.is_fork) if epoch else int
        self._draws.restore(saved["random"], batches, hooks, partial(self._tracker.restore, state))
        self._switches.restore()
        self._constants.reapply()
        if batches or not trainer.fit_loop._should_reload_train_dl:
            rows = torch_state.of_this_rank(saved["training rows"])
            training.refuse(self._training_rows.difference(rows))
        if training.is_fork:
            lightning_builtins.accumulate_by_schedule(trainer)


def _optimizers_and_schedulers(trainer: Any) -> tuple[list[Any], list[Any]]:
    return trainer.optimizers, lightning_builtins.schedulers(trainer)


def _make_validation_data(trainer: Any) -> None:
    """Where the sanity check did, so that data which is drawn at random is drawn alike."""
    is_made_once = not trainer.reload_dataloaders_every_n_epochs
    if trainer.enable_validation and trainer.num_sanity_val_steps and is_made_once:
        trainer.validating = True
        trainer.fit_loop.epoch_loop.val_loop.setup_data()
        trainer.training = True


def _validation_batches(trainer: Any, loaders: Any) -> Iterator[tuple[str, Any]]:
    """As the hooks get them. A share of the batches depends on the batch size at this moment."""
    limit = trainer.limit_val_batches
    loaders.limits = limits = [
        limit if isinstance(limit, int) else math.inf if limit == 1 else int(limit * len(each))
        for each in loaders.flattened
    ]
    for batch, position, index in loaders:
        if position >= max(limits):  # Loaders that are read side by side ignore their limits.
            return
        batch = trainer.precision_plugin.convert_input(batch)
        batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=index)
        yield str(index), trainer.strategy.batch_to_device(batch, dataloader_idx=index)


def _after(owner: Any, method: str, then: Callable[[], None]) -> None:
    def both(*arguments: Any) -> None:
        getattr(type(owner), method)(owner, *arguments)
        then()

    setattr(owner, method, both)


def _resuming(fit: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(fit)

    @wraps(fit)
    def resuming_fit(trainer: Any, *arguments: Any, **keywords: Any) -> Any:
        ours = (each for each in trainer.callbacks if isinstance(each, Callback))
        if (callback := next(ours, None)) is None:
            return fit(trainer, *arguments, **keywords)
        call = signature.bind(trainer, *arguments, **keywords)
        if path := callback.before_fit(trainer):
            call.arguments["ckpt_path"] = path
            if "weights_only" in signature.parameters:  # Hyper-parameters may be any objects.
                call.arguments.setdefault("weights_only", False)
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            return fit(*call.args, **call.kwargs)
        finally:  # A Ctrl-C before the training loop has begun leaves all later ones ignored.
            if callable(on_interrupt) and signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
                signal.signal(signal.SIGINT, on_interrupt)

    return resuming_fit


for _package in PACKAGES:
    _package.Trainer.fit = _resuming(_package.Trainer.fit)
