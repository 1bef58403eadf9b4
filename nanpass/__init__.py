"""A NaN sanitizer for MLIR.

The public API is `__all__` here and in `nanpass.scalars`, `nanpass.dialects`, `nanpass.transforms`,
`nanpass.jax` and `nanpass.torch`. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nanpass.interpreter import registry

if TYPE_CHECKING:
    from nanpass.api import explain, run
    from nanpass.compare.comparison import Comparison
    from nanpass.compare.diffing import diff
    from nanpass.errors import (
        BackendError,
        InputError,
        LimitError,
        NanCheckError,
        NanpassError,
        PoisonError,
        ProgramError,
        ReadError,
        UnsupportedError,
    )
    from nanpass.interpreter.registration import register_custom_call, register_op
    from nanpass.limits import Limits
    from nanpass.origins.findings import Finding
    from nanpass.proofs.proof import Proof
    from nanpass.proofs.proving import prove
    from nanpass.reader import to_text
    from nanpass.reader.for_passes import load, parse
    from nanpass.report.report import Report
    from nanpass.scalars.scan import scan, scan_enabled, set_scan_enabled
    from nanpass.status import decode_status

__all__ = [
    "BackendError",
    "Comparison",
    "Finding",
    "InputError",
    "LimitError",
    "Limits",
    "NanCheckError",
    "NanpassError",
    "PoisonError",
    "ProgramError",
    "Proof",
    "ReadError",
    "Report",
    "UnsupportedError",
    "decode_status",
    "diff",
    "explain",
    "load",
    "parse",
    "prove",
    "register_custom_call",
    "register_op",
    "run",
    "scan",
    "scan_enabled",
    "set_scan_enabled",
    "to_text",
]

# Loaded on first use: xDSL imports this package at every start, through its entry point.
_HOMES = {
    "api": ("explain", "run"),
    "compare.diffing": ("diff",),
    "compare.comparison": ("Comparison",),
    "errors": tuple(name for name in __all__ if name.endswith("Error")),
    "interpreter.registration": ("register_custom_call", "register_op"),
    "limits": ("Limits",),
    "origins.findings": ("Finding",),
    "proofs.proof": ("Proof",),
    "proofs.proving": ("prove",),
    "reader": ("to_text",),
    "reader.for_passes": ("load", "parse"),
    "report.report": ("Report",),
    "scalars.scan": ("scan", "scan_enabled", "set_scan_enabled"),
    "status": ("decode_status",),
}


def _own_table(dialect: str) -> Any:
    from nanpass.interpreter.tables import load

    return load(dialect)


def _pytorch_table(dialect: str) -> Any:
    """A saved PyTorch step runs on PyTorch's kernels, whether or not `nanpass.torch` has been imported."""
    if dialect not in ("aten", "eager"):
        return None
    from nanpass.torch.replay.rows import ROWS

    return ROWS


registry.LOADERS += (_own_table, _pytorch_table)


def __getattr__(name: str) -> Any:
    if name in ("dialects", "jax", "scalars", "torch", "transforms"):
        return import_module(f"nanpass.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f"nanpass.{home}"), name)
            return value
    raise AttributeError(f"module 'nanpass' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
