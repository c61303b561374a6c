"""`tools/check torch` installs PyTorch and runs these."""

import copy
import json
import shutil
import sys

import pytest
from support import ROOT, free_port

import gradwire as gw

torch = pytest.importorskip("torch", reason="needs PyTorch: run `tools/check torch`")
gwt = pytest.importorskip("gradwire.torch")
nn, assert_close = torch.nn, torch.testing.assert_close

ROWS, DIM = 12, 4
OPTIMIZERS = {
    "SGD": {"lr": 0.05, "momentum": 0.9},
    "Adagrad": {"lr": 0.05},
    "Adam": {"lr": 0.01},
    "AdamW": {"lr": 0.01},
}
RUN = ("gradwire", "run", "--workers", "2", "--servers", "2", "--")


class Model(nn.Module):
    """It uses its embedding twice, and one layer never."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(ROWS, DIM)
        self.layers = nn.Sequential(nn.Linear(2 * DIM, 8), nn.Tanh(), nn.Linear(8, 1))
        self.unused = nn.Linear(2, 2)

    def forward(self, ids):
        both = self.embedding(ids[:, 0]), self.embedding(ids[:, 1:]).mean(1)
        return self.layers(torch.cat(both, 1))[:, 0]


def batches(steps):
    """Each touches every row, since a row that is not pushed takes no step."""
    for _ in range(steps):
        ids = torch.randint(ROWS, (2 * ROWS, 4))
        ids[:, 0] = torch.randperm(2 * ROWS) % ROWS
        yield ids, torch.sin(ids.sum(1).float())


def train(model, optimizer, data, scheduler=None):
    for ids, targets in data:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(ids), targets).backward()
        optimizer.step()
        if scheduler:
            scheduler.step()


def distribute(job, plain, rule, consistency="async"):
    model = copy.deepcopy(plain)
    table = job.sparse_table("rows", DIM, optimizer=rule, consistency=consistency)
    model.embedding = gwt.Embedding.from_pretrained(table, plain.embedding.weight, freeze=False)
    return model


def weights(model):
    with torch.no_grad():
        dense = [*model.layers.parameters(), *model.unused.parameters()]
        return torch.cat(
            [each.reshape(-1) for each in [model.embedding(torch.arange(ROWS)), *dense]]
        )


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    torch.set_num_threads(1)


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
    with pytest.raises(gw.InvalidArgumentError, match="integers"):
        gwt.Embedding(job.sparse_table("t", 1))(torch.ones(2))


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


def rates(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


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
    monkeypatch.delattr(gw.Table, "_ask_rate")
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


@pytest.mark.parametrize("padding_idx", [None, 3])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_bag_matches_pytorch(job, mode, padding_idx):
    plain = nn.EmbeddingBag(ROWS, DIM, mode=mode, padding_idx=padding_idx)
    table = job.sparse_table("t", DIM, optimizer=gw.SGD(lr=1))
    bag = gwt.EmbeddingBag.from_pretrained(
        table, plain.weight, freeze=False, mode=mode, padding_idx=padding_idx
    )
    ids, offsets = torch.tensor([5, 3, 5, 1, 3, 9]).int(), torch.tensor([0, 3, 3, 4]).int()
    arguments = ids, offsets, torch.rand(6) if mode == "sum" else None
    outputs = [each(*arguments) for each in (plain, bag)]
    assert_close(*outputs)
    for output in outputs:
        output.square().sum().backward()
    assert_close(
        table.pull(range(ROWS), out=torch.empty(ROWS, DIM)), plain.weight - plain.weight.grad
    )


def test_only_backward_on_an_unfrozen_embedding_pushes(job):
    table = job.sparse_table("t", 2)
    frozen = gwt.Embedding.from_pretrained(table, torch.ones(2, 2), keys=[-1, 2**62])
    ids = torch.tensor([[-1, 2**62, 0]])
    assert frozen(ids).tolist() == [[[1, 1], [1, 1], [0, 0]]]
    assert not frozen(ids).requires_grad
    gwt.Embedding(table, padding_idx=0)(ids).sum().backward()
    assert table.pull(ids).tolist() == [[[2, 2], [2, 2], [0, 0]]]
    assert sum(held.rows for held in table.usage()) == 2
    assert frozen(torch.empty(0, 3, dtype=torch.long)).shape == (0, 3, 2)


def test_repeated_ids_travel_once(job):
    embedding = gwt.Embedding(job.sparse_table("t", 64))
    before = job.counters()
    embedding(torch.zeros(10_000, dtype=torch.long)).sum().backward()
    assert embedding.table.pull([0])[0, 0] == 10_000
    assert all(
        job.counters()[way] - before[way] < 10_000 for way in ("bytes_sent", "bytes_received")
    )


@pytest.mark.parametrize(("workers", "consistency"), [(1, "async"), (2, "sync")])
def test_prefetching_changes_no_result(workers, consistency):
    data = torch.randint(30, (workers, 20, 8))

    def work(job, prefetch):
        rule, init = gw.SGD(lr=0.1), gw.Normal()
        table = job.sparse_table(
            f"{prefetch}", 2, optimizer=rule, init=init, seed=1, consistency=consistency
        )
        embedding, own, pulls = gwt.Embedding(table), data[job.rank], []
        pull_async = table.pull_async
        table.pull_async = lambda keys, out=None: pulls.append(len(keys)) or pull_async(keys, out)
        for step, ids in enumerate(own):
            if prefetch and step + 1 < len(own):
                embedding.prefetch(own[step + 1])
            pulls.clear()
            embedding(ids).square().sum().backward()
            if prefetch and step > 1:
                assert sum(pulls) < len(ids.unique())
            job.step()
        return table.pull(range(30)).tolist()

    with gw.LocalCluster(workers) as cluster:
        plain, ahead = (cluster.for_each_worker(lambda j, p=p: work(j, p)) for p in (False, True))
    assert ahead == plain


def test_tensors_pass_as_arrays_do(job):
    table = job.sparse_table("t", 2)
    values = torch.tensor([[1.0, 3.0], [2.0, 4.0]], requires_grad=True)
    table.push(torch.tensor([1, 2]).int(), values.T)
    table.push(torch.tensor([1, 2]), values.T.bfloat16())
    for out in (torch.empty(2, 2), torch.empty(2, 2).T, torch.empty(2, 2).bfloat16()):
        assert table.pull([1, 2], out=out) is out
        assert out.tolist() == [[2, 4], [6, 8]]


@pytest.mark.parametrize("modules", ["gradwire, torch", "torch, gradwire"])
def test_either_order_of_imports(programs, modules):
    use = "print(gradwire.local().dense_table('t', 1).pull(out=torch.ones(1)).item())"
    assert programs.succeeds(sys.executable, "-c", f"import {modules}; {use}") == "0.0\n"


# The loop of docs/pytorch.md. Each argument after the first is RANK:POINT, at which that rank dies
# once. Only a worker 0 that has to write its initial values draws the right ones.
RESTARTING = """
    import contextlib, hashlib, torch, gradwire.torch as gwt
    from torch import nn

    def die_at(point):
        mark = f"{job.rank}:{point}"
        if mark in sys.argv[2:] and not os.path.exists(mark):
            open(mark, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

    def meeting(name, call):
        die_at(f"before-{name}")
        # This thread gets the GIL only when the main one releases it inside the call.
        go = threading.Event()
        killer = threading.Thread(target=lambda: (go.wait(), die_at(f"in-{name}")))
        killer.start()
        go.set()
        with contextlib.suppress(gw.NotFoundError):
            call("saved")
        killer.join()
        die_at(f"after-{name}")

    def set_in_halves(table, values, whole=gw.DenseTable.set):
        whole(table, values * (torch.arange(len(values)) % 2))
        die_at("writing")
        whole(table, values)

    gw.DenseTable.set = set_in_halves
    torch.set_num_threads(1)
    with gw.connect() as job:
        written = any(name.startswith("0:") and name != "0:writing" for name in os.listdir())
        torch.manual_seed(job.rank + written)
        rule = gw.SGD(lr=0.1, momentum=0.5)
        table = job.sparse_table("rows", 3, optimizer=rule, consistency="sync")
        rows = gwt.Embedding.from_pretrained(table, torch.randn(9, 3), freeze=False)
        model = nn.Sequential(rows, nn.Linear(3, 1))
        optimizer = gwt.Optimizer(job, model, rule, consistency="sync")
        meeting("restore", job.restore)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 0.9**job.steps)

        while job.steps < int(sys.argv[1]):
            optimizer.zero_grad()
            model(torch.arange(4) * (job.steps + job.rank) % 9).square().mean().backward()
            optimizer.step()
            scheduler.step()
            if job.steps % 4 == 0:
                meeting("save", job.save)

        values = [table.pull(range(9)), *(each.detach().numpy() for each in model.parameters())]
        digest = hashlib.sha256(b"".join(each.tobytes() for each in values)).hexdigest()
        os.write(1, f"{job.steps} {digest}\\n".encode())
"""


@pytest.fixture(scope="module")
def undisturbed():
    return {}


@pytest.mark.parametrize(
    "deaths",
    [
        "0:writing 1:before-restore 0:in-save",
        "0:before-restore 1:in-restore 0:before-save 1:after-save",
        "0:in-restore 1:after-restore 1:before-save 0:after-save",
        "0:after-restore 1:in-save",
    ],
)
@pytest.mark.parametrize("resumes", [False, True], ids=["fresh", "resumed"])
def test_restarted_workers_change_no_result(
    programs, script, tmp_path, undisturbed, resumes, deaths
):
    run = "gradwire", "run", "--workers=2", "--max-restarts=4", "--", *script(RESTARTING)
    if not undisturbed:
        programs.succeeds(*run, 4)
        undisturbed["saved"] = (tmp_path / "saved").rename(tmp_path / "first")
        undisturbed["output"] = programs.succeeds(*run, 12)
        shutil.rmtree(tmp_path / "saved")
    if resumes:
        shutil.copytree(undisturbed["saved"], tmp_path / "saved")
    assert programs.succeeds(*run, 12, *deaths.split()) == undisturbed["output"]
    assert {mark.name for mark in tmp_path.glob("?:*")} == set(deaths.split())
    assert len(set(undisturbed["output"].splitlines())) == 1
    assert json.loads(max(tmp_path.glob("saved/*/manifest.json")).read_text())["step"] == 12


def torchrun():
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    master = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    scheduler = f"--scheduler=127.0.0.1:{free_port()}"
    return *launch, *master, "gradwire", "exec", "--colocate", scheduler, "--"


@pytest.mark.parametrize("launcher", [lambda: RUN, torchrun], ids=["run", "torchrun"])
def test_the_example_learns_a9a(programs, a9a, launcher):
    example = ROOT / "examples/click_model.py"
    output = programs.succeeds(*launcher(), sys.executable, example, *a9a)
    print(output)
    assert float(output.split()[-1]) >= 0.900


def test_the_resumable_example_goes_on_where_it_stopped(programs):
    example = *RUN, sys.executable, ROOT / "examples/resumable_model.py"
    early = programs.succeeds(*example, "twice", 100)
    late = programs.succeeds(*example, "twice", 200)
    assert late == programs.succeeds(*example, "once", 200)
    assert float(late.split()[-1]) < float(early.split()[-1])


def test_dense_layers_may_stay_on_ddp(programs, script):
    command = script("""
        import torch, gradwire.torch as gwt
        from torch import nn

        def train(model, ids, end_step):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            for _ in range(10):
                optimizer.zero_grad()
                model(ids).square().mean().backward()
                optimizer.step()
                end_step()

        torch.distributed.init_process_group("gloo")
        torch.manual_seed(0)
        plain, ids = nn.Sequential(nn.Embedding(6, 3), nn.Linear(3, 1)), torch.randint(6, (8,))
        with gw.connect() as job:
            table = job.sparse_table("t", 3, optimizer=gw.SGD(lr=0.1), consistency="sync")
            embedding = gwt.Embedding.from_pretrained(table, plain[0].weight, freeze=False)
            model = nn.Sequential(embedding, nn.Linear(3, 1))
            model[1].load_state_dict(plain[1].state_dict())
            train(nn.parallel.DistributedDataParallel(model), ids[job.rank :: 2], job.step)
            train(plain, ids, lambda: None)
            torch.testing.assert_close(model(ids), plain(ids), atol=1e-5, rtol=0)
            os.write(1, b"same\\n")
        torch.distributed.destroy_process_group()
    """)
    output = programs.succeeds(*torchrun(), *command, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert output == "same\n" * 2
