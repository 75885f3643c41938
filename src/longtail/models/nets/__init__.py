"""The deep models. Each is a function from ``Inputs`` and a ``Net`` to a score for each row."""

from longtail.errors import needing_extra

with needing_extra("jax", "Every model but lr"):
    import optax  # noqa: F401

    from longtail.models.nets.inputs import History, Inputs
    from longtail.models.nets.net import Net

__all__ = ["History", "Inputs", "Net"]
