"""A plain PyTorch loop that can be paused, forked and killed.

python torch_digits.py digits.jsonl                       one trial at a time
python torch_digits.py digits.jsonl --devices 0 1 2 3     one trial on each GPU
torchrun --nproc-per-node 2 torch_digits.py digits.jsonl  each trial on two ranks
"""

import argparse
import os

import torch
import torch.distributed as ranks
from sklearn.datasets import load_digits

import atune

EPOCHS = 9


def objective(trial):
    rate = trial.suggest_float("rate", 1e-4, 1e-1, log=True)
    dropout = trial.suggest_float("dropout", 0, 0.5)
    rank, size = (ranks.get_rank(), ranks.get_world_size()) if ranks.is_initialized() else (0, 1)
    # A trial that is given one GPU sees it as number 0.
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    images, labels = (torch.tensor(part, device=device) for part in load_digits(return_X_y=True))
    images = images.float() / 16

    torch.manual_seed(trial.seed)
    layers = torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Dropout(dropout)
    model = torch.nn.Sequential(*layers, torch.nn.Linear(32, 10)).to(device)
    optimizer, done = torch.optim.Adam(model.parameters()), 0
    if trial.checkpoint:
        done, saved = trial.checkpoint.step, torch.load(trial.checkpoint.reference, device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    optimizer.param_groups[0]["lr"] = rate  # After loading: a fork has another than its parent.
    shared = torch.nn.parallel.DistributedDataParallel(model) if size > 1 else model

    @torch.no_grad()
    def error():
        return (model.eval()(images[1200:]).argmax(1) != labels[1200:]).float().mean().item()

    for epoch in range(done + 1, EPOCHS + 1):
        torch.manual_seed(trial.seed + epoch)  # So that an epoch is the same after a resume.
        model.train()
        for batch in torch.randperm(1200)[rank::size].split(100 // size):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(shared(images[batch]), labels[batch]).backward()
            optimizer.step()
        path = trial.folder / f"{epoch}.pt"
        if rank == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, draft := path.with_suffix(".part"))
            draft.replace(path)  # A kill then leaves no half-written checkpoint.
        trial.report(error(), epoch, checkpoint=path)
        if trial.should_prune():
            raise atune.TrialPruned
    return error()


def main(journal, devices=None):
    scheduler = atune.schedulers.Asha(max_resource=EPOCHS, promote=True)
    study = atune.create_study(storage=journal, sampler=atune.samplers.Auto(), scheduler=scheduler)
    study.optimize(objective, n_trials=9, devices=devices)
    print(study, study.best_trial.checkpoint.reference, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("journal")
    parser.add_argument("--devices", nargs="+")
    if "RANK" in os.environ:
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        ranks.init_process_group()
    main(**vars(parser.parse_args()))
    if ranks.is_initialized():
        ranks.destroy_process_group()
