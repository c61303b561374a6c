"""Makes synchronous workers clip and skip as one process on their joined batch would.

Each worker has only its own gradient until the step, where DistributedDataParallel has averaged
them by the end of `backward`. So the norm for clipping, and a GradScaler's search for an overflow,
go through the servers. PyTorch has no hook for either, so two of its functions are wrapped. They
do what they did for any gradient that belongs to no table.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn.utils import clip_grad

from gradwire import FailedPreconditionError, Sync, Table, _core
from gradwire.torch._optimizer import Optimizer, check_not_wrapped
from gradwire.torch._training import Training
from gradwire.torch._weight import TableWeight

Offer = Callable[[], _core.Future]  # Shows one gradient to the servers.


def install() -> None:
    own_norm = clip_grad._get_total_norm
    joint_norm = functools.wraps(own_norm)(functools.partial(_total_norm, own_norm))
    clip_grad._get_total_norm = torch.nn.utils.get_total_norm = joint_norm  # type: ignore[assignment]

    unscale = torch.amp.GradScaler._unscale_grads_

    @functools.wraps(unscale)
    def unscale_jointly(scaler: Any, optimizer: torch.optim.Optimizer, *args: Any) -> Any:
        check_not_wrapped(optimizer)
        found = unscale(scaler, optimizer, *args)
        _agree_on_overflow(optimizer, found)
        return found

    torch.amp.GradScaler._unscale_grads_ = unscale_jointly  # type: ignore[assignment,method-assign]


def _is_shared(table: Table | None) -> bool:
    return table is not None and isinstance(table.consistency, Sync) and table.job.num_workers > 1


def _offers_in(training: Training, tensors: list[torch.Tensor]) -> dict[int, Offer]:
    """Of those tensors that are gradients of synchronous tables, by their ids."""
    wanted, offers = {id(each) for each in tensors}, {}
    for mirror in list(training.mirrors.values()):
        if id(mirror.parameter.grad) in wanted and mirror.trainer and _is_shared(mirror.table):
            offers[id(mirror.parameter.grad)] = mirror.offer
    for gradient in training.gradients():
        for tensor in tensors if _is_shared(gradient.table) else ():
            if gradient.is_held_in(tensor):
                offers[id(tensor)] = gradient.offer
    return offers


def _total_norm(
    own_norm: Callable[..., torch.Tensor],
    tensors: torch.Tensor | Iterable[torch.Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> torch.Tensor:
    listed = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)
    order = float(norm_type)
    for training in () if torch.compiler.is_compiling() or order <= 0 else Training.running():
        if offers := _offers_in(training, listed):
            break
    else:
        return own_norm(listed, order, error_if_nonfinite, foreach)

    # The largest element of no rows is not defined.
    shared = [each for each in listed if id(each) in offers and each.numel()]
    others = [each for each in listed if id(each) not in offers and each.numel()]
    largest = float(own_norm(shared, math.inf, False, foreach))
    # A table would refuse a gradient that is not finite, so only that fact is sent.
    calls = [offer() for offer in offers.values()] if math.isfinite(largest) else []
    joint = training.job._node.gradient_norm(order, 0 if calls else largest)
    for call in calls:
        call.get()
    rest = float(own_norm(others, order, False, foreach))
    total = torch.linalg.vector_norm(torch.tensor([joint, rest], dtype=torch.float64), order)
    # With one element, PyTorch's function adds only its check and its error.
    return own_norm([total.to(listed[0]).view(1)], math.inf, error_if_nonfinite)


def _agree_on_overflow(optimizer: torch.optim.Optimizer, found: dict[Any, torch.Tensor]) -> None:
    _check_all_unscaled()
    parameters = [each for group in optimizer.param_groups for each in group["params"]]
    gradients = [each.held for each in parameters if type(each) is TableWeight]
    tables: list[Table] = [each.table for each in gradients]
    if isinstance(optimizer, Optimizer):
        tables += optimizer.dense_tables()
    if not tables:
        return
    training = Training.of(tables[0].job)
    training.begin_step()
    overflow = any(each.item() for each in found.values())
    if any(map(_is_shared, tables)):
        overflow = training.job._node.gradient_norm(math.inf, overflow) != 0
    if overflow:
        for flag in found.values():
            flag.fill_(1)
        for gradient in gradients:
            gradient.settle()


def _check_all_unscaled() -> None:
    for training in Training.running():
        for gradient in training.gradients():
            if gradient.fresh and not gradient.leads:
                raise FailedPreconditionError(
                    f"the module on table {gradient.table.name!r} is in no optimizer, so the"
                    " GradScaler cannot unscale its gradient. Give the optimizer its parameters"
                )
