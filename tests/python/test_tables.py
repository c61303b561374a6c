import dataclasses
import gc
import json
import os
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file
from support import requests_of, wait_for

import gradwire as gw

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


def test_a_synchronous_step(job):
    users = job.sparse_table(
        "users", dim=16, optimizer=gw.Adagrad(lr=0.05), init=gw.Normal(std=0.01), consistency="sync"
    )
    before = users.pull([5, 9])
    assert (before.shape, before.dtype) == ((2, 16), np.float32)
    assert 0.005 < before.std() < 0.02
    users.push([5, 9], np.ones((2, 16)))
    assert_array_equal(users.pull([5, 9]), before)
    job.step()
    assert_allclose(users.pull([5, 9]), before - 0.05, atol=1e-7)
    assert (job.rank, job.num_workers, job.num_servers, job.steps) == (0, 1, 2, 1)


@pytest.mark.parametrize(
    "keys",
    [
        [0, 7, -1],
        (0, 7, 2**64 - 1),
        np.array([0, 7, -1], np.int32),
        np.array([0, 7, -1], ">i8"),
        np.array([-1, 3, 7, 3, 0])[::-2],
        np.array([0, 7, 2**64 - 1], np.uint64),
    ],
    ids=repr,
)
def test_keys_of_any_integer_type(job, keys):
    table = job.sparse_table("t", 2)
    table.push(keys, ROWS)
    assert_array_equal(table.pull(np.array([0, 7, 2**64 - 1], np.uint64)), ROWS)


def test_a_list_of_keys_is_not_rounded(job):
    table = job.sparse_table("t", 2)
    table.push([-5, 2**63 + 1, 2**63 + 2], ROWS)
    assert_array_equal(table.pull([2**63 + 2]), ROWS[2:])


@pytest.mark.parametrize(
    "values",
    [
        ROWS.tolist(),
        ROWS.astype(np.float64),
        ROWS.astype(">f4"),
        ROWS.astype(np.int8),
        np.asfortranarray(ROWS),
        np.frombuffer(ROWS.tobytes(), np.float32).reshape(3, 2),
        np.frombuffer(b"." + ROWS.tobytes(), np.float32, offset=1).reshape(3, 2),
    ],
    ids=["list", "float64", "swapped", "int8", "fortran", "read-only", "unaligned"],
)
def test_values_of_any_type_and_layout(job, values):
    table = job.sparse_table("t", 2)
    table.push([1, 2, 3], values)
    assert_array_equal(table.pull([1, 2, 3]), ROWS)


def test_keys_of_any_shape(job):
    table = job.sparse_table("t", 2)
    table.push([[1, 2], [2, 2]], np.ones((2, 2, 2)))
    assert table.pull([[1], [2]]).tolist() == [[[1, 1]], [[3, 3]]]
    assert table.pull(2).tolist() == [3, 3]
    table.push([], [])
    assert table.pull([]).shape == (0, 2)


@pytest.mark.parametrize(
    "out", [np.empty((3, 2), np.float32), np.empty((3, 2)), np.empty((2, 3), np.float32).T]
)
def test_out_is_filled_and_returned(job, out):
    table = job.sparse_table("t", 2)
    table.set([1, 2, 3], ROWS)
    assert table.pull([1, 2, 3], out=out) is out
    assert_array_equal(out, ROWS)
    assert table.push_pull([1, 2, 3], ROWS, out=out) is out
    assert_array_equal(out, 2 * ROWS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, d: s.push([1, 2, 3], ROWS.T), r"\(3, 2\), not \(2, 3\)"),
        (lambda s, d: s.push([1, 2, 3], ROWS.ravel()), r"\(3, 2\), not \(6,\)"),
        (lambda s, d: s.push([1], []), r"\(1, 2\), not \(0,\)"),
        (lambda s, d: s.pull([1], out=ROWS.copy()), r"\(1, 2\), not \(3, 2\)"),
        (lambda s, d: d.push(np.ones(5)), r"\(4,\), not \(5,\)"),
        (lambda s, d: d.pull(out=np.ones(4, int)), "must hold floats"),
        (lambda s, d: d.pull(out=np.frombuffer(bytes(16), np.float32)), "writable"),
        (lambda s, d: d.push(["a"] * 4), "real numbers"),
        (lambda s, d: d.push([0, 0, np.nan, 0]), "NaN"),
        (lambda s, d: s.pull([1.5]), "integers, not 1.5"),
        (lambda s, d: s.pull(np.ones(2)), "integers, not float64"),
        (lambda s, d: s.pull([True]), "integers, not bool"),
        (lambda s, d: s.pull([2**64]), "64 bits"),
        (lambda s, d: s.pull([[1], [1, 2]]), "cannot read keys"),
    ],
)
def test_bad_arrays_are_refused(job, call, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        call(job.sparse_table("s", 2), job.dense_table("d", 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": -1}, "dim cannot be -1"),
        ({"dim": 0}, "dim"),
        ({"optimizer": gw.SGD}, "not an optimizer"),
        ({"optimizer": gw.SGD(lr="fast")}, "lr cannot be 'fast'"),
        ({"optimizer": gw.SGD(lr=-1)}, "lr"),
        ({"init": 0}, "not an initializer"),
        ({"consistency": "bsp"}, "not a consistency"),
        ({"wire": "int8"}, "wire is"),
    ],
)
def test_bad_options_are_refused(job, options, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        job.sparse_table("t", **{"dim": 2} | options)


@pytest.mark.parametrize(
    "optimizer",
    [
        gw.SGD(0.1, 0.2, 0.3, 0.4),
        gw.SGD(momentum=0.5, nesterov=True),
        gw.Adagrad(0.1, 0.2, 0.3, 0.4, 0.5),
        gw.RowwiseAdagrad(0.1, 0.2, 0.3, 0.4),
        gw.Adam(0.1, (0.2, 0.3), 0.4, 0.5),
        gw.AdamW(0.1, (0.2, 0.3), 0.4, 0.5),
        gw.Ftrl(0.1, 0.2, 0.3, 0.4),
    ],
    ids=repr,
)
def test_every_setting_reaches_the_servers(job, tmp_path, optimizer):
    job.sparse_table("t", 1, optimizer=optimizer, init=gw.Uniform(2, 3), seed=2**63)
    job.save(tmp_path)
    spec = json.loads(next(tmp_path.glob("*/manifest.json")).read_text())["tables"][0]["spec"]
    wanted = dataclasses.asdict(optimizer)
    if "betas" in wanted:
        wanted["beta1"], wanted["beta2"] = wanted.pop("betas")
    assert {name: spec["optimizer"][name] for name in wanted} == wanted
    assert (spec["init"]["low"], spec["init"]["high"]) == (2, 3)


def test_a_change_after_push_async_is_not_sent(job):
    dense, sparse = job.dense_table("d", 2**22), job.sparse_table("s", 1)
    values, keys = np.ones(2**22, np.float32), np.arange(1000)
    pushes = [dense.push_async(values), sparse.push_async(keys, values[:1000])]
    values[:], keys[:] = 5, 0
    assert [push.result() for push in pushes] == [None, None]
    assert (dense.pull() == 1).all()
    assert (sparse.pull(np.arange(1000)) == 1).all()


def test_an_array_is_not_read_once_its_push_is_cancelled(job):
    dense = job.dense_table("d", 2**22)
    for _ in range(10):
        values = np.ones(2**22, np.float32)
        push = dense.push_async(values, copy=False)
        push.cancel()
        push.exception()
        values[::-1] = 1000
    assert dense.pull().max() <= 10


def test_a_dropped_future_holds_its_array_until_the_call_is_done():
    with gw.LocalCluster(workers=2) as cluster:
        first, second = cluster.workers
        table = first.dense_table("t", 4, consistency="sync")
        first.step()
        out = np.empty(4, np.float32)
        alive = weakref.ref(out)
        table.pull_async(out)  # It waits for the second worker's step.
        del out
        gc.collect()
        assert first.steps == 1
        assert alive() is not None
        second.step()
        table.pull()
        assert alive() is None


def test_futures_time_out_and_cancel():
    with gw.LocalCluster(workers=2) as cluster:
        table = cluster.workers[0].dense_table("t", 1, init=gw.Constant(3), consistency="sync")
        cluster.workers[0].step()
        kept, cancelled = table.pull_async(), table.pull_async()
        with pytest.raises(TimeoutError):
            kept.result(timeout=0.01)
        assert not kept.done()
        cancelled.cancel()
        assert isinstance(cancelled.exception(), gw.CancelledError)
        cluster.workers[1].step()
        assert kept.exception() is None
    assert kept.result() == [3]
    assert cluster.workers[1].num_workers == 2
    with pytest.raises(gw.FailedPreconditionError, match="closed"):
        table.pull()


def test_a_failed_write_that_nobody_waited_for_is_reported(job):
    table = job.dense_table("t", 1)
    table.push_async([np.inf])
    with pytest.raises(gw.InvalidArgumentError, match=r"nobody waited for.*inf"):
        job.step()
    job.step()


def test_an_asynchronous_write_raises_a_lost_one_at_once(job):
    table = job.dense_table("t", 1)
    table.push_async([np.inf])
    table.pull()
    with pytest.raises(gw.InvalidArgumentError, match="nobody waited for"):
        table.push_async([1])
    assert table.push_pull([2]) == [2]


@pytest.mark.parametrize("end", ["save", "save_async", "finish"])
def test_a_failed_write_whose_future_is_held_is_reported(job, tmp_path, end):
    table = job.dense_table("t", 1)
    held = table.push_async([np.inf])
    held.add_done_callback(lambda future: None)
    wait_for(held.done, "the push")
    held.cancel()
    table.push([1])
    job.step()
    ends = {
        "save": lambda: job.save(tmp_path),
        "save_async": lambda: job.save_async(tmp_path).result(),
        "finish": job.finish,
    }
    with pytest.raises(gw.InvalidArgumentError, match="nobody waited for"):
        ends[end]()
    assert not list(tmp_path.glob("*/manifest.json"))
    assert isinstance(held.exception(), gw.InvalidArgumentError)


def test_a_failure_that_was_looked_at_is_not_reported_again(job, tmp_path):
    table = job.dense_table("t", 1)
    late = table.push_async([np.inf])
    table.pull()
    assert isinstance(late.exception(), gw.InvalidArgumentError)
    del late
    job.step()
    job.save(tmp_path)


def test_a_cluster_reports_the_lost_write_of_any_worker():
    cluster = gw.LocalCluster(workers=3)
    cluster.workers[2].dense_table("t", 1).push_async([np.nan])
    with pytest.raises(gw.InvalidArgumentError, match=r"worker/2.*nobody waited for"):
        cluster.finish()


def test_align_gives_all_workers_the_same_step():
    def work(job):
        table = job.dense_table("t", 1, consistency="sync")
        for _ in range(1 + 3 * job.rank):
            table.push_pull([1])
        job.align()
        return job.steps, table.pull().item()

    with gw.LocalCluster(workers=3) as cluster:
        assert cluster.for_each_worker(work) == [(7, 1 + 4 + 7)] * 3


def test_a_save_gives_its_own_folder(job, tmp_path):
    table, root = job.dense_table("t", 1), tmp_path / os.fsdecode(b"caf\xc3\xa9")
    first = job.save(root)
    table.push([5])
    job.step()
    second = job.save_async(root).result()
    assert (type(first), type(second)) == (str, str)
    assert {Path(first), Path(second)} == {each.parent for each in root.glob("*/manifest.json")}
    assert (job.restore(first).step, table.pull()) == (0, [0])
    assert (job.restore(second).step, table.pull()) == (1, [5])


@pytest.mark.parametrize("consistency", ["async", "sync"])
def test_a_table_shows_the_rate_that_any_worker_has_set(consistency):
    with gw.LocalCluster(workers=2) as cluster:
        mine, theirs = (
            job.dense_table("t", 1, optimizer=gw.Adam(lr=1, eps=0.5), consistency=consistency)
            for job in cluster.workers
        )
        theirs.set_learning_rate(0.25)
        assert mine.optimizer == gw.Adam(lr=0.25, eps=0.5)
        assert cluster.workers[0].dense_table("sums", 1).optimizer == gw.Sum()
    assert (mine.optimizer.lr, theirs.optimizer.lr) == (0.25, 0.25)


@pytest.mark.parametrize("consistency", ["async", "sync"])
@pytest.mark.parametrize("restore_first", [False, True])
@pytest.mark.parametrize(("opened", "in_use"), [(1, 0.25), (2, 2)])
def test_a_table_shows_the_rate_of_a_restore(tmp_path, consistency, restore_first, opened, in_use):
    with gw.local() as job:
        table = job.dense_table("t", 1, optimizer=gw.SGD(lr=1), consistency=consistency)
        table.set_learning_rate(0.25)
        job.save(tmp_path)
    with gw.local() as job:
        if restore_first:
            job.restore(tmp_path)
        table = job.dense_table("t", 1, optimizer=gw.SGD(lr=opened), consistency=consistency)
        if not restore_first:
            job.restore(tmp_path)
        assert (job.steps, table.push_pull([1])) == (0, [-in_use])
    assert table.optimizer.lr == in_use


def test_scan_erase_usage_and_learning_rate(job):
    table = job.sparse_table("t", 2, optimizer=gw.SGD(lr=1))
    table.set_learning_rate(2)
    table.push([1, 2, 3], ROWS)
    table.erase([2])
    found = {}
    table.scan(lambda keys, rows: found.update(zip(keys.tolist(), rows.tolist(), strict=True)))
    assert found == {1: [0, -2], 3: [-8, -10]}
    assert sum(held.rows for held in table.usage()) == 2
    with pytest.raises(ZeroDivisionError):
        table.scan(lambda keys, rows: 1 / 0)


def test_synchronous_workers_average():
    def work(job):
        table = job.dense_table("t", 1, optimizer=gw.SGD(lr=1), consistency="sync")
        return table.push_pull([2 * job.rank])[0]

    with gw.LocalCluster(workers=3) as cluster:
        assert cluster.for_each_worker(work) == [-2, -2, -2]


def test_save_and_restore(job, tmp_path):
    table = job.sparse_table("t", 2)
    with pytest.raises(gw.NotFoundError):
        job.restore(tmp_path)
    table.push([1, 2, 3], ROWS)
    job.step()
    job.save_async(tmp_path, state="cursor").result()
    table.push([1, 2, 3], ROWS)
    job.step()
    assert job.restore(str(tmp_path)) == (1, b"cursor")
    assert_array_equal(table.pull([1, 2, 3]), ROWS)


def test_safetensors_reads_a_checkpoint_and_an_export(job, programs, tmp_path):
    random = np.random.default_rng(0)
    ids = random.choice(random.integers(2**64, size=300, dtype=np.uint64), size=(200, 5))
    labels = random.normal(size=200)
    rows = job.sparse_table("rows", 4, optimizer=gw.Adam(lr=0.05), init=gw.Normal())
    head = job.dense_table("head", 4, optimizer=gw.SGD(lr=0.01), init=gw.Normal())
    for _ in range(20):
        summed, weights = rows.pull(ids).sum(axis=1), head.pull()
        errors = (summed @ weights - labels) / len(labels)
        rows.push(ids, np.broadcast_to(errors[:, None, None] * weights, (*ids.shape, 4)))
        head.push(errors @ summed)
        job.step()
    live = rows.pull(ids).sum(axis=1) @ head.pull()
    job.save(tmp_path / "saved")
    programs.succeeds("gradwire", "checkpoint", "export", "saved", "model.safetensors")

    for pattern in ("saved/*/*.safetensors", "model.safetensors"):
        files = [load_file(path) for path in tmp_path.glob(pattern)]
        by_key = {}
        for file in files:
            by_key.update(zip(file.get("rows.keys", []), file.get("rows.values", []), strict=True))
        (weights,) = [file["head.values"] for file in files if "head.values" in file]
        summed = np.array([[by_key[key] for key in row] for row in ids]).sum(axis=1)
        assert_array_equal(summed @ weights, live)


def test_ctrl_c_while_an_error_is_being_made_stays_a_keyboard_interrupt(job, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("gradwire._errors.from_status", interrupted)
    with pytest.raises(KeyboardInterrupt):
        job.sparse_table("users", dim=0)


def test_a_dropped_table_frees_its_name(job):
    old = job.sparse_table("t", 1)
    old.push([1], [5])
    with pytest.raises(gw.FailedPreconditionError, match="drop_table"):
        job.sparse_table("t", 2)
    job.drop_table("t")
    with pytest.raises(gw.NotFoundError):
        job.drop_table("t")
    assert job.sparse_table("t", 2).pull([1]).tolist() == [[0, 0]]
    with pytest.raises(gw.NotFoundError, match="dropped"):
        old.pull([1])


@pytest.mark.parametrize("consistency", ["async", "sync"])
def test_many_tables_take_one_request_for_each_lane(consistency):
    with gw.local(servers=2, lanes=2) as job:
        rules = gw.Sum(), gw.SGD(lr=2)
        sparse = [
            job.sparse_table(f"{n}", 1 + n, optimizer=rules[n % 2], consistency=consistency)
            for n in range(30)
        ]
        dense, keys = job.dense_table("d", 5000), np.arange(200).reshape(100, 2) % 150
        pushes = {table: (keys, np.ones((100, 2, table.dim))) for table in sparse}
        assert requests_of(job, lambda: job.push_many(pushes | {dense: np.arange(5000)})) == 4
        job.step()
        pulls = dict.fromkeys(sparse, keys) | {dense: None}
        assert requests_of(job, lambda: job.pull_many(pulls)) == 4
        pulled = job.pull_many(pulls)
        assert np.array_equal(pulled[dense], 5 * np.arange(5000))
        for n, table in enumerate(sparse):
            assert pulled[table].shape == (100, 2, 1 + n)
            assert (pulled[table].T == ((5, -10)[n % 2] * (1 + (keys < 50))).T).all()
        assert job.pull_many({}) == {}


def test_a_push_to_many_tables_is_refused_whole(job):
    sparse, dense, other = (
        job.sparse_table("s", 1),
        job.dense_table("d", 2),
        job.dense_table("o", 1),
    )
    for pushes, message in (
        ({dense: [1, np.nan]}, "NaN"),
        ({dense: [1]}, "shape"),
        ({job.sparse_table("t", 1): [1.0, 2.0]}, "tuple"),
        ({"d": [1, 1]}, "tuple"),
    ):
        with pytest.raises(gw.InvalidArgumentError, match=message) as caught:
            job.push_many({sparse: ([7], [1]), other: [1]} | pushes)
        assert caught.value.outcome == "not_applied"
    assert not any(x.any() for x in job.pull_many({sparse: [7], dense: None, other: None}).values())
    with pytest.raises(gw.InvalidArgumentError, match="None"):
        job.pull_many({sparse: None})
    with gw.local() as second, pytest.raises(gw.InvalidArgumentError, match="another node"):
        second.pull_many({sparse: [7]})


def test_an_array_may_change_once_a_push_to_many_has_begun(job):
    dense, ones = job.dense_table("d", 2**22), np.ones(2**22, np.float32)
    push = job.push_many_async({dense: ones})
    ones[:] = 5
    push.result()
    assert (dense.pull() == 1).all()


def test_hashed_ids_never_change():
    # These are XXH3's 64 bits.
    assert gw.hash_ids(["", b"abc"]).view(np.uint64).tolist() == [
        0x2D06800538D394C2,
        0x78AF5F94892F3950,
    ]
    words = [["é", "b"], ["b\0", ""]]
    ids = gw.hash_ids(words)
    assert (ids.shape, ids.dtype, len(set(ids.flat))) == ((2, 2), np.int64, 4)
    for same in (np.array(words[0]), iter(words[0]), ("é".encode(), b"b"), np.array(words).T[:, 0]):
        assert np.array_equal(gw.hash_ids(same), ids[0])
    assert (gw.hash_ids("b"), gw.hash_ids([]).shape) == (ids[0, 1], (0,))
    for bad in ([1], [None], [float("nan")], ["\ud800"], [["a"], ["b", "c"]]):
        with pytest.raises(gw.InvalidArgumentError, match="cannot take"):
            gw.hash_ids(bad)
