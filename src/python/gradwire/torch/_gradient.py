"""The gradient of a table's rows, from `backward` until the step."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gradwire import FailedPreconditionError, InvalidArgumentError, SparseTable
from gradwire._arrays import Counts

if TYPE_CHECKING:
    from gradwire.torch._module_tables import ModuleTables
    from gradwire.torch._settings import Lead

Ids = NDArray[np.int64]


class Piece(NamedTuple):
    keys: Ids  # Distinct.
    rows: torch.Tensor  # The gradient of each key.
    counts: Counts | None  # How often each key occurred, if the table evicts by frequency.


# What one look-up adds to a gradient, or how to compute that.
Arrival = Piece | Callable[[], Piece]

_MOST_PIECES = 16


def add_up(pieces: list[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    keys, places = np.unique(np.concatenate([each.keys for each in pieces]), return_inverse=True)
    first = pieces[0].rows
    rows = torch.cat([each.rows.to(first) for each in pieces])
    total = first.new_zeros(len(keys), first.shape[1])
    total.index_add_(0, torch.from_numpy(places).to(first.device), rows)
    if not (counts := [each.counts for each in pieces if each.counts is not None]):
        return Piece(keys, total, None)
    return Piece(keys, total, np.bincount(places, np.concatenate(counts)).astype(np.uint32))


class _Pass(dict["RowGradient", list[tuple[Arrival, int]]]):
    """What has arrived in one backward pass. Only that pass holds it, as a final callback."""

    def __call__(self) -> None:
        self.clear()


_passes: weakref.WeakValueDictionary[int, _Pass] = weakref.WeakValueDictionary()


def arrive(gradient: "RowGradient", arrival: Arrival, most_passes: int) -> None:
    """Keeps rows until autograd comes to their weight, which `torch.autograd.grad` never does."""
    number = torch._C._current_graph_task_id()
    if (this_pass := _passes.get(number)) is None:
        this_pass = _passes[number] = _Pass()
        torch.autograd.Variable._execution_engine.queue_callback(this_pass)
    this_pass.setdefault(gradient, []).append((arrival, most_passes))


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


def _by_columns_only(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(rows: torch.Tensor, dim: int, index: torch.Tensor, *args: Any, **named: Any) -> Any:
        if dim % rows.dim() == 0:
            _without_ids(index)
        return method(rows, dim, index, *args, **named)

    return checked


for _name in ("index_select", "index_fill", "index_fill_", "index_add_", "index_copy_"):
    setattr(_SomeRows, _name, _by_columns_only(getattr(torch.Tensor, _name)))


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

    def __init__(
        self, table: SparseTable, weight: torch.Tensor, on_backward: Callable[[], None]
    ) -> None:
        self.table = table
        self.weight = weakref.ref(weight)
        self._on_backward = on_backward
        self._pieces: list[Arrival] = []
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

    def is_computed(self) -> bool:
        return not any(map(callable, self._pieces))

    def has_optimizer(self) -> bool:
        return bool(self.leads or self.owners)

    def take_arrivals(self) -> None:
        """Autograd has come to the weight."""
        number = torch._C._current_graph_task_id()
        for arrival, most_passes in _passes.get(number, _Pass()).pop(self, []):
            self._on_backward()
            self._add(arrival, number, most_passes)

    def _add(self, arrival: Arrival, this_pass: int, most_passes: int) -> None:
        # A gradient that was zeroed in place must not keep its rows in every later step.
        only = self._pieces[0] if len(self._pieces) == 1 else None
        if isinstance(only, Piece) and not only.rows.any():
            self.clear()
        if this_pass != self._last_pass:
            self._last_pass = this_pass
            self._passes += 1
            self._held_passes += 1
        if self._passes > most_passes:
            raise self._no_step(
                f". To accumulate more than {most_passes}, raise `most_passes` on it"
            )
        self._pieces.append(arrival)
        self.fresh = True
        if len(self._pieces) > _MOST_PIECES:
            self.whole()

    def whole(self) -> Piece | None:
        if not self._pieces:
            return None
        whole = add_up([each() if callable(each) else each for each in self._pieces])
        self._pieces = [whole]
        return whole

    def shown(self) -> Piece | None:
        """The whole gradient as the program sees it, which is in the order of the ids."""
        whole = self.whole()
        if whole is None or type(whole.rows) is _SomeRows:
            return whole
        keys, rows, counts = whole
        with torch.inference_mode(rows.is_inference()):
            if (keys[1:] < keys[:-1]).any():
                order = np.argsort(keys)
                keys, rows = keys[order], rows.index_select(0, torch.from_numpy(order))
                counts = None if counts is None else counts[order]
            self._pieces = [shown := Piece(keys, rows.as_subclass(_SomeRows), counts)]
        return shown

    def piece_among(self, tensors: set[int]) -> Piece | None:
        """The whole gradient, if it is one of the tensors with these ids."""
        pieces = (each for each in self._pieces if not callable(each))
        return next((piece for piece in pieces if id(piece.rows) in tensors), None)

    def replace(self, rows: torch.Tensor) -> None:
        held = self.shown()
        if held is None or rows.shape != held.rows.shape:
            raise InvalidArgumentError(
                f"the gradient of table {self.table.name!r} has a row for each id that backward"
                " reached, so only None or a tensor of its own shape can replace it"
            )
        self._pieces = [held._replace(rows=rows.detach())]

    def clear(self) -> None:
        self._pieces = []
        self.fresh = False
        self._held_passes = 0

    def hide(self) -> list[Arrival]:
        pieces, self._pieces = self._pieces, []
        return pieces

    def show(self, pieces: list[Arrival]) -> None:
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
