"""Which result elements a marked operand element enters. The primitive's role alone says."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.marks import Mark, Marks, State, add, in_state, marks_of, union
from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import BOOL, Array, DType
from nanpass.semantics.roles import Role


def moved(primitive: Primitive, operands: Sequence[Tensor]) -> Marks:
    """The marks after a MOVE: its own kernel moves the masks."""
    data = [position for position in range(len(operands)) if position not in primitive.indices]
    masks_by_mark: dict[Mark, dict[int, Array]] = {}
    for position in data:
        for mark, mask in marks_of(operands[position]).items():
            masks_by_mark.setdefault(mark, {})[position] = mask
    marks: Marks = {}
    blanks: dict[DType, list[Array]] = {}
    for mark, masks in masks_by_mark.items():
        if len(data) == 1 and (only := masks[data[0]]).size == 1:
            marks[mark] = only.reshape(())
            continue
        dtype = np.result_type(*masks.values())
        if dtype not in blanks:
            blanks[dtype] = [
                peek(operand) if position in primitive.indices else _blank(operand.shape, dtype)
                for position, operand in enumerate(operands)
            ]
        arrays = list(blanks[dtype])
        for position, mask in masks.items():
            mask, shape = mask.astype(dtype, copy=False), arrays[position].shape
            arrays[position] = mask if mask.shape == shape else np.broadcast_to(mask, shape)
        add(marks, mark, primitive.kernel(*arrays))
    return marks


@lru_cache(256)
def _blank(shape: tuple[int, ...], dtype: DType) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)


def reached(
    primitive: Primitive, position: int, mask: Array, arrays: Sequence[Array], result: Array
) -> Array:
    """`mask`, on the operand at `position`, as a mask that broadcasts to the result."""
    role = primitive.role
    if role is Role.SELECT and position:
        condition = compact(arrays[0])
        return np.asarray(mask * (condition if position == 1 else ~condition))
    if role is Role.BITCAST and arrays[0].ndim != result.ndim:
        whole = np.broadcast_to(mask, arrays[0].shape)
        return whole[..., None] if whole.ndim < result.ndim else np.asarray(whole.max(-1))
    if not role.mixes_elements:
        return mask
    if role is Role.SORT and position == 0:
        return np.asarray(primitive.kernel(np.broadcast_to(mask, arrays[0].shape)))
    if primitive.reach is None:
        return np.asarray(mask.max())
    if role is Role.OPAQUE:
        whole = np.broadcast_to(mask, arrays[position].shape)
        reach = np.asarray(primitive.reach(position, whole, arrays))
        return _fitted(reach * mask.max() if reach.dtype == BOOL else reach, result)
    # These only reduce and align, so a mask need not be written out for them.
    return np.asarray(primitive.reach(position, compact(_with_rank(mask, arrays[position])), arrays))


def _with_rank(mask: Array, array: Array) -> Array:
    if not array.size:
        return np.broadcast_to(mask, array.shape)
    return mask.reshape((1,) * (array.ndim - mask.ndim) + mask.shape)


def _fitted(mask: Array, result: Array) -> Array:
    """Results of one op may differ in rank; they share their leading, batch axes."""
    mask = mask.reshape(mask.shape + (1,) * (result.ndim - mask.ndim))
    others = tuple(a for a in range(mask.ndim) if a >= result.ndim or mask.shape[a] != result.shape[a])
    mask = np.asarray(mask.max(others, keepdims=True, initial=0))
    return mask.reshape(mask.shape[: result.ndim])


def carried(primitive: Primitive, operands: Sequence[Tensor], result: Array, position: int) -> Marks:
    """The marks of one operand, on the result."""
    arrays = [peek(operand) for operand in operands]
    marks: Marks = {}
    for mark, mask in marks_of(operands[position]).items():
        if primitive.role is Role.LOGIC and mark.state is State.TAINTED and not mark.poison:
            mask = mask * ~_decides_alone(primitive, operands, 1 - position)
        mask = reached(primitive, position, mask, arrays, result)
        if primitive.role is Role.REDUCE and mark.state is State.TAINTED and not mark.poison and not position:
            mask = mask * ~_is_settled(primitive, operands)
        add(marks, mark, mask)
    return marks


def all_carried(primitive: Primitive, operands: Sequence[Tensor], result: Array) -> Marks:
    """The marks of all the operands, on the result."""
    marks: Marks = {}
    for position in range(len(operands)):
        for mark, mask in carried(primitive, operands, result, position).items():
            add(marks, mark, mask)
    return marks


def _is_settled(reduction: Primitive, operands: Sequence[Tensor]) -> Array:
    """Where an `any`, an `all` or a search for the first true does not need the tainted truth values.

    That is where it gives the same with all of them false as with all of them true.
    """
    truths, *others = map(peek, operands)
    is_logic = reduction.function is not None and reduction.function.role is Role.LOGIC
    if truths.dtype != BOOL or not (is_logic or reduction.picks):
        return np.asarray(False)
    tainted = in_state(marks_of(operands[0]), State.TAINTED)
    low, high = (reduction.kernel(np.where(tainted, truth, truths), *others) for truth in (False, True))
    pairs = zip(low, high) if isinstance(low, tuple) else [(low, high)]
    return ~union(np.asarray(first != second) for first, second in pairs)


def _decides_alone(primitive: Primitive, operands: Sequence[Tensor], position: int) -> Array:
    """Where an untainted operand of `and` is false, or of `or` true."""
    array = peek(operands[position])
    if array.dtype != BOOL:
        return np.asarray(False)
    settled = primitive.kernel(array, np.asarray(True)) == primitive.kernel(array, np.asarray(False))
    return np.asarray(settled & ~in_state(marks_of(operands[position]), State.TAINTED))
