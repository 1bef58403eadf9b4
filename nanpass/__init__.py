"""A NaN sanitizer for MLIR.

The public API is `__all__` here and in `nanpass.scalars`, `nanpass.dialects`, `nanpass.jax` and
`nanpass.torch`. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nanpass.api import explain, run
    from nanpass.errors import NanCheckError, NanpassError, PoisonError, ProgramError
    from nanpass.interpreter.registration import register_custom_call, register_op
    from nanpass.limits import Limits
    from nanpass.origins.findings import Finding
    from nanpass.reader import load
    from nanpass.report.report import Report
    from nanpass.scalars.scan import scan, scan_enabled, set_scan_enabled
    from nanpass.status import decode_status

__all__ = [
    "Finding",
    "Limits",
    "NanCheckError",
    "NanpassError",
    "PoisonError",
    "ProgramError",
    "Report",
    "decode_status",
    "explain",
    "load",
    "register_custom_call",
    "register_op",
    "run",
    "scan",
    "scan_enabled",
    "set_scan_enabled",
]

# Loaded on first use: xDSL imports this package at every start, through its entry point.
_HOMES = {
    "api": ("explain", "run"),
    "errors": ("NanCheckError", "NanpassError", "PoisonError", "ProgramError"),
    "interpreter.registration": ("register_custom_call", "register_op"),
    "limits": ("Limits",),
    "origins.findings": ("Finding",),
    "reader": ("load",),
    "report.report": ("Report",),
    "scalars.scan": ("scan", "scan_enabled", "set_scan_enabled"),
    "status": ("decode_status",),
}


def __getattr__(name: str) -> Any:
    if name in ("dialects", "jax", "scalars", "torch"):
        return import_module(f"nanpass.{name}")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f"nanpass.{home}"), name)
            return value
    raise AttributeError(f"module 'nanpass' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
