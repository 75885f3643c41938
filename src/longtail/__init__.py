"""Growing embedding tables, fused sparse optimizers and click models."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `longtail --help` does not wait for Numba.
_EXPORTS = {
    "errors": ["CheckpointError", "ClusterError", "DataError", "LongtailError", "OutOfGpuMemory"],
    "initializers": ["Constant", "Normal", "TruncatedNormal", "Uniform", "Zeros"],
    "optimizers": ["Adagrad", "AdagradDecay", "Adam", "AdamW", "Ftrl", "GroupFtrl", "RowwiseAdagrad", "Sgd"],
    "policies": ["BloomFilter", "CountFilter", "Expiry", "LfuCap", "LruCap", "SmallWeight"],
    "checkpoint.deeprec": ["import_deeprec"],
    "kernels.threads": ["get_num_threads", "set_num_threads"],
    "table": ["Table"],
    "data.keys": ["hash_ids"],
    "estimators": ["Classifier", "Regressor", "load"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULE_OF)

if TYPE_CHECKING:
    from longtail import distributed as distributed
    from longtail import jax as jax
    from longtail import ops as ops
    from longtail import torch as torch
    from longtail.checkpoint.deeprec import import_deeprec as import_deeprec
    from longtail.data.keys import hash_ids as hash_ids
    from longtail.errors import *  # noqa: F403
    from longtail.estimators import *  # noqa: F403
    from longtail.initializers import *  # noqa: F403
    from longtail.kernels.threads import get_num_threads as get_num_threads
    from longtail.kernels.threads import set_num_threads as set_num_threads
    from longtail.optimizers import *  # noqa: F403
    from longtail.policies import *  # noqa: F403
    from longtail.table import Table as Table


def __getattr__(name: str) -> Any:
    if name in ("ops", "jax", "torch", "distributed"):
        return importlib.import_module(f"longtail.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'longtail' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"longtail.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "ops", "__version__"]
