"""What the tests of checkpoints and readers look at."""

import json
from pathlib import Path

import numpy as np


def rows_of(table):
    """The bytes of every row of a sparse table, by key."""
    rows = {}

    def visit(keys, values):
        assert rows.keys().isdisjoint(keys.tolist())
        rows.update(zip(keys.tolist(), map(np.ndarray.tobytes, values), strict=True))

    table.scan(visit)
    return rows


def is_incremental(checkpoint):
    return bool(json.loads(Path(checkpoint, "manifest.json").read_text()).get("bases"))


def bytes_in(checkpoint):
    return sum(path.stat().st_size for path in Path(checkpoint).iterdir())


def damage(checkpoint):
    """Changes the last byte of the largest data file, and returns that file's name."""
    path = max(Path(checkpoint).glob("partition-*"), key=lambda each: each.stat().st_size)
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    return path.name
