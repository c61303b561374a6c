"""A batch's ids, as every module gives them to its look-up."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gradwire import InvalidArgumentError


class Feature(NamedTuple):
    """One feature. With no offsets, its `bags` share the ids equally."""

    ids: Tensor  # Flat int64.
    bags: int
    offsets: Tensor | None  # Where each bag begins, and perhaps where the last one ends.
    weights: Tensor | None


class Inputs(NamedTuple):
    """Each list has an entry for each feature, unless the features are packed.

    TorchRec packs `packed` features of as many bags each into one tensor of ids, one of offsets and
    one of weights. Where a feature's ids lie then depends on the data, which a compiled graph must
    not, so only the look-up itself splits them.
    """

    ids: Sequence[Tensor]
    offsets: Sequence[Tensor | None]
    weights: Sequence[Tensor | None]
    counts: Sequence[int]  # How many rows the result has, always for each feature.
    packed: int = 0
    order: Sequence[int] = ()  # Each feature's place among the packed ones.

    def split(self) -> list[Feature]:
        ids = [as_int64(each, "ids") for each in self.ids]
        offsets = [None if each is None else as_int64(each, "offsets") for each in self.offsets]
        weights = [None if each is None else each.detach().reshape(-1) for each in self.weights]
        if not self.packed:
            return list(map(Feature, ids, self.counts, offsets, weights))
        assert offsets[0] is not None
        features = []
        for place, count, span in zip(self.order, self.counts, self._spans(), strict=True):
            own = offsets[0][place * count : (place + 1) * count] - span.start
            factors = None if weights[0] is None else weights[0][span]
            features.append(Feature(ids[0][span], count, own, factors))
        return features

    def join(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        """From the gradients of the split features' weights, makes one for each of `weights`."""
        if self.packed and self.weights[0] is not None:
            whole = self.weights[0].new_zeros(self.weights[0].shape)
            for span, gradient in zip(self._spans(), gradients, strict=True):
                if gradient is not None:
                    whole[span] += gradient
            return [whole]
        return [
            None if own is None or gradient is None else gradient.to(own).view(own.shape)
            for own, gradient in zip(self.weights, gradients, strict=False)
        ]

    def _spans(self) -> list[slice]:
        offsets, count = self.offsets[0], self.counts[0]
        assert offsets is not None
        bounds = offsets[::count].tolist() if count else [0] * (self.packed + 1)
        if len(offsets) != self.packed * count + 1 or bounds[-1] > self.ids[0].numel():
            raise InvalidArgumentError(
                f"the lengths of a KeyedJaggedTensor do not fit its {self.packed} keys and"
                f" {self.ids[0].numel()} values"
            )
        return [slice(bounds[place], bounds[place + 1]) for place in self.order]


def as_int64(numbers: Tensor, what: str) -> Tensor:
    kind = numbers.dtype
    if kind != torch.int64:
        if kind.is_floating_point or kind.is_complex or kind == torch.bool:
            raise InvalidArgumentError(f"{what} must be integers, not {kind}")
        numbers = numbers.view(torch.int64) if kind == torch.uint64 else numbers.long()
    numbers = numbers.contiguous()
    return numbers if numbers.dim() == 1 else numbers.view(-1)


def count_bags(
    ids: Tensor, offsets: Tensor | None, weights: Tensor | None, mode: str, with_end: bool
) -> int:
    """Checks a feature as nn.EmbeddingBag does. `with_end` is its `include_last_offset`."""
    if weights is not None and (mode != "sum" or weights.shape != ids.shape):
        raise InvalidArgumentError(
            f"weights need mode='sum', not {mode!r}, and the ids' shape {tuple(ids.shape)}, not"
            f" {tuple(weights.shape)}"
        )
    if offsets is None and ids.dim() == 2:
        return len(ids)
    if offsets is None or ids.dim() != 1 or offsets.dim() != 1 or offsets.shape[0] < int(with_end):
        raise InvalidArgumentError(
            "bags are the rows of a matrix of ids, or a vector of ids with a vector of offsets."
            f" These ids have the shape {tuple(ids.shape)}, and their offsets"
            f" {None if offsets is None else tuple(offsets.shape)}"
        )
    return len(offsets) - int(with_end)
