"""A model's names, and the record of it that a checkpoint holds beside its tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from gradwire import FailedPreconditionError, SparseTable
from gradwire._tracking import Tracked, names_differ
from gradwire.torch._mirror import Mirror, pull_all
from gradwire.torch._training import Training
from gradwire.torch._weight import TableWeight

# The names under which torch.compile and activation checkpointing keep the module that they wrap.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")
_EXTRA_STATE = "_extra_state"


def unwrap(module: nn.Module) -> nn.Module:
    if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrap(module.module)
    inner = next((module._modules[name] for name in _WRAPPED if name in module._modules), None)
    return module if inner is None else unwrap(inner)


def walk(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yields each module with the prefix of its tensors' names, leaving out wrappers' names."""
    module = unwrap(module)
    yield path, module
    for name, child in module.named_children():
        yield from walk(child, f"{path}{name}.")


@dataclass
class Contents:
    """What modules hold, by name. A tensor that has several names is listed under its first."""

    # Those that a table can hold.
    parameters: dict[str, torch.Tensor] = field(default_factory=dict)
    buffers: dict[str, torch.Tensor] = field(default_factory=dict)  # Also the other parameters.
    tables: dict[str, SparseTable] = field(default_factory=dict)
    extras: dict[str, nn.Module] = field(default_factory=dict)  # Modules with get_extra_state.

    @classmethod
    def of(cls, *roots: nn.Module) -> "Contents":
        contents, listed = cls(), set()
        for path, module in (found for root in roots for found in walk(root)):
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if type(tensor) is TableWeight:
                    contents.tables[path + name] = tensor.held.table
                if tensor is None or type(tensor) is TableWeight or id(tensor) in listed:
                    continue
                listed.add(id(tensor))
                if name in module._parameters and tensor.is_floating_point() and tensor.numel():
                    contents.parameters[path + name] = tensor
                elif name not in module._non_persistent_buffers_set:
                    contents.buffers[path + name] = tensor
            if type(module).get_extra_state is not nn.Module.get_extra_state:
                contents.extras[path + _EXTRA_STATE] = module
        return contents


class TrackedModel(Tracked):
    """The record names each parameter's table, and holds every value that is in no table."""

    def __init__(
        self,
        training: Training,
        modules: list[nn.Module],
        prefix: str = "",
        *,
        in_training: bool = True,
    ) -> None:
        super().__init__(modules[-1])
        self.modules = modules
        self._training = training
        self._prefix = prefix
        self._in_training = in_training

    def save(self) -> object:
        contents = Contents.of(*self.modules)
        mirrors = self._training.mirrors_by_parameter()
        dense, values = {}, dict[str, object](contents.buffers)
        for name, parameter in contents.parameters.items():
            if id(parameter) in mirrors:
                dense[name] = [mirrors[id(parameter)].name, list(parameter.shape)]
            else:
                values[name] = parameter
        values |= {name: module.get_extra_state() for name, module in contents.extras.items()}
        sparse = {name: table.name for name, table in contents.tables.items()}
        return {"dense_tables": dense, "sparse_tables": sparse, "values": values}

    def load(self, state: Any, strict: bool) -> None:
        """`state` is None if the checkpoint has no record of the model."""
        job, contents = self._training.job, Contents.of(*self.modules)
        listed = job._node.tables()
        # A worker that has rejoined takes the live model, which no restore need have brought.
        restored = {name: size for name, _, size, flag in listed if flag or job._rejoined}
        tensors = contents.parameters | contents.buffers
        if state is None:
            dense = [name for name, is_dense, _, flag in listed if is_dense and flag]
            state, excused = self._infer_record(contents, dense)
        else:
            excused = set()
        saved = state["dense_tables"] | state["values"]

        missing = [name for name in (*tensors, *contents.extras) if name not in {*saved, *excused}]
        missing += [
            name if table.name == name else f"{name} (table {table.name})"
            for name, table in contents.tables.items()
            if table.name not in restored
        ]
        unexpected = [name for name in saved if name not in tensors and name not in contents.extras]
        unexpected += [name for name in state["sparse_tables"] if name not in contents.tables]
        if strict and (unsharded := [name for name in state["sparse_tables"] if name in tensors]):
            raise FailedPreconditionError(
                f"{unsharded} are tables in the checkpoint, and ordinary parameters in the model."
                " Call gwt.shard first"
            )
        if strict and (missing or unexpected):
            raise names_differ(
                *([self._prefix + name for name in lot] for lot in (missing, unexpected))
            )

        sources = {}
        for name, (table, shape) in state["dense_tables"].items():
            if name in tensors and table in restored:
                if shape is None:
                    _check_shape(name, [tensors[name].numel()], [restored[table]])
                else:
                    _check_shape(name, list(tensors[name].shape), shape)
                sources[table] = tensors[name]
        for name, value in state["values"].items():
            if name in tensors:
                _check_shape(name, list(tensors[name].shape), list(value.shape))
        self._read_tables(sources)
        for name, value in state["values"].items():
            if name in tensors:
                tensors[name].detach().copy_(value)
            elif name in contents.extras:
                contents.extras[name].set_extra_state(value)

    def _infer_record(self, contents: Contents, dense: list[str]) -> tuple[Any, set[str]]:
        """Returns a record made from the tables' names, and the names that it may lack.

        The record has no buffers. In 0.1.0, frozen parameters had no tables and names had wrappers.
        """
        own, tables = contents.parameters | contents.buffers, {}
        for table in dense:
            name = table.removeprefix(self._prefix)
            bare = ".".join(word for word in name.split(".") if word not in _WRAPPED)
            bare = bare if bare in own else bare.removeprefix("module.")
            # A model in training may be one of several, whose tables are yet to be opened.
            claimed = self._in_training or table in self._training.job._tables
            if table.startswith(self._prefix) and (bare in own or not claimed):
                tables[bare] = [table, None]
        mirrors = self._training.mirrors_by_parameter()
        idle = {
            name
            for name, each in contents.parameters.items()
            if not each.requires_grad or (id(each) in mirrors and not mirrors[id(each)].trainer)
        }
        record = {"dense_tables": tables, "sparse_tables": {}, "values": {}}
        return record, idle | {*contents.buffers, *contents.extras}

    def _read_tables(self, sources: dict[str, torch.Tensor]) -> None:
        training = self._training
        mirrors = training.mirrors_by_parameter()
        for table, tensor in sources.items():
            mirror = mirrors.get(id(tensor))
            if mirror is not None and mirror.name != table and mirror.trainer is not None:
                mirror.trainer.move_parameter(mirror, table)
        readers = [
            mirror
            if (mirror := training.mirrors.get(table)) and mirror.parameter is tensor
            else Mirror(training.job, table, tensor, None)
            for table, tensor in sources.items()
        ]
        pull_all(training.job, readers)
        training.name_tables(readers)


def _check_shape(name: str, own: list[int], saved: list[int]) -> None:
    if own != saved:
        raise FailedPreconditionError(
            f"{name!r} has the shape {saved} in the checkpoint, and {own} in the model"
        )
