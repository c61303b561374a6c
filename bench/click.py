"""Times a training step on 26 embedding tables, in Gradwire and in the systems beside it.

Each trial is a process of its own, and the systems take turns. It needs `gradwire` on PATH, and a
Python with the gradwire package, PyTorch and TorchRec. docs/bench.md defines the workload.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.spawn import spawn

# How many ids each feature has, and how many of them are in one bag.
SIZES = [1460, 583, 10**6, 10**6, 305, 24, 12517, 633, 3, 93145, 5683, 10**6, 3194]
SIZES += [27, 14992, 10**6, 10, 5652, 2173, 4, 10**6, 18, 15, 286181, 105, 142572]
LENGTHS = [20 if feature in (2, 11, 23, 25) else 1 for feature in range(len(SIZES))]
NAMES = [f"f{feature}" for feature in range(len(SIZES))]
DIM, EXAMPLES, RATE, SKEW = 32, 2048, 0.05, 1.05

Batch = Sequence[Tensor]  # A matrix of ids for each feature.


def draw_batches(count: int) -> list[Batch]:
    random, features = np.random.default_rng(0), []
    for size, length in zip(SIZES, LENGTHS, strict=True):
        odds = np.arange(1, size + 1) ** -SKEW
        ranks = random.choice(size, (count, EXAMPLES, length), p=odds / odds.sum())
        features.append(torch.from_numpy(random.permutation(size)[ranks]))
    return list(zip(*features, strict=True))


def step_ms(
    batches: Sequence[Any], look_up: Callable[[Any], Tensor], update: Callable[[], object] = object
) -> float:
    """The median of a second pass, in which every row exists."""
    gradient, times = torch.randn(look_up(batches[0]).shape), []
    for batch in (*batches, *batches):
        start = time.perf_counter()
        look_up(batch).backward(gradient)
        update()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[len(batches) :])


def one_by_one(modules: Sequence[torch.nn.Module]) -> Callable[[Batch], Tensor]:
    return lambda batch: torch.cat([bag(ids) for bag, ids in zip(modules, batch, strict=True)], 1)


def flat(batch: Batch) -> Tensor:
    return torch.cat([ids.flatten() for ids in batch])


def in_pytorch(batches: list[Batch]) -> float:
    modules = [torch.nn.EmbeddingBag(size, DIM, mode="sum", sparse=True) for size in SIZES]
    optimizer = torch.optim.Adagrad([each.weight for each in modules], lr=RATE)

    def update() -> None:
        optimizer.step()
        optimizer.zero_grad()

    return step_ms(batches, one_by_one(modules), update)


def in_fbgemm(batches: list[Batch]) -> float:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm

    place = fbgemm.EmbeddingLocation.HOST, fbgemm.ComputeDevice.CPU
    tables = fbgemm.SplitTableBatchedEmbeddingBagsCodegen(
        [(size, DIM, *place) for size in SIZES],
        optimizer=fbgemm.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=RATE,
    )
    offsets = torch.from_numpy(np.cumsum([0, *np.repeat(LENGTHS, EXAMPLES)]))
    return step_ms(list(map(flat, batches)), lambda ids: tables(ids, offsets))


def in_torchrec(batches: list[Batch]) -> float:
    """Two Gloo ranks share the tables and each batch."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    results = torch.zeros(2).share_memory_()
    with tempfile.TemporaryDirectory() as folder:
        arguments = f"file://{folder}/ranks", len(batches), results
        spawn(as_torchrec_rank, arguments, nprocs=2)
    return float(results[0])


def as_torchrec_rank(rank: int, meeting: str, count: int, results: Tensor) -> None:
    import torchrec
    from fbgemm_gpu.split_embedding_configs import EmbOptimType
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder

    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
    configs = list(map(torchrec.EmbeddingBagConfig, SIZES, [DIM] * len(SIZES), NAMES))
    fused = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": RATE}
    model = torchrec.distributed.DistributedModelParallel(
        torchrec.EmbeddingBagCollection(configs, device=torch.device("meta")),
        device=torch.device("cpu"),
        sharders=[EmbeddingBagCollectionSharder(fused_params=fused)],
    )
    lengths = torch.tensor(LENGTHS).int().repeat_interleave(EXAMPLES // 2)
    halves = (flat([ids[rank::2] for ids in batch]) for batch in draw_batches(count))
    own = [torchrec.KeyedJaggedTensor.from_lengths_sync(NAMES, ids, lengths) for ids in halves]
    results[rank] = step_ms(own, lambda features: model(features).values())
    torch.distributed.barrier()
    os._exit(0)  # Gloo's threads sometimes abort a process whose interpreter is shutting down.


def in_gradwire(batches: list[Batch], *, together: bool) -> float:
    import gradwire as gw
    import gradwire.torch as gwt

    with gw.connect() as job:
        rule, init = gw.RowwiseAdagrad(lr=RATE), gw.Normal(std=0.01)
        tables = {name: job.sparse_table(name, DIM, optimizer=rule, init=init) for name in NAMES}
        if together:
            bags = gwt.EmbeddingBagCollection(tables, mode="sum")
            named = [dict(zip(NAMES, batch, strict=True)) for batch in batches]
            figure = step_ms(named, lambda features: bags(features).values(), job.step)
        else:
            modules = [gwt.EmbeddingBag(table, mode="sum") for table in tables.values()]
            figure = step_ms(batches, one_by_one(modules), job.step)
        for table, ids in zip(tables.values(), zip(*batches, strict=True), strict=True):
            if sum(held.rows for held in table.usage()) != len(flat(ids).unique()):
                sys.exit(f"table {table.name} lacks rows")
    return figure


TRIALS: dict[str, Callable[[list[Batch]], float]] = {
    "fbgemm": in_fbgemm,
    "torchrec": in_torchrec,
    "pytorch": in_pytorch,
    "collection": lambda batches: in_gradwire(batches, together=True),
    "modules": lambda batches: in_gradwire(batches, together=False),
}
SYSTEMS = ["fbgemm", "torchrec", "pytorch"]
SYSTEMS += [f"{kind}-{link}" for kind in ("collection", "modules") for link in ("shm", "tcp")]


def run_trial(system: str, batches: int) -> float:
    trial, _, link = system.partition("-")
    command = [sys.executable, __file__, f"--trial={trial}", f"--batches={batches}"]
    if link:
        shares = f"--share-memory={json.dumps(link == 'shm')}"
        command = ["gradwire", "run", "--workers=1", "--servers=1", shares, "--", *command]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{system} failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--batches", type=int, default=40, help="how many steps one pass has")
    parser.add_argument("--trial", choices=TRIALS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if min(args.repeats, args.batches) < 1:
        parser.error("--repeats and --batches must be at least 1")
    if args.trial:
        torch.set_num_threads(1)
        print(TRIALS[args.trial](draw_batches(args.batches)))
        return
    rounds = [[run_trial(x, args.batches) for x in args.systems] for _ in range(args.repeats)]
    print(f"{'':16}{'ms a step':>10}{'range':>14}  ratio to {args.systems[0]}")
    first = statistics.median(each[0] for each in rounds)
    for system, times in zip(args.systems, zip(*rounds, strict=True), strict=True):
        median, spread = statistics.median(times), f"{min(times):.1f}-{max(times):.1f}"
        print(f"{system:16}{median:10.2f}{spread:>14}  {median / first:.2f}")


if __name__ == "__main__":
    main()
