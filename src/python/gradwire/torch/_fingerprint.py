"""What an embedding has in a `state_dict`: enough to tell whether a table holds its rows."""

import zlib

import torch

from gradwire import SparseTable, Sync

KEY = "rows_fingerprint"
# No batch is likely to have this id, so its row shows how the table's unwritten rows start.
_UNUSED_ID = 0x5EED_0F_0DD_1D5_C0DE
_UNKNOWN = (0, 0, 0)


def take_fingerprint(table: SparseTable) -> torch.Tensor:
    """A hash of the rows, one of their initial values, and 1 if nobody else was changing them."""
    job = table.job
    if not job._process.running():
        return torch.tensor(_UNKNOWN)
    rows = table._table.checksum() >> 1
    start = zlib.crc32(table.pull([_UNUSED_ID]).tobytes())
    return torch.tensor([rows, start, job.num_workers == 1 or isinstance(table.consistency, Sync)])


def holds(table: SparseTable, fingerprint: object) -> bool:
    """One that is None or inexact is taken on trust, if the table has come from a checkpoint."""
    given = fingerprint.tolist() if isinstance(fingerprint, torch.Tensor) else list(_UNKNOWN)
    if given[:2] != list(_UNKNOWN[:2]) and given[:2] == take_fingerprint(table).tolist()[:2]:
        return True
    job = table.job
    if job._rejoined:
        return True  # The job has trained on since this rank first loaded it.
    restored = any(name == table.name and flag for name, _, _, flag in job._node.tables())
    alone = job.num_workers == 1 or isinstance(table.consistency, Sync)
    return restored and job._tracker.just_restored and not (given[2:] == [1] and alone)
