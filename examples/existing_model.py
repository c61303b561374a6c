"""An ordinary PyTorch model and loop, with the lines that move them onto Gradwire.

python existing_model.py
gradwire run --workers 2 --servers 2 -- python existing_model.py
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

import gradwire as gw
import gradwire.torch as gwt


def batches(rank: int) -> Iterator[tuple[Tensor, Tensor]]:
    random = torch.Generator().manual_seed(rank)
    for _ in range(300):
        ids = torch.randint(1000, (256, 5), generator=random)
        yield ids, (ids % 2).sum(1, keepdim=True).float()


torch.set_num_threads(1)
model = nn.Sequential(nn.EmbeddingBag(10**9, 16, mode="sum", device="meta"), nn.Linear(16, 1))

with gw.connect() as job:
    model = gwt.shard(job, model, gw.Adagrad(lr=0.1))  # Its embeddings move, and train by Adagrad.
    optimizer = gwt.Optimizer(job, model, torch.optim.Adam(model.parameters(), lr=0.01))
    for ids, targets in batches(job.rank):  # The loop stays as it was.
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(ids), targets)
        loss.backward()
        optimizer.step()
    if job.rank == 0:
        print(f"loss {loss.item():.4f}")
