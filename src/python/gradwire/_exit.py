"""Ends the jobs that a program leaves open, in the way that the program itself ends."""

import atexit
import contextlib
import functools
import os
import sys
from types import TracebackType
from typing import TYPE_CHECKING

from gradwire import _core
from gradwire._errors import Error, describe

if TYPE_CHECKING:
    from gradwire._process import Process

# The jobs to end when the program ends. A forked child leaves them to its parent.
running: list["Process"] = []
os.register_at_fork(after_in_child=running.clear)


def watch(process: "Process") -> None:
    running.append(process)
    _watch_interpreter()


def _interactive() -> bool:
    return hasattr(sys, "ps1") or bool(sys.flags.inspect)


def _end_all(ending: BaseException | None) -> bool:
    """Returns whether every job ended without an error, and prints the errors."""
    failures = []
    for process in reversed(running.copy()):
        try:
            process.end(ending or (None if _interactive() else process.uncaught()))
        except (Error, KeyboardInterrupt) as error:
            failures.append(error)
    for failure in map(describe, failures):
        # The program may have closed the stream, and the exit status must still be set.
        with contextlib.suppress(OSError, ValueError):
            print(f"gradwire: the job failed: {failure}", file=sys.stderr, flush=True)
    return not failures


@functools.cache
def _watch_interpreter() -> None:
    previous = sys.excepthook

    # atexit runs only after the other threads have ended, and they may be waiting on the job.
    def on_uncaught(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        previous(kind, error, traceback)
        if not _interactive():
            _end_all(error)

    def on_exit() -> None:
        if not _end_all(None) and not _interactive():
            _core.fail_at_exit()

    sys.excepthook = on_uncaught
    atexit.register(on_exit)
