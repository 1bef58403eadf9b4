"""StableHLO's ops that quantise. `tables/_quantised.py` runs its other ops on quantised tensors."""

from xdsl.ir import Operation

from nanpass.interpreter.kernels.quantising import dequantiser, quantiser
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables.quant import DEQUANTISE
from nanpass.ir.types import is_quantised
from nanpass.semantics.roles import Role


def _quantise(op: Operation) -> Routine:
    quantise = quantiser(op.results[0].type)
    if not is_quantised(op.operands[0].type):
        return lambda machine, value: [quantise(machine, value)]
    dequantise = dequantiser(op.operands[0].type)
    return lambda machine, value: [quantise(machine, dequantise(machine, value))]


ROWS = {"uniform_quantize": Row(Role.ARITHMETIC, _quantise, lanewise=True), "uniform_dequantize": DEQUANTISE}
