"""Notices when a program resets or rolls back an optimizer's state, which is on the servers.

The optimizer's `state` holds only a count of steps, under one parameter. If that is not the count
that was left there, the program expects other moments than the servers have.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from gradwire import FailedPreconditionError, InvalidArgumentError, Table
from gradwire.torch._training import Training

# By optimizer: the count that was left in its state, and how many restores there had been by then.
_left: weakref.WeakKeyDictionary[torch.optim.Optimizer, tuple[float, int]] = (
    weakref.WeakKeyDictionary()
)


def check_count(
    optimizer: torch.optim.Optimizer, count: float, training: Training, tables: Iterable[Table]
) -> None:
    left, restores = _left.get(optimizer, (0, 0))
    loaded = restores != training.restores or (training.job._rejoined and optimizer not in _left)
    if count != left and not loaded and any(_keeps_moments(each._rule) for each in tables):
        raise FailedPreconditionError(
            "the optimizer's state has been cleared or loaded, but its moments are on the servers."
            " Save them with job.save(folder), and load them with job.restore. For dense layers,"
            " a new gwt.Optimizer starts with none"
        )


def set_count(optimizer: torch.optim.Optimizer, parameter: torch.Tensor, count: float) -> None:
    optimizer.state[parameter] = {"step": torch.tensor(count, dtype=torch.float64)}


def count_step(
    optimizer: torch.optim.Optimizer,
    parameter: torch.Tensor,
    training: Training,
    tables: Iterable[Table],
) -> None:
    count = float(optimizer.state[parameter].get("step", 0))
    check_count(optimizer, count, training, tables)
    set_count(optimizer, parameter, count + 1)
    _left[optimizer] = count + 1, training.restores


def has_moments(state: dict[Any, dict[str, Any]]) -> bool:
    """Whether this is the state of a PyTorch optimizer that has stepped by itself."""
    # Adagrad makes its sums when it is constructed.
    return any(each.keys() - {"step"} and float(each.get("step", 1)) > 0 for each in state.values())


def check_unused(state: dict[Any, dict[str, Any]]) -> None:
    if has_moments(state):
        raise InvalidArgumentError(
            "this optimizer has moments from earlier steps, which the servers cannot take over."
            " Wrap a new one. To resume a run, use job.save and job.restore"
        )


def _keeps_moments(rule: Any) -> bool:
    return hasattr(rule, "lr") and getattr(rule, "momentum", 1) != 0
