"""The ops whose purpose is to see a NaN or an inf."""

import re
from collections.abc import Iterator

import ml_dtypes
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.comparisons import comparison, constant_number, producer
from nanpass.analysis.library_calls import called_name
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.rows import facts_of, function_of, role_of
from nanpass.ir.ops import walk
from nanpass.ir.types import dtype_of
from nanpass.semantics.arithmetic import MULTIPLY, SUBTRACT
from nanpass.semantics.classification import tested_by_comparison
from nanpass.semantics.roles import Role

# Those of the C library, CUDA's libdevice and ROCm's OCML, and LLVM's intrinsics that are defined for NaN.
_TESTING_FUNCTIONS = re.compile(
    r"_*(nv_|ocml_|builtin_)?(is(nan|inf|finite|normal|unordered)|finite|fpclassify|f?dclass)(_?[dfl]\d*)?"
    r"|llvm\.(is\.fpclass|fpto[su]i\.sat)(\..*)?"
)


def nan_tests(module: Operation) -> Iterator[Operation]:
    """Checks, guards and the user's own tests: `x != x`, `isnan(x)`, `x - x == 0`, a test of bits."""
    return filter(_is_test, walk(module))


def _is_test(op: Operation) -> bool:
    facts = facts_of(op)
    if role_of(op) is Role.TEST or _TESTING_FUNCTIONS.fullmatch(called_name(op)):
        return True
    if facts.tests_bad is not None:
        return facts.tests_bad(op)
    if facts.reinterprets:
        return holds_floats(op.operands[0].type) and _is_compared(op.results[0], masks=2)
    found = comparison(op)
    if found is None or not holds_floats(found.lhs.type):
        return False
    if _is_zero_if_finite(found.lhs) or _is_zero_if_finite(found.rhs):
        return True
    with_inf = _is_at_limit(found.lhs) or _is_at_limit(found.rhs)
    return bool(tested_by_comparison(found.predicate, with_itself=found.lhs is found.rhs, with_inf=with_inf))


def _is_at_limit(value: SSAValue) -> bool:
    """An inf, or the greatest finite number of either sign: only an inf or a NaN lies beyond it."""
    number = constant_number(value)
    return number is not None and abs(number) >= float(ml_dtypes.finfo(dtype_of(value.type)).max)


def _is_zero_if_finite(value: SSAValue) -> bool:
    """`x - x` or `x * 0`."""
    op = producer(value)
    if op is None:
        return False
    function = function_of(op)
    if function is SUBTRACT:
        return op.operands[0] is op.operands[1]
    return function is MULTIPLY and any(constant_number(factor) == 0 for factor in op.operands)


def _is_compared(bits: SSAValue, masks: int) -> bool:
    for use in bits.uses:
        facts = facts_of(use.operation)
        if facts.compares_integers:
            return True
        if masks and facts.masks_bits and _is_compared(use.operation.results[0], masks - 1):
            return True
    return False
