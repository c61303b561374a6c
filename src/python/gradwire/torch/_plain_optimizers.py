"""Makes the step of any PyTorch optimizer update the tables whose modules it was given."""

import functools
import weakref
from collections import defaultdict
from typing import Any

import torch
from torch.optim import optimizer as torch_optimizer

from gradwire import FailedPreconditionError, InvalidArgumentError
from gradwire.torch._gradient import Piece, RowGradient
from gradwire.torch._optimizer import Optimizer, check_not_wrapped
from gradwire.torch._settings import first_settings, lead_for, numbers_in
from gradwire.torch._training import Training
from gradwire.torch._weight import TableWeight

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# While an optimizer steps, it must not see the gradients that its tables have been given.
_hidden: weakref.WeakKeyDictionary[torch.optim.Optimizer, list[tuple[RowGradient, list[Piece]]]] = (
    weakref.WeakKeyDictionary()
)


def install() -> None:
    torch_optimizer.register_optimizer_step_pre_hook(_before_step)
    torch_optimizer.register_optimizer_step_post_hook(_after_step)
    add_param_group = torch.optim.Optimizer.add_param_group

    # PyTorch has no hook for this, and by the first step a scheduler has changed the settings.
    @functools.wraps(add_param_group)
    def add_and_note(optimizer: torch.optim.Optimizer, param_group: dict[str, Any]) -> None:
        add_param_group(optimizer, param_group)
        groups, known = optimizer.param_groups, first_settings.setdefault(optimizer, [])
        if len(known) == len(groups) - 1:
            known.append(numbers_in(groups[-1]))
        for parameter in groups[-1]["params"]:
            if type(parameter) is TableWeight:
                parameter.held.leads[optimizer] = None

    torch.optim.Optimizer.add_param_group = add_and_note  # type: ignore[assignment,method-assign]


@torch.compiler.disable
def _before_step(
    optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Arguments | None:
    if isinstance(optimizer, Optimizer):
        return None
    check_not_wrapped(optimizer)
    weights = [
        (index, parameter)
        for index, group in enumerate(optimizer.param_groups)
        for parameter in group["params"]
        if type(parameter) is TableWeight and (parameter.requires_grad or parameter.held)
    ]
    if not weights:
        return None
    if isinstance(optimizer, torch.optim.LBFGS):
        raise InvalidArgumentError("LBFGS needs all the rows of a table; leave the embedding out")
    if closure := args[1] if len(args) > 1 else kwargs.get("closure"):
        with torch.enable_grad():
            loss = closure()
        args, kwargs = args[:1], kwargs | {"closure": lambda: loss}

    # A GradScaler leaves it to a fused optimizer to unscale, and to skip the step.
    skipped, scale = (
        bool(getattr(optimizer, "found_inf", 0)),
        getattr(optimizer, "grad_scale", None),
    )
    by_job: dict[Training, list[RowGradient]] = defaultdict(list)
    for index, weight in () if skipped else weights:
        training = Training.of(weight.held.table.job)
        by_job[training].append(weight.held)
        _follow(training, optimizer, index, weight.held)
        if scale is not None and weight.grad is not None:
            weight.grad.div_(scale.to(weight.grad.device))
    for training, gradients in by_job.items():
        training.begin_step()
        training.apply(gradients)
    # A subclass's step may call that of its base, and then the hooks run twice.
    _hidden.setdefault(optimizer, []).extend((each.held, each.held.hide()) for _, each in weights)
    return args, kwargs


@torch.compiler.disable
def _after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    hidden = _hidden.pop(optimizer, [])
    for gradient, pieces in reversed(hidden):
        gradient.show(pieces)
    if not getattr(optimizer, "found_inf", 0):
        for training in {Training.of(gradient.table.job) for gradient, _ in hidden}:
            training.after_plain_step()


def _follow(
    training: Training, optimizer: torch.optim.Optimizer, index: int, gradient: RowGradient
) -> None:
    table, group = gradient.table, optimizer.param_groups[index]
    if gradient not in training.gradients():
        raise FailedPreconditionError(f"table {table.name!r} has been dropped; make a new model")
    lead = lead_for(gradient, optimizer, index)
    by_hand = training.rates_by_hand.get(table.name)
    if by_hand is not None and lead.go_on_from(by_hand, group):
        del training.rates_by_hand[table.name]
    settings = lead.wanted(group) | ({} if by_hand is None else {"lr": by_hand})
    training.expect(
        table._tune(settings, counted=int(bool(gradient)) if lead.counts_steps else None)
    )
