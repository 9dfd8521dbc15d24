"""The single numbers that a checkpoint has and hooks often set, such as a learning rate."""

from collections.abc import Mapping
from typing import Any

from atune.integrations.torch_state import is_plain, saved_buffers

# An optimizer's group by its numbers, a module's part by its path, or one of the trainer's.
_Holder = tuple[int, int] | str | int
Dials = Mapping[tuple[_Holder, str], Any]


def read(trainer: Any) -> Dials:
    counts = {(key, name): holder[name] for key, (holder, name) in enumerate(_counts(trainer))}
    return counts | {
        (key, name): it.item() if is_plain(it) else it
        for key, holder in _holders(trainer).items()
        for name, it in holder.items()
        if isinstance(it, float) or (is_plain(it) and it.numel() == 1)
    }


def turn(trainer: Any, dials: Dials) -> None:
    holders = _holders(trainer) | {key: it for key, (it, _) in enumerate(_counts(trainer))}
    for (key, name), value in dials.items():
        if name not in (holder := holders.get(key, {})):
            continue
        if is_plain(holder[name]):
            holder[name].data.fill_(value)
        else:
            holder[name] = value


def rewound(before: Dials, saved: Dials, loaded: Dials) -> Dials:
    """Those that went from `before` to `saved`, which a fork has scaled to `loaded`."""
    return {
        dial: it * (loaded[dial] / saved[dial]) if isinstance(it, float) and saved[dial] else it
        for dial, it in before.items()
        if dial in loaded and saved.get(dial, it) != it
    }


def without_optimizers(dials: Dials) -> Dials:
    return {dial: it for dial, it in dials.items() if not isinstance(dial[0], tuple)}


def _counts(trainer: Any) -> list[tuple[dict[str, Any], str]]:
    """The accumulation, and the two counts behind `global_step`."""
    loop = trainer.fit_loop.epoch_loop
    steps = (
        loop.automatic_optimization.optim_progress.optimizer.step,
        loop.manual_optimization.optim_step_progress,
    )
    totals = [(vars(each.total), "completed") for each in steps]
    return [(vars(trainer), "accumulate_grad_batches"), *totals]


def _holders(trainer: Any) -> dict[_Holder, dict[str, Any]]:
    groups: dict[_Holder, dict[str, Any]] = {
        (index, position): group
        for index, optimizer in enumerate(trainer.optimizers)
        for position, group in enumerate(optimizer.param_groups)
    }
    parts = trainer.lightning_module.named_modules()
    return groups | {path: saved_buffers(part) for path, part in parts}
