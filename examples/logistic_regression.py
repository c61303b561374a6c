"""Trains logistic regression over 64-bit feature ids, with NumPy alone, on made-up clicks.

Run it by itself, or as `gradwire run --workers 2 --servers 2 -- python logistic_regression.py`.
"""

import numpy as np
from numpy.typing import NDArray

import gradwire as gw

world = np.random.default_rng(0)
FEATURES = world.integers(2**64, size=1000, dtype=np.uint64)
EFFECTS = world.normal(size=len(FEATURES))


def batch(random: np.random.Generator, rows: int) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """Eight feature ids a row, and whether the row was a click."""
    chosen = random.integers(len(FEATURES), size=(rows, 8))
    return FEATURES[chosen], EFFECTS[chosen].sum(axis=1) > 0


with gw.connect() as job:
    weights = job.sparse_table("weights", dim=1, optimizer=gw.Adagrad(lr=0.5), consistency="sync")
    random = np.random.default_rng(1 + job.rank)

    for _ in range(200):
        ids, clicks = batch(random, 256)
        scores = weights.pull(ids).sum(axis=(1, 2))
        errors = (1 / (1 + np.exp(-scores)) - clicks) / len(clicks)
        weights.push_async(ids, np.broadcast_to(errors[:, None], ids.shape))
        job.step()

    if job.rank == 0:
        ids, clicks = batch(random, 10_000)
        print(f"accuracy {np.mean((weights.pull(ids).sum(axis=(1, 2)) > 0) == clicks):.3f}")
