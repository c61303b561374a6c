import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from gradwire import _core
from gradwire._errors import DeadlineExceededError, Error

if TYPE_CHECKING:
    from gradwire._process import Process

T = TypeVar("T", covariant=True)


class Future(Generic[T]):
    """The result of an asynchronous call. Dropping it does not cancel the call."""

    __slots__ = ("_call", "_convert", "_process", "_result")

    def __init__(
        self, process: "Process", call: _core.Future, convert: Callable[[list[bytes]], T]
    ) -> None:
        self._process = process
        self._call = call
        self._convert = convert
        self._result: list[T] = []

    def done(self) -> bool:
        return self._call.wait(0)

    def result(self, timeout: float | None = None) -> T:
        """Waits, and raises if the call failed. A timeout or Ctrl-C leaves the call pending."""
        if not self._result:
            if timeout is not None and not self._call.wait(timeout):
                raise DeadlineExceededError(f"the call is pending after {timeout} s", "unknown")
            self._result.append(self._convert(self._call.get()))
        return self._result[0]

    wait = result

    def exception(self, timeout: float | None = None) -> Error | None:
        """Waits as `result` does, and returns the call's failure."""
        if not self._call.wait(timeout):
            raise DeadlineExceededError(f"the call is pending after {timeout} s", "unknown")
        try:
            self.result()
        except Error as error:
            return error
        return None

    def cancel(self) -> None:
        """Fails the call with CancelledError, unless it is done. Its receivers may still act."""
        self._call.cancel()

    def add_done_callback(self, callback: Callable[["Future[T]"], object]) -> None:
        """Calls `callback(future)` on the job's callback thread, or now if the call is done."""
        self._process.start_callbacks()
        self._call.on_done(functools.partial(callback, self))

    def _block(self) -> T:
        """Waits for a blocking call, and cancels the call if the wait is interrupted."""
        try:
            return self.result()
        except BaseException:
            self.cancel()
            raise


def nothing(replies: list[bytes]) -> None:
    """The result of a call that has none."""
