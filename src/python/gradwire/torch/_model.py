"""A model's names, and the record of it that a checkpoint holds beside its tables."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from gradwire import FailedPreconditionError, SparseTable
from gradwire._tracking import Tracked, Warmed, names_differ
from gradwire.torch._mirror import Mirror, pull_all
from gradwire.torch._origins import Origins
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
    read_only: set[str] = field(default_factory=set)  # The weights that are a reader's tables.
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
            if getattr(module, "reads_only", None) is True:
                contents.read_only.add(path + "weight")
            if type(module).get_extra_state is not nn.Module.get_extra_state:
                contents.extras[path + _EXTRA_STATE] = module
        return contents

    def counters(self) -> set[str]:
        """The buffers that an import lacks for being integers, and that PyTorch does without."""
        return {name for name in self.buffers if name.endswith("num_batches_tracked")}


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
        listed, excused = job._node.tables(), set[str]()
        # A worker that has rejoined takes the live model, which no restore need have brought.
        sizes = {table.name: table.floats for table in listed if table.restored or job._rejoined}
        if state is None:
            dense = [table.name for table in listed if table.dense and table.restored]
            # A model in training may be one of several, whose tables are yet to be opened.
            claimed = dense if self._in_training else job._tables
            state = infer_record(contents, dense, self._prefix, claimed)
            # A checkpoint of 0.1.0 has no frozen parameters or buffers. An import needs buffers.
            excused = {name for name, x in contents.parameters.items() if not x.requires_grad}
            imported = any(table.imported for table in listed)
            excused |= contents.counters() if imported else {*contents.buffers, *contents.extras}
            mirrors = self._training.mirrors_by_parameter()
            excused |= {
                name
                for name, each in contents.parameters.items()
                if id(each) in mirrors and not mirrors[id(each)].trainer
            }
        load_record(
            contents,
            state,
            sizes,
            self._read_tables,
            strict=strict,
            prefix=self._prefix,
            excused=excused,
        )

    def warm_start(
        self, state: Any, others: Iterable[Any], tables: Mapping[str, str] | None
    ) -> Warmed:
        """Takes the saved values that are in no table, if their names and shapes fit.

        If `tables` are named, it takes only the values that go with them.
        """
        contents = Contents.of(*self.modules)
        mirrors = self._training.mirrors_by_parameter()
        tensors = contents.parameters | contents.buffers
        if tables is not None:
            records = [each for each in (state, *others) if _is_record(each)]
        elif _is_record(state):
            records = [state]
        else:
            unclaimed = [each for each in others if _is_record(each)]
            records = unclaimed if len(unclaimed) == 1 else []
        in_tables = {name: mirrors[id(x)].name for name, x in tensors.items() if id(x) in mirrors}
        in_tables |= {name: table.name for name, table in contents.tables.items()}
        names = [*tensors, *contents.extras]
        warmed = {name: False for name in names if name not in in_tables}
        for record in records:
            origins = None if tables is None else _origins_in(record, in_tables, tables)
            for name in names:
                if (key := origins.of(name) if origins else name) in record["values"]:
                    warmed[name] = _take(contents, name, record["values"][key])
        return {self._prefix + name: done for name, done in warmed.items()}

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


def choose_record(models: dict[str, Any], objects: dict[str, Any], prefix: str) -> Any:
    """Finds a model's record among the saved states of MODEL and OBJECT, or returns None."""
    if prefix in models:
        return models[prefix]
    tracked = {
        name: record
        for name, record in records_among(objects).items()
        if prefix in ("", name) or _has_prefix(record, prefix)
    }
    return tracked.get("model", next(iter(tracked.values())) if len(tracked) == 1 else None)


def records_among(objects: dict[str, Any]) -> dict[str, Any]:
    """Dense layers that are not on the servers are saved by job.track(model=model)."""
    return {name: state for name, state in objects.items() if _is_record(state)}


def infer_record(contents: Contents, dense: list[str], prefix: str, claimed: Container[str]) -> Any:
    """Returns a record made from the dense tables' names, which in 0.1.0 had wrappers in them.

    A table that is `claimed` may be another model's.
    """
    own, tables = contents.parameters | contents.buffers, {}
    for table in dense:
        name = table.removeprefix(prefix)
        bare = ".".join(word for word in name.split(".") if word not in _WRAPPED)
        bare = bare if bare in own else bare.removeprefix("module.")
        if table.startswith(prefix) and (bare in own or table not in claimed):
            tables[bare] = [table, None]
    return {"dense_tables": tables, "sparse_tables": {}, "values": {}}


def load_record(
    contents: Contents,
    record: Any,
    sizes: dict[str, int],
    read_tables: Callable[[dict[str, torch.Tensor]], None],
    *,
    strict: bool,
    prefix: str,
    excused: set[str],
) -> None:
    """`sizes` has the tables that there are. The record may lack the names that are `excused`."""
    tensors = contents.parameters | contents.buffers
    saved = record["dense_tables"] | record["values"]
    missing = [name for name in (*tensors, *contents.extras) if name not in {*saved, *excused}]
    missing += [
        name if table.name == name else f"{name} (table {table.name})"
        for name, table in contents.tables.items()
        if table.name not in sizes
    ]
    unexpected = [name for name in saved if name not in tensors and name not in contents.extras]
    embeddings = {*contents.tables, *contents.read_only}
    unexpected += [name for name in record["sparse_tables"] if name not in embeddings]
    if strict and (unsharded := [name for name in record["sparse_tables"] if name in tensors]):
        raise FailedPreconditionError(
            f"{unsharded} are tables in the checkpoint, and ordinary parameters in the model."
            " Call gwt.shard first"
        )
    if strict and (missing or unexpected):
        raise names_differ(*([prefix + name for name in lot] for lot in (missing, unexpected)))

    sources = {}
    for name, (table, shape) in record["dense_tables"].items():
        if name in tensors and table in sizes:
            if shape is None:
                _check_shape(name, [tensors[name].numel()], [sizes[table]])
            else:
                _check_shape(name, list(tensors[name].shape), shape)
            sources[table] = tensors[name]
    for name, value in record["values"].items():
        if name in tensors:
            _check_shape(name, list(tensors[name].shape), list(value.shape))
    read_tables(sources)
    for name, value in record["values"].items():
        if name in tensors:
            tensors[name].detach().copy_(value)
        elif name in contents.extras:
            contents.extras[name].set_extra_state(value)


def _take(contents: Contents, name: str, value: Any) -> bool:
    """Loads a saved value, unless its shape differs."""
    if name in contents.extras:
        contents.extras[name].set_extra_state(value)
        return True
    tensor = contents.parameters.get(name, contents.buffers.get(name))
    if tensor is None or not isinstance(value, torch.Tensor) or value.shape != tensor.shape:
        return False
    tensor.detach().copy_(value)
    return True


def _is_record(state: object) -> bool:
    return isinstance(state, dict) and "dense_tables" in state


def _has_prefix(record: Any, prefix: str) -> bool:
    return any(table == prefix + name for name, table in record["sparse_tables"].items())


def _origins_in(record: Any, in_tables: dict[str, str], loaded: Mapping[str, str]) -> Origins:
    """`in_tables` has the table of each tensor, and `loaded` the saved one that each took."""
    saved_as = {table: name for name, (table, _) in record["dense_tables"].items()}
    saved_as |= {table: name for name, table in record["sparse_tables"].items()}
    sources = {
        name: saved_as[loaded[table]]
        for name, table in in_tables.items()
        if loaded.get(table) in saved_as
    }
    left = in_tables.keys() - sources.keys()
    return Origins(sources, left, {*saved_as.values(), *record["values"]})


def _check_shape(name: str, own: list[int], saved: list[int]) -> None:
    if own != saved:
        raise FailedPreconditionError(
            f"{name!r} has the shape {saved} in the checkpoint, and {own} in the model"
        )
