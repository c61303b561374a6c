import contextlib
import datetime
import functools
import math
import numbers
import operator
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from gradwire import _batch, _core
from gradwire._arrays import Floats
from gradwire._errors import Error, InvalidArgumentError, NotFoundError
from gradwire._future import Future
from gradwire._messages import Payload, to_bytes
from gradwire._node import Node, call_site
from gradwire._options import Async, Consistency, Initializer, Optimizer, Sync, Zeros
from gradwire._process import Process
from gradwire._tables import DEFAULT_OPTIMIZER, DenseTable, SparseTable, Table
from gradwire._tracking import OBJECT, Tracked, Tracker

ConsistencyLike = Consistency | Literal["async", "sync"]
FloatType = Literal["float32", "float16", "bfloat16"]
Folder = str | os.PathLike[str]


class Restored(NamedTuple):
    step: int
    state: bytes  # What the worker of this rank saved.


_NO_VALUE = "the checkpoint has no value of this name and shape outside its tables"
_NOT_NAMED = "no saved value of this shape goes with the tables that were named"


class WarmStarted(NamedTuple):
    checkpoint: str  # The checkpoint's own folder.
    loaded: dict[str, str]  # By each table that was loaded, the saved table that it took.
    with_state: list[str]  # Those of `loaded` that got their optimizer's state too.
    skipped: dict[str, str]  # The other open tables and models' values, each with the reason.
    unused: list[str]  # The saved tables that no table took.
    values: list[str]  # The models' buffers, and parameters in no table, that were loaded.


class JobHooks:
    """The hooks by which a job informs gradwire.torch, which holds gradients and cached rows."""

    def before_step(self) -> bool:
        """Whether `Job.step` has a step to end. An optimizer may have ended it already."""
        return True

    def after_step(self) -> None: ...
    def before_align(self) -> None: ...
    def after_align(self) -> None: ...
    def before_save(self) -> None: ...
    def after_restore(self) -> None: ...
    def after_warm_start(self, tables: Iterable[str]) -> None: ...
    def after_new_rate(self, table: Table) -> None: ...
    def after_drop(self, name: str) -> None: ...


class Job(Node):
    """This process's part in a job: a node that also has tables, steps and checkpoints.

    Leaving its `with` block finishes it, or after an exception fails the whole job.
    """

    def __init__(self, process: Process, node: _core.Node) -> None:
        super().__init__(process, node)
        self._tracker = Tracker(node, process.running)
        self._hooks = JobHooks()
        # By table name: the last handle, the last known settings, and this worker's count of
        # writes.
        self._tables: dict[str, Table] = {}
        self._rules: dict[str, tuple[Any, int]] = {}
        self._writes: Counter[str] = Counter()
        self._came_late = self.steps > 0
        # The saved tables that the last warm start left for want of an open one, and its step.
        self._left_cold: tuple[list[str], int] = [], 0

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
        optimizer: Optimizer = DEFAULT_OPTIMIZER,
        init: Initializer = Zeros(),
        seed: int | None = None,
        consistency: ConsistencyLike = "async",
        wire: FloatType = "float32",
        check_finite: bool = True,
        admit_after: int = 1,
        evict_idle_steps: int = 0,
        max_bytes: int = 0,
        evict_at_cap: bool | None = None,
        evict_by: Literal["age", "frequency"] | None = None,
        evict_idle_time: float | datetime.timedelta = 0,
        storage: FloatType = "float32",
    ) -> SparseTable:
        """Creates the table, or checks that it exists with these options.

        Giving `evict_by` also turns on `evict_at_cap`. `evict_idle_time` is in seconds.
        """
        if evict_by is not None and (not max_bytes or evict_at_cap is False):
            raise InvalidArgumentError(
                "evict_by chooses the rows that a cap erases: set max_bytes, and leave out"
                " evict_at_cap"
            )
        options = _common_options(optimizer, init, seed, consistency, wire, check_finite) | {
            "dim": dim,
            "admit_after": admit_after,
            "evict_idle_steps": evict_idle_steps,
            "max_bytes": max_bytes,
            "evict_at_cap": evict_by is not None if evict_at_cap is None else evict_at_cap,
            "evict_by": "age" if evict_by is None else evict_by,
            "evict_idle_time": _idle_milliseconds(evict_idle_time),
            "storage": storage,
        }
        return SparseTable(self, name, options)

    def dense_table(
        self,
        name: str,
        size: int,
        *,
        optimizer: Optimizer = DEFAULT_OPTIMIZER,
        init: Initializer = Zeros(),
        seed: int | None = None,
        consistency: ConsistencyLike = "async",
        wire: FloatType = "float32",
        check_finite: bool = True,
        shape: Sequence[int] | None = None,
    ) -> DenseTable:
        """Creates the table, or checks that it exists with these options.

        `shape` is that of the tensor which the floats stand for, as exports and readers show it.
        """
        options = _common_options(optimizer, init, seed, consistency, wire, check_finite)
        if shape is not None:
            options["shape"] = extents = [operator.index(extent) for extent in shape]
            if not all(0 < extent <= size for extent in extents):
                raise InvalidArgumentError(f"table {name!r} cannot have the shape {extents}")
        return DenseTable(self, name, options | {"size": size})

    def drop_table(self, name: str) -> None:
        """Removes a table with its rows and options, or raises NotFoundError.

        One worker may call this, or all: each drops the table that it last opened under `name`.
        """
        self._tables.pop(name, None)
        self._tracker.warmed.discard(name)
        try:
            self._node.drop_table(name)
        finally:
            self._hooks.after_drop(name)

    def pull_many(self, pulls: _batch.Pulls) -> dict[Table, Floats]:
        """Pulls any number of tables in one call. Give keys for a sparse one, None for a dense."""
        return self.pull_many_async(pulls)._block()

    def pull_many_async(self, pulls: _batch.Pulls) -> Future[dict[Table, Floats]]:
        return _batch.pull_many(self, pulls)

    def push_many(self, pushes: _batch.Pushes) -> None:
        """Pushes to any number of tables: `(keys, gradients)` to a sparse one, or a gradient.

        If a shape is wrong or a gradient is not finite, no table changes.
        """
        _batch.push_many(self, pushes, copy=False)._block()

    def push_many_async(self, pushes: _batch.Pushes) -> Future[None]:
        return _batch.push_many(self, pushes, copy=True)

    def track(self, /, **objects: Any) -> None:
        """Has every checkpoint hold each object's `state_dict()`, and a restore load it.

        It may be called before or after `restore`. A name that is given again is replaced.
        """
        adapt: Any = Tracked
        if "torch" in sys.modules:
            from gradwire.torch._tracked import tracked_for

            adapt = functools.partial(tracked_for, self)
        for name, each in objects.items():
            if not (hasattr(each, "state_dict") and hasattr(each, "load_state_dict")):
                raise InvalidArgumentError(
                    f"{name} is a {type(each).__name__}; job.track takes objects that have"
                    " state_dict() and load_state_dict()"
                )
        self._tracker.add({OBJECT + name: adapt(each) for name, each in objects.items()})

    def step(self, state: Payload = b"") -> None:
        """Ends this worker's step on every table. The next pull waits for the others, not this.

        `state`, such as a data cursor, goes into the checkpoints taken after this step.
        """
        own = to_bytes(state)
        self._tracker.check_claimed()
        if self._hooks.before_step():
            self._end_step(own)
            return
        self._tracker.send_now()
        if own:
            self._node.set_state_parts({"": own}, False)

    @property
    def steps(self) -> int:
        """How many steps this rank has ended, counting those before a restart or a restore."""
        return self._node.steps()

    def align(self) -> None:
        """Called by all workers, when they may have taken different numbers of steps.

        Workers that are behind count as taking empty steps, so afterwards all have the same step.
        """
        self._hooks.before_align()
        with self._reporting_steps(always=True):
            self._node.align(call_site())

    def merge_groups(self) -> None:
        """Called by all workers. Afterwards every server group holds all changes so far."""
        self._node.merge_groups(call_site())

    def save(self, folder: Folder, state: Payload = b"", *, incremental: bool = False) -> str:
        """Called by all workers. Commits a new checkpoint under `folder`, and returns its folder.

        Where a table is synchronous, it aligns the workers. With `incremental`, it writes only the
        rows that have changed since the job's last save there, unless a whole one costs less.
        """
        with self._saving():
            return os.fsdecode(
                self._node.save(os.fsencode(folder), to_bytes(state), bool(incremental))
            )

    def save_async(
        self, folder: Folder, state: Payload = b"", *, incremental: bool = False
    ) -> Future[str]:
        """As `save`, but blocks only until the checkpoint's contents are fixed."""
        with self._saving():
            call = self._node.save_async(os.fsencode(folder), to_bytes(state), bool(incremental))
        return Future(self._process, call, lambda replies: os.fsdecode(replies[0]))

    def restore(self, folder: Folder, *, strict: bool = True) -> Restored:
        """Called by all workers. Loads the newest checkpoint, or raises NotFoundError.

        With `strict`, its tracked objects and PyTorch models must have this program's names.
        """
        step, state, parts = self._node.restore(os.fsencode(folder))
        self._ask_settings()
        self._tracker.restore(parts, strict and not self._rejoined)
        self._hooks.after_restore()
        self._tracker.load_all()
        return Restored(step, state)

    def warm_start(
        self, folder: Folder, tables: Iterable[str] | Mapping[str, str] | None = None
    ) -> WarmStarted:
        """Called by all workers. Loads the newest checkpoint's values into the open tables.

        The step stays, and so do the rows that the checkpoint lacks. `tables` is a list of names,
        or a map from a name here to the one saved. Each that it names must fit.
        """
        sources = None if tables is None else _sources_of(tables)
        self._hooks.before_align()
        checkpoint, loaded, with_state, skipped, unused, parts = self._node.warm_start(
            os.fsencode(folder), sources
        )
        self._ask_settings()
        self._hooks.after_warm_start(loaded)
        warmed = self._tracker.warm_start(parts, sources, loaded)
        values = [name for name, done in warmed.items() if done]
        skipped = {name: reason for name, reason in skipped.items() if name not in values}
        reason = _NO_VALUE if tables is None else _NOT_NAMED
        skipped |= {name: reason for name, done in warmed.items() if not done}
        self._left_cold = (list(unused) if tables is None else []), self.steps
        return WarmStarted(os.fsdecode(checkpoint), loaded, with_state, skipped, unused, values)

    def _note_opened(self, name: str) -> None:
        names, step = self._left_cold
        if name in names and step == self.steps:
            names.clear()
            warnings.warn(
                f"table {name!r} is opened after job.warm_start, so it does not get its saved"
                " values. Call warm_start once the tables and any gwt.Optimizer exist",
                stacklevel=5,
            )

    def _ask_settings(self) -> None:
        for table in list(self._tables.values()):
            # Another worker may have dropped it.
            with contextlib.suppress(NotFoundError):
                table._ask_settings()

    @property
    def _rejoined(self) -> bool:
        """Whether this process joined a job that had taken steps, and has taken none itself."""
        return self._came_late and not self._tracker.steps

    def _end_step(self, state: bytes = b"", meanwhile: Callable[[], None] = lambda: None) -> None:
        """The calls that `meanwhile` makes follow the step, and need not wait for its answer."""
        self._tracker.before_step()
        try:
            step = self._node.step(state)
            meanwhile()
            step.get()
            # The library holds a write's id until its callback has run, so the step itself may
            # miss a lost write. Callbacks run in order, so by now that write can be found.
            self._node.check_writes()
        finally:
            # The step is ended even if it reports an earlier failure.
            self._tracker.after_step()
        self._hooks.after_step()

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        self._hooks.before_save()
        self._tracker.send_now()
        with self._reporting_steps(always=False):
            yield

    @contextlib.contextmanager
    def _reporting_steps(self, *, always: bool) -> Iterator[None]:
        """Tells the hooks of a call that may move this worker's step."""
        before = self.steps

        def report(needed: bool) -> None:
            if needed or self.steps != before:
                self._hooks.after_align()

        try:
            yield
        except Error:
            # The workers may have been aligned before the call failed.
            with contextlib.suppress(Error):
                report(False)
            raise
        report(always)


def _sources_of(tables: Iterable[str] | Mapping[str, str]) -> dict[str, str]:
    if isinstance(tables, Iterable) and not isinstance(tables, str):
        pairs = list(tables.items()) if isinstance(tables, Mapping) else [(x, x) for x in tables]
        if all(isinstance(name, str) for pair in pairs for name in pair):
            return dict(pairs)
    raise InvalidArgumentError(
        f"tables is a list of names, or a dict from a name here to the one saved, not {tables!r}"
    )


def _idle_milliseconds(time: object) -> int:
    seconds = time
    if isinstance(time, datetime.timedelta | np.timedelta64):
        seconds = np.timedelta64(time) / np.timedelta64(1, "s")
    if time is True or not isinstance(seconds, numbers.Real) or not 0 <= float(seconds) < math.inf:
        raise InvalidArgumentError(
            f"evict_idle_time takes seconds or a timedelta, of 0 or more, not {time!r}"
        )
    return max(round(float(seconds) * 1000), 1) if seconds else 0


def _common_options(
    optimizer: Optimizer,
    init: Initializer,
    seed: int | None,
    consistency: ConsistencyLike,
    wire: FloatType,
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
