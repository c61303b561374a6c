"""Moves the embeddings of an existing model to the servers."""

import dataclasses
import functools
import warnings
from collections import Counter
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

import gradwire as gw
from gradwire.torch import _from_torchrec, _meta_weights
from gradwire.torch._embedding import Embedding, EmbeddingBag
from gradwire.torch._gradient import RowGradient
from gradwire.torch._initialize import initialize_once
from gradwire.torch._model import walk
from gradwire.torch._moments import check_unused, has_moments
from gradwire.torch._restore import follow_restores
from gradwire.torch._serving import check_not_loaded
from gradwire.torch._settings import first_of, first_settings, rule_of
from gradwire.torch._table_module import TableModule, spans_of, trainable_in
from gradwire.torch._training import Training
from gradwire.torch._weight import MovedWeight, replace_moved_weights

Model = TypeVar("Model", bound=nn.Module)


@dataclasses.dataclass
class _Move:
    """A weight, with every module that has it."""

    name: str
    weight: torch.Tensor
    modules: list[Any] = dataclasses.field(default_factory=list)
    init: gw.Initializer | None = dataclasses.field(default_factory=gw.Normal)  # As PyTorch's.

    def obstacle(self, sharers: int) -> str | None:
        """Why a table could not do what the weight does. `sharers` tensors have its memory."""
        if self.weight._backward_hooks or self.weight._post_accumulate_grad_hooks:
            return "it has a hook, which needs the gradient of all its rows"
        if sharers > 1 and not self.weight.is_meta:
            return (
                "it shares its memory with another parameter; tie them with `a.weight = b.weight`"
            )
        for module in self.modules:
            kind = type(module).__name__
            if not isinstance(module, nn.Embedding | nn.EmbeddingBag):
                return f"it is tied to a {kind}, which needs all its rows"
            if type(module) not in (nn.Embedding, nn.EmbeddingBag):
                return f"its module is a {kind}, whose own code may need all its rows"
            if module._parameters.get("weight") is not self.weight:
                return "its module computes the weight from all its rows"
            if module.max_norm is not None or module.scale_grad_by_freq:
                return "tables have neither max_norm nor scale_grad_by_freq"
        return None if self.weight.is_floating_point() else "tables hold only floats"


def shard(
    job: gw.Job,
    model: Model,
    optimizer: gw.Optimizer | torch.optim.Optimizer,
    *,
    prefix: str = "",
    **table_options: Any,
) -> Model:
    """Called by all workers. Turns the model's embeddings into Gradwire's, and returns the model.

    Each weight gets the table `prefix + name`, with worker 0's values, `optimizer` and the options
    of `job.sparse_table`. A PyTorch optimizer gives each table the settings of its weight's group.
    Every optimizer that has yet to step gets the new weights in place of the old.
    """
    if isinstance(job, gw.Reader):
        raise gw.InvalidArgumentError("gwt.shard takes a job; for a reader, call gwt.load")
    check_not_loaded(model)
    modules = dict(walk(model))
    moves = _plan(modules, prefix)
    if moves and any(
        isinstance(each, nn.parallel.DistributedDataParallel) for each in model.modules()
    ):
        raise gw.InvalidArgumentError(
            "DistributedDataParallel would go on with the old weights; shard the model first, and"
            " then wrap it"
        )
    rules = [x.table._opened_with for x in trainable_in(modules.values())]
    if rules and not moves and isinstance(optimizer, gw.Optimizer) and optimizer not in rules:
        raise gw.FailedPreconditionError(
            f"the model's tables already have the optimizer {rules[0]}. For another, drop them with"
            " job.drop_table and shard a new model"
        )
    if isinstance(optimizer, torch.optim.Optimizer):
        check_unused(optimizer.state)
    options = [_options_for(job, move, optimizer, table_options) for move in moves]
    tables = [
        job.sparse_table(move.name, move.weight.shape[1], **own)
        for move, own in zip(moves, options, strict=True)
    ]
    first = [_convert(move, table) for move, table in zip(moves, tables, strict=True)]
    convert_collections(modules.values())
    for each in (optimizer, *(reference() for reference in first_settings.keyrefs())):
        if isinstance(each, torch.optim.Optimizer) and not has_moments(each.state):
            for group in each.param_groups:
                replace_moved_weights(each, group)
    initialize_once(
        job,
        lambda: [i for i, table in enumerate(tables) if not table._is_just_restored()],
        lambda i: _write(moves[i], first[i]),
    )
    if moves:
        follow_restores(job, model)
    return model


def _plan(modules: dict[str, nn.Module], prefix: str) -> list[_Move]:
    by_weight: dict[int, _Move] = {}
    for path, module in modules.items():
        for name, weight in (*module._parameters.items(), *module._buffers.items()):
            if weight is not None:
                move = by_weight.setdefault(id(weight), _Move(prefix + path + name, weight))
                if module not in move.modules:
                    move.modules.append(module)
    for module in modules.values():
        for member, config in _from_torchrec.tables_in(module):
            if own := by_weight.get(id(member._parameters.get("weight"))):
                own.init = _from_torchrec.initializer_of(config)
    plain = [x.weight for x in by_weight.values() if type(x.weight) is nn.Parameter]
    moves, sharers = [], Counter(each.data_ptr() for each in plain if each.layout == torch.strided)
    for move in by_weight.values():
        if not any(isinstance(each, nn.Embedding | nn.EmbeddingBag) for each in move.modules):
            continue
        if isinstance(move.weight, MovedWeight):
            raise gw.InvalidArgumentError(
                f"{move.name!r} is tied to a weight that an earlier gwt.shard has moved. Shard the"
                " modules that share it together, as an nn.ModuleList"
            )
        if (obstacle := move.obstacle(sharers[move.weight.data_ptr()])) is None:
            moves.append(move)
        elif move.weight.is_meta:
            raise gw.InvalidArgumentError(
                f"{move.name!r} cannot move to a table, since {obstacle}. Make it on a real device,"
                " and it stays an ordinary parameter"
            )
        else:
            warnings.warn(f"{move.name!r} stays an ordinary parameter: {obstacle}", stacklevel=3)
    return moves


def _options_for(
    job: gw.Job, move: _Move, optimizer: Any, table_options: dict[str, Any]
) -> dict[str, Any]:
    if move.name in job._tables:
        raise gw.FailedPreconditionError(
            f"this job already has the table {move.name!r}. Call gwt.shard before gwt.Optimizer,"
            " and give a second model a prefix. To start afresh, drop the earlier model's tables"
            " with job.drop_table"
        )
    init = _meta_weights.initializer_of(move.weight, move.init)
    options = {"init": init or gw.Normal()} | table_options
    if init is None and move.weight.is_meta and "init" not in table_options:
        raise gw.InvalidArgumentError(
            f"{move.name!r} is on the meta device, and no initializer of the servers' is known to"
            " match its draw or its init_fn. Give gwt.shard an init, such as gw.Normal(std=0.01)"
        )
    if not move.weight.requires_grad:
        # Nothing writes to a frozen weight, so all its rows would expire.
        options |= {"evict_idle_steps": 0, "evict_idle_time": 0}
    if options.get("seed") is not None:
        # With one seed, an id would start with the same row in every table.
        options["seed"] = int(gw.hash_ids(f"{options['seed']} {move.name}").view(np.uint64))
    if isinstance(optimizer, torch.optim.Optimizer):
        groups = [any(x is move.weight for x in each["params"]) for each in optimizer.param_groups]
        if move.weight.requires_grad and not any(groups):
            raise gw.InvalidArgumentError(
                f"the optimizer does not have {move.name!r}. Give gwt.shard one that has every"
                " embedding that is not frozen, or one of Gradwire's"
            )
        optimizer = rule_of(optimizer, first_of(optimizer, groups.index(any(groups))))
    return options | {"optimizer": optimizer}


def convert_embedding(module: Any, table: Any) -> TableModule:
    """Changes the module's class, so that its hooks and every reference to it stay valid."""
    old = module.weight
    if isinstance(table, gw.ReaderTable):
        del module.weight
    module.__class__ = Embedding if type(module) is nn.Embedding else EmbeddingBag
    module._attach(table, module.padding_idx, freeze=not old.requires_grad)
    module._was_sharded = True
    module.weight.convert(lambda own: own.to("cpu" if old.is_meta else old.device, old.dtype))
    module.weight.read_rows = functools.partial(_read, module.weight.held, len(old))
    converted: TableModule = module
    return converted


def convert_collections(modules: Iterable[nn.Module]) -> None:
    """Converts each of TorchRec's collections whose tables' modules have been converted."""
    for module in modules:
        members = [member for member, _ in _from_torchrec.tables_in(module)]
        if members and all(isinstance(each, TableModule) for each in members):
            _from_torchrec.convert(module)


def _convert(move: _Move, table: gw.SparseTable) -> TableModule:
    first, *tied = (convert_embedding(module, table) for module in move.modules)
    for module in tied:
        module.weight = first.weight
    MovedWeight.mark(move.weight, first.weight)
    return first


def _read(held: RowGradient, count: int) -> torch.Tensor:
    table = held.table  # gwt.load may have put another reader's there since the conversion.
    if isinstance(table, gw.SparseTable):
        Training.of(table.job).end_open_step()
    rows = np.empty((count, table.dim), np.float32)
    for span in spans_of(count, table.dim):
        table.pull(np.arange(span.start, span.stop), out=rows[span])
    return torch.from_numpy(rows)


def _write(move: _Move, module: TableModule) -> None:
    if not move.weight.is_meta:
        module._write_rows(move.weight.detach())
    elif (padding := module.padding_idx) is not None:
        module._write_rows(np.zeros((1, module.embedding_dim), np.float32), [padding])
