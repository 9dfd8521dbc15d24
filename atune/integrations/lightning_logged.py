"""What a LightningModule has given to `self.log`, which Lightning's checkpoints leave out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from atune.integrations.torch_state import is_plain

_LATEST = ("callback_metrics", "logged_metrics")


class Logged:
    """The latest values, and what `on_epoch=True` has added up in an epoch's training batches."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._results = trainer, trainer.fit_loop.epoch_loop._results
        # Lightning makes a sum when its name is first logged, so a saved one waits until then.
        self._waiting: dict[str, dict[str, Any]] = {}

    def saved(self) -> dict[str, Any]:
        sums = self._waiting | {
            key: {
                "arguments": _arguments(it.meta),
                "state": {name: value.detach().cpu() for name, value in it.metric_state.items()},
            }
            for key, it in self._results.items()
            if it.is_tensor and it.meta.on_epoch and not it.has_reset
        }
        return {"sums": sums} | self.latest()

    def latest(self) -> dict[str, Any]:
        return {
            kind: {name: it for name, it in getattr(self._trainer, kind).items() if is_plain(it)}
            for kind in _LATEST
        }

    def restore(self, saved: Mapping[str, Any], is_mid_epoch: bool, is_fork: bool) -> None:
        """After `on_train_start`. What that has logged counts in a fork, and in a trial once."""
        for kind in _LATEST:
            getattr(self._trainer, kind).update(saved[kind])
        sums = dict(saved["sums"])
        for key, it in list(self._results.items()):
            if it.is_tensor and it.meta.fx == "on_train_start":
                (sums if is_fork else self._results).pop(key, None)
        if is_mid_epoch:
            self._waiting, self._results.update_metrics = sums, self._add
            self._trainer._logger_connector._first_loop_iter = False  # A first batch clears sums.

    @contextmanager
    def rewound(self, latest: Mapping[str, Any]) -> Iterator[None]:
        """Around hooks that run again. They find `latest`, and what they log is counted already."""
        now = {kind: dict(getattr(self._trainer, kind)) for kind in _LATEST}
        self._replace(latest)
        self._results.log = lambda *arguments, **keywords: None
        yield
        del self._results.log
        self._replace(now)

    def _replace(self, latest: Mapping[str, Any]) -> None:
        for kind in _LATEST:
            (values := getattr(self._trainer, kind)).clear()
            values.update(latest[kind])

    @contextmanager
    def ending_epoch(self) -> Iterator[None]:
        """A name that has not been logged since the resume gets a stand-in for this epoch."""
        left, self._waiting, strategy = self._waiting, {}, self._trainer.strategy
        vars(self._results).pop("update_metrics", None)
        stand_ins = left.keys() - self._results.keys()
        for key, it in left.items():
            value = it["state"]["value"].to(strategy.root_device)
            if key in stand_ins:
                self._results.log(
                    **it["arguments"], value=value, batch_size=1, sync_dist_fn=strategy.reduce
                )
            self._set(key, it["state"], value.device)
        yield
        for key in stand_ins:
            del self._results[key]

    def _add(self, key: str, value: Any, batch_size: int) -> None:
        if waiting := self._waiting.pop(key, None):
            self._set(key, waiting["state"], value.device)
        type(self._results).update_metrics(self._results, key, value, batch_size)

    def _set(self, key: str, state: Mapping[str, Any], device: Any) -> None:
        for name, so_far in state.items():
            setattr(self._results[key], name, so_far.to(device))


def _arguments(meta: Any) -> dict[str, Any]:
    """Of the call that logged it."""
    same = {name: getattr(meta, name) for name in ("fx", "name", "prog_bar", "logger", "on_step")}
    sync = {"sync_dist": meta.sync.should, "rank_zero_only": meta.sync.rank_zero_only}
    return same | sync | {"reduce_fx": meta.reduce_fx.__name__}
