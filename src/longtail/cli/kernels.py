"""What ``longtail ops`` prints: the registry of kernels."""

from typing import Any

from longtail.cli.terminal import aligned
from longtail.ops import dtypes, registry

_GROUPS = {"ints": dtypes.INTEGERS, "floats": dtypes.FLOATS, "complex": dtypes.COMPLEX}


def list_kernels() -> dict[str, Any]:
    backends, missing = [], []
    for name in registry.BACKENDS:
        try:
            backends.append(registry.load(name).name)
        except ImportError:
            missing.append(name)
    ops = {
        op: {name: [dtypes.named(dtype) for dtype in kernels.get(name, ())] for name in backends}
        for op, kernels in sorted(registry.KERNELS.items())
    }
    return {"ops": ops, "not_installed": missing}


def _grouped(names: list[str]) -> str:
    for title, group in _GROUPS.items():
        members = [dtype.name for dtype in group]
        if set(members) <= set(names):
            names = list(dict.fromkeys(title if name in members else name for name in names))
    return " ".join(names) or "-"


def kernel_lines(listing: dict[str, Any]) -> list[str]:
    rows = [(op, *map(_grouped, kernels.values())) for op, kernels in listing["ops"].items()]
    return [
        *aligned([("op", *listing["ops"]["add_n"]), *rows]),
        "",
        *aligned([(title, " ".join(dtype.name for dtype in group)) for title, group in _GROUPS.items()]),
        "",
        "TensorList stands for its methods, concat_lists and push_back_batch.",
        *(
            f"{name} is not installed. It comes with longtail's extra [{name}]."
            for name in listing["not_installed"]
        ),
    ]
