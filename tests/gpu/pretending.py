"""PyTorch as if it had a GPU: tensors on "cuda" are in main memory, but mix with no others."""

import contextlib
import threading

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_ANSWERS = {
    torch.Tensor.device.__get__: CUDA,
    torch.Tensor.is_cuda.__get__: True,
    torch.Tensor.is_cpu.__get__: False,
}
_MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "backward", "grad"}
_SYNCING = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "_unique2", "unique_consecutive"}


class _Watch(threading.local):
    syncs = 0  # How often the host would have waited for the device.
    allocations_left = None


watch = _Watch()


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.is_sparse or getattr(tensor.untyped_storage(), "is_on_gpu", False)


def placed(result, on_gpu=True):
    with torch._C.DisableTorchFunction():
        for each in _tensors(result):
            if not each.is_sparse:  # Those have no storage, and only the benchmark's peer makes any.
                each.untyped_storage().is_on_gpu = on_gpu
    return result


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor)]


def _allocate():
    if watch.allocations_left is not None:
        watch.allocations_left -= 1
        if watch.allocations_left < 0:
            raise torch.OutOfMemoryError(
                "CUDA out of memory. Tried to allocate 2.00 MiB. GPU 0 has none. More."
            )


def _moved(tensor, *args, copy=False, non_blocking=False, **kwargs):
    device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], torch.Tensor):
        device = CUDA if is_on_gpu(args[0]) else device
    if device is None or (device.type == "cuda") == is_on_gpu(tensor):
        return tensor.to(dtype or tensor.dtype, copy=copy)
    watch.syncs += not (non_blocking and device.type == "cuda")
    if device.type == "cuda":
        _allocate()
    return _Move.apply(tensor, device.type == "cuda").to(dtype or tensor.dtype)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, to_gpu):
        context.to_gpu = to_gpu
        return placed(tensor.clone(), to_gpu)

    @staticmethod
    def backward(context, grad):
        return placed(grad.clone(), not context.to_gpu), None


class _Calls(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return _ANSWERS[func] if func in _ANSWERS and is_on_gpu(args[0]) else func(*args)
        if name in ("to", "cpu", "cuda"):
            return _moved(*args, **kwargs) if name == "to" else _moved(args[0], name)
        if name in ("numpy", "__array__", "tolist") and is_on_gpu(args[0]):
            if name != "tolist" and not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy.")
            watch.syncs += 1
            return func(placed(args[0].detach().clone(), False), **kwargs)
        given = [each for each in _tensors(args, kwargs) if is_on_gpu(each) or each.ndim]
        if name in ("__getitem__", "__setitem__") and is_on_gpu(args[0]):  # Indices may be the host's.
            given = _tensors(args[0], *(each for each in _tensors(args[2:]) if each.ndim))
        if name not in _MAY_MIX and len(set(map(is_on_gpu, given))) > 1:
            raise RuntimeError(f"{name}: Expected all tensors to be on the same device.")
        if name == "_parse_to" or (device := kwargs.get("device")) is None:
            return func(*args, **kwargs)
        if on_gpu := torch.device(device).type == "cuda":
            _allocate()
        return placed(func(*args, **kwargs | {"device": "cpu"}), on_gpu)


class _Ops(TorchDispatchMode):
    """This also sees what autograd runs."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, given = func.overloadpacket.__name__, _tensors(args, kwargs)
        if name == "copy_" or not any(map(is_on_gpu, given)):
            return func(*args, **kwargs or {})
        if name == "add_" and not all(is_on_gpu(each) for each in given if each.ndim):  # As gradients add up.
            raise RuntimeError("add_: Expected all tensors to be on the same device.")
        is_masked = name == "index" and any(each.dtype is torch.bool for each in given[1:])
        watch.syncs += name in _SYNCING or is_masked
        if any(each.alias_info is None and str(each.type) == "Tensor" for each in func._schema.returns):
            _allocate()
        return placed(func(*args, **kwargs or {}))


@contextlib.contextmanager
def pretending():
    """In this thread."""
    with contextlib.ExitStack() as stack:
        for mode, active in (
            (_Calls, _get_current_function_mode_stack),
            (_Ops, _get_current_dispatch_mode_stack),
        ):
            if not any(isinstance(each, mode) for each in active()):
                stack.enter_context(mode())
        yield
