"""TorchRec is optional, and `tools/check torch` installs it."""

import copy
import functools
import json
import subprocess
import sys

import pytest
import torch
from support import free_port
from torch import nn
from torch.testing import assert_close

import gradwire as gw
import gradwire.torch as gwt

torchrec = pytest.importorskip("torchrec")
KeyedJaggedTensor = torchrec.KeyedJaggedTensor
FEATURES = ["c", "unused", "a", "b"]


def jagged(keys=FEATURES, size=6, weighted=False):
    lengths = torch.randint(4, (len(keys) * size,)).int()
    values = torch.randint(10, (int(lengths.sum()),))
    weights = torch.rand(len(values), requires_grad=True) if weighted else None
    return KeyedJaggedTensor(keys, values, weights, lengths)


def configs(kind, **second):
    return [
        kind(name="first", num_embeddings=10, embedding_dim=4, feature_names=["a", "b"]),
        kind(
            name="second", num_embeddings=400, embedding_dim=4, feature_names=["b", "c"], **second
        ),
    ]


def bags(weighted=False, device=None, **second):
    tables = configs(torchrec.EmbeddingBagConfig, **second)
    return torchrec.EmbeddingBagCollection(tables, weighted, device)


def assert_trains_alike(job, plain, make_batch, flatten, wrap=lambda model: model):
    model = gwt.shard(job, copy.deepcopy(plain), gw.SGD(lr=0.5))
    runs = [(each, torch.optim.SGD(each.parameters(), lr=0.5)) for each in (plain, wrap(model))]
    for _ in range(4):
        batch, results = make_batch(), []
        for each, optimizer in runs:
            optimizer.zero_grad()
            if (weights := batch.weights_or_none()) is not None:
                weights.grad = None
            result = flatten(each(batch))
            sum(rows.sin().sum() for rows in result.values()).backward(retain_graph=each is plain)
            optimizer.step()
            results.append((result, None if weights is None else weights.grad))
        assert_close(*results, atol=1e-4, rtol=1e-4)
    return model


def keyed(result):
    assert type(result) is torchrec.KeyedTensor
    return result.to_dict() | {"all": result.values()}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("weighted", "has_weights", "pooling"),
    [(False, False, "MEAN"), (True, True, "SUM"), (False, True, "MEAN")],
)
def test_a_collection_of_bags_trains_as_it_did(job, weighted, has_weights, pooling, compiled):
    plain = bags(weighted, pooling=torchrec.PoolingType[pooling])
    torch.compiler.reset()
    wrap = functools.partial(
        torch.compile, backend="aot_eager", fullgraph=True, disable=not compiled
    )
    model = assert_trains_alike(job, plain, lambda: jagged(weighted=has_weights), keyed, wrap)
    assert isinstance(model, gwt.EmbeddingBagCollection)
    assert (model.is_weighted(), model.embedding_bag_configs()[1].name) == (weighted, "second")
    assert [name for name, _ in model.named_parameters()] == list(plain.state_dict())


def test_a_hook_on_one_table_still_runs(job):
    plain = bags()
    plain.embedding_bags["second"].register_forward_hook(lambda module, ids, rows: 3 * rows)
    assert_trains_alike(job, plain, jagged, keyed)


def test_torchrecs_optimizers_train_the_tables(job):
    from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
    from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

    plain, data, results = bags(), [jagged() for _ in range(5)], []
    for model in (plain, gwt.shard(job, copy.deepcopy(plain), gw.RowwiseAdagrad())):
        named = dict(model.named_parameters())
        keyed_optimizer = KeyedOptimizerWrapper(named, lambda own: RowWiseAdagrad(own, lr=0.1))
        optimizer = CombinedOptimizer([keyed_optimizer])
        for batch in data:
            optimizer.zero_grad()
            model(batch).values().sin().sum().backward()
            optimizer.step()
        results.append(model(data[0]).values())
    assert_close(*results)
    assert job.steps == 5


def test_features_may_have_only_their_distinct_bags(job):
    def batch():
        return KeyedJaggedTensor(
            ["c", "a", "b"],
            torch.randint(10, (9,)),
            lengths=torch.tensor([2, 1, 0, 3, 1, 2]),
            stride_per_key_per_rank=[[1], [2], [3]],
            inverse_indices=(["b", "c", "a"], torch.tensor([[2, 0, 1], [0, 0, 0], [1, 0, 1]])),
        )

    assert_trains_alike(job, bags(), batch, keyed)


def test_a_collection_without_pooling_trains_as_it_did(job):
    def flatten(result):
        fields = ("values", "weights", "offsets")
        return {(name, x): getattr(each, x)() for name, each in result.items() for x in fields}

    plain = torchrec.EmbeddingCollection(configs(torchrec.EmbeddingConfig), need_indices=True)
    model = assert_trains_alike(job, plain, jagged, flatten)
    assert isinstance(model, gwt.EmbeddingCollection)
    assert model.embedding_names_by_table() == plain.embedding_names_by_table()


def test_a_collection_of_gradwires_takes_torchrecs_types(job):
    table = job.sparse_table("t", 1, init=gw.Constant(1))
    model = gwt.EmbeddingBagCollection({"a": table, "c": table}, freeze=True)
    batch = jagged(weighted=True)
    expected = [
        torch.segment_reduce(batch[name].weights(), "sum", lengths=batch[name].lengths())
        for name in "ac"
    ]
    assert_close(keyed(model(batch))["all"], torch.stack(expected, 1))
    assert_close(model(batch.to_dict()).values(), torch.stack(expected, 1))
    assert model(jagged(size=0)).values().shape == (0, 2)
    with pytest.raises(gw.InvalidArgumentError, match="do not fit"):
        model(KeyedJaggedTensor(["a", "c"], torch.arange(3), lengths=torch.tensor([2, 2])))


def test_tables_on_the_meta_device_start_as_their_configurations_say(job):
    model = gwt.shard(job, bags(device=torch.device("meta")), gw.SGD())
    for name, bound in (("first", 0.1**0.5), ("second", 0.05)):
        rows = model.embedding_bags[name].table.pull(range(2000))
        assert (rows.min(), rows.max()) == pytest.approx((-bound, bound), rel=0.01)
    assert model.device.type == "cpu"

    normal = bags(device=torch.device("meta"), init_fn=functools.partial(nn.init.normal_, std=3))
    rows = gwt.shard(job, normal, gw.SGD(), prefix="n").embedding_bags["second"].table.pull
    assert rows(range(2000)).std() == pytest.approx(3, rel=0.05)
    with pytest.raises(gw.InvalidArgumentError, match="init_fn"):
        gwt.shard(job, bags(device=torch.device("meta"), init_fn=lambda _: 0), gw.SGD(), prefix="x")


@pytest.mark.parametrize("pooled", [False, True])
def test_prefetching_finds_the_ids_of_a_jagged_batch(job, pulls, pooled):
    plain = bags() if pooled else torchrec.EmbeddingCollection(configs(torchrec.EmbeddingConfig))
    model = gwt.shard(job, plain, gw.SGD()).eval()
    data, asked = [(torch.ones(1), jagged(size=size)) for size in (6, 6, 6, 3)], []
    for _, features in gwt.prefetch(data, model):
        before = pulls[job]
        model(features)
        asked.append(pulls[job] > before)
    assert asked == [True, False, False, False]


def test_importing_gradwire_leaves_torchrec_alone():
    source = "import sys, gradwire.torch; print('torchrec' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source]) == b"False\n"


# Prints the losses of TorchRec's DLRM. With an argument, it kills a server while it trains.
DLRM = """
    import copy, json, torch, torchrec, gradwire.torch as gwt
    from torchrec.models.dlrm import DLRM

    def losses(model, optimizer, wrap=lambda batches: batches, at_step=lambda step: None):
        for step, (dense, sparse, labels) in enumerate(wrap(batches)):
            optimizer.zero_grad()
            scores = model(dense, sparse)[:, 0]
            loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, labels)
            loss.backward()
            at_step(step)
            optimizer.step()
            yield loss.item()

    def batch():
        lengths, dense = torch.randint(3, (26 * 64,)).int(), 3 * torch.randn(64, 13)
        values = torch.randint(50, (int(lengths.sum()),))
        sparse = torchrec.KeyedJaggedTensor.from_lengths_sync(names, values, lengths)
        return dense, sparse, (dense[:, 0] + lengths[:64] > 1).float()

    def kill_a_server(step):
        if step == 40 and len(sys.argv) > 1:
            os.kill(int(sys.argv[1]), signal.SIGKILL)

    torch.manual_seed(0)
    torch.set_num_threads(1)
    names = [f"f{n}" for n in range(26)]
    batches = [batch() for _ in range(100)]
    tables = [torchrec.EmbeddingBagConfig(50, 8, name) for name in names]
    plain = DLRM(torchrec.EmbeddingBagCollection(tables), 13, [32, 8], [32, 1])
    model = copy.deepcopy(plain)
    expected = list(losses(plain, torch.optim.SGD(plain.parameters(), lr=0.5)))
    with gw.connect() as job:
        model = gwt.shard(job, model, gw.SGD(lr=0.5), consistency="sync")
        optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.5), consistency="sync")
        own = list(losses(model, optimizer, lambda x: gwt.prefetch(x, model), kill_a_server))
        state = b"".join(each.numpy().tobytes() for each in model.state_dict().values())
        print(json.dumps([expected, own, state.hex()]))
"""


def test_torchrecs_dlrm_follows_its_plain_loss_and_outlives_a_server(programs, script):
    def run(kills):
        job = {"GRADWIRE_SCHEDULER": f"127.0.0.1:{free_port()}", "GRADWIRE_SERVERS": 3}
        job["GRADWIRE_REPLICAS"] = 2
        programs.start("gradwire", "scheduler", env=job)
        servers = [programs.start("gradwire", "server", env=job) for _ in range(3)]
        victim = [servers[1].pid] if kills else []
        output = programs.succeeds(*script(DLRM), *victim, env=job)
        assert (servers[1].wait() != 0) == kills
        return json.loads(output)

    expected, own, state = run(kills=False)
    assert own == pytest.approx(expected, abs=1e-4)
    assert sum(expected[-10:]) < 0.8 * sum(expected[:10])
    assert run(kills=True) == [expected, own, state]
