"""How kernels are compiled and cached."""

import contextlib
import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from longtail.kernels.forking import hold_across_forks

Function = TypeVar("Function", bound=Callable[..., Any])

# No fast-math, so results do not depend on the CPU's vector width. No reference counting, so a
# kernel cannot allocate: callers hand it NumPy's memory, and it cannot fail half way.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
INLINE_OPTIONS = {**_OPTIONS, "forceinline": True}

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load all that compiling needs, SciPy too: a third of a second for nothing.
        with contextlib.suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # A full disk need not stop a lookup.
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile ``function`` on its first call, to run without the GIL, and keep the result on disk."""
    # Numba misses edits to a callee in another file, but names its cache files after this.
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # Raised where no cache folder is writable.
        compiled._cache = _Cache(function)
    return compiled


def inline(function: Function) -> Function:
    """Let kernels call ``function``, at no cost. It stays a plain function for Python."""
    return register_jitable(**INLINE_OPTIONS)(function)


@inline
def or_zero(switch: int | None) -> int:
    """None stands for a feature that is off. Numba compiles no branch that tests an argument for that."""
    if switch is None:
        return 0
    return switch


def on_first_compile(callback: Callable[[], None]) -> None:
    """Call ``callback`` once, when a kernel is not in the cache and has to be compiled."""
    once = functools.cache(callback)

    class Listener(event.Listener):
        def on_start(self, started: Any) -> None:
            once()

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Listener())


hold_across_forks(global_compiler_lock)
