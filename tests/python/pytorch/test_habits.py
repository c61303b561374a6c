"""Random programs of everyday habits give the same weights on Gradwire and in plain PyTorch."""

import contextlib
import copy
import os
import random

import pytest
import torch
from models import DIM, ROWS, batches
from torch import nn
from torch.optim import lr_scheduler

import gradwire as gw
import gradwire.torch as gwt

SEEDS = range(int(os.environ.get("GRADWIRE_HABIT_SEEDS", "60")))
# An eps this large keeps the rounding of a gradient near 0 from deciding the size of a step.
RULES = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "weight_decay": 0.01}),
    ("Adagrad", {"lr": 0.05, "eps": 1e-3}),
    ("Adam", {"lr": 0.01, "eps": 1e-3}),
    ("AdamW", {"lr": 0.01, "eps": 1e-3}),
]
SCHEDULES = [
    lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 3, 1)),
    lambda optimizer: lr_scheduler.StepLR(optimizer, 3, 0.7),
    lambda optimizer: lr_scheduler.OneCycleLR(
        optimizer, 0.05, total_steps=30, cycle_momentum="lr_decay" not in optimizer.defaults
    ),
]


class Net(nn.Module):
    """Two modules share its rows."""

    def __init__(self):
        super().__init__()
        self.single, self.bag = nn.Embedding(ROWS, DIM), nn.EmbeddingBag(ROWS, DIM)
        self.bag.weight = self.single.weight
        self.hidden, self.last = nn.Linear(2 * DIM, 8), nn.Linear(8, 1)

    def forward(self, ids):
        return self.last(self.hidden(self.embed(ids)).tanh())[:, 0]

    def embed(self, ids):
        return torch.cat([self.single(ids[:, 0]), self.bag(ids[:, 1:])], 1)

    def embeddings(self):
        return nn.ModuleList(x for x in self.children() if x not in (self.hidden, self.last))

    def dense(self):
        return [*self.hidden.parameters(), *self.last.parameters()]

    def weights(self):
        with torch.no_grad():
            rows = self.embed(torch.arange(ROWS).expand(4, ROWS).T)[:, :DIM]
            return torch.cat([each.flatten() for each in (rows, *self.dense())])


def as_modules(job, model, **options):
    table, start = job.sparse_table("rows", DIM, **options), model.bag.weight
    model.bag = gwt.EmbeddingBag(table)
    model.single = gwt.Embedding.from_pretrained(table, start, freeze=False)
    return table


def as_bag_collection(job, model, **options):
    table = as_modules(job, model, **options)
    del model.single
    model.bag = gwt.EmbeddingBagCollection({"one": table, "rest": table}, mode="mean")
    model.embed = lambda ids: model.bag({"one": ids[:, 0], "rest": ids[:, 1:]}).values()


def as_collection(job, model, **options):
    table = as_modules(job, model, **options)
    del model.single
    model.bag = gwt.EmbeddingCollection({"one": table, "rest": table})

    def embed(ids):
        rows = model.bag({"one": ids[:, 0], "rest": ids[:, 1:]})
        return torch.cat([rows["one"], rows["rest"].mean(1)], 1)

    model.embed = embed


def as_compiled(job, model, **options):
    as_bag_collection(job, model, **options)
    torch.compiler.reset()
    model.embed = torch.compile(model.embed, backend="aot_eager", fullgraph=True)


FORMS = {
    "modules": as_modules,
    "bag collection": as_bag_collection,
    "collection": as_collection,
    "sharded": gwt.shard,
    "compiled": as_compiled,
}


class Program:
    """One process's run of the program that `seed` stands for."""

    def __init__(self, seed, start, data, job=None, consistency=None, form=None):
        self.random = choose = random.Random(seed)
        self.model, self.job = copy.deepcopy(start), job
        self.rank, self.workers = (job.rank, job.num_workers) if job else (0, 1)
        name, settings = choose.choice(RULES)
        rule = getattr(gw, name)(**settings)
        if job:
            FORMS[form](job, self.model, optimizer=rule, consistency=consistency)
        own = [[each[self.rank :: self.workers] for each in batch] for batch in data]
        self.data = iter(
            gwt.prefetch(own, self.model, ahead=seed % 4 == 1) if job and seed % 2 else own
        )
        self.model.hidden.requires_grad_(choose.random() < 0.7)

        recipe = choose.choice(["rule", "on the wrapper", "on the wrapped", "plain"])
        if recipe == "plain" and self.workers > 1:
            recipe = "on the wrapped"  # It needs DDP, which test_launched.py has.
        self.ends_steps = choose.random() < 0.5 and recipe == "plain" and job
        schedule = choose.choice(SCHEDULES)
        plain = getattr(torch.optim, name)(self.model.parameters(), **settings)
        self.optimizer, self.scheduler = plain, None
        if not job or recipe in ("on the wrapped", "plain"):
            self.scheduler = schedule(plain)
        if job and recipe != "plain":
            given = rule if recipe == "rule" else plain
            self.optimizer = gwt.Optimizer(job, self.model, given, consistency=consistency)
        self.scheduler = self.scheduler or schedule(self.optimizer)
        self.scaler = torch.amp.GradScaler("cpu", enabled=choose.random() < 0.5)

    def run(self):
        for _ in range(12):
            for habit in self.random.choices(self.BETWEEN_STEPS, k=self.random.randrange(3)):
                habit(self)
            self.step()
        return self.model.weights()

    def loss(self):
        ids, targets = next(self.data)
        return self.scaler.scale(nn.functional.mse_loss(self.model(ids), targets))

    def zero_grad(self):
        owner = self.random.choice([self.optimizer, self.model])
        owner.zero_grad(set_to_none=self.random.random() < 0.7)

    def step(self):
        choose = self.random
        for _ in range(choose.choice([1, 1, 3])):
            (self.loss() + self.loss() if choose.random() < 0.2 else self.loss()).backward()
        overflows = choose.random() < 0.2 and self.scaler.is_enabled()
        victim = choose.choice([next(self.model.embeddings().parameters()), self.model.last.bias])
        if overflows and victim.requires_grad and self.rank == self.workers - 1:
            victim.grad.view(-1)[0] = torch.inf
        clips, limit, order = (
            choose.random() < 0.4,
            choose.choice([0.05, 50]),
            choose.choice([1, 2, "inf"]),
        )
        if clips:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), limit, order)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if choose.random() < 0.8:
            self.scheduler.step()
        if self.ends_steps:
            self.job.step()
        # A gradient that is kept is added to, and applied again.
        if choose.random() < 0.9 or overflows:
            self.zero_grad()

    def discard_a_batch(self):
        (1000 * self.loss()).backward()
        self.zero_grad()

    def fail_in_backward(self):
        late = torch.zeros((), requires_grad=True)
        early = late.clone()  # Autograd comes to it last.
        early.register_hook(lambda _: 1 / 0)
        with contextlib.suppress(ZeroDivisionError):
            (self.loss() + early).backward()
        self.model.zero_grad()

    def inspect_a_gradient(self):
        torch.autograd.grad(self.loss(), self.model.last.bias)

    def evaluate(self):
        with self.random.choice([torch.no_grad, torch.enable_grad])():
            self.model(next(self.data)[0])

    def freeze_or_thaw(self):
        layers = self.random.choice([self.model.embeddings(), self.model.hidden])
        layers.requires_grad_(not next(layers.parameters()).requires_grad)

    def clamp(self):
        for parameter in self.model.dense():
            parameter.data.clamp_(-0.3, 0.3)

    def shrink(self):
        with torch.no_grad():
            self.random.choice(self.model.dense()).mul_(0.9)

    def load_weights(self):
        state = self.model.state_dict()
        state["last.weight"] = torch.full((1, 8), self.random.uniform(-0.5, 0.5))
        self.model.load_state_dict(state)

    def change_a_setting(self):
        choose = self.random
        values = {
            "lr": choose.uniform(0, 0.03),
            "momentum": choose.choice([0, 0.5, 0.9]),
            "betas": (choose.uniform(0.5, 0.9), 0.99),
            "weight_decay": choose.choice([0, 0.1]),
        }
        name = choose.choice(list(values))
        for group in self.optimizer.param_groups:
            if name in self.optimizer.defaults:
                group[name] = values[name]

    BETWEEN_STEPS = (
        discard_a_batch,
        fail_in_backward,
        inspect_a_gradient,
        evaluate,
        freeze_or_thaw,
        clamp,
        shrink,
        load_weights,
        change_a_setting,
    )


JOBS = [(1, "async"), (1, "sync"), (2, "sync")]
# Compiling is slow, and is not for several threads at once.
CASES = [
    (seed, form, *job)
    for seed in SEEDS
    for form in FORMS
    for job in JOBS
    if form != "compiled" or (job == JOBS[0] and seed % 5 == 0)
]


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler")  # After a skipped step.
@pytest.mark.parametrize(("seed", "form", "workers", "consistency"), CASES)
def test_random_habits_match_plain_pytorch(seed, form, workers, consistency):
    torch.manual_seed(seed)
    start, data = Net(), list(batches(120))
    expected = Program(seed, start, data).run()
    assert (expected - start.weights()).abs().max() > 0.01
    with gw.LocalCluster(workers, partitions=4) as cluster:
        results = cluster.for_each_worker(
            lambda job: Program(seed, start, data, job, consistency, form).run()
        )
    for result in results:
        torch.testing.assert_close(result, expected, atol=1e-5, rtol=0)
