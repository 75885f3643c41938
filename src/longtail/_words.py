"""Values and the names of metrics, as text for people."""

from typing import Any

_TITLES = {"rmse": "RMSE", "mae": "MAE", "r2": "R2"}


def title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " ").replace("auc", "AUC"))


def setting(name: str, value: Any) -> str:
    """A rate that differs between tables is a range."""
    return (
        " to ".join(map(cell, value))
        if name.endswith(("lr", "l2")) and isinstance(value, list)
        else cell(value)
    )


def cell(value: Any, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, dict) and "kind" in value:
        settings = (f"{name}={cell(own)}" for name, own in value.items() if name != "kind")
        return f"{value['kind']}({', '.join(settings)})"
    if isinstance(value, list):
        return ", ".join(map(cell, value))
    return "undefined" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
