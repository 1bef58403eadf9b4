"""The `stablehlo` dialect."""

from nanpass.interpreter.tables.stablehlo import (
    batch_norm,
    collectives,
    control,
    custom_calls,
    elementwise,
    indexing,
    loops,
    products,
    quantisation,
    random,
    reductions,
    shapes,
)

_PARTS = (
    batch_norm,
    collectives,
    control,
    custom_calls,
    elementwise,
    indexing,
    loops,
    products,
    quantisation,
    random,
    reductions,
    shapes,
)

ROWS = {f"stablehlo.{name}": row for part in _PARTS for name, row in part.ROWS.items()}
