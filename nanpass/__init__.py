"""A NaN sanitizer for MLIR.

The names in `__all__`, and those that `nanpass.jax` and `nanpass.torch` list, are the public API.
Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nanpass.api import explain, run
    from nanpass.errors import NanCheckError, NanpassError
    from nanpass.limits import Limits
    from nanpass.reader import load
    from nanpass.scalars.scan import scan

__all__ = ["Limits", "NanCheckError", "NanpassError", "explain", "load", "run", "scan"]

# Loaded on first use: xDSL imports this package at every start, through its entry point.
_HOMES = {
    "Limits": "limits",
    "NanCheckError": "errors",
    "NanpassError": "errors",
    "explain": "api",
    "load": "reader",
    "run": "api",
    "scan": "scalars.scan",
}


def __getattr__(name: str) -> Any:
    if name in ("jax", "torch"):
        return import_module(f"nanpass.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'nanpass' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"nanpass.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
