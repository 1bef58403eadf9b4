"""The `quant` dialect's casts."""

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.kernels import casts
from nanpass.interpreter.kernels.quantising import dequantiser, quantiser
from nanpass.interpreter.rows import Routine, Row
from nanpass.semantics.roles import Role


def _quantise(op: Operation) -> Routine:
    """MLIR leaves the rounding open. Its own `--lower-quant-ops` rounds toward zero."""
    quantise = quantiser(op.results[0].type, np.trunc)
    return lambda machine, value: [quantise(machine, value)]


def _dequantise(op: Operation) -> Routine:
    dequantise = dequantiser(op.operands[0].type)
    return lambda machine, value: [dequantise(machine, value)]


# The passes take a CAST for one between plain types, so these promise them nothing.
DEQUANTISE = Row(Role.ARITHMETIC, _dequantise, lanewise=True)

ROWS = {
    "quant.qcast": Row(Role.ARITHMETIC, _quantise, lanewise=True),
    "quant.dcast": DEQUANTISE,
    "quant.scast": casts.BITCAST,
}
