"""The ops that work element by element, on scalars, vectors and tensors. Operands have one shape."""

from typing import ClassVar, TypeVar

from xdsl.dialects.builtin import StringAttr, i1
from xdsl.ir import SSAValue
from xdsl.irdl import attr_def, irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import NoMemoryEffect

from nanpass.dialects.kinds import Kind, mask_type, require_kind, require_type
from nanpass.dialects.syntax import Keyword, NanpassOp
from nanpass.ir.types import element_type


class UniformOp(NanpassOp):
    """These work element by element. The operands and the result all have one type.

    %sum = nanpass.add %a, %b : tensor<2x?xf32>
    %root = nanpass.sqrt %x : f16
    """

    KINDS: ClassVar[Kind]

    result = result_def()
    traits = traits_def(NoMemoryEffect())

    def verify_types(self) -> None:
        for type_ in self.operand_types:
            require_kind(type_, self.KINDS)
            require_type("each operand", type_, self.result.type)


class UnaryOp(UniformOp):
    input = operand_def()


class BinaryOp(UniformOp):
    lhs = operand_def()
    rhs = operand_def()


_Op = TypeVar("_Op", bound=NanpassOp)


def define(base: type[_Op], name: str, kinds: Kind, summary: str) -> type[_Op]:
    """An op that differs from its family only in its name and the elements that it takes."""
    members: dict[str, object]
    members = {"name": f"nanpass.{name}", "KINDS": kinds, "__doc__": summary, "__module__": base.__module__}
    members["__annotations__"] = {"KINDS": ClassVar[Kind]}
    return irdl_op_definition(type(name.title().replace("_", "") + "Op", (base,), members))


AddOp = define(BinaryOp, "add", Kind.NUMBER, "lhs + rhs. Integers wrap.")
SubOp = define(BinaryOp, "sub", Kind.NUMBER, "lhs − rhs. Integers wrap.")
MulOp = define(BinaryOp, "mul", Kind.NUMBER, "lhs × rhs. Integers wrap.")
DivOp = define(
    BinaryOp,
    "div",
    Kind.NUMBER,
    "lhs / rhs. Integers truncate; division by 0 and overflow are undefined.",
)
RemOp = define(
    BinaryOp,
    "rem",
    Kind.NUMBER,
    "The remainder, with the sign of lhs. For integers, a divisor of 0 is undefined.",
)
MaximumOp = define(BinaryOp, "maximum", Kind.NUMBER, "The greater; NaN if either is, and +0 is above −0.")
MinimumOp = define(BinaryOp, "minimum", Kind.NUMBER, "The lesser; NaN if either is, and −0 is below +0.")
PowOp = define(BinaryOp, "pow", Kind.FLOAT, "lhs to the power rhs.")
Atan2Op = define(BinaryOp, "atan2", Kind.FLOAT, "The angle of the point (rhs, lhs).")
NegOp = define(UnaryOp, "neg", Kind.NUMBER, "−x. Integers wrap.")
AbsOp = define(UnaryOp, "abs", Kind.NUMBER, "The magnitude. The least signed integer stays as it is.")
FloorOp = define(UnaryOp, "floor", Kind.FLOAT, "The integer at or below x.")
CeilOp = define(UnaryOp, "ceil", Kind.FLOAT, "The integer at or above x.")
RoundEvenOp = define(UnaryOp, "round_even", Kind.FLOAT, "The nearest integer, ties to even.")
SqrtOp = define(UnaryOp, "sqrt", Kind.FLOAT, "The square root.")
RsqrtOp = define(UnaryOp, "rsqrt", Kind.FLOAT, "1 / sqrt(x).")
ExpOp = define(UnaryOp, "exp", Kind.FLOAT, "e to the power x.")
Exp2Op = define(UnaryOp, "exp2", Kind.FLOAT, "2 to the power x.")
Expm1Op = define(UnaryOp, "expm1", Kind.FLOAT, "exp(x) − 1.")
LogOp = define(UnaryOp, "log", Kind.FLOAT, "The natural logarithm.")
Log2Op = define(UnaryOp, "log2", Kind.FLOAT, "The logarithm to base 2.")
Log1POp = define(UnaryOp, "log1p", Kind.FLOAT, "log(1 + x).")
SinOp = define(UnaryOp, "sin", Kind.FLOAT, "The sine.")
CosOp = define(UnaryOp, "cos", Kind.FLOAT, "The cosine.")
TanOp = define(UnaryOp, "tan", Kind.FLOAT, "The tangent.")
TanhOp = define(UnaryOp, "tanh", Kind.FLOAT, "The hyperbolic tangent.")
ErfOp = define(UnaryOp, "erf", Kind.FLOAT, "The error function.")
SigmoidOp = define(UnaryOp, "sigmoid", Kind.FLOAT, "1 / (1 + exp(−x)).")
AndOp = define(BinaryOp, "and", Kind.BOOL, "True where both are.")
OrOp = define(BinaryOp, "or", Kind.BOOL, "True where either is.")
XorOp = define(BinaryOp, "xor", Kind.BOOL, "True where they differ.")
NotOp = define(UnaryOp, "not", Kind.BOOL, "True where x is false.")


@irdl_op_definition
class CompareOp(NanpassOp):
    """Compares two values. With a NaN, `ne` is true and every other predicate false.

    Bool operands take only `eq` and `ne`.

        %less = nanpass.compare %a, %b, predicate = lt : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
    """

    name = "nanpass.compare"

    lhs = operand_def()
    rhs = operand_def()
    predicate = attr_def(StringAttr)
    result = result_def()
    traits = traits_def(NoMemoryEffect())

    SPELLINGS: ClassVar = {"predicate": Keyword(("eq", "ne", "lt", "le", "gt", "ge"))}

    def verify_types(self) -> None:
        equality = self.predicate.data in ("eq", "ne")
        require_kind(self.lhs.type, Kind.NUMBER | Kind.BOOL if equality else Kind.NUMBER)
        require_type("the second operand", self.rhs.type, self.lhs.type)
        require_type("the result", self.result.type, mask_type(self.lhs.type))


@irdl_op_definition
class SelectOp(NanpassOp):
    """Takes `on_true` where the condition holds and `on_false` elsewhere. The condition may be one `i1`.

    %r = nanpass.select %mask, %a, %b : (tensor<4xi1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    """

    name = "nanpass.select"

    condition = operand_def()
    on_true = operand_def()
    on_false = operand_def()
    result = result_def()
    traits = traits_def(NoMemoryEffect())

    def __init__(self, condition: SSAValue, on_true: SSAValue, on_false: SSAValue) -> None:
        super().__init__(operands=[condition, on_true, on_false], result_types=[on_true.type])

    def verify_types(self) -> None:
        require_kind(self.result.type, Kind.ANY)
        require_type("the condition", self.condition.type, mask_type(self.result.type), i1)
        for value in (self.on_true, self.on_false):
            require_type("each value", value.type, self.result.type)


@irdl_op_definition
class MaskedFillOp(NanpassOp):
    """Puts a scalar where the mask is true, and keeps the input elsewhere.

    %r = nanpass.masked_fill %scores, %mask, %minus_inf : (tensor<4xf32>, tensor<4xi1>, f32) -> tensor<4xf32>
    """

    name = "nanpass.masked_fill"

    input = operand_def()
    mask = operand_def()
    value = operand_def()
    result = result_def()
    traits = traits_def(NoMemoryEffect())

    def verify_types(self) -> None:
        require_kind(self.input.type, Kind.ANY)
        require_type("the mask", self.mask.type, mask_type(self.input.type))
        require_type("the value", self.value.type, element_type(self.input.type))
        require_type("the result", self.result.type, self.input.type)


@irdl_op_definition
class IsNanOp(NanpassOp):
    """True where a float is NaN.

    %nan = nanpass.is_nan %x : (tensor<4xf32>) -> tensor<4xi1>
    """

    name = "nanpass.is_nan"

    input = operand_def()
    result = result_def()
    traits = traits_def(NoMemoryEffect())

    def __init__(self, value: SSAValue) -> None:
        super().__init__(operands=[value], result_types=[mask_type(value.type)])

    def verify_types(self) -> None:
        require_kind(self.input.type, Kind.ANY_FLOAT)
        require_type("the result", self.result.type, mask_type(self.input.type))


@irdl_op_definition
class ReplaceNanOp(NanpassOp):
    """Replaces each NaN, and keeps inf. The replacement is a scalar, or has the input's type.

    %r = nanpass.replace_nan %x, %zero : (tensor<4xf32>, f32) -> tensor<4xf32>
    """

    name = "nanpass.replace_nan"

    input = operand_def()
    replacement = operand_def()
    result = result_def()
    traits = traits_def(NoMemoryEffect())

    def __init__(self, value: SSAValue, replacement: SSAValue) -> None:
        super().__init__(operands=[value, replacement], result_types=[value.type])

    def verify_types(self) -> None:
        type_ = self.input.type
        require_kind(type_, Kind.ANY_FLOAT)
        require_type("the replacement", self.replacement.type, element_type(type_), type_)
        require_type("the result", self.result.type, type_)
