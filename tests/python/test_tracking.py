import collections
import json
import pickle
import random

import numpy as np
import pytest
from support import ROOT, wait_for

import gradwire as gw
from gradwire import _values

EVERY_KIND = {
    "plain": [None, True, 2**70, -0.5, float("inf"), "é\ud800"],
    (1, "tuple"): (b"\0\xff", b"", {3}, frozenset({4})),
    7: collections.OrderedDict(b=collections.Counter([2, 2]), a=collections.deque([1], 5)),
    "numpy": [np.arange(6, dtype=">u2").reshape(2, 3).T, np.float32(1.5), np.empty((0, 2))],
    "random": random.Random(1).getstate()[1][:3],
}


class Box:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


class Counter(Box):
    def step(self):
        self.state += 1


@pytest.mark.parametrize("restore_first", [False, True])
def test_a_state_comes_back_with_its_types(tmp_path, restore_first):
    with gw.local() as job:
        job.track(**{"a/b é": Box(EVERY_KIND)})
        job.save(tmp_path, "own")
    with gw.local() as job:
        box = Box()
        if not restore_first:
            job.track(**{"a/b é": box})
        assert job.restore(tmp_path).state == b"own"
        job.track(**{"a/b é": box} if restore_first else {})
        assert repr(box.state) == repr(EVERY_KIND)


def test_what_only_code_could_restore_is_refused_at_once(job):
    with pytest.raises(gw.InvalidArgumentError, match=r"'box'.*state\['a'\] holds a function"):
        job.track(box=Box({"a": [lambda: 0]}))
    with pytest.raises(gw.InvalidArgumentError, match="ndarray"):
        job.track(box=Box(np.array([object()])))
    with pytest.raises(gw.InvalidArgumentError, match="state_dict"):
        job.track(steps=3)
    job.step()


def test_names_that_differ_are_listed_unless_allowed(job, tmp_path):
    job.track(a=Box(1), b=Box(2))
    job.save(tmp_path)
    with gw.local() as other:
        other.track(a=(box := Box()), c=Box())
        with pytest.raises(gw.FailedPreconditionError, match=r"Missing.*'c'.*Unexpected.*'b'"):
            other.restore(tmp_path)
        other.restore(tmp_path, strict=False)
        other.step()
        assert box.state == 1
    with gw.local() as other:
        other.track(a=Box())
        other.restore(tmp_path)
        with pytest.raises(gw.FailedPreconditionError, match=r"Unexpected.*'b'"):
            other.step()


def test_a_checkpoint_of_the_first_release_leaves_tracked_objects_alone(job):
    job.track(box=(box := Box(1)))
    job.restore(ROOT / "tests/checkpoint/samples/v1")
    job.step()
    assert box.state == 1


@pytest.mark.parametrize("calls", range(7, 12))
def test_an_automatic_checkpoint_has_each_object_as_of_its_step(tmp_path, calls):
    job = gw.local(checkpoint_dir=tmp_path)
    table = job.dense_table("t", 1, consistency="sync")
    before, after = Counter(0), Counter(0)
    job.track(before=before, after=after)
    loop = [before.step, lambda: table.push([1]), job.step, after.step]
    for call in (3 * loop)[:calls]:
        call()
    job.abort("stop")
    wait_for(lambda: list(tmp_path.glob("*/manifest.json")), "the checkpoint")
    pickle.dumps(after)

    with gw.local() as job:
        job.track(before=(before := Counter(0)), after=(after := Counter(0)))
        step = job.restore(tmp_path).step
        assert (step, before.state, after.state) == ((calls + 1) // 4,) * 3


def test_a_method_that_takes_the_step_itself_is_never_run_by_a_restore(tmp_path):
    class Trainer(Box):
        def step(self):
            table.push([1])
            job.step()
            if job.steps == 3:
                job.abort("stop")

    job = gw.local(checkpoint_dir=tmp_path)
    table = job.dense_table("t", 1)
    job.track(trainer=(trainer := Trainer()))
    for _ in range(3):
        trainer.step()
    wait_for(lambda: list(tmp_path.glob("*/manifest.json")), "the checkpoint")
    with gw.local() as job:
        table = job.dense_table("t", 1)
        job.track(trainer=Trainer())
        job.restore(tmp_path)
        assert (job.steps, table.pull()) == (3, [3])


def test_only_what_has_changed_is_sent(job):
    box = Box({"large": np.zeros(1 << 20), "count": 0})
    job.track(box=box)
    job.step()
    before = job.counters()["bytes_sent"]
    box.state["count"] = 1
    job.step()
    assert job.counters()["bytes_sent"] - before < 100_000


def test_the_stored_sample_of_version_three():
    """Its two workers took a step with a gradient of 4, and another at a momentum of 0.5."""

    def work(job):
        job.track(box=(box := Box()))
        assert job.restore(ROOT / "tests/checkpoint/samples/v3").step == 2
        assert repr(box.state) == repr([job.rank, EVERY_KIND])
        table = job.dense_table("t", 1, optimizer=gw.SGD(lr=1), consistency="sync")
        assert table.optimizer == gw.SGD(lr=1, momentum=0.5)
        assert table.push_pull([4]) == [-14]

    with gw.LocalCluster(workers=2) as cluster:
        cluster.for_each_worker(work)


def test_a_newer_state_is_refused_by_number():
    with pytest.raises(gw.FailedPreconditionError, match="version 2"):
        _values.decode("a", {"a": b'{"version": 2}'})


def test_any_damaged_state_is_read_or_refused():
    choose, parts = random.Random(0), _values.encode("a", EVERY_KIND)
    strays = ["O", "|O8", "<U99999999999", "f4,f4", "", -1, 2**80, 1.5, None, [], {}, ["set", [[]]]]
    strays += ["array", "scalar", "bytes", "deque", "counter", "dict", "os.system", [-1, -1]]

    def lists_in(tree):
        inner = (found for each in tree if isinstance(each, list) for found in lists_in(each))
        return [tree, *inner] if tree else []

    refused = 0
    for _ in range(3000):
        stored = json.loads(parts["a"])
        for _ in range(choose.randint(1, 3)):
            victim = choose.choice(lists_in(stored["value"]))
            victim[choose.randrange(len(victim))] = json.loads(json.dumps(choose.choice(strays)))
        text = json.dumps(stored).encode()
        try:
            _values.decode("a", parts | {"a": text[: choose.choice([None] * 9 + [99])]})
        except gw.DataLossError:
            refused += 1
    assert 0 < refused < 3000
