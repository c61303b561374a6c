"""One batch's way from ids to rows, and from their gradients back, on the CPU in float32."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from gradwire import ReaderTable, _core
from gradwire._arrays import Floats
from gradwire.torch._gradient import Arrival, Piece
from gradwire.torch._inputs import Feature


class Layout(NamedTuple):
    """What a look-up does, apart from its ids. The first three have an entry for each table."""

    tables: tuple[Any, ...]  # All are one job's SparseTables, or one reader's ReaderTables.
    modes: tuple[str | None, ...]  # None stands for no pooling.
    paddings: tuple[int | None, ...]
    table_of: tuple[int, ...]  # The index of each feature's table.
    dtype: torch.dtype

    def widths(self) -> list[int]:
        return [self.tables[table].dim for table in self.table_of]

    def features_by_table(self) -> list[list[int]]:
        features: list[list[int]] = [[] for _ in self.tables]
        for feature, table in enumerate(self.table_of):
            features[table].append(feature)
        return features


class Lookup(Protocol):
    """Results and their gradients are a tensor for each feature or, if `joined`, one for all."""

    def __init__(self, layout: Layout, ids: Sequence[Tensor], *, pulls: bool) -> None:
        """Merges each feature's flat ids. With `pulls` it does `pull` too."""

    def pull(self) -> None: ...
    def pool(self, features: Sequence[Feature], joined: bool) -> list[Tensor]: ...
    def backward(
        self, gradients: Sequence[Tensor], tables: Sequence[int], weighted: Sequence[int]
    ) -> tuple[list[Arrival], list[Tensor]]:
        """Returns the gradients of these tables, and of these features' weights."""


class NativeLookup:
    """Leaves all the work to gradwire::Lookup."""

    def __init__(self, layout: Layout, ids: Sequence[Tensor], *, pulls: bool) -> None:
        self._layout = layout
        paddings = [None if each is None else each % 2**64 for each in layout.paddings]
        features = [
            (table, each.numpy().view(np.uint64), paddings[table])
            for table, each in zip(layout.table_of, ids, strict=True)
        ]
        self._sizes = [len(each) for _, each, _ in features]
        handles: Any = [table._table for table in layout.tables]
        if isinstance(first := layout.tables[0], ReaderTable):
            self._core = _core.Lookup.of_reader(first.reader._core, handles, features)
        else:
            self._core = _core.Lookup(first.job._node, handles, features, pulls)

    def pull(self) -> None:
        self._core.pull()

    def pool(self, features: Sequence[Feature], joined: bool) -> list[Tensor]:
        layout, widths = self._layout, self._layout.widths()
        shapes = [(each.bags, width) for each, width in zip(features, widths, strict=True)]
        results = [
            torch.empty(shape, dtype=torch.float32, device="cpu")
            for shape in ([(features[0].bags, sum(widths))] if joined else shapes)
        ]
        bags = [
            (
                count,
                None if offsets is None else offsets.numpy(),
                layout.modes[table] == "mean",
                None if weights is None else weights.float().contiguous().numpy(),
            )
            for (_, count, offsets, weights), table in zip(features, layout.table_of, strict=True)
        ]
        self._core.pool(bags, self._by_feature([each.numpy() for each in results]))
        return results

    def backward(
        self, gradients: Sequence[Tensor], tables: Sequence[int], weighted: Sequence[int]
    ) -> tuple[list[Arrival], list[Tensor]]:
        rows = (each if each.stride(1) == 1 else each.contiguous() for each in gradients)
        given = self._by_feature([each.numpy(force=True) for each in rows])
        features, arrivals = self._layout.features_by_table(), list[Arrival]()
        for table in tables:
            own = [given[feature] for feature in features[table]]
            # Long bags cost far more to reduce than their gradients do to copy. That work is left
            # for the step, where it overlaps with other tables' pushes.
            if sum(self._sizes[feature] for feature in features[table]) > 2 * sum(map(len, own)):
                arrivals.append(functools.partial(self._reduce, table, [x.copy() for x in own]))
            else:
                arrivals.append(self._reduce(table, own))
        of_weights = [np.empty(self._sizes[feature], np.float32) for feature in weighted]
        for feature, out in zip(weighted, of_weights, strict=True):
            self._core.reduce_to_weights(feature, given[feature], out)
        return arrivals, [torch.from_numpy(each) for each in of_weights]

    def _reduce(self, table: int, gradients: list[Floats]) -> Piece:
        keys = np.frombuffer(self._core.keys(table), np.int64)
        shape = len(keys), self._layout.tables[table].dim
        rows = torch.empty(shape, dtype=torch.float32, device="cpu")
        self._core.reduce(table, gradients, rows.numpy())
        counted = self._layout.tables[table]._counts_uses
        counts = np.frombuffer(self._core.counts(table), np.uint32) if counted else None
        return Piece(keys, rows, counts)

    def _by_feature(self, matrices: list[Floats]) -> list[Floats]:
        if len(matrices) == len(self._layout.table_of):
            return matrices
        columns, end = [], 0
        for width in self._layout.widths():
            columns.append(matrices[0][:, end : (end := end + width)])
        return columns
