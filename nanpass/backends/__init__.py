"""Compiles the checked program with XLA or IREE, and replays it on the interpreter when a check fails."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nanpass.backends.compiled import explain_compiled, run_first

__all__ = ["explain_compiled", "run_first"]


def __getattr__(name: str) -> Any:
    # On first use: the child process that runs a back end imports this package, and needs no xDSL.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.compiled"), name)
