"""The `arith` dialect. Its integers have no sign: each op says how it reads them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import MemRefType, ShapedType, UnrankedMemRefType, UnrankedTensorType
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels import arithmetic, bits, casts
from nanpass.interpreter.kernels.bits import as_signed, as_unsigned, from_bits, on_bits, signless
from nanpass.interpreter.kernels.comparison import comparison, float_test, select
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive, Role
from nanpass.interpreter.rows import Routine, Row, elementwise, rounded
from nanpass.interpreter.values import Value
from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.constants import to_array
from nanpass.ir.ops import op_name
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.conversion import fits_integer, saturate_to_integer
from nanpass.scalars.elements import BOOL, FLOATS, SIGNED, UNSIGNED, Array, DType, bit_width

_E8M0 = FLOATS["f8E8M0FNU"]
# In the order in which MLIR numbers them.
_PREDICATES = {
    "arith.cmpi": "eq ne slt sle sgt sge ult ule ugt uge",
    "arith.cmpf": "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true",
}
_ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
_OPPOSITE = {"gt": "le", "ge": "lt", "lt": "ge", "le": "gt", "ne": "eq"}


def attribute_array(op: Operation, *names: str) -> Array:
    """The value of an attribute that has one of these names."""
    for name in names:
        if (found := attribute(op, name)) is not None:
            return to_array(found)
    raise UnsupportedError(f"the attribute `{names[0]}` is missing")


def constant(*names: str) -> Row:
    def prepare(op: Operation) -> Primitive:
        array = attribute_array(op, *names)
        return Primitive(Role.CONSTANT, lambda: array)

    return Row(Role.CONSTANT, prepare, lanewise=True)


def _division(function: Callable[..., Any], *, signed: bool, may_overflow: bool = False) -> Row:
    divide = on_bits(function, signed=signed)

    def kernel(lhs: Array, rhs: Array) -> Array:
        arithmetic.refuse_undefined_division(lhs, rhs, may_overflow=may_overflow)
        return divide(lhs, rhs)

    return elementwise(Role.ARITHMETIC, kernel)


def _multiply_extended(read: Callable[[Array], Array]) -> Row:
    def kernel(lhs: Array, rhs: Array) -> tuple[Array, Array]:
        low = on_bits(np.multiply, signed=False)(lhs, rhs)
        return low, bits.high_product(read(lhs), read(rhs), lhs.dtype)

    return Row(Role.KEEPING, lambda op: Primitive(Role.KEEPING, kernel), lanewise=True)


def _add_with_carry(lhs: Array, rhs: Array) -> tuple[Array, Array]:
    total = on_bits(np.add, signed=False)(lhs, rhs)
    return total, as_unsigned(total) < as_unsigned(lhs)


def predicate_of(op: Operation) -> str:
    """Empty for an op that is no `cmpi` or `cmpf`."""
    names = _PREDICATES.get(op_name(op))
    return "" if names is None else str(names.split()[decoded(op, "predicate")])


def compare_integers(op: Operation, predicate: str) -> Primitive:
    return comparison(op, predicate[-2:], as_unsigned if predicate[0] == "u" else as_signed)


def _cmpf(op: Operation) -> Primitive:
    predicate = predicate_of(op)
    match predicate:
        case "uno":
            return float_test(lambda a, b: np.isnan(a) | np.isnan(b))
        case "ord":
            return float_test(lambda a, b: ~(np.isnan(a) | np.isnan(b)))
        case "true" | "false":
            return float_test(lambda a, b: predicate == "true")
        case "one" | "ueq":
            kernel = rounded(lambda a, b: ((a < b) | (a > b)) == (predicate == "one"), BOOL)
            return Primitive(comparison(op, "eq").role, kernel, equality=True)
    relation, unordered = predicate[1:], predicate[0] == "u"
    return comparison(op, _OPPOSITE[relation] if unordered else relation, negated=unordered)


def _select(op: Operation) -> Primitive | Routine:
    if not _picks_whole(op):
        return Primitive(Role.SELECT, select)
    return lambda machine, condition, first, second: [first if machine.use(condition) else second]


def _picks_whole(op: Operation) -> bool:
    """Whether the operands are memrefs, or tensors whose shapes may differ, under one condition."""
    condition, type_ = op.operands[0].type, op.results[0].type
    if isinstance(type_, MemRefType | UnrankedMemRefType | UnrankedTensorType):
        return not isinstance(condition, UnrankedTensorType)
    return not isinstance(condition, ShapedType) and any(size < 0 for size in shape_of(type_))


def _selects_lanes(op: Operation) -> bool:
    return not _picks_whole(op) and shape_of(op.operands[0].type) == shape_of(op.results[0].type)


def _from_integer(read: Callable[[Array], Array]) -> Row:
    def prepare(op: Operation) -> Primitive:
        source, target = casts.cast_types(op)
        conversion = from_bits if target == BOOL else casts.convert
        return casts.cast(source, target, lambda array: conversion(read(array), target))

    return Row(Role.CAST, prepare, lanewise=True)


def _to_integer(*, signed: bool) -> Row:
    def prepare(op: Operation) -> Primitive:
        source, target = casts.cast_types(op)
        if target == BOOL:
            one = -1 if signed else 1
            holds = rounded(lambda array: np.isin(np.trunc(array), (0, one)), BOOL)
            function = rounded(lambda array: np.trunc(array) == one, BOOL)
            return casts.cast(source, target, function, holds=holds, poisons=True)
        reading = (SIGNED if signed else UNSIGNED)[bit_width(target)]
        return casts.cast(
            source,
            target,
            lambda array: saturate_to_integer(array, reading).view(target),
            holds=lambda array: fits_integer(array, reading),
            poisons=True,
        )

    return Row(Role.CAST, prepare, lanewise=True)


def _exponent_bits(array: Array) -> Array:
    """MLIR makes an E8M0 from the exponent of an f32: it drops the sign and rounds toward zero."""
    return from_bits(as_unsigned(array.astype(np.float32)) >> 23, _E8M0)


def _float_cast(op: Operation, source: DType, target: DType) -> Primitive:
    mode = _ROUNDING_MODES[decoded(op, "roundingmode", 0)]
    if target == _E8M0 != source and attribute(op, "roundingmode") is None:
        return casts.cast(source, target, _exponent_bits)
    directed = partial(casts.round_directed, dtype=target, mode=mode)
    return casts.cast(source, target, None if mode == "to_nearest_even" else directed)


def _scaling(*, extends: bool) -> Row:
    """Multiplies after extending, or divides before truncating, by a scale that is first made an E8M0."""

    def prepare(op: Operation) -> Routine:
        (source, target), scale_type = casts.cast_types(op), dtype_of(op.operands[1].type)
        wide = target if extends else source
        to_e8m0 = casts.cast(scale_type, _E8M0, None if scale_type == _E8M0 else _exponent_bits)
        from_e8m0, change_type = casts.cast(_E8M0, wide), _float_cast(op, source, target)
        multiply = Primitive(Role.KEEPING, rounded(np.multiply, wide))
        divide = Primitive(Role.ARITHMETIC, rounded(np.divide, wide))

        def routine(machine: Machine, value: Value, scale: Value) -> Sequence[Value]:
            scale = machine.apply(from_e8m0, machine.apply(to_e8m0, scale))
            if extends:
                return [machine.apply(multiply, machine.apply(change_type, value), scale)]
            return [machine.apply(change_type, machine.apply(divide, value, scale))]

        return routine

    return Row(Role.ARITHMETIC, prepare, lanewise=True)


_FLOAT_CAST = Row(Role.CAST, lambda op: _float_cast(op, *casts.cast_types(op)), lanewise=True)

ROWS = {
    "arith.constant": constant("value"),
    "arith.select": Row(Role.SELECT, _select, lanewise=_selects_lanes),
    "arith.addf": arithmetic.ADD,
    "arith.subf": arithmetic.SUBTRACT,
    "arith.mulf": arithmetic.MULTIPLY,
    "arith.divf": arithmetic.DIVIDE,
    "arith.remf": arithmetic.REMAINDER,
    "arith.negf": arithmetic.NEGATE,
    "arith.maximumf": arithmetic.MAXIMUM,
    "arith.minimumf": arithmetic.MINIMUM,
    "arith.maxnumf": arithmetic.MAXIMUM_NUMBER,
    "arith.minnumf": arithmetic.MINIMUM_NUMBER,
    "arith.cmpf": Row(Role.COMPARE, _cmpf, lanewise=True),
    "arith.addi": signless(Role.KEEPING, np.add),
    "arith.subi": signless(Role.KEEPING, np.subtract),
    "arith.muli": signless(Role.KEEPING, np.multiply),
    "arith.addui_extended": Row(Role.KEEPING, lambda op: Primitive(Role.KEEPING, _add_with_carry), True),
    "arith.mulsi_extended": _multiply_extended(as_signed),
    "arith.mului_extended": _multiply_extended(as_unsigned),
    "arith.divsi": _division(arithmetic.truncating_divide, signed=True, may_overflow=True),
    "arith.ceildivsi": _division(arithmetic.ceiling_divide, signed=True, may_overflow=True),
    "arith.floordivsi": _division(np.floor_divide, signed=True, may_overflow=True),
    "arith.remsi": _division(np.fmod, signed=True),
    "arith.divui": _division(np.floor_divide, signed=False),
    "arith.ceildivui": _division(arithmetic.ceiling_divide, signed=False),
    "arith.remui": _division(np.remainder, signed=False),
    "arith.maxsi": signless(Role.PICK, np.maximum, signed=True),
    "arith.minsi": signless(Role.PICK, np.minimum, signed=True),
    "arith.maxui": signless(Role.PICK, np.maximum),
    "arith.minui": signless(Role.PICK, np.minimum),
    "arith.andi": bits.AND,
    "arith.ori": bits.OR,
    "arith.xori": bits.XOR,
    "arith.shli": bits.SHIFT_LEFT,
    "arith.shrsi": bits.SHIFT_RIGHT_ARITHMETIC,
    "arith.shrui": bits.SHIFT_RIGHT_LOGICAL,
    "arith.cmpi": Row(Role.COMPARE, lambda op: compare_integers(op, predicate_of(op)), True),
    "arith.extsi": _from_integer(as_signed),
    "arith.extui": _from_integer(as_unsigned),
    "arith.trunci": _from_integer(as_unsigned),
    "arith.index_cast": _from_integer(as_signed),
    "arith.index_castui": _from_integer(as_unsigned),
    "arith.sitofp": _from_integer(as_signed),
    "arith.uitofp": _from_integer(as_unsigned),
    "arith.fptosi": _to_integer(signed=True),
    "arith.fptoui": _to_integer(signed=False),
    "arith.extf": _FLOAT_CAST,
    "arith.truncf": _FLOAT_CAST,
    "arith.scaling_extf": _scaling(extends=True),
    "arith.scaling_truncf": _scaling(extends=False),
    "arith.bitcast": casts.BITCAST,
}
