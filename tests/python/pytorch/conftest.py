"""`tools/check torch` installs PyTorch and runs these."""

from collections import Counter

import pytest
import torch

from gradwire.torch._lookup import NativeLookup


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture
def pulls(monkeypatch):
    """Counts the pulls that look-ups begin, by job."""
    counts, merge, pull = Counter(), NativeLookup.__init__, NativeLookup.pull

    def counted_merge(lookup, layout, ids, *, pulls):
        counts[layout.tables[0].job] += pulls
        merge(lookup, layout, ids, pulls=pulls)

    def counted_pull(lookup):
        counts[lookup._layout.tables[0].job] += 1
        pull(lookup)

    monkeypatch.setattr(NativeLookup, "__init__", counted_merge)
    monkeypatch.setattr(NativeLookup, "pull", counted_pull)
    return counts
