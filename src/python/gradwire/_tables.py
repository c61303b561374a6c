"""Tables sharded over a job's servers. Any of a worker's threads may use one.

Calls are retried through failovers. Writes are applied exactly once, in order. `out` is filled
and returned in place of a new array; leave it alone until the call is done.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from gradwire import _core
from gradwire._arrays import Floats, Keys, page_visitor, to_floats, to_keys, to_output
from gradwire._errors import AbortedError, FailedPreconditionError
from gradwire._future import Future, nothing
from gradwire._options import Consistency, Optimizer, Sum

if TYPE_CHECKING:
    from gradwire._job import Job

Out = TypeVar("Out")

# Code compares with `is` to tell this default from a Sum that the program has chosen.
DEFAULT_OPTIMIZER = Sum()


class TableUsage(NamedTuple):
    """What one server holds of a table, not counting backups."""

    server: str
    rows: int
    bytes: int


class Table:
    _table: _core.SparseTable | _core.DenseTable

    def __init__(self, job: "Job", name: str, options: dict[str, Any]) -> None:
        self.job = job
        self.name = name
        self.consistency: Consistency = options["consistency"]
        self._opened_with: Any = options["optimizer"]
        job._tables[name] = self
        job._note_opened(name)
        self._ask_settings()

    def __repr__(self) -> str:
        return f"<gradwire.{type(self).__name__} {self.name!r}>"

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer with the settings in use, such as `lr`. Reading this asks a server.

        Once the job has ended, and in a forked child, it gives the last known settings.
        """
        with contextlib.suppress(AbortedError, FailedPreconditionError):
            self._ask_settings()
        rule: Optimizer = self._rule
        return rule

    def set_learning_rate(self, lr: float) -> None:
        """Takes effect at once, or with the current step on a synchronous table."""
        self._table.set_learning_rate(lr)
        rule, adam_steps = self.job._rules[self.name]
        if hasattr(rule, "lr"):
            self.job._rules[self.name] = dataclasses.replace(rule, lr=float(lr)), adam_steps
            self.job._hooks.after_new_rate(self)

    def usage(self) -> list[TableUsage]:
        return [TableUsage(*held) for held in self._table.usage()]

    @property
    def _rule(self) -> Any:
        return self.job._rules[self.name][0]

    def _is_just_restored(self) -> bool:
        """Whether a restore or a warm start has brought this table, and no step has followed."""
        if self.name in self.job._tracker.warmed:
            return True
        tables = self.job._node.tables() if self.job._tracker.just_restored else []
        return any(table.name == self.name and table.restored for table in tables)

    def _ask_settings(self) -> None:
        fields, adam_steps = self._table.tuning() if hasattr(self._opened_with, "lr") else ({}, 0)
        self.job._rules[self.name] = dataclasses.replace(self._opened_with, **fields), adam_steps

    def _tune(self, settings: dict[str, Any], *, counted: int | None) -> list[Future[None]]:
        """Sends changed settings. `counted` is added to the count of steps that all rows share."""
        rule, adam_steps = known = self.job._rules[self.name]
        if any(getattr(rule, name) != value for name, value in settings.items()):
            rule = dataclasses.replace(rule, **settings)
        wanted = rule, 0 if counted is None else adam_steps + counted
        if wanted == known:
            return []
        call = Future(self.job._process, self._table.tune(*wanted), nothing)
        if call.done():
            call.result()  # Settings out of range are refused before anything is sent.
        self.job._rules[self.name] = wanted
        return [call]

    def _writing(self, call: _core.Future) -> Future[None]:
        self.job._writes[self.name] += 1
        return Future(self.job._process, call, nothing)

    def _reading(self, call: _core.Future, deliver: Callable[[], Any]) -> Future[Any]:
        return Future(self.job._process, call, lambda replies: deliver())


class SparseTable(Table):
    """Rows of `dim` floats under any 64-bit key.

    Keys may have any shape and order, and repeat; values have the shape `keys.shape + (dim,)`.
    Keys, gradients and values are copied before a call returns.
    """

    _table: _core.SparseTable

    def __init__(self, job: "Job", name: str, options: dict[str, Any]) -> None:
        self._table = _core.SparseTable(job._node, name, options)
        super().__init__(job, name, options)
        self.dim = int(options["dim"])
        self._counts_uses = options["evict_by"] == "frequency"
        self._evicts_at_cap = bool(options["evict_at_cap"])
        self._expires = bool(options["evict_idle_steps"] or options["evict_idle_time"])

    @overload
    def pull(self, keys: ArrayLike, out: None = None) -> Floats: ...
    @overload
    def pull(self, keys: ArrayLike, out: Out) -> Out: ...
    def pull(self, keys: ArrayLike, out: Any = None) -> Any:
        """An absent key reads as its initial value, and stays absent."""
        return self.pull_async(keys, out)._block()

    @overload
    def pull_async(self, keys: ArrayLike, out: None = None) -> Future[Floats]: ...
    @overload
    def pull_async(self, keys: ArrayLike, out: Out) -> Future[Out]: ...
    def pull_async(self, keys: ArrayLike, out: Any = None) -> Future[Any]:
        ids = to_keys(keys)
        rows, deliver = to_output(out, self.name, (*ids.shape, self.dim), rows=True)
        return self._reading(self._table.pull(ids, rows), deliver)

    def push(self, keys: ArrayLike, gradients: ArrayLike) -> None:
        """Gradients of a repeated key are summed."""
        self.push_async(keys, gradients)._block()

    def push_async(
        self, keys: ArrayLike, gradients: ArrayLike, *, copy: bool = True
    ) -> Future[None]:
        """`copy` changes nothing here, since sorting rows by partition copies them anyway."""
        return self._writing(self._table.push(*self._rows(keys, gradients, "gradients")))

    @overload
    def push_pull(self, keys: ArrayLike, gradients: ArrayLike, out: None = None) -> Floats: ...
    @overload
    def push_pull(self, keys: ArrayLike, gradients: ArrayLike, out: Out) -> Out: ...
    def push_pull(self, keys: ArrayLike, gradients: ArrayLike, out: Any = None) -> Any:
        """Pushes and pulls in one round trip. A synchronous table ends the step in between."""
        return self.push_pull_async(keys, gradients, out)._block()

    @overload
    def push_pull_async(
        self, keys: ArrayLike, gradients: ArrayLike, out: None = None
    ) -> Future[Floats]: ...
    @overload
    def push_pull_async(self, keys: ArrayLike, gradients: ArrayLike, out: Out) -> Future[Out]: ...
    def push_pull_async(
        self, keys: ArrayLike, gradients: ArrayLike, out: Any = None
    ) -> Future[Any]:
        ids, sent = self._rows(keys, gradients, "gradients")
        rows, deliver = to_output(out, self.name, (*ids.shape, self.dim), rows=True)
        self.job._writes[self.name] += 1
        return self._reading(self._table.push_pull(ids, sent, rows), deliver)

    def set(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Writes values without the optimizer, at once even on a synchronous table."""
        self.set_async(keys, values)._block()

    def set_async(self, keys: ArrayLike, values: ArrayLike) -> Future[None]:
        return self._writing(self._table.set(*self._rows(keys, values, "values")))

    def erase(self, keys: ArrayLike) -> None:
        """Removes rows with their optimizer state, at once even on a synchronous table."""
        self.erase_async(keys)._block()

    def erase_async(self, keys: ArrayLike) -> Future[None]:
        return self._writing(self._table.erase(to_keys(keys)))

    def keep(self, keys: ArrayLike) -> None:
        """Has the rows count as just written, for expiry and eviction. Changes no value."""
        self.keep_async(keys)._block()

    def keep_async(self, keys: ArrayLike) -> Future[None]:
        return Future(self.job._process, self._table.keep(to_keys(keys)), nothing)

    def scan(self, visit: Callable[[Keys, Floats], object]) -> None:
        """Calls `visit(keys, values)` for the rows in batches, in no useful order."""
        self._table.scan(page_visitor(visit))

    def _rows(self, keys: ArrayLike, values: ArrayLike, what: str) -> tuple[Keys, Floats]:
        ids = to_keys(keys)
        return ids, to_floats(values, self.name, what, (*ids.shape, self.dim), rows=True)


class DenseTable(Table):
    """A vector of `size` floats, always sent whole. Calls mean what they do on a SparseTable."""

    _table: _core.DenseTable

    def __init__(self, job: "Job", name: str, options: dict[str, Any]) -> None:
        self._table = _core.DenseTable(job._node, name, options)
        super().__init__(job, name, options)
        self.size = int(options["size"])

    @overload
    def pull(self, out: None = None) -> Floats: ...
    @overload
    def pull(self, out: Out) -> Out: ...
    def pull(self, out: Any = None) -> Any:
        return self.pull_async(out)._block()

    @overload
    def pull_async(self, out: None = None) -> Future[Floats]: ...
    @overload
    def pull_async(self, out: Out) -> Future[Out]: ...
    def pull_async(self, out: Any = None) -> Future[Any]:
        vector, deliver = to_output(out, self.name, (self.size,), rows=False)
        return self._reading(self._table.pull(vector), deliver)

    def push(self, gradient: ArrayLike) -> None:
        self.push_async(gradient, copy=False)._block()

    def push_async(self, gradient: ArrayLike, *, copy: bool = True) -> Future[None]:
        """With `copy=False` the array itself is sent: leave it alone until the call is done."""
        return self._writing(self._table.push(self._vector(gradient, "a gradient", copy)))

    @overload
    def push_pull(self, gradient: ArrayLike, out: None = None) -> Floats: ...
    @overload
    def push_pull(self, gradient: ArrayLike, out: Out) -> Out: ...
    def push_pull(self, gradient: ArrayLike, out: Any = None) -> Any:
        return self.push_pull_async(gradient, out, copy=False)._block()

    @overload
    def push_pull_async(
        self, gradient: ArrayLike, out: None = None, *, copy: bool = True
    ) -> Future[Floats]: ...
    @overload
    def push_pull_async(
        self, gradient: ArrayLike, out: Out, *, copy: bool = True
    ) -> Future[Out]: ...
    def push_pull_async(
        self, gradient: ArrayLike, out: Any = None, *, copy: bool = True
    ) -> Future[Any]:
        sent = self._vector(gradient, "a gradient", copy)
        vector, deliver = to_output(out, self.name, (self.size,), rows=False)
        if np.may_share_memory(sent, vector):
            sent = sent.copy()
        self.job._writes[self.name] += 1
        return self._reading(self._table.push_pull(sent, vector), deliver)

    def set(self, values: ArrayLike) -> None:
        self.set_async(values, copy=False)._block()

    def set_async(self, values: ArrayLike, *, copy: bool = True) -> Future[None]:
        return self._writing(self._table.set(self._vector(values, "values", copy)))

    def _vector(self, values: ArrayLike, what: str, copy: bool) -> Floats:
        return to_floats(values, self.name, what, (self.size,), rows=False, copy=copy)
