"""A sampler of your own: each trial is the best one so far, with some parameters drawn anew."""

import math
import sys
import tempfile
from dataclasses import dataclass

import atune
from atune.samplers import draw_at_random, joint_stream


@dataclass
class Climber:
    redraw: float = 0.4  # The fields of a dataclass go into the journal as its settings.

    def sample(self, request):
        params, columns = draw_at_random(request, request.space), request.view.columns
        if len(columns):
            best, _ = request.view.params(int(columns.numbers[columns.losses[:, 0].argmin()]))
            for name, distribution in request.space.items():
                keep = joint_stream(request, f"keep:{name}").unit() >= self.redraw
                if keep and name in best and distribution.contains(best[name]):
                    params[name] = best[name]
        return params


def objective(trial):
    return math.fsum(abs(trial.suggest_float(name, -5, 5) - 1) for name in "wxyz")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        journal = sys.argv[1] if len(sys.argv) > 1 else f"{folder}/custom_sampler.jsonl"
        study = atune.create_study("custom_sampler", journal, seed=42, sampler=Climber())
        study.optimize(objective, n_trials=100)
        print(atune.parity_block(study))
