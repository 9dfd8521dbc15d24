"""Letting `load_best_model_at_end` choose as it did in the study, when a winner is trained again.

A study saves at every evaluation. By itself the trainer saves only every `save_steps`, and cannot
load a best model that came in between.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from atune.model.extras import import_extra
from atune.storage import files

transformers = import_extra("transformers")


class _EveryEvaluation(transformers.TrainerCallback):  # type: ignore[misc,name-defined]
    """Of the checkpoints that the user did not ask for, it keeps the best and the latest."""

    def __init__(self) -> None:
        self._extra: set[Path] = set()

    def on_evaluate(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        control.should_save = True

    def on_save(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        latest = Path(args.output_dir, f"checkpoint-{state.global_step}")
        for path in self._extra - {latest, Path(state.best_model_checkpoint or latest)}:
            self._extra.remove(path)
            files.remove_tree(path)
        if args.should_save and state.global_step % state.save_steps:
            self._extra.add(latest)


@contextmanager
def saving_each_best(trainer: Any) -> Iterator[None]:
    if trainer.args.load_best_model_at_end and trainer.args.save_strategy == "steps":
        trainer.add_callback(_EveryEvaluation)
    try:
        yield
    finally:
        trainer.remove_callback(_EveryEvaluation)
