"""The `eager` dialect: what a recorded run needs beside ATen's operators. See `build/storages.py`."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from operator import methodcaller

import numpy as np
from xdsl.ir import Attribute, Operation

from nanpass.interpreter.kernels.casts import cast_types, reinterpret
from nanpass.interpreter.kernels.strided import Strided
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Draw, Primitive
from nanpass.interpreter.rows import Allocation, Routine, Row, applying, primitive
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of, shape_of
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.arithmetic import COMPLEX, IMAGINARY, REAL
from nanpass.semantics.roles import Role


def _places(op: Operation, first: Attribute, second: Attribute) -> tuple[Strided, Strided]:
    numbers, shape = decoded(op, "places"), shape_of(first)
    offset, *strides = numbers[len(shape) + 1 :]
    return Strided(shape, numbers[0], numbers[1 : len(shape) + 1]), Strided(
        shape_of(second), offset, tuple(strides)
    )


def _read(op: Operation) -> Callable[[Array], Array]:
    source, target = _places(op, op.operands[0].type, op.results[0].type)
    return lambda array: target.of(source.holding(array, target.end))


def _memory_read(op: Operation) -> list[Allocation]:
    source, target = _places(op, op.operands[0].type, op.results[0].type)
    return [([max(source.end, target.end)], dtype_of(op.results[0].type).itemsize)]


def _write(op: Operation) -> Callable[[Array, Array], Array]:
    base, part = _places(op, *op.operand_types)
    (length,) = shape_of(op.results[0].type)

    def kernel(old: Array, new: Array) -> Array:
        memory = np.zeros(length, old.dtype)
        base.of(memory)[...] = old
        part.of(memory)[...] = new
        return memory

    return kernel


def _reinterpret(op: Operation) -> Routine:
    """The same memory, flat, in another element type. A complex number is its two parts."""
    source, target = cast_types(op)
    source_part, target_part = map(_part, (source, target))

    def routine(machine: Machine, value: Tensor) -> Sequence[Tensor]:
        if source.kind == "c":
            parts = [machine.apply(applying(part, source_part), value) for part in (REAL, IMAGINARY)]
            value = move(machine, lambda *parts: np.stack(parts, -1).reshape(-1), *parts)
        if source_part != target_part:
            if (group := target_part.itemsize // source_part.itemsize) > 1:
                value = move(machine, methodcaller("reshape", -1, group), value)
            value = machine.apply(Primitive(Role.BITCAST, partial(_same_bits, target_part)), value)
            value = move(machine, methodcaller("reshape", -1), value)
        if target.kind == "c":
            parts = [move(machine, lambda array, at=at: array[at::2], value) for at in (0, 1)]
            value = machine.apply(applying(COMPLEX, target), *parts)
        return [value]

    return routine


def _part(dtype: DType) -> DType:
    return np.empty(0, dtype).real.dtype


def _same_bits(dtype: DType, array: Array) -> Array:
    """PyTorch's bool is a byte."""
    array = array.view(np.uint8) if array.dtype.kind == "b" else array
    return reinterpret(array, np.dtype(np.uint8) if dtype.kind == "b" else dtype).view(dtype)


def _kept(op: Operation) -> Routine:
    """If `aligned`, an operand of a result's shape enters it element by element, or is overwritten."""
    is_aligned = decoded(op, "aligned", False)

    def giving(array: Array, draw: Draw | None) -> Primitive:
        def reach(position: int, mask: Array, arrays: Sequence[Array]) -> Array:
            return mask if is_aligned and mask.shape == array.shape else np.asarray(mask.max())

        return Primitive(
            Role.OPAQUE,
            lambda *_: array,
            reach=reach,
            swallows=not is_aligned,
            is_repeatable=False,
            draw=draw,
        )

    support = decoded(op, "support", None)
    draws = [Draw(*each) for each in json.loads(support)] if support else []
    primitives = [giving(np.array(array), draw) for array, draw in zip_longest(decoded(op, "values"), draws)]
    if decoded(op, "quantizes", False):  # a cast that clamps, and so loses only NaN and inf
        kernel = primitives[0].kernel
        cast = Primitive(
            Role.CAST, kernel, holds=lambda array: np.isfinite(widen(array)), is_repeatable=False
        )
        return lambda machine, operand, *scales: [machine.apply(cast, operand)]
    return lambda machine, *operands: [machine.apply(each, *operands) for each in primitives]


def _unwritten(op: Operation) -> Primitive:
    """Memory that a kernel is to fill. An operand gives it contents, which are no less undefined."""
    zeros = np.broadcast_to(np.zeros((), dtype_of(op.results[0].type)), shape_of(op.results[0].type))
    return Primitive(Role.EMPTY, lambda array=zeros: array, unset=np.asarray(True))


def _use(machine: Machine, value: Tensor) -> Sequence[Tensor]:
    machine.use(value)
    return ()


ROWS = {
    "eager.read": replace(primitive(Role.MOVE, _read), allocations=_memory_read),
    "eager.write": primitive(Role.MOVE, _write),
    "eager.reinterpret": Row(Role.OPAQUE, _reinterpret),
    "eager.kept": Row(Role.OPAQUE, _kept),
    "eager.unwritten": Row(Role.EMPTY, _unwritten),
    "eager.use": Row(Role.EFFECT, lambda op: _use),
}
