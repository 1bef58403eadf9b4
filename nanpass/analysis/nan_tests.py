"""The ops whose purpose is to see a NaN or an inf."""

import re
from collections.abc import Iterator

import ml_dtypes
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.comparisons import comparison, constant_number, producer
from nanpass.analysis.library_calls import called_name
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.tables import function_of, role_of
from nanpass.ir.ops import op_name, walk
from nanpass.ir.types import dtype_of
from nanpass.semantics.arithmetic import MULTIPLY, SUBTRACT
from nanpass.semantics.classification import tested_by_comparison
from nanpass.semantics.roles import Role

# Besides the ops whose role is TEST.
_TESTS = (
    "nanpass.check",
    "nanpass.held",
    "nanpass.replace_nan",
    "nanpass.expect_close",
    "llvm.intr.is.fpclass",
    "mhlo.is_finite",
    *(f"spirv.{name}" for name in ("IsNan", "IsInf", "IsFinite", "IsNormal")),
)
# Those of the C library, CUDA's libdevice and ROCm's OCML, and LLVM's intrinsics that are defined for NaN.
_TESTING_FUNCTIONS = re.compile(
    r"_*(nv_|ocml_|builtin_)?(is(nan|inf|finite|normal|unordered)|finite|fpclassify|f?dclass)(_?[dfl]\d*)?"
    r"|llvm\.(is\.fpclass|fpto[su]i\.sat)(\..*)?"
)
_BITCASTS = ("arith.bitcast", "llvm.bitcast", "vector.bitcast", "tensor.bitcast", "spirv.Bitcast")
_BIT_MASKS = (
    "arith.andi",
    "arith.shli",
    "arith.shrui",
    "llvm.and",
    "llvm.shl",
    "llvm.lshr",
    "spirv.BitwiseAnd",
    "spirv.ShiftLeftLogical",
    "spirv.ShiftRightLogical",
)
_INTEGER_COMPARISONS = re.compile(r"arith\.cmpi|llvm\.icmp|spirv\.(I(Not)?Equal|[SU](Less|Greater)Than\w*)")
# For the dialects that have no rows.
_FUNCTIONS = {
    **dict.fromkeys(("llvm.fsub", "spirv.FSub", "emitc.sub"), SUBTRACT),
    **dict.fromkeys(("llvm.fmul", "spirv.FMul", "emitc.mul"), MULTIPLY),
}


def nan_tests(module: Operation) -> Iterator[Operation]:
    """Checks, guards and the user's own tests: `x != x`, `isnan(x)`, `x - x == 0`, a test of bits."""
    return filter(_is_test, walk(module))


def _is_test(op: Operation) -> bool:
    name = op_name(op)
    if name in _TESTS or role_of(op) is Role.TEST or _TESTING_FUNCTIONS.fullmatch(called_name(op)):
        return True
    if name == "nanpass.cast":
        return "saturate" in op.attributes and holds_floats(op.operands[0].type)
    if name in _BITCASTS:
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
    name, op = producer(value)
    if op is None or name is None:
        return False
    function = function_of(op) or _FUNCTIONS.get(name)
    if function is SUBTRACT:
        return op.operands[0] is op.operands[1]
    return function is MULTIPLY and any(constant_number(factor) == 0 for factor in op.operands)


def _is_compared(bits: SSAValue, masks: int) -> bool:
    for use in bits.uses:
        name = op_name(use.operation)
        if _INTEGER_COMPARISONS.fullmatch(name):
            return True
        if masks and name in _BIT_MASKS and _is_compared(use.operation.results[0], masks - 1):
            return True
    return False
