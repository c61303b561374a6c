"""Reading a model from outside its job: gw.attach and gw.open_checkpoint."""

import copy
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file
from saved import damage, is_incremental, rows_of
from support import ROOT, free_port, wait_for

import gradwire as gw

KEYS = np.arange(300)

# Each of two workers adds 1 to every float in each step, until the file "stop" appears. While the
# file "hold" exists, worker 1 leaves its step open.
TRAINER = """
    with gw.connect() as job:
        keys = np.arange(300)
        rows = job.sparse_table("rows", 16, consistency="sync")
        bias = job.dense_table("bias", 6, consistency="sync", shape=(2, 3))
        job.sparse_table("unseen", 2, init=gw.Constant(7))
        while b"True" not in job.all_gather(str(os.path.exists("stop"))):
            job.push_many({rows: (keys, np.ones((300, 16))), bias: np.ones(6)})
            if job.rank == 1 and os.path.exists("hold"):
                print("holding", job.steps)
                while os.path.exists("hold"):
                    time.sleep(0.01)
            job.step()
            assert (rows.pull(keys) == 2 * job.steps).all()
            time.sleep(0.005)
"""


class LiveJob:
    def __init__(self, programs, command, *flags):
        self.folder = programs.folder / "job"
        self._programs = programs
        run = "gradwire", "run", "--job-dir", "job", "--workers", 2, "--servers", 2
        self.process = programs.start(*run, *flags, "--", *command)
        self.nodes = programs.wait_until_ready("job")
        with gw.attach(job_dir=self.folder) as reader:
            wait_for(lambda: len(reader.tables()) == 3, "the tables")
            see_training(reader.table("rows"))

    def stop(self):
        (self._programs.folder / "stop").touch()
        self.process.succeeds()


@pytest.fixture
def live_job(programs, script):
    return lambda *flags: LiveJob(programs, script(TRAINER), *flags)


def see_training(rows, steps=5):
    """Waits for some more steps, and checks every pull on the way."""

    def step():
        values = rows.pull(KEYS)
        assert (values == values[:, :1]).all(), "a row is torn"
        assert (values % 2 == 0).all(), "a step is half applied"
        return values.min() / 2

    first = step()
    wait_for(lambda: step() >= first + steps, "more steps")


def test_an_attached_reader_reads_every_table(live_job, tmp_path):
    job = live_job()
    (tmp_path / "hold").touch()
    held = wait_for(lambda: job.process.stdout.partition("holding")[2].split(), "an open step")
    applied = 2 * int(held[0])
    with gw.attach(job_dir=job.folder) as reader:
        assert reader.tables() == ["bias", "rows", "unseen"]
        bias, rows, unseen = map(reader.table, reader.tables())
        assert (rows.dense, rows.dim, bias.dense, bias.size) == (False, 16, True, 6)
        assert bias.shape == (2, 3)
        assert (reader.checkpoint, reader.step, reader.refresh()) == (None, None, False)

        # The servers hold the open step's gradients, and show none of them.
        assert_array_equal(rows.pull([[1, 2], [2, 299]]), np.full((2, 2, 16), applied))
        assert rows_of(rows) == dict.fromkeys(range(300), np.full(16, applied, "f4").tobytes())
        pulled = reader.pull_many({bias: None, unseen: [5], rows: []})
        assert pulled[bias].tolist() == [applied] * 6
        assert pulled[unseen].tolist() == [[7, 7]]
        assert pulled[rows].shape == (0, 16)
        assert rows_of(unseen) == {}
        with pytest.raises(gw.NotFoundError, match="absent"):
            reader.table("absent")

        (tmp_path / "hold").unlink()
        see_training(rows)
        job.stop()
        with pytest.raises(gw.FailedPreconditionError, match="ended"):
            wait_for(lambda: rows.pull(KEYS) is None, "the reader to notice")
    with pytest.raises(gw.UnavailableError, match="ended"):
        gw.attach(job_dir=job.folder)


def test_a_reader_that_hangs_or_dies_does_not_disturb_training(live_job, programs, script):
    job = live_job()
    command = script("""
        rows = gw.attach(job_dir="job").table("rows")
        rows.pull([0])
        print("reading")
        while True:
            rows.pull(np.arange(20_000))
    """)
    hung, killed = programs.start(*command), programs.start(*command)
    wait_for(lambda: hung.stdout and killed.stdout, "the readers")
    hung.send_signal(signal.SIGSTOP)
    killed.kill()
    with gw.attach(job_dir=job.folder) as reader:
        see_training(reader.table("rows"), steps=20)
    assert programs.wait_until_ready("job").keys() == job.nodes.keys()
    job.stop()


def test_a_reader_follows_a_resize_and_a_failover(live_job, programs):
    job = live_job("--replicas", 2)

    def see_servers(count):
        see_training(rows, steps=1)
        status = programs.status("job") or {"nodes": []}
        servers = [x for x in status["nodes"] if x["alive"] and x["name"].startswith("server/")]
        copies = [sum(each[kind] for each in servers) for kind in ("primaries", "backups")]
        serving = len(servers) == count and all(each["primaries"] for each in servers)
        return serving and status["state"] != "scaling" and copies[0] == copies[1]

    with gw.attach(job_dir=job.folder) as reader:
        rows = reader.table("rows")
        programs.succeeds("gradwire", "scale", "--job-dir", "job", "--servers", 3)
        wait_for(lambda: see_servers(3), "the third server")
        os.kill(job.nodes["server/0"]["pid"], signal.SIGKILL)
        wait_for(lambda: see_servers(2), "the failover")
        see_training(rows)
        assert rows_of(rows).keys() == set(range(300))
    job.stop()


def test_a_read_only_secret_reads_and_cannot_join(live_job, programs, tmp_path):
    for name in ("own", "wrong"):
        programs.succeeds("gradwire", "secret", name)
    programs.succeeds("gradwire", "secret", "--read-only", "--secret-file", "own", "read")
    job = live_job("--secret-file", "own")
    scheduler = job.nodes["scheduler"]["address"]
    for secret in ("own", "read"):
        with gw.attach(scheduler=scheduler, secret_file=tmp_path / secret) as reader:
            see_training(reader.table("rows"))
            assert len(rows_of(reader.table("rows"))) == 300
    with pytest.raises(gw.PermissionDeniedError, match="secret"):
        gw.attach(scheduler=scheduler, secret_file=tmp_path / "wrong")
    with pytest.raises(gw.PermissionDeniedError, match="read-only"):
        gw.connect(scheduler=scheduler, secret_file=tmp_path / "read", workers=2, servers=2)
    job.stop()


def test_attach_explains_a_missing_job(tmp_path):
    with pytest.raises(gw.InvalidArgumentError, match="job_dir"):
        gw.attach()
    with pytest.raises(gw.NotFoundError, match=tmp_path.name):
        gw.attach(job_dir=tmp_path)
    with pytest.raises((gw.DeadlineExceededError, gw.UnavailableError)):
        gw.attach(scheduler=f"127.0.0.1:{free_port()}", start_timeout=0.1, message_timeout=0.1)


class Saver:
    """Gives every float the number of the step, and saves. Most rows never change."""

    def __init__(self, job, folder):
        self.job, self.folder = job, folder
        self.rows, self.bias = job.sparse_table("rows", 8), job.dense_table("bias", 3)
        job.sparse_table("still", 32).set(np.arange(10_000), np.ones((10_000, 32)))

    def __call__(self, incremental=True):
        self.job.push_many({self.rows: (KEYS, np.ones((300, 8))), self.bias: np.ones(3)})
        self.job.step()
        return self.job.save(self.folder, incremental=incremental)


@pytest.fixture
def save(job, tmp_path):
    return Saver(job, tmp_path / "saved")


def values_in(reader):
    pulled = reader.pull_many({reader.table("rows"): KEYS, reader.table("bias"): None})
    return {value for floats in pulled.values() for value in np.unique(floats).tolist()}


@pytest.mark.parametrize(
    "init", [gw.Zeros(), gw.Constant(2), gw.Uniform(-1, 1), gw.Normal(std=0.1)], ids=repr
)
@pytest.mark.parametrize("seed", [None, 5])
def test_a_checkpoint_reads_as_the_job_does(job, tmp_path, init, seed):
    options = {"optimizer": gw.Adam(lr=0.1), "init": init, "seed": seed}
    rows = job.sparse_table("rows", 5, admit_after=2, **options)
    dense = job.dense_table("dense", 70_000, **options)
    for keys in ([1, 2, -1], [2, -1, 3]):
        rows.push(keys, np.ones((3, 5)))
    saved = job.save(tmp_path)
    with gw.open_checkpoint(tmp_path) as reader:
        assert (reader.tables(), reader.checkpoint, reader.step) == (["dense", "rows"], saved, 0)
        keys = [2, 1, 99, -1, 2, 2**62]
        assert_array_equal(reader.table("rows").pull(keys), rows.pull(keys))
        assert_array_equal(reader.table("dense").pull(), dense.pull())
        assert rows_of(reader.table("rows")) == rows_of(rows)


def test_mistakes_are_explained(save):
    with pytest.raises(gw.NotFoundError, match="saved"):
        gw.open_checkpoint(save.folder)
    with pytest.raises(gw.NotFoundError, match="saved"):
        gw.open_checkpoint(save.folder, wait=0.1)
    reader, other = gw.open_checkpoint(save()), gw.open_checkpoint(save.folder)
    rows, bias = reader.table("rows"), reader.table("bias")
    out = np.zeros((2, 8), np.float32)
    assert rows.pull([1, 2], out=out) is out
    assert out.all()
    for mistake, error in [
        (rows.pull, "needs keys"),
        (lambda: bias.pull([1]), "takes no keys"),
        (lambda: bias.scan(print), "dense"),
        (lambda: rows.pull([1], out=out), "shape"),
        (lambda: reader.pull_many({"rows": [1]}), "takes tables"),
        (lambda: other.pull_many({rows: [1]}), "reader"),
        (lambda: copy.deepcopy(reader), "cannot be copied"),
    ]:
        with pytest.raises(gw.InvalidArgumentError, match=error):
            mistake()
    with pytest.raises(ZeroDivisionError):
        rows.scan(lambda *_: 1 / 0)


def test_a_reader_moves_on_refresh(save):
    first = save()
    reader, fixed = gw.open_checkpoint(save.folder), gw.open_checkpoint(first)
    rows = reader.table("rows")
    assert not reader.refresh()
    save()
    save.rows.erase([7])
    assert is_incremental(last := save.job.save(save.folder, incremental=True))
    assert (reader.checkpoint, values_in(reader)) == (first, {1})
    assert (reader.refresh(), fixed.refresh()) == (True, False)
    assert (reader.checkpoint, reader.step, values_in(fixed)) == (last, 2, {1})
    assert rows_of(rows) == rows_of(save.rows)

    save.job.drop_table("rows")
    save.job.save(save.folder, incremental=True)
    assert reader.refresh()
    assert reader.tables() == ["bias", "still"]
    with pytest.raises(gw.NotFoundError, match="rows"):
        rows.pull([1])


def test_a_follower_never_mixes_two_checkpoints(save):
    save()
    done, seen = threading.Event(), [0, 0, 0]

    def read(thread):
        while not done.is_set():
            if thread:
                with reader.pinned():
                    (value,) = {reader.step} | values_in(reader) | values_in(reader)
            else:
                (value,) = values_in(reader)
                assert len(set(rows_of(reader.table("rows")).values())) == 1
            assert value >= seen[thread]
            seen[thread] = value

    def caught_up():
        return min(seen) == save.job.steps or any(each.done() for each in threads)

    with gw.open_checkpoint(save.folder, follow=True) as reader, ThreadPoolExecutor() as pool:
        threads = [pool.submit(read, thread) for thread in range(3)]
        try:
            for index in range(12):
                save(incremental=index % 4 != 3)
                if index % 3:
                    wait_for(caught_up, "the reader to follow")
        finally:
            done.set()
        for each in threads:
            each.result()
    assert seen == [13] * 3


def test_a_pin_holds_a_follower_back(save):
    save()
    with (
        gw.open_checkpoint(save.folder, follow=True) as reader,
        gw.open_checkpoint(save.folder, follow=True) as free,
    ):
        with reader.pinned():
            for step in (2, 3):
                save()
                wait_for(lambda step=step: free.step == step, "the other reader to follow")
            assert (reader.step, values_in(reader)) == (1, {1})
            with pytest.raises(gw.FailedPreconditionError, match="pinned"):
                reader.refresh()
        wait_for(lambda: values_in(reader) == {3}, "the reader to follow")


def test_a_reader_waits_for_the_first_checkpoint(save):
    with ThreadPoolExecutor() as pool:
        opening = pool.submit(gw.open_checkpoint, save.folder, wait=120)
        save()
        assert values_in(opening.result()) == {1}


@pytest.mark.parametrize("incremental", [False, True])
def test_a_damaged_checkpoint_leaves_a_reader_where_it_was(save, tmp_path, incremental):
    def publish(checkpoint):
        name = Path(checkpoint).name
        Path(shutil.copytree(checkpoint, tmp_path / name)).rename(served / name)

    (served := tmp_path / "served").mkdir()
    publish(save())
    with gw.open_checkpoint(served) as reader, gw.open_checkpoint(served, follow=True) as follower:
        name = damage(second := save(incremental))
        publish(second)
        for each in (reader, follower):
            with pytest.raises(gw.DataLossError, match=name):
                each.refresh()
            assert (each.step, values_in(each)) == (1, {1})
        with pytest.raises(gw.DataLossError, match=name):
            gw.open_checkpoint(served)
        publish(save(incremental=False))
        wait_for(lambda: values_in(follower) == {3}, "the reader to follow")


@pytest.mark.parametrize("follow", [False, True])
def test_a_closed_reader_refuses_calls(save, follow):
    save()
    with gw.open_checkpoint(save.folder, follow=follow) as reader:
        rows = reader.table("rows")
    reader.close()
    for call in (reader.tables, reader.refresh, lambda: rows.pull([1]), lambda: rows.scan(print)):
        with pytest.raises(gw.FailedPreconditionError, match="closed"):
            call()
    # A table keeps its reader open.
    assert gw.open_checkpoint(save.folder, follow=follow).table("bias").pull().all()


@pytest.mark.parametrize(("follow", "in_child"), [(False, "1.0"), (True, "forked")])
def test_a_forked_child_reads_unless_the_reader_follows(save, programs, script, follow, in_child):
    save()
    command = script(f"""
        bias = gw.open_checkpoint("saved", follow={follow}).table("bias")
        if os.fork() == 0:
            try:
                print(bias.pull()[0])
            except gw.FailedPreconditionError as error:
                print(error)
            sys.exit()
        print(os.wait()[1], bias.pull()[0])
    """)
    child, parent = programs.succeeds(*command).splitlines()
    assert in_child in child
    assert parent == "0 1.0"


def test_ctrl_c_ends_the_wait_for_a_checkpoint(programs, script):
    command = script("""
        # This thread gets the GIL only when the main one releases it to wait.
        go = threading.Event()
        threading.Thread(target=lambda: (go.wait(), os.kill(os.getpid(), 2))).start()
        sys.setswitchinterval(1000)
        go.set()
        gw.open_checkpoint("absent", wait=None)
    """)
    process = programs.start(*command)
    assert process.wait() == -signal.SIGINT, process.stderr


@pytest.mark.parametrize(
    "work", ["rows.pull([1])", "rows.scan(spin)", "with reader.pinned(): spin()"]
)
def test_a_busy_follower_does_not_spoil_the_exit(save, programs, busy_script, work):
    save()
    setup = """
        reader = gw.open_checkpoint("saved", follow=True)
        rows = reader.table("rows")
    """
    command = busy_script(setup, work)
    process = programs.start(*command)
    assert process.succeeds() + process.stderr == ""


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_earlier_formats_read_as_they_export(programs, tmp_path, version):
    sample = ROOT / "tests/checkpoint/samples" / version
    programs.succeeds("gradwire", "checkpoint", "export", sample, "out")
    exported = load_file(tmp_path / "out")
    with gw.open_checkpoint(sample) as reader:
        assert set(reader.tables()) == {name.rpartition(".")[0] for name in exported}
        for name in reader.tables():
            pulled = reader.table(name).pull(exported.get(f"{name}.keys"))
            assert_array_equal(pulled, exported[f"{name}.values"])


def test_a_job_in_one_process_is_refused_at_once(job):
    with pytest.raises(gw.InvalidArgumentError, match="no port to attach to"):
        gw.attach(scheduler=job.address)
