"""The `arith` dialect. Its integers have no sign: each op says how it reads them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import MemRefType, ShapedType, UnrankedMemRefType, UnrankedTensorType
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels import casts
from nanpass.interpreter.kernels.comparison import comparing, comparison, float_test
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, applying, elementwise, primitive, rounded, signless, table
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.constants import to_array
from nanpass.ir.predicates import predicate_of
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.conversion import fits_integer, saturate_to_integer
from nanpass.scalars.elements import BOOL, FLOATS, SIGNED, UNSIGNED, Array, DType, bit_width
from nanpass.semantics import arithmetic, bits
from nanpass.semantics.arithmetic import DIVIDE, MULTIPLY, REMAINDER
from nanpass.semantics.bits import as_signed, as_unsigned, from_bits, on_bits
from nanpass.semantics.function import Function
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role

_E8M0 = FLOATS["f8E8M0FNU"]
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


def _division(
    function: Function, divide: Callable[..., Any], *, signed: bool, may_overflow: bool = False
) -> Row:
    wrapping = on_bits(divide, signed=signed)

    def kernel(lhs: Array, rhs: Array) -> Array:
        arithmetic.refuse_undefined_division(lhs, rhs, may_overflow=may_overflow)
        return wrapping(lhs, rhs)

    return replace(
        primitive(function.role, lambda op: rounded(kernel, dtype_of(op.results[0].type)), lanewise=True),
        function=function,
    )


def _multiply_extended(read: Callable[[Array], Array]) -> Row:
    def kernel(lhs: Array, rhs: Array) -> tuple[Array, Array]:
        low = on_bits(np.multiply, signed=False)(lhs, rhs)
        return low, bits.high_product(read(lhs), read(rhs), lhs.dtype)

    return Row(Role.KEEPING, lambda op: Primitive(Role.KEEPING, kernel), lanewise=True)


def _add_with_carry(lhs: Array, rhs: Array) -> tuple[Array, Array]:
    total = on_bits(np.add, signed=False)(lhs, rhs)
    return total, as_unsigned(total) < as_unsigned(lhs)


def compare_integers(op: Operation, predicate: str) -> Primitive:
    return comparison(op, predicate[-2:], as_unsigned if predicate[0] == "u" else as_signed)


def _cmpf(op: Operation) -> Primitive:
    predicate = predicate_of(op)
    match predicate:
        case "uno":
            return comparing(op, predicate, rounded(lambda a, b: np.isnan(a) | np.isnan(b), BOOL))
        case "ord":
            return comparing(op, predicate, rounded(lambda a, b: ~(np.isnan(a) | np.isnan(b)), BOOL))
        case "true" | "false":
            return float_test(lambda a, b: predicate == "true")
        case "one" | "ueq":
            kernel = rounded(lambda a, b: ((a < b) | (a > b)) == (predicate == "one"), BOOL)
            return comparing(op, predicate, kernel)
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
        else:
            reading = (SIGNED if signed else UNSIGNED)[bit_width(target)]
            holds = partial(fits_integer, dtype=reading)

            def function(array: Array) -> Array:
                return saturate_to_integer(array, reading).view(target)

        return replace(casts.cast(source, target, function, holds=holds, poisons=True), unsigned=not signed)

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
        multiply, divide = applying(MULTIPLY, wide), applying(DIVIDE, wide)

        def routine(machine: Machine, value: Tensor, scale: Tensor) -> Sequence[Tensor]:
            scale = machine.apply(from_e8m0, machine.apply(to_e8m0, scale))
            if extends:
                return [machine.apply(multiply, machine.apply(change_type, value), scale)]
            return [machine.apply(change_type, machine.apply(divide, value, scale))]

        return routine

    return Row(Role.ARITHMETIC, prepare, lanewise=True)


_FLOAT_CAST = Row(Role.CAST, lambda op: _float_cast(op, *casts.cast_types(op)), lanewise=True)

ROWS = table(
    {
        "arith.constant": constant("value").having(constant="value"),
        "arith.select": Row(Role.SELECT, _select, lanewise=_selects_lanes).having(selects=True),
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
        "arith.cmpf": Row(Role.COMPARE, _cmpf, lanewise=True).having(predicate=predicate_of),
        "arith.addi": signless(arithmetic.ADD),
        "arith.subi": signless(arithmetic.SUBTRACT),
        "arith.muli": signless(arithmetic.MULTIPLY),
        "arith.addui_extended": Row(Role.KEEPING, lambda op: Primitive(Role.KEEPING, _add_with_carry), True),
        "arith.mulsi_extended": _multiply_extended(as_signed),
        "arith.mului_extended": _multiply_extended(as_unsigned),
        "arith.divsi": _division(DIVIDE, arithmetic.truncating_divide, signed=True, may_overflow=True),
        "arith.ceildivsi": _division(DIVIDE, arithmetic.ceiling_divide, signed=True, may_overflow=True),
        "arith.floordivsi": _division(DIVIDE, np.floor_divide, signed=True, may_overflow=True),
        "arith.remsi": _division(REMAINDER, np.fmod, signed=True),
        "arith.divui": _division(DIVIDE, np.floor_divide, signed=False),
        "arith.ceildivui": _division(DIVIDE, arithmetic.ceiling_divide, signed=False),
        "arith.remui": _division(REMAINDER, np.remainder, signed=False),
        "arith.maxsi": signless(arithmetic.MAXIMUM, signed=True),
        "arith.minsi": signless(arithmetic.MINIMUM, signed=True),
        "arith.maxui": signless(arithmetic.MAXIMUM),
        "arith.minui": signless(arithmetic.MINIMUM),
        "arith.andi": elementwise(bits.AND).having(masks_bits=True),
        "arith.ori": bits.OR,
        "arith.xori": bits.XOR,
        "arith.shli": elementwise(bits.SHIFT_LEFT).having(masks_bits=True),
        "arith.shrsi": bits.SHIFT_RIGHT_ARITHMETIC,
        "arith.shrui": elementwise(bits.SHIFT_RIGHT_LOGICAL).having(masks_bits=True),
        "arith.cmpi": Row(Role.COMPARE, lambda op: compare_integers(op, predicate_of(op)), True).having(
            compares_integers=True
        ),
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
        "arith.bitcast": casts.BITCAST.having(reinterprets=True),
    }
)
