"""A PyTorch loop that goes on from its checkpoint, and survives the restart of a worker.

Usage: gradwire run --workers 2 --max-restarts 3 -- python resumable_model.py FOLDER [STEPS]
"""

import contextlib
import sys

import torch
from torch import nn

import gradwire as gw
import gradwire.torch as gwt


def batch_at(step: int, rank: int) -> torch.Tensor:
    """The data follows from the step, so a restarted worker needs no cursor."""
    random = torch.Generator().manual_seed(step * 1000 + rank)
    return torch.randint(100, (32,), generator=random)


def loss_of(model: nn.Module, ids: torch.Tensor) -> torch.Tensor:
    return nn.functional.mse_loss(model(ids).squeeze(1), (ids % 2).float())


def train(job: gw.Job, model: nn.Module, folder: str, steps: int) -> None:
    optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.5), consistency="sync")
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=150)
    job.track(warm_up=warm_up)
    with contextlib.suppress(gw.NotFoundError):
        job.restore(folder)

    while job.steps < steps:
        optimizer.zero_grad()
        loss_of(model, batch_at(job.steps, job.rank)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        warm_up.step()
        if job.steps % 100 == 0:
            job.save(folder)


def main() -> None:
    torch.manual_seed(0)
    with gw.connect() as job:
        rows = job.sparse_table("rows", 4, optimizer=gw.SGD(lr=0.5), consistency="sync")
        model = nn.Sequential(gwt.Embedding(rows), nn.Linear(4, 1))
        train(job, model, sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 1000)
        if job.rank == 0:
            with torch.no_grad():
                print(f"loss {loss_of(model, torch.arange(100)):.9f}")


if __name__ == "__main__":
    main()
