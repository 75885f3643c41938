"""Tables as PyTorch modules, and the optimizer that steps them."""

from longtail.errors import needing_extra

with needing_extra("torch", "longtail.torch"):
    from longtail.torch.modules import Collection, Embedding, EmbeddingBag
    from longtail.torch.optimizer import Optimizer

__all__ = ["Collection", "Embedding", "EmbeddingBag", "Optimizer"]
