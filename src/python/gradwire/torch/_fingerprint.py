"""What an embedding has in a `state_dict`: enough to tell whether a table holds its rows."""

import zlib

import torch

from gradwire import SparseTable, Sync

KEY = "rows_fingerprint"
# No batch is likely to have this id, so its row shows how the table's unwritten rows start.
_UNUSED_ID = 0x5EED_0F0D_D1D5_C0DE
_UNKNOWN = [0] * 13


def take_fingerprint(table: SparseTable) -> torch.Tensor:
    """The bytes of two hashes, and then 1 if nobody else could be changing the rows.

    They are floats, so that an average of two models' states is the fingerprint of neither. Every
    type of float holds them exactly.
    """
    numbers = [*_hashes_of(table), _is_steady(table)] if table.job._process.running() else _UNKNOWN
    return torch.tensor(numbers, dtype=torch.float32)


def holds(table: SparseTable, fingerprint: object) -> bool:
    """Whether the rows match. A restored table passes if the fingerprint is absent or inexact."""
    *hashes, exact = fingerprint.tolist() if isinstance(fingerprint, torch.Tensor) else _UNKNOWN
    # The job has trained on since a rank that rejoins it first loaded the state.
    if table.job._rejoined or (any(hashes) and hashes == _hashes_of(table)):
        return True
    return table._is_just_restored() and not (exact and _is_steady(table))


def _hashes_of(table: SparseTable) -> list[int]:
    start = zlib.crc32(table.pull([_UNUSED_ID]).tobytes())
    return [*table._table.checksum().to_bytes(8), *start.to_bytes(4)]


def _is_steady(table: SparseTable) -> bool:
    return table.job.num_workers == 1 or isinstance(table.consistency, Sync)
