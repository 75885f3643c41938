"""Tables in JAX models: ``pull`` rows outside ``jit``, ``pool`` inside it, ``push`` the gradients."""

from longtail.errors import needing_extra

with needing_extra("jax", "longtail.jax"):
    from longtail.jax.pooling import BagPlaces, gather, pool
    from longtail.jax.transfer import Bags, Pulled, pull, push

__all__ = ["BagPlaces", "Bags", "Pulled", "gather", "pool", "pull", "push"]
