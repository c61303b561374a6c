"""What a module has in common whose rows are one table's."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, Self, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

from gradwire import (
    FailedPreconditionError,
    InvalidArgumentError,
    ReaderTable,
    ResourceExhaustedError,
    SparseTable,
)
from gradwire._arrays import to_keys
from gradwire._tables import DEFAULT_OPTIMIZER
from gradwire.torch import _fingerprint
from gradwire.torch._initialize import initialize_once
from gradwire.torch._inputs import as_int64
from gradwire.torch._operators import Operator
from gradwire.torch._serving import Serving
from gradwire.torch._training import Training
from gradwire.torch._weight import TableWeight, refuse_copy

AnyTable = SparseTable | ReaderTable

# A whole weight travels this many floats at a time, since each call is copied on its way.
_FLOATS_AT_A_TIME = 2**22


def spans_of(count: int, dim: int) -> Iterator[slice]:
    """Cuts `count` rows of `dim` floats into the parts that travel in one call each."""
    size = max(_FLOATS_AT_A_TIME // dim, 1)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def trainable_in(modules: Iterable[torch.nn.Module]) -> list["TableModule"]:
    """The modules whose rows are a job's."""
    return [each for each in modules if isinstance(each, TableModule) and not each.reads_only]


class TableModule(torch.nn.Module):
    """A module whose rows are a table's. Its `weight` holds their gradient until the step.

    Over a reader's table the weight is not among the parameters, so nothing sets out to train it.
    """

    weight: TableWeight
    # A table that has had more backward passes than this with no step is taken for a mistake.
    most_passes = 512
    _was_sharded = False  # Whether gwt.shard has made this of one of PyTorch's modules.

    def __init__(self, table: AnyTable, padding_idx: int | None, freeze: bool) -> None:
        super().__init__()
        self._attach(table, padding_idx, freeze)

    def _attach(self, table: AnyTable, padding_idx: int | None, freeze: bool) -> None:
        if not isinstance(table, AnyTable):
            raise InvalidArgumentError(
                f"this needs a table from job.sparse_table() or reader.table(), not {table!r}"
            )
        self.reads_only = isinstance(table, ReaderTable)
        # The rest of the class uses a reader's table only as far as the two are alike.
        self.table = cast(SparseTable, table)
        # The padding id is wrapped to an int64, as ids are.
        self.padding_idx = None if padding_idx is None else (padding_idx + 2**63) % 2**64 - 2**63
        if isinstance(table, ReaderTable):
            self._training = cast(Training, Serving())
            self.__dict__["weight"] = Serving.new_weight(table)
            self._stand_in = self.weight.stand_in()
        else:
            if not freeze:
                self._check_optimizer()
            self._training = Training.of(table.job)
            self.weight = self._training.new_weight(table, trainable=not freeze)
        self.embedding_dim = table.dim
        self._operator = Operator([self], [0])
        # Whether an earlier model has trained the table.
        self._inherits = table.name in self._training.trained

    @classmethod
    def from_pretrained(
        cls,
        table: SparseTable,
        embeddings: torch.Tensor | ArrayLike,
        *,
        keys: ArrayLike | None = None,
        freeze: bool = True,
        **options: Any,
    ) -> Self:
        """Called by all workers. Writes worker 0's `embeddings` under `keys`, or 0, 1, 2...

        A table that has just been restored keeps its rows, as if the restore had come afterwards.
        """
        module = cls(table, freeze=freeze, **options)
        module._check_writable()
        if freeze and table._expires:
            raise InvalidArgumentError(
                f"table {table.name!r} erases rows that are not written, so frozen weights would be"
                " lost. Open it without evict_idle_steps and evict_idle_time, or give freeze=False"
            )
        initialize_once(
            table.job,
            lambda: [] if table._is_just_restored() else [0],
            lambda _: module._write_rows(embeddings, keys),
        )
        module._inherits = False
        return module

    @property
    def freeze(self) -> bool:
        return not self.weight.requires_grad

    @freeze.setter
    def freeze(self, frozen: bool) -> None:
        self.weight.requires_grad_(not frozen)

    def prefetch(self, ids: torch.Tensor) -> None:
        """Has the rows of a later batch pulled early, so that its `forward` need not wait.

        `forward` still sees this worker's updates in between, and on a synchronous table everyone's
        """
        self._operator.rows.prefetch(self._flat_ids(ids), batch=object())

    def reset_parameters(self) -> None:
        """Refuses a loop that resets every layer, which would otherwise keep trained rows."""
        if self.table.name in self._training.trained:
            raise FailedPreconditionError(
                f"the trained rows of table {self.table.name!r} cannot be reset. To start afresh,"
                f" call job.drop_table({self.table.name!r}) and make a new model"
            )

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        super().register_parameter(name, param)
        if name == "weight" and type(param) is TableWeight:
            self._stand_in = param.stand_in()

    def checked_weight(self) -> TableWeight:
        weight = (vars(self) if self.reads_only else self._parameters).get("weight")
        if type(weight) is not TableWeight or weight.held.table.name != self.table.name:
            raise FailedPreconditionError(
                f"the weight of the embedding on table {self.table.name!r} has been replaced. To"
                " write rows, use from_pretrained or table.set. To tie embeddings, make them on one"
                " table"
            )
        return weight

    def read_from(self, table: ReaderTable) -> None:
        """Takes another reader's table, of the same dim."""
        self.table = self.weight.held.table = cast(SparseTable, table)

    def check_trainable(self) -> None:
        self._check_writable()
        self._check_optimizer()
        self.check_own_rows(replaces_model=False)

    def check_own_rows(self, *, replaces_model: bool) -> None:
        """Refuses rows that an earlier model has trained, unless it has handed its table on."""
        earlier = self._training.trained.get(self.table.name)
        if not self._inherits or earlier is None or (earlier is self.table and not replaces_model):
            return
        # Another worker may have dropped the table.
        if any(held.rows for held in self.table.usage()):
            raise FailedPreconditionError(
                f"an earlier model in this job has trained table {self.table.name!r}. To start"
                f" afresh, call job.drop_table({self.table.name!r}) and open the table again. To"
                " go on from its rows, use the earlier embedding module in the new model"
            )
        self._inherits = False

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, {self.embedding_dim}"

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        refuse_copy()

    def _flat_ids(self, ids: torch.Tensor) -> list[torch.Tensor]:
        return [as_int64(ids, "ids")]

    def _pooling(self) -> str | None:
        return None

    def _left_out(self) -> int | None:
        """The id that is not looked up."""
        return self.padding_idx

    def _write_rows(self, rows: Any, keys: ArrayLike | None = None) -> None:
        ids = np.arange(len(rows)) if keys is None else keys
        if self._inherits:
            self.table.erase(ids)  # Drops the earlier model's optimizer state.
        if keys is not None:
            self.table.set(keys, rows)
        else:
            for span in spans_of(len(rows), self.embedding_dim):
                self.table.set(np.arange(span.start, span.stop), rows[span])
        if not self.table._evicts_at_cap:
            return
        held, given = sum(each.rows for each in self.table.usage()), len(np.unique(to_keys(ids)))
        if held < given:
            raise ResourceExhaustedError(
                f"table {self.table.name!r} has room for only {held} of its weight's {given} rows."
                " Raise max_bytes, or make the weight on the meta device if it need not be kept"
            )

    def _check_writable(self) -> None:
        if self.reads_only:
            raise FailedPreconditionError(
                f"table {self.table.name!r} is a reader's, and cannot be changed. To train on from"
                " its rows, open a table in a job and call job.warm_start"
            )

    def _check_optimizer(self) -> None:
        if self.table._opened_with is DEFAULT_OPTIMIZER:
            raise InvalidArgumentError(
                f"table {self.table.name!r} was opened with no optimizer, so it would add its"
                " gradients and climb the loss. Open it with one, such as"
                " optimizer=gw.Adagrad(lr=0.05), or make the module with freeze=True"
            )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.reads_only:
            return
        del destination[prefix + "weight"]
        destination[prefix + _fingerprint.KEY] = _fingerprint.take_fingerprint(self.table)

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + _fingerprint.KEY
        fingerprint = state_dict.pop(key, None)
        if state_dict.pop(prefix + "weight", None) is not None:
            if self._was_sharded:
                error_msgs.append(f"{prefix}weight is now a table; load it before gwt.shard")
            unexpected_keys.append(f"{prefix}weight (from_pretrained writes an embedding's rows)")
        if not (self.reads_only or _fingerprint.holds(self.table, fingerprint)):
            if fingerprint is None:
                missing_keys.append(f"{key} (job.restore loads an embedding's rows)")
            else:
                error_msgs.append(
                    f"table {self.table.name!r} does not hold the rows that this state_dict was"
                    " taken with, and a state_dict has none. Save the model with job.save(folder),"
                    " and load it with job.restore(folder) or gwt.restore(job, folder, model). To"
                    f" load only the dense layers, delete {key!r} and pass strict=False"
                )
        with self._without_weight():
            super()._load_from_state_dict(
                state_dict,
                prefix,
                local_metadata,
                strict,
                missing_keys,
                unexpected_keys,
                error_msgs,
            )

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        self.checked_weight().convert(fn)
        with self._without_weight():
            super()._apply(fn, recurse)
        return self

    @contextlib.contextmanager
    def _without_weight(self) -> Iterator[None]:
        """Hides the weight, so that PyTorch handles only a subclass's other parameters."""
        if self.reads_only:
            yield
            return
        weight, self._parameters["weight"] = self._parameters["weight"], None
        try:
            yield
        finally:
            self._parameters["weight"] = weight
