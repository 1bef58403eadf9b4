"""The quick ways past a primitive, for what happens at many ops of a run.

In a run that has gone bad, a NaN or a tainted value goes on as it is, and the op may make NaNs of its own. In
a healthy one, the -inf of a mask goes on as it is or ends. Where more happens, the shortcut gives up and
`propagation` decides. A test holds the two to the same findings.
"""

import cmath
from collections.abc import Sequence

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.marks import ALL, Marks, State, Tracked, add, is_whole, joined, marks_of, tracked, union
from nanpass.origins.reach import all_carried, reached
from nanpass.origins.recorder import Recorder
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.scalars.scan import all_finite
from nanpass.semantics.roles import Role

_PLAIN = (State.NAN, State.TAINTED)
_NONE = np.asarray(False)


def shortcut(
    recorder: Recorder, primitive: Primitive, operands: Sequence[Tensor], result: Array
) -> Tensor | None:
    """The result with its marks, or None where there is no shortcut."""
    if primitive.holds is not None or recorder.machine.step.assumes or not result.size:
        return None
    if (passed := _passed(primitive, operands, result)) is None:
        return None
    marks, explained = passed
    if is_finite(result):
        return _plain(result, marks, _NONE) if explained is _NONE else None
    if (nan := _only_nans(result)) is None:
        return None
    new = nan
    if explained is not _NONE:
        if nan is ALL and is_whole(explained):
            return _plain(result, marks, ALL)
        if np.count_nonzero(explained > nan):
            return None
        if not np.count_nonzero(new := np.asarray(nan > explained)):
            return _plain(result, marks, nan)
    if any(mark.is_undefined for mark in marks):
        return None
    if result.ndim and new.shape != result.shape:  # so that each element gets a number of its own
        new = np.broadcast_to(new, np.broadcast_shapes(new.shape, compact(result).shape))
    return _plain(result, joined(marks, recorder.computed_nans(primitive, operands, result, new)), nan)


def masks_only(primitive: Primitive, operands: Sequence[Tensor], result: Array) -> Tensor | None:
    """As `shortcut`, where all marks are of intended infs. Attention's scores are too large to scan often."""
    role, states = primitive.role, {mark.state for operand in operands for mark in marks_of(operand)}
    if states != {State.INTENDED} or primitive.holds is not None or role in (Role.BITCAST, Role.SORT):
        return None
    if role is not Role.SELECT and is_finite(result):
        return result
    if role is not Role.SELECT and not (role.is_elementwise and role.keeps_bad):
        return None
    marks = all_carried(primitive, operands, result)
    is_explained = role is Role.SELECT or _has_only_infs_at(union(marks.values()), result)
    return tracked(result, marks) if is_explained else None


def _has_only_infs_at(mask: Array, result: Array) -> bool:
    """The result is known to be bad under the mask, so it is enough to count."""
    values = widen(compact(result))
    if values.dtype.kind == "c" or np.isnan(values.max()):
        return False
    infs = np.count_nonzero(np.isinf(values)) * (result.size // values.size)
    return bool(infs == np.count_nonzero(mask) * (result.size // mask.size))


def _plain(result: Array, marks: Marks, nans: Array) -> Tensor:
    if not marks:
        return result
    value = Tracked(result, marks)
    value.plain_nans = nans
    return value


def _passed(primitive: Primitive, operands: Sequence[Tensor], result: Array) -> tuple[Marks, Array] | None:
    """The operands' marks on the result, and where those of NaNs are."""
    role = primitive.role
    marks: Marks = {}
    explained = _NONE
    for position, operand in enumerate(operands):
        if not isinstance(operand, Tracked):
            continue
        if not role.needs_what_enters or (nans := _plain_nans(operand)) is None:
            return None
        own = operand.marks
        if role is Role.SELECT and position and operands[0].size == 1:
            if bool(peek(operands[0])) != (position == 1):
                continue
        elif role.mixes_elements or (role is Role.SELECT and position):
            arrays, own = list(map(peek, operands)), {}
            for mark, mask in operand.marks.items():
                add(own, mark, reached(primitive, position, mask, arrays, result))
            nans = _where_nans(own)
        marks = joined(marks, own)
        if nans is not _NONE and explained is not ALL:
            explained = nans if explained is _NONE or nans is ALL else np.asarray(explained | nans)
    return marks, explained


def _plain_nans(value: Tracked) -> Array | None:
    """Where its NaNs are, or None if it has marks of anything but NaNs and tainted values."""
    if value.plain_nans is None and value.saturated is None and all(m.state in _PLAIN for m in value.marks):
        value.plain_nans = _where_nans(value.marks)
    return value.plain_nans


def _where_nans(marks: Marks) -> Array:
    masks = [mask for mark, mask in marks.items() if mark.state is State.NAN]
    return _NONE if not masks else ALL if is_whole(masks[0]) else union(masks)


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
