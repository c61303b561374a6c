"""Notices when a program resets or rolls back an optimizer's state, which is on the servers.

The optimizer's `state` holds only a count of steps, under one parameter. If that is not the count
that was left there, the program expects other moments than the servers have.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from gradwire import FailedPreconditionError, Table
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


def count_step(
    optimizer: torch.optim.Optimizer,
    parameter: torch.Tensor,
    training: Training,
    tables: Iterable[Table],
) -> None:
    count = float(optimizer.state[parameter].get("step", 0))
    check_count(optimizer, count, training, tables)
    optimizer.state[parameter]["step"] = torch.tensor(count + 1, dtype=torch.float64)
    _left[optimizer] = count + 1, training.restores


def has_moments(state: dict[Any, dict[str, Any]]) -> bool:
    """Whether a PyTorch optimizer with this state has stepped by itself."""
    # Adagrad makes its sums when it is constructed.
    kept = [(each, each.keys() - {"step"}) for each in state.values()]
    return any(names and float(each.get("step", 1)) > 0 for each, names in kept)


def _keeps_moments(rule: Any) -> bool:
    return hasattr(rule, "lr") and getattr(rule, "momentum", 1) != 0
