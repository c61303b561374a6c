"""What gwt.shard makes of TorchRec's collections."""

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


@functools.cache
def _converted_class(theirs: Any, ours: Any) -> type:
    """TorchRec's class, with our `forward`. Models go on calling its other methods."""
    own = {"forward": ours.forward, "_call_members": theirs.forward, "device": _Converted.device}
    # An object can only take a class whose first base has its own layout.
    return type(
        f"Sharded{ours.__name__}", (theirs, _Converted, ours), own | {"__module__": __name__}
    )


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
    torchrec, tables = sys.modules["torchrec"], tables_in(collection)
    kind: Any = type(collection)
    if kind is torchrec.EmbeddingBagCollection:
        collection.__class__ = _converted_class(kind, EmbeddingBagCollection)
        collection.include_last_offset, collection._weighted = True, collection.is_weighted()
        names = collection._embedding_names
    elif kind is torchrec.EmbeddingCollection:
        collection.__class__ = _converted_class(kind, EmbeddingCollection)
        names = [name for own in collection.embedding_names_by_table() for name in own]
    else:
        return
    features = [(name, i) for i, (_, config) in enumerate(tables) for name in config.feature_names]
    collection._attach([member for member, _ in tables], features, names)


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
