"""A wide-and-deep click model on LIBSVM files. Lines marked `# +` differ from plain PyTorch.

python click_model.py a9a a9a.t
gradwire run --workers 2 --servers 2 -- python click_model.py a9a a9a.t
torchrun --nproc-per-node 2 --no-python gradwire exec --colocate -- python click_model.py a9a a9a.t
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import gradwire as gw  # +
import gradwire.torch as gwt  # +


def read(path: Path) -> TensorDataset:
    """Feature ids and values, padded with values of 0, and labels."""
    rows = [line.split() for line in path.read_text().splitlines() if line.strip()]
    pairs = [[pair.split(":") for pair in row[1:]] for row in rows]
    ids = [torch.tensor([int(id) for id, _ in row], dtype=torch.long) for row in pairs]
    values = [torch.tensor([float(value) for _, value in row]) for row in pairs]
    labels = torch.tensor([float(float(row[0]) > 0) for row in rows])
    return TensorDataset(pad_sequence(ids, True), pad_sequence(values, True), labels)


class ClickModel(nn.Module):
    def __init__(self, table: gw.SparseTable) -> None:
        super().__init__()
        self.features = gwt.EmbeddingBag(table, mode="sum")  # + for nn.EmbeddingBag(rows, 9, ...)
        self.deep = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, ids: Tensor, values: Tensor) -> Tensor:
        summed = self.features(ids, per_sample_weights=values)
        scores: Tensor = summed[:, 0] + self.deep(summed[:, 1:])[:, 0]
        return scores


def auc(scores: Tensor, labels: Tensor) -> float:
    """The share of (click, other) pairs that are ranked rightly. A tie counts as half."""
    clicks, others = scores[labels == 1], scores[labels == 0].sort().values
    below = torch.searchsorted(others, clicks) + torch.searchsorted(others, clicks, right=True)
    return float(below.sum()) / (2 * len(clicks) * len(others))


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a click model on LIBSVM files.")
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    train, test = read(args.train), read(args.test)

    with gw.connect() as job:  # +
        adagrad, init = gw.Adagrad(lr=0.05), gw.Normal(std=0.01)  # +
        table = job.sparse_table("ids", 9, optimizer=adagrad, init=init, consistency="sync")  # +
        model = ClickModel(table)
        optimizer = gwt.Optimizer(job, model, adagrad, consistency="sync")  # + for optim.Adagrad
        share = DistributedSampler[int](train, job.num_workers, job.rank)  # +
        batches = DataLoader(train, batch_size=128, sampler=share, num_workers=2)

        for epoch in range(args.epochs):
            share.set_epoch(epoch)  # +
            for ids, values, labels in batches:
                optimizer.zero_grad()
                loss = nn.functional.binary_cross_entropy_with_logits(model(ids, values), labels)
                loss.backward()
                optimizer.step()

        if job.rank == 0:  # +
            ids, values, labels = test.tensors
            with torch.no_grad():
                print(f"auc {auc(model(ids, values), labels):.4f}")


if __name__ == "__main__":
    main()
