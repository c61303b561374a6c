"""What handlers and listeners receive. Payloads are bytes, and nothing is ever unpickled."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire import _core
from gradwire._errors import Error, InvalidArgumentError, describe

Payload = bytes | bytearray | memoryview | str | NDArray[Any]


def to_bytes(payload: Payload) -> bytes:
    if isinstance(payload, str):
        return payload.encode()
    if isinstance(payload, bytes | bytearray | memoryview):
        return bytes(payload)
    if isinstance(payload, np.ndarray) and not payload.dtype.hasobject:
        return payload.tobytes()
    raise InvalidArgumentError(
        f"a payload is bytes, text or an array of numbers, not {type(payload).__name__}; "
        "encode it first, for example as JSON"
    )


@dataclass(frozen=True)
class ActorId:
    """As the target of a message: the node that has registered this route."""

    name: str


@dataclass(frozen=True)
class Event:
    """Kinds: node_timeout, scheduler_timeout, scaling_begun, scaling_done, checkpoint, user."""

    kind: str
    node: str
    name: str
    payload: bytes


class Request:
    """A message that awaits its answer. Keep it to answer later, from any thread.

    Only the first answer counts, and dropping it unanswered fails the sender's call.
    """

    def __init__(self, request: _core.Request) -> None:
        self._request = request

    @property
    def sender(self) -> str:
        return self._request.sender()

    @cached_property
    def payload(self) -> bytes:
        return self._request.payload()

    def reply(self, payload: Payload = b"") -> None:
        self._request.reply(to_bytes(payload))

    def fail(self, error: BaseException) -> None:
        """The sender gets a gradwire.Error as it is, and anything else as an InternalError."""
        self._request.fail(error.code if isinstance(error, Error) else "internal", describe(error))


Handler = Callable[[Request], Payload | None]


def serve(name: str, handler: Handler, received: _core.Request) -> None:
    request = Request(received)
    try:
        if (reply := handler(request)) is not None:
            request.reply(reply)
    except BaseException as error:
        if not isinstance(error, Error):
            logging.getLogger("gradwire").exception("the handler of %r raised", name)
        request.fail(error)
