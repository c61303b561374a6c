"""The models and loops that the tests share."""

import copy

import pytest
import torch
from torch import nn

import gradwire as gw
import gradwire.torch as gwt

ROWS, DIM = 12, 4
FOUR = torch.tensor([4])


class Model(nn.Module):
    """It uses its embedding twice, and one layer never."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(ROWS, DIM)
        self.layers = nn.Sequential(nn.Linear(2 * DIM, 8), nn.Tanh(), nn.Linear(8, 1))
        self.unused = nn.Linear(2, 2)

    def forward(self, ids):
        both = self.embedding(ids[:, 0]), self.embedding(ids[:, 1:]).mean(1)
        return self.layers(torch.cat(both, 1))[:, 0]


class Normed(Model):
    """It also has buffers, and a parameter with no dimensions."""

    def __init__(self):
        super().__init__()
        self.layers.insert(1, nn.BatchNorm1d(8))
        self.scale = nn.Parameter(torch.rand(()))

    def forward(self, ids):
        return self.scale * super().forward(ids)


def batches(steps):
    """Each touches every row, since a row that is not pushed takes no step."""
    for _ in range(steps):
        ids = torch.randint(ROWS, (2 * ROWS, 4))
        ids[:, 0] = torch.randperm(2 * ROWS) % ROWS
        yield ids, torch.sin(ids.sum(1).float())


def train(model, optimizer, data, scheduler=None):
    for ids, targets in data:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(ids), targets).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


def distribute(job, plain, rule, consistency="async"):
    model = copy.deepcopy(plain)
    table = job.sparse_table("rows", DIM, optimizer=rule, consistency=consistency)
    model.embedding = gwt.Embedding.from_pretrained(table, plain.embedding.weight, freeze=False)
    return model


def weights(model):
    with torch.no_grad():
        dense = [*model.layers.parameters(), *model.unused.parameters()]
        return torch.cat(
            [each.reshape(-1) for each in [model.embedding(torch.arange(ROWS)), *dense]]
        )


def rates(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


def small_model(job, rule=None, consistency="async"):
    """Its output is row 4 plus a bias of 0, so the gradients of both are 1."""
    table = job.sparse_table("rows", 1, optimizer=rule or gw.SGD(lr=0.1), consistency=consistency)
    model = nn.Sequential(gwt.Embedding(table), nn.Linear(1, 1))
    model[1].load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    return model


def row(model):
    return pytest.approx(model[0].table.pull([4]).item())
