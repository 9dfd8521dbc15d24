"""The state that a `Trainer`'s other callbacks export, such as early stopping's count.

Transformers would build new callbacks from it. The objective would then hold stale ones, and a
fork would get its parent's arguments.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from atune.integrations.torch_state import plain
from atune.model.extras import import_extra

transformers = import_extra("transformers")

_PARTS = ("args", "attributes")
# Early stopping's, which is no setting though it has stayed at 0. Trials may share the callback.
_COUNT = "early_stopping_patience_counter"
# A callback's name, a part of its state, and a name in that part.
Key = tuple[str, str, str]


class Exported:
    """Make it before `on_train_begin`. It restores `saved`, which is from the checkpoint."""

    def __init__(
        self, callbacks: Iterable[Any], saved: Mapping[str, Any] | None, is_fork: bool
    ) -> None:
        self._callbacks: dict[str, Any] = {}
        counts: Counter[str] = Counter()
        for each in callbacks:
            if isinstance(each, transformers.trainer_callback.ExportableState):
                counts[kind := type(each).__name__] += 1
                self._callbacks[f"{kind} {counts[kind]}"] = each
        self._saved = saved or {"now": {}, "before epoch": {}, "moved": []}
        self._moved: set[Key] = set(self._saved["moved"])
        # The objective may hold these too. One that has members may be shared with other trials.
        self._empty = [
            it for it in self._members().values() if isinstance(it, list | dict) and not it
        ]
        # What training has not moved is a setting, which a fork may have tuned.
        unmoved = (key for key in self._saved["now"].keys() - self._moved if key[2] != _COUNT)
        self._kept = {key for key in unmoved if is_fork or key[1] == "args"}
        self.restore("now", may_rebuild=True)

    def begin(self) -> None:
        """After `on_train_begin`, in which a callback may reset itself."""
        self.restore("now")
        self._at_start = plain(self._members())

    def note_before_epoch(self) -> None:
        self._before_epoch = plain(self._members())

    def saved(self) -> dict[str, Any]:
        now = plain(self._members())
        self._moved |= {key for key, it in now.items() if it != self._at_start.get(key)}
        return {"now": now, "before epoch": self._before_epoch, "moved": sorted(self._moved)}

    def restore(self, moment: str, may_rebuild: bool = False) -> None:
        """To the checkpoint's "now", or to "before epoch", which is before its `on_epoch_begin`."""
        wanted = {k: it for k, it in plain(self._saved[moment]).items() if k not in self._kept}
        for key, held in self._members().items():
            if any(held is it for it in self._empty) and type(wanted.get(key)) is type(plain(held)):
                held.clear()
                (held.extend if isinstance(held, list) else held.update)(wanted[key])
        for name, callback in self._callbacks.items():
            if may_rebuild and (arguments := self._stale(wanted, name, "args")):
                callback.__init__(**callback.state().get("args", {}) | arguments)
            for part in _PARTS:
                for attribute, value in self._stale(wanted, name, part).items():
                    setattr(callback, attribute, value)

    def _stale(self, wanted: Mapping[Key, Any], name: str, part: str) -> dict[str, Any]:
        now = plain(self._callbacks[name].state().get(part, {}))
        named = {key[2]: it for key, it in wanted.items() if key[:2] == (name, part)}
        return {key: it for key, it in named.items() if key not in now or it != now[key]}

    def _members(self) -> dict[Key, Any]:
        return {
            (name, part, key): it
            for name, callback in self._callbacks.items()
            for part in _PARTS
            for key, it in callback.state().get(part, {}).items()
        }
