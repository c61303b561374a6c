import copy
import io
import threading

import pytest
import torch
from models import (
    DIM,
    FOUR,
    ROWS,
    Model,
    batches,
    distribute,
    rates,
    row,
    small_model,
    train,
    weights,
)
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

import gradwire as gw
import gradwire.torch as gwt

OPTIMIZERS = {
    "SGD": {"lr": 0.05, "momentum": 0.9},
    "Adagrad": {"lr": 0.05},
    "Adam": {"lr": 0.01},
    "AdamW": {"lr": 0.01},
}


@pytest.mark.parametrize(("workers", "consistency"), [(1, "async"), (1, "sync"), (2, "sync")])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_training_matches_one_process(name, workers, consistency):
    plain, data, rule = Model(), list(batches(100)), getattr(gw, name)(**OPTIMIZERS[name])

    def work(job):
        model = distribute(job, plain, rule, consistency)
        with torch.no_grad():
            model.layers[0].weight += job.rank  # Worker 0's values count.
        share = [(ids[job.rank :: workers], goal[job.rank :: workers]) for ids, goal in data]
        train(model, gwt.Optimizer(job, model, rule, consistency=consistency), share)
        return weights(model)

    with gw.LocalCluster(workers, servers=2) as cluster:
        results = cluster.for_each_worker(work)
    start = weights(plain)
    train(plain, getattr(torch.optim, name)(plain.parameters(), **OPTIMIZERS[name]), data)
    assert (weights(plain) - start).abs().max() > 0.1
    print("largest difference:", (results[0] - weights(plain)).abs().max().item())
    for result in results:
        assert_close(result, weights(plain), atol=1e-5, rtol=0)


def test_a_wrapped_optimizer_keeps_its_groups_and_takes_a_scheduler(job):
    plain, data = Model(), list(batches(20))
    model = distribute(job, plain, gw.SGD(lr=0.1))

    def sgd(of, *more):
        last = {"params": of.layers[2].parameters(), "lr": 0.02, "weight_decay": 0.1}
        return torch.optim.SGD([{"params": [*of.layers[0].parameters(), *more]}, last], lr=0.1)

    wrapped = gwt.Optimizer(job, model, sgd(model))
    for each, optimizer in ((model, wrapped), (plain, sgd(plain, plain.embedding.weight))):
        train(each, optimizer, data, torch.optim.lr_scheduler.StepLR(optimizer, 5, 0.5))
    assert_close(weights(model), weights(plain), atol=1e-5, rtol=0)


def test_what_the_servers_cannot_do_is_refused(job):
    layer = nn.Linear(1, 1)
    with pytest.raises(gw.InvalidArgumentError, match="not RMSprop"):
        gwt.Optimizer(job, layer, torch.optim.RMSprop(layer.parameters()))
    with pytest.raises(gw.InvalidArgumentError, match="amsgrad"):
        gwt.Optimizer(job, layer, torch.optim.Adam(layer.parameters(), amsgrad=True))
    used = torch.optim.Adam(layer.parameters())
    layer(torch.ones(1)).backward()
    used.step()
    with pytest.raises(gw.InvalidArgumentError, match="moments"):
        gwt.Optimizer(job, layer, used)

    twins = nn.ParameterList([nn.Parameter(layer.bias.data) for _ in range(2)])
    with pytest.raises(gw.InvalidArgumentError, match="same memory"):
        gwt.Optimizer(job, twins, gw.SGD())

    wrapped = torch.optim.SGD(layer.parameters(), momentum=0.5)
    optimizer = gwt.Optimizer(job, layer, wrapped)
    with pytest.raises(gw.FailedPreconditionError, match="step that one"):
        wrapped.step()
    for setting, value in (("dampening", 0.5), ("maximize", True), ("momentum", -1)):
        before = dict(optimizer.param_groups[0])
        optimizer.param_groups[0][setting] = value
        with pytest.raises(gw.InvalidArgumentError, match=setting):
            optimizer.step()
        optimizer.param_groups[0].update(before)
    optimizer.step()


def test_views_of_one_buffer_train_only_if_they_do_not_overlap(job):
    whole = torch.zeros(4)
    with pytest.raises(gw.InvalidArgumentError, match="same memory"):
        gwt.Optimizer(job, nn.ParameterList([whole[:3], whole[2:]]), gw.SGD())
    halves = nn.ParameterList([whole[:2], whole[2:]])
    optimizer = gwt.Optimizer(job, halves, gw.SGD(lr=1))
    (halves[0] + 2 * halves[1]).sum().backward()
    optimizer.step()
    assert whole.tolist() == [-1, -1, -2, -2]


def test_a_decay_that_a_rowwise_table_lacks_is_refused(job):
    model = small_model(job, gw.RowwiseAdagrad())
    model(FOUR).backward()
    with pytest.raises(gw.InvalidArgumentError, match="no lr_decay"):
        torch.optim.Adagrad(model[0].parameters(), lr_decay=0.1).step()


def test_a_group_shows_the_rate_that_was_set_on_its_table(job):
    model = distribute(job, Model(), gw.SGD(lr=0.1))
    optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.2))
    model.embedding.table.set_learning_rate(0.05)
    assert rates(optimizer) == [0.2, 0.05]
    train(model, optimizer, batches(1))
    assert model.embedding.table.optimizer.lr == 0.05


def test_training_never_asks_for_a_rate(job, monkeypatch):
    model = distribute(job, Model(), gw.SGD(lr=0.1))
    optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.1))
    monkeypatch.delattr(gw.Table, "_ask_settings")
    train(model, optimizer, batches(3), torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5))


@pytest.mark.parametrize(
    ("meeting", "rows", "dense", "extra"),
    [
        ("align", "sync", "sync", 4),
        ("align", "async", "async", 4),
        # A save waits for a worker that is ahead, so that one must not wait in a pull.
        ("save", "sync", "async", 1),
        ("save_async", "sync", "async", 1),
    ],
)
def test_every_worker_has_the_same_model_after_uneven_data(tmp_path, meeting, rows, dense, extra):
    plain, data, rule = Model(), list(batches(8)), gw.SGD(lr=0.1)

    def work(job):
        model = distribute(job, plain, rule, rows)
        optimizer = gwt.Optimizer(job, model, rule, consistency=dense)
        train(model, optimizer, data[:3])
        model.embedding.prefetch(torch.arange(ROWS))
        job.barrier()
        train(model, optimizer, data[3 : 3 + extra * job.rank])
        job.align() if meeting == "align" else getattr(job, meeting)(tmp_path)
        assert job.steps == 3 + extra
        return weights(model)

    with gw.LocalCluster(workers=2) as cluster:
        assert_close(*cluster.for_each_worker(work), atol=0, rtol=0)


@pytest.mark.parametrize("way", ["plain", "on the wrapped", "on the wrapper"])
def test_a_table_with_its_own_rate_follows_a_schedule_in_proportion(job, way):
    model = small_model(job, gw.SGD(lr=0.4))
    optimizer = scheduled = torch.optim.Adam(model.parameters(), lr=1e-9)
    if way != "plain":
        optimizer = gwt.Optimizer(job, model, optimizer)
    schedule = lr_scheduler.ExponentialLR(optimizer if way == "on the wrapper" else scheduled, 0.5)
    for rate in (0.4, 0.2, 0.1):
        assert way == "plain" or rates(optimizer)[-1] == pytest.approx(rate)
        optimizer.zero_grad()
        model(FOUR).backward()
        optimizer.step()
        schedule.step()
    assert row(model) == -0.7


def test_groups_that_are_scaled_one_by_one_are_scaled_once(job):
    model = small_model(job)
    optimizer = gwt.Optimizer(job, model, torch.optim.SGD(model.parameters(), lr=0.1))
    for index in range(2):
        optimizer.param_groups[index]["lr"] *= 0.5
    model(FOUR).backward()
    optimizer.step()
    assert row(model) == -0.05


def test_a_rate_that_is_set_on_the_table_wins_over_a_plain_optimizer(job):
    model = small_model(job)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model[0].table.set_learning_rate(2)
    for _ in range(2):
        optimizer.zero_grad()
        model[0](FOUR).backward()
        optimizer.step()
    assert row(model) == -4


def test_one_cycle_passes_over_a_table_that_has_no_momentum(job):
    model = small_model(job, gw.Adagrad(lr=0.1))
    optimizer = gwt.Optimizer(job, model, gw.Adam())
    schedule = lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5)
    model(FOUR).backward()
    optimizer.step()
    assert row(model) == -0.1 / 25
    assert "betas" not in optimizer.param_groups[1]
    schedule.step()


def test_a_setting_that_a_table_lacks_is_refused(job):
    optimizer = gwt.Optimizer(job, small_model(job, gw.Adagrad()), gw.SGD())
    optimizer.param_groups[1]["momentum"] = 0.9
    with pytest.raises(gw.InvalidArgumentError, match="has no momentum"):
        optimizer.step()


@pytest.mark.parametrize("calls_job_step", [False, True])
def test_a_plain_optimizer_and_job_step_make_one_step(job, tmp_path, calls_job_step):
    model = small_model(job, consistency="sync")
    optimizer = torch.optim.SGD(model[0].parameters(), lr=0.1)
    for step in range(1, 4):
        optimizer.zero_grad()
        optimizer.step(lambda: model(FOUR).backward())
        if calls_job_step:
            job.step(str(step))
        assert (job.steps, row(model)) == (step, -0.1 * step)
        job.save(tmp_path)
        assert job.restore(tmp_path).state == (str(step).encode() if calls_job_step else b"")


@pytest.mark.parametrize("earlier_steps", [0, 2])
def test_an_idle_optimizer_does_not_keep_a_step_open(job, earlier_steps):
    other = nn.Linear(1, 1)
    idle = gwt.Optimizer(job, other, gw.SGD())
    for _ in range(earlier_steps):
        other(torch.ones(1)).backward()
        idle.step()
    model = small_model(job, consistency="sync")
    model(FOUR).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert job.steps == earlier_steps + 1


def test_a_batch_with_no_dense_gradient_is_still_one_step(job):
    model = small_model(job, consistency="sync")
    rows = torch.optim.SGD(model[0].parameters(), lr=0.1)
    dense = gwt.Optimizer(job, model[1], gw.SGD(), consistency="sync")
    for steps, part in enumerate((model, model[0], model[0], model), 1):
        model.zero_grad()
        part(FOUR).backward()
        rows.step()
        dense.step()
        assert job.steps == steps


@pytest.mark.parametrize("rows_first", [False, True])
@pytest.mark.parametrize("wrapped", ["never", "before", "after"])
def test_sparse_adam_beside_another_optimizer_is_exact(job, rows_first, wrapped):
    plain = Model()
    plain.embedding.sparse = True
    model = distribute(job, plain, gw.Adam(), "sync")
    data = [(ids[:2], targets[:2]) for ids, targets in batches(20)]  # Some rows in each.
    for each in (model, plain):
        dense = torch.optim.Adam(each.layers.parameters())
        if each is model and wrapped == "before":
            dense = gwt.Optimizer(job, model, dense)
        rows = torch.optim.SparseAdam(each.embedding.parameters(), lr=0.05, eps=1e-3)
        if each is model and wrapped == "after":
            dense = gwt.Optimizer(job, model, dense)
        for ids, targets in data:
            each.zero_grad()
            nn.functional.mse_loss(each(ids), targets).backward()
            for optimizer in (rows, dense) if rows_first else (dense, rows):
                optimizer.step()
    assert_close(weights(model), weights(plain), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["table", "dense table"])
def test_a_wrapped_sparse_adam_is_exact(job, kind):
    plain = nn.Embedding(ROWS, DIM, sparse=True)
    table = job.sparse_table("rows", DIM, optimizer=gw.Adam())
    model = copy.deepcopy(plain)
    if kind == "table":
        model = gwt.Embedding.from_pretrained(table, plain.weight, freeze=False)
    data = torch.randint(ROWS, (20, 3))
    for each in (model, plain):
        optimizer = torch.optim.SparseAdam(each.parameters(), lr=0.05)
        optimizer = gwt.Optimizer(job, each, optimizer) if each is model else optimizer
        for ids in data:
            optimizer.zero_grad()
            each(ids)[:, 1:].sin().sum().backward()
            optimizer.step()
    assert_close(model(torch.arange(ROWS)), plain.weight, atol=1e-5, rtol=0)


def clip(optimizer, *_):
    nn.utils.clip_grad_value_(optimizer.param_groups[0]["params"], 0.5)


class ClippingSGD(torch.optim.SGD):
    def step(self):
        clip(self)
        super().step()


@pytest.mark.parametrize("way", ["hook", "hook on the wrapped", "subclass"])
def test_an_optimizer_may_clip_inside_its_step(job, way):
    model = small_model(job)
    optimizer = (ClippingSGD if way == "subclass" else torch.optim.SGD)(model.parameters(), 0.1)
    if way != "subclass":
        optimizer.register_step_pre_hook(clip)
    if way == "hook on the wrapped":
        optimizer = gwt.Optimizer(job, model, optimizer)
    model(FOUR).backward()
    optimizer.step()
    assert (row(model), model[1].bias.item()) == (-0.05, pytest.approx(-0.05))


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("habit", ["clear", "roll back"])
def test_moments_cannot_be_reset_behind_the_servers(job, wrapped, habit):
    model = small_model(job, gw.Adam())
    optimizer = plain = torch.optim.Adam(model.parameters())
    if wrapped:
        optimizer = gwt.Optimizer(job, model, plain)
    states = []
    for _ in range(2):
        optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        model(FOUR).backward()
        optimizer.step()
        states.append(copy.deepcopy(plain.state_dict()))
    plain.state.clear() if habit == "clear" else plain.load_state_dict(states[0])
    with pytest.raises(gw.FailedPreconditionError, match="moments are on the servers"):
        optimizer.step()


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_later_optimizers_rate_reaches_the_rows(job, wrapped):
    model = small_model(job)
    for rate in (0.1, 0.01):
        optimizer = torch.optim.SGD(model.parameters(), lr=rate)
        optimizer = gwt.Optimizer(job, model, optimizer) if wrapped else optimizer
        optimizer.zero_grad()
        model[0](FOUR).backward()
        optimizer.step()
    assert row(model) == -0.11


def test_a_new_optimizer_is_not_misled_by_the_rates_of_the_last(job):
    model = small_model(job)
    for given in (torch.optim.SGD(model.parameters(), lr=0.001), gw.SGD(lr=0.1)):
        optimizer = gwt.Optimizer(job, model, given)
        assert rates(optimizer)[1] == pytest.approx(0.1)
        lr_scheduler.ConstantLR(optimizer, 0.5)
        model(FOUR).backward()
        optimizer.step()
    assert rates(gwt.Optimizer(job, model, torch.optim.SGD(model.parameters(), 0.1))) == [0.1, 0.1]


def test_a_fused_optimizer_is_unscaled_and_skipped(job):
    model, scaler = small_model(job), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=True)
    for factor in (float("inf"), 1):
        optimizer.zero_grad()
        scaler.scale(model(FOUR) + factor * model[1].bias).backward()
        scaler.step(optimizer)
        scaler.update()
        job.step()
    assert (row(model), job.steps) == (-0.1, 2)


def test_a_worker_that_alone_asks_for_the_norm_gets_the_joint_one():
    def work(job):
        model = small_model(job, consistency="sync")
        optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.1), consistency="sync")
        ((1 + 2 * job.rank) * model(FOUR)).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), float("inf")) if job.rank else None
        optimizer.step()
        return norm, row(model)

    with gw.LocalCluster(workers=2) as cluster:
        assert cluster.for_each_worker(work)[1] == (pytest.approx(2 * 2**0.5), -0.2)


def test_clipping_reads_no_gradient_of_another_threads_worker():
    class Watched(nn.Parameter):
        @property
        def grad(self):
            self.readers.add(threading.current_thread())
            return super().grad

    def work(job):
        layer = nn.Linear(1, 1)
        layer.bias = Watched(torch.zeros(1))
        layer.bias.readers = set()
        optimizer = gwt.Optimizer(job, layer, gw.SGD(), consistency="sync")
        layer(torch.ones(1)).backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 1)
        optimizer.step()
        return layer.bias.readers

    with gw.LocalCluster(2) as cluster:
        assert [len(each) for each in cluster.for_each_worker(work)] == [1, 1]


def test_clipping_does_not_wait_for_a_worker_that_has_run_out_of_data():
    def work(job):
        model = small_model(job, consistency="sync")
        optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.1), consistency="sync")
        for _ in range(job.rank):
            (100 * model(FOUR)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1, norm_type=float("inf"))
            optimizer.step()
        job.align()
        return row(model)

    with gw.LocalCluster(workers=2) as cluster:
        assert cluster.for_each_worker(work) == [-0.1, -0.1]


def test_an_edit_keeps_what_another_worker_has_trained_meanwhile():
    with gw.LocalCluster(workers=2) as cluster:
        layers = [nn.Linear(2, 1, bias=False) for _ in range(2)]
        nn.init.zeros_(layers[0].weight)
        first, second = cluster.for_each_worker(
            lambda job: gwt.Optimizer(job, layers[job.rank], gw.SGD(lr=1))
        )
        layers[1](torch.ones(2)).backward()
        second.step()
        layers[0].weight.data[0, 0] = 5
        first.step()
        assert layers[0].weight.tolist() == [[5, -1]]


def test_layers_that_join_the_optimizer_later_train(job):
    plain, data = Model(), list(batches(6))
    model = distribute(job, plain, gw.Adam(lr=0.01))
    for each in (model, plain):
        first = [*each.embedding.parameters(), *each.layers[2].parameters()]
        optimizer = torch.optim.Adam(first, lr=0.01)
        optimizer = gwt.Optimizer(job, each, optimizer) if each is model else optimizer
        train(each, optimizer, data[:2])
        each.zero_grad()
        optimizer.add_param_group({"params": each.layers[0].parameters(), "betas": (0.5, 0.9)})
        train(each, optimizer, data[2:4])
        each.layers.append(nn.PReLU())
        optimizer.add_param_group({"params": each.layers[3].parameters(), "lr": 0.1})
        train(each, optimizer, data[4:5])
        each.layers[3] = nn.PReLU(init=0.5)
        optimizer.add_param_group({"params": each.layers[3].parameters()})
        train(each, optimizer, data[5:])
    assert_close(weights(model), weights(plain), atol=1e-5, rtol=0)


def test_two_optimizers_may_share_out_one_module(job):
    plain, data = Model(), list(batches(5))
    model = copy.deepcopy(plain)
    for each in (model, plain):
        both = [
            torch.optim.Adam(each.layers.parameters()),
            torch.optim.SGD(each.embedding.parameters(), lr=0.5),
        ]
        both = [gwt.Optimizer(job, each, one) for one in both] if each is model else both
        for ids, targets in data:
            each.zero_grad()
            nn.functional.mse_loss(each(ids), targets).backward()
            for optimizer in both:
                optimizer.step()
    assert_close(weights(model), weights(plain), atol=1e-5, rtol=0)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_second_model_starts_from_its_own_weights(workers):
    def cell(job):
        model = small_model(job, gw.Adagrad(lr=0.1), "sync")
        optimizer = gwt.Optimizer(job, model, gw.Adagrad(lr=0.5), consistency="sync")
        assert model(FOUR).item() == 0
        model(FOUR).backward()
        optimizer.step()
        assert (row(model), model[1].bias.item()) == (-0.1, -0.5)
        job.barrier()
        return optimizer

    def work(job):
        first = cell(job)
        with pytest.raises(gw.FailedPreconditionError, match=r"drop_table\('rows'\)"):
            cell(job)
        with pytest.raises(gw.FailedPreconditionError, match="drop_table"):
            small_model(job, gw.Adagrad(lr=0.1), "sync")(FOUR)
        job.barrier()
        job.drop_table("rows")
        cell(job)
        with pytest.raises(gw.FailedPreconditionError, match="out of use"):
            first.step()

    with gw.LocalCluster(workers) as cluster:
        cluster.for_each_worker(work)


def test_a_new_optimizer_keeps_the_weights_and_starts_its_moments_anew(job):
    plain, data = Model(), list(batches(6))
    model = distribute(job, plain, gw.SGD(lr=0.1))
    for part, name in enumerate(("Adam", "Adam", "Adagrad")):
        rule = getattr(torch.optim, name)
        ours = gwt.Optimizer(job, model, rule(model.layers.parameters(), lr=0.01))
        train(model, ours, data[2 * part : 2 * part + 2])
        theirs = (
            rule(plain.layers.parameters(), lr=0.01),
            torch.optim.SGD([plain.embedding.weight], 0.1),
        )
        for ids, targets in data[2 * part : 2 * part + 2]:
            plain.zero_grad()
            nn.functional.mse_loss(plain(ids), targets).backward()
            for optimizer in theirs:
                optimizer.step()
    assert_close(weights(model), weights(plain), atol=1e-5, rtol=0)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_model_may_have_nothing_but_an_embedding(job, wrapped):
    model = small_model(job, gw.Adagrad(lr=0.1))[:1]
    given = torch.optim.Adagrad(model.parameters(), lr=0.1) if wrapped else gw.Adagrad()
    optimizer = gwt.Optimizer(job, model, given)
    for _ in range(2):
        optimizer.zero_grad()
        model(FOUR).backward()
        optimizer.step()
    assert row(model) == -0.1 - 0.1 / 2**0.5


def test_a_dense_model_can_be_copied_and_pickled(job):
    model = nn.Linear(2, 1)
    optimizer = gwt.Optimizer(job, model, gw.SGD(lr=1))
    before, file = copy.deepcopy(model), io.BytesIO()
    torch.save(model, file)
    model(torch.ones(2)).backward()
    optimizer.step()
    assert_close(before.weight - 1, model.weight)
    file.seek(0)
    assert_close(torch.load(file, weights_only=False).weight, before.weight)
