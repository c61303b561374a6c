"""Finds the ids of one batch's look-ups in that batch, so as to find them in the next.

A wrong guess costs a pull and changes no result, since a look-up checks what was announced.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradwire import InvalidArgumentError
from gradwire.torch._collection import is_torchrec
from gradwire.torch._inputs import Inputs, as_int64
from gradwire.torch._rows import Rows

Path = tuple[object, ...]  # The keys, indices and names that lead from a batch to a tensor.
Tensors = dict[Path, Tensor]

_DEEPEST = 4


def tensors_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    """Yields the tensors of a batch that could hold ids or offsets."""
    if isinstance(value, Tensor):
        if value.layout == torch.strided and not (value.is_floating_point() or value.is_nested):
            yield path, value
        return
    parts: Any = ()
    if is_torchrec(value, "KeyedJaggedTensor"):
        parts = [("values", value.values()), ("offsets", value.offsets())]
        parts += [(("feature", name), each.values()) for name, each in value.to_dict().items()]
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    elif hasattr(value, "__dict__"):
        parts = vars(value).items()
    for key, part in parts if len(path) < _DEEPEST else ():
        yield from tensors_in(part, (*path, key))


class _Source(NamedTuple):
    """Where a look-up's tensor came from."""

    path: Path
    device: torch.device
    # If it is a part of that tensor: the whole one's shape and strides, and the part's own.
    view: tuple[Any, ...] | None = None

    @classmethod
    def find(cls, wanted: Tensor, tensors: Tensors) -> "_Source | None":
        """It may be one of `tensors`, a view of one, or a copy of one on another device."""
        memory = wanted.untyped_storage().data_ptr()
        shared = {
            path: each
            for path, each in tensors.items()
            if each.untyped_storage().data_ptr() == memory and each.dtype == wanted.dtype
        }
        flat = wanted.reshape(-1)
        for path, each in (*shared.items(), *tensors.items()):
            if each.numel() == len(flat) and torch.equal(each.to(flat).reshape(-1), flat):
                return cls(path, wanted.device)
        for path, each in shared.items():
            start = wanted.storage_offset() - each.storage_offset()
            if 0 <= start < each.numel():
                geometry = (wanted.shape, wanted.stride(), start)
                return cls(path, wanted.device, ((each.shape, each.stride()), *geometry))
        return None

    def take(self, tensors: Tensors) -> Tensor | None:
        found = tensors.get(self.path)
        if found is not None and self.view is not None:
            whole, shape, strides, start = self.view
            if (found.shape, found.stride()) != whole:
                return None
            found = found.as_strided(shape, strides, found.storage_offset() + start)
        return None if found is None else found.to(self.device)


class Guess(NamedTuple):
    """A look-up that a batch has led to."""

    rows: Rows
    sources: list[_Source]  # For each of its tensors of ids, and if those are packed their offsets.
    packed: int
    order: Sequence[int]

    @classmethod
    def learn(cls, rows: Rows, inputs: Inputs, tensors: Tensors) -> "Guess | None":
        wanted: Any = [*inputs.ids, *inputs.offsets] if inputs.packed else inputs.ids
        sources = [source for each in wanted if (source := _Source.find(each, tensors))]
        return (
            cls(rows, sources, inputs.packed, inputs.order) if len(sources) == len(wanted) else None
        )

    def ids_in(self, tensors: Tensors) -> list[Tensor] | None:
        """Each feature's flat ids, unless this batch is made differently."""
        found = [each for source in self.sources if (each := source.take(tensors)) is not None]
        if len(found) < len(self.sources):
            return None
        try:
            if not self.packed:
                return [as_int64(each, "ids") for each in found]
            counts = [(len(found[1]) - 1) // self.packed] * len(self.order)
            inputs = Inputs(found[:1], found[1:], [None], counts, self.packed, self.order)
            return [each.ids for each in inputs.split()]
        except InvalidArgumentError:
            return None
