"""IREE's `flow` dialect. A dispatch runs once, as one workgroup, on a buffer for each of its tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation

from nanpass.errors import ProgramError, UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels import positions
from nanpass.interpreter.kernels.buffers import new_buffer, unwritten_buffer
from nanpass.interpreter.kernels.casts import reinterpret
from nanpass.interpreter.kernels.positions import integers, sized, spell, updated
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row, declared
from nanpass.interpreter.tables import tensor, util
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_defined_function
from nanpass.ir.ops import Symbols, children, op_name, operand_groups
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.elements import DType, bit_width
from nanpass.semantics.roles import Role

_Launch = Callable[[Machine, Sequence[Value]], object]


def _grouped(op: Operation, routine: Callable[..., Sequence[Value]]) -> Routine:
    """Gives `routine` a sequence for each group of the op's operands."""
    sizes = decoded(op, "operandSegmentSizes")
    groups = [slice(sum(sizes[:at]), sum(sizes[: at + 1])) for at in range(len(sizes))]
    return lambda machine, *operands: routine(machine, *(operands[group] for group in groups))


def viewed_as(machine: Machine, value: Tensor, shape: Sequence[int], dtype: DType) -> Tensor:
    """The same bits, in row-major order, with another shape and element type."""
    if value.dtype != dtype:
        parts = bit_width(dtype) // bit_width(value.dtype)
        if parts > 1:
            value = tensor.reshaped(machine, value, [value.size // parts, parts])
        value = machine.apply(Primitive(Role.BITCAST, lambda array: reinterpret(array, dtype)), value)
    return value if value.shape == tuple(shape) else tensor.reshaped(machine, value, shape)


def view(op: Operation) -> Routine:
    type_ = op.results[0].type

    def routine(machine: Machine, source: Any, source_sizes: Any, sizes: Any) -> Sequence[Tensor]:
        return [viewed_as(machine, source[0], sized(machine, type_, sizes), dtype_of(type_))]

    return _grouped(op, routine)


def _block(machine: Machine, starts: Sequence[Tensor], sizes: Sequence[int], shape: Sequence[int]) -> Any:
    ends = [(start, start + size) for start, size in zip(integers(machine, starts), sizes, strict=True)]
    if not all(0 <= start <= stop <= size for (start, stop), size in zip(ends, shape, strict=True)):
        first = [start for start, _ in ends]
        raise ProgramError(f"a block of {spell(sizes)} at {first} is out of bounds for shape {spell(shape)}")
    return (*(slice(*pair) for pair in ends), ...)


def _slice(machine: Machine, source: Any, _: Any, starts: Any, lengths: Any, sizes: Any) -> Sequence[Tensor]:
    where = _block(machine, starts, list(integers(machine, lengths)), source[0].shape)
    return [move(machine, itemgetter(where), source[0])]


def _update(machine: Machine, target: Any, _: Any, starts: Any, update: Any, sizes: Any) -> Sequence[Tensor]:
    where = _block(machine, starts, update[0].shape, target[0].shape)
    return [move(machine, partial(updated, where), target[0], update[0])]


def _load(machine: Machine, source: Any, _: Any, indices: Any) -> Sequence[Tensor]:
    return [machine.apply(positions.extraction(len(indices)), source[0], *indices)]


def _store(machine: Machine, value: Any, target: Any, _: Any, indices: Any) -> Sequence[Tensor]:
    where = _block(machine, indices, [1] * len(indices), target[0].shape)
    return [move(machine, partial(updated, where), target[0], value[0])]


def _region(op: Operation) -> Routine:
    body = prepare_region(op.regions[0])
    return lambda machine, *sizes: machine.run(body, ())


def _dispatching(op: Operation, launch: _Launch) -> Routine:
    """The kernel takes each argument, and then each result that is not tied to an argument."""
    is_tensor = [isinstance(value.type, TensorType) for value in operand_groups(op)[1]]
    tied = decoded(op, "tied_operands", None) or [-1] * len(op.results)

    def routine(machine: Machine, workload: Any, given: Any, _: Any, sizes: Any) -> Sequence[Value]:
        arguments = [new_buffer(machine, value) if wraps else value for value, wraps in zip(given, is_tensor)]
        outputs, remaining = [], iter(sizes)
        for type_, position in zip(op.result_types, tied, strict=True):
            own_sizes = [next(remaining) for size in shape_of(type_) if size < 0]
            if position < 0:
                shape = sized(machine, type_, own_sizes)
                arguments.append(unwritten_buffer(machine, shape, dtype_of(type_)))
            outputs.append(arguments[position])
        launch(machine, arguments)
        return [machine.load(output) for output in outputs]

    return _grouped(op, routine)


def _workgroups(op: Operation) -> Routine:
    body = prepare_region(op.regions[0])
    return _dispatching(op, lambda machine, arguments: machine.run(body, arguments))


def _dispatch(op: Operation) -> Routine:
    name, symbols = decoded(op, "entry_points")[0], Symbols()
    export = symbols.lookup(op, name)
    executable = export and export.parent_op()
    if export is None or executable is None:
        raise UnsupportedError(f"the executable {name} is not in this module")
    modules = (module for module in children(executable) if op_name(module) == "builtin.module")
    wanted = decoded(export, "function_ref").root_reference.data
    function = next((symbols.table(module).get(wanted) for module in modules), None)
    if function is None or not is_defined_function(function):
        raise UnsupportedError(f"the executable {name} has no body in this module")
    body = prepare_region(function.regions[0])

    def launch(machine: Machine, arguments: Sequence[Value]) -> None:
        calls = machine.calls
        machine.calls = (*calls, op)  # equal dispatches share an executable, so a finding must name this one
        try:
            machine.run(body, arguments)
        finally:
            machine.calls = calls

    return _dispatching(op, launch)


def _moving(routine: Callable[..., Sequence[Value]]) -> Row:
    return Row(Role.MOVE, lambda op: _grouped(op, routine))


ROWS = {
    "flow.dispatch": Row(Role.UNKNOWN, _dispatch),  # the analyses do not look into an executable
    "flow.dispatch.region": Row(Role.CONTROL, _region).having(is_kernel=True),
    "flow.dispatch.workgroups": Row(Role.CONTROL, _workgroups).having(is_kernel=True),
    "flow.dispatch.tie_shape": util.UNCHANGED,
    "flow.executable": declared(is_kernel=True),
    "flow.return": YIELD,
    "flow.tensor.constant": util.CONSTANT,
    "flow.tensor.dynamic_constant": util.CONSTANT,
    "flow.tensor.empty": tensor.ROWS["tensor.empty"],
    "flow.tensor.alloca": tensor.ROWS["tensor.empty"],
    "flow.tensor.splat": tensor.ROWS["tensor.splat"],
    "flow.tensor.reshape": Row(Role.MOVE, view),
    "flow.tensor.bitcast": Row(Role.BITCAST, view),
    "flow.tensor.slice": _moving(_slice),
    "flow.tensor.update": _moving(_update),
    "flow.tensor.load": _moving(_load),
    "flow.tensor.store": _moving(_store),
    **{f"flow.tensor.{name}": util.UNCHANGED for name in ("clone", "barrier", "transfer", "tie_shape")},
}
