"""How a case's values go to each backend and come back, and how each differentiates."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.autograd import forward_ad

from conformance.cases import Listed, Plain, batch_of, dtype_name, is_batch
from longtail.ops import TensorList


class ReportedInResult(ValueError):
    """Under jax.jit, where an op cannot raise, its result showed the failure."""


class Numpy:
    name = "numpy"
    is_traced = is_gpu = False

    def exclusion(self, case):
        """Why this backend cannot represent the case, if it cannot."""
        if case.op.startswith("Kv"):
            return "a table's op"
        if self.name != "numpy" and "string" in case.dtypes():
            return "strings are NumPy's alone"
        if case.op == "AddN" and not self.holds_arrays(case) and case.attrs["jit_compile"] != self.is_traced:
            return "lists add by other rules under XLA"
        return None

    def holds_arrays(self, case):
        return not any(map(_is_lists, case.inputs.values()))

    def context(self, case):
        return contextlib.nullcontext()

    def array(self, value):
        return value.copy()

    def to_numpy(self, value):
        assert isinstance(value, np.ndarray | np.generic)
        return np.array(value)

    def dtype(self, name):
        return {"variant": TensorList, "string": str}.get(name, name)

    def new_list(self, name):
        """The arguments that make a list this backend's before it has an element."""
        return {"element_dtype": self.dtype(name)}

    def put(self, value):
        if isinstance(value, Listed):
            elements = list(map(self.put, value.elements))
            return TensorList(elements, value.shape, max_num_elements=value.cap, **self.new_list(value.dtype))
        if is_batch(value):
            return batch_of(map(self.put, value.flat), value.shape)
        return None if value is None else self.array(value)

    def get(self, value):
        return _listed(value, self.to_numpy)

    def call(self, function, inputs):
        """``function(**inputs)`` on this backend: NumPy values in, and a dict of them out."""
        results = function(**{name: self.put(value) for name, value in inputs.items()})
        return {name: self.get(value) for name, value in results.items()}

    def gradients(self, function, inputs, names, dy):
        """Those of ``sum(function(**inputs) * dy)``, or None without autodiff."""
        return None


def _listed(value, leaf):
    if isinstance(value, TensorList):
        elements = [_listed(each, leaf) for each in value.elements()]
        return Listed(dtype_name(value.element_dtype), value.element_shape, elements, value.max_num_elements)
    if isinstance(value, Plain):
        return value.value
    if is_batch(value):
        return batch_of((_listed(each, leaf) for each in value.flat), value.shape)
    return value if value is None else np.array(value) if isinstance(value, bool | int) else leaf(value)


class OnTable(Numpy):
    name = "table"

    def exclusion(self, case):
        if not (case.op.startswith("Kv") or case.op.endswith("lookup_sparse")):
            return "not a table's op"
        if "params" in case.inputs:
            ids, params = case.inputs["ids"], case.inputs["params"]
            if params.dtype != np.float32:
                return "tables hold float32"
            if (ids >= len(params)).any() or case.attrs.get("default_id", 0) >= len(params):
                return "a table has every id"
            if (ids < 0).any() and not case.op.startswith("safe"):
                return "a table has every id"
        return None


class Torch(Numpy):
    name, device = "torch", "cpu"

    def array(self, value):
        if value.dtype.name == "bfloat16":
            return torch.from_numpy(value.astype(np.float32)).to(self.device, torch.bfloat16)
        return torch.from_numpy(value.copy()).to(self.device)

    def to_numpy(self, value):
        assert value.device.type == self.device
        if value.dtype == torch.bfloat16:
            return value.float().numpy(force=True).astype("bfloat16")
        return value.numpy(force=True).copy()

    def dtype(self, name):
        return TensorList if name == "variant" else getattr(torch, name)

    def new_list(self, name):
        return super().new_list(name) | ({} if name == "variant" else {"device": self.device})

    def gradients(self, function, inputs, names, dy):
        values = {name: self.put(value) for name, value in inputs.items()}
        leaves = [values[name].requires_grad_() for name in names]
        grads = torch.autograd.grad(function(**values), leaves, self.array(dy), materialize_grads=True)
        return list(map(self.to_numpy, grads))


class TorchPortable(Torch):
    """The kernels for GPUs and for torch.compile, which forward-mode autodiff also selects on a CPU."""

    name = "torch-portable"

    def context(self, case):
        return forward_ad.dual_level()


class TorchCuda(Torch):
    name, device, is_gpu = "torch-cuda", "cuda", True


class Jax(Numpy):
    name, is_gpu = "jax", jax.default_backend() != "cpu"

    def context(self, case):
        """JAX's default of 32 bits, unless values other than indices need 64."""
        values = [value for name, value in case.inputs.items() if not name.startswith(_INDICES)]
        wide = type(case)("", "", dict(enumerate(values)), {}, None).dtypes() & {
            "int64",
            "uint64",
            "float64",
            "complex128",
        }
        return jax.enable_x64(bool(wide))

    def array(self, value):
        return jnp.array(value.astype(jax.dtypes.canonicalize_dtype(value.dtype)))

    def to_numpy(self, value):
        assert isinstance(value, jax.Array)
        return np.array(value)

    def dtype(self, name):
        return TensorList if name == "variant" else getattr(jnp, name)

    def compiled(self, function):
        return function

    def gradients(self, function, inputs, names, dy):
        def pull_back(arrays, dy):
            def of_leaves(*leaves):
                return function(**_assembled(self, inputs, arrays) | dict(zip(names, leaves, strict=True)))

            return jax.vjp(of_leaves, *(arrays[name] for name in names))[1](dy)

        return list(map(np.array, self.compiled(pull_back)(_arrays_of(self, inputs), self.array(dy))))


_INDICES = ("indices", "ids", "dense_shape", "nrows", "value_rowids", "reverse_index_map")


def _arrays_of(backend, inputs):
    return {name: backend.array(value) for name, value in inputs.items() if not _is_lists(value)}


def _is_lists(value):
    return isinstance(value, Listed) or is_batch(value)


def _assembled(backend, inputs, arrays):
    return {name: backend.put(value) for name, value in inputs.items() if _is_lists(value)} | arrays


class JaxJit(Jax):
    """Every array is traced. Lists are made inside the trace, or for XLA's own AddN passed in as pytrees."""

    name, is_traced = "jax-jit", True

    def compiled(self, function):
        return jax.jit(function)

    def call(self, function, inputs):
        layout = {}

        def traced(arrays):
            leaves = []
            for name, value in function(**_assembled(self, inputs, arrays)).items():
                layout[name] = _listed(value, lambda leaf: leaves.append(leaf) or _Leaf(len(leaves) - 1))
            return leaves

        leaves = jax.jit(traced)(_arrays_of(self, inputs))
        return {name: _filled(value, leaves) for name, value in layout.items()}


class _Leaf(int):
    pass


def _filled(value, leaves):
    if isinstance(value, Listed):
        return Listed(value.dtype, value.shape, [_filled(each, leaves) for each in value.elements], value.cap)
    if is_batch(value):
        return batch_of((_filled(each, leaves) for each in value.flat), value.shape)
    return np.array(leaves[value]) if isinstance(value, _Leaf) else value


BACKENDS = [Numpy(), OnTable(), Torch(), TorchPortable(), Jax(), JaxJit()]
if torch.cuda.is_available():
    BACKENDS.append(TorchCuda())
