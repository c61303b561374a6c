"""A look-up as autograd and torch.compile see it.

Autograd carries only a dummy gradient to each weight, which DistributedDataParallel waits for. The
rows' gradients go through `arrive`. A compiled graph has the custom operators. Eager code has a
Function that does the same, since an operator's lists of tensors cost more than a small look-up.
"""

import itertools
import secrets
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from gradwire import FailedPreconditionError
from gradwire.torch._gradient import arrive
from gradwire.torch._inputs import Inputs
from gradwire.torch._lookup import Lookup
from gradwire.torch._rows import Rows, common_type

if TYPE_CHECKING:
    from gradwire.torch._table_module import TableModule


class Operator:
    """Looks up features in the tables of `members`. See Rows for the arguments."""

    def __init__(self, members: Sequence["TableModule"], table_of: Sequence[int]) -> None:
        self.rows = Rows(members, table_of)
        # A graph takes this as data, so that it serves every module of the same shape.
        number = secrets.randbits(63)
        with torch.inference_mode(False):
            self._number = torch.tensor([number], device="cpu")
        _rows[number] = self.rows

    def __call__(self, inputs: Inputs, *, joined: bool = False) -> Sequence[Tensor]:
        """Returns a matrix for each feature or, if `joined`, one with all of them side by side."""
        if torch.compiler.is_compiling():
            return self._traced(inputs, joined)
        if torch.jit.is_tracing():  # type: ignore[attr-defined]
            raise FailedPreconditionError(
                "a trace would keep the rows of one batch for all others. Trace the dense layers"
                " alone, and get the rows from `gradwire checkpoint export`"
            )
        rows, grad = self.rows, torch.is_grad_enabled()
        results: Sequence[Tensor] = _Eager.apply(
            rows, inputs, joined, grad, *rows.weights(), *inputs.weights
        )
        return results

    def _traced(self, inputs: Inputs, joined: bool) -> Sequence[Tensor]:
        weights = [each._stand_in.tensor for each in self.rows.members]
        results: list[Tensor] = _look_up(
            weights,
            [each for each in inputs.weights if each is not None],
            [each is not None for each in inputs.weights],
            list(inputs.ids),
            list(inputs.offsets),
            list(inputs.counts),
            inputs.packed,
            list(inputs.order),
            self._number,
            self.rows.widths,
            joined,
            torch.is_grad_enabled(),
        )
        return results[:-1]


class _Forward(NamedTuple):
    """What a backward pass needs."""

    rows: Rows
    inputs: Inputs
    lookup: Lookup

    def backward(self, gradients: Sequence[Tensor], needed: Sequence[bool]) -> list[Any]:
        """`needed` marks the tables, then the inputs' weights. Returns the latter's gradients."""
        rows, inputs, count = self.rows, self.inputs, len(self.rows.members)
        tables = [table for table in range(count) if needed[table]]
        features = range(len(rows.table_of))
        weighted = [each for each in features if needed[count + (0 if inputs.packed else each)]]
        arrivals, of_weights = self.lookup.backward(gradients, tables, weighted)
        for table, arrival in zip(tables, arrivals, strict=True):
            member = rows.members[table]
            arrive(member.checked_weight().held, arrival, member.most_passes)
        by_feature = dict(zip(weighted, of_weights, strict=True))
        given = inputs.join([by_feature.get(each) for each in features]) if weighted else []
        return given or [None] * len(inputs.weights)


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, rows: Rows, inputs: Inputs, joined: bool, grad: bool, *_: Tensor | None
    ) -> tuple[Tensor, ...]:
        results, lookup = rows.look_up(inputs, joined=joined, grad=grad)
        context.forward = _Forward(rows, inputs, lookup)
        context.results = [(each.shape, each.dtype) for each in results]
        context.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *given: Tensor | None) -> tuple[Tensor | None, ...]:
        forward = context.forward
        if forward is None:
            raise RuntimeError("to go backward through a look-up twice, pass retain_graph=True")
        # A program may keep its losses, and with them their graphs.
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            context.forward = None
        needed, table_of = list(context.needs_input_grad[4:]), forward.rows.table_of
        # As in PyTorch, a table whose rows have no part in the loss gets no gradient, not zeros.
        each_feature = given * len(table_of) if len(given) == 1 else given
        used = {x for x, each in zip(table_of, each_feature, strict=True) if each is not None}
        for table in set(table_of) - used:
            needed[table] = False
        device = forward.inputs.ids[0].device
        gradients = [
            torch.zeros(shape, dtype=dtype, device=device) if each is None else each
            for each, (shape, dtype) in zip(given, context.results, strict=True)
        ]
        of_weights = forward.backward(gradients, needed)
        of_tables = (
            each._stand_in.tensor.new_empty(0, each.embedding_dim) if wanted else None
            for each, wanted in zip(forward.rows.members, needed, strict=False)
        )
        return None, None, None, None, *of_tables, *of_weights


class _Ticket(bytearray):
    """The memory of a tensor that a graph keeps for its backward pass. It holds its own number."""

    forward: _Forward


_ticket_numbers, _call_numbers = itertools.count(), itertools.count()
_rows: weakref.WeakValueDictionary[int, Rows] = weakref.WeakValueDictionary()
_tickets: weakref.WeakValueDictionary[int, _Ticket] = weakref.WeakValueDictionary()


@torch.library.custom_op("gradwire::look_up", mutates_args=())
def _look_up(
    tables: list[Tensor],
    weights: list[Tensor],
    weighted: list[bool],
    ids: list[Tensor],
    offsets: list[Tensor | None],
    counts: list[int],
    packed: int,
    order: list[int],
    module: Tensor,
    widths: list[int],
    joined: bool,
    grad: bool,
) -> list[Tensor]:
    """Returns the results, and then a ticket."""
    if (rows := _rows.get(int(module))) is None:
        raise FailedPreconditionError("this graph's gradwire.torch module no longer exists")
    given = iter(weights)
    factors = [next(given) if each else None for each in weighted]
    inputs = Inputs(ids, offsets, factors, counts, packed, order)
    results, lookup = rows.look_up(inputs, joined=joined, grad=grad)
    number = next(_ticket_numbers)
    ticket = _tickets[number] = _Ticket(number.to_bytes(8))
    # The graph may reuse the memory of its inputs before the backward pass.
    inputs = inputs._replace(offsets=[x.clone() for x in offsets if x is not None and packed])
    ticket.forward = _Forward(rows, inputs, lookup)
    return [*results, torch.frombuffer(ticket, dtype=torch.uint8)]


@_look_up.register_fake
def _shapes(tables: list[Tensor], *arguments: Any) -> list[Tensor]:
    _, _, ids, _, counts, _, _, _, widths, joined, _ = arguments
    shapes = [(counts[0], sum(widths))] if joined else zip(counts, widths, strict=True)
    dtype = common_type([each.dtype for each in tables])
    ticket = torch.empty(8, dtype=torch.uint8, device="cpu")
    return [*(ids[0].new_empty(shape, dtype=dtype) for shape in shapes), ticket]


@torch.library.custom_op("gradwire::look_up_backward", mutates_args=())
def _look_up_backward(
    ticket: Tensor, gradients: list[Tensor], wanted: list[Tensor], needed: list[bool], call: int
) -> list[Tensor]:
    """Returns a gradient for each of `wanted`, which are the tables and weights that are `needed`.

    Each `call` has its own number, or a compiler would merge two that add the same gradient.
    """
    held = _tickets.get(int.from_bytes(bytes(ticket.tolist())))
    if held is None:
        raise FailedPreconditionError(
            "a hook for saved tensors has replaced those of a compiled look-up. Call the"
            " gradwire.torch module outside the hook, or do not compile it"
        )
    of_weights = [each for each in held.forward.backward(gradients, needed) if each is not None]
    return [*map(torch.zeros_like, wanted[: len(wanted) - len(of_weights)]), *of_weights]


@_look_up_backward.register_fake
def _gradient_shapes(
    ticket: Tensor, gradients: list[Tensor], wanted: list[Tensor], needed: list[bool], call: int
) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in wanted]


def _keep_for_backward(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tables, weights, weighted = inputs[:3]
    given = iter(weights)
    ctx.needed = [each.requires_grad for each in tables]
    ctx.needed += [each and next(given).requires_grad for each in weighted]
    ctx.save_for_backward(output[-1], *(each for each in (*tables, *weights) if each.requires_grad))


def _backward(ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    ticket, *wanted = ctx.saved_tensors
    call = next(_call_numbers)
    results = iter(_look_up_backward(ticket, gradients[:-1], wanted, ctx.needed, call))

    def gradient_for(needs: Any) -> Any:
        if isinstance(needs, list):
            return list(map(gradient_for, needs))
        return next(results) if needs else None

    return tuple(map(gradient_for, ctx.needs_input_grad))


_look_up.register_autograd(_backward, setup_context=_keep_for_backward)
