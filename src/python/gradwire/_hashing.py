from collections.abc import Iterator, KeysView, ValuesView
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradwire import _core
from gradwire._errors import InvalidArgumentError


def hash_ids(values: Any) -> NDArray[np.int64]:
    """Turns strings or bytes into 64-bit ids, in an array of the same shape.

    An id is XXH3's 64 bits of the bytes, or of a string's UTF-8, so it is the same in every
    process and release.
    """
    lazy = isinstance(values, Iterator | KeysView | ValuesView)
    given = np.array(list(values) if lazy else values, object)
    ids, flat = np.empty(given.shape, np.int64), given.reshape(-1).tolist()
    refused = _core.hash_ids(flat, ids.reshape(-1).view(np.uint64))
    if refused is not None:
        raise InvalidArgumentError(
            f"hash_ids cannot take {flat[refused]!r:.60}. It takes bytes, or strings that UTF-8 can"
            " hold, in lists of equal length. An integer is an id already, and a missing value"
            " needs a string such as ''"
        )
    return ids
