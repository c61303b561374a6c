"""The life of this process's nodes: their start, their callback thread, and every way to end."""

import atexit
import contextlib
import logging
import os
import sys
import threading
from collections.abc import Mapping
from functools import partial
from types import TracebackType

from gradwire import _core
from gradwire._errors import Error, describe
from gradwire._messages import Handler, serve

Setting = str | int | float | bool | os.PathLike[str] | None

_log = logging.getLogger("gradwire")
# Those that the interpreter's exit must end. In a forked child they are the parent's to end.
_running: list["Process"] = []
os.register_at_fork(after_in_child=_running.clear)


class Process:
    def __init__(
        self, settings: Mapping[str, Setting], handlers: Mapping[str, Handler], *, local: bool
    ) -> None:
        self._core = _core.Process()
        self._callbacks: threading.Thread | None = None
        self._lock = threading.Lock()
        self._last_counts: dict[str, int] = {}
        self._pid = os.getpid()
        self._earlier_failure = getattr(sys, "last_value", None)

        def prepare(node: _core.Node) -> None:
            for name, handler in handlers.items():
                node.handle(name, partial(serve, name, handler))

        typed = {name: str(value) for name, value in settings.items() if value is not None}
        self._core.start(typed, local, prepare)
        self.nodes = self._core.nodes()
        _running.append(self)
        _watch_exit()
        if handlers:
            self.start_callbacks()

    def count(self, role: str) -> int:
        if self._last_counts:
            return self._last_counts[role]
        return self.nodes[0].num_workers() if role == "worker" else self.nodes[0].num_servers()

    def start_callbacks(self) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self._callbacks is None:
                self._callbacks = threading.Thread(
                    target=self._run_callbacks, name="gradwire-callbacks", daemon=True
                )
                self._callbacks.start()

    def _run_callbacks(self) -> None:
        while True:
            try:
                if not self._core.run_next():
                    return
            except BaseException:
                _log.exception("a callback raised")

    def finish(self, timeout: float | None = None) -> None:
        if self in _running:
            try:
                self._core.finish(timeout)
            finally:
                self.close()

    def abort(self, reason: str) -> None:
        if self in _running:
            try:
                if self.nodes[0].cluster_state() != "exit":
                    self.nodes[0].abort(reason)
            finally:
                self.close()

    def close(self) -> None:
        with contextlib.suppress(ValueError):
            _running.remove(self)
        self._last_counts = {role: self.count(role) for role in ("worker", "server")}
        self._core.close()
        if self._callbacks not in (None, threading.current_thread()):
            # The last callbacks get to run, but one that is stuck does not hold up the exit.
            self._callbacks.join(timeout=2)

    def end(self, error: BaseException | None) -> None:
        """Finishes after a clean end of the user's code, and fails the job after any other."""
        if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
            self.finish()
        else:
            self.abort(describe(error))

    def end_at_exit(self) -> None:
        failure = getattr(sys, "last_value", None)
        self.end(None if failure is self._earlier_failure or _interactive() else failure)


def _interactive() -> bool:
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def _end_all() -> None:
    for process in reversed(_running.copy()):
        try:
            process.end_at_exit()
        except Error as error:
            _log.error("the job failed: %s", error)


_watching = False


def _watch_exit() -> None:
    global _watching
    if _watching:
        return
    _watching = True
    atexit.register(_end_all)
    previous = sys.excepthook

    # atexit runs only after the other threads have ended, and they may be waiting on the job.
    def on_uncaught(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        previous(kind, error, traceback)
        if not _interactive():
            for process in _running.copy():
                process.end(error)

    sys.excepthook = on_uncaught
