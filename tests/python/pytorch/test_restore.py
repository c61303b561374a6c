import contextlib
import copy
import json

import pytest
import torch
from models import (
    FOUR,
    Model,
    batches,
    distribute,
    rates,
    row,
    small_model,
    train,
    weights,
)
from support import ROOT, wait_for
from torch import nn
from torch.optim import lr_scheduler
from torch.testing import assert_close

import gradwire as gw
import gradwire.torch as gwt


@pytest.mark.parametrize("restore_first", [False, True])
def test_a_restore_brings_the_parameters_back(tmp_path, restore_first):
    rule = gw.Adam(lr=0.01)
    with gw.local() as job:
        layer = nn.Linear(3, 1)
        optimizer = gwt.Optimizer(job, layer, rule)
        layer(torch.ones(3)).sum().backward()
        optimizer.step()
        job.save(tmp_path)
    with gw.local() as job:
        resumed = nn.Linear(3, 1)
        if restore_first:
            job.restore(tmp_path)
        optimizer = gwt.Optimizer(job, resumed, rule)
        if not restore_first:
            job.restore(tmp_path)
        assert_close(resumed.state_dict(), layer.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("consistency", ["async", "sync"])
@pytest.mark.parametrize("restore_first", [False, True])
@pytest.mark.parametrize(("opened", "in_use"), [(0.125, 0.03125), (0.0625, 0.0625)])
def test_the_rate_after_a_restore(tmp_path, consistency, restore_first, opened, in_use):
    plain, data = Model(), list(batches(10))

    def halve(optimizer):
        return torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)

    with gw.local() as job:
        model = distribute(job, plain, gw.SGD(lr=0.125), consistency)
        optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.125), consistency=consistency)
        train(model, optimizer, data[:6], halve(optimizer))  # The last halving is yet to be used.
        job.save(tmp_path)
    with gw.local() as job:
        model = distribute(job, plain, gw.SGD(lr=opened), consistency)
        if restore_first:
            job.restore(tmp_path)
        optimizer = gwt.Optimizer(job, model, gw.SGD(lr=opened), consistency=consistency)
        if not restore_first:
            job.restore(tmp_path)
        assert (job.steps, rates(optimizer)) == (6, [in_use] * 2)
        scheduler = halve(optimizer)
        assert scheduler.base_lrs == [opened] * 2
        train(model, optimizer, data[6:], scheduler)
        resumed = weights(model)

    for rate, part in ((0.125, data[:6]), (in_use, data[6:])):
        optimizer = torch.optim.SGD(plain.parameters(), lr=rate)
        train(plain, optimizer, part, halve(optimizer))
    assert_close(resumed, weights(plain), atol=1e-5, rtol=0)


def normed_model(job, extra=False):
    """It has a buffer, a frozen layer and an embedding."""
    table = job.sparse_table("rows", 2, optimizer=gw.SGD(lr=0.1), init=gw.Normal())
    layers = [gwt.Embedding(table), nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Linear(2, 1)]
    layers[1].requires_grad_(False)
    return nn.Sequential(*layers, *([nn.PReLU()] if extra else []))


def train_normed(model, optimizer):
    optimizer.zero_grad()
    model(torch.arange(8)).square().sum().backward()
    optimizer.step()


def save_normed(folder, wrap=lambda model: model, extra=False):
    with gw.local() as job:
        model = normed_model(job, extra)
        trainable = [each for each in model.parameters() if each.requires_grad]
        optimizer = gwt.Optimizer(job, wrap(model), torch.optim.SGD(trainable, lr=0.1))
        train_normed(model, optimizer)
        model[3].weight.data.clamp_(-0.01, 0.01)
        job.save(folder)
        return copy.deepcopy(model.state_dict())


def compiled(model):
    return torch.compile(model, backend="eager")


def partly_compiled(model):
    return nn.Sequential(*model[:3], compiled(model[3]), *model[4:])


def parallel(model):
    """DataParallel moves the model to a GPU if there is one."""
    return nn.DataParallel(model).cpu()


def restore_in(way, job, folder, model, **options):
    if way == "before the optimizer":
        job.restore(folder, **options)
    if way == "with no optimizer":
        gwt.restore(job, folder, model, **options)
    else:
        gwt.Optimizer(job, model, gw.SGD(lr=0.1))
    if way == "after the optimizer":
        job.restore(folder, **options)


WAYS = ["before the optimizer", "after the optimizer", "with no optimizer"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("saved_in", "restored_in"), [(compiled, parallel), (parallel, partly_compiled)]
)
def test_a_restore_brings_the_whole_model_through_any_wrapper(tmp_path, way, saved_in, restored_in):
    saved = save_normed(tmp_path, saved_in)
    with gw.local(servers=2, partitions=5) as job:
        model = normed_model(job)
        restore_in(way, job, tmp_path, restored_in(model))
        assert_close(model.state_dict(), saved, atol=0, rtol=0)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("saved_has_more", [False, True])
def test_names_that_differ_are_listed_unless_allowed(tmp_path, way, saved_has_more):
    saved = save_normed(tmp_path, extra=saved_has_more)
    listed = ("Unexpected in" if saved_has_more else "Missing from") + " it: '4.weight'. To"
    with gw.local() as job, pytest.raises(gw.FailedPreconditionError, match=listed):
        restore_in(way, job, tmp_path, normed_model(job, not saved_has_more))
    with gw.local() as job:
        model = normed_model(job, not saved_has_more)
        restore_in(way, job, tmp_path, model, strict=False)
        assert_close(model[2].running_mean, saved["2.running_mean"])
        assert_close(model[3].weight, saved["3.weight"])


@pytest.mark.parametrize("way", WAYS)
def test_a_table_of_another_name_or_a_layer_of_another_shape_is_refused(tmp_path, way):
    with gw.local() as job:
        gwt.Optimizer(
            job, nn.Sequential(small_model(job)[0], nn.Linear(2, 3, False)), gw.SGD(lr=0.1)
        )
        job.save(tmp_path)
    for name, shape, cause in (
        ("other", (2, 3), r"Missing.*'0.weight \(table other\)'"),
        ("rows", (3, 2), "shape"),
    ):
        with gw.local() as job:
            table = job.sparse_table(name, 1, optimizer=gw.SGD(lr=0.1))
            model = nn.Sequential(gwt.Embedding(table), nn.Linear(*shape, False))
            with pytest.raises(gw.FailedPreconditionError, match=cause):
                restore_in(way, job, tmp_path, model)


def test_an_edit_between_the_restore_and_the_optimizer_is_kept(tmp_path):
    save_normed(tmp_path)
    with gw.local() as job:
        model = normed_model(job)
        gwt.restore(job, tmp_path, model)
        nn.init.constant_(model[3].bias, 7)
        gwt.Optimizer(job, model, gw.SGD(lr=0.1)).step()
        assert model[3].bias.item() == 7


def test_a_loaded_model_is_fine_tuned_with_another_head_and_optimizer(tmp_path):
    with gw.local() as job:
        model = small_model(job).append(nn.Linear(1, 1))
        optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.1))
        model[:2](FOUR).backward()
        optimizer.step()
        lr_scheduler.ConstantLR(optimizer, 0)
        job.save(tmp_path)
    with gw.local() as job:
        model = small_model(job).append(nn.Linear(1, 1))
        gwt.restore(job, tmp_path, model)
        gwt.Optimizer(job, nn.Linear(3, 3), gw.SGD(), prefix="student.")
        model[2] = nn.Linear(1, 5)
        optimizer = gwt.Optimizer(job, model, torch.optim.Adagrad(model.parameters(), lr=0.5))
        (model[0](FOUR) + model[1].bias).backward()
        optimizer.step()
        assert (row(model), model[1].bias.item()) == (-0.2, pytest.approx(-0.6))


def test_a_restore_goes_to_no_later_model_or_optimizer_unasked(job, tmp_path):
    def bias_after_a_step(layer):
        optimizer = gwt.Optimizer(job, layer, gw.SGD(lr=1, momentum=0.5))
        layer.bias.grad = torch.ones(1)
        optimizer.step()
        job.save(tmp_path)
        job.restore(tmp_path)
        return layer.bias.item()

    first, second, third = layers = [nn.Linear(1, 1) for _ in range(3)]
    for layer in layers:
        nn.init.zeros_(layer.bias)
    assert (bias_after_a_step(first), bias_after_a_step(first)) == (-1, -2)
    assert bias_after_a_step(second) == -3.5
    for use in (lambda: small_model(job)(FOUR), lambda: gwt.restore(job, tmp_path, second)):
        use()
        with pytest.raises(gw.FailedPreconditionError, match="went to an earlier model"):
            bias_after_a_step(third)
    job.drop_table("bias")
    assert bias_after_a_step(third) == -1


def test_an_edit_is_in_the_save_of_synchronous_workers_once(tmp_path):
    def work(job):
        layer = nn.Linear(1, 1, bias=False)
        nn.init.ones_(layer.weight)
        optimizer = gwt.Optimizer(job, layer, gw.SGD(), consistency="sync")
        optimizer.step()
        layer.weight.data *= 3
        job.save(tmp_path)
        optimizer.step()
        return layer.weight.item()

    with gw.LocalCluster(workers=2) as cluster:
        assert cluster.for_each_worker(work) == [3, 3]
    with gw.local() as job:
        gwt.restore(job, tmp_path, layer := nn.Linear(1, 1, bias=False))
        assert layer.weight.item() == 3


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("sample", ["plain", "compiled"])
def test_a_checkpoint_of_the_first_release_restores(way, sample):
    """Its model had a bias of 0 and took one step with a gradient of 1, at a momentum of 0.5."""
    folder, rule = ROOT / "tests/compatibility/v1/samples/pytorch" / sample, gw.SGD(0.25, 0.5)
    with gw.local() as job:
        model = small_model(job, rule).append(nn.BatchNorm1d(1)).eval()
        model[2].requires_grad_(False)
        if way == "with no optimizer":
            gwt.restore(job, folder, model)
        if way == "before the optimizer":
            job.restore(folder)
        optimizer = gwt.Optimizer(job, model, rule)
        if way == "after the optimizer":
            job.restore(folder)
        assert (row(model), model[1].bias.item()) == (-0.25, -0.25)
        (0 * model(FOUR)).backward()
        optimizer.step()
        assert (row(model), model[1].bias.item()) == (-0.375, -0.375)


def test_a_state_dict_loads_only_where_the_tables_hold_its_rows(tmp_path):
    state = save_normed(tmp_path)
    dense = {name: value for name, value in state.items() if not name.startswith("0.")}
    with gw.local() as job:
        model = normed_model(job)
        for given in (state, dense):
            with pytest.raises(RuntimeError, match=r"job\.restore"):
                model.load_state_dict(given)
        assert len(model.load_state_dict(dense, strict=False).missing_keys) == 1
        job.restore(tmp_path)
        model.load_state_dict(dense)  # As 0.1.0 wrote it.
        model.load_state_dict(state)
        optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.1))
        train_normed(model, optimizer)
        model.load_state_dict(model.state_dict())
        average = {name: (value + state[name]) / 2 for name, value in model.state_dict().items()}
        for given in (state, average):
            with pytest.raises(RuntimeError, match=r"job\.restore"):
                model.load_state_dict(given)


def test_pretrained_rows_do_not_replace_restored_ones(job, tmp_path):
    table = job.sparse_table("rows", 1)
    table.set([0], [5])
    job.save(tmp_path)
    job.restore(tmp_path)
    assert gwt.Embedding.from_pretrained(table, [[1]])(torch.tensor(0)) == 5


def test_an_optimizers_state_dict_does_not_pass_for_its_moments():
    with gw.local() as job:
        optimizer = gwt.Optimizer(job, nn.Linear(1, 1), gw.Adam(lr=0.5))
        optimizer.step()
        state = optimizer.state_dict()
        optimizer.param_groups[0]["lr"] = 1
        optimizer.load_state_dict(state)
        assert rates(optimizer) == [0.5]
    with gw.local() as job, pytest.raises(gw.FailedPreconditionError, match=r"job\.restore"):
        gwt.Optimizer(job, nn.Linear(1, 1), gw.Adam(lr=0.5)).load_state_dict(state)


SCHEDULES = {
    "one cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9),
    "sequence": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer,
        [lr_scheduler.LinearLR(optimizer, 0.1), lr_scheduler.MultiStepLR(optimizer, [1, 3])],
        [2],
    ),
}


class Cursor:
    def __init__(self):
        self.place = 0

    def step(self):
        self.place += 1
        return self.place

    def state_dict(self):
        return vars(self)

    def load_state_dict(self, state):
        vars(self).update(state)


def run_until_stopped(folder, recipe, schedule, every, stop=None, restore_first=False):
    """The job is aborted at `stop`, and makes its last checkpoint by itself."""
    torch.manual_seed(0)
    job = gw.local(checkpoint_dir=folder)
    table = job.sparse_table("rows", 2, optimizer=gw.SGD(0.1), init=gw.Normal(), consistency="sync")
    model = nn.Sequential(gwt.Embedding(table), nn.BatchNorm1d(2), nn.Linear(2, 1))
    if restore_first:
        job.restore(folder)
    optimizer = plain = torch.optim.SGD(model.parameters(), lr=0.1)
    if recipe != "plain":
        optimizer = gwt.Optimizer(job, model, plain, consistency="sync")
    scheduler = SCHEDULES[schedule](plain if recipe == "on the wrapped" else optimizer)
    scaler, cursor = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=2), Cursor()
    job.track(scheduler=scheduler, scaler=scaler, cursor=cursor)
    if recipe == "plain":
        job.track(model=model, optimizer=optimizer)
    if not restore_first:
        with contextlib.suppress(gw.NotFoundError):
            job.restore(folder)

    def stops(place):
        return stop == (job.steps, place) and (job.abort("stop") or True)

    while job.steps < 8:
        optimizer.zero_grad()
        ids = torch.arange(6) * cursor.step() % 11
        scaler.scale(model(ids).sin().sum() * (torch.inf if cursor.place == 5 else 1)).backward()
        if stops("backward"):
            return None
        scaler.step(optimizer)
        if stops("step"):
            return None
        scaler.update()
        if stops("update"):
            return None
        if job.steps % every == 0:
            scheduler.step()
        if stops("schedule"):
            return None
    result = model.state_dict(), scaler.state_dict(), cursor.place, job.steps
    job.finish()
    return result


@pytest.mark.parametrize("recipe", ["on the wrapper", "on the wrapped", "plain"])
@pytest.mark.parametrize(
    ("schedule", "every"), [("one cycle", 1), ("sequence", 1), ("sequence", 3)]
)
def test_an_automatic_checkpoint_resumes_to_the_bit_from_anywhere(
    tmp_path, recipe, schedule, every
):
    undisturbed = run_until_stopped(tmp_path / "undisturbed", recipe, schedule, every)
    places = ("step", "update", "schedule", "backward")
    stops = [(step, place) for step in (1, 2, 5) for place in places]
    # Of a call that does not follow every step, nothing is known until it has come.
    stops = stops if every == 1 else [(2, "step"), (3, "schedule"), (3, "backward"), (4, "step")]
    for index, stop in enumerate(stops):
        folder = tmp_path / str(index)
        run_until_stopped(folder, recipe, schedule, every, stop)
        saved = wait_for(lambda f=folder: list(f.glob("*/manifest.json")), "the checkpoint")
        assert json.loads(saved[0].read_text())["step"] == stop[0]
        resumed = run_until_stopped(folder, recipe, schedule, every, restore_first=index % 3 == 0)
        assert_close(resumed, undisturbed, atol=0, rtol=0, msg=lambda text, s=stop: f"{s}: {text}")


def test_layers_that_are_tracked_load_into_an_evaluation(tmp_path):
    with gw.local() as job:
        saved = normed_model(job)
        optimizer = torch.optim.Adam(saved.parameters())
        job.track(model=compiled(saved), optimizer=optimizer)
        train_normed(saved, optimizer)
        job.save(tmp_path)
        state = saved.state_dict()
    with gw.local() as job:
        gwt.restore(job, tmp_path, model := normed_model(job))
        assert_close(model.state_dict(), state, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.bfloat16, torch.complex64])
def test_a_buffer_of_any_type_and_layout_comes_back(job, tmp_path, dtype):
    model = nn.Linear(1, 1)
    values = {"a": torch.randn(2, 3).T, "b": torch.tensor(3.0), "c": torch.empty(0, 2)}
    values = {name: value.to(dtype) for name, value in values.items()}
    for name, value in values.items():
        model.register_buffer(name, value.clone())
    gwt.Optimizer(job, model, gw.SGD())
    job.save(tmp_path)
    for buffer in model.buffers():
        buffer.zero_()
    job.restore(tmp_path)
    assert_close(dict(model.named_buffers()), values, atol=0, rtol=0)
