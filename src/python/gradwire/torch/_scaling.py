"""Has a GradScaler skip a step on all synchronous workers or on none, and has that step count.

PyTorch has no hook for either, so two of the scaler's methods are wrapped. They behave as usual
for an optimizer that has no table.
"""

import functools
import math
from typing import Any

import torch
from torch.amp import GradScaler

from gradwire import FailedPreconditionError, Table
from gradwire.torch._module_tables import check_not_wrapped
from gradwire.torch._optimizer import Optimizer
from gradwire.torch._training import Training, is_shared
from gradwire.torch._weight import TableWeight


def install() -> None:
    unscale, step = GradScaler._unscale_grads_, GradScaler.step

    @functools.wraps(unscale)
    def unscale_jointly(scaler: GradScaler, optimizer: torch.optim.Optimizer, *args: Any) -> Any:
        check_not_wrapped(optimizer)
        _check_rows_have_optimizers()
        found = unscale(scaler, optimizer, *args)
        _agree_on_overflow(optimizer, list(found.values()))
        return found

    @functools.wraps(step)
    def step_or_skip(
        scaler: GradScaler, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any
    ) -> Any:
        result = step(scaler, optimizer, *args, **kwargs)
        tables = _tables_of(optimizer) if scaler.is_enabled() else []
        if tables and any(scaler._found_inf_per_device(optimizer).values()):
            _skip_step(Training.of(tables[0].job), optimizer)
        return result

    GradScaler._unscale_grads_ = unscale_jointly  # type: ignore[assignment,method-assign]
    GradScaler.step = step_or_skip  # type: ignore[assignment,method-assign]


def _weights_of(optimizer: torch.optim.Optimizer) -> list[TableWeight]:
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    return [each for each in parameters if type(each) is TableWeight]


def _tables_of(optimizer: torch.optim.Optimizer) -> list[Table]:
    dense = optimizer._tables.dense_tables() if isinstance(optimizer, Optimizer) else []
    return [*dense, *(each.held.table for each in _weights_of(optimizer) if each.requires_grad)]


def _agree_on_overflow(optimizer: torch.optim.Optimizer, flags: list[torch.Tensor]) -> None:
    tables = _tables_of(optimizer)
    if any(map(is_shared, tables)) and tables[0].job._node.gradient_norm(math.inf, any(flags)):
        for flag in flags:
            flag.fill_(1)


def _skip_step(training: Training, optimizer: torch.optim.Optimizer) -> None:
    """The job takes an empty step, so that a loop on `job.steps` goes on to the next batch."""
    training.begin_step()
    for weight in _weights_of(optimizer):
        weight.held.settle()
    if isinstance(optimizer, Optimizer):
        training.end_step(optimizer._tables)
    else:
        training.after_plain_step()


def _check_rows_have_optimizers() -> None:
    for training in Training.running():
        for gradient in training.gradients():
            if gradient.fresh and not gradient.has_optimizer():
                raise FailedPreconditionError(
                    f"the module on table {gradient.table.name!r} is in no optimizer, so the"
                    " GradScaler cannot unscale its gradient. Give the optimizer its parameters"
                )
