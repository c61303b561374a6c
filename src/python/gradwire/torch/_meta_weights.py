"""Finds how a weight on the meta device was initialized, which leaves no values to show it.

PyTorch has no hook for this, so the methods of Parameter through which nn.init draws are wrapped.
They only add a note to a parameter that is on the meta device.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

import gradwire as gw

_NOTE = "_gradwire_draw"  # The weight's version after its last draw, the method, and its arguments.
_DRAWS: dict[str, Callable[..., gw.Initializer]] = {
    "normal_": lambda mean=0, std=1: gw.Normal(float(mean), float(std)),
    "uniform_": lambda low=0, to=1: gw.Uniform(float(low), float(to)),
    "fill_": lambda value: gw.Constant(float(value)),
    "zero_": gw.Zeros,
}


def install() -> None:
    for name in _DRAWS:
        setattr(torch.nn.Parameter, name, _noting(name))


def _noting(name: str) -> Callable[..., Any]:
    draw = getattr(torch.Tensor, name)

    @functools.wraps(draw)
    def draw_and_note(weight: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = draw(weight, *args, **kwargs)
        if weight.is_meta and not weight.is_inference():
            named = {
                key.replace("from", "low"): x for key, x in kwargs.items() if key != "generator"
            }
            setattr(weight, _NOTE, (weight._version, name, args, named))
        return result

    return draw_and_note


def initializer_of(
    weight: torch.Tensor, usual: gw.Initializer | None, *, padded: bool
) -> gw.Initializer | None:
    """`usual` stands for the module's own first draw. None means that no initializer matches."""
    if not hasattr(weight, _NOTE):
        return usual
    version, name, args, named = getattr(weight, _NOTE)
    # Clearing the padding's row is the one change that may follow the draw.
    if weight._version - version > int(padded):
        return None
    return usual if version == 1 else _DRAWS[name](*args, **named)
