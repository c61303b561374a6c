"""A dense parameter and the table that holds it."""

import contextlib
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

from gradwire import DenseTable, FailedPreconditionError, Future, InvalidArgumentError, Job, _core
from gradwire._arrays import to_floats
from gradwire._batch import Batch
from gradwire._future import nothing

if TYPE_CHECKING:
    from gradwire.torch._module_tables import ModuleTables


class Mirror:
    """A mirror remembers the values last pulled, so that it can find and keep a program's edits."""

    def __init__(self, job: Job, name: str, parameter: torch.Tensor, table: DenseTable | None):
        """With no `table`, uses the existing table called `name`, whatever its options."""
        self._job = job
        self.name = name
        self.parameter = parameter
        self.table = table
        self._handle = _core.DenseTable.find(job._node, name) if table is None else table._table
        self._seen = self._flat().clone()
        # The optimizers whose modules have the parameter, and the one of them that trains it.
        self.users: list[ModuleTables] = []
        self.trainer: ModuleTables | None = None
        # The gradient that was pushed last, and its version then.
        self._pushed: Callable[[], torch.Tensor | None] = lambda: None
        self._pushed_version = 0

    def send_edits(self) -> list[Future[None]]:
        now = self._flat()
        if now.shape != self._seen.shape:
            raise FailedPreconditionError(
                f"parameter {self.name!r} has changed its size; make a new gwt.Optimizer"
            )
        self._seen = self._seen.to(now)  # A change of device or type is not an edit.
        edited = now != self._seen
        if not edited.any():
            return []
        if (now.isnan() & ~self._seen.isnan()).any():
            raise InvalidArgumentError(f"a NaN has been written to parameter {self.name!r}")
        edits = torch.where(edited, now, torch.nan)
        sent = self._handle.edit(to_floats(edits, self.name, "values", now.shape, rows=False))
        self._seen = now.clone()
        return [Future(self._job._process, sent, nothing)]

    def gradient(self, *, lazy: bool = False) -> torch.Tensor | None:
        """With `lazy`, what a sparse gradient leaves out is -0, which SparseAdam passes over."""
        gradient = self.parameter.grad
        if gradient is None:
            return None
        whole = gradient.detach().to_dense()
        if lazy:
            whole = whole + 0.0
        if lazy and gradient.is_sparse:
            sparse = gradient.coalesce()
            given = tuple(sparse.indices())
            whole = torch.full_like(whole, -0.0).index_put_(given, whole[given])
        return whole.reshape(-1)

    def settle(self) -> None:
        """A step has pushed the gradient."""
        if (gradient := self.parameter.grad) is not None:
            self._pushed, self._pushed_version = weakref.ref(gradient), gradient._version

    def has_new_gradient(self) -> bool:
        gradient = self.parameter.grad
        if gradient is None:
            return False
        return bool(gradient._version != self._pushed_version or gradient is not self._pushed())

    def offer(self) -> _core.Future:
        gradient: Any = self.gradient()
        return self._handle.offer(
            to_floats(gradient, self.name, "a gradient", gradient.shape, rows=False)
        )

    def _flat(self) -> torch.Tensor:
        return self.parameter.detach().reshape(-1)

    def _take(self, values: torch.Tensor) -> None:
        self._seen = values
        with torch.inference_mode() if self.parameter.is_inference() else contextlib.nullcontext():
            self.parameter.detach().copy_(values.view(self.parameter.shape))


class Reading:
    """Pulls of parameters, which go with whatever else `batch` holds."""

    def __init__(self, batch: Batch, mirrors: Iterable[Mirror]) -> None:
        with torch.inference_mode(False):
            outs = [(each, torch.empty_like(each._flat())) for each in mirrors]
        self._pulls = [
            (each, batch.pull(each._handle, each.name, len(out), out)) for each, out in outs
        ]
        self.calls = [batch.run()] if batch else []

    def take(self, *, keep_edits: bool = False) -> None:
        """With `keep_edits`, a parameter whose table has not changed is left as it is."""
        for call in self.calls:
            call.result()
        for mirror, deliver in self._pulls:
            values = deliver()
            if not (keep_edits and torch.equal(values, mirror._seen.to(values))):
                mirror._take(values)


def pull_all(job: Job, mirrors: Iterable[Mirror], *, keep_edits: bool = False) -> None:
    Reading(Batch(job), mirrors).take(keep_edits=keep_edits)
