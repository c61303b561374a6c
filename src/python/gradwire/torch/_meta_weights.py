"""Finds how an embedding on the meta device was initialized, which leaves no values to show it.

Its weight gets a class that notes each draw. Any other write shows in the weight's version.
"""

import dataclasses
import sys
from typing import Any, Self

import torch
from torch import nn

import gradwire as gw


@dataclasses.dataclass
class _Note:
    padding: int | None
    init: gw.Initializer | None = None  # The last draw, or None if no initializer matches it.
    version: int = 0  # The weight's version after that draw.


class _Noting(torch.Tensor):
    note: _Note

    def normal_(self, mean: float = 0, std: float = 1, **_: Any) -> Self:  # type: ignore[override]
        super().normal_(mean, std)
        return self._drawn(gw.Normal(float(mean), float(std)))

    def uniform_(self, low: float = 0, to: float = 1, **named: Any) -> Self:  # type: ignore[override]
        super().uniform_(low := named.get("from", low), to)
        return self._drawn(gw.Uniform(float(low), float(to)))

    def fill_(self, value: Any) -> Self:
        super().fill_(value)
        return self._drawn(gw.Constant(float(value)))

    def zero_(self) -> Self:
        return self.fill_(0)

    # The padding's row may be cleared at any time, so it is kept apart from the version.
    def __getitem__(self, index: Any) -> torch.Tensor:
        rows = super().__getitem__(index)
        return rows.clone() if self._is_padding(index) else rows

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self._is_padding(index):
            super().__setitem__(index, value)

    @property
    def is_meta(self) -> bool:  # type: ignore[override]
        # Some functions of nn.init, such as trunc_normal_, ask this and then draw nothing.
        if sys._getframe(1).f_globals is vars(nn.init):
            self.note.init = None
        return bool(super().is_meta)

    @property
    def data(self) -> torch.Tensor:
        """Unlike PyTorch's, this shares the weight's version."""
        data = torch.Tensor.detach(self)
        data.__class__ = _Data
        vars(data)["note"] = self.note
        return data

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        # Module.to sets the same values in another type, which keeps the draw.
        if values.dtype == self.dtype and getattr(values, "note", None) is not self.note:
            self.note.init = None
        vars(torch._C.TensorBase)["data"].__set__(self, values)

    def _drawn(self, init: gw.Initializer) -> Self:
        self.note.init, self.note.version = init, self._version
        return self

    def _is_padding(self, index: Any) -> bool:
        return isinstance(index, int) and index == self.note.padding


class _Data(_Noting):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def detach(self) -> torch.Tensor:
        return self.data  # nn.Parameter needs this to keep the class.


class _Weight(nn.Parameter, _Noting):
    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        copy = super().__deepcopy__(memo)  # type: ignore[no-untyped-call]
        copy.note = _Note(self.note.padding, initializer_of(self, gw.Normal()), copy._version)
        return copy


def install() -> None:
    nn.modules.module.register_module_parameter_registration_hook(_watch)


def _watch(module: nn.Module, name: str, weight: Any) -> None:
    if not isinstance(module, nn.Embedding | nn.EmbeddingBag) or type(weight) is not nn.Parameter:
        return
    if name == "weight" and weight.is_meta and not weight.is_inference():
        weight.__class__ = _Weight
        vars(weight)["note"] = _Note(getattr(module, "padding_idx", None))


def initializer_of(weight: torch.Tensor, usual: gw.Initializer | None) -> gw.Initializer | None:
    """`usual` stands for the module's own first draw. None means that no initializer matches."""
    if not isinstance(weight, _Noting):
        # `to("meta")` gives a weight that nothing has written to.
        return None if weight.is_meta and weight._version else usual
    note = weight.note
    if weight._version != note.version:
        return None
    return usual if note.version <= 1 and note.init == gw.Normal() else note.init
