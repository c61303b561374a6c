"""Whole training loops against plain PyTorch, on the CPU and on a GPU if there is one."""

import copy

import pytest
import torch
from models import Normed, batches, train
from torch import nn
from torch.testing import assert_close

import gradwire as gw
import gradwire.torch as gwt

pytestmark = pytest.mark.parametrize("device", ["cpu"] + ["cuda"] * torch.cuda.is_available())


def data_on(device, steps):
    return [(ids.to(device), targets.to(device)) for ids, targets in batches(steps)]


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.05)


def sharded(job, model, consistency="async", **options):
    gwt.shard(job, model, gw.SGD(lr=0.05), consistency=consistency, **options)
    return gwt.Optimizer(job, model, sgd(model), consistency=consistency)


def assert_same(model, plain, ids, atol=1e-4):
    with torch.no_grad():
        assert_close(model.eval()(ids), plain.eval()(ids), atol=atol, rtol=0)


def accumulate_and_clip(model, optimizer, data):
    for ids, targets in data:
        optimizer.zero_grad()
        for half in (slice(0, None, 2), slice(1, None, 2)):
            nn.functional.mse_loss(model(ids[half]), targets[half]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()


def scale_and_overflow(model, optimizer, data):
    scaler = torch.amp.GradScaler(data[0][0].device.type)
    for step, (ids, targets) in enumerate(data):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(ids), targets)
        scaler.scale(loss * (1e38 if step == 3 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2**15


def prefetch(model, optimizer, data):
    ours = isinstance(optimizer, gwt.Optimizer)
    train(model, optimizer, gwt.prefetch(data, model) if ours else data)


def compile_and_train(model, optimizer, data):
    torch.compiler.reset()
    train(torch.compile(model, backend="aot_eager", fullgraph=True), optimizer, data)


@pytest.mark.parametrize("consistency", ["async", "sync"])
@pytest.mark.parametrize(
    "loop", [train, accumulate_and_clip, scale_and_overflow, prefetch, compile_and_train]
)
def test_a_loop_trains_as_in_plain_pytorch(job, device, loop, consistency):
    plain, data = Normed().to(device), data_on(device, 10)
    model = copy.deepcopy(plain)
    loop(plain, sgd(plain), data)
    loop(model, sharded(job, model, consistency), data)
    assert_same(model, plain, data[0][0])


def test_a_model_may_move_after_it_is_sharded(job, device):
    plain, data = Normed(), data_on(device, 10)
    model = copy.deepcopy(plain)
    optimizer = sharded(job, model)
    train(plain.to(device), sgd(plain), data)
    train(model.to(device), optimizer, data)
    assert_same(model, plain, data[0][0])


def test_autocast_over_half_storage_stays_near_plain_pytorch(job, device):
    plain, data = Normed().to(device), data_on(device, 10)
    model = copy.deepcopy(plain)
    for each, optimizer in ((plain, sgd(plain)), (model, sharded(job, model, storage="float16"))):
        for ids, targets in data:
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16):
                loss = nn.functional.mse_loss(each(ids), targets)
            loss.backward()
            optimizer.step()
    assert_same(model, plain, data[0][0], atol=0.02)


def test_a_checkpoint_resumes_and_serves(device, tmp_path):
    plain, data = Normed().to(device), data_on(device, 10)
    with gw.local() as job:
        model = copy.deepcopy(plain)
        train(model, sharded(job, model), data[:5])
        job.save(tmp_path)
    with gw.local(servers=2) as job:
        model = Normed().to(device)
        optimizer = sharded(job, model)
        job.restore(tmp_path)
        train(model, optimizer, data[5:])
        job.save(tmp_path)
    train(plain, sgd(plain), data)
    with gw.open_checkpoint(tmp_path) as reader:
        assert_same(gwt.load(reader, Normed().to(device)), plain, data[0][0])
