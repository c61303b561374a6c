"""Makes the step of any PyTorch optimizer update the tables whose modules it was given."""

import functools
import inspect
import weakref
from collections import defaultdict
from typing import Any

import torch
from torch.optim import optimizer as torch_optimizer

from gradwire import FailedPreconditionError, InvalidArgumentError
from gradwire.torch._gradient import Arrival, RowGradient
from gradwire.torch._module_tables import check_not_wrapped
from gradwire.torch._moments import count_step
from gradwire.torch._optimizer import Optimizer
from gradwire.torch._settings import first_settings, lead_for, numbers_in
from gradwire.torch._training import Training
from gradwire.torch._weight import MovedWeight, TableWeight, replace_moved_weights

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# While an optimizer steps, it must not see the gradients that its tables have been given.
_hidden: weakref.WeakKeyDictionary[
    torch.optim.Optimizer, list[tuple[RowGradient, list[Arrival]]]
] = weakref.WeakKeyDictionary()
_HOOK_ID = -1  # PyTorch numbers its own from 0.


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
        replace_moved_weights(optimizer, groups[-1])  # Its list may date from before gwt.shard.
        for parameter in groups[-1]["params"]:
            if type(parameter) is TableWeight:
                parameter.held.leads[optimizer] = None
                for owner in list(parameter.held.owners):
                    owner.give_up(parameter, optimizer)

    torch.optim.Optimizer.add_param_group = add_and_note  # type: ignore[assignment,method-assign]


def _weights_of(optimizer: torch.optim.Optimizer) -> list[tuple[int, TableWeight]]:
    """Returns the table weights that train, each with the index of its group."""
    return [
        (index, parameter)
        for index, group in enumerate(optimizer.param_groups)
        for parameter in group["params"]
        if type(parameter) is TableWeight and (parameter.requires_grad or parameter.held)
    ]


@torch.compiler.disable
def _before_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    """The program's own hooks, and the `step` of its subclass, may still change the gradients."""
    if isinstance(optimizer, Optimizer):
        return
    check_not_wrapped(optimizer)
    if _wraps_another(optimizer):
        return
    # The hook is removed and added again, so that it runs after any hook added since.
    optimizer._optimizer_step_pre_hooks.pop(_HOOK_ID, None)
    for parameter in (each for group in optimizer.param_groups for each in group["params"]):
        if type(parameter) is MovedWeight and parameter.successor.held:
            raise FailedPreconditionError(
                "this optimizer has an embedding's moments from before gwt.shard, which the"
                " servers cannot take over. Make a new one"
            )
    if not _weights_of(optimizer):
        return
    for kind in type(optimizer).__mro__:
        if kind.__name__ in ("LBFGS", "ZeroRedundancyOptimizer"):
            raise InvalidArgumentError(
                f"{kind.__name__} needs all the rows of a table; leave the embedding out"
            )
    if (base := _overridden_base(type(optimizer))) is not None:
        _update_tables_in(base)
    else:
        optimizer._optimizer_step_pre_hooks[_HOOK_ID] = _update_tables


def _wraps_another(optimizer: torch.optim.Optimizer) -> bool:
    """Whether it shows the groups of an optimizer whose step it calls, as TorchRec's do."""
    return any(
        group is optimizer.param_groups[index]
        for index, weight in _weights_of(optimizer)
        if optimizer not in weight.held.leads
        for other in weight.held.leads
        for group in other.param_groups
    )


def _overridden_base(kind: Any) -> Any:
    """The class whose `step` does the arithmetic, if `kind` has a `step` of its own around that."""
    bases = [
        each for each in kind.__mro__ if "step" in vars(each) and each is not torch.optim.Optimizer
    ]
    overridden = inspect.unwrap(kind.step) is not inspect.unwrap(bases[-1].step)
    return bases[-1] if overridden else None


@functools.cache
def _update_tables_in(base: Any) -> None:
    step = base.step

    @functools.wraps(step)
    def update_and_step(*args: Any, **kwargs: Any) -> Any:
        if _overridden_base(type(args[0])) is base:
            args, kwargs = _update_tables(args[0], args, kwargs)
        return step(*args, **kwargs)

    base.step = update_and_step


@torch.compiler.disable
def _update_tables(
    optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Arguments:
    if closure := args[1] if len(args) > 1 else kwargs.get("closure"):
        with torch.enable_grad():
            loss = closure()
        args, kwargs = args[:1], kwargs | {"closure": lambda: loss}
    weights = _weights_of(optimizer)
    # A GradScaler leaves it to a fused optimizer to unscale, and to skip the step.
    if weights and not getattr(optimizer, "found_inf", 0):
        scale = getattr(optimizer, "grad_scale", None)
        by_job: dict[Training, list[tuple[int, RowGradient]]] = defaultdict(list)
        for index, weight in weights:
            by_job[Training.of(weight.held.table.job)].append((index, weight.held))
            if scale is not None and weight.grad is not None:
                weight.grad.div_(scale.to(weight.grad.device))
        for training, own in by_job.items():
            training.begin_step()
            _follow(training, optimizer, own)
            training.apply(gradient for _, gradient in own)
    _hidden[optimizer] = [(weight.held, weight.hide_gradient()) for _, weight in weights]
    return args, kwargs


@torch.compiler.disable
def _after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    hidden = _hidden.pop(optimizer, [])
    for gradient, pieces in hidden:
        gradient.show(pieces)
    if not getattr(optimizer, "found_inf", 0):
        for training in {Training.of(gradient.table.job) for gradient, _ in hidden}:
            training.after_plain_step()


def _follow(
    training: Training, optimizer: torch.optim.Optimizer, own: list[tuple[int, RowGradient]]
) -> None:
    """Sends each table its group's settings. `own` pairs each gradient with its group's index."""
    known = training.gradients()
    with_gradients = {gradient.table.name for _, gradient in own if gradient}
    by_table = {gradient.table.name: (index, gradient) for index, gradient in own}
    # Freezing must not move the count to another parameter.
    first = next(p for g in optimizer.param_groups for p in g["params"] if type(p) is TableWeight)
    count_step(optimizer, first, training, [gradient.table for _, gradient in own])
    for name, (index, gradient) in by_table.items():
        if gradient not in known:
            raise FailedPreconditionError(f"table {name!r} has been dropped; make a new model")
        lead, group = lead_for(gradient, optimizer, index), optimizer.param_groups[index]
        by_hand = training.rates_by_hand.get(name)
        if by_hand is not None and lead.go_on_from(by_hand, group):
            del training.rates_by_hand[name]
        settings = lead.wanted(group) | ({} if by_hand is None else {"lr": by_hand})
        counted = int(name in with_gradients) if lead.counts_steps else None
        training.expect(gradient.table._tune(settings, counted=counted))
