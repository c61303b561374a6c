"""PyTorch RPC for `gradwire-bench --systems pytorch`, with the workloads of transfer_workloads.cc.

It reads a trial a line from the socket that is its standard input, forks a server and a worker,
and answers "y" if the worker wrote its figures.

The echo is a built-in operator, which the server runs without Python. Rows are found by their
index in one tensor, which is less work than the hash table of the other systems.
"""

import ctypes
import json
import os
import signal
import sys
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

# Otherwise a server warns that its worker has gone.
os.environ["TORCH_CPP_LOG_LEVEL"] = "ERROR"

import numpy as np
import torch
from torch.distributed import rpc

Trial = dict[str, Any]
Figures = dict[str, float]

ECHO, DENSE, SPARSE = range(3)  # Service, in trial.h.
ECHOES_IN_FLIGHT, ROW_FLOATS, ROWS_PER_STEP, SGD_RATE = 256, 16, 4096, 0.5
CHUNK_FLOATS, CHUNKS_IN_FLIGHT = 2**20, 8
PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "p999": 99.9}
PR_SET_PDEATHSIG, M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = 1, -1, -3
LIBC = ctypes.CDLL(None)

# The server's: the chunks of the dense table, or the sparse one alone.
tables: list[torch.Tensor] = []


def chunks_of(values: Any) -> list[torch.Tensor]:
    """Each has a storage of its own size, since RPC sends a tensor's whole storage."""
    starts = range(0, len(values), CHUNK_FLOATS)
    return [torch.from_numpy(values[start : start + CHUNK_FLOATS]) for start in starts]


def push_chunk(index: int, addend: torch.Tensor) -> None:
    tables[index].add_(addend)


def pull_chunk(index: int) -> torch.Tensor:
    return tables[index]


def push_rows(rows: torch.Tensor, gradients: torch.Tensor) -> None:
    tables[0].index_add_(0, rows, gradients, alpha=-SGD_RATE)


def pull_rows(rows: torch.Tensor) -> torch.Tensor:
    return tables[0].index_select(0, rows)


def cpu_seconds() -> float:
    return time.process_time() + float(rpc.rpc_sync("server", time.process_time))


def measure(trial: Trial, units: float, size: int, timed_round: Callable[[], float]) -> Figures:
    """As MeasureRounds does. A round is `units` of the result and `size` bytes."""
    for limit in (trial["seconds"] / 10, trial["seconds"]):
        cpu_before = cpu_seconds()
        times: list[float] = []
        end = time.perf_counter() + limit
        while not times or time.perf_counter() < end:
            times.append(timed_round())
    return {
        "cpu_seconds_per_gb": (cpu_seconds() - cpu_before) / (len(times) * size / 1e9),
        "value": units * len(times) / sum(times),
        **{key: 1e6 * float(np.percentile(times, share)) for key, share in PERCENTILES.items()},
    }


def check(got: torch.Tensor, expected: torch.Tensor) -> None:
    if not torch.equal(got, expected):
        raise ValueError("the data that came back is wrong")


def echoes(trial: Trial) -> Figures:
    size = trial["size"]
    window = min(max(2**24 // size, 2), ECHOES_IN_FLIGHT)
    payloads = [torch.randint(2**62, (size // 8,)) for _ in range(window)]
    server = rpc.get_worker_info("server")

    def round_trip() -> float:
        payloads.append(payload := payloads.pop(0))
        start = time.perf_counter()
        answer = rpc.rpc_sync(server, torch.clone, (payload,))
        seconds = time.perf_counter() - start
        check(answer, payload)
        return seconds

    if trial["workload"] == "rtt":
        figures = measure(trial, 1, 2 * size, round_trip)
        return figures | {"value": figures["p50"]}

    pending = deque(rpc.rpc_async(server, torch.clone, (payload,)) for payload in payloads)

    def through_the_window() -> float:
        start = time.perf_counter()
        for payload in payloads:
            check(pending.popleft().wait(), payload)
            pending.append(rpc.rpc_async(server, torch.clone, (payload,)))
        return time.perf_counter() - start

    figures = measure(trial, window, 2 * size * window, through_the_window)
    torch.futures.wait_all(list(pending))
    return figures


def in_window(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> Iterator[Any]:
    pending: deque[Any] = deque()
    for arguments in calls:
        if len(pending) == CHUNKS_IN_FLIGHT:
            yield pending.popleft().wait()
        pending.append(rpc.rpc_async("server", function, arguments))
    while pending:
        yield pending.popleft().wait()


def dense(trial: Trial) -> Figures:
    size = trial["size"]
    addend = np.resize(np.exp2(np.arange(1021) % 16).astype(np.float32), size // 4)
    pulled = np.empty_like(addend)
    pushed_chunks, pulled_chunks = list(enumerate(chunks_of(addend))), chunks_of(pulled)
    pulls = [(index,) for index, _ in pushed_chunks]
    pushes = 0

    def push_and_pull() -> float:
        nonlocal pushes
        pushes += 1
        start = time.perf_counter()
        list(in_window(push_chunk, pushed_chunks))
        for chunk, answer in zip(pulled_chunks, in_window(pull_chunk, pulls), strict=True):
            chunk.copy_(answer)
        return time.perf_counter() - start

    figures = measure(trial, 2 * size / 1e9, 2 * size, push_and_pull)
    check(torch.from_numpy(pulled), torch.from_numpy(addend) * pushes)
    return figures


def row_chooser(rows: int, exponent: float) -> Callable[[], Any]:
    random = np.random.default_rng(0)
    if exponent == 0:
        return lambda: random.integers(rows, size=ROWS_PER_STEP)
    sums = np.cumsum(np.arange(1.0, rows + 1) ** -exponent)
    return lambda: (
        np.searchsorted(sums, random.random(ROWS_PER_STEP) * sums[-1]) * 2654435761 % rows
    )


def sparse(trial: Trial) -> Figures:
    choose = row_chooser(trial["size"], trial["zipf"])
    multiples = np.resize(np.array([1, -2, -1, 2], np.float32), ROWS_PER_STEP)
    columns = torch.arange(1.0, ROW_FLOATS + 1)
    gradients = torch.outer(torch.from_numpy(multiples), columns)
    steps = []

    def step() -> float:
        steps.append(choose())
        rows = torch.from_numpy(steps[-1])
        start = time.perf_counter()
        rpc.rpc_sync("server", pull_rows, (rows,))
        rpc.rpc_sync("server", push_rows, (rows, gradients))
        return time.perf_counter() - start

    figures = measure(trial, ROWS_PER_STEP, 2 * ROWS_PER_STEP * (8 + 4 * ROW_FLOATS), step)
    totals = np.zeros(trial["size"], np.float32)
    for rows in steps:
        np.add.at(totals, rows, multiples)
    sample = np.concatenate(steps[:: len(steps) // 32 + 1])
    check(
        rpc.rpc_sync("server", pull_rows, (torch.from_numpy(sample),)),
        1 - SGD_RATE * torch.outer(torch.from_numpy(totals[sample]), columns),
    )
    return figures


def join(trial: Trial, name: str) -> None:
    tcp = {"_transports": ["uv"], "_channels": ["basic"]}
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{Path(trial['folder']).resolve()}/store",
        num_worker_threads=1,  # For one caller, more only contend for the GIL.
        **(tcp if trial["setup"]["transport"] == "tcp" else {}),
    )
    rpc.init_rpc(name, rank=int(name == "server"), world_size=2, rpc_backend_options=options)


def serve(trial: Trial) -> None:
    # NumPy puts large arrays on huge pages.
    if trial["service"] == DENSE:
        tables.extend(chunks_of(np.full(trial["size"] // 4, 0, np.float32)))
    elif trial["service"] == SPARSE:
        tables.append(torch.from_numpy(np.ones((trial["size"], ROW_FLOATS), np.float32)))
    join(trial, "server")
    signal.pause()


def work(trial: Trial) -> None:
    join(trial, "worker")
    figures = {ECHO: echoes, DENSE: dense, SPARSE: sparse}[trial["service"]](trial)
    Path(trial["folder"], "figures.json").write_text(json.dumps(figures))


def fork(part: Callable[[Trial], None], trial: Trial) -> int:
    if pid := os.fork():
        return pid
    try:
        LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // 2))
        part(trial)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main() -> None:
    os.environ["TP_SOCKET_IFNAME"] = os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.simplefilter("ignore")  # init_rpc uses parts of PyTorch that it has deprecated.
    # As KeepFreedMemory does for the other systems.
    LIBC.mallopt(M_MMAP_THRESHOLD, 32 << 20)
    LIBC.mallopt(M_TRIM_THRESHOLD, 256 << 20)
    for line in sys.stdin:
        trial = json.loads(line)
        server, worker = fork(serve, trial), fork(work, trial)
        ended, status = os.wait()
        other = server if ended == worker else worker
        os.kill(other, signal.SIGKILL)
        os.waitpid(other, 0)
        os.write(0, b"y" if (ended, status) == (worker, 0) else b"n")


if __name__ == "__main__":
    main()
