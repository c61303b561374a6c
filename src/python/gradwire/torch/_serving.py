"""Modules over a reader's tables, which cannot be trained."""

import weakref
from typing import TYPE_CHECKING, Any, cast

from torch import nn

from gradwire import FailedPreconditionError, InvalidArgumentError, ReaderTable, SparseTable
from gradwire.torch._weight import TableWeight

if TYPE_CHECKING:
    from gradwire.torch._rows import Rows

# The models whose embeddings gwt.load has given to a reader.
loaded_models: weakref.WeakSet[nn.Module] = weakref.WeakSet()


class Serving:
    """Stands for a Training where there is no job, and so no gradient and no step."""

    def __init__(self) -> None:
        self.trained: dict[str, SparseTable] = {}

    @staticmethod
    def new_weight(table: ReaderTable) -> TableWeight:
        if table.dense:
            raise InvalidArgumentError(f"table {table.name!r} is dense, and has no rows")
        return TableWeight.of(cast(SparseTable, table), lambda: None, requires_grad=False)

    def watch(self, rows: "Rows") -> None: ...
    def before_look_up(self) -> None: ...


def owner_of(table: Any) -> object:
    """The job or the reader that a table belongs to."""
    return table.reader if isinstance(table, ReaderTable) else getattr(table, "job", None)


def check_not_loaded(model: nn.Module) -> None:
    """Refuses to train a loaded model, whose embeddings would stay as they are and not be saved."""
    for module in model.modules():
        if module in loaded_models and any(each.requires_grad for each in module.parameters()):
            raise FailedPreconditionError(
                "gwt.load has given this model's embeddings to a reader, so they cannot be trained."
                " To train on from a checkpoint, build the model anew and call job.warm_start. To"
                " use it as a fixed part of another, call requires_grad_(False) on it"
            )
