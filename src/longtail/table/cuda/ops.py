"""The lookup ops on a table on a GPU."""

from typing import Any

import torch

from longtail.ops.backends.cuda.lookup import look_up_grads, with_default
from longtail.ops.backends.torch import kernels
from longtail.ops.lookup import Lookup
from longtail.table.table import Table


def look_up(table: Table, indices: Any, ids: Any, weights: Any, how: Lookup, grad: Any = None) -> Any:
    """The rows are read first, and then looked up like an array's. The result is of the ids' kind."""
    with table.store.arrays(ids) as arrays:
        indices, keys, weights, grad = map(arrays.own, (indices, ids, weights, grad))
        if grad is not None:
            grads = look_up_grads(table.lookup, None, indices, keys, weights, how, grad)
            return grads and [None if each is None else arrays.result(each) for each in grads]
        places = torch.arange(len(keys), device=keys.device)
        if how.default_id is not None:
            keys, how = with_default(keys, how)
        result = kernels.look_up(table.lookup(keys), indices, places, weights, how)
        return None if result is None else arrays.result(result)
