"""The growing embedding table."""

from longtail.table.table import Table

__all__ = ["Table"]
