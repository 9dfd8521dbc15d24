"""Successive halving for the Transformers `Trainer`, on a model that is small enough for a CPU.

python transformers_tiny.py tiny.jsonl
"""

import sys

import torch
import transformers

import atune
from atune.integrations.transformers import Callback

EPOCHS = 4
CONFIG = transformers.BertConfig(
    vocab_size=12, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
)
# The task is to tell whether a text holds the word 7.
TEXTS = torch.randint(1, 12, (192, 6), generator=torch.Generator().manual_seed(0))
ROWS = [{"input_ids": text, "labels": int(7 in text)} for text in TEXTS]


def objective(trial):
    arguments = transformers.TrainingArguments(
        trial.folder,
        learning_rate=trial.suggest_float("rate", 1e-4, 1e-1, log=True),
        weight_decay=trial.suggest_float("decay", 0, 0.1),
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=64,
        eval_strategy="epoch",
        seed=trial.seed,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model_init=lambda: transformers.BertForSequenceClassification(CONFIG),
        args=arguments,
        train_dataset=ROWS[:128],
        eval_dataset=ROWS[128:],
        callbacks=[Callback(trial, "eval_loss")],
    )
    trainer.train()
    return trainer.evaluate()["eval_loss"]


def main(journal):
    scheduler = atune.schedulers.Asha(max_resource=EPOCHS, reduction_factor=2, promote=True)
    study = atune.create_study(storage=journal, sampler=atune.samplers.Auto(), scheduler=scheduler)
    study.optimize(objective, n_trials=6)
    print(study, study.best_trial.checkpoint.reference, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
