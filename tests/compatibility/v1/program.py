"""The Python interface. It was written against the first release: add to it, but change no line."""

import queue

import numpy as np

import gradwire as gw


def use_tables(job):
    users = job.sparse_table(
        name="users",
        dim=2,
        optimizer=gw.SGD(lr=0.5, momentum=0, dampening=0, weight_decay=0, nesterov=False),
        init=gw.Constant(value=1),
        seed=1,
        consistency="async",
        wire="float16",
        check_finite=True,
        admit_after=1,
        evict_idle_steps=100,
        max_bytes=1 << 20,
        evict_at_cap=True,
    )
    assert (users.name, users.dim, users.consistency) == ("users", 2, gw.Async())
    users.push(keys=[-1, 0], gradients=[[2, 4], [2, 2]])
    assert users.pull(keys=[2**64 - 1], out=np.empty((1, 2), np.float32)).tolist() == [[0, -1]]
    users.set_learning_rate(lr=1)
    users.set(keys=[5], values=[[8, 9]])
    users.erase(keys=[0])
    assert users.push_pull([5], [[1, 1]]).tolist() == [[7, 8]]
    users.set_async([6], [[1, 1]]).wait()
    users.push_async([6], [[1, 1]], copy=False).result(timeout=60)
    assert users.push_pull_async([6], [[1, 2]]).result().tolist() == [[-1, -2]]
    assert users.erase_async([6]).exception() is None
    keys = []
    users.scan(visit=lambda page, values: keys.extend(page.tolist()))
    assert sorted(keys) == [5, 2**64 - 1]
    assert sum(usage.rows for usage in users.usage() if isinstance(usage, gw.TableUsage)) == 2

    bias = job.dense_table("bias", size=2, optimizer=gw.Sum(), init=gw.Zeros(), consistency="sync")
    bias.set(values=[1, 1])
    bias.push(gradient=[1, 2])
    job.step(state=b"cursor")
    assert (job.steps, bias.size, bias.pull_async().result().tolist()) == (1, 2, [2, 3])
    job.save(folder="saved")
    job.save_async("saved", state=b"later").result()
    assert bias.push_pull_async([1, 1], copy=True).result().tolist() == [3, 4]
    job.merge_groups()
    assert job.restore(folder="saved") == gw.Restored(step=1, state=b"later")
    assert bias.pull().tolist() == [2, 3]


def use_options(job):
    optimizers = (
        gw.Assign(),
        gw.Adagrad(lr=1, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10),
        gw.RowwiseAdagrad(lr=1, weight_decay=0, initial_accumulator_value=0, eps=1e-10),
        gw.Adam(lr=1, betas=(0.9, 0.99), eps=1e-8, weight_decay=0),
        gw.AdamW(lr=1, betas=(0.9, 0.99), eps=1e-8, weight_decay=0),
        gw.Ftrl(lr=1, beta=1, l1=0, l2=0),
    )
    inits = gw.Uniform(low=-1, high=1), gw.Normal(mean=0, std=1)
    modes = gw.Sync(average=False), gw.BoundedStaleness(steps=2)
    for i, rule in enumerate(optimizers):
        table = job.sparse_table(
            f"{i}", 1, optimizer=rule, init=inits[i % 2], consistency=modes[i % 2]
        )
        assert isinstance(table.optimizer, gw.Optimizer)
        assert table.push_pull([1], [2.0]).shape == (1, 1)
    assert isinstance(gw.CustomOptimizer(name="own", lr=1, parameters={"a": 1}), gw.Optimizer)


def use_messages(cluster):
    job, server = cluster.workers[0], cluster.servers[0]
    assert (job.role, job.rank, job.group, job.name) == ("worker", 0, 0, "worker/0")
    assert (job.num_workers, job.num_servers, job.cluster_state) == (2, 1, "ready")
    assert len(job.hosts(role="server")) == 1
    assert {"requests_sent", "bytes_sent", "step", "rows", "resident_bytes"} <= set(job.counters())

    assert job.send_message(target="scheduler", name="echo", payload="a", timeout=60) == b"a"
    assert job.broadcast(role="worker", name="echo", payload=b"b") == [b"b", b"b"]
    assert job.broadcast_async("server", "echo").result() == [b""]
    assert job.scatter_async({"server/0": "c"}, name="echo").result() == [b"c"]
    server.handle(name="refuse", handler=lambda request: request.fail(gw.IoError(request.sender)))
    server.register_route(actor="actor", address="", replace=True)
    assert job.lookup_route(actor="actor", timeout=60) == server.address
    refused = job.send_message_async(gw.ActorId(name="actor"), "refuse").exception()
    assert (type(refused), refused.code, refused.outcome) == (gw.IoError, "io_error", "unknown")
    server.delete_route(actor="actor")
    job.send_async(peer="server/0", payload=b"d").result()
    assert server.receive_async(peer="worker/0").result() == b"d"

    heard = queue.SimpleQueue()
    never = job.receive_async("server/0")
    never.add_done_callback(heard.put)
    never.cancel()
    assert heard.get(timeout=60).done()
    assert isinstance(never.exception(), gw.CancelledError)
    server.on_event(listener=heard.put)
    job.broadcast_event(name="epoch", payload=b"e")
    assert heard.get(timeout=60) == gw.Event(
        kind="user", node="worker/0", name="epoch", payload=b"e"
    )

    job.put_metadata(key="key", value=b"f")
    assert cluster.workers[1].get_metadata(key="key") == b"f"
    job.delete_metadata(key="key")


def meet(job):
    job.barrier(name="epoch", role="worker", group=0, everyone=False, timeout=60)
    return job.all_gather(value=job.name)


with gw.local(servers=2, partitions=4) as alone:
    use_tables(alone)
with gw.connect(message_timeout="1m") as connected:
    use_options(connected)
echo = {"echo": lambda request: request.reply(request.payload)}
with gw.LocalCluster(workers=2, servers=1, handlers=echo) as several:
    use_messages(several)
    assert several.for_each_worker(meet) == 2 * [[b"worker/0", b"worker/1"]]
    several.finish(timeout=60)

errors = "Aborted AlreadyExists DataLoss DeadlineExceeded FailedPrecondition Internal"
errors += " InvalidArgument NotFound PermissionDenied ResourceExhausted Unavailable"
assert all(issubclass(getattr(gw, f"{name}Error"), gw.Error) for name in errors.split())
assert all(callable(getattr(gw.Job, name)) for name in ("finish", "close", "leave", "abort"))
print(gw.__version__)
