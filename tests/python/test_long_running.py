"""Half precision, eviction by use and by time, and memory that stays bounded."""

import contextlib
import datetime
import functools
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from saved import rows_of
from support import ROOT, checkpoints, free_port, get, usage_of, wait_for

import gradwire as gw

HALVES = ["float16", "bfloat16"]
MIB = 2**20


def held(table):
    usage = table.usage()
    return sum(each.rows for each in usage), sum(each.bytes for each in usage)


def train(job, table, steps):
    for _ in range(steps):
        random = np.random.default_rng(job.steps)
        table.push(random.integers(300, size=200), random.normal(size=(200, table.dim)) * 0.01)
        job.step()


@pytest.mark.parametrize("storage", HALVES)
def test_half_precision_gives_the_same_bits_on_any_servers_and_through_a_restore(storage, tmp_path):
    options = {"optimizer": gw.Adam(lr=1e-4), "init": gw.Normal(), "consistency": "sync"}
    with gw.local(servers=1) as job:
        table = job.sparse_table("rows", 9, storage=storage, **options)
        for _ in range(2):
            train(job, table, 5)
            job.save(tmp_path, incremental=True)
        at_save, unseen = rows_of(table), table.pull([10**9])
        train(job, table, 10)
        expected = rows_of(table)
    with gw.local(servers=3, replicas=2, partitions=7) as job:
        table = job.sparse_table("rows", 9, storage=storage, **options)
        job.restore(tmp_path)
        assert rows_of(table) == at_save
        train(job, table, 10)
        assert rows_of(table) == expected
    with gw.open_checkpoint(tmp_path) as reader:
        assert rows_of(reader.table("rows")) == at_save
        assert (reader.table("rows").pull([10**9]) == unseen).all()


@pytest.mark.parametrize("opens_first", [True, False])
def test_a_restore_converts_the_storage_or_names_the_value_that_does_not_fit(opens_first, tmp_path):
    with gw.local() as job:
        job.sparse_table("small", 1).set([1], [[1.0001]])
        job.sparse_table("large", 1).set([1], [[1e6]])
        job.save(tmp_path)

    def restored(name, storage):
        with gw.local() as job:
            if opens_first:
                job.sparse_table(name, 1, storage=storage)
            job.restore(tmp_path)
            return job.sparse_table(name, 1, storage=storage).pull([1]).item()

    assert restored("small", "float16") == 1
    assert restored("large", "bfloat16") == 999424
    with pytest.raises(gw.InvalidArgumentError, match="ends at 65504"):
        restored("large", "float16")


def test_a_set_beyond_float16_writes_nothing(job):
    table = job.sparse_table("rows", 1, storage="float16")
    with pytest.raises(gw.InvalidArgumentError, match="for key 99"):
        table.set(np.arange(100), np.arange(100).reshape(-1, 1) * 665.0)
    assert held(table)[0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"storage": "half"}, "float32, float16 or bfloat16"),
        ({"storage": "float16", "init": gw.Constant(1e5)}, "storage ends at 65504"),
        ({"evict_by": "lfu", "max_bytes": MIB}, "age or frequency"),
        ({"evict_by": "frequency"}, "set max_bytes"),
        ({"evict_by": "age"}, "evict_by .* set max_bytes"),
        ({"evict_by": "age", "max_bytes": MIB, "evict_at_cap": False}, "leave out evict_at_cap"),
        ({"evict_idle_time": True}, "seconds or a timedelta"),
        ({"evict_idle_time": np.timedelta64(6000, "W")}, "100 years"),
        ({"evict_idle_time": -1}, "seconds or a timedelta"),
        ({"evict_idle_time": "1h"}, "seconds or a timedelta"),
        ({"evict_idle_time": 1e12}, "100 years"),
    ],
)
def test_bad_options_are_refused(job, options, message):
    with pytest.raises(gw.InvalidArgumentError, match=message):
        job.sparse_table("rows", 1, **options)


@pytest.mark.parametrize("consistency", ["async", "sync"])
def test_counts_come_from_before_the_merge_and_outlast_a_restore(consistency, tmp_path):
    options = {"max_bytes": MIB, "evict_by": "frequency", "consistency": consistency}
    often, once = np.arange(500), np.arange(500, 1000)
    with gw.local(servers=2) as job:
        table = job.sparse_table("rows", 1, **options)
        table.push(np.concatenate([*[often] * 8, once]), np.ones((4500, 1)))
        job.step()
        job.save(tmp_path)
    with gw.local(partitions=5) as job:
        table = job.sparse_table("rows", 1, **options)
        job.restore(tmp_path)
        for first in range(10**6, 10**6 + 200_000, 5000):
            table.push(np.arange(first, first + 5000), np.ones((5000, 1)))
            job.step()
        assert (table.pull(often) == 8).all()
        assert not table.pull(once).any()


def drifting_clicks(step, ids=200_000, fields=8, batch=512, lifetime=1500):
    """Ranks follow Zipf's law, and each passes to a new id once in a lifetime."""
    random = np.random.default_rng(step)
    ranks = ((1 - random.random((batch, fields)) * (1 - ids**-0.05)) ** -20).astype(np.int64)
    keys = ranks + ids * ((step + ranks * 7919) // lifetime)
    weights = np.sin(keys * 12.9898) * 1.2
    return keys, random.random(batch) < 1 / (1 + np.exp(-weights.sum(1)))


def auc(scores, labels):
    ranks = np.argsort(np.argsort(scores))
    clicks = labels.sum()
    return (ranks[labels].sum() - clicks * (clicks - 1) / 2) / (clicks * (~labels).sum())


def test_eviction_by_frequency_beats_eviction_by_age_on_drifting_ids(job):
    """Each cap holds a tenth of the ids that are in use. A batch is scored before it is learnt."""
    caps = {"age": 20_000 * 68, "frequency": 20_000 * 78}
    results = {}
    for order, cap in caps.items():
        table = job.sparse_table(
            order, 1, optimizer=gw.Adagrad(lr=0.3), max_bytes=cap, evict_by=order
        )
        scored = []
        for step in range(3000):
            keys, labels = drifting_clicks(step)
            logits = table.pull(keys).sum((1, 2))
            scored.append((logits, labels))
            errors = 1 / (1 + np.exp(-logits)) - labels
            table.push(keys, np.broadcast_to(errors[:, None, None], (*keys.shape, 1)))
        results[order] = auc(*map(np.concatenate, zip(*scored[1500:], strict=True)))
        assert held(table)[0] == pytest.approx(20_000, rel=0.01)
    print(results)
    assert results["frequency"] > results["age"] + 0.002


def test_the_example_keeps_its_regulars_within_its_cap(programs):
    words = programs.succeeds(sys.executable, ROOT / "examples/endless_ids.py").split()
    assert 6 < float(words[0]) <= 8
    assert float(words[-1]) > 0.9


def test_idle_rows_expire_by_time_with_no_step_or_write(job):
    brief = job.sparse_table("brief", 1, evict_idle_time=0.05)
    lasting = job.sparse_table("lasting", 1, evict_idle_time=datetime.timedelta(hours=1))
    for table in (brief, lasting):
        table.push(np.arange(1000), np.ones((1000, 1)))
    wait_for(lambda: held(brief)[0] == 0, "the rows to expire")
    assert not brief.pull(np.arange(1000)).any()
    assert lasting.pull(np.arange(1000)).all()


def test_a_restored_table_that_does_not_fit_in_halves_says_how_to_go_on(job, tmp_path):
    job.sparse_table("rows", 1).set([1, 2], [[1e5], [0.1]])
    job.save(tmp_path)
    job.drop_table("rows")
    job.restore(tmp_path)
    with pytest.raises(gw.InvalidArgumentError, match="drop the table, open it, and restore"):
        job.sparse_table("rows", 1, storage="float16")
    job.drop_table("rows")
    table = job.sparse_table("rows", 1)
    job.restore(tmp_path)
    assert (table.pull([1, 2]) == np.float32([[1e5], [0.1]])).all()


def test_keep_renews_only_living_rows_and_reaches_an_incremental_save(job, tmp_path):
    table = job.sparse_table("rows", 1, evict_idle_steps=2)
    job.sparse_table("still", 64).set(np.arange(5000), np.ones((5000, 64)))
    table.push([1, 2], [[1], [2]])
    job.save(tmp_path, incremental=True)
    for _ in range(2):
        job.step()
    table.keep([1, 3])
    job.save(tmp_path, incremental=True)
    job.restore(tmp_path)
    job.step()
    table.keep([2])
    assert rows_of(table).keys() == {1}
    assert table.pull([1]).item() == 1


@pytest.mark.parametrize("evict_by", ["age", "frequency"])
@pytest.mark.parametrize(("consistency", "steps"), [("async", 0), ("async", 1), ("sync", 1)])
def test_a_kept_row_is_not_evicted(consistency, steps, evict_by):
    with gw.local(partitions=1) as job:
        table = job.sparse_table(
            "rows", 1, max_bytes=16384, evict_by=evict_by, consistency=consistency
        )
        table.set([0, 1], [[1], [1]])
        for key in range(2, 1000):
            for _ in range(steps):
                job.step()
            table.keep([0])
            table.push([key], [[1]])
        assert table.pull([0, 1]).tolist() == [[1], [0]]


@pytest.mark.parametrize("consistency", ["async", "sync"])
def test_a_row_lives_while_any_worker_keeps_it(programs, script, consistency):
    worker = script(f"""
        with gw.connect() as job:
            table = job.sparse_table("rows", 1, evict_idle_steps=3, consistency="{consistency}")
            keys = np.arange(300)
            if job.rank == 0:
                table.set(keys, keys[:, None] + 1)
            for _ in range(10):
                job.barrier()
                if job.rank < 2:
                    table.keep(keys[job.rank :: 3])
                job.step()
            job.barrier()
            assert (table.pull(keys)[:, 0] == np.where(keys % 3 < 2, keys + 1, 0)).all()
    """)
    nodes = "--workers", 3, "--servers", 3, "--replicas", 2
    programs.succeeds("gradwire", "run", *nodes, "--", *worker)


@pytest.mark.parametrize("slow", [0, 1])
def test_a_synchronous_keep_belongs_to_its_step_whoever_is_ahead(programs, script, slow):
    worker = script(f"""
        with gw.connect() as job:
            table = job.sparse_table("rows", 1, evict_idle_steps=2, consistency="sync")
            if job.rank == {slow}:
                job.barrier()
            for step in range(6):
                if job.rank == 0 and step == 0:
                    table.push([7, 8, 9], [[1], [1], [1]])
                if job.rank == 1 and step > 0:
                    table.keep([7] if step < 4 else [7, 8])  # By then, row 8 has expired.
                job.step()
            if job.rank != {slow}:
                job.barrier()
            assert table.pull([7, 8, 9]).tolist() == [[1], [0], [0]]
    """)
    programs.succeeds("gradwire", "run", "--workers", 2, "--", *worker)


def test_rows_that_expire_together_are_in_no_checkpoint_or_count(job, tmp_path):
    table = job.sparse_table("rows", 1, evict_idle_steps=1)
    job.sparse_table("still", 64).set(np.arange(50_000), np.ones((50_000, 64)))
    table.push(np.arange(300_000), np.ones((300_000, 1)))
    job.step()
    job.save(tmp_path, incremental=True)
    table.push([7], [[1]])
    job.step()
    job.save(tmp_path, incremental=True)
    assert held(table)[0] == 1
    with gw.open_checkpoint(tmp_path) as reader:
        assert list(rows_of(reader.table("rows"))) == [7]


@pytest.mark.parametrize("dim", [1, 64])
@pytest.mark.parametrize("evict_by", ["age", "frequency"])
def test_max_bytes_bounds_usage(job, tmp_path, dim, evict_by):
    table = job.sparse_table("rows", dim, max_bytes=4 * MIB, evict_by=evict_by)
    for first in range(0, 600_000, 50_000):
        table.push(np.arange(first, first + 50_000), np.ones((50_000, dim), np.float32))
        assert held(table)[1] <= 4 * MIB
        if first == 100_000:
            job.save(tmp_path)
    assert held(table)[1] > 2 * MIB


def test_status_and_metrics_count_one_copy_of_each_table_on_any_servers(programs, script):
    name, port = 'a "capped"\\table\n', free_port()
    env = {"GRADWIRE_SCHEDULER": f"127.0.0.1:{free_port()}", "GRADWIRE_SERVERS": 3}
    env["GRADWIRE_REPLICAS"] = 2
    programs.start("gradwire", "scheduler", "--http-port", port, env=env)
    servers = [programs.start("gradwire", "server", "--rank", rank, env=env) for rank in range(3)]
    worker = script(f"""
        with gw.connect() as job:
            table = job.sparse_table({name!r}, 4, max_bytes=2**20, evict_by="age")
            for turn in range(3):
                table.push(np.arange(50_000) + turn * 50_000, np.ones((50_000, 4)))
                print(sum(each.rows for each in table.usage()))
                while not os.path.exists(f"after-{{turn}}"):
                    time.sleep(0.01)
    """)
    worker = programs.start(*worker, env=env)

    def counted(expected):
        tables = json.loads(programs.succeeds("gradwire", "status", "--json", env=env))["tables"]
        return tables and tables[0].pop("bytes") <= MIB and tables == [expected]

    # Each change follows a push at once, before any heartbeat need have reported it.
    for turn in range(3):
        wait_for(lambda turn=turn: worker.stdout.count("\n") > turn, "a push")
        if turn == 0:
            programs.succeeds("gradwire", "drain", "server/2", env=env)
        elif turn == 1:
            servers[1].kill()
        rows, pushed = int(worker.stdout.split()[-1]), 50_000 * (turn + 1)
        assert 0 < rows < 50_000
        expected = {"name": name, "rows": rows, "admissions": pushed, "evictions": pushed - rows}
        wait_for(functools.partial(counted, expected), "the counts")
        if turn < 2:
            (programs.folder / f"after-{turn}").touch()

    metrics, label = get(port, "/metrics")[1], r'{table="a \"capped\"\\table\n"}'
    assert f"gradwire_table_rows{label} {rows}\n" in metrics
    assert f"gradwire_table_admissions_total{label} {pushed}\n" in metrics
    assert f"gradwire_table_evictions_total{label} {pushed - rows}\n" in metrics
    assert f"gradwire_table_size_bytes{label} " in metrics


def resident():
    return usage_of(os.getpid())["resident_kib"] * 1024


@pytest.mark.parametrize("how", ["erase", "drop", "expire"])
def test_the_memory_of_rows_goes_back_to_the_system(job, how):
    kept = job.sparse_table("kept", 64)
    table = job.sparse_table("rows", 64, evict_idle_steps=1)
    spans = [np.arange(first, first + 5000) for first in range(0, 800_000, 5000)]
    for keys in spans:
        table.set(keys, np.ones((len(keys), 64), np.float32))
        kept.set(keys[::10], np.full((len(keys) // 10, 64), 2, np.float32))
    full = resident()
    if how == "drop":
        job.drop_table("rows")
    for keys in spans if how == "erase" else spans[:2]:
        table.erase(keys) if how == "erase" else job.step()
    wait_for(lambda: resident() < full - 190 * MIB, "the memory to be freed")
    assert (kept.pull(np.arange(0, 800_000, 10)) == 2).all()


@pytest.mark.parametrize(("dropped", "saves"), [(["a"], 2), (["a", "b"], 1)])
def test_the_last_save_hides_no_checkpoint_behind_dropped_tables(tmp_path, dropped, saves):
    with contextlib.suppress(LookupError), gw.local(checkpoint_dir=tmp_path) as job:
        for name in "ab":
            job.sparse_table(name, 1).push([1], [[1]])
        job.save(tmp_path)
        for name in dropped:
            job.drop_table(name)
            job.sparse_table(name, 1)
        raise LookupError("as a restore might fail")
    assert len(checkpoints(tmp_path)) == saves


def test_a_table_that_holds_little_takes_little(job):
    for number in range(2000):
        if number == 500:  # The links' buffers have been touched by now.
            before = resident()
        table = job.sparse_table(f"table-{number}", 16, optimizer=gw.SGD(lr=0.1))
        table.push(np.arange(50), np.ones((50, 16)))
    print((resident() - before) / 1500, held(table))
    assert held(table)[1] < 64 * 1024
    assert resident() - before < 1500 * 64 * 1024


def test_what_many_small_tables_take_goes_back_after_a_save_and_a_drop(programs, script):
    worker = script("""
        with gw.connect() as job:
            tables = [job.sparse_table(f"table-{number}", 8) for number in range(1000)]
            job.push_many({table: (np.arange(100), np.ones((100, 8))) for table in tables})

            def show(phase):
                print(phase)
                while not os.path.exists(phase + ".seen"):
                    time.sleep(0.01)

            show("filled")
            job.save("saved")
            show("saved")
            for table in tables:
                job.drop_table(table.name)
            show("dropped")
    """)
    run = programs.start("gradwire", "run", "--job-dir", "job", "--lanes", 1, "--", *worker)
    server = programs.wait_until_ready("job")["server/0"]["pid"]
    wait_for(lambda: "filled" in run.stdout, "the tables")
    before = usage_of(server)["resident_kib"]
    (programs.folder / "filled.seen").touch()
    wait_for(lambda: "saved" in run.stdout, "the save")
    wait_for(lambda: usage_of(server)["resident_kib"] < 1.4 * before, "the memory to be freed")
    (programs.folder / "saved.seen").touch()
    wait_for(lambda: "dropped" in run.stdout, "the drops")
    wait_for(lambda: usage_of(server)["resident_kib"] < 0.7 * before, "the tables' memory")


def test_a_save_under_writes_to_every_row_stays_within_a_fifth_more_memory(job, tmp_path):
    table = job.sparse_table("rows", 64)
    spans = [np.arange(first, first + 10_000) for first in range(0, 2_000_000, 10_000)]
    ones = np.ones((10_000, 64), np.float32)
    for keys in spans:
        table.push(keys, ones)
    before, share = resident(), held(table)[1]
    Path("/proc/self/clear_refs").write_text("5")
    saving = job.save_async(tmp_path)
    for keys in spans:
        table.push(keys, ones)
    saving.result()
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    print((peak - before) / share)
    assert peak - before < share / 5
    with gw.open_checkpoint(tmp_path) as reader:
        assert (reader.table("rows").pull(np.arange(0, 2_000_000, 97)) == 1).all()
