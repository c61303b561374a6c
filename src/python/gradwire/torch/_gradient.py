"""The gradient of a table's rows, from `backward` until the step."""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from gradwire import FailedPreconditionError, InvalidArgumentError, SparseTable

if TYPE_CHECKING:
    from gradwire.torch._module_tables import ModuleTables
    from gradwire.torch._settings import Lead

Ids = NDArray[np.int64]
Piece = tuple[Ids, torch.Tensor]  # Distinct keys in order, and a row of gradient for each.

_MOST_PIECES = 16


def add_up(pieces: list[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    keys, places = np.unique(np.concatenate([keys for keys, _ in pieces]), return_inverse=True)
    first = pieces[0][1]
    rows = torch.cat([rows.to(first) for _, rows in pieces])
    total = first.new_zeros(len(keys), first.shape[1])
    return keys, total.index_add_(0, torch.from_numpy(places).to(first.device), rows)


class _SomeRows(torch.Tensor):
    """A gradient as the program sees it. Its rows are not numbered by id, so no id may index it."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @property
    def data(self) -> torch.Tensor:  # type: ignore[override]
        return self

    @data.setter
    def data(self, rows: torch.Tensor) -> None:
        self.copy_(rows)

    def __getitem__(self, index: Any) -> torch.Tensor:
        return super().__getitem__(_without_ids(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(_without_ids(index), value)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.detach())


def _without_ids(index: Any) -> Any:
    first = index[0] if isinstance(index, tuple) and index else index
    is_mask = isinstance(first, torch.Tensor) and first.dtype == torch.bool
    if (
        is_mask
        or first is None
        or first is ...
        or (isinstance(first, slice) and first == slice(None))
    ):
        return index
    raise InvalidArgumentError(
        "the gradient of a gradwire.torch embedding has only the rows of its batch, so an id cannot"
        " index it. To keep rows from training, detach them in the module's output"
    )


class RowGradient:
    """What `.grad` is for a dense parameter: it adds up until it is cleared."""

    def __init__(self, table: SparseTable, weight: torch.Tensor) -> None:
        self.table = table
        self.weight = weakref.ref(weight)
        self._pieces: list[Piece] = []
        # No step has dealt with the gradient since the last backward pass added to it.
        self.fresh = False
        self.stepped = False  # Whether any step has dealt with the gradient.
        # The PyTorch optimizers that were given the parameter, and how the table follows each.
        self.leads: weakref.WeakKeyDictionary[torch.optim.Optimizer, Lead | None] = (
            weakref.WeakKeyDictionary()
        )
        self.owners: set[ModuleTables] = set()  # The gwt.Optimizers that train it.
        self.share_rate: set[type] = set()  # The optimizer types that began at the table's rate.
        # How many backward passes came since the last step, and how many since the last clearing.
        self._passes = self._held_passes = 0
        self._last_pass = -1

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def has_optimizer(self) -> bool:
        return bool(self.leads or self.owners)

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
            self._pieces = [add_up(self._pieces)]
        return self._pieces[0] if self._pieces else None

    def shown(self) -> torch.Tensor | None:
        if (whole := self.whole()) and type(whole[1]) is not _SomeRows:
            self._pieces = [(whole[0], whole[1].as_subclass(_SomeRows))]
        return self._pieces[0][1] if self._pieces else None

    def piece_among(self, tensors: set[int]) -> Piece | None:
        """The whole gradient, if it is one of the tensors with these ids."""
        return next((piece for piece in self._pieces if id(piece[1]) in tensors), None)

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
        """Raises if backward ran often with no step. A pass or two may only inspect a gradient."""
        if not self.stepped and (self._held_passes >= 2 or self._passes >= 8):
            raise self._no_step("")

    def _no_step(self, advice: str) -> FailedPreconditionError:
        return FailedPreconditionError(
            f"table {self.table.name!r} has had {self._passes} backward passes and no step, so it"
            " learns nothing. After backward and before zero_grad, call job.step(), or step() on a"
            " gwt.Optimizer or on a PyTorch optimizer that has the module's parameters. If the"
            f" module is not to be trained, freeze it{advice}"
        )
