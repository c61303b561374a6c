import contextlib
import os
import weakref
from collections.abc import Iterator
from types import TracebackType
from typing import Literal, NamedTuple, Self

from gradwire import _core
from gradwire._errors import Error, InvalidArgumentError
from gradwire._future import Future
from gradwire._messages import Payload, to_bytes
from gradwire._node import Node, call_site
from gradwire._options import Async, Consistency, Initializer, Optimizer, Sum, Sync, Zeros
from gradwire._process import Process
from gradwire._tables import DenseTable, SparseTable, Table

ConsistencyLike = Consistency | Literal["async", "sync"]
Wire = Literal["float32", "float16", "bfloat16"]
Folder = str | os.PathLike[str]


class Restored(NamedTuple):
    step: int
    state: bytes  # What the worker of this rank saved.


class Follower:
    """Something that holds a copy of a table's values or of its learning rate."""

    def _after_step(self) -> None: ...
    def _after_align(self) -> None: ...
    def _before_save(self) -> None: ...
    def _after_restore(self) -> None: ...
    def _after_new_rate(self, table: Table) -> None: ...


class Job(Node):
    """This process's part in a job: a node that also has tables, steps and checkpoints.

    Leaving its `with` block finishes it, or after an exception fails the whole job.
    """

    def __init__(self, process: Process, node: _core.Node) -> None:
        super().__init__(process, node)
        self._rates: dict[str, float] = {}  # The last known of each table, by name.
        self._tables_with_rates: weakref.WeakSet[Table] = weakref.WeakSet()
        # For gradwire.torch.
        self._followers: weakref.WeakSet[Follower] = weakref.WeakSet()
        self._initializations = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._process.end(error)

    def finish(self, timeout: float | None = None) -> None:
        """Completes pending calls, waits until every node has finished, and closes this one.

        It closes the node even if it raises, as it does after `timeout` or if the job has failed.
        """
        self._process.finish(timeout)

    close = finish

    def abort(self, reason: str) -> None:
        """Fails the whole job, on every node, with `reason`."""
        self._process.abort(reason)

    def leave(self) -> None:
        """Leaves a job that goes on without this node."""
        try:
            self._node.leave()
        finally:
            self._process.close()

    def sparse_table(
        self,
        name: str,
        dim: int,
        *,
        optimizer: Optimizer = Sum(),
        init: Initializer = Zeros(),
        seed: int | None = None,
        consistency: ConsistencyLike = "async",
        wire: Wire = "float32",
        check_finite: bool = True,
        admit_after: int = 1,
        evict_idle_steps: int = 0,
        max_bytes: int = 0,
        evict_at_cap: bool = False,
    ) -> SparseTable:
        """Creates the table, or checks that it exists with these options."""
        options = _common_options(optimizer, init, seed, consistency, wire, check_finite) | {
            "dim": dim,
            "admit_after": admit_after,
            "evict_idle_steps": evict_idle_steps,
            "max_bytes": max_bytes,
            "evict_at_cap": evict_at_cap,
        }
        return SparseTable(self, name, options)

    def dense_table(
        self,
        name: str,
        size: int,
        *,
        optimizer: Optimizer = Sum(),
        init: Initializer = Zeros(),
        seed: int | None = None,
        consistency: ConsistencyLike = "async",
        wire: Wire = "float32",
        check_finite: bool = True,
    ) -> DenseTable:
        """Creates the table, or checks that it exists with these options."""
        options = _common_options(optimizer, init, seed, consistency, wire, check_finite)
        return DenseTable(self, name, options | {"size": size})

    def step(self, state: Payload = b"") -> None:
        """Ends this worker's step on every table. The next pull waits for the others, not this.

        `state`, such as a data cursor, goes into the checkpoints taken after this step.
        """
        self._node.step(to_bytes(state))
        for follower in list(self._followers):
            follower._after_step()

    @property
    def steps(self) -> int:
        """How many steps this rank has ended, counting those before a restart or a restore."""
        return self._node.steps()

    def align(self) -> None:
        """Called by all workers, when they may have taken different numbers of steps.

        Those that are behind count as giving empty steps, and afterwards all have the same step.
        """
        with self._following_steps(always=True):
            self._node.align(call_site())

    def merge_groups(self) -> None:
        """Called by all workers. Afterwards every server group holds all changes so far."""
        self._node.merge_groups(call_site())

    def save(self, folder: Folder, state: Payload = b"") -> str:
        """Called by all workers. Commits a new checkpoint under `folder`, and returns its folder.

        Where a table is synchronous, it aligns the workers.
        """
        with self._saving():
            return os.fsdecode(self._node.save(os.fsencode(folder), to_bytes(state)))

    def save_async(self, folder: Folder, state: Payload = b"") -> Future[str]:
        """As `save`, but blocks only until the checkpoint's contents are fixed."""
        with self._saving():
            call = self._node.save_async(os.fsencode(folder), to_bytes(state))
        return Future(self._process, call, lambda replies: os.fsdecode(replies[0]))

    def restore(self, folder: Folder) -> Restored:
        """Called by all workers. Loads the newest checkpoint, or raises NotFoundError."""
        restored = Restored(*self._node.restore(os.fsencode(folder)))
        for table in list(self._tables_with_rates):
            table._ask_rate()
        for follower in list(self._followers):
            follower._after_restore()
        return restored

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        for follower in list(self._followers):
            follower._before_save()
        with self._following_steps(always=False):
            yield

    @contextlib.contextmanager
    def _following_steps(self, *, always: bool) -> Iterator[None]:
        """Brings the followers up to date after a call that may move this worker's step."""
        before = self.steps

        def follow(needed: bool) -> None:
            if needed or self.steps != before:
                for follower in list(self._followers):
                    follower._after_align()

        try:
            yield
        except Error:
            # The workers may have been aligned before the call failed.
            with contextlib.suppress(Error):
                follow(False)
            raise
        follow(always)


def _common_options(
    optimizer: Optimizer,
    init: Initializer,
    seed: int | None,
    consistency: ConsistencyLike,
    wire: Wire,
    check_finite: bool,
) -> dict[str, object]:
    by_name = {"async": Async(), "sync": Sync()}
    chosen = by_name.get(consistency, consistency) if isinstance(consistency, str) else consistency
    for value, kind, example in (
        (optimizer, Optimizer, "an optimizer such as gradwire.SGD(lr=0.1)"),
        (init, Initializer, "an initializer such as gradwire.Normal(std=0.01)"),
        (chosen, Consistency, 'a consistency: "async", "sync" or gradwire.BoundedStaleness(steps)'),
    ):
        if not isinstance(value, kind) or type(value) is kind:
            raise InvalidArgumentError(f"{value!r} is not {example}")
    return {
        "optimizer": optimizer,
        "init": init,
        "seed": seed,
        "consistency": chosen,
        "wire": wire,
        "check_finite": check_finite,
    }
