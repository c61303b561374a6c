"""The gradient of a table's rows, from `backward` until the step."""

import weakref
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from gradwire import FailedPreconditionError, InvalidArgumentError, SparseTable, _core

if TYPE_CHECKING:
    from gradwire.torch._settings import Lead

Ids = NDArray[np.int64]
Piece = tuple[Ids, torch.Tensor]  # Distinct keys in order, and a row of gradient for each.

_MOST_PIECES = 16


class RowGradient:
    """What `.grad` is for a dense parameter: it adds up until it is cleared."""

    def __init__(self, table: SparseTable) -> None:
        self.table = table
        self._pieces: list[Piece] = []
        # No step has dealt with the gradient since the last backward pass added to it.
        self.fresh = False
        self.stepped = False  # Ever.
        # The PyTorch optimizers that were given the parameter, and how the table follows each.
        self.leads: weakref.WeakKeyDictionary[torch.optim.Optimizer, Lead | None] = (
            weakref.WeakKeyDictionary()
        )
        # Backward passes since the last step, and those of them since the gradient was cleared.
        self._passes = self._held_passes = 0
        self._last_pass = -1

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, keys: Ids, rows: torch.Tensor, most_passes: int) -> None:
        # A gradient that was zeroed in place must not keep its rows in every later step.
        if len(self._pieces) == 1 and not self._pieces[0][1].any():
            self.clear()
        this_pass = torch._C._current_graph_task_id()
        if this_pass != self._last_pass:
            self._last_pass = this_pass
            self._passes += 1
            self._held_passes += 1
        if self._passes > most_passes:
            raise self._no_step(
                f". To accumulate more than {most_passes}, raise `most_passes` on it"
            )
        self._pieces.append((keys, rows))
        self.fresh = True
        if len(self._pieces) > _MOST_PIECES:
            self.whole()

    def whole(self) -> Piece | None:
        if len(self._pieces) > 1:
            keys, places = np.unique(
                np.concatenate([keys for keys, _ in self._pieces]), return_inverse=True
            )
            first = self._pieces[0][1]
            rows = torch.cat([rows.to(first) for _, rows in self._pieces])
            total = first.new_zeros(len(keys), self.table.dim)
            self._pieces = [
                (keys, total.index_add_(0, torch.from_numpy(places).to(first.device), rows))
            ]
        return self._pieces[0] if self._pieces else None

    def is_held_in(self, tensor: torch.Tensor) -> bool:
        return any(rows is tensor for _, rows in self._pieces)

    def offer(self) -> _core.Future:
        keys, rows = self._pieces[0]
        return self.table._table.offer(*self.table._rows(keys, rows, "gradients"))

    def replace(self, rows: torch.Tensor) -> None:
        held = self.whole()
        if held is None or rows.shape != held[1].shape:
            raise InvalidArgumentError(
                f"the gradient of table {self.table.name!r} has a row for each id that backward"
                " reached, so only None or a tensor of its own shape can replace it"
            )
        self._pieces = [(held[0], rows.detach())]

    def clear(self) -> None:
        self._pieces = []
        self.fresh = False
        self._held_passes = 0

    def hide(self) -> list[Piece]:
        pieces, self._pieces = self._pieces, []
        return pieces

    def show(self, pieces: list[Piece]) -> None:
        self._pieces = pieces

    def settle(self) -> None:
        """A step has applied the gradient, or has been skipped for it."""
        self.fresh, self.stepped = False, True
        self._passes = self._held_passes = 0

    def check_stepped(self) -> None:
        """For the end of training. A pass or two may have been made only to look at a gradient."""
        if not self.stepped and (self._held_passes >= 2 or self._passes >= 8):
            raise self._no_step("")

    def _no_step(self, advice: str) -> FailedPreconditionError:
        return FailedPreconditionError(
            f"table {self.table.name!r} has had {self._passes} backward passes and no step, so it"
            " learns nothing. After backward, call job.step(), or step() on a gwt.Optimizer or on"
            " a PyTorch optimizer that has the module's parameters. If the module is not to be"
            f" trained, freeze it{advice}"
        )
