"""The traffic behind an embedding: pulls for forward, pushes after backward, and prefetching."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from gradwire import Async, Future, InvalidArgumentError, SparseTable
from gradwire._job import Follower

Ids = NDArray[np.int64]


@dataclass(eq=False)
class Lookup:
    """The distinct ids of one batch, and the pull of their rows."""

    ids: torch.Tensor
    keys: Ids  # Sorted.
    places: torch.Tensor  # Of each id among the keys.
    rows: Future[NDArray[np.float32]] | None = None
    step: int = 0  # In which the pull began.
    pushed_since: list[Ids] = field(default_factory=list)


class Rows(Follower):
    def __init__(self, table: SparseTable, padding: int | None) -> None:
        self._table = table
        self._padding = padding
        # Otherwise a row depends on the step in which it is pulled.
        self._free_running = isinstance(table.consistency, Async)
        self._ahead: deque[Lookup] = deque(maxlen=4)
        self._gradients: list[tuple[Ids, torch.Tensor]] = []
        self._step_trains = False
        table.job._followers.add(self)

    def prefetch(self, ids: torch.Tensor, trains: bool) -> None:
        lookup = _deduplicate(_as_int64(ids).clone())
        # Behind a batch that trains, such rows exist only once the step has ended.
        if self._free_running or not (self._step_trains or (trains and self._ahead)):
            self._pull(lookup)
        self._ahead.append(lookup)

    def look_up(self, ids: torch.Tensor, trains: bool) -> tuple[torch.Tensor, torch.Tensor, Ids]:
        """The distinct rows, on the device of `ids`, the place of each id among them, and keys."""
        ids = _as_int64(ids)
        lookup = self._take_prefetched(ids) or _deduplicate(ids)
        if not (self._free_running or lookup.step == self._table.job.steps):
            lookup.rows = None
        values = (lookup.rows or self._pull(lookup)).result()
        if lookup.pushed_since:
            stale = np.isin(lookup.keys, np.concatenate(lookup.pushed_since))
            values[stale] = self._table.pull(lookup.keys[stale])
        if self._padding is not None:
            values[lookup.keys == self._padding] = 0

        rows = torch.from_numpy(values).to(ids.device)
        if trains:
            self._step_trains = True
            keys = lookup.keys
            rows.requires_grad_().register_post_accumulate_grad_hook(
                lambda leaf: self._collect(keys, leaf)
            )
        return rows, lookup.places, lookup.keys

    def _after_step(self) -> None:
        self._step_trains = False
        if self._ahead and not self._free_running:
            self._pull(self._ahead[0])

    def _after_align(self) -> None:
        self._step_trains = False
        for lookup in self._ahead:
            lookup.rows = None
            lookup.pushed_since.clear()

    def _after_restore(self) -> None:
        self._ahead.clear()

    def _pull(self, lookup: Lookup) -> Future[NDArray[np.float32]]:
        lookup.step = self._table.job.steps
        lookup.pushed_since.clear()
        lookup.rows = self._table.pull_async(lookup.keys)
        return lookup.rows

    def _take_prefetched(self, ids: torch.Tensor) -> Lookup | None:
        for lookup in self._ahead:
            if lookup.ids.device == ids.device and torch.equal(lookup.ids, ids):
                self._ahead.remove(lookup)
                return lookup
        return None

    def _collect(self, keys: Ids, leaf: torch.Tensor) -> None:
        assert leaf.grad is not None
        self._gradients.append((keys, leaf.grad))
        leaf.grad = None
        # A table that the model uses twice must still get one update from a backward pass.
        torch.autograd.Variable._execution_engine.queue_callback(self._push)

    def _push(self) -> None:
        collected, self._gradients = self._gradients, []
        if not collected:
            return
        keys = np.concatenate([keys for keys, _ in collected])
        gradients = torch.cat([gradient.cpu() for _, gradient in collected]).numpy()
        if self._padding is not None:
            real = keys != self._padding
            keys, gradients = keys[real], gradients[real]
        # If it fails, the next write or step raises.
        self._table.push_async(keys, gradients)
        for lookup in self._ahead:
            if lookup.rows is not None and self._free_running:
                lookup.pushed_since.append(keys)
                if len(lookup.pushed_since) > 8:  # A batch that never came.
                    lookup.rows = None
                    lookup.pushed_since.clear()


def _as_int64(ids: torch.Tensor) -> torch.Tensor:
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise InvalidArgumentError(f"ids must be integers, not {ids.dtype}")
    return ids.view(torch.int64) if ids.dtype == torch.uint64 else ids.long()


def _deduplicate(ids: torch.Tensor) -> Lookup:
    keys, places = torch.unique(ids, return_inverse=True)
    return Lookup(ids, keys.cpu().numpy(), places)
