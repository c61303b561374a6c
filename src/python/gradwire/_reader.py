"""Reading a model from outside its job: while it trains, or from its checkpoints."""

import contextlib
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gradwire import _core
from gradwire._arrays import Floats, Keys, page_visitor, to_keys, to_output
from gradwire._errors import InvalidArgumentError
from gradwire._job import Folder
from gradwire._process import Setting, as_text

_NO_KEYS = np.empty(0, np.uint64)
_UPDATE_EVERY, _LONGEST_UPDATE = 0.01, 10  # Seconds.


def attach(job_dir: Folder | None = None, **settings: Setting) -> "Reader":
    """Reads the running job in `job_dir`, or the one at `scheduler` with `secret_file`.

    The job neither counts nor waits for the reader. The secret may be a read-only one.
    """
    # With a role and a rank, the reader takes no place under a launcher that it runs in.
    given = as_text({"role": "worker", "rank": 0, **settings})
    return Reader(_core.Reader.attach(None if job_dir is None else os.fsencode(job_dir), given))


def open_checkpoint(folder: Folder, *, follow: bool = False, wait: float | None = 0) -> "Reader":
    """Loads the values of the newest checkpoint under `folder`, with no job.

    With `follow`, the reader moves to each newer checkpoint by itself. If there is none yet, this
    waits `wait` seconds for the first, and then raises NotFoundError. None sets no limit.
    """
    seconds = math.inf if wait is None else wait
    return Reader(_core.Reader.open_checkpoint(os.fsencode(folder), bool(follow), seconds), follow)


class ReaderTable:
    """A sparse table has `dim`, and a dense one `size` and `shape`."""

    def __init__(self, reader: "Reader", name: str) -> None:
        self.reader = reader
        self._table = reader._core.table(name)
        info = self._table.info()
        self.name, self.dense = info.name, info.dense
        if self.dense:
            self.size, self.shape = info.floats, tuple(self._table.shape())
        else:
            self.dim = info.floats

    def __repr__(self) -> str:
        return f"<gradwire.ReaderTable {self.name!r}>"

    def pull(self, keys: ArrayLike | None = None, out: Any = None) -> Any:
        """As a worker's `pull`: the rows of `keys`, or with none the vector of a dense table."""
        pull, deliver = self._prepare(keys, out)
        self.reader._core.pull([pull])
        return deliver()

    def scan(self, visit: Callable[[Keys, Floats], object]) -> None:
        """Calls `visit(keys, values)` for a sparse table's rows in batches, in no useful order."""
        self._table.scan(page_visitor(visit))

    def _prepare(
        self, keys: ArrayLike | None, out: Any
    ) -> tuple[tuple[_core.ReaderTable, Keys, Floats], Callable[[], Any]]:
        if self.dense != (keys is None):
            kind = "dense, and takes no keys" if self.dense else "sparse, and needs keys"
            raise InvalidArgumentError(f"table {self.name!r} is {kind}")
        ids = _NO_KEYS if keys is None else to_keys(keys)
        shape = (self.size,) if self.dense else (*ids.shape, self.dim)
        floats, deliver = to_output(out, self.name, shape, rows=not self.dense)
        return (self._table, ids, floats), deliver


class Reader:
    """Any thread may use a reader. Leaving its `with` block closes it."""

    def __init__(self, core: _core.Reader, follows: bool = False) -> None:
        self._core = core
        self._follows = follows
        # What gwt.load has copied from the reader, with the function that copies it again.
        self._copies: weakref.WeakKeyDictionary[Any, Callable[[Any], None]]
        self._copies = weakref.WeakKeyDictionary()
        self._copied_at: int | None = None  # The reader's count of moves at the last such copy.
        self._copying = threading.Lock()
        self._updater: threading.Thread | None = None
        self._closed = threading.Event()
        weakref.finalize(self, core.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce_ex__(self, protocol: object) -> Any:
        raise InvalidArgumentError("a reader cannot be copied or pickled; open one in each process")

    def close(self) -> None:
        self._closed.set()
        self._core.close()

    def tables(self) -> list[str]:
        """The tables' names, sorted."""
        return [table.name for table in self._core.tables()]

    def table(self, name: str) -> ReaderTable:
        return ReaderTable(self, name)

    def pull_many(self, pulls: Mapping[ReaderTable, ArrayLike | None]) -> dict[ReaderTable, Floats]:
        """Pulls any number of tables in one call, and so from one checkpoint."""
        if strangers := [table for table in pulls if not isinstance(table, ReaderTable)]:
            raise InvalidArgumentError(f"pull_many takes tables from table(), not {strangers[0]!r}")
        prepared = {table: table._prepare(keys, None) for table, keys in pulls.items()}
        self._core.pull([pull for pull, _ in prepared.values()])
        return {table: deliver() for table, (_, deliver) in prepared.items()}

    @property
    def checkpoint(self) -> str | None:
        """The folder of the checkpoint that the reader holds. An attached reader has none."""
        held = self._core.checkpoint()
        return None if held is None else os.fsdecode(held[0])

    @property
    def step(self) -> int | None:
        """That checkpoint's step."""
        held = self._core.checkpoint()
        return None if held is None else held[1]

    def refresh(self) -> bool:
        """Moves to the newest checkpoint now, and returns whether that was another."""
        moved = self._core.refresh()
        with self.pinned():
            return moved

    @contextlib.contextmanager
    def pinned(self) -> Iterator[Self]:
        """Keeps the reader at one checkpoint, so that several calls see the same."""
        pin = self._core.pin()
        try:
            self._update_copies()
            yield self
        finally:
            pin.release()

    def _update_copies(self) -> None:
        if not self._copies or (held := self._core.checkpoint()) is None:
            return
        with self._copying:
            if self._copied_at != held[2]:
                for copy, update in list(self._copies.items()):
                    update(copy)
                self._copied_at = held[2]

    def _keep_updated(self, copy: Any, update: Callable[[Any], None]) -> None:
        """Call this while pinned, with a copy that is up to date."""
        held = self._core.checkpoint()
        with self._copying:
            self._copies[copy] = update
            self._copied_at = None if held is None else held[2]
            if self._follows and self._updater is None:
                self._updater = threading.Thread(
                    target=_update_until, args=(weakref.ref(self), self._closed), daemon=True
                )
                self._updater.start()
                weakref.finalize(self, _stop, self._updater, self._closed)


def _update_until(own: weakref.ref[Reader], closed: threading.Event) -> None:
    """Has the copies follow even if nothing pins the reader, as when a model is never called."""
    tried = None
    while not closed.wait(_UPDATE_EVERY) and (reader := own()) is not None:
        held = reader._core.checkpoint()
        if held is not None and held[2] != tried:
            tried = held[2]
            # The program's own next pin tries again, and raises the error.
            with contextlib.suppress(Exception), reader.pinned():
                pass
        del reader


def _stop(updater: threading.Thread, closed: threading.Event) -> None:
    """A thread that is still inside PyTorch as Python exits would abort the process."""
    closed.set()
    if updater is not threading.current_thread() and not sys.is_finalizing():
        updater.join(_LONGEST_UPDATE)
