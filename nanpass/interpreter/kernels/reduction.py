"""Folding an axis with a known op or with a region."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.interpreter.body import Body, prepare_fragment
from nanpass.interpreter.lanes import broadcast, move, run_lanes
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive, Reach, Role
from nanpass.interpreter.values import Value, peek
from nanpass.scalars.conversion import round_to, widen
from nanpass.scalars.elements import BOOL, Array, is_float, is_integer


def reduction(ufunc: np.ufunc, axes: Sequence[int]) -> Primitive:
    """Takes an array and a start value that broadcasts to the result. Narrow floats are folded in f32."""
    axes = tuple(axes)
    picks = ufunc in (np.maximum, np.minimum, np.fmax, np.fmin)

    def kernel(array: Array, start: Array) -> Array:
        dtype = start.dtype
        if any(array.shape[axis] == 0 for axis in axes):
            return np.broadcast_to(start, [size for axis, size in enumerate(array.shape) if axis not in axes])
        array, start = _computable(array), _computable(start)
        result = np.asarray(ufunc(start, ufunc.reduce(array, axes, dtype=start.dtype)))
        if picks and is_float(dtype) and not result.all():
            result = _order_zeros(result, array, start, axes, ufunc in (np.minimum, np.fmin))
        return round_to(result, dtype) if is_float(dtype) else result.astype(dtype, copy=False)

    combiner = Role.PICK if picks else Role.KEEPING
    return Primitive(Role.REDUCE, kernel, reach=_reach(axes, 1), combiner=combiner)


def _computable(array: Array) -> Array:
    return array.astype(np.int8) if array.dtype.kind == "V" and is_integer(array.dtype) else widen(array)


def _order_zeros(result: Array, array: Array, start: Array, axes: tuple[int, ...], least: bool) -> Array:
    """IEEE puts -0 below +0, and NumPy gives whichever it met first."""
    wins = ((array == 0) & (np.signbit(array) == least)).any(axes) | (start == 0) & (
        np.signbit(start) == least
    )
    return np.where((result == 0) & wins, result.dtype.type(-0.0 if least else 0.0), result)


def _reach(axes: tuple[int, ...], inputs: int) -> Reach:
    return lambda position, mask, operands: np.asarray(mask.any(axes)) if position < inputs else mask


# The ops that a fold may regroup, by the last word of their name in any dialect.
_UFUNCS: dict[str, np.ufunc] = {
    **dict.fromkeys(("add", "addf", "addi"), np.add),
    **dict.fromkeys(("multiply", "mul", "mulf", "muli"), np.multiply),
    **dict.fromkeys(("maximum", "maximumf", "maxsi"), np.maximum),
    **dict.fromkeys(("minimum", "minimumf", "minsi"), np.minimum),
    **dict.fromkeys(("and", "andi"), np.bitwise_and),
    **dict.fromkeys(("or", "ori"), np.bitwise_or),
    **dict.fromkeys(("xor", "xori"), np.bitwise_xor),
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
}


def combining_ufunc(op: Operation) -> np.ufunc | None:
    """The ufunc that computes an associative and commutative op."""
    from nanpass.ir.ops import op_name
    from nanpass.ir.types import dtype_of

    dialect, _, name = op_name(op).partition(".")
    if dialect not in ("arith", "stablehlo", "nanpass") or name not in _UFUNCS:
        return None
    # On i1, arith wraps and compares signed; NumPy does neither.
    if dialect == "arith" and dtype_of(op.results[0].type) == BOOL and name not in ("andi", "ori", "xori"):
        return None
    return _UFUNCS[name]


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
        self.ufunc = None
        if len(ops) == 1 == len(accumulators) == len(elements) and list(results) == list(ops[0].results):
            combines_both = set(ops[0].operands) == {accumulators[0], elements[0]}
            self.ufunc = combining_ufunc(ops[0]) if combines_both else None

    @staticmethod
    def of_block(op: Operation) -> "Fold":
        """For a region whose arguments are the accumulators and then the elements, as in StableHLO."""
        block = op.regions[0].block
        *ops, terminator = block.ops
        count = len(block.args) // 2
        return Fold(block.args[:count], block.args[count:], ops, terminator.operands)

    def __call__(
        self, machine: Machine, inputs: Sequence[Value], starts: Sequence[Value], axes: Sequence[int]
    ) -> Sequence[Value]:
        """Reduces `inputs`, all of one shape, along `axes`. The start values broadcast to the results."""
        if self.ufunc is not None:
            return [machine.apply(reduction(self.ufunc, axes), inputs[0], starts[0])]
        shape = tuple(size for axis, size in enumerate(inputs[0].shape) if axis not in axes)
        rows = [move(machine, lambda x: _as_rows(x, axes), value) for value in inputs]
        results = [broadcast(machine, start, shape) for start in starts]
        for step in range(len(peek(rows[0]))):
            elements = [move(machine, itemgetter(step), row) for row in rows]
            results = run_lanes(machine, self.body, [*results, *elements], shape, [r.dtype for r in results])
        return results


def _as_rows(array: Array, axes: Sequence[int]) -> Array:
    """The array with `axes` joined into one, in front."""
    axes = sorted(axes)
    moved = np.moveaxis(array, axes, range(len(axes)))
    return moved.reshape((int(np.prod(moved.shape[: len(axes)])), *moved.shape[len(axes) :]))
