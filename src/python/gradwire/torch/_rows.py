"""The pulls behind an embedding, and their prefetching."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from gradwire import Async, Future, InvalidArgumentError, SparseTable
from gradwire.torch._gradient import Ids


@dataclass(eq=False)
class Lookup:
    """The distinct ids of one batch, and the pull of their rows."""

    ids: torch.Tensor
    keys: Ids  # Sorted.
    places: torch.Tensor  # The index of each id among the keys.
    rows: Future[NDArray[np.float32]] | None = None
    version: tuple[int, int] = (0, 0)  # The table's version when the pull began.


class Rows:
    """A prefetched batch is pulled once, as soon as no update of this worker's can come before it.

    To pull sooner would mean pulling the rows that the step changes twice, which costs more than
    it saves, since batches share their frequent ids.
    """

    def __init__(self, table: SparseTable) -> None:
        self.table = table
        self._ahead: deque[Lookup] = deque(maxlen=4)
        self._step_trains = False

    def prefetch(self, ids: torch.Tensor, trains: bool) -> None:
        with torch.inference_mode(False):  # The batch may be one for training.
            lookup = _deduplicate(_as_int64(ids).clone())
        if not (self._step_trains or (trains and self._ahead)):
            self._pull(lookup)
        self._ahead.append(lookup)

    def look_up(
        self, ids: torch.Tensor, trains: bool
    ) -> tuple[NDArray[np.float32], torch.Tensor, Ids]:
        """Returns the distinct rows, each id's index among them, and the rows' keys."""
        ids = _as_int64(ids)
        lookup = self._take_prefetched(ids) or _deduplicate(ids)
        self._step_trains |= trains
        current = lookup.rows if lookup.rows and lookup.version == self._version() else None
        return (current or self._pull(lookup)).result(), lookup.places, lookup.keys

    def after_step(self) -> None:
        self._step_trains = False
        if self._ahead and (not self._ahead[0].rows or self._ahead[0].version != self._version()):
            self._pull(self._ahead[0])

    def forget_rows(self) -> None:
        self._step_trains = False
        for lookup in self._ahead:
            lookup.rows = None

    def _version(self) -> tuple[int, int]:
        job = self.table.job
        # Unless the table is Async, a row also depends on the step in which it is pulled.
        step = 0 if isinstance(self.table.consistency, Async) else job.steps
        return step, job._writes[self.table.name]

    def _pull(self, lookup: Lookup) -> Future[NDArray[np.float32]]:
        lookup.version = self._version()
        lookup.rows = self.table.pull_async(lookup.keys)
        return lookup.rows

    def _take_prefetched(self, ids: torch.Tensor) -> Lookup | None:
        for lookup in self._ahead:
            if lookup.ids.device == ids.device and torch.equal(lookup.ids, ids):
                self._ahead.remove(lookup)
                return lookup
        return None


def _as_int64(ids: torch.Tensor) -> torch.Tensor:
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise InvalidArgumentError(f"ids must be integers, not {ids.dtype}")
    return ids.view(torch.int64) if ids.dtype == torch.uint64 else ids.long()


def _deduplicate(ids: torch.Tensor) -> Lookup:
    keys, places = torch.unique(ids, return_inverse=True)
    return Lookup(ids, keys.cpu().numpy(), places)
