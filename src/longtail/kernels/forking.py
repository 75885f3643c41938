"""Locks that a forked child can use."""

import os
from typing import Any


def hold_across_forks(lock: Any) -> None:
    """Make ``fork`` wait for the lock. Else a child could inherit it held, and work that is half done."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
