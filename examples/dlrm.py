"""A DLRM on Criteo's click logs, or on generated ones. Run it again, and it resumes.

python dlrm.py
gradwire run --workers 2 --servers 2 -- python dlrm.py day_0.gz --test day_1.gz --folder run
"""

import argparse
import contextlib
import dataclasses
import itertools
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from click_model import auc
from criteo import COUNTS, FEATURES, Batch, Line, Log, parse
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import gradwire as gw
import gradwire.torch as gwt

DIM = 16
HELD_OUT = 10  # Without --test, every tenth line is kept from training.


class Dlrm(nn.Module):
    def __init__(self, job: gw.Job) -> None:
        super().__init__()
        rule, init = gw.RowwiseAdagrad(lr=0.02), gw.Normal(std=0.01)
        tables = {
            name: job.sparse_table(name, DIM, optimizer=rule, init=init, consistency="sync")
            for name in FEATURES
        }
        self.bags = gwt.EmbeddingBagCollection(tables, mode="sum")
        self.bottom = nn.Sequential(nn.Linear(COUNTS, 64), nn.ReLU(), nn.Linear(64, DIM))
        self.pairs = torch.triu_indices(len(FEATURES) + 1, len(FEATURES) + 1, 1)
        self.top = nn.Sequential(
            nn.Linear(DIM + self.pairs.shape[1], 128), nn.ReLU(), nn.Linear(128, 1)
        )

    def forward(self, batch: Batch) -> Tensor:
        dense = self.bottom(batch.counts)
        rows = torch.cat([dense, self.bags(batch.ids).values()], 1).unflatten(1, (-1, DIM))
        products = (rows @ rows.mT)[:, self.pairs[0], self.pairs[1]]
        scores: Tensor = self.top(torch.cat([dense, products], 1))
        return scores[:, 0]


@dataclasses.dataclass
class Plan:
    """What decides the lines of each step. A run can only resume with the same."""

    files: list[str]
    holds_out: bool
    batch_size: int

    def state_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        if saved != self.state_dict():
            sys.exit(f"the checkpoint is of a run with {saved}. Give the same, or another --folder")


class ProgressBar:
    """It redraws its line on a terminal, and prints one now and then anywhere else."""

    def __init__(self) -> None:
        self._redraws, self._shown_at = sys.stderr.isatty(), time.monotonic()

    def show(self, share: float, text: str, *, last: bool = False) -> None:
        if last or time.monotonic() - self._shown_at > (0.1 if self._redraws else 5):
            self._shown_at = time.monotonic()
            end = "\r" if self._redraws and not last else "\n"
            print(f"[{'#' * int(30 * share):30}] {share:4.0%} {text}\t", end=end, file=sys.stderr)


def chunks(lines: Iterable[Line], size: int) -> Iterator[list[Line]]:
    rest = iter(lines)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def train(job: gw.Job, model: Dlrm, log: Log, args: argparse.Namespace) -> None:
    optimizer = gwt.Optimizer(job, model, gw.Adam(lr=0.003), consistency="sync")
    files = [f"{path.name}, {path.stat().st_size} bytes" for path in args.files]
    job.track(plan=Plan(files or [f"{args.generate} lines"], not args.test, args.batch_size))
    if args.folder:
        with contextlib.suppress(gw.NotFoundError):
            job.restore(args.folder)
    if job.rank == 0 and job.steps:
        print(f"resuming at step {job.steps}", file=sys.stderr)

    def all_steps() -> Iterator[tuple[float, list[Line]]]:
        for epoch in range(args.epochs):
            lines = (line for n, line in enumerate(log, 1) if args.test or n % HELD_OUT)
            for chunk in chunks(lines, args.batch_size):
                yield (epoch + log.position / log.size) / args.epochs, chunk

    # The workers share each step's lines, so any number of them can resume a run.
    own_steps = (
        (share, len(chunk), parse(chunk[job.rank :: job.num_workers]))
        for share, chunk in itertools.islice(all_steps(), job.steps, None)
    )
    bar, saved = ProgressBar(), job.steps
    for share, size, batch in gwt.prefetch(own_steps, model):
        optimizer.zero_grad()
        total = binary_cross_entropy_with_logits(model(batch), batch.labels, reduction="sum")
        loss = total * job.num_workers / size
        loss.backward()
        optimizer.step()
        if job.rank == 0:
            bar.show(share, f"step {job.steps}, loss {loss.item():.4f}")
        if args.folder and job.steps % args.save_every == 0:
            job.save(args.folder)
            saved = job.steps
    if not job.steps:
        sys.exit("the files have no lines to train on")
    if args.folder and job.steps > saved:
        job.save(args.folder)
    if job.rank == 0:
        bar.show(1, f"step {job.steps}".ljust(30), last=True)


@torch.no_grad()
def evaluate(model: Dlrm, lines: Iterable[Line]) -> None:
    batches = gwt.prefetch(map(parse, chunks(lines, 4096)), model.eval(), ahead=True)
    results = [(model(batch), batch.labels) for batch in batches] or [(torch.empty(0),) * 2]
    scores, labels = map(torch.cat, zip(*results, strict=True))
    if not 0 < labels.sum() < len(labels):
        print(f"no auc, since the {len(labels)} test lines lack either clicks or others")
        return
    loss = binary_cross_entropy_with_logits(scores, labels)
    print(f"auc {auc(scores, labels):.4f} log loss {loss:.6f} on {len(labels)} lines")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a DLRM on Criteo's click logs.")
    add = parser.add_argument
    add("files", type=Path, nargs="*", help="logs to train on, plain or .gz; default: generated")
    add("--test", type=Path, nargs="+", help="logs to evaluate on; default: every tenth line")
    add("--test-lines", type=positive, default=10**6, help="evaluate on at most this many")
    add("--generate", type=positive, default=200_000, help="how many lines, if there are no files")
    add("--epochs", type=positive, default=1)
    add("--batch-size", type=positive, default=1024, help="the lines of all workers in a step")
    add("--folder", type=Path, help="save checkpoints here, and resume from the newest")
    add("--save-every", type=positive, default=1000, metavar="STEPS")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    log = Log(args.files, args.generate)
    test = Log(args.test) if args.test else itertools.islice(log, HELD_OUT - 1, None, HELD_OUT)

    with gw.connect() as job:
        model = Dlrm(job)
        train(job, model, log, args)
        if job.rank == 0:
            evaluate(model, itertools.islice(test, args.test_lines))


if __name__ == "__main__":
    main()
