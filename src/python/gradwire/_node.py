import inspect
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Literal

from gradwire import _core
from gradwire._future import Future, nothing
from gradwire._messages import ActorId, Event, Handler, Payload, serve, to_bytes
from gradwire._process import Process

Role = Literal["scheduler", "server", "worker"]


def call_site() -> str:
    """The caller's place in the program, by which a restarted worker's meetings are told apart."""
    stack = traceback.walk_stack(inspect.currentframe())
    return " ".join(f"{frame.f_code.co_name}:{line}" for frame, line in stack)


class Node:
    """One member of a job, with its messages and the scheduler's services.

    Any thread may call it. Nodes are named "scheduler", "server/0", "worker/3". A `timeout` is in
    seconds; a message's default is the setting `message_timeout`. A failed call raises a subclass
    of gradwire.Error; an asynchronous one does so from its future's `result`.
    """

    def __init__(self, process: Process, node: _core.Node) -> None:
        self._process = process
        self._node = node
        self.role: Role = node.role()
        self.rank: int = node.rank()
        self.group: int = node.group()
        self.address: str = node.address()
        self.name: str = self.role if self.role == "scheduler" else f"{self.role}/{self.rank}"

    def __repr__(self) -> str:
        return f"<gradwire.{type(self).__name__} {self.name}>"

    @property
    def num_workers(self) -> int:
        """How many workers the job has now, or had when this node closed."""
        return self._process.count("worker")

    @property
    def num_servers(self) -> int:
        return self._process.count("server")

    @property
    def cluster_state(self) -> str:
        """Such as "ready", "scaling" or "exit"."""
        return self._node.cluster_state()

    def hosts(self, role: Role = "worker") -> list[str]:
        """Host names by rank."""
        return self._node.hosts(role)

    def counters(self) -> dict[str, int]:
        """Totals since the start, under the keys of `gradwire status --json`."""
        return self._node.counters()

    # Messages

    def handle(self, name: str, handler: Handler) -> None:
        """Sets the handler of messages called `name`. What it returns, unless None, is the reply.

        To miss no early message, give it to `connect` instead.
        """
        self._process.start_callbacks()
        self._node.handle(name, partial(serve, name, handler))

    def send_message(
        self,
        target: str | ActorId,
        name: str,
        payload: Payload = b"",
        *,
        timeout: float | None = None,
    ) -> bytes:
        """Calls a handler once, and returns its reply."""
        return self.send_message_async(target, name, payload, timeout=timeout)._block()

    def send_message_async(
        self,
        target: str | ActorId,
        name: str,
        payload: Payload = b"",
        *,
        timeout: float | None = None,
    ) -> Future[bytes]:
        if isinstance(target, ActorId):
            call = self._node.send_to_actor(target.name, name, to_bytes(payload), timeout)
        else:
            call = self._node.scatter([target], name, [to_bytes(payload)], timeout)
        return Future(self._process, call, itemgetter(0))

    def scatter_async(
        self, payloads: Mapping[str, Payload], name: str, *, timeout: float | None = None
    ) -> Future[list[bytes]]:
        """Sends each node its own payload. The replies come in the same order."""
        each = [to_bytes(payload) for payload in payloads.values()]
        return Future(self._process, self._node.scatter(list(payloads), name, each, timeout), list)

    def broadcast(
        self, role: Role, name: str, payload: Payload = b"", *, timeout: float | None = None
    ) -> list[bytes]:
        """Calls a handler on every node of a role, and returns the replies by rank."""
        return self.broadcast_async(role, name, payload, timeout=timeout)._block()

    def broadcast_async(
        self, role: Role, name: str, payload: Payload = b"", *, timeout: float | None = None
    ) -> Future[list[bytes]]:
        call = self._node.broadcast(role, name, to_bytes(payload), timeout)
        return Future(self._process, call, list)

    def send_async(
        self, peer: str, payload: Payload, *, timeout: float | None = None
    ) -> Future[None]:
        """The peer's n-th `receive_async` from this node gets this node's n-th send to it."""
        return Future(self._process, self._node.send(peer, to_bytes(payload), timeout), nothing)

    def receive_async(self, peer: str, *, timeout: float | None = None) -> Future[bytes]:
        return Future(self._process, self._node.receive(peer, timeout), itemgetter(0))

    # The scheduler's services

    def barrier(
        self,
        name: str = "default",
        *,
        role: Role | None = None,
        group: int | None = None,
        everyone: bool = False,
        timeout: float | None = None,
    ) -> None:
        """Waits for the nodes of `role`, by default this node's own, or of one `group` of it.

        `everyone` means workers and servers both. Nodes that have finished are not waited for, and
        the others by default for as long as they live.
        """
        self._node.barrier(name, role or self.role, group, everyone, timeout, call_site())

    def all_gather(
        self,
        value: Payload,
        name: str = "default",
        *,
        role: Role | None = None,
        group: int | None = None,
        everyone: bool = False,
        timeout: float | None = None,
    ) -> list[bytes]:
        """A barrier that returns every participant's value: servers, then workers, by rank."""
        own = to_bytes(value)
        role = role or self.role
        return self._node.all_gather(own, name, role, group, everyone, timeout, call_site())

    def put_metadata(self, key: str, value: Payload) -> None:
        self._node.put_metadata(key, to_bytes(value))

    def get_metadata(self, key: str) -> bytes:
        """Raises NotFoundError if the key is absent."""
        return self._node.get_metadata(key)

    def delete_metadata(self, key: str) -> None:
        self._node.delete_metadata(key)

    def register_route(self, actor: str, address: str = "", *, replace: bool = False) -> None:
        """Maps `actor` to `address`, by default this node's, for as long as this node lives."""
        self._node.register_route(actor, address, replace)

    def lookup_route(self, actor: str, *, timeout: float = 300) -> str:
        """Returns the address the moment that the route exists."""
        return self._node.lookup_route(actor, timeout)

    def delete_route(self, actor: str) -> None:
        self._node.delete_route(actor)

    def on_event(self, listener: Callable[[Event], object]) -> None:
        """Adds a listener, which runs on the thread that runs the handlers."""
        self._process.start_callbacks()
        self._node.on_event(lambda *fields: listener(Event(*fields)))

    def broadcast_event(self, name: str, payload: Payload = b"") -> None:
        """Delivers an event of kind "user" to every node, this one included."""
        self._node.broadcast_event(name, to_bytes(payload))
