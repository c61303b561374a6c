import copy
import pickle

import numpy as np
import pytest
import torch
from models import batches, train
from torch import nn
from torch.testing import assert_close

import gradwire as gw
import gradwire.torch as gwt


class Model(nn.Module):
    def __init__(self, device=None):
        super().__init__()
        self.towers = nn.ModuleList(nn.Embedding(12, 4, 3, device=device) for _ in range(2))
        self.bag = nn.EmbeddingBag(12, 4, mode="max", padding_idx=-1, device=device)
        self.bag.weight = self.towers[0].weight
        self.fixed = nn.Embedding(12, 4, device=device).requires_grad_(False)
        self.same = self.towers[1]
        self.hidden = [self.towers[1]]  # PyTorch does not know of this reference.
        self.towers[0].register_forward_hook(lambda module, ids, rows: 2 * rows)
        nn.init.normal_(self.towers[1].weight)  # So its padding's row is not zeros.
        self.last = nn.Linear(4, 1)

    def forward(self, ids):
        single = (*self.towers, self.same, *self.hidden, self.fixed)
        rows = sum(each(ids[:, n % 4]) for n, each in enumerate(single)) + self.bag(ids)
        return self.last(rows.tanh())[:, 0]


def sgd(model):
    groups = [{"params": model.towers.parameters(), "lr": 0.3}, {"params": model.last.parameters()}]
    return torch.optim.SGD(groups, lr=0.1)


RECIPES = {
    "a rule": lambda job, model: gwt.Optimizer(
        job, gwt.shard(job, model, gw.SGD(lr=0.3)), sgd(model)
    ),
    "an earlier optimizer": lambda job, model: gwt.Optimizer(
        optimizer=sgd(model), module=gwt.shard(job, model, gw.SGD(lr=0.3)), job=job
    ),
    "its own optimizer": lambda job, model: (own := sgd(model), gwt.shard(job, model, own))[0],
    "that, wrapped": lambda job, model: gwt.Optimizer(
        job, gwt.shard(job, model, own := sgd(model)), own
    ),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_sharded_model_trains_as_it_did(job, recipe, dtype):
    plain = Model().to(dtype)
    model = copy.deepcopy(plain)
    data = [(ids, targets.to(dtype)) for ids, targets in batches(20)]
    train(plain, sgd(plain), data)
    train(model, RECIPES[recipe](job, model), data)
    assert_close(model(data[0][0]), plain(data[0][0]), atol=1e-5, rtol=0)
    assert (type(model.same), type(model.bag)) == (gwt.Embedding, gwt.EmbeddingBag)
    assert model.bag.weight is model.towers[0].weight
    assert (model.bag.table.name, model.fixed.num_embeddings) == ("towers.0.weight", 12)


@pytest.mark.parametrize("evict_by", [None, "age", "frequency"])
def test_a_weight_that_does_not_fit_under_the_cap_is_refused(job, evict_by):
    with pytest.raises(gw.ResourceExhaustedError, match="max_bytes"):
        gwt.shard(job, nn.Embedding(20_000, 32), gw.SGD(), max_bytes=2**20, evict_by=evict_by)


def test_frozen_weights_do_not_expire(job):
    model = Model()
    before = model.fixed.weight.clone()
    gwt.shard(job, model, gw.SGD(), evict_idle_steps=1)
    for _ in range(3):
        job.step()
    assert not model.same.table.usage()[0].rows
    assert torch.equal(model.fixed(torch.arange(12)), before)
    with pytest.raises(gw.InvalidArgumentError, match="frozen weights would be lost"):
        gwt.Embedding.from_pretrained(job.sparse_table("t", 4, evict_idle_time=60), before)


@pytest.mark.parametrize("seed", [None, 7])
def test_a_weight_on_the_meta_device_is_drawn_by_the_servers(job, seed):
    model = gwt.shard(job, Model("meta"), gw.SGD(), seed=seed)
    first, second = (each(torch.arange(5000)).detach() for each in (model.same, model.fixed))
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=0.03)
    assert not first[3].any()
    assert not (first == second).any()
    assert sum(held.rows for held in model.fixed.table.usage()) == 0


@pytest.mark.parametrize(
    ("initialize", "mean", "std"),
    [
        (lambda weight: nn.init.normal_(weight, 2, 0.01), 2, 0.01),
        (lambda weight: nn.init.uniform_(weight, 0, 12**0.5), 3**0.5, 1),
        (nn.init.xavier_normal_, 0, 0.1),
        (lambda weight: nn.init.xavier_normal_(weight.data), 0, 0.1),
        (lambda weight: (weight.data.normal_(std=0.02), weight.data[5].zero_()), 0, 0.02),
        (lambda weight: (weight.data.uniform_(-1, 1), weight.data.__setitem__(5, 0)), 0, 3**-0.5),
        (nn.init.ones_, 1, 0),
        (nn.init.zeros_, 0, 0),
    ],
)
@pytest.mark.parametrize("then", [lambda model: model, copy.deepcopy, nn.Module.double])
def test_a_meta_weight_is_drawn_as_it_was_initialized(job, initialize, mean, std, then):
    model = nn.Embedding(196, 4, padding_idx=5, device="meta")
    initialize(model.weight)
    rows = gwt.shard(job, then(model), gw.SGD()).table.pull(range(6, 5000))
    assert (rows.mean(), rows.std()) == pytest.approx((mean, std), abs=0.03 * std)


@pytest.mark.parametrize(
    "initialize",
    [
        lambda model: model.weight.detach().mul_(0.1),
        lambda model: model.weight.data.mul_(0.1),
        lambda model: model.weight.data[:, 0].zero_(),
        lambda model: setattr(model.weight, "data", model.weight.data / 10),
        lambda model: setattr(model, "weight", nn.Parameter(model.weight.data / 10)),
        lambda model: nn.init.trunc_normal_(model.weight, std=0.02),
        lambda model: nn.init.orthogonal_(model.weight.data),
        lambda model: nn.init.sparse_(model.weight, 0.5),
    ],
)
def test_a_draw_that_the_servers_cannot_make_is_refused(job, initialize):
    model = nn.Embedding(3, 4, padding_idx=0, device="meta")
    initialize(model)
    with pytest.raises(gw.InvalidArgumentError, match="an init"):
        gwt.shard(job, model, gw.SGD())
    assert gwt.shard(job, model, gw.SGD(), init=gw.Constant(2)).table.pull([1]).sum() == 8


def test_a_meta_embedding_that_is_not_sharded_becomes_an_ordinary_one():
    model = nn.Embedding(3, 4, device="meta")
    assert pickle.loads(pickle.dumps(model)).weight.shape == nn.Parameter(model.weight.data).shape
    assert type(model.to_empty(device="cpu").weight) is nn.Parameter


@pytest.mark.parametrize("wrapped", [False, True])
def test_adagrads_rate_decays_for_rows_that_a_batch_lacks_too(job, wrapped):
    plain = nn.Embedding(40, 1)
    model = copy.deepcopy(plain)
    data = list(zip(torch.randint(40, (20, 3)), torch.randn(20, 3, 1), strict=True))
    theirs, ours = (torch.optim.Adagrad(x.parameters(), 0.1, lr_decay=0.2) for x in (plain, model))
    gwt.shard(job, model, ours)
    train(plain, theirs, data)
    train(model, gwt.Optimizer(job, model, ours) if wrapped else ours, data)
    assert_close(model(torch.arange(40)), plain.weight)


def test_a_script_still_exports_its_rows(job):
    plain = nn.Embedding(300_000, 16)
    model = gwt.shard(job, copy.deepcopy(plain), gw.SGD(lr=1))
    earlier = model.weight.detach().clone()
    for each in (plain, model):
        each(torch.tensor([3, 299_999])).sum().backward()
        torch.optim.SGD(each.parameters(), lr=1).step()
    for export in (lambda x: x.detach().cpu().numpy(), lambda x: np.asarray(x.data.half())):
        assert np.array_equal(export(model.weight), export(plain.weight))
    with pytest.raises(ValueError, match="read-only"):
        model.weight.data.numpy()[3] = 0
    with pytest.raises(gw.FailedPreconditionError, match="no values"):
        earlier.cpu().tolist()


def test_an_optimizer_may_be_made_of_the_parameters_from_before(job):
    plain = Model()
    model, data = copy.deepcopy(plain), list(batches(5))
    before = list(model.parameters())
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1), data)
    train(gwt.shard(job, model, gw.SGD(lr=0.1)), torch.optim.SGD(before, lr=0.1), data)
    assert_close(model(data[0][0]), plain(data[0][0]))


def test_an_optimizer_with_moments_from_before_is_refused(job):
    model = Model()
    train(model, used := torch.optim.Adagrad(model.parameters()), batches(1))
    with pytest.raises(gw.FailedPreconditionError, match="Make a new one"):
        train(gwt.shard(job, model, gw.Adagrad()), used, batches(1))


def test_a_restore_says_when_the_model_is_yet_to_be_sharded(job, tmp_path):
    RECIPES["a rule"](job, Model())
    job.save(tmp_path)
    with gw.local() as later, pytest.raises(gw.FailedPreconditionError, match="shard first"):
        gwt.restore(later, tmp_path, Model())


def test_whoever_still_holds_the_old_weight_gets_its_gradient_or_an_error(job):
    model, other = nn.Embedding(3, 1), nn.Embedding(3, 1)
    old = other.weight = model.weight
    gwt.shard(job, model, gw.SGD())
    (7 * model(torch.tensor(2))).backward()
    assert nn.utils.clip_grad_norm_([old], 1) == 7
    assert model.weight.grad.item() == pytest.approx(1)
    job.step()
    with pytest.raises(gw.FailedPreconditionError, match="still trains"):
        other(torch.tensor(2)).backward()
    with pytest.raises(gw.InvalidArgumentError, match="together"):
        gwt.shard(job, other, gw.SGD(), prefix="other.")
    with pytest.raises(RuntimeError, match=r"before gwt\.shard"):
        model.load_state_dict({"weight": torch.ones(3, 1)}, strict=False)


def test_a_plain_optimizer_is_tracked_after_a_restore_that_came_first(tmp_path):
    for resumes in (False, True):
        with gw.local() as job:
            if resumes:
                job.restore(tmp_path)
            model = Model()
            optimizer = torch.optim.Adagrad(model.parameters())
            job.track(model=gwt.shard(job, model, optimizer), optimizer=optimizer)
            train(model, optimizer, batches(2))
            job.save(tmp_path)
            assert job.steps == 2 + 2 * resumes


def test_all_workers_start_from_the_first_ones_weights():
    models = [nn.Embedding(300_000, 16) for _ in range(2)]
    expected = models[0].weight.detach().clone()
    with gw.LocalCluster(2) as cluster:
        for rows in cluster.for_each_worker(
            lambda job: gwt.shard(job, models[job.rank], gw.SGD())(torch.arange(300_000))
        ):
            assert torch.equal(rows, expected)


@pytest.mark.parametrize("device", [None, "meta"])
@pytest.mark.parametrize("restores_first", [False, True])
def test_a_restore_may_come_before_or_after(tmp_path, restores_first, device):
    data = list(batches(3))
    with gw.local() as job:
        model = Model()
        train(model, RECIPES["a rule"](job, model), data)
        job.save(tmp_path)
        expected = model(data[0][0])
    with gw.local(servers=2) as job:
        model = Model(device)
        actions = [lambda: RECIPES["a rule"](job, model), lambda: job.restore(tmp_path)]
        for action in actions[:: -1 if restores_first else 1]:
            action()
        assert torch.equal(model(data[0][0]), expected)


@pytest.mark.parametrize("recipe", ["a rule", "its own optimizer"])
@pytest.mark.parametrize("restores_first", [False, True])
@pytest.mark.parametrize("outputs", [1, 2])
def test_a_restore_loads_the_dense_layers_if_they_fit(tmp_path, recipe, restores_first, outputs):
    with gw.local() as job:
        trained = Model()
        train(trained, RECIPES[recipe](job, trained), batches(3))
        if recipe == "its own optimizer":
            job.track(net=trained)
        job.save(tmp_path)
    with gw.local() as job:
        model = Model()
        model.last = nn.Linear(4, outputs)
        expected = (trained if outputs == 1 else model).last.weight.detach().clone()
        rule = gw.SGD(lr=0.3) if recipe == "a rule" else sgd(model)
        actions = [lambda: gwt.shard(job, model, rule), lambda: job.restore(tmp_path)]
        for action in actions[:: -1 if restores_first else 1]:
            action()
        assert torch.equal(model.last.weight, expected)


def test_a_second_model_does_not_overwrite_the_first(job):
    first, second = nn.Embedding(2, 1), nn.Embedding(2, 1)
    expected = [each.weight.detach().numpy().copy() for each in (first, second)]
    gwt.shard(job, first, gw.SGD())
    with pytest.raises(gw.FailedPreconditionError, match="prefix"):
        gwt.shard(job, second, gw.SGD())
    gwt.shard(job, second, gw.SGD(), prefix="second.")
    assert np.array_equal([each.table.pull([0, 1]) for each in (first, second)], expected)
    assert gwt.shard(job, first, gw.SGD()) is first
    with pytest.raises(gw.FailedPreconditionError, match="already have the optimizer"):
        gwt.shard(job, first, gw.Adagrad())


class Scaled(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) / self.weight.norm()


def tied_to_a_head(device):
    model = nn.Sequential(nn.Embedding(3, 2, device=device), nn.Linear(2, 3))
    model[1].weight = model[0].weight
    return model


def with_a_hook(device):
    model = nn.Embedding(3, 2, device=device)
    model.weight.register_hook(torch.neg)
    return model


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (with_a_hook, "a hook"),
        (tied_to_a_head, "tied to a Linear"),
        (lambda device: Scaled(3, 2, device=device), "a Scaled"),
        (lambda device: nn.Embedding(3, 2, max_norm=1, device=device), "max_norm"),
        (lambda device: nn.EmbeddingBag(3, 2, scale_grad_by_freq=True, device=device), "by_freq"),
    ],
)
def test_a_weight_that_no_table_can_stand_for_stays(job, make, cause):
    model = make(None)
    weight = next(model.parameters())
    with pytest.warns(UserWarning, match=cause):
        assert next(gwt.shard(job, model, gw.SGD()).parameters()) is weight
    with pytest.raises(gw.InvalidArgumentError, match=cause):
        gwt.shard(job, make("meta"), gw.SGD())


def test_weights_that_share_only_their_memory_stay(job):
    model = nn.ModuleList([nn.Embedding(3, 2), nn.Embedding(3, 2)])
    model[0].weight.data = model[1].weight.data
    with pytest.warns(UserWarning, match="shares its memory"):
        assert {type(each) for each in gwt.shard(job, model, gw.SGD())} == {nn.Embedding}


def test_a_call_that_is_refused_leaves_the_model_as_it_was(job):
    model = Model()
    for optimizer, options in (
        (gw.SGD(), {"consistency": "strong"}),
        ("sgd", {}),
        (torch.optim.SGD(model.last.parameters()), {}),
        (torch.optim.RMSprop(model.parameters()), {}),
    ):
        with pytest.raises(gw.InvalidArgumentError):
            gwt.shard(job, model, optimizer, **options)
    assert type(model.same) is nn.Embedding
    assert type(gwt.shard(job, model, gw.SGD()).same) is gwt.Embedding
