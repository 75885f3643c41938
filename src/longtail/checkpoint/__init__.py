"""State on disk: immutable, checksummed Arrow files, published by replacing one manifest."""

from longtail.checkpoint.state import EXPORTED, State, catch_up, export, load, save

__all__ = ["EXPORTED", "State", "catch_up", "export", "load", "save"]
