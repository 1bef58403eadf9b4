"""A program's place in the grid, and what it asserts and prints."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables.tt.memory import launch_of
from nanpass.interpreter.tables.tt.programs import running
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.attributes import decoded
from nanpass.ir.types import shape_of
from nanpass.scalars.elements import is_float
from nanpass.semantics.bits import as_signed, as_unsigned
from nanpass.semantics.roles import Role
from nanpass.terminal import printable


def _program_id(op: Operation) -> Routine:
    axis = decoded(op, "axis")

    def routine(machine: Machine) -> Sequence[Tensor]:
        programs = running(machine)
        ids = programs[:, axis] if axis < programs.shape[1] else np.zeros(1, np.int32)
        ids = ids[0, ...] if (ids == ids[0]).all() else ids  # what they share is then computed once
        return [machine.apply(Primitive(Role.SHAPE, lambda: ids))]

    return routine


def _program_count(op: Operation) -> Routine:
    axis = decoded(op, "axis")

    def routine(machine: Machine) -> Sequence[Tensor]:
        count = np.asarray((*launch_of(machine).grid, 1, 1)[axis], np.int32)
        return [machine.apply(Primitive(Role.SHAPE, lambda: count))]

    return routine


def _assert(op: Operation) -> Routine:
    message, shape = decoded(op, "message"), shape_of(op.operands[0].type)

    def routine(machine: Machine, condition: Tensor) -> tuple[()]:
        if not (holds := machine.use(condition)).all():
            programs = running(machine)
            holds = np.broadcast_to(holds, (len(programs), *shape))
            row, *lane = map(int, np.unravel_index(holds.argmin(), holds.shape))
            where = f"program {programs[row].tolist()}" + f", lane {lane}" * bool(lane)
            raise ProgramError(f"assertion failed in {where}: {message}")
        return ()

    return routine


def _print(op: Operation) -> Routine:
    """As on a GPU, with a line for each lane."""
    prefix, in_hex, signs = printable(decoded(op, "prefix")), decoded(op, "hex"), decoded(op, "isSigned")
    shapes = [shape_of(type_) for type_ in op.operand_types]

    def routine(machine: Machine, *values: Tensor) -> tuple[()]:
        programs = running(machine)
        for row, position in enumerate(programs.tolist() if machine.output else ()):
            start = f"pid {tuple([*position, 0, 0][:3])}"
            lines = [] if values else [start + prefix]
            for value, shape, is_signed in zip(values, shapes, signs):
                block = np.broadcast_to(peek(value), (len(programs), *shape))[row, ...]
                if in_hex or not is_float(block.dtype):
                    block = as_signed(block) if is_signed and not in_hex else as_unsigned(block)
                for lane, number in zip(np.ndindex(shape), block.ravel().tolist()):
                    text = format(number, "#x" if in_hex else "f" if is_float(block.dtype) else "d")
                    lines.append(f"{start} idx ({', '.join(map(str, lane))}){prefix}{text}")
            print(*lines, sep="\n", file=machine.output)
        return ()

    return routine


ROWS = {
    "tt.get_program_id": Row(Role.SHAPE, _program_id),
    "tt.get_num_programs": Row(Role.SHAPE, _program_count),
    "tt.assert": Row(Role.EFFECT, _assert),
    "tt.print": Row(Role.EFFECT, _print),
}
