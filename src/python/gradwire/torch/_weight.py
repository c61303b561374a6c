"""The parameter through which PyTorch sees a table."""

import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from gradwire import FailedPreconditionError, SparseTable
from gradwire.torch._gradient import Arrival, RowGradient

# These change a tensor's flags, and no value.
_HARMLESS = {"requires_grad_", "detach_", "share_memory_"}
# On a weight that gwt.shard has made, these pull the rows, as the script expects real values.
_EXPORTS = {"numpy", "__array__", "tolist"}
# These often come before an export, so their results must go on standing for the table.
_COPIES = {"clone", "cpu", "to", "float", "half", "double", "contiguous"}
_IN_PLACE_OPERATORS = {f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "pow")}
# These would mistake the empty weight for the whole table, and raise no error.
_NEED_ALL_ROWS = {"linear", "matmul", "__matmul__", "__rmatmul__", "mm", "embedding", "__getitem__"}
_NEED_ALL_ROWS |= {"T", "mT", "t", "transpose", "einsum", "cdist", "normalize", "index_select"}
_NEED_ALL_ROWS |= {"embedding_bag", "cosine_similarity"}


def _refuse(what: str, instead: str) -> NoReturn:
    raise FailedPreconditionError(
        f"{what} the weight of a gradwire.torch embedding, whose rows are on the servers. {instead}"
    )


def _refuse_write() -> NoReturn:
    _refuse(
        "nothing can be written to",
        "Give the table an `init` and an optimizer, or use from_pretrained or table.set. In a loop"
        " over model.parameters(), pass over those whose numel() is 0",
    )


def _refuse_read() -> NoReturn:
    _refuse("no values can be read from", "Call the module, or use table.pull or table.scan")


def _refuse_loss(_: torch.Tensor) -> NoReturn:
    _refuse(
        "no loss can be made of",
        "Give the table's optimizer a weight_decay, or penalize the module's output. In a loop over"
        " model.parameters(), pass over those whose numel() is 0",
    )


def _writes(name: str) -> bool:
    in_place = name.endswith("_") and not name.endswith("__") and name not in _HARMLESS
    return in_place or name == "__setitem__" or name in _IN_PLACE_OPERATORS


def _has_no_rows(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_no_rows, value))
    return type(value) in (TableWeight, _NoRows)


def _guarded(
    _: type,
    function: Callable[..., Any],
    types: object,
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    kwargs = kwargs or {}
    name = getattr(function, "__name__", "")
    # A property comes as its __get__ or __set__.
    field = getattr(getattr(function, "__self__", None), "__name__", "")
    target = args[0] if args else kwargs.get("tensor")
    with torch._C.DisableTorchFunctionSubclass():
        if (_writes(name) and _has_no_rows(target)) or _has_no_rows(kwargs.get("out")):
            _refuse_write()
        if (name, field) == ("__set__", "data"):
            _refuse_write()
        if name in _NEED_ALL_ROWS or field in _NEED_ALL_ROWS:
            _refuse_read()
        read_rows = getattr(target, "read_rows", None)
        if read_rows and name in _EXPORTS:
            values = function(read_rows().to(args[0].dtype), *args[1:], **kwargs)
            if name != "tolist":
                values.flags.writeable = False  # A write would not reach the table.
            return values
        if function is torch.autograd.grad or name == "register_hook":
            _refuse(f"{name} does not work on", "Call backward, and then use its .grad")
        try:
            result = function(*args, **kwargs)
        except RuntimeError as error:
            error.add_note("The weight of a gradwire.torch embedding has no rows; see its docs.")
            raise
        if type(target) is TableWeight and name in ("requires_grad_", "detach_", "__set__"):
            target.renew_stand_in()
        if type(result) is not torch.Tensor:
            return result
        is_copy = read_rows and name in _COPIES and not result.requires_grad
        if name == "detach" or field == "data" or is_copy:
            result = result.as_subclass(_NoRows)
            # A clone stands for the rows as they are now, which will have changed when it is read.
            result.read_rows = _refuse_read if name == "clone" else read_rows
            return result
        if result.requires_grad:
            result.register_hook(_refuse_loss)
        return result


class _NoRows(torch.Tensor):
    """A weight's `data`, which refuses what the weight does."""

    __torch_function__: Any = classmethod(_guarded)
    read_rows: Callable[[], torch.Tensor] | None = None


class StandIn:
    """Has a plain tensor for compiled graphs, whose gradient autograd passes on to the weight.

    The compiler would take the weight's guards and its `grad` for those of an ordinary tensor. This
    one has an element, since the compiler drops whatever computes an empty gradient. Only modules
    hold it, since Python could not collect a cycle through autograd's nodes.
    """

    tensor: torch.Tensor


class TableWeight(torch.nn.Parameter):
    """A parameter with no rows, whose `grad` has one for each id that backward has reached.

    So what PyTorch does to gradients, flags and types reaches the table. What needs the values is
    refused. DistributedDataParallel sees only the empty tensor, and has nothing to exchange.
    """

    __torch_function__: Any = classmethod(_guarded)
    held: RowGradient
    read_rows: Callable[[], torch.Tensor] | None = None  # Only gwt.shard knows how many there are.
    _stand_in: Callable[[], StandIn | None]  # A weak reference.

    @classmethod
    def of(
        cls, table: SparseTable, on_backward: Callable[[], None], *, requires_grad: bool
    ) -> "TableWeight":
        with torch.inference_mode(False), torch._C.DisableTorchFunctionSubclass():
            weight = cls(torch.empty(0, table.dim, device="cpu"))
            weight.held = RowGradient(table, weight, on_backward)
            weight._stand_in = lambda: None
            weight.register_post_accumulate_grad_hook(lambda own: own.held.take_arrivals())
            weight.requires_grad = requires_grad
        return weight

    def stand_in(self) -> StandIn:
        stand_in = self._stand_in() or StandIn()
        self._stand_in = weakref.ref(stand_in)
        self.renew_stand_in()
        return stand_in

    def renew_stand_in(self) -> None:
        if stand_in := self._stand_in():
            # Leaving inference mode also turns autograd on.
            with torch.inference_mode(False), torch._C.DisableTorchFunctionSubclass():
                stand_in.tensor = self.sum((0, 1), keepdim=True)

    @property
    def grad(self) -> torch.Tensor | None:
        # The compiler copies a parameter with its gradient, and would refuse this one's shape.
        if not torch.compiler.is_dynamo_compiling() and torch._guards.TracingContext.try_get():
            return None
        rows: torch.Tensor | None = self._rows_of_gradient()
        return rows

    @grad.setter
    def grad(self, rows: torch.Tensor | None) -> None:
        if rows is None:
            self.held.clear()
        else:
            self.held.replace(rows)

    @grad.deleter
    def grad(self) -> None:
        self.held.clear()

    @torch.compiler.disable
    def _rows_of_gradient(self) -> torch.Tensor | None:
        shown = self.held.shown()
        return None if shown is None else shown[1]

    def hide_gradient(self) -> list[Arrival]:
        """Also drops autograd's dummy gradient, which a compiled optimizer's guards would see."""
        with torch._C.DisableTorchFunctionSubclass():
            vars(torch._C.TensorBase)["grad"].__set__(self, None)
        return self.held.hide()

    def convert(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """Takes the type and the device that `change` gives a tensor."""
        with torch._C.DisableTorchFunctionSubclass(), torch.no_grad():
            self.data = change(self.detach())
            if self.grad is not None:
                self.grad = change(self.grad.detach())
        self.renew_stand_in()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Parameter for the rows of {self.held.table!r}"

    def __deepcopy__(self, memo: object) -> NoReturn:
        refuse_copy()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        refuse_copy()


class MovedWeight(torch.nn.Parameter):
    """A weight that gwt.shard has replaced, for whoever still holds it. It keeps its values."""

    successor: TableWeight

    @classmethod
    def mark(cls, old: torch.Tensor, successor: TableWeight) -> None:
        def refuse(_: torch.Tensor) -> NoReturn:
            raise FailedPreconditionError(
                f"something still trains the weight that has moved to table {name!r}. Give"
                " gwt.shard one module that holds every layer which has that weight"
            )

        name = successor.held.table.name
        if old.requires_grad:
            old.register_hook(refuse)
        old.__class__ = cls
        vars(old)["successor"] = successor

    @property
    def grad(self) -> torch.Tensor | None:
        """A list of parameters from before the move goes on being cleared and clipped."""
        return self.successor.grad

    @grad.setter
    def grad(self, rows: torch.Tensor | None) -> None:
        self.successor.grad = rows

    @grad.deleter
    def grad(self) -> None:
        del self.successor.grad


def replace_moved_weights(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> None:
    """In one of the optimizer's groups, puts each table's weight where the moved one was."""
    for index, old in enumerate(group["params"]):
        if type(old) is MovedWeight:
            group["params"][index] = old.successor
            old.successor.held.leads[optimizer] = None
            optimizer.state.pop(old, None)


def refuse_copy() -> NoReturn:
    raise FailedPreconditionError(
        "a gradwire.torch embedding cannot be copied or pickled, since its rows are on the servers"
        " and go on changing. Save the model with job.save(folder), and load it with"
        " gwt.restore(job, folder, model). The dense layers alone can be copied"
    )
