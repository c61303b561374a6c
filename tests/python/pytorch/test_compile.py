import gc
import weakref

import pytest
import torch
from models import FOUR, row, small_model
from torch import nn
from torch.testing import assert_close

import gradwire as gw
import gradwire.torch as gwt


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


class Everything(nn.Module):
    def __init__(self, job):
        super().__init__()
        rule, init = gw.Adagrad(lr=0.1, eps=1e-3), gw.Normal()
        tables = {f"{n}": job.sparse_table(f"{n}", 2, optimizer=rule, init=init) for n in range(26)}
        self.bags, self.rows = gwt.EmbeddingBagCollection(tables), gwt.EmbeddingCollection(tables)
        self.bag = gwt.EmbeddingBag(tables["0"], mode="sum", padding_idx=0)
        self.single = gwt.Embedding(tables["1"])
        self.factors, self.last = nn.Parameter(torch.rand(3)), nn.Linear(58, 1)

    def forward(self, ids):
        features = {f"{n}": ids + n for n in range(26)}
        weights = self.factors.repeat(len(ids))
        offsets = torch.arange(len(ids)) * 3
        parts = (
            self.bags(features).values(),
            self.rows(features)["7"].mean(1),
            self.bag(ids.flatten(), offsets, weights),
            self.single(ids[:, 0]).relu_(),
        )
        return self.last(torch.cat(parts, 1)).tanh()


def train(compiler):
    torch.manual_seed(0)
    with gw.local() as job:
        model = Everything(job)
        optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.01))
        compiled, outputs = compiler(model), []
        for size in (4, 4, 7, 5, 4):
            optimizer.zero_grad()
            for _ in range(2):
                outputs.append(compiled(torch.randint(9, (size, 3))))
                outputs[-1].square().mean().backward()
            optimizer.step()
        with torch.inference_mode():
            return [*outputs, compiled(torch.randint(9, (4, 3)))]


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_model_compiles_to_one_graph_and_trains_alike(backend):
    compiled = train(lambda model: torch.compile(model, backend=backend, fullgraph=True))
    assert_close(compiled, train(lambda model: model), atol=1e-4, rtol=0)


def test_every_look_up_of_one_table_in_a_graph_trains_it(job):
    table = job.sparse_table("items", 1, optimizer=gw.Sum())
    embedding, bags = gwt.Embedding(table), gwt.EmbeddingBagCollection({"a": table})

    def loss(a, b):
        # A compiler may take the two look-ups of `a`, and their gradients, for one.
        return (embedding(a) + embedding(a) - 5 * embedding(b) + 10 * bags({"a": b})["a"]).sum()

    torch.compile(loss, fullgraph=True)(FOUR, FOUR + 1).backward()
    job.step()
    assert table.pull([4, 5]).flatten().tolist() == [2, 5]


def test_one_graph_serves_many_modules(job):
    compiled = torch.compile(lambda module: module(FOUR), backend="eager", fullgraph=True)
    for n in range(12):
        table = job.sparse_table(f"{n}", 1, init=gw.Constant(n))
        assert compiled(gwt.Embedding(table, freeze=True)).item() == n


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_whole_step_may_be_compiled(job, wrapped):
    model = small_model(job)
    optimizer = torch.optim.SGD([{"params": each.parameters()} for each in model], lr=0.1)
    optimizer.param_groups[1]["lr"] = 0
    optimizer = gwt.Optimizer(job, model, optimizer) if wrapped else optimizer

    @torch.compile(backend="aot_eager")
    def step():
        loss = model(FOUR.to(next(model.parameters()).device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    model(FOUR).backward()  # The compiler meets a weight that has a gradient.
    for _ in range(3):
        step()
    assert (row(model), job.steps) == (-0.3, 3)


def test_a_graph_follows_changes_of_the_module(job):
    model = small_model(job, gw.SGD(lr=0.25))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    twin = gwt.Embedding(model[0].table)
    for change, expected in (
        (lambda: None, -0.25),
        (lambda: model[0].requires_grad_(False), -0.25),
        (lambda: setattr(model[0].weight, "requires_grad", True), -0.5),
        (lambda: setattr(model[0], "weight", twin.weight), -0.75),
        (model.double, -1),
    ):
        change()
        compiled(FOUR).backward()
        job.step()
        assert row(model) == expected


def test_a_graph_gives_rows_only_the_gradients_that_are_asked_for(job):
    model = small_model(job)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    torch.autograd.grad(compiled(FOUR), model[1].weight)
    compiled(FOUR).backward(inputs=[model[1].bias])
    assert model[0].weight.grad is None
    compiled(FOUR).backward(inputs=[model[0].weight])
    assert model[0].weight.grad.tolist() == [[1]]


def test_a_module_is_freed(job):
    model = small_model(job)
    model(FOUR).backward()
    job.step()
    weight = weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None
