"""Pulls and pushes on any number of tables, made as one call."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from gradwire import _core
from gradwire._arrays import Counts, Floats, to_keys, to_output
from gradwire._errors import InvalidArgumentError
from gradwire._future import Future, nothing
from gradwire._tables import DenseTable, SparseTable, Table

if TYPE_CHECKING:
    from gradwire._job import Job

# The keys of a mapping are invariant, so `Table` would not admit a dict of sparse tables.
Pulls = Mapping[Any, ArrayLike | None]
Pushes = Mapping[Any, Any]


class Batch:
    """Each pull returns a function that gives its result once the batch has run."""

    def __init__(self, job: "Job") -> None:
        self._job = job
        self._entries = _core.TableBatch(job._node)
        self._reads = 0
        self._written: list[str] = []

    def __len__(self) -> int:
        return self._reads + len(self._written)

    def pull_rows(self, table: SparseTable, keys: ArrayLike, out: Any = None) -> Callable[[], Any]:
        ids = to_keys(keys)
        rows, deliver = to_output(out, table.name, (*ids.shape, table.dim), rows=True)
        self._entries.pull_rows(table._table, ids, rows)
        self._reads += 1
        return deliver

    def pull(self, handle: _core.DenseTable, name: str, size: int, out: Any) -> Callable[[], Any]:
        vector, deliver = to_output(out, name, (size,), rows=False)
        self._entries.pull(handle, vector)
        self._reads += 1
        return deliver

    def push_rows(
        self,
        table: SparseTable,
        keys: ArrayLike,
        gradients: ArrayLike,
        counts: Counts | None = None,
    ) -> None:
        """`counts` says how often each key occurred, if the caller has merged repeats."""
        self._entries.push_rows(table._table, *table._rows(keys, gradients, "gradients"), counts)
        self._written.append(table.name)

    def push(self, table: DenseTable, gradient: ArrayLike, *, copy: bool) -> None:
        self._entries.push(table._table, table._vector(gradient, "a gradient", copy))
        self._written.append(table.name)

    def run(self, result: Callable[[list[bytes]], Any] = nothing) -> Future[Any]:
        call = self._entries.run()
        self._job._writes.update(self._written)
        return Future(self._job._process, call, result)


def pull_many(job: "Job", pulls: Pulls) -> Future[dict[Table, Floats]]:
    batch = Batch(job)
    results: dict[Table, Callable[[], Floats]] = {}
    for table, keys in pulls.items():
        if isinstance(table, SparseTable) and keys is not None:
            results[table] = batch.pull_rows(table, keys)
        elif isinstance(table, DenseTable) and keys is None:
            results[table] = batch.pull(table._table, table.name, table.size, None)
        else:
            raise InvalidArgumentError(
                "pull_many maps each sparse table to its keys and each dense table to None, which"
                f" does not hold for {table!r}"
            )
    return batch.run(lambda _: {table: deliver() for table, deliver in results.items()})


def push_many(job: "Job", pushes: Pushes, *, copy: bool) -> Future[None]:
    batch = Batch(job)
    for table, given in pushes.items():
        if isinstance(table, SparseTable) and isinstance(given, tuple) and len(given) == 2:
            batch.push_rows(table, *given)
        elif isinstance(table, DenseTable):
            batch.push(table, given, copy=copy)
        else:
            raise InvalidArgumentError(
                "push_many maps each sparse table to a tuple (keys, gradients) and each dense table"
                f" to its gradient, which does not hold for {table!r}"
            )
    return batch.run()
