"""The ops whose purpose is to see a NaN or an inf."""

import math
from collections.abc import Iterator

from xdsl.ir import Operation, SSAValue

from nanpass.analysis.comparisons import comparison, constant_number
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.tables import role_of
from nanpass.ir.ops import op_name, walk
from nanpass.semantics.classification import tested_by_comparison
from nanpass.semantics.roles import Role

# Besides the ops whose role is TEST.
_TESTS = (
    "nanpass.check",
    "nanpass.held",
    "nanpass.replace_nan",
    "nanpass.expect_close",
    "llvm.intr.is.fpclass",
)
_BITCASTS = ("arith.bitcast", "llvm.bitcast", "vector.bitcast", "tensor.bitcast")
_BIT_MASKS = ("arith.andi", "arith.shli", "arith.shrui", "llvm.and", "llvm.shl", "llvm.lshr")
_INTEGER_COMPARISONS = ("arith.cmpi", "llvm.icmp")


def nan_tests(module: Operation) -> Iterator[Operation]:
    """Checks, guards and the user's own tests: `uno`, `x != x`, `== inf`, or a test of a float's bits."""
    return filter(_is_test, walk(module))


def _is_test(op: Operation) -> bool:
    name = op_name(op)
    if name in _TESTS or role_of(op) is Role.TEST:
        return True
    if name == "nanpass.cast":
        return "saturate" in op.attributes and holds_floats(op.operands[0].type)
    if name in _BITCASTS:
        return holds_floats(op.operands[0].type) and _is_compared(op.results[0], masks=2)
    found = comparison(op)
    if found is None or not holds_floats(found.lhs.type):
        return False
    with_inf = any(math.isinf(constant_number(side) or 0) for side in (found.lhs, found.rhs))
    return bool(tested_by_comparison(found.predicate, with_itself=found.lhs is found.rhs, with_inf=with_inf))


def _is_compared(bits: SSAValue, masks: int) -> bool:
    for use in bits.uses:
        name = op_name(use.operation)
        if name in _INTEGER_COMPARISONS:
            return True
        if masks and name in _BIT_MASKS and _is_compared(use.operation.results[0], masks - 1):
            return True
    return False
