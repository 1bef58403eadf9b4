"""Turns a module that has been read into one that the interpreter can start."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from nanpass.errors import InputError
from nanpass.ir.triton.launches import with_launches
from nanpass.limits import Limits
from nanpass.reader.torch_dialect import without_torch_dialect
from nanpass.terminal import option_words


def runnable(module: ModuleOp, limits: Limits | None = None, grid: Sequence[int] | None = None) -> ModuleOp:
    """A copy, or the module itself if it needs no change. A Triton kernel's `grid` is by default (1,)."""
    launching = with_launches(module, grid)
    if grid is not None and launching is module:
        raise InputError(
            f"{option_words('--grid', 'grid=')} is for a Triton kernel, and this program is none"
        )
    return without_torch_dialect(launching, limits)
