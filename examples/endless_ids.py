"""Trains on a stream that never stops bringing new ids, in a table of a fixed size.

A thousand regular users come back all the time. Everyone else is seen once.
"""

import datetime

import numpy as np

import gradwire as gw

REGULARS = np.arange(1000)

with gw.connect() as job:
    users = job.sparse_table(
        "users",
        dim=64,
        optimizer=gw.RowwiseAdagrad(lr=0.3),
        storage="float16",
        max_bytes=8 * 2**20,
        evict_by="frequency",
        evict_idle_time=datetime.timedelta(days=30),
    )
    random = np.random.default_rng(job.rank)

    for _ in range(500):
        ids = np.concatenate([random.choice(REGULARS, 200), random.integers(2**62, size=800)])
        users.push(ids, users.pull(ids) - 1)  # Every value learns to be 1.
        job.step()

    if job.rank == 0:
        size = sum(server.bytes for server in users.usage())
        print(
            f"{size / 2**20:.1f} MiB; the regulars' least value: {users.pull(REGULARS).min():.2f}"
        )
