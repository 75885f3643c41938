"""State on disk: immutable, checksummed Arrow files, published by replacing one manifest."""

from longtail.checkpoint.state import EXPORTED, State, export, load, refresh, save

__all__ = ["EXPORTED", "State", "export", "load", "refresh", "save"]
