from typing import Literal

import torch

from gradwire import InvalidArgumentError
from gradwire.torch._inputs import Inputs, count_bags
from gradwire.torch._table_module import AnyTable, TableModule

Mode = Literal["sum", "mean", "max"]


class Embedding(TableModule):
    """torch.nn.Embedding over a sparse table: any 64-bit id has a row.

    The id `padding_idx` reads as zeros and gets no gradient.
    """

    def __init__(
        self, table: AnyTable, *, padding_idx: int | None = None, freeze: bool = False
    ) -> None:
        super().__init__(table, padding_idx, freeze)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        (rows,) = self._operator(Inputs([input], [None], [None], [input.numel()]))
        return self._shaped(rows, input)

    def _shaped(self, rows: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        rows = rows.view(*ids.shape, self.embedding_dim)
        if self._was_sharded and self.padding_idx is not None:
            return torch.where((ids == self.padding_idx).unsqueeze(-1), rows.detach(), rows)
        return rows

    def _left_out(self) -> int | None:
        # An nn.Embedding reads its padding's row, which need not be zeros.
        return None if self._was_sharded else self.padding_idx


class EmbeddingBag(TableModule):
    """torch.nn.EmbeddingBag over a sparse table. The id `padding_idx` is left out of its bag."""

    def __init__(
        self,
        table: AnyTable,
        *,
        mode: Mode = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        freeze: bool = False,
    ) -> None:
        super().__init__(table, padding_idx, freeze)
        self.mode = mode
        self.include_last_offset = include_last_offset
        self._pooling()

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        count = count_bags(input, offsets, per_sample_weights, self.mode, self.include_last_offset)
        return self._operator(Inputs([input], [offsets], [per_sample_weights], [count]))[0]

    def _pooling(self) -> str:
        if self.mode not in ("sum", "mean", "max"):
            raise InvalidArgumentError(f"mode must be 'sum', 'mean' or 'max', not {self.mode!r}")
        return self.mode
