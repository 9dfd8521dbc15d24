"""Two objectives and a constraint: Nsga2 looks for the trade-offs that fit in memory.

python examples/multiobjective.py [JOURNAL]
"""

import sys
import tempfile

import atune


def objective(trial):
    layers = trial.suggest_int("layers", 1, 6)
    width = trial.suggest_int("width", 64, 256, step=64)
    dropout = trial.suggest_float("dropout", 0.0, 0.5)
    size = layers * width
    trial.record_constraints([size - 768])  # Satisfied at 0 or below.
    return layers + size / 64, size / (size + 100) - abs(dropout - 0.2)


def main(journal):
    study = atune.create_study(
        "multiobjective",
        journal,
        seed=42,
        directions=["minimize", "maximize"],
        metric_names=["latency", "accuracy"],
        sampler=atune.samplers.Nsga2(population_size=12),
    )
    study.optimize(objective, n_trials=72)
    for latency, accuracy in sorted(trial.values for trial in study.pareto_front()):
        print(f"accuracy {accuracy:.3f} at latency {latency:g}")
    print(atune.parity_block(study))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/multiobjective.jsonl")
