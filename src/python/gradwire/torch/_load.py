"""Gives a model what a reader has: its embeddings the tables, and its dense layers their values."""

import contextlib
import functools
import types
import weakref
from typing import Any, TypeVar

import torch
from torch import nn

from gradwire import FailedPreconditionError, InvalidArgumentError, Reader, ReaderTable
from gradwire._tracking import MODEL, OBJECT, states_in
from gradwire.torch._model import Contents, choose_record, infer_record, load_record, unwrap, walk
from gradwire.torch._serving import loaded_models
from gradwire.torch._shard import convert_collections, convert_embedding
from gradwire.torch._table_module import TableModule

Model = TypeVar("Model", bound=nn.Module)

# For each model that has been loaded, what undoes its ties to that reader.
_ties: weakref.WeakKeyDictionary[nn.Module, contextlib.ExitStack] = weakref.WeakKeyDictionary()


def load(reader: Reader, model: Model, *, prefix: str = "", strict: bool = True) -> Model:
    """Loads the dense layers, has the embeddings read the reader's tables, and returns the model.

    `prefix` is what gwt.Optimizer or gwt.shard was given in training. When the reader moves to
    another checkpoint, the dense layers move with it.
    """
    if not isinstance(reader, Reader):
        raise InvalidArgumentError(
            f"gwt.load takes a reader from gw.attach or gw.open_checkpoint, not {reader!r}"
        )
    inner = unwrap(model)
    _ties.pop(inner, contextlib.ExitStack()).close()
    # Neither the reader nor the ties may keep the other, or the model, alive.
    own = weakref.proxy(reader)
    # A pin may call this from inside compiled code, where PyTorch would try to compile it too.
    fill = functools.partial(torch.compiler.disable(_fill), own, prefix, strict)
    with reader.pinned():
        fill(inner)
        reader._keep_updated(inner, fill)
    ties = _ties[inner] = contextlib.ExitStack()
    ties.callback(_forget, reader._copies, weakref.ref(inner))
    # A part of the model, such as one tower, may be called by itself.
    weights = Contents.of(inner).read_only
    for path, module in walk(inner) if reader.checkpoint else ():
        holds_rows = any(name.startswith(path) for name in weights - {path + "weight"})
        if holds_rows or (module is inner and reader._follows):
            _pin_in_forward(reader, module, inner, ties)
    if weights:
        loaded_models.add(inner)
    return model


def _forget(copies: weakref.WeakKeyDictionary[Any, Any], model: weakref.ref[nn.Module]) -> None:
    copies.pop(model(), None)


def _pin_in_forward(
    reader: Reader, module: nn.Module, model: nn.Module, ties: contextlib.ExitStack
) -> None:
    """One call of the module then sees one checkpoint, in its embeddings and its dense layers.

    This is no pair of hooks, since PyTorch skips the second after a KeyboardInterrupt.
    """
    earlier = vars(module).get("forward")

    def unpinned(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return earlier(*args, **kwargs) if earlier else type(self).forward(self, *args, **kwargs)

    def pinned(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        with reader.pinned():
            return unpinned(self, *args, **kwargs)

    outside_graph = torch.compiler.disable(pinned, recursive=False)
    # A pin breaks the graph, which `fullgraph=True` refuses.
    pins_when_compiled = reader._follows and module is model

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            return pinned(self, *args, **kwargs)
        return (outside_graph if pins_when_compiled else unpinned)(self, *args, **kwargs)

    # The reader updates a model only while that lives, and the program may keep just this part.
    vars(forward)["model"] = model
    vars(module)["forward"] = types.MethodType(forward, module)
    ties.callback(_put_back, weakref.ref(module), earlier)


def _put_back(module: weakref.ref[nn.Module], forward: object) -> None:
    if (own := module()) is not None:
        del vars(own)["forward"]
        if forward is not None:
            vars(own)["forward"] = forward


def _fill(reader: Reader, prefix: str, strict: bool, model: nn.Module) -> None:
    listed, parts = reader._core.tables(), reader._core.parts()
    record = choose_record(states_in(parts, MODEL), states_in(parts, OBJECT), prefix)
    sparse = {table.name for table in listed if not table.dense}
    named = {name.removeprefix(prefix): name for name in sparse if name.startswith(prefix)}
    sources = record["sparse_tables"] if record else named
    _read_tables(
        reader, model, {at: name for at, name in sources.items() if name in sparse}, strict
    )

    contents = Contents.of(model)
    if meta := [name for name, x in (contents.parameters | contents.buffers).items() if x.is_meta]:
        raise InvalidArgumentError(
            f"{meta[0]!r} is on the meta device, and cannot take values. Only embeddings may be"
            " there; give the other layers memory with to_empty"
        )
    excused = set[str]()
    if record is None:
        dense = [table.name for table in listed if table.dense]
        record, excused = infer_record(contents, dense, prefix, claimed=set()), contents.counters()

    def read(targets: dict[str, torch.Tensor]) -> None:
        tables = {reader.table(name): tensor for name, tensor in targets.items()}
        for table, values in reader.pull_many(dict.fromkeys(tables)).items():
            tables[table].detach().copy_(torch.from_numpy(values).view(tables[table].shape))

    sizes = {table.name: table.floats for table in listed}
    with torch.inference_mode():  # That mode may write to any tensor.
        load_record(contents, record, sizes, read, strict=strict, prefix=prefix, excused=excused)


def _read_tables(reader: Reader, model: nn.Module, sources: dict[str, str], strict: bool) -> None:
    """`sources` has the table for each embedding's weight, by that weight's name in the model."""
    modules = dict(walk(model))
    for path, module in modules.items():
        is_plain = type(module) in (nn.Embedding, nn.EmbeddingBag)
        if path + "weight" not in sources or not (is_plain or isinstance(module, TableModule)):
            continue
        if isinstance(module, TableModule) and not module.reads_only:
            if strict:
                raise FailedPreconditionError(
                    f"{path}weight is a table of a job, which job.warm_start fills. To load only"
                    " the dense layers, pass strict=False"
                )
            continue
        own: Any = getattr(module, "table", None)
        if not is_plain and own.reader == reader:
            continue
        table = reader.table(sources[path + "weight"])
        _check_fit(path, module, table)
        if isinstance(module, TableModule):
            module.read_from(table)
        else:
            convert_embedding(module, table)
    convert_collections(modules.values())


def _check_fit(path: str, module: Any, table: ReaderTable) -> None:
    if module.embedding_dim != table.dim:
        raise FailedPreconditionError(
            f"{path}weight has rows of {module.embedding_dim} floats in the model, and of"
            f" {table.dim} in table {table.name!r}"
        )
    if getattr(module, "max_norm", None) is not None:
        raise FailedPreconditionError(f"{path}weight has a max_norm, which tables do not have")
