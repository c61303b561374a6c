"""Carrying a checkpoint into a job whose tables differ: job.warm_start, and what restore allows."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from saved import rows_of
from support import ROOT

import gradwire as gw

KEYS = np.arange(200)
ADAM = gw.Adam(lr=0.1)


def train(job, *tables, steps=1, seed=0):
    random = np.random.default_rng(seed)
    for _ in range(steps):
        for table in tables:
            if isinstance(table, gw.DenseTable):
                table.push(random.normal(size=table.size))
            else:
                table.push(KEYS, random.normal(size=(len(KEYS), table.dim)))
        job.step()


@pytest.fixture
def earlier(tmp_path):
    """The tables of a job that has saved to tmp_path after three steps."""
    with gw.local(servers=3) as job:
        tables = {
            "users": job.sparse_table("users", 4, optimizer=ADAM),
            "items": job.sparse_table("items", 4, optimizer=ADAM),
            "bias": job.dense_table("bias", 6, optimizer=ADAM, shape=(2, 3)),
        }
        train(job, *tables.values(), steps=3)
        job.save(tmp_path)
        yield tables


def test_a_warm_start_loads_what_fits_and_says_so(job, earlier, tmp_path):
    users = job.sparse_table("users", 4, optimizer=gw.SGD(), evict_idle_steps=9, init=gw.Normal())
    bias = job.dense_table("bias", 6, optimizer=gw.Adam(lr=0.5), consistency="sync")
    items, new = job.sparse_table("items", 5), job.sparse_table("new", 4)
    users.set([1, 999], np.ones((2, 4)))
    job.step()
    result = job.warm_start(tmp_path)
    assert result.checkpoint == str(tmp_path / "gradwire-checkpoint-000001")
    assert result.loaded == {"bias": "bias", "users": "users"}
    assert (result.with_state, result.unused, result.values) == (["bias"], ["items"], [])
    assert result.skipped.keys() == {"items", "new"}
    assert "rows of 5 floats" in result.skipped["items"]
    assert "no table" in result.skipped["new"]

    assert (job.steps, bias.optimizer.lr) == (1, 0.5)
    assert rows_of(users) == rows_of(earlier["users"]) | {999: np.ones(4, "f4").tobytes()}
    assert_array_equal(bias.pull(), earlier["bias"].pull())
    assert rows_of(items) == rows_of(new) == {}


@pytest.mark.parametrize(
    ("tables", "loaded", "unused"),
    [
        (["users"], {"users": "users"}, ["bias", "items"]),
        ([], {}, ["bias", "items", "users"]),
        ({"users": "items", "items": "users"}, {"users": "items", "items": "users"}, ["bias"]),
        ({"new": "users", "users": "users"}, {"new": "users", "users": "users"}, ["bias", "items"]),
    ],
)
def test_tables_are_chosen_by_a_list_or_a_map(job, earlier, tmp_path, tables, loaded, unused):
    opened = {name: job.sparse_table(name, 4) for name in ("users", "items", "new")}
    result = job.warm_start(tmp_path, tables)
    assert (result.loaded, result.unused) == (loaded, unused)
    assert result.skipped.keys() == opened.keys() - loaded.keys()
    for name, table in opened.items():
        assert rows_of(table) == (rows_of(earlier[loaded[name]]) if name in loaded else {})


@pytest.mark.parametrize("consistency", ["async", "sync"])
def test_the_same_optimizer_goes_on_with_its_state(job, earlier, tmp_path, consistency):
    users = job.sparse_table("users", 4, optimizer=ADAM, consistency=consistency)
    bias = job.dense_table("bias", 6, optimizer=ADAM, consistency=consistency)
    assert job.warm_start(tmp_path).with_state == ["bias", "users"]
    train(job, users, bias, steps=2, seed=1)
    train(earlier["users"].job, earlier["users"], earlier["bias"], steps=2, seed=1)
    assert rows_of(users) == rows_of(earlier["users"])
    assert_array_equal(bias.pull(), earlier["bias"].pull())
    assert job.steps == 2


def test_another_optimizer_starts_with_no_state(job, earlier, tmp_path):
    warm, fresh = (job.sparse_table(name, 4, optimizer=gw.Adagrad()) for name in ("users", "fresh"))
    train(job, warm)
    assert job.warm_start(tmp_path).with_state == []
    fresh.set(KEYS, earlier["users"].pull(KEYS))
    for table in (warm, fresh):
        train(job, table, seed=1)
    assert rows_of(warm) == rows_of(fresh)


def test_mistakes_are_explained_and_change_nothing(job, earlier, tmp_path):
    with pytest.raises(gw.FailedPreconditionError, match="open them first"):
        job.warm_start(tmp_path)
    users = job.sparse_table("users", 4)
    job.sparse_table("items", 5)
    job.dense_table("bias", 6, shape=(3, 2))
    for tables, error in [
        (["users", "items"], "rows of 5 floats"),
        (["users", "bias"], r"dense \[3, ?2\]"),
        (["users", "absent"], "absent.* is not open"),
        ({"users": "absent"}, "no table .absent.*bias, ?items, ?users"),
        ({"users": "bias"}, "dense"),
    ]:
        with pytest.raises(gw.FailedPreconditionError, match=error):
            job.warm_start(tmp_path, tables)
    for tables in ("users", users, [users], {"users": 1}, 3):
        with pytest.raises(gw.InvalidArgumentError, match="list of names"):
            job.warm_start(tmp_path, tables)
    with pytest.raises(gw.NotFoundError, match="absent"):
        job.warm_start(tmp_path / "absent")
    assert rows_of(users) == {}
    assert job.warm_start(tmp_path).loaded == {"users": "users"}


def test_a_table_that_is_opened_too_late_is_warned_of(job, earlier, tmp_path):
    job.sparse_table("users", 4)
    job.warm_start(tmp_path)
    with pytest.warns(UserWarning, match="'items' is opened after job.warm_start") as warned:
        job.sparse_table("items", 4)
    assert warned[0].filename == __file__


def test_all_workers_start_warm_together(earlier, tmp_path):
    def work(job):
        users = job.sparse_table("users", 4, consistency="sync")
        job.step()
        result = job.warm_start(tmp_path)
        assert_array_equal(users.pull(KEYS), saved)
        users.push(KEYS, np.ones((len(KEYS), 4)))
        job.step()
        assert_array_equal(users.pull(KEYS), saved + 3)
        return result.loaded, job.steps

    saved = earlier["users"].pull(KEYS)
    with gw.LocalCluster(workers=3, servers=2, replicas=2) as cluster:
        assert cluster.for_each_worker(work) == [({"users": "users"}, 2)] * 3


def test_the_first_format_gives_a_warm_start(job):
    bias = job.dense_table("bias", 3)
    assert job.warm_start(ROOT / "tests/checkpoint/samples/v1").unused == ["users"]
    assert (bias.pull().tolist(), job.steps) == ([-0.5, -1, -1.5], 0)


LIMITS = [
    {"admit_after": 3},
    {"evict_idle_steps": 5},
    {"max_bytes": 2**24},
    {"max_bytes": 2**24, "evict_at_cap": True},
]


@pytest.mark.parametrize("limits", LIMITS, ids=lambda limits: "+".join(limits))
@pytest.mark.parametrize("added", [True, False], ids=["added", "removed"])
@pytest.mark.parametrize("restore_first", [False, True])
def test_a_restore_takes_changed_limits(job, tmp_path, limits, added, restore_first):
    before, after = ({}, limits) if added else (limits, {})
    with gw.local() as first:
        saved = first.sparse_table("t", 4, optimizer=ADAM, **before)
        train(first, saved, steps=7)
        first.save(tmp_path)
        if restore_first:
            job.restore(tmp_path)
        table = job.sparse_table("t", 4, optimizer=ADAM, **after)
        if not restore_first:
            job.restore(tmp_path)
        assert (job.steps, rows_of(table)) == (7, rows_of(saved))
        train(first, saved)
        train(job, table)
        assert rows_of(table) == rows_of(saved)

    # The limits in force are the program's, not the checkpoint's.
    table.push([999], np.ones((1, 4)))
    assert (999 in rows_of(table)) == ("admit_after" not in after)
    for _ in range(20):
        job.step()
    assert (0 in rows_of(table)) == ("evict_idle_steps" not in after)
    job.restore(job.save(tmp_path))


@pytest.mark.parametrize(
    "options", [{"dim": 5}, {"optimizer": gw.SGD()}, {"init": gw.Normal()}], ids=str
)
@pytest.mark.parametrize("restore_first", [False, True])
def test_other_differences_point_to_a_warm_start(job, earlier, tmp_path, options, restore_first):
    calls = [
        lambda: job.sparse_table("users", **{"dim": 4, "optimizer": ADAM} | options),
        lambda: job.restore(tmp_path),
    ]
    first, second = reversed(calls) if restore_first else calls
    first()
    with pytest.raises(gw.Error, match="warm_start"):
        second()
