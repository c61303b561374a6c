"""Modules that look up any number of features, in any number of tables, with one call."""

import dataclasses
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn
from urllib.parse import quote

import torch
from torch import Tensor

from gradwire import FailedPreconditionError, InvalidArgumentError
from gradwire.torch._embedding import Embedding, EmbeddingBag, Mode
from gradwire.torch._inputs import Inputs, count_bags
from gradwire.torch._operators import Operator
from gradwire.torch._serving import owner_of
from gradwire.torch._table_module import AnyTable, TableModule
from gradwire.torch._weight import refuse_copy

Given = tuple[Tensor, Tensor | None, Tensor | None]  # One feature's ids, offsets and weights.


@dataclasses.dataclass(eq=False)
class Embedded:
    """A collection's result. Indexing it by name gives one feature's rows."""

    names: list[str]
    widths: list[int]
    # At least one of these is set: all features side by side, and each by itself.
    joined: Tensor | None = None
    parts: dict[str, Tensor] | None = None

    def values(self) -> Tensor:
        """All features side by side, in the order of the collection's tables."""
        if self.joined is not None:
            return self.joined
        parts = self.to_dict()
        if any(each.shape[:-1] != parts[self.names[0]].shape[:-1] for each in parts.values()):
            raise InvalidArgumentError(
                "features whose ids have different shapes cannot lie side by side; index the result"
                " by name"
            )
        return torch.cat(list(parts.values()), -1)

    def to_dict(self) -> dict[str, Tensor]:
        if self.parts is None:
            assert self.joined is not None
            # One split has one backward pass, where each slice would fill a whole matrix.
            # It is kept, so it must have one even if the first look at it is under no_grad.
            with torch.enable_grad():
                self.parts = dict(zip(self.names, self.joined.split(self.widths, 1), strict=True))
        return self.parts

    def keys(self) -> list[str]:
        return self.names

    def items(self) -> list[tuple[str, Tensor]]:
        return list(self.to_dict().items())

    def __getitem__(self, name: str) -> Tensor:
        return self.to_dict()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class Collection(torch.nn.Module):
    """It has a module for each table, which holds that table's weight."""

    _holder: str  # The name of the ModuleDict that has those.

    def _attach(
        self,
        members: Sequence[TableModule],
        features: Sequence[tuple[str, int]],
        names: Sequence[str] | None = None,
    ) -> None:
        """Each feature is its name in a batch and its member's index. `names` are the results'."""
        if not features or len({owner_of(each.table) for each in members}) > 1:
            raise InvalidArgumentError(
                "a collection needs one or more tables, all of one job or reader"
            )
        self._features = [name for name, _ in features]
        self._names = list(names or self._features)
        self._operator = Operator(members, [member for _, member in features])

    def _make_members(self, tables: Mapping[str, AnyTable], make: Any) -> torch.nn.ModuleDict:
        if not isinstance(tables, Mapping):
            raise InvalidArgumentError(
                "a collection takes a dict from each feature's name to its table, not a"
                f" {type(tables).__name__}. gwt.shard converts one of TorchRec's"
            )
        members: dict[object, TableModule] = {}
        keys = [(owner_of(each), getattr(each, "name", id(each))) for each in tables.values()]
        for key, table in zip(keys, tables.values(), strict=True):
            if key not in members:
                members[key] = make(table)
        places = {key: place for place, key in enumerate(members)}
        self._attach(
            list(members.values()),
            [(name, places[key]) for name, key in zip(tables, keys, strict=True)],
        )
        # A module's name has no dot. A ModuleDict would also refuse a name such as "items".
        modules = torch.nn.ModuleDict()
        for member in members.values():
            modules._modules[quote(member.table.name, safe="").replace(".", "%2E")] = member
        return modules

    @property
    def freeze(self) -> bool:
        return all(each.freeze for each in self._operator.rows.members)

    @freeze.setter
    def freeze(self, frozen: bool) -> None:
        self.requires_grad_(not frozen)

    @property
    def most_passes(self) -> int:
        return min(each.most_passes for each in self._operator.rows.members)

    @most_passes.setter
    def most_passes(self, passes: int) -> None:
        for member in self._operator.rows.members:
            member.most_passes = passes

    def forward(self, features: Any) -> Any:
        modules = getattr(self, self._holder)._modules.values()
        members = self._operator.rows.members
        for module, member in zip(modules, members, strict=False):
            hooked = member._forward_hooks or member._forward_pre_hooks
            if (
                module is not member
                or hooked
                or member._backward_hooks
                or member._backward_pre_hooks
            ):
                return self._call_members(features)
        return self._look_up(features)

    def prefetch(self, features: Any) -> None:
        """As Embedding.prefetch, for what `forward` will be given."""
        self._operator.rows.prefetch(self._flat_ids(features), batch=object())

    def _flat_ids(self, features: Any) -> list[Tensor]:
        return [each.ids for each in self._inputs(features).split()]

    def _inputs(self, features: Any) -> Inputs:
        raise NotImplementedError

    def _look_up(self, features: Any) -> Any:
        raise NotImplementedError

    def _call_members(self, features: Any) -> Any:
        raise FailedPreconditionError(
            f"a collection does not call the modules in its {self._holder}, so they can be neither"
            " hooked nor replaced. Hook the collection itself, or make a new one"
        )

    def _typed(self, rows: Tensor) -> Tensor:
        """The rows that go into one of TorchRec's results."""
        return rows

    def _places_in(self, features: Any) -> list[int]:
        """Checks that the batch has every feature, and returns the place of each among its keys."""
        if not hasattr(features, "keys"):
            raise InvalidArgumentError(
                "a collection takes a dict from the features' names to their ids, or a"
                f" KeyedJaggedTensor, not a {type(features).__name__}"
            )
        places = {name: place for place, name in enumerate(features.keys())}
        if missing := [name for name in self._features if name not in places]:
            raise InvalidArgumentError(f"the batch lacks the features {missing}")
        return [places[name] for name in self._features]

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        refuse_copy()


class EmbeddingBagCollection(Collection):
    """An EmbeddingBag for each feature. `tables` maps the features' names to their tables.

    A batch is a KeyedJaggedTensor, or a dict. In that, a feature is a matrix with a bag in each
    row, a vector with one id for each example, `(values, offsets)` or `(values, offsets, weights)`.
    """

    _holder = "embedding_bags"
    # Whether a KeyedJaggedTensor's weights count. None means that they do if it has any.
    _weighted: bool | None = None

    def __init__(
        self,
        tables: Mapping[str, AnyTable],
        mode: Mode = "sum",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        freeze: bool = False,
    ) -> None:
        super().__init__()
        self.include_last_offset = include_last_offset
        options: Any = {"mode": mode, "padding_idx": padding_idx, "freeze": freeze}
        self.embedding_bags = self._make_members(
            tables,
            lambda table: EmbeddingBag(table, include_last_offset=include_last_offset, **options),
        )

    def _look_up(self, features: Any) -> Any:
        inputs, widths = self._inputs(features), self._operator.rows.widths
        if not is_torchrec(features, "KeyedJaggedTensor"):
            return Embedded(self._names, widths, self._joined(inputs))
        if (inverse := features.inverse_indices_or_none()) is None:
            joined = self._joined(inputs)
        else:
            # Each feature has only its distinct bags, and an index of them for each example.
            picks = (inverse[1][inverse[0].index(name)] for name in self._features)
            joined = torch.cat(list(map(Tensor.__getitem__, self._operator(inputs), picks)), 1)
        return sys.modules["torchrec"].KeyedTensor(self._names, widths, self._typed(joined))

    def _joined(self, inputs: Inputs) -> Tensor:
        if any(count != inputs.counts[0] for count in inputs.counts):
            raise InvalidArgumentError(
                "all features need as many bags, and these have"
                f" {dict(zip(self._names, inputs.counts, strict=True))}. Offsets that end with the"
                " number of values need include_last_offset=True"
            )
        return self._operator(inputs, joined=True)[0]

    def _inputs(self, features: Any) -> Inputs:
        places, rows = self._places_in(features), self._operator.rows
        modes = [rows.members[table]._pooling() or "" for table in rows.table_of]
        keyed = is_torchrec(features, "KeyedJaggedTensor")
        if keyed and not features.variable_stride_per_key():
            ids, offsets, weights = self._unpack_torchrec(features)
            for mode in modes if weights is not None else ():
                count_bags(ids, offsets, weights, mode, True)
            counts = [features.stride()] * len(places)
            return Inputs([ids], [offsets], [weights], counts, len(features.keys()), places)

        features = features.to_dict() if keyed else features
        given, counts = [], []
        for name, mode in zip(self._features, modes, strict=True):
            jagged = is_torchrec(features[name], "JaggedTensor")
            own = self._unpack_torchrec(features[name]) if jagged else _unpack(name, features[name])
            ids, offsets, weights = own
            if offsets is None and ids.dim() == 1:
                ids, weights = ids.unsqueeze(1), None if weights is None else weights.unsqueeze(-1)
            try:
                with_end = jagged or self.include_last_offset
                counts.append(count_bags(ids, offsets, weights, mode, with_end))
            except InvalidArgumentError as error:
                raise InvalidArgumentError(f"feature {name!r}: {error}") from None
            given.append(own)
        return Inputs([x[0] for x in given], [x[1] for x in given], [x[2] for x in given], counts)

    def _unpack_torchrec(self, jagged: Any) -> Given:
        weights = jagged.weights() if self._weighted else jagged.weights_or_none()
        return jagged.values(), jagged.offsets(), None if self._weighted is False else weights


class EmbeddingCollection(Collection):
    """An Embedding for each feature. It takes what EmbeddingBagCollection does, and pools nothing.

    A KeyedJaggedTensor gives a dict of JaggedTensors, as it does in TorchRec.
    """

    _holder = "embeddings"
    _need_indices = False  # Whether a JaggedTensor of rows has their ids as its weights.

    def __init__(
        self,
        tables: Mapping[str, AnyTable],
        *,
        padding_idx: int | None = None,
        freeze: bool = False,
    ) -> None:
        super().__init__()
        self.embeddings = self._make_members(
            tables, lambda table: Embedding(table, padding_idx=padding_idx, freeze=freeze)
        )

    def _look_up(self, features: Any) -> Any:
        inputs, rows = self._inputs(features), self._operator.rows
        members: Any = [rows.members[table] for table in rows.table_of]
        found = zip(self._names, members, self._operator(inputs), inputs.ids, strict=True)
        parts = {name: member._shaped(each, ids) for name, member, each, ids in found}
        if not is_torchrec(features, "KeyedJaggedTensor"):
            return Embedded(self._names, rows.widths, parts=parts)
        jagged = features.to_dict()
        return {
            name: sys.modules["torchrec"].JaggedTensor(
                self._typed(parts[name]),
                weights=jagged[feature].values() if self._need_indices else None,
                lengths=jagged[feature].lengths(),
            )
            for name, feature in zip(self._names, self._features, strict=True)
        }

    def _inputs(self, features: Any) -> Inputs:
        self._places_in(features)
        if is_torchrec(features, "KeyedJaggedTensor"):
            features = features.to_dict()
        ids = [
            features[name].values()
            if is_torchrec(features[name], "JaggedTensor")
            else _unpack(name, features[name])[0]
            for name in self._features
        ]
        return Inputs(ids, [None] * len(ids), [None] * len(ids), [each.numel() for each in ids])


def is_torchrec(value: object, kind: str) -> bool:
    # A program that has such a value has imported TorchRec, so this need not import it.
    return not isinstance(value, Tensor | dict | tuple | list) and isinstance(
        value, getattr(sys.modules.get("torchrec"), kind, ())
    )


def _unpack(name: str, given: Any) -> Given:
    if isinstance(given, Tensor):
        return given, None, None
    # A DataLoader turns a tuple into a list.
    if isinstance(given, tuple | list) and len(given) in (2, 3):
        ids, offsets, weights = (*given, None)[:3]
        if isinstance(ids, Tensor) and all(
            isinstance(x, Tensor | None) for x in (offsets, weights)
        ):
            return ids, offsets, weights
    raise InvalidArgumentError(
        f"feature {name!r} must be a tensor of ids, or the tensors (values, offsets) or (values,"
        f" offsets, weights), not a {type(given).__name__}. torch.as_tensor converts an array"
    )
