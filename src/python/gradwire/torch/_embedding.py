import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, NoReturn, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.nn import functional

from gradwire import FailedPreconditionError, InvalidArgumentError, SparseTable
from gradwire._tables import DEFAULT_OPTIMIZER
from gradwire.torch import _fingerprint
from gradwire.torch._gradient import Ids
from gradwire.torch._initialize import initialize_once
from gradwire.torch._rows import Rows
from gradwire.torch._training import Training
from gradwire.torch._weight import TableWeight, refuse_copy


class TableModule(torch.nn.Module):
    """A module whose rows are a table's. Its `weight` holds their gradient until the step."""

    # A table that has had more backward passes than this with no step is taken for a mistake.
    most_passes = 512

    def __init__(self, table: SparseTable, padding_idx: int | None, freeze: bool) -> None:
        super().__init__()
        if not isinstance(table, SparseTable):
            raise InvalidArgumentError(f"this needs a table from job.sparse_table(), not {table!r}")
        self.table = table
        self.embedding_dim = table.dim
        # The padding id is wrapped to an int64, as ids are.
        self.padding_idx = None if padding_idx is None else (padding_idx + 2**63) % 2**64 - 2**63
        if not freeze:
            self._check_optimizer()
        self._training = Training.of(table.job)
        self._rows = self._training.watch(Rows(table))
        # Whether an earlier model has trained the table.
        self._inherits = table.name in self._training.trained
        self.weight = self._training.new_weight(table, trainable=not freeze)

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
        rows: Any = embeddings

        def write(_: int) -> None:
            ids = np.arange(len(rows)) if keys is None else keys
            if module._inherits:
                table.erase(ids)  # Drops the earlier model's optimizer state.
            table.set(ids, rows)

        initialize_once(table.job, lambda: [] if table._is_just_restored() else [0], write)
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
        self._rows.prefetch(ids, self.training and self._trains())

    def checked_weight(self) -> TableWeight:
        weight = self.weight
        if type(weight) is not TableWeight or weight.held.table.name != self.table.name:
            raise FailedPreconditionError(
                f"the weight of the embedding on table {self.table.name!r} has been replaced. To"
                " write rows, use from_pretrained or table.set. To tie embeddings, make them on one"
                " table"
            )
        return weight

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

    def _trains(self) -> bool:
        return bool(torch.is_grad_enabled() and self.weight.requires_grad)

    def _check_optimizer(self) -> None:
        if self.table._opened_with is DEFAULT_OPTIMIZER:
            raise InvalidArgumentError(
                f"table {self.table.name!r} was opened with no optimizer, so it would add its"
                " gradients and climb the loss. Open it with one, such as"
                " optimizer=gw.Adagrad(lr=0.05), or make the module with freeze=True"
            )

    @torch.compiler.disable
    def _look_up(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int | None]:
        """Returns the distinct rows, each id's index among them, and the padding's index."""
        weight = self.checked_weight()
        if torch.jit.is_tracing():  # type: ignore[attr-defined]
            raise FailedPreconditionError(
                "a trace would keep the rows of one batch for all others. Trace the dense layers"
                " alone, and get the rows from `gradwire checkpoint export`"
            )
        trains = self._trains()
        if trains:
            self._check_optimizer()
            self.check_own_rows(replaces_model=False)
        self._training.before_look_up()
        values, places, keys = self._rows.look_up(ids, trains)
        padding = None
        if self.padding_idx is not None and self.padding_idx in keys:
            padding = int(np.searchsorted(keys, self.padding_idx))
            values[padding] = 0
        rows = _AttachRows.apply(weight, self, values, keys, padding, ids.device)
        return rows, places, padding

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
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
            unexpected_keys.append(f"{prefix}weight (from_pretrained writes an embedding's rows)")
        if not _fingerprint.holds(self.table, fingerprint):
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
        weight, self._parameters["weight"] = self._parameters["weight"], None
        try:
            yield
        finally:
            self._parameters["weight"] = weight


class _AttachRows(torch.autograd.Function):
    """Makes pulled rows a function of the weight, which keeps their gradient."""

    @staticmethod
    def forward(
        context: Any,
        weight: TableWeight,
        module: TableModule,
        values: NDArray[np.float32],
        keys: Ids,
        padding: int | None,
        device: torch.device,
    ) -> torch.Tensor:
        context.lookup = weight, module, keys, padding
        return torch.from_numpy(values).to(device, weight.dtype)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        weight, module, keys, padding = context.lookup
        rows = gradients[0].detach()
        if padding is not None:
            keys, rows = np.delete(keys, padding), torch.cat([rows[:padding], rows[padding + 1 :]])
        if weight.requires_grad:
            module._training.on_backward()
            weight.held.add(keys, rows, module.most_passes)
        # DistributedDataParallel waits for a gradient of every parameter.
        nothing = torch.empty(0, module.embedding_dim, dtype=weight.dtype, device=weight.device)
        return nothing, None, None, None, None, None


class Embedding(TableModule):
    """torch.nn.Embedding over a sparse table: any 64-bit id has a row.

    The id `padding_idx` reads as zeros and gets no gradient.
    """

    def __init__(
        self, table: SparseTable, *, padding_idx: int | None = None, freeze: bool = False
    ) -> None:
        super().__init__(table, padding_idx, freeze)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        rows, places, _ = self._look_up(input)
        return functional.embedding(places, rows)


class EmbeddingBag(TableModule):
    """torch.nn.EmbeddingBag over a sparse table. The id `padding_idx` is left out of its bag."""

    def __init__(
        self,
        table: SparseTable,
        *,
        mode: Literal["sum", "mean", "max"] = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        freeze: bool = False,
    ) -> None:
        super().__init__(table, padding_idx, freeze)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        rows, places, padding = self._look_up(input)
        return functional.embedding_bag(
            places,
            rows,
            None if offsets is None else offsets.long(),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )
