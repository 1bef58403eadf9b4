"""Pointers, loads and stores."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row, primitive, rounded
from nanpass.interpreter.tables.tt.transfers import Target, load, store
from nanpass.interpreter.tables.tt.windows import advanced, block_target, described, pads_with_nan, window
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.triton.types import block_rank, held_dtype, is_window, pointee
from nanpass.ir.types import shape_of
from nanpass.scalars.elements import SIGNED, DType
from nanpass.semantics.problems import Diagnosis, Problem
from nanpass.semantics.roles import Role

_PAD_WITH_NAN = 2
_MASKED = Diagnosis(
    "a lane that this load masks off is used, and without `other` it is undefined", Problem.MASKED_LANE
)
_BEYOND = Diagnosis(
    "a lane beyond the boundary is used, and without `padding_option` it is undefined", Problem.MASKED_LANE
)


def _add_to_pointer(op: Operation) -> Primitive:
    width = np.int64(pointee(op.results[0].type).dtype.itemsize)
    return Primitive(Role.KEEPING, rounded(lambda address, offset: address + offset * width, SIGNED[64]))


def _padding(machine: Machine, dtype: DType, is_nan: bool) -> Tensor:
    return machine.apply(Primitive(Role.CONSTANT, lambda: np.asarray(np.nan if is_nan else 0).astype(dtype)))


def _load(op: Operation) -> Routine:
    type_, dtype = op.operands[0].type, held_dtype(op.results[0].type)
    rank, checked, padding = block_rank(type_), decoded(op, "boundaryCheck", ()), decoded(op, "padding", None)
    held = pointee(type_)

    def of_pointers(
        machine: Machine, pointers: Tensor, mask: Tensor | None = None, other: Tensor | None = None
    ) -> Sequence[Tensor]:
        return [
            load(
                machine, Target.of(machine, pointers, mask, rank), dtype, _MASKED if other is None else other
            )
        ]

    def of_block(machine: Machine, row: Tensor) -> Sequence[Tensor]:
        other = _BEYOND if padding is None else _padding(machine, dtype, padding == _PAD_WITH_NAN)
        return [load(machine, block_target(machine, row, held, held.block, checked), dtype, other)]

    return of_block if is_window(type_) else of_pointers


def _store(op: Operation) -> Routine:
    type_, checked = op.operands[0].type, decoded(op, "boundaryCheck", ())
    rank, held = block_rank(type_), pointee(type_)

    def routine(machine: Machine, pointers: Tensor, value: Tensor, mask: Tensor | None = None) -> tuple[()]:
        if held.block:
            store(machine, block_target(machine, pointers, held, held.block, checked), value)
        else:
            store(machine, Target.of(machine, pointers, mask, rank), value)
        return ()

    return routine


def _make_window(op: Operation) -> Routine:
    rank, is_nan = len(pointee(op.results[0].type).block), decoded(op, "padding", None) == _PAD_WITH_NAN
    return lambda machine, address, *numbers: [window(machine, address, numbers, rank, is_nan)]


def _descriptor_load(op: Operation) -> Routine:
    held, type_ = pointee(op.operands[0].type), op.results[0].type
    dtype, shape, gathers = held_dtype(type_), shape_of(type_), bool(shape_of(op.operands[1].type))

    def routine(machine: Machine, row: Tensor, *indices: Tensor) -> Sequence[Tensor]:
        target = described(machine, row, held, indices, shape, gathers)
        return [load(machine, target, dtype, _padding(machine, dtype, pads_with_nan(machine, row)))]

    return routine


def _descriptor_store(op: Operation) -> Routine:
    held, shape = pointee(op.operands[0].type), shape_of(op.operands[1].type)

    def routine(machine: Machine, row: Tensor, value: Tensor, *indices: Tensor) -> tuple[()]:
        store(machine, described(machine, row, held, indices, shape), value)
        return ()

    return routine


def _descriptor_scatter(op: Operation) -> Routine:
    held, shape = pointee(op.operands[0].type), shape_of(op.operands[3].type)

    def routine(machine: Machine, row: Tensor, rows: Tensor, column: Tensor, value: Tensor) -> tuple[()]:
        store(machine, described(machine, row, held, [rows, column], shape, True), value)
        return ()

    return routine


_SAME_ADDRESS = primitive(Role.MOVE, lambda op: np.asarray, lanewise=True)
# A load promises nothing: it may pad with NaN, or read the bits of another type.
_LOAD, _DESCRIPTOR_LOAD = Row(Role.OPAQUE, _load), Row(Role.OPAQUE, _descriptor_load)

ROWS = {
    "tt.addptr": Row(Role.KEEPING, _add_to_pointer, lanewise=True),
    "tt.ptr_to_int": _SAME_ADDRESS,
    "tt.int_to_ptr": _SAME_ADDRESS,
    "tt.load": _LOAD,
    "tt.atomic_load": _LOAD,
    "tt.store": Row(Role.MEMORY, _store),
    "tt.atomic_store": Row(Role.MEMORY, _store),
    "tt.make_tensor_ptr": Row(Role.MEMORY, _make_window),
    "tt.advance": Row(Role.MEMORY, lambda op: lambda machine, row, *steps: [advanced(machine, row, steps)]),
    "tt.make_tensor_descriptor": Row(Role.MEMORY, _make_window),
    "tt.descriptor_load": _DESCRIPTOR_LOAD,
    "tt.descriptor_gather": _DESCRIPTOR_LOAD,
    "tt.descriptor_store": Row(Role.MEMORY, _descriptor_store),
    "tt.descriptor_scatter": Row(Role.MEMORY, _descriptor_scatter),
}
