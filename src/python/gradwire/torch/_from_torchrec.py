"""What gwt.shard makes of TorchRec's collections. They keep the methods that models call."""

import functools
import inspect
import sys
from typing import Any

import torch
from torch import nn

import gradwire as gw
from gradwire.torch._collection import Collection, EmbeddingBagCollection, EmbeddingCollection


class _Converted(Collection):
    @property
    def device(self) -> torch.device:
        return self._operator.rows.members[0].weight.device

    def _typed(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.float()

    def _attach_to(self, members: Any, configs: list[Any], names: list[str]) -> None:
        features = [(name, i) for i, each in enumerate(configs) for name in each.feature_names]
        self._attach([members[each.name] for each in configs], features, names)


class ConvertedBags(_Converted, EmbeddingBagCollection):
    _embedding_bag_configs: list[Any]
    _embedding_names: list[str]
    _is_weighted: bool

    def convert(self) -> None:
        self.include_last_offset, self._weighted = True, self._is_weighted
        self._attach_to(self.embedding_bags, self._embedding_bag_configs, self._embedding_names)

    def embedding_bag_configs(self) -> list[Any]:
        return self._embedding_bag_configs

    def is_weighted(self) -> bool:
        return self._is_weighted


class ConvertedEmbeddings(_Converted, EmbeddingCollection):
    _embedding_configs: list[Any]
    _embedding_names_by_table: list[list[str]]

    def convert(self) -> None:
        names = [name for own in self._embedding_names_by_table for name in own]
        self._attach_to(self.embeddings, self._embedding_configs, names)

    def embedding_configs(self) -> list[Any]:
        return self._embedding_configs

    def embedding_dim(self) -> int:
        return self._operator.rows.widths[0]

    def embedding_names_by_table(self) -> list[list[str]]:
        return self._embedding_names_by_table

    def need_indices(self) -> bool:
        return self._need_indices


def tables_in(module: nn.Module) -> list[tuple[nn.Module, Any]]:
    """If the module is one of TorchRec's collections, each table's module and configuration."""
    torchrec, own = sys.modules.get("torchrec"), vars(module)
    if torchrec and isinstance(module, torchrec.EmbeddingBagCollection):
        return [(module.embedding_bags[x.name], x) for x in own["_embedding_bag_configs"]]
    if torchrec and isinstance(module, torchrec.EmbeddingCollection):
        return [(module.embeddings[x.name], x) for x in own["_embedding_configs"]]
    return []


def convert(collection: Any) -> None:
    """Takes a collection whose tables' modules are Gradwire's. A subclass keeps its own forward."""
    torchrec = sys.modules["torchrec"]
    kinds = {
        torchrec.EmbeddingBagCollection: ConvertedBags,
        torchrec.EmbeddingCollection: ConvertedEmbeddings,
    }
    if type(collection) in kinds:
        collection.__class__ = kinds[type(collection)]
        collection.convert()


def initializer_of(config: Any) -> gw.Initializer | None:
    """The initializer that draws as the table's `init_fn` does, if there is one."""
    given = config.init_fn
    draw = given if isinstance(given, functools.partial) else functools.partial(given)
    kinds: dict[Any, Any] = {
        nn.init.uniform_: (gw.Uniform, "a", "b"),
        nn.init.normal_: (gw.Normal, "mean", "std"),
        nn.init.constant_: (gw.Constant, "val"),
        nn.init.zeros_: (gw.Zeros,),
    }
    if draw.func not in kinds:
        return None
    kind, *names = kinds[draw.func]
    arguments = inspect.signature(draw).parameters
    init: gw.Initializer = kind(*(float(arguments[name].default) for name in names))
    return init
