"""One GPU: its memory, its streams, and starting kernels on it."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numba import cuda

from longtail.errors import LongtailError, OutOfGpuMemory

if TYPE_CHECKING:
    from longtail.kernels.cuda.jit import Kernel

_THREADS = 256
_BLOCKS = 128, 4096  # Numba warns of fewer. Past the most, a thread takes several items.
_DLPACK_CUDA = 2, 13  # Plain memory, and managed.


class Gpu:
    """Work goes to PyTorch's current stream, and is done inside ``working``."""

    def __init__(self, number: int) -> None:
        self.number, self.name, self.place = number, f"cuda:{number}", torch.device("cuda", number)
        self._compiled: dict[Any, Any] = {}

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        try:
            with self.selected():
                yield
        except torch.OutOfMemoryError as error:
            raise OutOfGpuMemory(
                f"{self.name} is out of memory, and nothing was changed. Use smaller batches, evict ids, "
                f"or keep the table on the CPU. {'. '.join(str(error).split('. ')[1:3])}"
            ) from None

    def selected(self) -> contextlib.AbstractContextManager[Any]:
        """Numba and CuPy follow PyTorch's choice of device."""
        return torch.cuda.device(self.number)

    def empty(self, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.place)

    def zeros(self, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.place)

    def arange(self, *bounds: int) -> torch.Tensor:
        return torch.arange(*bounds, device=self.place)

    def upload(self, array: np.ndarray) -> torch.Tensor:
        """A copy. From memory that is not pinned, CUDA takes the values before it returns."""
        return torch.from_numpy(np.array(array, order="C")).to(self.place, non_blocking=True)

    def holds(self, array: Any) -> bool:
        """Whether this is an array in this GPU's memory. One in another's is refused."""
        kind, number = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (0, 0)
        if kind in _DLPACK_CUDA and number != self.number:
            raise ValueError(f"An array on cuda:{number} cannot be used on {self.name}. Move it there.")
        return kind in _DLPACK_CUDA

    def on_stream(self, handle: int) -> contextlib.AbstractContextManager[Any]:
        """Make another library's stream the current one."""
        own = torch.cuda.ExternalStream(handle, self.place) if handle else None
        return torch.cuda.stream(own or torch.cuda.default_stream(self.place))

    def synchronize(self) -> None:
        torch.cuda.current_stream(self.place).synchronize()

    def new_event(self) -> Any:
        """Its ``record`` and ``wait`` act on the current stream."""
        return torch.cuda.Event()

    def compile(self, kernel: "Kernel", dtype: torch.dtype | None = None) -> Any:
        if (kernel, dtype) not in self._compiled:
            self._compiled[kernel, dtype] = cuda.jit(kernel.signature(dtype))(kernel.function)
        return self._compiled[kernel, dtype]

    def launch(self, kernel: "Kernel", dtype: torch.dtype | None, arguments: Sequence[Any]) -> None:
        blocks = min(max(1 << (arguments[0] // _THREADS).bit_length(), _BLOCKS[0]), _BLOCKS[1])
        stream = _numba_stream(self.number, torch.cuda.current_stream(self.place).cuda_stream)
        self.compile(kernel, dtype)[blocks, _THREADS, stream](*self.values_of(arguments))

    @staticmethod
    def values_of(arguments: Sequence[Any]) -> list[Any]:
        return [each.data_ptr() if isinstance(each, torch.Tensor) else each or 0 for each in arguments]


@functools.lru_cache(64)
def _numba_stream(gpu: int, handle: int) -> Any:
    return cuda.external_stream(handle) if handle else 0


def find(number: int | None) -> Gpu:
    """None stands for PyTorch's current GPU."""
    if not torch.version.cuda:
        raise LongtailError(
            f"No CUDA GPU can be used: PyTorch {torch.__version__} was built without CUDA. "
            "Install its CUDA build, or use the device cpu."
        )
    if not torch.cuda.is_available():
        raise LongtailError("No CUDA GPU was found. Check nvidia-smi, or use the device cpu.")
    if number is not None and number >= (count := torch.cuda.device_count()):
        raise LongtailError(f"There is no GPU cuda:{number}. The last is cuda:{count - 1}.")
    return _numbered(torch.cuda.current_device() if number is None else number)


_numbered = functools.cache(Gpu)
