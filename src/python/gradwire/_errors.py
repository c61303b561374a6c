"""One exception for each code of gradwire/status.h."""

from typing import ClassVar, Literal

Outcome = Literal["not_applied", "partly_applied", "unknown"]


class Error(Exception):
    """A failed call. `outcome` says what it did at its receivers."""

    code: ClassVar[str] = "internal"

    def __init__(self, message: str, outcome: Outcome = "not_applied") -> None:
        super().__init__(message)
        self.outcome = outcome


class InvalidArgumentError(Error, ValueError):
    code = "invalid_argument"


class NotFoundError(Error, LookupError):
    code = "not_found"


class AlreadyExistsError(Error):
    code = "already_exists"


class FailedPreconditionError(Error):
    code = "failed_precondition"


class PermissionDeniedError(Error):
    code = "permission_denied"


class ResourceExhaustedError(Error):
    code = "resource_exhausted"


class DeadlineExceededError(Error, TimeoutError):
    code = "deadline_exceeded"


class CancelledError(Error):
    code = "cancelled"


class UnavailableError(Error):
    code = "unavailable"


class IoError(Error):
    code = "io_error"


class AbortedError(Error):
    """The job has failed. The message says where and why."""

    code = "aborted"


class DataLossError(Error):
    code = "data_loss"


class InternalError(Error):
    code = "internal"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_status(code: str, message: str, outcome: Outcome) -> Error:
    """The extension calls this to turn a failed Status into an exception."""
    return _BY_CODE.get(code, InternalError)(message, outcome)


def describe(error: BaseException) -> str:
    """Describes an exception briefly, in text that can be sent to a peer."""
    text = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return text.encode(errors="backslashreplace").decode()
