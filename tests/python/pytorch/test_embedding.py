import copy
import io
import weakref

import pytest
import torch
from models import DIM, FOUR, ROWS, row, small_model
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import gradwire as gw
import gradwire.torch as gwt

# Float64 takes the path that a GPU does.
both_paths = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
BAGS = {
    "offsets": ([5, 3, 5, 1, 3, 9], [0, 3, 3, 4], False),
    "empty at the end": ([5, 3], [0, 2, 2], False),
    "with the last": ([5, 3, 5, 1, 3, 9], [0, 3, 3, 4, 6], True),
    "only padding": ([3, 3], [0, 1], False),
    "matrix": ([[5, 3], [5, 5], [3, 3]], None, False),
    "no ids": ([], [0, 0], False),
}


@both_paths
@pytest.mark.parametrize("case", BAGS)
@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max"])
def test_a_bag_matches_pytorch(job, mode, padding_idx, case, dtype):
    ids, offsets, with_last = BAGS[case]
    ids, offsets = torch.tensor(ids).int(), offsets and torch.tensor(offsets).int()
    options = {"padding_idx": padding_idx, "include_last_offset": with_last}
    options["mode"] = mode.replace("weighted", "sum")
    plain = nn.EmbeddingBag(ROWS, DIM, **options)
    table = job.sparse_table("t", DIM, optimizer=gw.SGD(lr=1))
    bag = gwt.EmbeddingBag.from_pretrained(table, plain.weight, freeze=False, **options)
    weights, results = torch.rand(ids.shape, dtype=dtype), []
    for module in (plain, bag):
        own = weights.clone().requires_grad_() if mode == "weighted" else None
        output = module.to(dtype)(ids, offsets, own)
        (output + 1).square().sum().backward()
        results.append((output, None if own is None else own.grad))
    assert_close(*results)
    job.step()
    assert_close(
        table.pull(range(ROWS), out=torch.empty(ROWS, DIM)),
        (plain.weight - plain.weight.grad).float(),
    )


@both_paths
@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 4], [-1, 0], [0.0, 1.0], [[0]], None])
def test_offsets_that_do_not_fit_are_refused(job, offsets, dtype):
    bag = gwt.EmbeddingBag(job.sparse_table("t", 1), freeze=True).to(dtype)
    with pytest.raises(gw.InvalidArgumentError, match="offsets"):
        bag(torch.tensor([1, 2, 3]), offsets and torch.tensor(offsets))


@both_paths
def test_a_gradient_has_its_rows_in_the_order_of_the_ids(job, dtype):
    embedding = gwt.Embedding(job.sparse_table("t", 1, optimizer=gw.SGD(lr=1))).to(dtype)
    ids = torch.tensor([9, -2, 4, 9])
    (embedding(ids)[:, 0] * ids).sum().backward()
    assert embedding.weight.grad.flatten().tolist() == [-2, 4, 18]
    embedding.weight.grad = torch.tensor([[1.0], [2.0], [3.0]])
    job.step()
    assert embedding.table.pull([-2, 4, 9]).flatten().tolist() == [-1, -2, -3]


@both_paths
@pytest.mark.parametrize("length", [1, 8])
def test_a_batch_may_be_overwritten_before_the_step(job, length, dtype):
    bag = gwt.EmbeddingBag(job.sparse_table("t", 1, optimizer=gw.Sum()), mode="sum").to(dtype)
    ids, offsets = torch.arange(2 * length), torch.tensor([0, length])
    weights, gradient = torch.ones(2 * length, dtype=dtype), torch.tensor([[1], [2]], dtype=dtype)
    output = bag(ids, offsets, weights)
    for each in (ids, offsets, weights):
        each.zero_()
    output.backward(gradient)
    gradient.zero_()
    job.step()
    assert bag.table.pull(range(2 * length)).flatten().tolist() == [1] * length + [2] * length


def test_only_an_unfrozen_embedding_trains(job):
    table = job.sparse_table("t", 2, optimizer=gw.Sum())
    frozen = gwt.Embedding.from_pretrained(table, torch.ones(2, 2), keys=[-1, 2**62])
    ids = torch.tensor([[-1, 2**62, 0]])
    assert frozen(ids).tolist() == [[[1, 1], [1, 1], [0, 0]]]
    assert not frozen(ids).requires_grad
    gwt.Embedding(table, padding_idx=0)(ids).sum().backward()
    job.step()
    assert table.pull(ids).tolist() == [[[2, 2], [2, 2], [0, 0]]]
    assert sum(held.rows for held in table.usage()) == 2
    assert frozen(torch.empty(0, 3, dtype=torch.long)).shape == (0, 3, 2)


def test_repeated_ids_travel_once(job):
    embedding = gwt.Embedding(job.sparse_table("t", 64, optimizer=gw.Sum()))
    before = job.counters()
    embedding(torch.zeros(10_000, dtype=torch.long)).sum().backward()
    job.step()
    assert embedding.table.pull([0])[0, 0] == 10_000
    assert all(
        job.counters()[way] - before[way] < 10_000 for way in ("bytes_sent", "bytes_received")
    )


def test_tensors_pass_as_arrays_do(job):
    table = job.sparse_table("t", 2)
    values = torch.tensor([[1.0, 3.0], [2.0, 4.0]], requires_grad=True)
    table.push(torch.tensor([1, 2]).int(), values.T)
    table.push(torch.tensor([1, 2]), values.T.bfloat16())
    for out in (torch.empty(2, 2), torch.empty(2, 2).T, torch.empty(2, 2).bfloat16()):
        assert table.pull([1, 2], out=out) is out
        assert out.tolist() == [[2, 4], [6, 8]]


def test_ids_must_be_integers(job):
    with pytest.raises(gw.InvalidArgumentError, match="integers"):
        small_model(job)(torch.ones(2))


def test_a_table_with_no_optimizer_is_never_trained(job):
    table = job.sparse_table("t", 1)
    with pytest.raises(gw.InvalidArgumentError, match="no optimizer"):
        gwt.Embedding(table)
    frozen = gwt.Embedding(table, freeze=True)
    assert frozen(FOUR).item() == 0
    with pytest.raises(gw.InvalidArgumentError, match="no optimizer"):
        frozen.requires_grad_()(FOUR)


@pytest.mark.parametrize("consistency", ["async", "sync", gw.BoundedStaleness(1)])
def test_a_table_gets_one_update_a_step(job, consistency):
    table = job.sparse_table("t", 1, optimizer=gw.Adagrad(lr=0.1), consistency=consistency)
    thawed = gwt.Embedding(table, freeze=True).requires_grad_()
    for _ in range(20):
        (gwt.EmbeddingBag(table)(FOUR[None]) + gwt.Embedding(table)(FOUR) + thawed(FOUR)).backward()
    assert table.pull([4]) == 0
    job.step()
    job.step()
    assert table.pull([4]) == pytest.approx(-0.1)


def test_freezing_one_module_leaves_another_on_its_table_training(job):
    model = small_model(job)
    twin = gwt.Embedding(model[0].table).requires_grad_(False)
    (model(FOUR) + twin(FOUR)).backward()
    job.step()
    assert row(model) == -0.1


@pytest.mark.parametrize("consistency", ["async", "sync"])
@pytest.mark.parametrize("collection", [False, True])
@pytest.mark.parametrize("frozen", [False, True])
def test_only_a_frozen_embedding_keeps_the_rows_that_it_reads(job, consistency, collection, frozen):
    table = job.sparse_table(
        "t", 1, optimizer=gw.SGD(lr=1), consistency=consistency, evict_idle_steps=2
    )
    table.set([4, 5], [[7], [8]])
    model = gwt.EmbeddingCollection({"f": table}) if collection else gwt.Embedding(table)
    model.requires_grad_(not frozen)
    for _ in range(6):
        with torch.no_grad():
            model({"f": FOUR} if collection else FOUR)
        job.step()
    assert table.pull([4, 5]).tolist() == [[7 if frozen else 0], [0]]


@pytest.mark.parametrize("consistency", ["async", "sync"])
@pytest.mark.parametrize("evict_by", ["age", "frequency"])
def test_a_frozen_embedding_keeps_its_rows_while_another_fills_the_cap(consistency, evict_by):
    with gw.local(partitions=1) as job:
        table = job.sparse_table(
            "t",
            1,
            optimizer=gw.SGD(lr=1),
            consistency=consistency,
            max_bytes=20_000,
            evict_by=evict_by,
        )
        table.set([4], [[7]])
        frozen, trained = gwt.Embedding(table, freeze=True), gwt.Embedding(table)
        for step in range(200):
            others = torch.arange(100) + 100 * (1 + step % 6)
            (frozen(FOUR).sum() + trained(others).sum()).backward()
            job.step()
        assert table.pull([4]).item() == 7


def test_modules_on_one_table_are_clipped_as_tied_ones_are(job):
    table = job.sparse_table("t", 1, optimizer=gw.SGD(lr=1))
    model = nn.ModuleList([gwt.Embedding(table), gwt.Embedding(table)])
    (3 * model[0](FOUR) + 4 * model[1](FOUR)).backward()
    assert nn.utils.clip_grad_norm_(model.parameters(), 1) == 7


@pytest.mark.parametrize("consistency", ["async", "sync"])
def test_a_loop_that_never_steps_is_told_what_to_call(consistency):
    def loop(passes, end=lambda job: None):
        with gw.local() as job:
            model = small_model(job, consistency=consistency)
            for _ in range(passes):
                model(FOUR).backward()
            end(job)

    for arguments in ((3,), (3, lambda job: job.save("unused")), (513, lambda job: job.step())):
        with pytest.raises(gw.FailedPreconditionError, match=r"no step.*call job\.step\(\)"):
            loop(*arguments)
    loop(512, lambda job: job.step())


def tie_to_another_table(embedding):
    other = gwt.Embedding(embedding.table.job.sparse_table("other", 1, optimizer=gw.SGD()))
    other.weight = embedding.weight
    return other


REFUSED = {
    "init": lambda model, weight: nn.init.normal_(weight),
    "kaiming": lambda model, weight: nn.init.kaiming_uniform_(weight),
    "clamp": lambda model, weight: weight.data.clamp_(-1, 1),
    "own update": lambda model, weight: weight.detach().__isub__(1),
    "average": lambda model, weight: setattr(weight, "data", weight.data / 2),
    "some rows": lambda model, weight: (model(FOUR).backward(), weight.grad.data[4]),
    "mask": lambda model, weight: (model(FOUR).backward(), weight.grad.index_fill_(0, FOUR, 0)),
    "reset": lambda model, weight: (
        model(FOUR).backward(),
        model[0].table.job.step(),
        [each.reset_parameters() for each in model if hasattr(each, "reset_parameters")],
    ),
    "tie": lambda model, weight: tie_to_another_table(model[0])(FOUR),
    "trace": lambda model, weight: torch.jit.trace(model, FOUR),
    "foreach": lambda model, weight: torch._foreach_mul_([weight.data], 2),
    "new data": lambda model, weight: setattr(weight, "data", torch.ones(5, 1)),
    "penalty": lambda model, weight: weight.square().sum().backward(),
    "tied head": lambda model, weight: nn.functional.linear(torch.ones(1), weight),
    "retrieval": lambda model, weight: weight.detach().T,
    "hook": lambda model, weight: weight.register_hook(torch.neg),
    "autograd.grad": lambda model, weight: torch.autograd.grad(model(FOUR), [weight]),
    "new grad": lambda model, weight: setattr(weight, "grad", torch.ones(5, 1)),
    "new weight": lambda model, weight: (setattr(model[0], "weight", nn.Parameter()), model(FOUR)),
    "deepcopy": lambda model, weight: copy.deepcopy(model),
    "torch.save": lambda model, weight: torch.save(model, io.BytesIO()),
    "LBFGS": lambda model, weight: torch.optim.LBFGS([weight]).step(lambda: 0),
    "other kind": lambda model, weight: torch.optim.Adam([weight]).step(),
}


@pytest.mark.filterwarnings("ignore:.*jit.trace")
@pytest.mark.parametrize("habit", REFUSED)
def test_what_needs_the_values_is_refused(job, habit):
    model = small_model(job)
    with pytest.raises(gw.Error, match=r"table|embedding|rows"):
        REFUSED[habit](model, model[0].weight)


def test_a_gradient_of_something_else_leaves_the_rows_alone(job):
    model = small_model(job)
    torch.autograd.grad(model(FOUR), model[1].weight)
    model(FOUR).backward(inputs=[model[1].bias])
    assert model[0].weight.grad is None


def test_the_gradient_of_a_bags_weights_leaves_the_rows_alone(job):
    bag = gwt.EmbeddingBag(job.sparse_table("t", 1, optimizer=gw.SGD()), mode="sum")
    weights = torch.ones(1, 1, requires_grad=True)
    torch.autograd.grad(bag(FOUR[None], None, weights), weights)
    assert bag.weight.grad is None
    bag(FOUR[None], None, weights).backward()
    assert bag.weight.grad.tolist() == [[1]]


def test_a_kept_loss_does_not_keep_its_look_up(job):
    model = small_model(job)
    rows = model[0](FOUR)
    lookup = weakref.ref(rows.grad_fn.next_functions[0][0].forward.lookup)
    rows.backward(retain_graph=True)
    rows.backward()
    job.step()
    assert (row(model), lookup()) == (-0.2, None)
    with pytest.raises(RuntimeError, match="retain_graph"):
        rows.backward()


def test_a_scaler_refuses_rows_that_it_cannot_unscale(job):
    model, scaler = small_model(job), torch.amp.GradScaler("cpu")
    scaler.scale(model(FOUR)).backward()
    with pytest.raises(gw.FailedPreconditionError, match="in no optimizer"):
        scaler.step(torch.optim.SGD(model[1].parameters()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_rows_have_the_type_of_the_model(job, dtype):
    model = small_model(job)
    optimizer = gwt.Optimizer(job, model, gw.SGD(lr=0.25))
    output = model.to(dtype)(FOUR)
    output.backward()
    optimizer.step()
    assert (output.dtype, model[1].bias.dtype) == (dtype, dtype)
    assert (row(model), model[1].bias.item()) == (-0.1, -0.25)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_compiled_model_with_recomputed_layers_trains(job, reentrant):
    model, one = small_model(job), torch.ones(1, requires_grad=True)
    compiled = torch.compile(model, backend="eager")
    # Compiling initializes any GPU, which PyTorch refuses while it preserves random numbers.
    options = {"use_reentrant": reentrant, "preserve_rng_state": False}
    checkpoint(lambda x: x * compiled(FOUR), one, **options).backward()
    job.step()
    assert row(model) == -0.1
