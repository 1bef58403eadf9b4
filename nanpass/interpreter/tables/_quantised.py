"""What an op means where an operand or a result is quantised, and so held as its stored integers.

An op that only moves elements runs on those integers as they are. Any other StableHLO op is, as the
specification says, the same op on floats, between a dequantisation and a quantisation.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from xdsl.ir import Attribute, Block, Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.kernels.casts import reinterpret
from nanpass.interpreter.kernels.quantising import dequantiser, quantiser
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, role_of
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import children, op_name, walk
from nanpass.ir.quantised import Quantisation, quantisation_of
from nanpass.ir.types import dtype_of, element_type, is_quantised, type_of, with_element
from nanpass.semantics.roles import Role

_QUANTISING = ("quant.", "stablehlo.uniform_")


def on_quantised(op: Operation, row: Row) -> Row:
    name, role, forms = op_name(op), row.role_of(op), _forms(op)
    is_stablehlo = name.startswith("stablehlo.")
    ignores_values = role is Role.BITCAST or (role is Role.SHAPE and bool(op.operands))
    if name.startswith(_QUANTISING) or ignores_values or (role.only_moves and role is not Role.MOVE):
        return row
    if role is Role.CONSTANT and is_stablehlo:
        return replace(row, prepare=_constant)
    if not is_stablehlo:
        # A linalg op leaves all arithmetic to its body, whose ops are judged by themselves.
        if role.copies_elements or role is Role.EMPTY or (role is Role.STRUCTURED and op.regions):
            return row
        raise UnsupportedError("this op cannot be run on a quantised type")
    # A transpose or a reshape takes the scales of an axis along, which gives its result another type.
    moves_axis = len(op.operands) == 1 and all(form.axis is not None for form in forms)
    if role is Role.MOVE and (len(forms) == 1 or moves_axis):
        return row
    if op.regions:
        # Under one scale, the integers are in the order of the floats that they stand for.
        only_orders = all(
            role_of(inner).only_chooses or role_of(inner) is Role.CONTROL for inner in children(op)
        )
        if len(forms) == 1 and next(iter(forms)).axis is None and only_orders:
            return row
        raise UnsupportedError("on a quantised type, its body may only compare and choose; dequantise first")
    return replace(row, prepare=partial(_on_floats, row))


def _forms(op: Operation) -> set[Quantisation]:
    types = (type_ for part in walk(op) for type_ in (*part.operand_types, *part.result_types))
    return {quantisation_of(element_type(type_)) for type_ in types if is_quantised(type_)}


def _constant(op: Operation) -> Primitive:
    stored = reinterpret(decoded(op, "value"), dtype_of(op.results[0].type))
    return Primitive(Role.CONSTANT, lambda: stored)


def _expressed(type_: Attribute) -> Attribute:
    if not is_quantised(type_):
        return type_
    return with_element(type_, type_of(quantisation_of(element_type(type_)).expressed))


def _on_floats(row: Row, op: Operation) -> Routine:
    on_floats = type(op).create(
        operands=Block(arg_types=map(_expressed, op.operand_types)).args,
        result_types=list(map(_expressed, op.result_types)),
        properties=dict(op.properties),
        attributes=dict(op.attributes),
    )
    action = row.prepare(on_floats)
    before = [dequantiser(type_) if is_quantised(type_) else None for type_ in op.operand_types]
    after = [quantiser(type_) if is_quantised(type_) else None for type_ in op.result_types]

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        floats = [
            value if convert is None else convert(machine, value) for convert, value in zip(before, operands)
        ]
        results = (
            machine.apply_many(action, *floats) if isinstance(action, Primitive) else action(machine, *floats)
        )
        pairs = zip(after, cast(Sequence[Tensor], results))
        return [value if convert is None else convert(machine, value) for convert, value in pairs]

    return routine
