"""Changes one random op of a program, as a wrong rewrite pattern would."""

import numpy as np
from xdsl.rewriter import Rewriter

from nanpass.ir.constants import from_array, to_array
from nanpass.ir.ops import generic_class, op_name, walk
from nanpass.ir.types import optional_dtype
from nanpass.scalars.elements import is_float

_ALIKE = [
    ["arith.addf", "arith.subf", "arith.mulf", "arith.divf"],
    ["math.exp", "math.tanh", "math.erf", "math.rsqrt", "math.log", "math.cos", "math.sin"],
    [f"stablehlo.{name}" for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")],
    [f"stablehlo.{name}" for name in ("exponential", "tanh", "negate", "rsqrt", "sqrt", "log", "abs")],
    ["tosa.add", "tosa.sub"],
]
_OTHERS = {name: [other for other in names if other != name] for names in _ALIKE for name in names}
_CONSTANTS = ("arith.constant", "stablehlo.constant")


def mutate(module, random):
    """Gives the changed op: it has another name, its operands swapped, or a constant scaled."""
    ops = [op for op in walk(module) if op_name(op) in (*_OTHERS, *_CONSTANTS) and _may_change(op)]
    op = random.choice(ops)
    if op_name(op) in _CONSTANTS:
        value = to_array(op.properties["value"])
        with np.errstate(all="ignore"):
            op.properties["value"] = from_array(value * value.dtype.type(0.75), op.results[0].type)
        return op
    if op_name(op).endswith(("subf", "divf", "subtract", "divide")) and random.random() < 0.5:
        op.operands = tuple(op.operands)[::-1]
        return op
    new = generic_class(random.choice(_OTHERS[op_name(op)])).create(
        operands=op.operands, result_types=op.result_types, properties=op.properties
    )
    new.location = op.location
    Rewriter.replace_op(op, new)
    return new


def _may_change(op):
    """A named op such as `linalg.matmul` has a body too, but MLIR allows it only one."""
    parent = op_name(op.parent_op())
    is_written = parent == "linalg.generic" or not parent.startswith("linalg.")
    return is_written and all(is_float(optional_dtype(value.type)) for value in (*op.operands, *op.results))
