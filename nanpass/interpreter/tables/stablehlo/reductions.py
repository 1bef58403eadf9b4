"""StableHLO's ops that apply a region across a tensor."""

from collections.abc import Sequence

from xdsl.ir import Operation

from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels.comparators import Comparator
from nanpass.interpreter.kernels.pooling import reduce_window, select_and_scatter
from nanpass.interpreter.kernels.reduction import Fold
from nanpass.interpreter.kernels.sorting import reorder
from nanpass.interpreter.kernels.windows import Window
from nanpass.interpreter.lanes import run_lanes
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables.stablehlo.decoding import integers, promoter
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, shape_of
from nanpass.semantics.roles import Role


def _reduce(op: Operation) -> Routine:
    fold, axes, count, promote = (
        Fold.of_region(op.regions[0]),
        integers(op, "dimensions"),
        len(op.results),
        promoter(op),
    )
    return lambda machine, *operands: fold(
        machine, promote(machine, operands[:count]), promote(machine, operands[count:]), axes
    )


def _window(op: Operation) -> Window:
    ones = [1] * len(shape_of(op.operands[0].type))
    return Window(
        dimensions=integers(op, "window_dimensions", ones),
        strides=integers(op, "window_strides", ones),
        padding=integers(op, "padding", [[0, 0]] * len(ones)),
        base_dilations=integers(op, "base_dilations", ones),
        window_dilations=integers(op, "window_dilations", ones),
    )


def _reduce_window(op: Operation) -> Routine:
    fold, window, count, promote = Fold.of_region(op.regions[0]), _window(op), len(op.results), promoter(op)
    return lambda machine, *operands: reduce_window(
        machine, window, promote(machine, operands[:count]), promote(machine, operands[count:]), fold
    )


def _select_and_scatter(op: Operation) -> Routine:
    select, fold = prepare_region(op.regions[0]), Fold.of_region(op.regions[1])
    window, promote = _window(op), promoter(op)

    def routine(machine: Machine, operand: Tensor, source: Tensor, start: Tensor) -> Sequence[Tensor]:
        [source], [start] = promote(machine, [source]), promote(machine, [start])
        return [select_and_scatter(machine, window, operand, source, start, select, fold)]

    return routine


def _map(op: Operation) -> Routine:
    body, dtypes = prepare_region(op.regions[0]), [dtype_of(op.results[0].type)]
    return lambda machine, *inputs: run_lanes(machine, body, inputs, inputs[0].shape, dtypes)


def _sort(op: Operation) -> Routine:
    comparator, dimension = Comparator(op.regions[0]), decoded(op, "dimension", -1)

    def routine(machine: Machine, *inputs: Tensor) -> Sequence[Tensor]:
        axis = range(inputs[0].ndim)[dimension]
        order = comparator.order(machine.untraced(), list(map(machine.sample, inputs)), axis)
        return reorder(machine, order, inputs, comparator.keys, axis)

    return routine


ROWS = {
    "map": Row(Role.STRUCTURED, _map),
    "reduce": Row(Role.REDUCE, _reduce),
    "reduce_window": Row(Role.REDUCE, _reduce_window),
    "select_and_scatter": Row(Role.STRUCTURED, _select_and_scatter),
    "sort": Row(Role.SORT, _sort),
}
