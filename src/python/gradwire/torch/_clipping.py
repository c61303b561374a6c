"""Has `clip_grad_norm_` use the norm of the update that the tables will get.

Modules on one table add their gradients up, as tied embeddings do. Synchronous workers average
theirs, but only in the step, so their norm comes from the servers. PyTorch has no hook for this, so
its function is wrapped. Gradients that belong to no table are treated as PyTorch treats them.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import torch
from torch.nn.utils import clip_grad

from gradwire import Job, SparseTable, _core
from gradwire.torch._gradient import Piece, add_up
from gradwire.torch._training import Training, is_shared

Norm = Callable[..., torch.Tensor]
# A gradient of a table that workers share, and the call that shows it to the servers.
Offer = tuple[torch.Tensor, Callable[[], _core.Future]]


def install() -> None:
    own_norm = clip_grad._get_total_norm
    total_norm = functools.wraps(own_norm)(functools.partial(_total_norm, own_norm))
    clip_grad._get_total_norm = torch.nn.utils.get_total_norm = total_norm  # type: ignore[assignment]


def _total_norm(
    own_norm: Norm,
    tensors: torch.Tensor | Iterable[torch.Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> torch.Tensor:
    listed = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
    order, local = float(norm_type), listed
    for training in () if torch.compiler.is_compiling() else Training.running():
        local, offers = _sort_out(training, local, joint=order > 0)
        if offers:
            joint = _joint_norm(own_norm, training.job, offers, order)
            # A norm counts in a larger one as a single element would.
            local.append(torch.tensor([joint]).to(listed[0]))
    return own_norm(local, order, error_if_nonfinite, foreach)


def _sort_out(
    training: Training, tensors: list[torch.Tensor], *, joint: bool
) -> tuple[list[torch.Tensor], list[Offer]]:
    """Separates the gradients whose norm is computed locally from those to offer to the servers."""
    wanted, taken = {id(each) for each in tensors}, set()
    local: list[torch.Tensor] = []
    offers: list[Offer] = []
    for mirror in list(training.mirrors.values()):
        gradient = mirror.parameter.grad
        averaged = joint and mirror.trainer is not None and is_shared(mirror.table)
        if averaged and gradient is not None and id(gradient) in wanted:
            taken.add(id(gradient))
            offers.append((gradient, mirror.offer))
    pieces: dict[str, list[Piece]] = defaultdict(list)
    tables: dict[str, SparseTable] = {}
    for held in training.gradients():
        if piece := held.piece_among(wanted):
            taken.add(id(piece.rows))
            pieces[held.table.name].append(piece)
            tables[held.table.name] = held.table
    for name, table in tables.items():
        whole = add_up(pieces[name])
        rows = whole.rows
        if joint and is_shared(table):
            offers.append((rows, functools.partial(_offer_rows, table, whole)))
        elif rows.numel():  # An empty tensor has no largest element.
            local.append(rows.detach())
    return [each for each in tensors if id(each) not in taken] + local, offers


def _offer_rows(table: SparseTable, piece: Piece) -> _core.Future:
    return table._table.offer(*table._rows(piece.keys, piece.rows, "gradients"))


def _joint_norm(own_norm: Norm, job: Job, offers: list[Offer], order: float) -> float:
    largest = float(own_norm([each for each, _ in offers if each.numel()], math.inf))
    # A table would refuse a gradient that is not finite, so only that fact is sent.
    calls = [offer() for _, offer in offers] if math.isfinite(largest) else []
    norm = job._node.gradient_norm(order, 0 if calls else largest)
    for call in calls:
        call.get()
    return norm
