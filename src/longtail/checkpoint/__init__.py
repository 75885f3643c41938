"""State on disk: immutable, checksummed Arrow files, published by replacing one manifest."""

from longtail.checkpoint.state import State, catch_up, export, is_export, kind_of, load, save

__all__ = ["State", "catch_up", "export", "is_export", "kind_of", "load", "save"]
