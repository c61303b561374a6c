"""The ways to become part of a job."""

import threading
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Self, TypeVar

from gradwire._errors import AbortedError, InvalidArgumentError, describe
from gradwire._job import Job
from gradwire._messages import Handler
from gradwire._node import Node
from gradwire._process import Process, Setting

T = TypeVar("T")
Handlers = Mapping[str, Handler] | None


def connect(*, handlers: Handlers = None, **settings: Setting) -> Job:
    """Joins the job that the environment describes, and returns once all its nodes are there.

    `settings` are those of docs/settings.md, and win over the environment. If neither names a
    scheduler, this is `local`. `handlers` are in place before the first message can arrive.
    """
    process = Process(settings, handlers or {}, local=False)
    return Job(process, process.nodes[0])


def local(servers: int = 1, *, handlers: Handlers = None, **settings: Setting) -> Job:
    """Runs a whole job in this process, and returns its one worker."""
    if settings.pop("workers", 1) != 1:
        raise InvalidArgumentError("local() has one worker; use gradwire.LocalCluster for more")
    return LocalCluster(1, servers, handlers=handlers, **settings).workers[0]


class LocalCluster:
    """A whole job in this process, with no TCP port. Every node gets the `handlers`.

    Its nodes end together: finishing or aborting one worker does so for all.
    """

    def __init__(
        self, workers: int = 1, servers: int = 1, *, handlers: Handlers = None, **settings: Setting
    ) -> None:
        # With these set, the process ignores any launcher that it runs under.
        alone: dict[str, Setting] = {"role": "worker", "rank": 0, "scheduler": "localhost:1"}
        counts: dict[str, Setting] = {"workers": workers, "servers": servers}
        self._process = process = Process(settings | alone | counts, handlers or {}, local=True)
        self.workers = [Job(process, node) for node in process.nodes[:workers]]
        self.servers = [Node(process, node) for node in process.nodes[workers:-1]]
        self.scheduler = Node(process, process.nodes[-1])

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
        self._process.finish(timeout)

    def for_each_worker(self, work: Callable[[Job], T]) -> list[T]:
        """Runs `work(job)` for every worker, each on its own thread, and returns the results.

        An exception fails the job, so that no other worker is left waiting, and is raised here.
        """
        results: dict[int, T] = {}
        failures: list[BaseException] = []

        def run(job: Job) -> None:
            try:
                results[job.rank] = work(job)
            except BaseException as error:
                failures.append(error)
                if not isinstance(error, AbortedError):
                    self._process.abort(describe(error))

        threads = [threading.Thread(target=run, args=(job,), daemon=True) for job in self.workers]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
        return [results[job.rank] for job in self.workers]
