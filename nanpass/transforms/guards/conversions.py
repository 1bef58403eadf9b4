"""The ops that convert floats to integers, and how each has to be guarded."""

import re
from enum import Enum, auto

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation

from nanpass.analysis.library_calls import called_name, is_call
from nanpass.dialects.casts import CastOp
from nanpass.dialects.checks import holds_floats
from nanpass.interpreter.rows import role_of
from nanpass.ir.build.arith import ArithBuilder, LlvmBuilder
from nanpass.ir.build.elementwise import ElementwiseBuilder
from nanpass.ir.build.emitc import EmitcBuilder
from nanpass.ir.build.spirv import SpirvBuilder
from nanpass.ir.build.stablehlo import MhloBuilder, StablehloBuilder
from nanpass.ir.build.tosa import TosaBuilder
from nanpass.ir.functions import References
from nanpass.ir.ops import op_name
from nanpass.ir.types import element_type, is_quantised, type_name
from nanpass.semantics.roles import Role


class Conversion(Enum):
    SIGNED = auto()
    UNSIGNED = auto()
    TYPED = auto()
    """The result's type gives the sign. To i1 it is a truth test, which is defined for a NaN."""
    C_CAST = auto()
    """As TYPED, but a float that does not fit is undefined behaviour even if the result is not used."""
    QUANTISE = auto()
    """The result has a type in which no constant can be written, so only the operand can be guarded."""
    CLAMPING_QUANTISE = auto()
    """As QUANTISE, and the op itself gives the nearest integer for a float that does not fit."""


_ROUNDING = ("lround", "llround", "lrint", "llrint")
_CONVERSIONS = {
    **dict.fromkeys(("arith.fptosi", "llvm.fptosi", "llvm.intr.vp.fptosi"), Conversion.SIGNED),
    **dict.fromkeys(("arith.fptoui", "llvm.fptoui", "llvm.intr.vp.fptoui"), Conversion.UNSIGNED),
    **dict.fromkeys((f"llvm.intr.{name}" for name in _ROUNDING), Conversion.SIGNED),
    "spirv.ConvertFToS": Conversion.SIGNED,
    "spirv.ConvertFToU": Conversion.UNSIGNED,
    **dict.fromkeys(("stablehlo.convert", "mhlo.convert", "tosa.cast", CastOp.name), Conversion.TYPED),
    "emitc.cast": Conversion.C_CAST,
    "quant.qcast": Conversion.QUANTISE,
    **dict.fromkeys(("stablehlo.uniform_quantize", "mhlo.uniform_quantize"), Conversion.CLAMPING_QUANTISE),
}
# The same as intrinsics, and as the C library's functions.
_FUNCTIONS = {
    re.compile(
        r"llvm\.(vp\.)?(ll?(round|rint)|fptosi(?!\.sat))(\..*)?|ll?(round|rint)[fl]?"
    ): Conversion.SIGNED,
    re.compile(r"llvm\.vp\.fptoui(\..*)?"): Conversion.UNSIGNED,
}
_C_INTEGERS = ("emitc.size_t", "emitc.ssize_t", "emitc.ptrdiff_t")

_BUILDERS: dict[str, type[ElementwiseBuilder]] = {
    **dict.fromkeys(("llvm", "nvvm", "rocdl"), LlvmBuilder),
    **dict.fromkeys(("stablehlo", "chlo"), StablehloBuilder),
    "mhlo": MhloBuilder,
    "tosa": TosaBuilder,
    "spirv": SpirvBuilder,
    "emitc": EmitcBuilder,
}
# Ops without a row that take floats and give integers, and are defined for every float.
_NO_CONVERSION = re.compile(r"bitcast|reinterpret|classify|frexp|arg_?(max|min)|top_?k", re.IGNORECASE)


def builder_for(op: Operation) -> type[ElementwiseBuilder]:
    """A guard is written in the dialect of its cast, or else in `arith`."""
    return _BUILDERS.get(op_name(op).partition(".")[0], ArithBuilder)


def conversion_of(op: Operation, references: References) -> Conversion | None:
    """How the op converts its first operand, if it is known to make integers of floats."""
    kind = _CONVERSIONS.get(op_name(op))
    if kind is None and (name := called_name(op)) and not references.functions(op):
        kind = next((kind for pattern, kind in _FUNCTIONS.items() if pattern.fullmatch(name)), None)
    if kind is None or not (op.operands and op.results and holds_floats(op.operands[0].type)):
        return None
    target = op.results[0].type
    if element_type(target) == builtin.i1 and kind in (Conversion.TYPED, Conversion.C_CAST):
        return None
    return kind if _holds_integers(target) else None


def may_convert(op: Operation) -> bool:
    """Whether an unknown op gives an integer for each float of an operand, as a conversion would."""
    if not op.results or op.regions or role_of(op) is not Role.UNKNOWN:
        return False
    name = op_name(op)
    if name == "llvm.call_intrinsic":
        name = called_name(op)
    elif is_call(op):
        return False
    if _NO_CONVERSION.search(name) or ".sat." in name:
        return False
    shapes = [_shape(type_) for type_ in op.operand_types if holds_floats(type_)]
    return any(
        _shape(type_) in shapes and element_type(type_) != builtin.i1 and _may_hold_integers(type_)
        for type_ in op.result_types
    )


def _holds_integers(type_: Attribute) -> bool:
    is_builtin = isinstance(element_type(type_), builtin.IntegerType | builtin.IndexType)
    return is_builtin or is_quantised(type_) or type_name(type_) in _C_INTEGERS


def _may_hold_integers(type_: Attribute) -> bool:
    return _holds_integers(type_) or type_name(type_) == "emitc.opaque"


def _shape(type_: Attribute) -> tuple[int, ...] | None:
    if isinstance(type_, builtin.ShapedType):
        return tuple(type_.get_shape())
    return () if element_type(type_) is type_ else None
