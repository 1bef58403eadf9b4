"""`arith`, and the LLVM dialect's ops of the same form."""

from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

from nanpass.ir.build.attributes import i64_attribute, number_attribute
from nanpass.ir.build.elementwise import ElementwiseBuilder, Operand
from nanpass.ir.predicates import FLOAT_PREDICATES, INTEGER_PREDICATES
from nanpass.ir.shortcuts import cached_by_identity
from nanpass.ir.types import element_type, element_width, is_static, optional_dtype, shape_of

INDEX = builtin.IndexType()


@cached_by_identity
def _has_constants(type_: Attribute) -> bool:
    """A tensor with a dynamic size has none, nor a vector of elements that NumPy lacks, such as i80."""
    return optional_dtype(type_) is not None if isinstance(type_, builtin.VectorType) else is_static(type_)


class ArithBuilder(ElementwiseBuilder):
    SELECT, AND, OR, XOR = "arith.select", "arith.andi", "arith.ori", "arith.xori"
    BITCAST, COMPLEX_PARTS = "arith.bitcast", ("complex.re", "complex.im")
    MULTIPLY, NARROW = "arith.mulf", "arith.truncf"
    CONSTANT, COMPARE_FLOATS, COMPARE_INTEGERS = "arith.constant", "arith.cmpf", "arith.cmpi"

    def constant(self, number: float, type_: Attribute, like: SSAValue | None = None) -> SSAValue:
        if _has_constants(type_):
            return self.builder.value(self.CONSTANT, [], type_, value=number_attribute(number, type_))
        element = element_type(type_)
        if isinstance(type_, builtin.VectorType):
            return self.builder.value("vector.broadcast", [self.constant(number, element)], type_)
        assert like is not None
        sizes = [self.size(like, axis) for axis, size in enumerate(shape_of(type_)) if size < 0]
        return self.builder.value("tensor.splat", [self.constant(number, element), *sizes], type_)

    def index(self, number: int) -> SSAValue:
        return self.constant(number, INDEX)

    def size(self, shaped: SSAValue, axis: int) -> SSAValue:
        name = "memref.dim" if isinstance(shaped.type, builtin.MemRefType) else "tensor.dim"
        return self.builder.value(name, [shaped, self.index(axis)], INDEX)

    def operand(self, operand: Operand, like: SSAValue) -> SSAValue:
        """A scalar beside a vector is broadcast."""
        value = super().operand(operand, like)
        if isinstance(like.type, builtin.VectorType) and value.type != like.type:
            return self.builder.value("vector.broadcast", [value], like.type)
        return value

    def compare(self, predicate: str, lhs: SSAValue, rhs: Operand) -> SSAValue:
        on_floats = isinstance(element_type(lhs.type), builtin.AnyFloat)
        name = self.COMPARE_FLOATS if on_floats else self.COMPARE_INTEGERS
        number = (FLOAT_PREDICATES if on_floats else INTEGER_PREDICATES).index(predicate)
        return self._truths(name, lhs, rhs, predicate=i64_attribute(number))

    def bits_of(self, value: SSAValue) -> SSAValue:
        return self.bitcast(value, builtin.IntegerType(element_width(value.type)))

    def resize(self, value: SSAValue, width: int, *, signed: bool = False) -> SSAValue:
        name = "trunci" if width < element_width(value.type) else "extsi" if signed else "extui"
        return self.cast(f"arith.{name}", value, builtin.IntegerType(width))

    def with_sign(self, value: SSAValue, element: Attribute) -> SSAValue:
        """Between `uiN` and `iN`. The conversion to LLVM makes both the same type, and drops this cast."""
        return self.cast("builtin.unrealized_conversion_cast", value, element)


class LlvmBuilder(ArithBuilder):
    SELECT, AND, OR, XOR, BITCAST = "llvm.select", "llvm.and", "llvm.or", "llvm.xor", "llvm.bitcast"
    CONSTANT, COMPARE_FLOATS, COMPARE_INTEGERS = "llvm.mlir.constant", "llvm.fcmp", "llvm.icmp"
