"""A guard's compares, selects and constants, written in the dialect of its cast."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation, SSAValue

from nanpass.ir.constants import from_array
from nanpass.ir.exact import Verbatim
from nanpass.ir.ops import generic_class, op_name
from nanpass.ir.types import dtype_of, element_type, shape_of, with_element
from nanpass.transforms.analysis.conditions import PREDICATES


class Spelling(ABC):
    """Collects the new ops in `ops`. All values have the shape of `value`, the float that is cast."""

    def __init__(self, cast: Operation) -> None:
        self.cast, self.value = cast, cast.operands[0]
        self.ops: list[Operation] = []

    def op_class(self, name: str) -> type[Operation]:
        return generic_class(name)

    def emit(
        self, name: str, operands: Sequence[SSAValue], type_: Attribute, **properties: Attribute
    ) -> SSAValue:
        op = self.op_class(name).create(operands=operands, result_types=[type_], properties=properties)
        op.location = self.cast.location
        self.ops.append(op)
        return op.results[0]

    @property
    def mask_type(self) -> Attribute:
        return with_element(self.value.type, builtin.i1)

    @abstractmethod
    def constant(self, number: float, like: Attribute) -> SSAValue: ...

    @abstractmethod
    def compare(self, predicate: str, rhs: SSAValue) -> SSAValue:
        """`value` against `rhs`, by `uno`, `ogt` or `olt`."""

    def select(self, condition: SSAValue, if_true: SSAValue, if_false: SSAValue) -> SSAValue:
        name = f"{op_name(self.cast).partition('.')[0]}.select"
        return self.emit(name, [condition, if_true, if_false], self.cast.results[0].type)

    def zero_where_nan(self, integer: SSAValue) -> SSAValue:
        return self.select(self.compare("uno", self.value), self.constant(0, integer.type), integer)


class Arith(Spelling):
    def op_class(self, name: str) -> type[Operation]:
        if isinstance(self.cast, builtin.UnregisteredOp) or isinstance(self.value.type, builtin.ShapedType):
            return generic_class(name)
        # xDSL's own passes know only its own classes, and those are right for scalars.
        from xdsl.dialects import arith

        return next(op_class for op_class in arith.Arith.operations if op_class.name == name)

    def constant(self, number: float, like: Attribute) -> SSAValue:
        if _is_static(like):
            return self.emit("arith.constant", [], like, value=_attribute(number, like))
        axes = [axis for axis, size in enumerate(shape_of(like)) if size < 0]
        index = builtin.IndexType()
        sizes = [self.emit("tensor.dim", [self.value, self.constant(axis, index)], index) for axis in axes]
        return self.emit("tensor.splat", [self.constant(number, element_type(like)), *sizes], like)

    def compare(self, predicate: str, rhs: SSAValue) -> SSAValue:
        return self.emit("arith.cmpf", [self.value, rhs], self.mask_type, predicate=_predicate(predicate))


class Llvm(Spelling):
    def constant(self, number: float, like: Attribute) -> SSAValue:
        return self.emit("llvm.mlir.constant", [], like, value=_attribute(number, like))

    def compare(self, predicate: str, rhs: SSAValue) -> SSAValue:
        return self.emit("llvm.fcmp", [self.value, rhs], self.mask_type, predicate=_predicate(predicate))


class StableHlo(Spelling):
    def __init__(self, cast: Operation) -> None:
        super().__init__(cast)
        if isinstance(element := element_type(self.value.type), builtin.ComplexType):
            # A cast of a complex number drops the imaginary part.
            real_type = with_element(self.value.type, element.element_type)
            self.value = self.emit("stablehlo.real", [self.value], real_type)

    def constant(self, number: float, like: Attribute) -> SSAValue:
        if _is_static(like):
            return self.emit("stablehlo.constant", [], like, value=_attribute(number, like))
        # Anything of the right shape, clamped between the number and itself: this needs no sizes.
        scalar = self.constant(number, builtin.TensorType(element_type(like), []))
        shaped = self.emit("stablehlo.convert", [self.compare("uno", self.value)], like)
        return self.emit("stablehlo.clamp", [scalar, shaped, scalar], like)

    def compare(self, predicate: str, rhs: SSAValue) -> SSAValue:
        direction = _direction({"uno": "NE", "ogt": "GT", "olt": "LT"}[predicate])
        return self.emit(
            "stablehlo.compare", [self.value, rhs], self.mask_type, comparison_direction=direction
        )


class Tosa(Spelling):
    def constant(self, number: float, like: Attribute) -> SSAValue:
        # TOSA broadcasts axes of size 1, to dynamic sizes too.
        type_ = builtin.TensorType(element_type(like), [1] * len(shape_of(like)))
        return self.emit("tosa.const", [], type_, values=_attribute(number, type_))

    def compare(self, predicate: str, rhs: SSAValue) -> SSAValue:
        return self.emit(
            "tosa.greater", [self.value, rhs][:: 1 if predicate == "ogt" else -1], self.mask_type
        )

    def zero_where_nan(self, integer: SSAValue) -> SSAValue:
        is_number = self.emit("tosa.equal", [self.value, self.value], self.mask_type)
        return self.select(is_number, integer, self.constant(0, integer.type))


SPELLINGS: dict[str, type[Spelling]] = {
    "arith.fptosi": Arith,
    "arith.fptoui": Arith,
    "llvm.fptosi": Llvm,
    "llvm.fptoui": Llvm,
    "stablehlo.convert": StableHlo,
    "tosa.cast": Tosa,
}


def _is_static(type_: Attribute) -> bool:
    return not isinstance(type_, builtin.UnrankedTensorType) and min(shape_of(type_), default=0) >= 0


def _attribute(number: float, type_: Attribute) -> Attribute:
    element = element_type(type_)
    if isinstance(element, builtin.IntegerType) and element.signedness.data != builtin.Signedness.UNSIGNED:
        # A signless type holds the unsigned maximum as -1.
        number -= 2**element.width.data if number >= 2 ** (element.width.data - 1) else 0
    if isinstance(type_, builtin.IntegerType):
        return builtin.IntegerAttr(int(number), type_)
    return from_array(np.array(number).astype(dtype_of(type_)), type_)


def _predicate(name: str) -> Attribute:
    return builtin.IntegerAttr(PREDICATES.index(name), builtin.i64)


def _direction(case: str) -> Attribute:
    text = f"#stablehlo<comparison_direction {case}>"
    return Verbatim.of("stablehlo.comparison_direction", text)
