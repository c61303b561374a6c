import copy

import pytest
import torch
from support import requests_of
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import gradwire as gw
import gradwire.torch as gwt

ROWS = 20
# A dot and the name of a ModuleDict's method are both hard for a module's name.
WIDTHS = {"items": 3, "user.ids": 70, "wide": 1}
TABLE_OF = {"seen": "items", "user": "user.ids", "item": "items", "bias": "wide"}
DEVICES = [("cpu", torch.float32), ("cpu", torch.float64)]
DEVICES += [("cuda", torch.float32)] * torch.cuda.is_available()
each_device = pytest.mark.parametrize(("device", "dtype"), DEVICES)


def open_tables(job, **options):
    """Returns each feature's table, and each table's rows as a plain parameter."""
    options = {"optimizer": gw.SGD(lr=1), "init": gw.Normal()} | options
    tables = {name: job.sparse_table(name, dim, **options) for name, dim in WIDTHS.items()}
    plain = {name: torch.from_numpy(each.pull(range(ROWS))) for name, each in tables.items()}
    by_feature = {feature: tables[name] for feature, name in TABLE_OF.items()}
    return by_feature, {name: rows.requires_grad_() for name, rows in plain.items()}


def batch(device="cpu"):
    return {
        "unused": None,
        "item": torch.randint(ROWS, (4,), device=device),
        "seen": (torch.randint(ROWS, (30,), device=device), torch.tensor([0, 0, 9, 29]).to(device)),
        "user": torch.randint(ROWS, (4, 2), device=device).int(),
        "bias": torch.randint(ROWS, (7, 4), device=device).T,
    }


def assert_stepped(job, tables, plain):
    job.step()
    for feature, table in tables.items():
        rows = plain[TABLE_OF[feature]]
        assert_close(torch.from_numpy(table.pull(range(ROWS))), rows - rows.grad, atol=1e-4, rtol=0)


@each_device
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_match_pytorchs(job, mode, device, dtype):
    tables, plain = open_tables(job)
    bags, features = gwt.EmbeddingBagCollection(tables, mode).to(device, dtype), batch(device)
    expected = {}
    for name, table in TABLE_OF.items():
        given = features[name] if name == "seen" else (features[name].reshape(4, -1).long(), None)
        rows = plain[table].to(device, dtype)
        expected[name] = functional.embedding_bag(given[0], rows, given[1], mode=mode)

    result = bags(features)
    assert_close(dict(result), expected, atol=1e-5, rtol=0)
    assert list(result) == list(TABLE_OF)
    assert_close(result.values(), torch.cat(list(expected.values()), 1), atol=1e-5, rtol=0)
    for joined, each in ((result.values(), result), (torch.cat([*expected.values()], 1), expected)):
        (joined.sin().sum() + each["item"].square().sum()).backward()
    assert_stepped(job, tables, plain)


@each_device
def test_rows_without_pooling_match_pytorchs(job, device, dtype):
    tables, plain = open_tables(job)
    embeddings, features = gwt.EmbeddingCollection(tables).to(device, dtype), batch(device)
    ids = {name: features[name][0] if name == "seen" else features[name] for name in TABLE_OF}
    expected = {name: plain[TABLE_OF[name]].to(device, dtype)[each] for name, each in ids.items()}

    result = embeddings(features)
    assert_close(result.to_dict(), expected)
    for each in (result, expected):
        sum(rows.sin().sum() for _, rows in each.items()).backward()
    assert_stepped(job, tables, plain)
    with pytest.raises(gw.InvalidArgumentError, match="different shapes"):
        result.values()
    assert embeddings(dict.fromkeys(tables, ids["user"])).values().shape == (4, 2, 77)


@each_device
def test_eviction_by_frequency_counts_each_occurrence(job, device, dtype):
    table = job.sparse_table("t", 1, optimizer=gw.Sum(), max_bytes=2**20, evict_by="frequency")
    bags = gwt.EmbeddingBagCollection({"a": table, "b": table}, padding_idx=0).to(device, dtype)
    often, twice = torch.arange(500), torch.arange(500, 1000)
    for _ in range(2):  # The gradients accumulate.
        ids = {"a": often.repeat(3), "b": torch.cat([often, twice])}
        result = bags({name: each.reshape(1, -1).to(device) for name, each in ids.items()})
        result.values().sum().backward()
    nn.utils.clip_grad_value_(bags.parameters(), 100)
    job.step()
    for first in range(10**6, 10**6 + 800_000, 5000):
        table.push(range(first, first + 5000), torch.ones(5000, 1))
    assert (table.pull(often[1:]) == 8).all()
    assert not table.pull(twice).any()


def test_weights_and_padding(job):
    table = job.sparse_table("t", 1, optimizer=gw.Sum(), init=gw.Constant(2))
    bags = gwt.EmbeddingBagCollection(
        {"a": table, "b": table}, include_last_offset=True, padding_idx=-1
    )
    weights = torch.tensor([1.0, 10, 100], requires_grad=True)
    a = torch.tensor([5, -1, 6]), torch.tensor([0, 2, 3]), weights
    result = bags({"a": a, "b": [torch.tensor([5, -1]), None, torch.tensor([3.0, 4])]}).values()
    assert result.tolist() == [[2, 6], [200, 0]]
    result.sum().backward()
    job.step()
    assert weights.grad.tolist() == [2, 0, 2]
    assert table.pull([5, 6, -1]).flatten().tolist() == [6, 102, 2]


def test_each_table_is_frozen_and_differentiated_by_itself(job):
    tables, _ = open_tables(job)
    bags = gwt.EmbeddingBagCollection(tables)
    items, users, wide = bags.parameters()
    bags.embedding_bags["wide"].freeze = True
    bags(batch()).values().sum().backward(inputs=[users])
    assert [each.grad is None for each in (items, users, wide)] == [True, False, True]
    bags(batch()).values().sum().backward()
    assert [each.grad is None for each in (items, users, wide)] == [False, False, True]
    job.step()
    bags.freeze = True
    assert not bags(batch()).values().requires_grad


def test_a_table_that_the_loss_does_not_use_gets_no_gradient(job):
    embeddings = gwt.EmbeddingCollection(open_tables(job)[0])
    embeddings(batch())["item"].sum().backward()
    assert [each.grad is None for each in embeddings.parameters()] == [False, True, True]
    job.step()


def test_a_result_that_was_first_read_under_no_grad_trains(job):
    bags = gwt.EmbeddingBagCollection(open_tables(job)[0])
    result = bags(batch())
    with torch.no_grad():
        result["user"].norm()
    result["bias"].sum().backward()
    assert bags.embedding_bags["wide"].weight.grad.sum() == 28
    job.step()


def test_an_empty_batch_changes_nothing(job):
    tables, _ = open_tables(job)
    result = gwt.EmbeddingBagCollection(tables)(dict.fromkeys(tables, torch.zeros(0, 3).long()))
    assert result.values().shape == (0, 77)
    result.values().sum().backward()
    job.step()
    assert not any(held.rows for table in tables.values() for held in table.usage())


@pytest.mark.parametrize("consistency", ["async", "sync"])
def test_more_tables_and_layers_take_no_more_requests(consistency):
    def requests(count):
        with gw.local(servers=2, lanes=1) as job:
            options = {"optimizer": gw.SGD(), "consistency": consistency}
            tables = {f"{n}": job.sparse_table(f"{n}", 1 + n, **options) for n in range(count)}
            bags = gwt.EmbeddingBagCollection(tables)
            layers = nn.Sequential(nn.Linear(1, 64), *(nn.Linear(64, 64) for _ in range(count)))
            model = nn.ModuleList([bags, layers])
            optimizer = gwt.Optimizer(job, model, gw.SGD(), consistency=consistency)
            features = dict.fromkeys(tables, torch.arange(50))

            def step():
                optimizer.zero_grad()
                layers(bags(features).values()[:, :1]).sum().backward()
                optimizer.step()

            return requests_of(job, step)

    # To each lane: the rows' pull and push, the step, and the layers' push and pull.
    assert requests(4) == requests(26) == 2 * (4 if consistency == "async" else 5)


def test_the_bits_do_not_depend_on_the_servers():
    def train(**settings):
        torch.manual_seed(0)
        with gw.local(**settings) as job:
            tables, _ = open_tables(job, optimizer=gw.RowwiseAdagrad(lr=0.1), consistency="sync")
            bags = gwt.EmbeddingBagCollection(tables, "mean")
            for _ in range(5):
                bags(batch()).values().sin().sum().backward()
                nn.utils.clip_grad_norm_(bags.parameters(), 0.1)
                job.step()
            return [table.pull(range(ROWS)).tobytes() for table in tables.values()]

    assert train(servers=1, partitions=1) == train(servers=3)


IDS = torch.zeros(4, 1).long()


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"a": IDS}, r"lacks the features \['b'\]"),
        ([IDS, IDS], "takes a dict"),
        ({"a": IDS, "b": IDS[:3]}, "'a': 4, 'b': 3"),
        ({"a": IDS, "b": (IDS[:, 0], torch.arange(5))}, "include_last_offset"),
        ({"a": IDS, "b": (IDS[:, 0], torch.ones(4).long())}, "rise from 0"),
        ({"a": IDS, "b": IDS.float()}, "integers"),
        ({"a": IDS, "b": IDS.numpy()}, "'b' must be a tensor"),
        ({"a": IDS, "b": IDS[None]}, "'b': bags are"),
        ({"a": IDS, "b": (IDS, None, torch.ones(3))}, "'b': weights"),
    ],
)
def test_a_batch_that_does_not_fit_is_refused(job, features, message):
    table = job.sparse_table("t", 1)
    with pytest.raises(gw.InvalidArgumentError, match=message):
        gwt.EmbeddingBagCollection({"a": table, "b": table}, freeze=True)(features)


def test_what_is_no_collection_is_refused(job):
    table = job.sparse_table("t", 1, optimizer=gw.SGD())
    for arguments in (({},), ([table],), ({"a": "t"},), ({"a": table}, "average")):
        with pytest.raises(gw.InvalidArgumentError):
            gwt.EmbeddingBagCollection(*arguments)
    hooked = gwt.EmbeddingCollection({"a": table})
    hooked.embeddings["t"].register_forward_hook(print)
    with pytest.raises(gw.FailedPreconditionError, match="neither hooked"):
        hooked({"a": IDS})
    with pytest.raises(gw.FailedPreconditionError, match="cannot be copied"):
        copy.deepcopy(gwt.EmbeddingCollection({"a": table}))
