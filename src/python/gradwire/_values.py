"""The stored form of a `state_dict`: JSON, and the bytes of its arrays beside it.

Reading makes only the types that are listed here, so a file cannot run code.
docs/checkpoint-format.md describes the form.
"""

import collections
import json
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gradwire._arrays import is_tensor
from gradwire._errors import DataLossError, FailedPreconditionError, InvalidArgumentError

VERSION = 1

# A subclass is stored as the first of these that it derives from.
_MAPPINGS: dict[str, Any] = {
    "counter": collections.Counter,
    "ordered_dict": collections.OrderedDict,
    "dict": dict,
}
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "list": list, "set": set, "frozenset": frozenset}
_PLAIN = (str, int, float, bool, type(None))
_NUMPY = (np.ndarray, np.generic)
_ARRAY_KINDS = "biufcSUmM"


def encode(name: str, value: object) -> dict[str, bytes]:
    """The part `name`, with the JSON, and the parts `name/0`, `name/1` and so on that it uses."""
    parts: dict[str, bytes] = {}

    def keep(data: bytes) -> int:
        parts[f"{name}/{len(parts)}"] = data
        return len(parts) - 1

    tree = _describe(value, keep, ())
    return parts | {name: json.dumps({"version": VERSION, "value": tree}).encode()}


def decode(name: str, parts: Mapping[str, bytes]) -> Any:
    try:
        stored = json.loads(parts[name])
        if stored["version"] != VERSION:
            raise FailedPreconditionError(
                f"the saved state {name!r} has format version {stored['version']} and this"
                f" Gradwire reads {VERSION}; use a newer Gradwire"
            )
        # A part with no bytes is not stored.
        return _build(stored["value"], lambda index: parts.get(f"{name}/{index}", b""))
    except (ValueError, TypeError, LookupError, RuntimeError, OverflowError) as error:
        raise DataLossError(f"the saved state {name!r} is damaged: {error}") from None


def _describe(value: Any, keep: Callable[[bytes], int], path: tuple[object, ...]) -> object:
    if type(value) in _PLAIN:  # NumPy's float64 derives from float, and is to keep its type.
        return value
    if isinstance(value, _NUMPY) and value.dtype.kind in _ARRAY_KINDS:
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return [kind, value.dtype.str, value.shape, keep(value.tobytes())]
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, (bytes, bytearray)):
        return ["bytes", keep(bytes(value))]
    if is_tensor(value):
        torch = sys.modules["torch"]
        flat = value.detach().to_dense().cpu().contiguous().view(-1)
        data = flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""
        kind = "sparse_tensor" if value.is_sparse else "tensor"
        return [kind, str(value.dtype).removeprefix("torch."), list(value.shape), keep(data)]
    for kind, mapping in _MAPPINGS.items():
        if isinstance(value, mapping):
            pairs = [
                [_describe(key, keep, path), _describe(item, keep, (*path, key))]
                for key, item in value.items()
            ]
            return [kind, pairs]
    for kind, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            return [kind, [_describe(item, keep, path) for item in value]]
    if isinstance(value, collections.deque):
        return ["deque", [_describe(item, keep, path) for item in value], value.maxlen]
    place = "".join(f"[{key!r}]" for key in path[1:])
    raise InvalidArgumentError(
        f"its state{place} holds a {type(value).__name__}, which only code could restore; keep it"
        " to numbers, text, bytes, arrays, tensors, and lists, tuples, sets and dicts of those"
    )


def _build(tree: Any, read: Callable[[int], bytes]) -> Any:
    match tree:
        case None | bool() | int() | float() | str():
            return tree
        case ["bytes", int(index)]:
            return read(index)
        case ["array" | "scalar" as kind, str(dtype), list(shape), int(index)]:
            array = _build_array(dtype, read(index)).reshape(shape)
            return array if kind == "array" else array[()]
        case ["tensor" | "sparse_tensor" as kind, str(dtype), list(shape), int(index)]:
            tensor = _build_tensor(dtype, read(index)).view(shape)
            return tensor if kind == "tensor" else tensor.to_sparse()
        case ["deque", list(items), most]:
            return collections.deque((_build(item, read) for item in items), most)
        case [str(kind), list(pairs)] if kind in _MAPPINGS:
            return _MAPPINGS[kind]({_build(key, read): _build(item, read) for key, item in pairs})
        case [str(kind), list(items)] if kind in _COLLECTIONS:
            return _COLLECTIONS[kind](_build(item, read) for item in items)
    raise ValueError("it has a value of an unknown kind")


def _build_array(name: str, data: bytes) -> Any:
    # NumPy would parse any other text as the description of a record.
    if name[1:2] not in _ARRAY_KINDS or not name[1:].replace("[", "").replace("]", "").isalnum():
        raise ValueError(f"no array has the type {name!r}")
    return np.frombuffer(data, np.dtype(name)).copy()


def _build_tensor(name: str, data: bytes) -> Any:
    import torch

    # getattr would import a submodule of that name.
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"no tensor has the type {name!r}")
    return torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
