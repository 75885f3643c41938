"""The parameter that stands for a table among a model's others.

Autograd reaches the table through it. Its ``grad`` stands for the table's gradients, so that PyTorch's own
``zero_grad``, ``clip_grad_norm_`` and ``GradScaler`` need no twins here.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.optim.optimizer import register_optimizer_step_post_hook

from longtail.errors import LongtailError
from longtail.table import Table
from longtail.table.pending import Pending

_links: "weakref.WeakValueDictionary[int, Link]" = weakref.WeakValueDictionary()
_registry = threading.Lock()


class Waiting(Pending):
    """A table's gradients between ``backward`` and ``step``."""

    exchange: Callable[[], None] | None = None  # Its optimizer's, which joins the gradients of all ranks.

    def clear(self) -> None:
        super().clear()
        self.is_exchanged = self.is_unscaled = False
        self.is_due = False  # A dense optimizer that lists the link has stepped, and the table has not.
        _zeroed.discard(self)


# Gradients that a dense optimizer zeroed after its step. They still serve a step before the next backward.
_zeroed: "weakref.WeakSet[Waiting]" = weakref.WeakSet()


class _Staged(list):
    """The gradients of one backward pass, which keeps this alive by calling it at its end."""

    def __call__(self) -> None:
        self.clear()


def as_tensor(array: Any) -> torch.Tensor:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def is_parallel(group: Any = None) -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1


class Link(torch.nn.Parameter):
    """One number, which stays 0. A table has one link, however many modules use it."""

    waiting: Waiting
    staged: "weakref.WeakValueDictionary[int, _Staged]"
    moves_table = True

    def bring_table(self, device: torch.device) -> None:
        """An export, or a table that spills or is sharded, stays where it is and feeds any device."""
        table = self.waiting.table
        stays = table.is_read_only or table.budget or table.store.parts
        if self.moves_table and device.type in ("cpu", "cuda") and not stays:
            try:
                table.to(device)
            except LongtailError as error:
                error.add_note(
                    "To feed the model from a table on the CPU, make its module with move_table=False."
                )
                raise

    def drop_own_grad(self) -> None:
        """Autograd keeps a 0 beneath ``grad``, which would stay on the old device."""
        torch._C.TensorBase.grad.__set__(self, None)  # type: ignore[union-attr]

    def stage(self, *gradient: Any) -> None:
        """Hold a gradient until autograd accumulates the link's, which ``torch.autograd.grad`` never does."""
        staged = self.staged.setdefault(torch._C._current_graph_task_id(), _Staged())
        staged.append(gradient)
        torch.autograd.Variable._execution_engine.queue_callback(staged)

    @torch.compiler.disable
    def commit(self) -> None:
        waiting, is_due = self.waiting, self.waiting.is_due
        for stale in list(_zeroed):
            stale.clear()
        if is_due and not waiting.exchange:
            waiting.clear()
            raise RuntimeError(
                "An optimizer took a step, but only longtail.torch.Optimizer(model) can train a table. "
                "Step one beside it, or freeze the table's modules with requires_grad_(False)."
            )
        staged = self.staged.get(torch._C._current_graph_task_id(), _Staged())
        with waiting.table.locks.changes:
            for gradient in staged:
                waiting.add(*gradient)
            waiting.is_due = waiting.is_exchanged = waiting.is_unscaled = False
        staged.clear()

    @property
    @torch.compiler.disable
    def grad(self) -> torch.Tensor | None:
        waiting = self.waiting  # Where there are ranks, another may have a gradient for it.
        if (waiting and waiting not in _zeroed) or (
            waiting.exchange and self.requires_grad and is_parallel()
        ):
            with unset_fake_temporarily():  # The compiler looks at every parameter's grad.
                gradient = torch.zeros(1, dtype=self.dtype, device=self.device).as_subclass(_Gradient)
            gradient.link = self
            return gradient
        return None

    @grad.setter
    @torch.compiler.disable
    def grad(self, value: torch.Tensor | None) -> None:
        if value is None and self.waiting.is_due:
            _zeroed.add(self.waiting)
        elif value is None:
            self.waiting.clear()
        elif getattr(value, "link", None) is not self:
            raise TypeError("A table's grad cannot be replaced. Change it in place, as in grad.mul_(0.5).")

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _copied, (self.waiting.table, self.data, self.requires_grad, self.moves_table)

    __deepcopy__ = None  # type: ignore[assignment]  # So that `deepcopy` goes by `__reduce_ex__`.


def link_of(table: Table) -> Link:
    with _registry:
        link = _links.get(id(table))
        if link is None:
            with torch.inference_mode(False):
                place = table.store.gpu.place if table.store.gpu else "cpu"
                link = _links[id(table)] = Link(torch.zeros(1, device=place))
            link.waiting, link.staged = Waiting(table), weakref.WeakValueDictionary()
            link.register_post_accumulate_grad_hook(Link.commit)
        return link


def link_at(handle: torch.Tensor) -> Link:
    """The link of the table whose ``id`` a tensor holds. A compiled graph can pass nothing else."""
    return _links[int(handle)]


def _copied(table: Table, data: torch.Tensor, requires_grad: bool, moves_table: bool) -> Link:
    link = link_of(table)
    link.data, link.requires_grad, link.moves_table = data, requires_grad, moves_table
    if data.is_cuda:  # A pickled table opens on the CPU.
        link.bring_table(data.device)
    return link


def _note_step(optimizer: torch.optim.Optimizer, *arguments: Any) -> None:
    for group in optimizer.param_groups:
        for each in group["params"]:
            if isinstance(each, Link) and each.waiting:
                each.waiting.is_due = True


register_optimizer_step_post_hook(_note_step)

_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
_READS = {"norm", "linalg_norm", "linalg_vector_norm", "_foreach_norm", "isfinite", "isnan", "isinf"}
_EDITS = {
    *("mul_", "multiply_", "div_", "divide_", "true_divide_", "__imul__", "__itruediv__", "__idiv__"),
    *("clamp_", "clip_", "clamp_min_", "clamp_max_", "nan_to_num_"),
    *("_foreach_mul_", "_foreach_div_", "_foreach_clamp_min_", "_foreach_clamp_max_"),
}


class _Gradient(torch.Tensor):
    """Norms, scaling and clamping act on each id's summed gradient. To all else this is a single 0."""

    link: Link

    @classmethod
    @torch.compiler.disable
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "detach" or func == torch.Tensor.data.__get__:  # type: ignore[attr-defined]
            return args[0]
        if name == "all_reduce":
            raise TypeError("longtail.torch.Optimizer averages a table's gradients over the ranks by itself.")
        given = args[0] if args and isinstance(args[0], list | tuple) else args[:1]
        links = [each.link for each in given if isinstance(each, _Gradient)]
        with torch._C.DisableTorchFunctionSubclass():
            if name in ("zero_", "_foreach_zero_"):
                for link in links:
                    link.grad = None
            if not links or name not in {_UNSCALE, *_READS, *_EDITS}:
                return func(*args, **kwargs)
            unscales = name == _UNSCALE and bool(args[2] != 1)  # With 1 it only looks for infinities.
            sums = [each._sums(unscales) if isinstance(each, _Gradient) else each for each in given]
            moved = [own.to(each.device) for own, each in zip(sums, given, strict=True)]
            result = func(moved if given is args[0] else moved[0], *args[1:], **kwargs)
            for own, changed in zip(sums, moved, strict=True):
                if changed is not own and name not in _READS:
                    own.copy_(changed)
            return args[0] if result is moved[0] else result

    def _sums(self, unscales: bool) -> torch.Tensor:
        waiting = self.link.waiting
        if waiting.exchange:
            waiting.exchange()
        if not waiting or not len(waiting.merged().ids):
            return torch.zeros(1)  # An empty tensor has no largest value.
        sums = as_tensor(waiting.merged().sums)
        if unscales:  # A dense optimizer may list the link too, and be unscaled in its turn.
            sums, waiting.is_unscaled = sums.clone() if waiting.is_unscaled else sums, True
        return sums
