"""Measures the workloads sparse and dense-64m from Python, interleaved with gradwire-bench.

Both use one worker process and one server process, over the same transport. It needs the gradwire
package, and `gradwire` and `gradwire-bench` on PATH.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import gradwire as gw

ROWS, BATCH, DIM = 2**22, 4096, 16
DENSE_FLOATS = 64 * 2**20 // 4
# The same as in transports.h.
TRANSPORTS: dict[str, dict[str, Any]] = {
    "tcp": {"share_memory": False},
    "direct": {"share_memory": False, "direct_links": "all"},
    "zeromq": {"share_memory": False, "direct_links": "none"},
    "shm": {},
}


def rounds_per_second(seconds: float, timed_round: Callable[[], float]) -> float:
    """Counts only the time that the rounds report, after a warm-up."""
    for limit in (seconds / 10, seconds):
        times: list[float] = []
        end = time.perf_counter() + limit
        while not times or time.perf_counter() < end:
            times.append(timed_round())
    return len(times) / sum(times)


def sparse(job: gw.Job, seconds: float) -> float:
    table = job.sparse_table("sparse", DIM, optimizer=gw.SGD(lr=1))
    random = np.random.default_rng(0)
    ones, rows = np.ones((BATCH, DIM), np.float32), np.empty((BATCH, DIM), np.float32)
    odd = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it gives distinct keys, all over 64 bits.
    for first in range(0, ROWS, BATCH):
        table.push(np.arange(first, first + BATCH, dtype=np.uint64) * odd, ones)
    pushed = ROWS

    def step() -> float:
        nonlocal pushed
        pushed += BATCH
        keys = random.integers(ROWS, size=BATCH, dtype=np.uint64) * odd
        start = time.perf_counter()
        table.pull(keys, out=rows)
        table.push(keys, ones)
        return time.perf_counter() - start

    figure = rounds_per_second(seconds, step) * BATCH
    sums = []
    table.scan(lambda keys, values: sums.append(values.sum(dtype=np.float64)))
    if sum(sums) != -pushed * DIM:
        sys.exit("the rows are wrong")
    return figure


def dense(job: gw.Job, seconds: float) -> float:
    table = job.dense_table("dense", DENSE_FLOATS)
    ones, pulled = np.ones(DENSE_FLOATS, np.float32), np.empty(DENSE_FLOATS, np.float32)
    pushes = 0

    def step() -> float:
        nonlocal pushes
        pushes += 1
        start = time.perf_counter()
        table.push(ones)
        table.pull(out=pulled)
        return time.perf_counter() - start

    figure = rounds_per_second(seconds, step) * 2 * ones.nbytes / 1e9
    if not (pulled == pushes).all():
        sys.exit("the sums are wrong")
    return figure


WORKLOADS = {"sparse": (sparse, "rows/s"), "dense-64m": (dense, "GB/s")}


def from_python(workload: str, transport: str, seconds: float) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        scheduler = f"127.0.0.1:{probe.getsockname()[1]}"
    settings = TRANSPORTS[transport]
    flags = [f"--scheduler={scheduler}", "--hosts-scheduler=true"]
    flags += [f"--{name.replace('_', '-')}={str(each).lower()}" for name, each in settings.items()]
    with subprocess.Popen(["gradwire", "server", *flags], stderr=subprocess.DEVNULL) as server:
        try:
            with gw.connect(scheduler=scheduler, start_timeout=30, **settings) as job:
                return WORKLOADS[workload][0](job, seconds)
        finally:
            server.kill()


def from_cpp(workload: str, transport: str, seconds: float) -> float:
    flags = ["--systems=gradwire", f"--transport={transport}", "--repeats=1", "--json"]
    command = ["gradwire-bench", *flags, f"--workloads={workload}", f"--seconds={seconds}"]
    return float(json.loads(subprocess.check_output(command))["value"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transport", choices=TRANSPORTS, default="tcp")
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=2, help="how long one trial measures")
    args = parser.parse_args()
    for workload, (_, unit) in WORKLOADS.items():
        trials = [
            (
                from_python(workload, args.transport, args.seconds),
                from_cpp(workload, args.transport, args.seconds),
            )
            for _ in range(args.repeats)
        ]
        python, cpp = (statistics.median(each) for each in zip(*trials, strict=True))
        ratios = " ".join(f"{one / other:.2f}" for one, other in trials)
        print(f"{workload}: Python {python:.3g}, C++ {cpp:.3g} {unit}; ratio {python / cpp:.2f}")
        print(f"  trial by trial: {ratios}", flush=True)


if __name__ == "__main__":
    main()
