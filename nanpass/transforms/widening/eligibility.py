"""Which types are narrow, and which ops can be computed in a wider one."""

from collections.abc import Iterator

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue

from nanpass.dialects.checks import is_instrumentation
from nanpass.interpreter.rows import role_of
from nanpass.ir.attributes import attribute
from nanpass.ir.functions import is_function
from nanpass.ir.ops import enclosing, op_name
from nanpass.ir.types import element_type, is_quantised, optional_dtype, with_element
from nanpass.scalars.e8m0 import DTYPE as E8M0
from nanpass.scalars.elements import is_float
from nanpass.semantics.roles import Role

STABLEHLO = ("stablehlo", "chlo", "sdy")
# The dialects whose ops, but for those below, take any float type in the place of another.
_DIALECTS = (
    *STABLEHLO,
    "arith",
    "math",
    "linalg",
    "tensor",
    "vector",
    "tm_tensor",
    "iree_linalg_ext",
    "nanpass",
)
_BOUND_TO_TYPE = (
    *("chlo.next_after", "math.isnormal", "stablehlo.rng", "stablehlo.rng_bit_generator"),
    *("nanpass.expect_close", "nanpass.mx_quantize", "nanpass.mx_dequantize"),
    *("arith.scaling_extf", "arith.scaling_truncf"),
)
_MEMREFS = (builtin.MemRefType, builtin.UnrankedMemRefType)


class Widths:
    """Tells the types that are narrower than `wide`, a float type."""

    def __init__(self, wide: Attribute) -> None:
        self.wide = wide
        self._bytes = 8 if wide == builtin.f64 else 4

    def holds_narrow(self, type_: Attribute) -> bool:
        """E8M0 is no narrow float here: a cast to it takes an exponent, which is meant."""
        dtype = optional_dtype(type_)
        if dtype is not None and dtype.kind == "c":
            return dtype.itemsize < 2 * self._bytes
        return dtype is not None and is_float(dtype) and dtype != E8M0 and dtype.itemsize < self._bytes

    def is_narrow(self, value: SSAValue) -> bool:
        """Whether the value could be given a wider type. Memory keeps its own."""
        return self.holds_narrow(value.type) and not is_memory(value)

    def widened(self, type_: Attribute) -> Attribute:
        is_complex = isinstance(element_type(type_), builtin.ComplexType)
        return with_element(type_, builtin.ComplexType(builtin.f64) if is_complex else self.wide)

    def touches(self, op: Operation) -> bool:
        return any(self.holds_narrow(value.type) for value in _values(op))


def is_memory(value: SSAValue) -> bool:
    return isinstance(value.type, _MEMREFS)


def dialect_of(op: Operation) -> str:
    return op_name(op).partition(".")[0]


def _values(op: Operation) -> Iterator[SSAValue]:
    yield from op.operands
    yield from op.results


def has_known_scalar_body(op: Operation) -> bool:
    """Unlike a check, widening cannot go by a guess at an unknown op's regions."""
    return bool(op.regions) and not role_of(op).has_opaque_regions


def unit_of(op: Operation) -> Operation:
    """The op, or the outermost op whose scalar body it is in. Such an op is widened whole or not at all."""
    while (
        host := enclosing(op, lambda outer: has_known_scalar_body(outer) or is_function(outer))
    ) is not None:
        if is_function(host):
            break
        op = host
    return op


def takes_either_type(op: Operation) -> bool:
    """A check, or an op that asks for a size. It looks at the wide value if there is one."""
    return is_instrumentation(op) or (role_of(op) is Role.SHAPE and bool(op.operands))


def computes(op: Operation) -> bool:
    """Whether the op can be chosen. The others take the type that their neighbours need."""
    return not (role_of(op).leaves_values_alone or takes_either_type(op) or is_function(op))


def obstacle(op: Operation) -> str | None:
    """Why an op that computes must keep its types."""
    role = role_of(op)
    if op_name(op) == "stablehlo.custom_call" or role is Role.UNKNOWN:
        return "nanpass does not know this op in another type"
    if role is Role.MEMORY or (any(map(is_memory, op.operands)) and op_name(op) != "linalg.generic"):
        return "a memref keeps its element type; widen the program before it is bufferised"
    if any(is_quantised(value.type) for value in _values(op)):
        return "a quantised type names the float type that it stands for"
    if dialect_of(op) not in _DIALECTS:
        return f"ops of the {dialect_of(op)} dialect cannot be widened"
    if role is Role.BITCAST or op_name(op) in _BOUND_TO_TYPE or role is Role.EFFECT:
        return "what this op does depends on its type"
    if op_name(op) == "vector.mask":
        return "no conversion can stand beside a masked op"
    if role is Role.CAST and any(attribute(op, name) is not None for name in ("saturate", "roundingmode")):
        return "a cast that saturates, or rounds in its own way, is kept"
    is_complex = any(isinstance(element_type(value.type), builtin.ComplexType) for value in _values(op))
    if is_complex and dialect_of(op) not in STABLEHLO:
        return "complex numbers are widened only in StableHLO"
    return None
