"""Reducing axes with a known op or with a region."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np
from xdsl.ir import Operation, Region, SSAValue

from nanpass.interpreter.body import Body, prepare_fragment
from nanpass.interpreter.kernels.selection import is_associative, only_selects, select_in_pairs
from nanpass.interpreter.lanes import broadcast, move, run_lanes
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive, Reach
from nanpass.interpreter.rows import function_of
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.types import dtype_of
from nanpass.scalars.conversion import as_numpy_type, round_to
from nanpass.scalars.elements import Array, is_float
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role


def reduction(function: Function, axes: Sequence[int]) -> Primitive:
    """Takes an array and a start value that broadcasts to the result. Narrow floats are folded in f32."""
    axes, ufunc, picks = tuple(axes), function.ufunc, function.role is Role.PICK
    assert ufunc is not None

    def kernel(array: Array, start: Array) -> Array:
        dtype = start.dtype
        if any(array.shape[axis] == 0 for axis in axes):
            return np.broadcast_to(start, [size for axis, size in enumerate(array.shape) if axis not in axes])
        array, start = as_numpy_type(array), as_numpy_type(start)
        result = np.asarray(ufunc(start, ufunc.reduce(array, axes, dtype=start.dtype, initial=None)))
        if picks and is_float(dtype) and not result.all():
            result = _order_zeros(result, array, start, axes, ufunc in (np.minimum, np.fmin))
        return round_to(result, dtype) if is_float(dtype) else result.astype(dtype, copy=False)

    combiner = Role.PICK if picks else Role.KEEPING
    return Primitive(Role.REDUCE, kernel, function, reach=_reach(axes, 1), combiner=combiner, axes=axes)


def _order_zeros(result: Array, array: Array, start: Array, axes: tuple[int, ...], least: bool) -> Array:
    """IEEE puts -0 below +0, and NumPy gives whichever it met first."""
    wins = ((array == 0) & (np.signbit(array) == least)).any(axes) | (start == 0) & (
        np.signbit(start) == least
    )
    return np.where((result == 0) & wins, result.dtype.type(-0.0 if least else 0.0), result)


def _reach(axes: tuple[int, ...], inputs: int) -> Reach:
    return lambda position, mask, operands: (
        np.asarray(mask.max(axes, initial=0)) if position < inputs else mask
    )


class Fold:
    """A combiner, `(accumulators, elements) -> accumulators`, made ready to reduce arrays."""

    def __init__(
        self,
        accumulators: Sequence[SSAValue],
        elements: Sequence[SSAValue],
        ops: Sequence[Operation],
        results: Sequence[SSAValue],
    ) -> None:
        self.body: Body = prepare_fragment([*accumulators, *elements], ops, results)
        self.elements = len(elements)
        self.function: Function | None = None
        """What the body computes, if that is one function which may be regrouped."""
        if len(ops) == 1 == len(accumulators) == len(elements) and list(results) == list(ops[0].results):
            action = self.body.steps[0].action
            function = action.function if isinstance(action, Primitive) else None
            if function and function.ufunc and set(ops[0].operands) == {accumulators[0], elements[0]}:
                self.function = function
        # For an argmax and its like: which element is of each accumulator's kind.
        self.pairing = None if self.function else only_selects(self.body, accumulators, elements)
        self._picked = tuple(
            _combining(results[at], {accumulators[at], elements[at]}) for at in range(len(self.pairing or ()))
        )
        self._associative: dict[bool, bool] = {}

    @staticmethod
    def of_region(region: Region) -> "Fold":
        """For a region whose arguments are the accumulators and then the elements, as in StableHLO."""
        block = region.block
        *ops, terminator = block.ops
        count = len(block.args) // 2
        return Fold(block.args[:count], block.args[count:], ops, terminator.operands)

    def __call__(
        self, machine: Machine, inputs: Sequence[Tensor], starts: Sequence[Tensor], axes: Sequence[int]
    ) -> Sequence[Tensor]:
        """Reduces `inputs`, all of one shape, along `axes`. The start values broadcast to the results."""
        if self.function is not None:
            return self.run_as_combiner(machine, reduction(self.function, axes), inputs[0], starts[0])
        if self.pairing is None:
            return self._in_order(machine, inputs, starts, axes)
        count, bare = len(inputs), machine.untraced()

        def kernel(*arrays: Array) -> tuple[Array, ...]:
            return tuple(self._selecting(bare, arrays[:count], arrays[count:], axes))

        axes = tuple(axes)
        primitive = Primitive(
            Role.REDUCE, kernel, reach=_reach(axes, count), combiner=Role.PICK, axes=axes, picked=self._picked
        )
        return machine.apply_many(primitive, *inputs, *starts)

    def run_as_combiner(self, machine: Machine, primitive: Primitive, *operands: Tensor) -> Sequence[Tensor]:
        """Applies a primitive in the place of the one combining op, which an overflow then names."""
        slots = tuple(range(len(operands)))
        step = replace(self.body.steps[0], action=primitive, operands=slots, frees=slots)
        return machine.run_on_tensors(Body(slots, [step]), operands)

    def _selecting(
        self, machine: Machine, inputs: Sequence[Array], starts: Sequence[Array], axes: Sequence[int]
    ) -> Sequence[Array]:
        pairing = self.pairing
        assert pairing is not None

        def combine(left: Sequence[Array], right: Sequence[Array]) -> Sequence[Array]:
            elements = [right[pairing.index(position)] for position in range(len(right))]
            return [peek(x) for x in machine.run_on_tensors(self.body, [*left, *elements])]

        with_nan = any(is_float(x.dtype) and bool(np.isnan(x).any()) for x in (*inputs, *starts))
        if with_nan not in self._associative:
            self._associative[with_nan] = is_associative(combine, [x.dtype for x in starts], with_nan)
        if not self._associative[with_nan]:
            return [peek(x) for x in self._in_order(machine, inputs, starts, axes)]
        return select_in_pairs(combine, [_as_rows(inputs[position], axes) for position in pairing], starts)

    def _in_order(
        self, machine: Machine, inputs: Sequence[Tensor], starts: Sequence[Tensor], axes: Sequence[int]
    ) -> Sequence[Tensor]:
        shape = tuple(size for axis, size in enumerate(inputs[0].shape) if axis not in axes)
        rows = [move(machine, lambda x: _as_rows(x, axes), value) for value in inputs]
        results = [broadcast(machine, start, shape) for start in starts]
        for step in range(rows[0].shape[0]):
            elements = [move(machine, itemgetter(step), row) for row in rows[: self.elements]]
            results = run_lanes(machine, self.body, [*results, *elements], shape, [r.dtype for r in results])
        return results


def _combining(result: SSAValue, pair: set[SSAValue]) -> Function | None:
    """The function that gives the result from just these two values."""
    op = result.owner
    if not isinstance(op, Operation) or set(op.operands) != pair or not is_float(dtype_of(result.type)):
        return None
    return function_of(op)


def _as_rows(array: Array, axes: Sequence[int]) -> Array:
    """The array with `axes` joined into one, in front."""
    axes = sorted(axes)
    moved = np.moveaxis(array, axes, range(len(axes)))
    return moved.reshape((int(np.prod(moved.shape[: len(axes)])), *moved.shape[len(axes) :]))
