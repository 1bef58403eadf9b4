"""Gives a value in another float type, with the ops that suit the program."""

from collections.abc import Iterable

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from nanpass.dialects.casts import CastOp
from nanpass.dialects.checks import is_instrumentation
from nanpass.interpreter.rows import role_of
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.linalg import LinalgBuilder
from nanpass.ir.constants import from_array, to_array
from nanpass.ir.exact import Resource
from nanpass.ir.ops import op_name
from nanpass.ir.types import dtype_of, element_type
from nanpass.scalars.blocks import compact
from nanpass.semantics.roles import Role
from nanpass.transforms.widening.eligibility import STABLEHLO, dialect_of

_LITERALS = ("arith.constant", "stablehlo.constant")


class Edges:
    """Each conversion stands just after the value's definition, and serves all its users."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        self._dialects = {dialect_of(op) for op in ops if not is_instrumentation(op)}
        self._made: dict[SSAValue, SSAValue] = {}
        self.replaced: list[Operation] = []
        """The constants, empty tensors and fills that were made again, and may be of no more use."""

    def converted(self, value: SSAValue, type_: Attribute, user: Operation) -> SSAValue:
        if value.type == type_:
            return value
        if value not in self._made:
            again = self._remade(value, type_) or self._filled_again(value, type_)
            self._made[value] = again or self._convert(value, type_, user)
        return self._made[value]

    def _filled_again(self, value: SSAValue, type_: Attribute) -> SSAValue | None:
        """IREE compiles a pooling wrongly if it starts from a converted tensor, and not from a fill."""
        fill = value.owner
        if not isinstance(fill, Operation) or op_name(fill) != "linalg.fill":
            return None
        number, output = fill.operands
        if number.type != element_type(value.type):
            return None
        number, output = (
            self.converted(number, element_type(type_), fill),
            self.converted(output, type_, fill),
        )
        self.replaced.append(fill)
        return LinalgBuilder(OpBuilder.after(fill)).fill_into(output, number)

    def _remade(self, value: SSAValue, type_: Attribute) -> SSAValue | None:
        """Compilers know a reduction by its literal, and an empty tensor has nothing to convert."""
        op = value.owner
        if not isinstance(op, Operation):
            return None
        properties, literal = dict(op.properties), op.properties.get("value")
        if op_name(op) in _LITERALS and literal is not None and not isinstance(literal, Resource):
            if (array := compact(to_array(literal))).size != 1:
                return None
            properties["value"] = from_array(array.reshape(()).astype(dtype_of(type_)), type_)
        elif role_of(op) is not Role.EMPTY or dialect_of(op) != "tensor":
            return None
        self.replaced.append(op)
        again = type(op).create(
            operands=op.operands, result_types=[type_], properties=properties, attributes=dict(op.attributes)
        )
        return OpBuilder.after(op).add(again).results[0]

    def _convert(self, value: SSAValue, type_: Attribute, user: Operation) -> SSAValue:
        owner, element = value.owner, element_type(type_)
        narrows = dtype_of(type_).itemsize < dtype_of(value.type).itemsize
        if isinstance(owner, Block):
            builder = OpBuilder(InsertPoint.at_start(owner), user.location)
        else:  # an overflow at the edge is reported at the op that was widened
            builder = OpBuilder(InsertPoint.after(owner), (owner if narrows else user).location)
        name = "arith.truncf" if narrows else "arith.extf"
        is_tensor = isinstance(type_, builtin.TensorType | builtin.UnrankedTensorType)
        if is_tensor and not self._dialects.isdisjoint(STABLEHLO):
            return builder.value("stablehlo.convert", [value], type_)
        if "nanpass" in self._dialects:
            return builder.add(CastOp(value, type_)).result
        is_plain = isinstance(type_, builtin.TensorType) and isinstance(type_.encoding, builtin.NoneAttr)
        if is_plain and "linalg" in self._dialects:
            return LinalgBuilder(builder).map([value], element, lambda arith, x: arith.cast(name, x, element))
        return ArithBuilder(builder).cast(name, value, element)
