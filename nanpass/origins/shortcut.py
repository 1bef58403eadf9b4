"""The quick way past a primitive, for what happens at nearly every op of a run that has gone bad.

A NaN or a tainted value goes on as it is, and the op may make NaNs of its own. Where more happens, such as
an inf that is met or a NaN that is turned finite, the shortcut gives up and `fates` decides. A test holds
the two to the same findings.
"""

import cmath
from collections.abc import Sequence

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.fates import PRODUCTS
from nanpass.origins.marks import ALL, Marks, State, Tracked, add, is_whole, joined, tracked, union
from nanpass.origins.reach import reached
from nanpass.origins.recorder import Recorder
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role


def shortcut(
    recorder: Recorder, primitive: Primitive, operands: Sequence[Tensor], result: Array
) -> Tensor | None:
    """The result with its marks, or None where there is no shortcut."""
    if primitive.holds is not None or recorder.machine.step.assumes or not result.size:
        return None
    if (marks := _carried(primitive, operands, result)) is None:
        return None
    old = [mask for mark, mask in marks.items() if mark.state is State.NAN] if marks else []
    if is_finite(result):
        return None if old else tracked(result, marks)
    if (nan := _only_nans(result)) is None:
        return None
    if primitive.function in PRODUCTS and recorder.history.follows_select(list(map(peek, operands))):
        return None
    if old:
        if nan is ALL and is_whole(old[0]):
            return Tracked(result, marks)
        explained = union(old)
        if np.count_nonzero(explained > nan):
            return None
        if not np.count_nonzero(nan := np.asarray(nan > explained)):
            return Tracked(result, marks)
    if result.ndim:  # so that each element gets a number of its own
        nan = np.broadcast_to(nan, np.broadcast_shapes(nan.shape, compact(result).shape))
    return Tracked(result, joined(marks, recorder.computed_nans(primitive, operands, result, nan)))


def _carried(primitive: Primitive, operands: Sequence[Tensor], result: Array) -> Marks | None:
    """The operands' marks on the result, if they are only of NaNs and tainted values."""
    role = primitive.role
    marks: Marks = {}
    for position, operand in enumerate(operands):
        if not isinstance(operand, Tracked):
            continue
        if operand.saturated is not None or not _passes_plainly(primitive):
            return None
        own = operand.marks
        for mark in own:
            if mark.state is not State.NAN and mark.state is not State.TAINTED:
                return None
        if role is Role.SELECT and position and operands[0].size == 1:
            if bool(peek(operands[0])) != (position == 1):
                continue
        elif role.mixes_elements or (role is Role.SELECT and position):
            arrays, own = list(map(peek, operands)), {}
            for mark, mask in operand.marks.items():
                add(own, mark, reached(primitive, position, mask, arrays, result))
        marks = joined(marks, own)
    return marks


def _passes_plainly(primitive: Primitive) -> bool:
    """Logic, and a reduction that picks, may not need a tainted value; a bitcast may change the shape."""
    role = primitive.role
    if role.is_elementwise:
        return role is not Role.LOGIC and role is not Role.BITCAST
    return role is Role.CONTRACT


def is_finite(result: Array) -> bool:
    """`all_finite`, and quicker for a scalar."""
    return all_finite(result) if result.ndim else cmath.isfinite(result.item())


def _only_nans(result: Array) -> Array | None:
    """Where the NaNs of a result with bad elements are, or None if it has an inf."""
    if not result.ndim:
        return ALL if cmath.isnan(result.item()) else None
    values = widen(compact(result))
    nan = np.isnan(values)
    if (count := np.count_nonzero(nan)) == nan.size:
        return ALL
    return np.asarray(nan) if count + np.count_nonzero(np.isfinite(values)) == nan.size else None
