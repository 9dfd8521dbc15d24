"""Population-based training of a Lightning model. The callback saves, resumes and forks it.

python lightning_digits.py digits.jsonl
torchrun --nproc-per-node 2 lightning_digits.py digits.jsonl
"""

import os
import sys

import lightning
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset

import atune
from atune.integrations.lightning import Callback

EPOCHS = 6


class Net(lightning.LightningModule):
    def __init__(self, rate, dropout):
        super().__init__()
        self.save_hyperparameters()
        hidden = torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Dropout(dropout)
        self.layers = torch.nn.Sequential(*hidden, torch.nn.Linear(32, 10))

    def training_step(self, batch, index):
        return torch.nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.rate)


def objective(trial):
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = images.float() / 16
    torch.manual_seed(trial.seed)
    rate = trial.suggest_float("rate", 1e-4, 1e-1, log=True)
    model = Net(rate, trial.suggest_float("dropout", 0, 0.5))
    trainer = lightning.Trainer(
        max_epochs=EPOCHS,
        callbacks=[Callback(trial, "val_loss")],
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    training = DataLoader(TensorDataset(images[:1200], labels[:1200]), 200, shuffle=True)
    trainer.fit(model, training, DataLoader(TensorDataset(images[1200:], labels[1200:]), 600))
    return trainer.callback_metrics["val_loss"].item()


def main(journal):
    scheduler = atune.schedulers.Pbt(3, interval_steps=2, max_resource=EPOCHS)
    study = atune.create_study(storage=journal, sampler=atune.samplers.Auto(), scheduler=scheduler)
    study.optimize(objective, n_trials=5)
    print(study, Net.load_from_checkpoint(study.best_trial.checkpoint.reference), sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
