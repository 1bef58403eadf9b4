"""Triton's `tt` dialect. Many programs of the grid run at once; see `Machine.programs`.

A kernel has been flattened before it runs, so its calls need no kernel here.
"""

from nanpass.interpreter.rows import YIELD, declared
from nanpass.interpreter.tables.tt import (
    accesses,
    atomics,
    effects,
    elementwise,
    products,
    reductions,
    shapes,
)

ROWS = {
    **accesses.ROWS,
    **atomics.ROWS,
    **effects.ROWS,
    **elementwise.ROWS,
    **products.ROWS,
    **reductions.ROWS,
    **shapes.ROWS,
    "tt.func": declared(is_kernel=True),
    "tt.call": declared(callee="callee"),
    "tt.return": YIELD,
}
