"""PyTorch modules whose weights live on a job's servers. See docs/pytorch.md."""

from gradwire.torch import _clipping, _joining, _meta_weights, _plain_optimizers, _scaling
from gradwire.torch._collection import EmbeddingBagCollection, EmbeddingCollection
from gradwire.torch._embedding import Embedding, EmbeddingBag
from gradwire.torch._load import load
from gradwire.torch._optimizer import Optimizer
from gradwire.torch._prefetch import prefetch
from gradwire.torch._restore import restore
from gradwire.torch._shard import shard

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "Optimizer",
    "load",
    "prefetch",
    "restore",
    "shard",
]

_plain_optimizers.install()
_clipping.install()
_scaling.install()
_joining.install()
_meta_weights.install()
