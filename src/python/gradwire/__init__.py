"""Sharded tables and messaging for parameter-server training.

import gradwire as gw

with gw.connect() as job:
    users = job.sparse_table("users", dim=16, optimizer=gw.Adagrad(lr=0.05))
    rows = users.pull(keys)
    users.push(keys, gradients)
"""

from gradwire._cluster import LocalCluster, connect, local
from gradwire._core import version as __version__
from gradwire._errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    IoError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
)
from gradwire._future import Future
from gradwire._hashing import hash_ids
from gradwire._job import Job, Restored, WarmStarted
from gradwire._messages import ActorId, Event, Request
from gradwire._node import Node
from gradwire._options import (
    SGD,
    Adagrad,
    Adam,
    AdamW,
    Assign,
    Async,
    BoundedStaleness,
    Consistency,
    Constant,
    CustomOptimizer,
    Ftrl,
    Initializer,
    Normal,
    Optimizer,
    RowwiseAdagrad,
    Sum,
    Sync,
    Uniform,
    Zeros,
)
from gradwire._reader import Reader, ReaderTable, attach, open_checkpoint
from gradwire._tables import DenseTable, SparseTable, Table, TableUsage

__all__ = [
    "SGD",
    "AbortedError",
    "ActorId",
    "Adagrad",
    "Adam",
    "AdamW",
    "AlreadyExistsError",
    "Assign",
    "Async",
    "BoundedStaleness",
    "CancelledError",
    "Consistency",
    "Constant",
    "CustomOptimizer",
    "DataLossError",
    "DeadlineExceededError",
    "DenseTable",
    "Error",
    "Event",
    "FailedPreconditionError",
    "Ftrl",
    "Future",
    "Initializer",
    "InternalError",
    "InvalidArgumentError",
    "IoError",
    "Job",
    "LocalCluster",
    "Node",
    "Normal",
    "NotFoundError",
    "Optimizer",
    "PermissionDeniedError",
    "Reader",
    "ReaderTable",
    "Request",
    "ResourceExhaustedError",
    "Restored",
    "RowwiseAdagrad",
    "SparseTable",
    "Sum",
    "Sync",
    "Table",
    "TableUsage",
    "UnavailableError",
    "Uniform",
    "WarmStarted",
    "Zeros",
    "__version__",
    "attach",
    "connect",
    "hash_ids",
    "local",
    "open_checkpoint",
]
