import queue

import numpy as np
import pytest

import gradwire as gw


@pytest.fixture
def cluster():
    with gw.LocalCluster(2, 2, handlers={"echo": lambda request: request.payload}) as started:
        yield started


@pytest.mark.parametrize("payload", [b"", b"\0\xff", bytes(range(256)) * 20_000], ids=len)
def test_bytes_come_back(cluster, payload):
    assert cluster.workers[0].send_message("server/1", "echo", payload) == payload


def test_payloads_are_bytes_and_never_pickles(cluster):
    job = cluster.workers[0]
    assert job.send_message("scheduler", "echo", "é") == "é".encode()
    assert job.send_message("scheduler", "echo", np.arange(4, dtype=np.uint8)[::2]) == b"\0\2"
    for payload in ({"a": 1}, 5, np.array([object()])):
        with pytest.raises(gw.InvalidArgumentError, match="encode it first"):
            job.send_message("scheduler", "echo", payload)


def test_several_targets(cluster):
    job = cluster.workers[0]
    for server in cluster.servers:
        server.handle("who", lambda request, name=server.name: f"{request.sender} {name}")
    assert job.broadcast("server", "who") == [b"worker/0 server/0", b"worker/0 server/1"]
    assert job.scatter_async({"server/1": "a", "worker/1": "b"}, "echo").result() == [b"a", b"b"]


def test_a_later_reply_and_its_callback(cluster):
    requests, replies = queue.Queue(), queue.Queue()
    cluster.servers[0].handle("later", requests.put)
    future = cluster.workers[0].send_message_async("server/0", "later")
    future.add_done_callback(lambda done: replies.put(done.result()))
    requests.get().reply("now")
    assert replies.get() == b"now"
    future.add_done_callback(replies.put)
    assert replies.get_nowait() is future


def test_a_handler_may_block_on_its_node(cluster):
    job = cluster.workers[1]
    table = job.dense_table("t", 1, init=gw.Constant(2))
    job.handle("read", lambda request: table.pull())
    assert cluster.workers[0].send_message("worker/1", "read") == np.float32(2).tobytes()


def test_failures_reach_the_sender(cluster):
    def refuse(request):
        raise gw.PermissionDeniedError("not you")

    job, server, kept = cluster.workers[0], cluster.servers[0], []
    server.handle("refuse", refuse)
    server.handle("raise", lambda request: 1 / 0)
    server.handle("drop", lambda request: None)
    server.handle("keep", kept.append)
    for name, kind, message in [
        ("refuse", gw.PermissionDeniedError, "server/0.*not you"),
        ("raise", gw.InternalError, "ZeroDivisionError"),
        ("drop", gw.InternalError, "unanswered"),
        ("absent", gw.NotFoundError, "no handler"),
    ]:
        with pytest.raises(kind, match=message):
            job.send_message("server/0", name)
    with pytest.raises(gw.DeadlineExceededError) as raised:
        job.send_message("server/0", "keep", timeout=0.05)
    assert raised.value.outcome == "unknown"
    with pytest.raises(gw.InvalidArgumentError, match="timeout"):
        job.send_message("server/0", "echo", timeout=float("nan"))


def test_ordered_exchange(cluster):
    first, second = cluster.workers
    for word in "ab":
        first.send_async("worker/1", word).result()
    assert [second.receive_async("worker/0").result() for _ in "ab"] == [b"a", b"b"]


def test_routes(cluster):
    first, second = cluster.workers
    second.register_route("evaluator")
    assert first.lookup_route("evaluator") == second.address
    assert first.send_message(gw.ActorId("evaluator"), "echo", "hi") == b"hi"
    with pytest.raises(gw.AlreadyExistsError):
        first.register_route("evaluator")
    first.delete_route("evaluator")
    with pytest.raises(gw.DeadlineExceededError):
        first.lookup_route("evaluator", timeout=0.05)


def test_metadata(cluster):
    first, second = cluster.workers
    first.put_metadata("epoch", "3")
    assert second.get_metadata("epoch") == b"3"
    second.delete_metadata("epoch")
    with pytest.raises(gw.NotFoundError):
        first.get_metadata("epoch")


def test_collectives_release_the_gil(cluster):
    assert cluster.for_each_worker(lambda job: job.all_gather(str(job.rank))) == [[b"0", b"1"]] * 2
    with pytest.raises(gw.DeadlineExceededError, match="barrier"):
        cluster.workers[0].barrier(timeout=0.05)


def test_events(cluster, tmp_path):
    events = queue.Queue()
    cluster.servers[1].on_event(events.put)
    cluster.workers[1].broadcast_event("pause", b"1")
    assert events.get() == gw.Event("user", "worker/1", "pause", b"1")
    cluster.for_each_worker(lambda job: job.save(tmp_path))
    assert events.get().kind == "checkpoint"


def test_one_workers_exception_frees_the_others(cluster):
    with pytest.raises(ZeroDivisionError):
        cluster.for_each_worker(lambda job: job.barrier() if job.rank == 0 else 1 / 0)
