"""Turns what users pass into arrays that the extension can read, copying only where it must."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradwire._errors import InvalidArgumentError

Counts = NDArray[np.uint32]
Floats = NDArray[np.float32]
Keys = NDArray[np.uint64]
Shape = tuple[int, ...]


def is_tensor(value: object) -> bool:
    # A program that has a tensor has imported torch, so this need not import it.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _as_array(value: Any, what: str) -> NDArray[Any]:
    if isinstance(value, np.ndarray):
        return value
    if is_tensor(value):
        # NumPy has no bfloat16.
        value = (value.float() if value.is_floating_point() else value).numpy(force=True)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InvalidArgumentError(f"cannot read {what} as an array: {error}") from None


def _is_plain(array: NDArray[Any], dtype: type) -> bool:
    flags = array.flags
    return array.dtype == dtype and flags.c_contiguous and flags.aligned


def _exact_key(key: Any) -> int:
    try:
        number = operator.index(key)
    except TypeError:
        raise InvalidArgumentError(f"keys must be integers, not {key!r}") from None
    if not -(2**63) <= number < 2**64:
        raise InvalidArgumentError(f"the key {number} does not fit in 64 bits")
    return number % 2**64


def to_keys(keys: ArrayLike) -> Keys:
    """A negative key keeps its bits: -1 is 2**64 - 1, in any signed type."""
    array = _as_array(keys, "keys")
    if _is_plain(array, np.int64) or _is_plain(array, np.uint64):
        return array.view(np.uint64)
    if array.dtype.kind in "iu" or array.size == 0:
        return array.astype(np.uint64, order="C")
    if array.dtype.kind == "O" or (array.dtype.kind == "f" and isinstance(keys, list | tuple)):
        # NumPy would round a list that has both small keys and ones above 2**63.
        exact = [_exact_key(key) for key in np.array(keys, dtype=object).flat]
        return np.array(exact, np.uint64).reshape(array.shape)
    raise InvalidArgumentError(f"keys must be integers, not {array.dtype}")


def _check_shape(table: str, what: str, given: Shape, wanted: Shape, rows: bool) -> None:
    # Rows of one float may come without that axis.
    if given != wanted and not (rows and (*given, 1) == wanted):
        raise InvalidArgumentError(f"table {table!r} needs {what} of shape {wanted}, not {given}")


def to_floats(
    values: ArrayLike, table: str, what: str, shape: Shape, *, rows: bool, copy: bool = False
) -> Floats:
    array = _as_array(values, what)
    if array.dtype.kind not in "fiub":
        raise InvalidArgumentError(f"{what} must hold real numbers, not {array.dtype}")
    if array.size > 0 or 0 not in shape:
        _check_shape(table, what, array.shape, shape, rows)
    if _is_plain(array, np.float32) and not copy:
        return array
    return array.astype(np.float32, order="C")


def to_output(
    out: Any, table: str, shape: Shape, *, rows: bool
) -> tuple[Floats, Callable[[], Any]]:
    """The memory to pull into, and a function that returns the result once that is filled."""
    if out is None:
        fresh = np.empty(shape, np.float32)
        return fresh, lambda: fresh

    if is_tensor(out):
        torch = sys.modules["torch"]
        floating = out.is_floating_point()
        own = out.detach().numpy() if out.is_cpu and out.dtype == torch.float32 else None
    elif isinstance(out, np.ndarray) and out.flags.writeable:
        floating, own = out.dtype.kind == "f", out
    else:
        raise InvalidArgumentError("out must be a writable NumPy array or a tensor")
    if not floating:
        raise InvalidArgumentError(f"out must hold floats, not {out.dtype}")
    _check_shape(table, "an output", tuple(out.shape), shape, rows)
    if own is not None and _is_plain(own, np.float32):
        return own, lambda: out

    staged = np.empty(tuple(out.shape), np.float32)

    def deliver() -> Any:
        if is_tensor(out):
            out.detach().copy_(torch.from_numpy(staged))
        else:
            out[...] = staged
        return out

    return staged, deliver


def page_visitor(visit: Callable[[Keys, Floats], object]) -> Callable[[bytearray, bytearray], None]:
    """Takes a scan's pages, which are never empty, as the extension gives them."""

    def visit_page(keys: bytearray, values: bytearray) -> None:
        ids = np.frombuffer(keys, np.uint64)
        visit(ids, np.frombuffer(values, np.float32).reshape(len(ids), -1))

    return visit_page
