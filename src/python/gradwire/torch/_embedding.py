from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn import functional

from gradwire import InvalidArgumentError, SparseTable
from gradwire.torch._initialize import initialize_once
from gradwire.torch._rows import Rows


class TableModule(torch.nn.Module):
    """A module with no parameters, whose rows are a table's. `backward` pushes their gradients."""

    def __init__(self, table: SparseTable, padding_idx: int | None, freeze: bool) -> None:
        super().__init__()
        if not isinstance(table, SparseTable):
            raise InvalidArgumentError(f"this needs a table from job.sparse_table(), not {table!r}")
        self.table = table
        self.embedding_dim = table.dim
        self.freeze = freeze
        # As the int64 that ids become.
        self.padding_idx = None if padding_idx is None else (padding_idx + 2**63) % 2**64 - 2**63
        self._rows = Rows(table, self.padding_idx)

    @classmethod
    def from_pretrained(
        cls,
        table: SparseTable,
        embeddings: torch.Tensor | ArrayLike,
        *,
        keys: ArrayLike | None = None,
        freeze: bool = True,
        **options: Any,
    ) -> Self:
        """Called by all workers. Writes worker 0's `embeddings` under `keys`, or 0, 1, 2..."""
        module = cls(table, freeze=freeze, **options)
        rows: Any = embeddings
        initialize_once(
            table.job,
            lambda: [0],
            lambda _: table.set(np.arange(len(rows)) if keys is None else keys, rows),
        )
        return module

    def prefetch(self, ids: torch.Tensor) -> None:
        """Begins to pull the rows of a later batch, so that its `forward` need not wait.

        That still sees this worker's pushes in between, and on a synchronous table everyone's.
        """
        self._rows.prefetch(ids, self.training and self._trains())

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.freeze = not requires_grad
        return self

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}"

    def _trains(self) -> bool:
        return torch.is_grad_enabled() and not self.freeze


class Embedding(TableModule):
    """torch.nn.Embedding over a sparse table: any 64-bit id has a row.

    The id `padding_idx` reads as zeros and gets no gradient.
    """

    def __init__(
        self, table: SparseTable, *, padding_idx: int | None = None, freeze: bool = False
    ) -> None:
        super().__init__(table, padding_idx, freeze)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows, places, _ = self._rows.look_up(input, self._trains())
        return functional.embedding(places, rows)


class EmbeddingBag(TableModule):
    """torch.nn.EmbeddingBag over a sparse table. The id `padding_idx` is left out of its bag."""

    def __init__(
        self,
        table: SparseTable,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        freeze: bool = False,
    ) -> None:
        super().__init__(table, padding_idx, freeze)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        rows, places, keys = self._rows.look_up(input, self._trains())
        padding = None
        if self.padding_idx is not None and self.padding_idx in keys:
            padding = int(np.searchsorted(keys, self.padding_idx))
        return functional.embedding_bag(
            places,
            rows,
            None if offsets is None else offsets.long(),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )
