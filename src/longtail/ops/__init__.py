"""TensorFlow's and DeepRec's sparse and list ops, for NumPy, JAX and PyTorch arrays and for tables.

The type of the arguments picks the kernel, and results are of the same library and device. Bad
arguments raise ``ValueError`` or ``TypeError`` before anything is written.
"""

from longtail.ops.apply import kv_sparse_apply_ftrl, sparse_apply_adagrad, sparse_apply_ftrl
from longtail.ops.fill import (
    ragged_fill_empty_rows,
    ragged_fill_empty_rows_grad,
    sparse_fill_empty_rows,
    sparse_fill_empty_rows_grad,
)
from longtail.ops.lists.combining import concat_lists, push_back_batch
from longtail.ops.lists.tensor_list import TensorList
from longtail.ops.lookup import (
    embedding_lookup_sparse,
    embedding_lookup_sparse_grad,
    safe_embedding_lookup_sparse,
    safe_embedding_lookup_sparse_grad,
)
from longtail.ops.sums import add_n, l2_loss

__all__ = [
    "TensorList",
    "add_n",
    "concat_lists",
    "embedding_lookup_sparse",
    "embedding_lookup_sparse_grad",
    "kv_sparse_apply_ftrl",
    "l2_loss",
    "push_back_batch",
    "ragged_fill_empty_rows",
    "ragged_fill_empty_rows_grad",
    "safe_embedding_lookup_sparse",
    "safe_embedding_lookup_sparse_grad",
    "sparse_apply_adagrad",
    "sparse_apply_ftrl",
    "sparse_fill_empty_rows",
    "sparse_fill_empty_rows_grad",
]
