"""PyTorch modules whose weights live on a job's servers. See docs/pytorch.md."""

from gradwire.torch._embedding import Embedding, EmbeddingBag
from gradwire.torch._optimizer import Optimizer

__all__ = ["Embedding", "EmbeddingBag", "Optimizer"]
