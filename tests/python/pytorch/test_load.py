"""Models over a reader's tables, and gwt.load."""

import copy
import gc
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import DIM, ROWS, Model, Normed, batches, distribute, train
from support import wait_for
from torch import nn
from torch.testing import assert_close

import gradwire as gw
import gradwire.torch as gwt

IDS = torch.arange(4 * ROWS).reshape(-1, 4) * 5 % ROWS
OFFSETS = torch.tensor([0, 2, 2])


def assert_same(first, second):
    assert_close(first, second, atol=0, rtol=0)


def output(model):
    with torch.no_grad():
        return model.eval()(IDS)


@pytest.fixture
def reader(job, tmp_path):
    for name in ("users", "items"):
        job.sparse_table(name, DIM, init=gw.Normal()).set(range(5), torch.randn(5, DIM))
    job.dense_table("bias", 2)
    with gw.open_checkpoint(job.save(tmp_path)) as opened:
        yield opened


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
def test_a_module_reads_a_readers_table(reader, mode, dtype):
    table = reader.table("users")
    rows = torch.from_numpy(table.pull(range(ROWS))).to(dtype)
    if mode is None:
        module, plain = gwt.Embedding(table), nn.Embedding.from_pretrained(rows)
    else:
        module = gwt.EmbeddingBag(table, mode=mode, padding_idx=5)
        plain = nn.EmbeddingBag.from_pretrained(rows, mode=mode, padding_idx=5)
    module.to(dtype).prefetch(IDS)
    assert_close(module(IDS), plain(IDS))
    assert not module(IDS).requires_grad
    assert (list(module.parameters()), module.state_dict(), module.freeze) == ([], {}, True)


def test_collections_read_a_readers_tables(job, reader):
    def over(table):
        tables = {"a": table("users"), "b": table("items"), "c": table("users")}
        bags = gwt.EmbeddingBagCollection(tables, freeze=True)
        rows = gwt.EmbeddingCollection(tables, freeze=True)
        pooled = bags(dict.fromkeys(tables, (IDS[1], OFFSETS)))
        return dict(pooled), dict(rows(dict.fromkeys(tables, IDS)))

    def of_job(name):
        return job.sparse_table(name, DIM, init=gw.Normal())

    assert_same(over(reader.table), over(of_job))
    with pytest.raises(gw.InvalidArgumentError, match="one job or reader"):
        gwt.EmbeddingCollection({"a": reader.table("users"), "b": of_job("items")}, freeze=True)


def test_a_readers_table_cannot_be_trained(job, reader):
    table = reader.table("users")
    with pytest.raises(gw.InvalidArgumentError, match="dense"):
        gwt.Embedding(reader.table("bias"))
    with pytest.raises(gw.FailedPreconditionError, match="warm_start"):
        gwt.Embedding.from_pretrained(table, torch.ones(2, DIM))
    with pytest.raises(gw.InvalidArgumentError, match=r"gwt\.load"):
        gwt.shard(reader, Model(), gw.SGD())
    with pytest.raises(gw.InvalidArgumentError, match="takes a reader"):
        gwt.load(job, Model())
    module = gwt.Embedding(table)
    module.freeze = False
    with pytest.raises(gw.FailedPreconditionError, match="warm_start"):
        module(IDS)


def test_a_job_trains_layers_on_top_of_a_readers_rows(job, reader, tmp_path):
    plain = Model()
    rows = torch.from_numpy(reader.table("users").pull(range(ROWS)))
    plain.embedding = nn.Embedding.from_pretrained(rows)
    model, data = copy.deepcopy(plain), list(batches(3))
    model.embedding = gwt.Embedding(reader.table("users"))
    optimizer = gwt.Optimizer(job, model.requires_grad_(), gw.SGD(lr=0.1))
    train(model, optimizer, gwt.prefetch(data, model))
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1), data)
    job.restore(job.save(tmp_path))
    assert_close(output(model), output(plain))


def trained(job, kind, make=Normed, prefix=""):
    """Returns a model and its optimizer after a few steps."""
    rule = gw.Adam(lr=0.05)
    if kind == "by hand":
        model = distribute(job, make(), rule)
    else:
        model = make() if kind == "dense" else gwt.shard(job, make(), rule, prefix=prefix)
    if kind == "tracked":
        optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
        job.track(model=model, optimizer=optimizer)
    else:
        optimizer = gwt.Optimizer(job, model, rule, prefix=prefix)
    train(model, optimizer, batches(3))
    return model, optimizer


@pytest.mark.parametrize("kind", ["by hand", "sharded", "tracked", "dense"])
def test_a_plain_model_loads_and_moves_with_its_reader(job, tmp_path, kind):
    model, optimizer = trained(job, kind)
    job.save(tmp_path)
    with gw.open_checkpoint(tmp_path) as reader:
        served = Normed()
        assert gwt.load(reader, served) is served
        assert isinstance(served.embedding, gwt.Embedding) == (kind != "dense")
        assert_same(output(served), output(model))
        train(model.train(), optimizer, batches(2))
        job.save(tmp_path, incremental=True)
        assert reader.refresh()
        assert_same(served.layers.state_dict(), model.layers.state_dict())
        assert_same(output(served), output(model))


@pytest.mark.parametrize("way", ["module", "meta", "inference mode", "compiled", "double"])
def test_the_ways_to_make_a_model_for_inference(job, tmp_path, way):
    model, _ = trained(job, "sharded")
    reader = gw.open_checkpoint(job.save(tmp_path), follow=True)
    with torch.inference_mode(way == "inference mode"):
        served = Normed().double() if way == "double" else Normed()
        if way == "module":
            served.embedding = gwt.Embedding(reader.table("embedding.weight"))
        elif way == "meta":
            served.embedding = nn.Embedding(10**12, DIM, device="meta")
        elif way == "compiled":
            served = torch.compile(served, backend="aot_eager")
        gwt.load(reader, served)
    assert_close(output(served).float(), output(model))


@pytest.mark.parametrize("follow", [True, False], ids=["follow", "refresh"])
def test_a_compiled_model_moves_with_its_reader(job, tmp_path, follow):
    model, optimizer = trained(job, "sharded")
    job.save(tmp_path)
    with gw.open_checkpoint(tmp_path, follow=follow) as reader:
        served = gwt.load(reader, Normed())
        served = torch.compile(served, backend="aot_eager", fullgraph=not follow)
        assert_close(output(served), output(model))
        train(model.train(), optimizer, batches(1))
        later = job.save(tmp_path)
        assert follow or reader.refresh()
        wait_for(lambda: reader.checkpoint == later, "the reader to follow")
        assert_close(output(served), output(model))


def test_a_model_with_no_tables_outlives_its_reader(job, tmp_path):
    model, _ = trained(job, "dense")
    with gw.open_checkpoint(job.save(tmp_path)) as reader:
        served = gwt.load(reader, Normed())
    assert_same(output(pickle.loads(pickle.dumps(served))), output(model))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.bags = nn.Embedding(ROWS, DIM), nn.EmbeddingBag(ROWS, DIM)
        self.bags.weight = self.rows.weight
        self.first, self.second = nn.Linear(DIM, DIM), nn.Linear(DIM, DIM)
        self.second.weight = self.first.weight

    def forward(self, ids):
        return (self.first(self.rows(ids[:, 0])) * self.second(self.bags(ids))).sum(1)


@pytest.mark.parametrize("kind", ["sharded", "tracked"])
def test_tied_weights_load(job, tmp_path, kind):
    model, _ = trained(job, kind, Tied)
    served = gwt.load(gw.open_checkpoint(job.save(tmp_path)), Tied())
    assert_same(output(served), output(model))
    assert served.second.weight is served.first.weight
    assert served.bags.weight.tolist() == model.rows.weight.tolist()


def test_a_prefix_chooses_the_model(job, tmp_path):
    models = {prefix: trained(job, "sharded", prefix=prefix)[0] for prefix in ("a/", "b/")}
    reader = gw.open_checkpoint(job.save(tmp_path))
    for prefix, model in models.items():
        assert_same(output(gwt.load(reader, Normed(), prefix=prefix)), output(model))
    with pytest.raises(gw.FailedPreconditionError, match="does not fit"):
        gwt.load(reader, Normed())


def test_a_model_that_does_not_fit_is_refused(job, tmp_path):
    model, _ = trained(job, "sharded")
    reader = gw.open_checkpoint(job.save(tmp_path))
    for name, module, error in [
        ("embedding", nn.Embedding(ROWS, DIM + 1), "rows of 5 floats"),
        ("embedding", nn.Embedding(ROWS, DIM, max_norm=1), "max_norm"),
        ("embedding", model.embedding, "warm_start"),
        ("unused", nn.Linear(2, 3), r"unused\.weight"),
        ("unused", nn.Linear(2, 2, device="meta"), "meta device"),
        ("unused", None, r"unused\.bias"),
        ("extra", nn.Linear(1, 1), r"extra\.weight"),
    ]:
        served = Normed()
        setattr(served, name, module)
        with pytest.raises(gw.Error, match=error):
            gwt.load(reader, served)
    assert_same(output(gwt.load(reader, served, strict=False)), output(model))


def test_embeddings_load_with_no_record_of_the_model(job, tmp_path):
    model = gwt.shard(job, Normed(), gw.SGD())
    reader = gw.open_checkpoint(job.save(tmp_path))
    with pytest.raises(gw.FailedPreconditionError, match=r"layers\.0\.weight"):
        gwt.load(reader, Normed())
    served = gwt.load(reader, Normed(), strict=False)
    assert_same(served.embedding(IDS), model.embedding(IDS))


def test_a_model_takes_another_reader_and_lets_go_of_the_first(job, tmp_path):
    model, optimizer = trained(job, "sharded")
    job.save(tmp_path / "first")
    first = gw.open_checkpoint(tmp_path / "first", follow=True)
    served, kept = gwt.load(first, Normed()), job.save(tmp_path / "second")
    expected = output(model)
    gwt.load(gw.open_checkpoint(kept), served)
    train(model.train(), optimizer, batches(1))
    job.save(tmp_path / "first")
    first.refresh()
    assert_same(output(served), expected)
    references = [weakref.ref(first), weakref.ref(served.embedding.table.reader)]
    del first
    gc.collect()
    assert [each() is None for each in references] == [True, False]
    del served
    gc.collect()
    assert references[1]() is None


@pytest.mark.parametrize("follow", [True, False], ids=["follow", "refresh"])
@pytest.mark.parametrize("kind", ["sharded", "tracked"])
def test_one_call_sees_one_checkpoint(job, tmp_path, kind, follow):
    model, optimizer = trained(job, kind)
    expected, seen, done = [output(model).tolist()], [], threading.Event()
    job.save(tmp_path)

    def serve():
        while not done.is_set():
            seen.append(output(served).tolist())

    with gw.open_checkpoint(tmp_path, follow=follow) as reader, ThreadPoolExecutor() as pool:
        served = gwt.load(reader, Normed())
        servers = [pool.submit(serve) for _ in range(2)]
        try:
            for _ in range(6):
                train(model.train(), optimizer, batches(1))
                expected.append(output(model).tolist())
                job.save(tmp_path, incremental=True)
                assert follow or reader.refresh()
                wait_for(
                    lambda: expected[-1] in seen[-2:] or any(each.done() for each in servers),
                    "the model to move",
                )
        finally:
            done.set()
        for each in servers:
            each.result()
    assert sum(each not in expected for each in seen) == 0


def test_a_call_that_fails_does_not_hold_the_reader_back(job, tmp_path):
    trained(job, "sharded")
    job.save(tmp_path)
    with gw.open_checkpoint(tmp_path, follow=True) as reader:
        served = gwt.load(reader, Normed())
        with pytest.raises(IndexError):
            served(IDS[0])
        later = job.save(tmp_path)
        wait_for(lambda: reader.checkpoint == later, "the reader to follow")


@pytest.mark.parametrize("kind", ["by hand", "tracked"])
def test_a_model_loads_from_a_running_job(programs, script, tmp_path, kind):
    command = script(f"""
        sys.path[:0] = {sys.path}
        import torch
        from test_load import output, trained

        with gw.connect() as job:
            model, optimizer = trained(job, {kind!r})
            torch.save(output(model), "expected")
            print("trained")
            signal.pause()
    """)
    process = programs.start("gradwire", "run", "--job-dir", "job", "--servers", 2, "--", *command)
    wait_for(lambda: process.stdout or process.returncode is not None, "training")
    with gw.attach(job_dir=tmp_path / "job") as reader:
        assert_same(output(gwt.load(reader, Normed())), torch.load(tmp_path / "expected"))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_torchrecs_collections_load(job, tmp_path, device):
    torchrec = pytest.importorskip("torchrec")

    def make(device):
        def tables(kind):
            return [
                kind(name=name, num_embeddings=ROWS, embedding_dim=DIM, feature_names=[name])
                for name in "ab"
            ]

        return nn.ModuleList(
            [
                torchrec.EmbeddingBagCollection(tables(torchrec.EmbeddingBagConfig), device=device),
                torchrec.EmbeddingCollection(tables(torchrec.EmbeddingConfig), device=device),
            ]
        )

    def results(model):
        batch = torchrec.KeyedJaggedTensor(["a", "b"], IDS[1], lengths=torch.tensor([1, 2, 0, 1]))
        return model[0](batch).values(), model[1](batch)["b"].values()

    model = gwt.shard(job, make(torch.device("cpu")), gw.SGD())
    job.save(tmp_path)
    reader = gw.open_checkpoint(tmp_path)
    served = gwt.load(reader, make(torch.device(device)))
    assert_same(results(served), results(model))
    model[0].embedding_bags["a"].table.set(IDS[1], torch.ones(4, DIM))
    job.save(tmp_path)
    assert reader.refresh()
    assert_same(results(served), results(model))


def new_towers():
    return nn.ModuleDict({"user": Normed(), "item": Normed()})


@pytest.fixture
def towers(job, tmp_path):
    """The trained user tower, and a function that trains it further and saves."""
    model = gwt.shard(job, new_towers(), gw.SGD(lr=0.1))
    optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.1))

    def save():
        train(model["user"].train(), optimizer, batches(2))
        job.save(tmp_path)

    save()
    return model["user"], save


@pytest.mark.parametrize("follow", [False, True])
def test_a_part_of_a_model_moves_whole_and_unasked(towers, tmp_path, follow):
    trained, save = towers
    with gw.open_checkpoint(tmp_path, follow=follow) as reader:
        tower = gwt.load(reader, new_towers())["user"]
        gc.collect()
        save()
        if not follow:
            reader.refresh()
        own, wanted = tower.layers[0].weight, trained.layers[0].weight
        wait_for(lambda: torch.equal(own, wanted), "the dense layers to move")
        assert_same(output(tower), output(trained))


def test_an_interrupted_call_leaves_the_reader_free_to_move(towers, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    trained, save = towers
    with gw.open_checkpoint(tmp_path) as reader:
        tower = gwt.load(reader, new_towers())["user"]
        with tower.layers.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
            output(tower)
        save()
        assert reader.refresh()
        assert_same(output(tower), output(trained))


def test_a_loaded_model_is_not_trained_unless_it_is_frozen(towers, tmp_path):
    with gw.open_checkpoint(tmp_path) as reader, gw.local() as later:
        model = nn.ModuleList([gwt.load(reader, new_towers()), nn.Linear(1, 1)])
        for begin in (gwt.shard, gwt.Optimizer):
            with pytest.raises(gw.FailedPreconditionError, match="warm_start"):
                begin(later, model, gw.SGD(lr=0.1))
        model[0].requires_grad_(False)
        gwt.Optimizer(later, model, gw.SGD(lr=0.1))


def test_an_export_is_said_to_lack_the_buffers(towers, tmp_path, programs):
    assert "tables only" in programs.succeeds("gradwire", "checkpoint", "export", ".", "file")
    programs.succeeds("gradwire", "checkpoint", "import", "file", "imported")
    with pytest.raises(gw.FailedPreconditionError, match="running_mean"):
        gwt.load(gw.open_checkpoint(tmp_path / "imported"), new_towers())


def test_a_second_tracked_model_is_found_by_its_prefix(job, tmp_path):
    teacher = gwt.shard(job, Normed(), gw.SGD(), prefix="t.")
    job.track(teacher=teacher, model=gwt.shard(job, Normed(), gw.SGD()))
    with gw.open_checkpoint(job.save(tmp_path)) as reader:
        assert_same(output(gwt.load(reader, Normed(), prefix="t.")), output(teacher))


def test_a_compiled_call_may_be_the_first_to_see_a_move(job, tmp_path, monkeypatch):
    monkeypatch.setattr("gradwire._reader._UPDATE_EVERY", 3600)
    monkeypatch.setattr("torch._dynamo.config.fail_on_recompile_limit_hit", True)
    torch.compiler.reset()
    model = gwt.shard(job, Normed(), gw.SGD(lr=0.1))
    optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.1))
    job.save(tmp_path)
    with gw.open_checkpoint(tmp_path, follow=True) as reader:
        served = torch.compile(gwt.load(reader, Normed()), backend="eager")
        for _ in range(12):
            train(model.train(), optimizer, batches(1))
            job.save(tmp_path)
            wait_for(lambda: reader.step == job.steps, "the reader to move")
            assert_same(output(served), output(model))


def test_the_inference_script_of_the_readers_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = torch.tensor([[1, 2], [3, 10**8]])
    with gw.local() as job:
        trained = nn.Sequential(nn.EmbeddingBag(10**9, 16, device="meta"), nn.Linear(16, 1))
        optimizer = gwt.Optimizer(job, gwt.shard(job, trained, gw.SGD(lr=0.1)), gw.SGD(lr=0.1))
        trained(ids[:1]).sum().backward()
        optimizer.step()
        job.save("saved")
        expected = trained(ids)

    model = nn.Sequential(nn.EmbeddingBag(10**9, 16, device="meta"), nn.Linear(16, 1))
    with gw.open_checkpoint("saved", follow=True) as reader, torch.no_grad():
        gwt.load(reader, model).eval()
        scores = model(ids)

    assert torch.equal(scores, expected)
