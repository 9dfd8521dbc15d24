"""Small trainings as users write them, with dropout, shuffled data and a rate that changes."""

import logging
import socket
from contextlib import contextmanager

import atune


def lightning_objective(
    *,
    schedule="step",
    patience=None,
    package="lightning",
    workers=0,
    also=(),
    fit=None,
    alter=id,
    ignore=(),
    **options,
):
    import importlib

    import torch
    from torch.utils.data import DataLoader, TensorDataset

    from atune.integrations.lightning import Callback

    pl = importlib.import_module("lightning.pytorch" if package == "lightning" else package)
    schedulers = torch.optim.lr_scheduler

    class Net(pl.LightningModule):
        def __init__(self, rate, decay):
            super().__init__()
            self.save_hyperparameters()
            layers = [torch.nn.Linear(4, 8), torch.nn.Dropout(0.2), torch.nn.Linear(8, 1)]
            self.layers = torch.nn.Sequential(*layers)

        def training_step(self, batch, index):
            return (self.layers(batch[0]) - batch[1]).square().mean()

        def validation_step(self, batch, index):
            self.log("val_loss", self.training_step(batch, index))

        def configure_optimizers(self):
            rate, decay = self.hparams.rate, self.hparams.decay
            weights = getattr(self, "first_to_learn", self).parameters()
            optimizer = torch.optim.AdamW(weights, rate, weight_decay=decay)
            if schedule.startswith("plateau"):
                scheduler = schedulers.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)
            else:
                scheduler = schedulers.StepLR(optimizer, 1, 0.5)
            config = {"scheduler": scheduler, "monitor": "val_loss"}
            if schedule == "plateau by steps":
                config |= {"interval": "step", "frequency": 2}
            if schedule == "linear":
                total = self.trainer.estimated_stepping_batches
                scheduler = schedulers.LambdaLR(optimizer, lambda step: 1 - step / total)
                config = {"scheduler": scheduler, "interval": "step"}
            return {"optimizer": optimizer, "lr_scheduler": config}

    def objective(trial):
        torch.manual_seed(0)
        data = TensorDataset(x := torch.randn(24, 4), x.sum(1, keepdim=True))
        torch.manual_seed(trial.seed)
        model = Net(trial.suggest_float("rate", 0.01, 0.1), trial.suggest_float("decay", 0, 0.1))
        alter(model)
        callbacks = [Callback(trial, "val_loss", ignore=ignore), *(make(trial) for make in also)]
        if patience:
            callbacks.append(pl.callbacks.EarlyStopping("val_loss", 10.0, patience))
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
        settings = {"max_epochs": 4, "enable_checkpointing": False} | quiet | options
        trainer = pl.Trainer(callbacks=callbacks, **settings)
        loader = DataLoader(data, 6, shuffle=True, num_workers=workers)
        (fit or pl.Trainer.fit)(trainer, model, loader, DataLoader(data, 12))
        if best := trainer.checkpoint_callback:
            return best.best_model_score.item()
        return trainer.callback_metrics["val_loss"].item()

    return objective


def fit_after_finding_a_rate(trainer, model, *loaders):
    from lightning.pytorch.tuner import Tuner

    Tuner(trainer).lr_find(model, *loaders, min_lr=1e-3, num_training=14, attr_name="rate")
    trainer.fit(model, *loaders)


def fit_with_a_seeded_sampler(trainer, model, train, valid):
    import torch
    from torch.utils.data import DataLoader, RandomSampler

    sampler = RandomSampler(train.dataset, generator=torch.Generator().manual_seed(1))
    trainer.fit(model, DataLoader(train.dataset, 6, sampler=sampler), valid)


def fit_with_a_batch_sampler(trainer, model, train, valid):
    from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

    batches = BatchSampler(DistributedSampler(train.dataset, 1, 0), 6, drop_last=False)
    trainer.fit(model, DataLoader(train.dataset, batch_sampler=batches), valid)


def fit_with_an_accumulation_schedule(trainer, model, *loaders):
    from lightning.pytorch.callbacks import GradientAccumulationScheduler

    trainer.callbacks.append(GradientAccumulationScheduler({1: 2}))
    trainer.fit(model, *loaders)


def fit_with_finetuning(trainer, model, *loaders):
    """From the second epoch on, the optimizer has a second group of weights."""
    from lightning.pytorch.callbacks import BackboneFinetuning

    model.backbone, model.first_to_learn = model.layers[0], model.layers[2]
    trainer.callbacks.insert(0, BackboneFinetuning(1))
    trainer.fit(model, *loaders)


def fit_with_weight_averaging(trainer, model, *loaders):
    from lightning.pytorch.callbacks import StochasticWeightAveraging

    trainer.callbacks.insert(0, StochasticWeightAveraging(0.001, 2, annealing_epochs=3))
    trainer.fit(model, *loaders)


def freezing_in(hook):
    """The hook of a Transformers callback that freezes after one epoch and thaws after two."""

    def make(trial):
        from transformers import TrainerCallback

        def flip(self, args, state, control, model, **more):
            if state.global_step in (4, 8):
                model.bert.requires_grad_(state.global_step == 8)

        return type("Freeze", (TrainerCallback,), {hook: flip})()

    return make


def drawing_in_hooks(model):
    import torch

    def shake():
        model.layers[2].bias.data += torch.randn(1)

    model.on_train_start = lambda: torch.randn(3)
    model.on_train_epoch_start = model.on_train_epoch_end = shake


def drawing_as_epochs_turn(trial):
    """A Transformers callback whose draws, and count of ends, show in the weights."""
    import torch
    from transformers import TrainerCallback

    class Shake(TrainerCallback):
        def on_epoch_begin(self, args, state, control, model, **more):
            torch.randn(3)

        def on_epoch_end(self, args, state, control, model, **more):
            model.classifier.bias.data += torch.randn(2) * (0.1 if model.training else 0.2)

    return Shake()


def thaw_after_the_first_epoch(model):
    def thaw():
        if model.current_epoch == 1:
            model.requires_grad_(True).train()

    model.on_train_start = lambda: model.layers[:2].requires_grad_(False).eval()
    model.on_train_epoch_start = thaw


def fit_with_noisy_validation(trainer, model, train, valid):
    """Each rank draws other noise."""
    import torch

    def collate(rows):
        x, y = torch.utils.data.default_collate(rows)
        return x + torch.randn_like(x), y

    model.on_fit_start = lambda: torch.manual_seed(trainer.global_rank)
    trainer.fit(model, train, torch.utils.data.DataLoader(valid.dataset, 6, collate_fn=collate))


def transformers_objective(
    output_dir,
    *,
    patience=None,
    also=(),
    stream=False,
    masked=False,
    language_model=False,
    alter=id,
    wrap=lambda model: model,
    equip=id,
    result=None,
    **options,
):
    import torch
    import transformers

    from atune.integrations.transformers import Callback

    class Stream(torch.utils.data.IterableDataset):
        def __init__(self, rows):
            self.rows = rows

        def __iter__(self):
            return iter(self.rows)

    def collate(rows):
        batch = transformers.default_data_collator(rows)
        return batch | {"input_ids": batch["input_ids"] * (torch.rand(len(rows), 5) < 0.8)}

    def objective(trial):
        transformers.set_seed(0)
        rows = [{"input_ids": row, "labels": row[0] % 2} for row in torch.randint(20, (24, 5))]
        transformers.set_seed(trial.seed)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = transformers.BertConfig(vocab_size=20, num_hidden_layers=1, **sizes)
        settings = {"num_train_epochs": 4, "eval_strategy": "epoch", "warmup_steps": 2}
        settings |= {"per_device_train_batch_size": 6} | options
        arguments = transformers.TrainingArguments(
            output_dir,
            learning_rate=trial.suggest_float("rate", 0.01, 0.1),
            weight_decay=trial.suggest_float("decay", 0, 0.1),
            seed=trial.seed,
            use_cpu=True,
            disable_tqdm=True,
            **settings,
        )
        callbacks = [Callback(trial, "eval_loss"), *(make(trial) for make in also)]
        if patience:
            callbacks.append(transformers.EarlyStoppingCallback(patience, 10.0))
        kind, collator = transformers.BertForSequenceClassification, collate if masked else None
        if language_model:
            kind, collator = transformers.BertForMaskedLM, masking_with_its_own_seed()
        alter(model := kind(config))
        trainer = transformers.Trainer(
            wrap(model),
            arguments,
            data_collator=collator,
            train_dataset=Stream(rows) if stream else rows,
            eval_dataset=rows,
            callbacks=callbacks,
        )
        equip(trainer)
        output = trainer.train()
        return result(output) if result else trainer.evaluate()["eval_loss"]

    return objective


def masking_with_its_own_seed():
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel({str(word): word for word in range(20)})
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", mask_token="1"
    )
    return transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5, seed=1)


class PauseEachStep:
    """Has a trial leave and come back after each report that is new."""

    pauses = True

    def judge(self, view, number):
        return atune.schedulers.Decision("pause", "always")

    def assign(self, view, vacancy):
        if view.pending:
            return atune.schedulers.Assignment("resume", "its turn", number=view.pending[0].number)
        return atune.schedulers.Assignment("start", "none waits") if vacancy.may_create else None

    def boundary(self, view, number):
        return None


@contextmanager
def starting_again(because):
    """Checks that trials train again from the start for that reason, or without one never do."""

    def note(record):
        if "cannot resume" in record.getMessage() and log.filters[-1] is note:
            lines.append(record.getMessage())
        return True

    lines, log = [], logging.getLogger("atune")
    log.addFilter(note)
    try:
        yield
    finally:
        log.removeFilter(note)
    assert (lines and all(because in it for it in lines)) if because else not lines, lines


def assert_a_pause_changes_nothing(objective, starts_again_because=None):
    calm, paused = atune.create_study(), atune.create_study(scheduler=PauseEachStep())
    with starting_again(starts_again_because):
        for study in (calm, paused):
            study.optimize(objective, 1)
    assert paused.best_trial.intermediates == calm.best_trial.intermediates
    assert paused.best_value == calm.best_value


def on_two_ranks():
    """Python's arguments before the script."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    return ["-m", "torch.distributed.run", "--nproc-per-node=2", *address]


def fork_of(parent, fork, steps=4):
    """Trial 2, which is forked halfway."""
    study = atune.create_study(scheduler=atune.schedulers.Pbt(2, steps // 2, max_resource=steps))
    study.optimize(lambda trial: (fork if trial.number == 2 else parent)(trial), 3)
    assert study.trials[2].parent is not None
    return study.trials[2]
