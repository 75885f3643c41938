"""State on disk: immutable, checksummed Arrow files, published by replacing one manifest."""

from longtail.checkpoint.state import State, load, load_table, save, save_table

__all__ = ["State", "load", "load_table", "save", "save_table"]
