"""Which intended infs an op can take without misusing them: origins/misuse.py, before the program runs.

Any other is left in when the op is checked for an inf of its own, so that the check fires.
"""

from enum import Flag, auto

from xdsl.ir import Operation

from nanpass.analysis.dependence import ArgumentDependence
from nanpass.interpreter.rows import function_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import op_name, walk
from nanpass.ir.types import shape_of
from nanpass.semantics.arithmetic import ADD, FUSED_MULTIPLY_ADD, MULTIPLY


class Signs(Flag):
    NONE = 0
    NEGATIVE = auto()
    POSITIVE = auto()
    BOTH = NEGATIVE | POSITIVE
    NAN = auto()
    """Never proper, but it may be allowed."""


def proper_signs(op: Operation, position: int, dependence: ArgumentDependence) -> Signs:
    role = role_of(op)
    if role.is_elementwise:
        is_factor = function_of(op) in (MULTIPLY, FUSED_MULTIPLY_ADD) and position < 2
        return Signs.NEGATIVE if is_factor and dependence.holds(op.operands[1 - position]) else Signs.BOTH
    if op.regions and role.computes_in_body:
        functions = {function_of(inner) for inner in walk(op)}
        if MULTIPLY not in functions and (
            ADD not in functions or reduces_one_element(op) or _is_only_added_to(op, position)
        ):
            return Signs.BOTH
    return Signs.NONE


def reduces_one_element(op: Operation) -> bool:
    """JAX's gradients are full of such sums."""
    if op_name(op) != "stablehlo.reduce":
        return False
    return all(shape_of(op.operands[0].type)[axis] == 1 for axis in decoded(op, "dimensions"))


def _is_only_added_to(op: Operation, position: int) -> bool:
    """What a scatter updates, and its updates if no two meet."""
    return op_name(op) == "stablehlo.scatter" and (
        position < len(op.results) or decoded(op, "unique_indices", False)
    )
