"""`nanpass-guard-casts`."""

from dataclasses import dataclass
from typing import Literal

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation

from nanpass.analysis.opaque_types import hides_floats, is_opaque
from nanpass.dialects.casts import CastOp
from nanpass.errors import UnsupportedError
from nanpass.interpreter.rows import role_of
from nanpass.ir.functions import References
from nanpass.ir.locations import locate
from nanpass.ir.ops import all_ops, op_name
from nanpass.ir.triton.flattening import inline_in_kernels
from nanpass.ir.types import element_type, optional_dtype
from nanpass.semantics.roles import Role
from nanpass.transforms.base import NanpassPass
from nanpass.transforms.guards.conversions import Conversion, conversion_of, may_convert
from nanpass.transforms.guards.named_linalg import generalise, has_implicit_body, refuse_hidden_conversion
from nanpass.transforms.guards.selects import guard_operand, guard_own_cast, guard_result, saturate_c_cast
from nanpass.transforms.keep_nans import keep_nans
from nanpass.transforms.patterns import matches, warn_of_unmatched
from nanpass.transforms.warn import Omissions

_ON_RESULT = (Conversion.SIGNED, Conversion.UNSIGNED, Conversion.TYPED)


@dataclass(frozen=True)
class GuardCastsPass(NanpassPass):
    """Turns each float→int conversion into `isnan(x) ? 0 : (int)x`."""

    name = "nanpass-guard-casts"

    mode: Literal["nan", "saturate"] = "nan"
    """`saturate` also gives the nearest integer for an inf or a value out of range."""
    also: tuple[str, ...] = ()
    """Ops that the pass does not know, in whose float operands it is to replace each NaN with 0."""

    def rewrite(self, module: builtin.ModuleOp) -> None:
        inline_in_kernels(module)
        ops = all_ops(module)
        for inner in ops:
            refuse_hidden_conversion(inner)
        warn_of_unmatched(self.name, "also", self.also, ops)
        references, omissions = References(ops), Omissions(self.name)
        tests: list[Operation] = []
        for inner in ops:
            try:
                if (kind := conversion_of(inner, references)) is not None:
                    tests += self._guard(inner, kind, omissions)
                elif self.also and matches(op_name(inner), self.also):
                    tests += self._guard_operands(inner, omissions)
                else:
                    _note_if_unknown(inner, omissions)
            except UnsupportedError as error:
                raise locate(error, inner) from None
        if tests:
            keep_nans(module, tests)
        omissions.warn()

    def _guard(self, cast: Operation, kind: Conversion, omissions: Omissions) -> list[Operation]:
        saturate, parent, following = self.mode == "saturate", cast.parent_op(), cast.next_op
        if isinstance(cast, CastOp):
            return guard_own_cast(cast, saturate)
        if parent is not None and op_name(parent) == "spirv.SpecConstantOperation":
            omissions.add(cast, "it is not guarded, since a specialisation constant is one op alone")
            return []
        has_range = isinstance(element_type(cast.results[0].type), builtin.IntegerType)
        if kind in _ON_RESULT and has_range:
            tests = guard_result(cast, kind, saturate)
        elif kind is Conversion.C_CAST and has_range:
            tests = guard_operand(cast, 0) + (saturate_c_cast(cast) if saturate else [])
        else:
            tests = self._guard_operands(cast, omissions, clamps=kind is Conversion.CLAMPING_QUANTISE)
        if cast.next_op is not following and parent is not None and has_implicit_body(parent):
            generalise(parent)
        return tests

    def _guard_operands(self, op: Operation, omissions: Omissions, clamps: bool = False) -> list[Operation]:
        tests = []
        for position, type_ in enumerate(op.operand_types):
            is_real = isinstance(element_type(type_), builtin.AnyFloat)
            if is_real and _has_constants(type_):
                tests += guard_operand(op, position)
            elif is_real or hides_floats(type_) or isinstance(element_type(type_), builtin.ComplexType):
                omissions.add(op, f"no guard can be written for its operand of type {type_}")
        if tests and self.mode == "saturate" and not clamps:
            omissions.add(op, "it is guarded against NaN alone, since nanpass does not know its range")
        return tests


def _has_constants(type_: Attribute) -> bool:
    is_value = element_type(type_) is type_ or isinstance(type_, builtin.TensorType | builtin.VectorType)
    return is_value and optional_dtype(type_) is not None


def _note_if_unknown(op: Operation, omissions: Omissions) -> None:
    if may_convert(op):
        remedy = f'if it converts them, `also="{op_name(op)}"` guards its operands'
        omissions.add(op, f"it takes floats and gives integers, and is not guarded; {remedy}")
    elif op.results and role_of(op) is Role.UNKNOWN:
        # Tuples, structs and pointers are only taken apart, and never converted as a whole.
        for type_ in op.operand_types:
            if hides_floats(type_) and not is_opaque(type_):
                omissions.add_type(op, type_, "no conversion of them is guarded; lower them first")
