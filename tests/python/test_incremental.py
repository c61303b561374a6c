"""A chain of incremental checkpoints restores as a whole checkpoint does."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from saved import bytes_in, is_incremental, rows_of
from support import wait_for

import gradwire as gw

ROWS, DIM = 20_000, 8


class Model:
    """A large table of which little changes, so that a chain pays, and a dense one."""

    def __init__(self, job, optimizer=None, consistency="async", **options):
        common = {
            "optimizer": optimizer or gw.Adam(lr=0.1),
            "init": gw.Normal(),
            "consistency": consistency,
        }
        self.job = job
        self.rows = job.sparse_table("rows", DIM, **common, **options)
        self.dense = job.dense_table("dense", 50, **common)
        self.still = job.sparse_table("still", 32)

    def fill(self, count=ROWS):
        self.still.set(np.arange(ROWS), np.ones((ROWS, 32)))
        self.rows.push(np.arange(count), np.ones((count, DIM)))
        self.job.step()
        return self

    def train(self, steps=1, among=2 * ROWS):
        """What a step does depends only on its number."""
        for _ in range(steps):
            random = np.random.default_rng(self.job.steps)
            self.rows.push(random.integers(among, size=100), random.normal(size=(100, DIM)))
            self.dense.push(random.normal(size=50))
            self.job.step()
            self.rows.erase(random.integers(among, size=20))

    def save(self, folder):
        return self.job.save(folder, incremental=True)

    def values(self):
        return self.job.steps, rows_of(self.rows), self.dense.pull().tobytes()


def assert_restores(model, folder, among=2 * ROWS, **options):
    """Trains on in both jobs, since the optimizer's state shows only then."""
    with gw.local(servers=3) as job:
        restored = Model(job, **options)
        job.restore(folder)
        assert restored.values() == model.values()
        assert len(rows_of(restored.still)) == ROWS
        for each in (model, restored):
            each.train(4, among)
        assert restored.values() == model.values()


def test_an_incremental_save_writes_only_the_changes(job, tmp_path):
    model = Model(job).fill()
    first = model.save(tmp_path)
    model.train()
    second = job.save_async(tmp_path, "cursor", incremental=True).result()
    third = job.save(tmp_path, "later", incremental=True)
    assert [is_incremental(each) for each in (first, second, third)] == [False, True, True]
    assert bytes_in(third) < bytes_in(second) < bytes_in(first) / 20
    assert not is_incremental(job.save(tmp_path))
    assert job.restore(second) == (2, b"cursor")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"optimizer": gw.SGD(lr=0.1, momentum=0.9), "consistency": "sync"},
        {"optimizer": gw.Ftrl(l1=0.1), "admit_after": 2},
        {"optimizer": gw.Adagrad(), "evict_idle_steps": 3},
        {"admit_after": 2, "evict_idle_steps": 3, "consistency": "sync"},
        {"max_bytes": 2**17, "evict_at_cap": True},
    ],
    ids=["adam", "sync", "admission", "eviction", "both", "cap"],
)
def test_a_chain_restores_to_the_bit(job, tmp_path, options):
    model = Model(job, **options).fill(500)
    model.save(tmp_path)
    for _ in range(4):
        model.train(2, among=1500)
        assert is_incremental(model.save(tmp_path))
    with gw.open_checkpoint(tmp_path) as reader:
        assert rows_of(reader.table("rows")) == rows_of(model.rows)
    assert_restores(model, tmp_path, among=1500, **options)


def test_a_compacted_chain_restores_to_the_bit(job, programs, tmp_path):
    options = {"admit_after": 2, "evict_idle_steps": 5}
    model, chain = Model(job, **options).fill(500), []
    for _ in range(3):
        model.train(2, among=500)
        chain.append(model.save(tmp_path / "saved"))
    programs.succeeds("gradwire", "checkpoint", "compact", "saved")
    for link in chain:
        shutil.rmtree(link)
    assert_restores(model, tmp_path / "saved", among=500, **options)
    # The job's next save is newer than the copy.
    model.save(tmp_path / "saved")
    assert_restores(model, tmp_path / "saved", among=500, **options)


def test_a_row_may_go_and_come_back_between_saves(job, tmp_path):
    model = Model(job).fill(10)
    model.save(tmp_path)
    for erased, pushed in [([1, 2], [2, 50]), ([50, 2], [1]), ([1], [])]:
        model.rows.push([99], np.ones((1, DIM)))
        model.rows.erase([99, *erased])
        model.rows.push(pushed, np.ones((len(pushed), DIM)))
        assert is_incremental(model.save(tmp_path))
    assert rows_of(model.rows).keys() == {0, *range(3, 10)}
    assert_restores(model, tmp_path, among=100)


def test_tables_may_come_and_go_between_saves(job, tmp_path):
    model = Model(job).fill(500)
    job.sparse_table("gone", 2).set([1], [[1, 2]])
    model.save(tmp_path)
    for name in ("gone", "rows", "dense"):
        job.drop_table(name)
    model = Model(job)
    job.sparse_table("new", 1).set([4], [[5]])
    model.train()
    assert is_incremental(model.save(tmp_path))
    with gw.open_checkpoint(tmp_path) as reader:
        assert reader.tables() == ["dense", "new", "rows", "still"]
        assert reader.table("new").pull([4]) == [[5]]
    assert_restores(model, tmp_path)


def test_each_folder_has_its_own_chain(job, tmp_path):
    model = Model(job).fill()
    folders = tmp_path / "often", tmp_path / "seldom"
    for folder in folders:
        assert not is_incremental(model.save(folder))
    for _ in range(3):
        model.train()
        assert is_incremental(model.save(folders[0]))
    assert is_incremental(model.save(folders[1]))
    assert_restores(model, folders[1])
    assert is_incremental(model.save(folders[0]))
    assert_restores(model, folders[0])


def test_a_save_is_whole_when_a_chain_would_cost_more(job, tmp_path):
    table, kinds = job.sparse_table("t", 32), []
    for count in (ROWS, 10, ROWS, *[ROWS // 5] * 5):
        table.push(np.arange(count), np.ones((count, 32)))
        kinds.append(is_incremental(job.save(tmp_path, incremental=True)))
    assert kinds[:4] == [False, True, False, True]
    assert False in kinds[4:]


@pytest.mark.parametrize("load", ["restore", "warm_start"])
def test_a_chain_is_right_after_loading_an_earlier_checkpoint(job, tmp_path, load):
    model = Model(job).fill(500)
    first = model.save(tmp_path)
    model.train(2, among=600)
    model.save(tmp_path)
    getattr(job, load)(first)
    model.save(tmp_path)
    assert_restores(model, tmp_path, among=600)


@pytest.mark.parametrize("link", [0, 1])
def test_a_missing_link_is_refused_by_name(job, tmp_path, link):
    model, chain = Model(job).fill(), []
    for _ in range(3):
        model.train()
        chain.append(Path(model.save(tmp_path)))
    shutil.rmtree(chain[link])
    before = model.values()
    for read in (job.restore, job.warm_start, gw.open_checkpoint):
        with pytest.raises(gw.DataLossError, match=chain[link].name):
            read(tmp_path)
    assert model.values() == before
    # The job does not build on a broken chain.
    assert not is_incremental(model.save(tmp_path))
    assert_restores(model, tmp_path)


def test_pruning_spares_what_a_kept_checkpoint_needs(tmp_path):
    with gw.local(checkpoint_keep=2) as job:
        model, chain = Model(job).fill(), []
        for _ in range(5):
            model.train()
            chain.append(Path(model.save(tmp_path)))
        assert_restores(model, tmp_path)
        job.save(tmp_path)
        with gw.open_checkpoint(chain[-1]) as reader:
            assert len(rows_of(reader.table("still"))) == ROWS
        job.save(tmp_path)
        wait_for(lambda: not any(each.exists() for each in chain), "the chain to be pruned")
        assert_restores(model, tmp_path)


def test_automatic_saves_can_be_incremental(tmp_path):
    settings = {"checkpoint_dir": tmp_path, "checkpoint_interval": "50ms"}
    with gw.local(checkpoint_incremental=True, checkpoint_keep=10**6, **settings) as job:
        model = Model(job, consistency="sync").fill()
        with gw.open_checkpoint(tmp_path, follow=True, wait=120) as reader:

            def saved_a_link():
                model.train()
                return reader.step > 3 and is_incremental(last := reader.checkpoint) and last

            link = wait_for(saved_a_link, "an incremental checkpoint")
            with gw.local(servers=2) as other:
                restored = Model(other, consistency="sync")
                step = other.restore(link).step
                restored.train(job.steps - step)
                assert restored.dense.pull().tobytes() == model.dense.pull().tobytes()
                assert len(rows_of(restored.still)) == ROWS


def test_a_chain_goes_on_through_a_failover_and_a_resize(programs, script, tmp_path):
    command = script(f"""
        sys.path[:0] = {[str(Path(__file__).parent), str(Path(__file__).parents[1] / "e2e")]}
        from test_incremental import Model

        with gw.connect() as job:
            model = Model(job).fill()
            for turn in "012":
                model.train()
                model.save("chain")
                model.train()
                print("waiting", turn)
                while not os.path.exists(turn):
                    time.sleep(0.01)
            print("saved", model.save("chain"))
            job.save("whole")
    """)
    run = "gradwire", "run", "--job-dir", "job", "--servers", 3, "--replicas", 2
    process = programs.start(*run, "--", *command)
    nodes = programs.wait_until_ready("job")
    disturbances = [
        lambda: programs.succeeds("gradwire", "scale", "--job-dir", "job", "--servers", 4),
        lambda: programs.succeeds("gradwire", "drain", "server/1", "--job-dir", "job"),
        lambda: os.kill(nodes["server/0"]["pid"], signal.SIGKILL),
    ]
    for turn, disturb in enumerate(disturbances):
        wait_for(lambda turn=turn: f"waiting {turn}" in process.stdout, "a save")
        disturb()
        (tmp_path / str(turn)).touch()
    assert is_incremental(process.succeeds().partition("saved ")[2].strip())
    with gw.local() as job:
        model = Model(job)
        job.restore(tmp_path / "whole")
        assert_restores(model, tmp_path / "chain")
