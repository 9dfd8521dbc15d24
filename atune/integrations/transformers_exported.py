"""The state that a `Trainer`'s other callbacks export, such as early stopping's count.

Transformers would build new callbacks from it. The objective would then hold stale ones, and a
fork would get its parent's arguments.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from atune.model.extras import import_extra

transformers = import_extra("transformers")


class Exported:
    """Make it before training has changed the callbacks."""

    def __init__(self, callbacks: Iterable[Any]) -> None:
        self._callbacks: dict[str, Any] = {}
        counts: Counter[str] = Counter()
        for each in callbacks:
            if isinstance(each, transformers.trainer_callback.ExportableState):
                counts[kind := type(each).__name__] += 1
                self._callbacks[f"{kind} {counts[kind]}"] = each
        self._initial = json.loads(json.dumps(self._states()))

    def saved(self) -> str:
        return json.dumps([self._initial, self._states()])

    def restore(self, saved: str, is_fork: bool) -> None:
        """A fork takes only what training has changed."""
        initial, states = json.loads(saved)
        for name in self._callbacks.keys() & states.keys():
            callback, state = self._callbacks[name], states[name]
            arguments = _changed(state.get("args", {}), initial[name].get("args", {}))
            attributes = state.get("attributes", {})
            if is_fork:
                attributes = _changed(attributes, initial[name].get("attributes", {}))
            if _changed(arguments, own := callback.state().get("args", {})):
                callback.__init__(**own | arguments)
            for attribute, value in attributes.items():
                setattr(callback, attribute, value)

    def _states(self) -> dict[str, Any]:
        return {name: each.state() for name, each in self._callbacks.items()}


def _changed(now: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    return {key: it for key, it in now.items() if key not in before or it != before[key]}
