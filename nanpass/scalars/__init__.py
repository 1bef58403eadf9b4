# ruff: noqa: F405
"""Typed scalars. Each type has `zero()`, `one()`, `from_f64()`, `to_f64()` and `dtype`.

The names in `__all__` are public. The modules here, with the conversions and the scan, need only NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nanpass.scalars.typed import *  # noqa: F403

__all__ = [
    "Scalar", "ScalarError", "close", "epsilon_close", "scalar_type",
    "Bool", "I2", "I4", "I8", "I16", "I32", "I64", "U2", "U4", "U8", "U16", "U32", "U64",
    "F64", "F32", "F16", "BF16",
    "E5M2", "E4M3", "E3M4", "E4M3FN", "E5M2FNUZ", "E4M3FNUZ", "E4M3B11FNUZ", "E8M0",
    "E2M3", "E3M2", "E2M1", "E6M2",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'nanpass.scalars' has no attribute {name!r}")
    return getattr(import_module("nanpass.scalars.typed"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
