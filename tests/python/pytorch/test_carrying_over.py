"""A trained model goes into another job by a warm start, or into a file by an export."""

import json

import pytest
import torch
from models import DIM, ROWS, Normed, batches, train
from support import wait_for
from torch import nn
from torch.testing import assert_close

import gradwire as gw
import gradwire.torch as gwt

BUFFERS = [f"layers.1.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")]


def build(job, kind="servers", model=None, consistency="async", prefix=""):
    model = model or Normed()
    rule = gw.Adam(lr=0.05) if kind == "servers" else torch.optim.Adam(model.parameters(), lr=0.05)
    options = {"consistency": consistency, "prefix": prefix}
    gwt.shard(job, model, rule, **options)
    if kind == "tracked":
        job.track(model=model)
        return model, rule
    return model, gwt.Optimizer(job, model, rule, **options)


def state_of(model):
    state = {name: x.clone() for name, x in model.state_dict().items() if "embedding" not in name}
    return state | {"rows": torch.from_numpy(model.embedding.table.pull(range(ROWS)))}


def save_trained(job, folder, kind="servers"):
    model, optimizer = build(job, kind)
    train(model, optimizer, batches(3))
    job.save(folder)
    return model, optimizer


@pytest.mark.parametrize("consistency", ["async", "sync"])
@pytest.mark.parametrize("kind", ["servers", "PyTorch's rule"])
def test_training_goes_on_from_a_warm_start(job, tmp_path, kind, consistency):
    earlier = save_trained(job, tmp_path, kind)
    with gw.local() as later:
        model, optimizer = build(later, kind, consistency=consistency)
        data = list(batches(3))
        model.embedding.prefetch(data[0][0][:, 0])
        result = later.warm_start(tmp_path)
        assert (result.skipped, result.unused, result.values) == ({}, [], BUFFERS)
        assert result.with_state == list(result.loaded)
        assert_close(state_of(model), state_of(earlier[0]), atol=0, rtol=0)
        for each in (earlier, (model, optimizer)):
            train(*each, data)
        assert_close(state_of(model), state_of(earlier[0]), atol=0, rtol=0)
        assert later.steps == 3


@pytest.mark.parametrize("kind", ["servers", "tracked"])
def test_dense_layers_start_warm_wherever_they_are_kept(job, tmp_path, kind):
    earlier, _ = save_trained(job, tmp_path, kind)
    with gw.local() as later:
        model, optimizer = build(later, kind)
        later.warm_start(tmp_path)
        assert_close(state_of(model), state_of(earlier), atol=0, rtol=0)
        optimizer.step()
        later.restore(later.save(tmp_path / "later"))
        assert_close(state_of(model), state_of(earlier), atol=0, rtol=0)


@pytest.mark.parametrize("consistency", ["async", "sync"])
def test_a_tracked_models_layers_go_to_the_servers(job, tmp_path, consistency):
    earlier, _ = save_trained(job, tmp_path, "tracked")
    with gw.local() as later:
        _, optimizer = build(later, consistency=consistency)
        assert later.warm_start(tmp_path).skipped == {}
        optimizer.step()
        with gw.open_checkpoint(later.save(tmp_path / "later")) as reader:
            served = gwt.load(reader, Normed())
            assert_close(state_of(served), state_of(earlier), atol=0, rtol=0)


def test_layers_that_only_the_servers_had_are_reported(job, tmp_path):
    save_trained(job, tmp_path)
    with gw.local() as later:
        build(later, "tracked")
        result = later.warm_start(tmp_path)
        assert "layers.0.weight" in result.unused
        assert (sorted(result.skipped), result.values) == (sorted(result.unused), BUFFERS)


@pytest.mark.parametrize("name", ["model", "net"])
@pytest.mark.parametrize("tracks_first", [True, False])
def test_a_tracked_model_starts_warm_under_any_name_and_order(job, tmp_path, name, tracks_first):
    earlier, _ = save_trained(job, tmp_path, "tracked")
    with gw.local() as later:
        model = gwt.shard(later, Normed(), gw.Adam(lr=0.05))
        calls = [lambda: later.track(**{name: model}), lambda: later.warm_start(tmp_path)]
        for call in calls if tracks_first else reversed(calls):
            call()
        assert_close(state_of(model), state_of(earlier), atol=0, rtol=0)


class Scaled(nn.Sequential):
    scale = 1

    def __init__(self):
        super().__init__(nn.Linear(2, 2), nn.BatchNorm1d(2, affine=False))

    def get_extra_state(self):
        return self.scale

    def set_extra_state(self, state):
        self.scale = state


@pytest.mark.parametrize("prefix", ["", "new."])
def test_extra_state_and_layers_without_tables_start_warm(job, tmp_path, prefix):
    earlier, model = Scaled(), Scaled()
    gwt.Optimizer(job, earlier, gw.SGD(lr=1))
    earlier.scale = 5
    earlier(torch.randn(4, 2))
    job.save(tmp_path)
    with gw.local() as later:
        gwt.Optimizer(later, model, gw.SGD(lr=1), prefix=prefix)
        renamed = {prefix + name: name for name in ("0.weight", "0.bias")}
        later.warm_start(tmp_path, renamed if prefix else None)
        assert_close(model.state_dict(), earlier.state_dict(), atol=0, rtol=0)


def test_pretrained_rows_give_way_to_those_of_a_warm_start(job, tmp_path):
    job.sparse_table("t", 1).set([0], [[5]])
    job.save(tmp_path)
    with gw.local() as later:
        table = later.sparse_table("t", 1)
        later.warm_start(tmp_path)
        gwt.Embedding.from_pretrained(table, torch.ones(1, 1))
        assert table.pull([0]).item() == 5
        later.step()
        gwt.Embedding.from_pretrained(table, torch.ones(1, 1))
        assert table.pull([0]).item() == 1


@pytest.mark.parametrize("kind", ["servers", "tracked"])
def test_a_changed_layer_keeps_its_own_values(job, tmp_path, kind):
    earlier, _ = save_trained(job, tmp_path, kind)
    with gw.local() as later:
        model = Normed()
        model.unused = nn.Linear(4, 1)  # Its weight has as many floats as before.
        build(later, kind, model)
        own = {name: x for name, x in state_of(model).items() if name.startswith("unused.")}
        result = later.warm_start(tmp_path)
        assert own.keys().isdisjoint([*result.loaded, *result.values])
        assert_close(state_of(model), state_of(earlier) | own, atol=0, rtol=0)


@pytest.mark.parametrize("prefix", ["", "new/"])
def test_named_tables_bring_only_their_layers_buffers(job, tmp_path, prefix):
    earlier, _ = save_trained(job, tmp_path)
    with gw.local() as later:
        model, _ = build(later, prefix=prefix)
        expected = state_of(model) | {"rows": state_of(earlier)["rows"]}
        result = later.warm_start(tmp_path, {prefix + "embedding.weight": "embedding.weight"})
        assert {prefix + name for name in BUFFERS} <= result.skipped.keys()
        assert_close(state_of(model), expected, atol=0, rtol=0)
        names = ["layers.1.weight", "layers.1.bias"]
        result = later.warm_start(tmp_path, {prefix + name: name for name in names})
        assert result.values == [prefix + name for name in BUFFERS]
        expected |= {name: state_of(earlier)[name] for name in names + BUFFERS}
        assert_close(state_of(model), expected, atol=0, rtol=0)


def with_loose_buffers():
    """None of its buffers is in a module that has a parameter of its own."""
    linear = nn.utils.parametrizations.spectral_norm(nn.Linear(2, 2))
    model = nn.Sequential(linear, nn.BatchNorm1d(2, affine=False))
    model.register_buffer("prior", torch.randn(2))
    return model


@pytest.mark.parametrize("head", [False, True])
@pytest.mark.parametrize(("saved_in", "now_in"), [("", ""), ("", "body."), ("body.", "")])
def test_a_module_that_comes_with_all_its_tables_is_whole(job, tmp_path, saved_in, now_in, head):
    def placed(module, where):
        return nn.ModuleDict({"body": module}) if where else module

    earlier, model = with_loose_buffers(), with_loose_buffers()
    gwt.Optimizer(job, placed(earlier, saved_in), gw.SGD(lr=1))
    earlier(torch.randn(4, 2))
    job.save(tmp_path)
    with gw.local() as later:
        outer = placed(model, now_in)
        if head:
            outer.head = nn.Linear(2, 1)
        gwt.Optimizer(later, outer, gw.SGD(lr=1))
        names = {now_in + name: saved_in + name for name, _ in earlier.named_parameters()}
        skipped = later.warm_start(tmp_path, names).skipped
        assert skipped.keys() == ({"head.weight", "head.bias"} if head else set())
        own = {name: x for name, x in model.state_dict().items() if name not in skipped}
        assert_close(own, earlier.state_dict(), atol=0, rtol=0)


def test_swapped_towers_keep_their_own_buffers(job, tmp_path):
    earlier, model = (nn.ModuleList(with_loose_buffers() for _ in "ab") for _ in "ab")
    gwt.Optimizer(job, earlier, gw.SGD(lr=1))
    job.save(tmp_path)
    with gw.local() as later:
        gwt.Optimizer(later, model, gw.SGD(lr=1))
        names = [name for name, _ in earlier[0].named_parameters()]
        later.warm_start(tmp_path, {f"{i}.{x}": f"{1 - i}.{x}" for i in (0, 1) for x in names})
        for i in (0, 1):
            assert_close(model[i].state_dict(), earlier[1 - i].state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["servers", "tracked"])
def test_an_automatic_save_before_the_next_step_has_the_warm_values(job, tmp_path, kind):
    earlier, _ = save_trained(job, tmp_path / "earlier", kind)
    folder = tmp_path / "later"
    with gw.local(checkpoint_dir=folder, checkpoint_interval="20ms") as later:
        train(*build(later, kind), batches(1))
        later.warm_start(tmp_path / "earlier")
        later.sparse_table("mark", 1)
        with gw.open_checkpoint(folder, follow=True, wait=None) as reader:
            wait_for(lambda: "mark" in reader.tables(), "a save after the warm start")
            assert_close(state_of(gwt.load(reader, Normed())), state_of(earlier), atol=0, rtol=0)


@pytest.fixture
def imported(programs, tmp_path):
    def make(state):
        header, data = {}, b""
        for name, tensor in state.items():
            own = tensor.numpy().tobytes()
            span = [len(data), len(data) + len(own)]
            header[name] = {"dtype": "F32", "shape": [tensor.numel()], "data_offsets": span}
            data += own
        text = json.dumps(header).encode()
        (tmp_path / "flat").write_bytes(len(text).to_bytes(8, "little") + text + data)
        programs.succeeds("gradwire", "checkpoint", "import", "flat", "imported")
        return tmp_path / "imported"

    return make


def test_a_flattened_import_starts_a_matrix_warm(job, imported):
    earlier, model = nn.Linear(3, 2), nn.Linear(3, 2)
    gwt.Optimizer(job, model, gw.SGD(lr=1))
    assert job.warm_start(imported(earlier.state_dict())).skipped == {}
    assert_close(model.state_dict(), earlier.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("restores_first", [False, True])
def test_an_import_restores_only_with_its_buffers(imported, restores_first):
    def restored(state):
        with gw.local() as job:
            model = nn.BatchNorm1d(2)
            calls = [
                lambda: job.restore(imported(state)),
                lambda: gwt.Optimizer(job, model, gw.SGD(lr=1)),
            ]
            for call in calls if restores_first else reversed(calls):
                call()
            return {name: model.state_dict()[name] for name in state}

    state = {name: torch.rand(2) for name in ("weight", "bias", "running_mean")}
    with pytest.raises(gw.FailedPreconditionError, match=r"Missing from it: 'running_var'\."):
        restored(state)
    state["running_var"] = torch.rand(2)
    assert_close(restored(state), state, atol=0, rtol=0)


@pytest.mark.parametrize("kind", ["servers", "tracked"])
def test_every_worker_starts_warm(job, tmp_path, kind):
    earlier, _ = save_trained(job, tmp_path, kind)

    def work(worker):
        model, _ = build(worker, kind, consistency="sync")
        worker.warm_start(tmp_path)
        return state_of(model)

    with gw.LocalCluster(workers=2) as cluster:
        assert_close(cluster.for_each_worker(work), [state_of(earlier)] * 2, atol=0, rtol=0)


def test_an_optimizer_that_comes_after_the_warm_start_is_warned_of(job, tmp_path):
    save_trained(job, tmp_path)
    with gw.local() as later:
        model = gwt.shard(later, Normed(), gw.SGD())
        later.warm_start(tmp_path)
        with pytest.warns(UserWarning, match=r"after job\.warm_start"):
            gwt.Optimizer(later, model, gw.SGD())


def test_an_export_keeps_shapes_and_names_initializers(job, programs, tmp_path):
    model = Normed()
    model.unused = nn.Conv2d(2, 3, 1)
    gwt.shard(job, model, gw.SGD(), init=gw.Normal(std=0.5))
    gwt.Optimizer(job, model, gw.SGD())
    programs.succeeds("gradwire", "checkpoint", "export", job.save(tmp_path / "saved"), "out")
    content = (tmp_path / "out").read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    for name, parameter in model.named_parameters():
        shape = [ROWS, DIM] if name == "embedding.weight" else list(parameter.shape)
        assert header[f"{name}.values"]["shape"] == shape
    init = json.loads(header["__metadata__"]["embedding.weight.init"])
    assert (init["type"], init["std"]) == ("normal", 0.5)
