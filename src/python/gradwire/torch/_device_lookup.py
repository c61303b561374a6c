"""A Lookup made of PyTorch's own operators: for ids on a GPU, other types, and mode="max"."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradwire import Future, InvalidArgumentError, ReaderTable
from gradwire._arrays import Counts
from gradwire._batch import Batch
from gradwire.torch._gradient import Arrival, Piece
from gradwire.torch._inputs import Feature
from gradwire.torch._lookup import Layout

aten = torch.ops.aten
_MODES = {None: 0, "sum": 0, "mean": 1, "max": 2}  # As PyTorch's operators number them.


def host_tensor(size: Sequence[int], device: torch.device) -> Tensor:
    """Memory for rows on their way to or from `device`, which is pinned if that is a GPU."""
    return torch.empty(size, dtype=torch.float32, device="cpu", pin_memory=device.type == "cuda")


def to_host(rows: Tensor) -> Tensor:
    return rows if rows.is_cpu else host_tensor(rows.shape, rows.device).copy_(rows.detach())


class _Pooled(NamedTuple):
    """What the backward pass needs of one feature."""

    places: Tensor
    offsets: Tensor
    weights: Tensor | None
    rows: Tensor | None  # Only the weights' gradient needs these.
    found: Any  # What aten._embedding_bag returns after its result.


class DeviceLookup:
    """Ids are merged and rows pooled on the ids' device, so only distinct ones cross the bus.

    Autograd does not run inside a custom operator, so this calls the backward operators itself.
    """

    def __init__(self, layout: Layout, ids: Sequence[Tensor], *, pulls: bool) -> None:
        self._layout, self._device = layout, ids[0].device
        self._places = list(ids)  # For each feature, the index of each id among its table's keys.
        distinct = []
        for features in layout.features_by_table():
            own = [ids[feature] for feature in features]
            keys, places = torch.unique(torch.cat(own), return_inverse=True)
            distinct.append(keys)
            for feature, part in zip(features, places.split(list(map(len, own))), strict=True):
                self._places[feature] = part
        on_host = torch.cat(distinct).cpu().split(list(map(len, distinct)))
        self._keys = [each.numpy() for each in on_host]
        self._paddings = [
            int(np.searchsorted(keys, padding)) if padding is not None and padding in keys else -1
            for keys, padding in zip(self._keys, layout.paddings, strict=True)
        ]
        self._pooled: list[_Pooled] = []
        self._pending: Future[None] | None = None
        if pulls:
            self.pull()

    def pull(self) -> None:
        tables = self._layout.tables
        size = sum(len(keys) * table.dim for keys, table in zip(self._keys, tables, strict=True))
        self._host = host_tensor([size], self._device)
        pulls = list(zip(tables, self._keys, self._by_table(self._host), strict=True))
        if isinstance(tables[0], ReaderTable):
            for table, keys, rows in pulls:
                table.pull(keys, rows)
            return
        batch = Batch(tables[0].job)
        for pull in pulls:
            batch.pull_rows(*pull)
        self._pending = batch.run()

    def pool(self, features: Sequence[Feature], joined: bool) -> list[Tensor]:
        layout, results = self._layout, []
        if self._pending is not None:
            self._pending.result()
        host, self._pending = self._host, None
        del self._host
        rows = self._by_table(host.to(self._device, non_blocking=True).to(layout.dtype))
        for feature, table, places in zip(features, layout.table_of, self._places, strict=True):
            places, offsets = _within_bags(places, feature)
            weights = feature.weights
            if weights is not None:
                weights = weights[: len(places)].to(rows[table], copy=True)
            mode, padding = _MODES[layout.modes[table]], self._paddings[table]
            result, *found = aten._embedding_bag(
                rows[table], places, offsets, False, mode, False, weights, False, padding
            )
            kept = None if weights is None else rows[table]
            self._pooled.append(_Pooled(places, offsets, weights, kept, found))
            results.append(result)
        return [torch.cat(results, 1)] if joined else results

    def backward(
        self, gradients: Sequence[Tensor], tables: Sequence[int], weighted: Sequence[int]
    ) -> tuple[list[Arrival], list[Tensor]]:
        layout = self._layout
        if len(gradients) < len(layout.table_of):
            gradients = gradients[0].split(layout.widths(), 1)
        given = [each.detach().contiguous() for each in gradients]
        features, arrivals = layout.features_by_table(), list[Arrival]()
        for table in tables:
            keys, padding = self._keys[table], self._paddings[table]
            rows, *others = (self._of_rows(each, given[each]) for each in features[table])
            rows = sum(others, rows)
            counts = self._counts(table) if layout.tables[table]._counts_uses else None
            if padding >= 0:
                counts = None if counts is None else np.delete(counts, padding)
                keys = np.delete(keys, padding)
                rows = torch.cat([rows[:padding], rows[padding + 1 :]])
            arrivals.append(Piece(keys, rows, counts))
        return arrivals, [self._of_weights(each, given[each]) for each in weighted]

    def _counts(self, table: int) -> Counts:
        places = [self._places[each] for each in self._layout.features_by_table()[table]]
        return np.asarray(torch.bincount(torch.cat(places)).cpu(), np.uint32)

    def _of_rows(self, feature: int, gradient: Tensor) -> Tensor:
        places, offsets, weights, _, found = self._pooled[feature]
        table = self._layout.table_of[feature]
        size, mode = len(self._keys[table]), _MODES[self._layout.modes[table]]
        if not len(places):
            return gradient.new_zeros(size, gradient.shape[1])
        settings = size, False, mode, False, weights, self._paddings[table]
        rows: Tensor = aten._embedding_bag_backward(gradient, places, offsets, *found, *settings)
        return rows

    def _of_weights(self, feature: int, gradient: Tensor) -> Tensor:
        places, offsets, _, rows, found = self._pooled[feature]
        padding = self._paddings[self._layout.table_of[feature]]
        whole = gradient.new_zeros(len(self._places[feature]))
        if len(places):
            whole[: len(places)] = aten._embedding_bag_per_sample_weights_backward(
                gradient, rows, places, offsets, found[0], _MODES["sum"], padding
            )
        return whole

    def _by_table(self, floats: Tensor) -> list[Tensor]:
        tables = self._layout.tables
        shapes = [(len(keys), table.dim) for keys, table in zip(self._keys, tables, strict=True)]
        parts = floats.split([count * dim for count, dim in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _within_bags(places: Tensor, feature: Feature) -> tuple[Tensor, Tensor]:
    """Returns the places that are in a bag, and where each bag begins among them."""
    offsets, count = feature.offsets, feature.bags
    if not count:
        return places[:0], places[:0]
    if offsets is None:
        return places, torch.arange(count, device=places.device) * (len(places) // count)
    offsets = offsets.to(places.device, copy=True)
    # A GPU would read out of bounds.
    if (offsets[0] != 0) | (offsets.diff() < 0).any() | (offsets[-1] > len(places)):
        raise InvalidArgumentError(
            "offsets say where each bag begins, so they must rise from 0 to at most"
            f" {len(places)}, the number of ids"
        )
    return places if len(offsets) == count else places[: int(offsets[-1])], offsets[:count]
