"""The life of this process's nodes: their start, their callback thread, and their end."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial

from gradwire import _core, _exit
from gradwire._errors import Error, describe
from gradwire._messages import Handler, serve

Setting = str | int | float | bool | os.PathLike[str] | None

_log = logging.getLogger("gradwire")


def as_text(settings: Mapping[str, Setting]) -> dict[str, str]:
    return {name: str(value) for name, value in settings.items() if value is not None}


class Process:
    def __init__(
        self, settings: Mapping[str, Setting], handlers: Mapping[str, Handler], *, local: bool
    ) -> None:
        self._core = _core.Process()
        self._callbacks: threading.Thread | None = None
        self._lock = threading.Lock()
        self._last_counts: dict[str, int] = {}
        self._pid = os.getpid()
        # These run before `finish`. An error from one fails the job instead of finishing it.
        self.last_checks: list[Callable[[], None]] = []
        self._earlier_failure = getattr(sys, "last_value", None)

        def prepare(node: _core.Node) -> None:
            for name, handler in handlers.items():
                node.handle(name, partial(serve, name, handler))

        self._core.start(as_text(settings), local, prepare)
        self.nodes = self._core.nodes()
        _exit.watch(self)
        if handlers:
            self.start_callbacks()

    def running(self) -> bool:
        return self in _exit.running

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
        if not self.running():
            return
        try:
            for check in self.last_checks:
                check()
        except Error as error:
            self.abort(describe(error))
            raise
        try:
            self._core.finish(timeout)
        finally:
            self.close()

    def abort(self, reason: str) -> None:
        if self.running():
            try:
                if self.nodes[0].cluster_state() != "exit":
                    self.nodes[0].abort(reason)
            finally:
                self.close()

    def close(self) -> None:
        with contextlib.suppress(ValueError):
            _exit.running.remove(self)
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

    def uncaught(self) -> BaseException | None:
        """The exception that ended the program, even if the program replaced sys.excepthook."""
        failure = getattr(sys, "last_value", None)
        return None if failure is self._earlier_failure else failure
