"""SciPy, which is slow to import and is not part of the core install."""

from functools import cache
from importlib import import_module
from typing import Any

from nanpass.errors import UnsupportedError


@cache
def scipy_module(name: str) -> Any:
    try:
        return import_module(f"scipy.{name}")
    except ImportError:
        raise UnsupportedError("this op needs SciPy: pip install 'nanpass[mlir]'") from None
