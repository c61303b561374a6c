"""The documented loop gives the undisturbed model wherever `--max-restarts` finds a worker dead.

Run with `-s` to see the tally of where the kills landed.
"""

import collections
import fcntl
import itertools
import json
import os
import random
import shutil
import signal

import pytest
from support import BIN, SCENARIO, Programs, wait_for
from training import GENERATED, command, train

RESTARTS = BIN.parent / "tests/restarts"
WORKERS = 3
# A run from the base has its last save on a step of its own, and a new run right after another.
BASE_STEPS, STEPS = 4, {True: 20, False: 18}
FILLER_ROWS = 100_000
CALLS = ["restore", "step", "barrier", "save", "last save"]
# Neighbouring seeds aim at one place, with and without a base.
PLACES = [
    *(f"in {call}" for call in [*CALLS, "finish", "start", "pull"]),
    *(f"{side} {call}" for side in ("before", "after") for call in CALLS),
]
SHORT_SEEDS = [0, 3, 4, 7, 8, 11]


def job(*flags, workers=WORKERS):
    return ["gradwire", "run", "--job-dir", "job", "--workers", workers, "--servers", 2, *flags]


def run_loop(programs, steps, *kill, filler_rows=0):
    """Returns the process, once it has succeeded."""
    words = [*job("--max-restarts", 1), "--", RESTARTS, "saved", steps, filler_rows, *kill]
    process = programs.start(*words)
    process.succeeds()
    return process


def results(process):
    """Each worker's step, state and digest. One that is restarted at the end may say them twice."""
    return set(process.stdout.splitlines())


def trace(programs, rank):
    """The times in microseconds, and the places, that the rank's first process has marked."""
    lines = (programs.folder / f"trace-{rank}").read_text().splitlines()
    return [(int(time), place) for time, place in (line.split(" ", 1) for line in lines)]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """The folder of the base, and the results and traces of runs with and without it."""
    base, *others = started = [Programs(tmp_path_factory.mktemp("calm")) for _ in range(3)]
    try:
        run_loop(base, BASE_STEPS, filler_rows=FILLER_ROWS)
        shutil.copytree(base.folder / "saved", others[True].folder / "saved")
        runs = {}
        for based in (False, True):
            expected = results(run_loop(others[based], STEPS[based]))
            assert len(expected) == WORKERS
            runs[based] = expected, [trace(others[based], rank) for rank in range(WORKERS)]
        yield base.folder / "saved", runs
    finally:
        for programs in started:
            programs.close()


@pytest.fixture(scope="module")
def tally():
    landed = collections.Counter()
    yield landed
    print("\nKills:", ", ".join(f"{count} {place}" for place, count in sorted(landed.items())))


@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, id=f"short-{seed}") for seed in SHORT_SEEDS]
    + [pytest.param(seed, marks=pytest.mark.long) for seed in range(100)],
)
def test_a_killed_worker_changes_nothing(programs, undisturbed, tally, seed):
    base, runs = undisturbed
    based = seed % 2 == 0
    expected, traces = runs[based]
    if based:
        shutil.copytree(base, programs.folder / "saved")

    draw = random.Random(seed)
    victim, aim = draw.randrange(WORKERS), PLACES[seed // 2 % len(PLACES)]
    spans = enumerate(itertools.pairwise(traces[victim]))
    mark, length = draw.choice([(i, b[0] - a[0]) for i, (a, b) in spans if a[1] == aim])
    delay = int(draw.random() * length) if aim.startswith("in ") else 0
    process = run_loop(programs, STEPS[based], victim, mark, delay)
    landed = trace(programs, victim)[-1][1]
    tally[landed] += 1
    story = f"worker/{victim} was killed {landed}, {delay} us after mark {mark}:\n{process.stderr}"
    assert "killed by signal 9" in process.stderr, story
    assert results(process) == expected, story

    info = json.loads(programs.succeeds("gradwire", "checkpoint", "info", "saved", "--json"))
    assert info["step"] == STEPS[based], story
    assert results(run_loop(programs, 0)) == expected, story
    shutil.rmtree(programs.folder / "saved")


@pytest.mark.parametrize("base", [[], ["--restore", "base"]])
def test_the_trainer_outlives_its_workers(programs, base):
    flags = ["--consistency", "sync", *GENERATED, "--batch", 8]
    train(programs, *flags, "--epochs", 1, "--save", "base")
    settings = ["--job-dir", "job", "--max-restarts", 2, "--checkpoint-dir", "own"]
    settings += ["--checkpoint-interval", "100ms", "--heartbeat-timeout", "2s"]
    process = programs.start(*command(*flags, *base, "--epochs", 10**9, job=settings))

    def worker_past(name, step, other_than=None):
        assert process.returncode is None, process.stderr
        node = programs.wait_until_ready("job").get(name)
        return node and node["pid"] != other_than and node["counters"]["step"] > step and node

    for name in ("worker/0", "worker/1"):
        node = wait_for(lambda name=name: worker_past(name, 100), "training")
        os.kill(node["pid"], signal.SIGKILL)
        after = name, node["counters"]["step"] + 100, node["pid"]
        wait_for(lambda after=after: worker_past(*after), "the restart")
    process.send_signal(signal.SIGTERM)
    process.wait()

    epochs = train(programs, *flags, "--restore", "own", "--epochs", 0)["epochs"] + 1
    resumed = train(programs, *flags, "--restore", "own", "--epochs", epochs)
    assert resumed["model_digest"] == train(programs, *flags, "--epochs", epochs)["model_digest"]


FORGIVING = [
    pytest.param(["--max-restarts", 1], id="restarts"),
    pytest.param(["--on-worker-loss", "drop"], id="drop"),
    pytest.param(["--max-restarts", 1, "--on-worker-loss", "drop"], id="both"),
]


@pytest.mark.parametrize("flags", FORGIVING)
@pytest.mark.parametrize("ending", ["exit 3", "kill -ABRT $$"])
def test_a_failure_after_finish_fails_the_run(programs, flags, ending):
    script = f'ulimit -c 0; "$@" && [ "$GRADWIRE_RANK" = 0 ] || {ending}'
    words = [*job(*flags, workers=2), "--", "sh", "-c", script, "sh", SCENARIO, "healthy"]
    process = programs.start(*words)
    assert "the job failed: worker/1" in process.fails()
    assert process.returncode == (3 if ending == "exit 3" else 128 + signal.SIGABRT)


@pytest.mark.parametrize("flags", FORGIVING)
@pytest.mark.parametrize("ending", ["exit 3", "kill -KILL $$"])
def test_a_worker_that_ends_in_finish_is_judged_by_how(programs, flags, ending):

    # worker/1 is killed in Finish, and its shell then ends in the given way. worker/0 waits for the
    # lock on trace-9 before it finishes.
    script = f"""
        if [ "$GRADWIRE_RANK" = 0 ]; then exec "$@" 9 0 0; fi
        echo started >>starts
        "$@" & echo $! >pid; wait; {ending}"""
    with (programs.folder / "trace-9").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        words = ["sh", "-c", script, "sh", RESTARTS, "saved", 2, 0]
        process = programs.start(*job(*flags, workers=2), "--", *words)

        def finished():
            return programs.wait_until_ready("job")["worker/1"]["state"] == "finished"

        wait_for(finished, "worker/1 to finish")
        os.kill(int((programs.folder / "pid").read_text()), signal.SIGKILL)
        said = "had finished" if "--max-restarts" in flags else "worker/1 (pid"
        wait_for(lambda: said in process.stderr or process.returncode, "the worker's end")
    assert process.wait() == (3 if ending == "exit 3" else 0), process.stderr
    assert "had finished" in process.stderr
    assert (programs.folder / "starts").read_text() == "started\n"
