"""How a structured op's loops index its operands."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
)

from nanpass.errors import ProgramError, UnsupportedError
from nanpass.interpreter.kernels.affine import evaluate
from nanpass.interpreter.kernels.contraction import align
from nanpass.scalars.elements import Array


@dataclass(frozen=True)
class Indexing:
    """One operand's indexing map."""

    map: AffineMap

    @property
    def loops(self) -> list[int | None]:
        """For each axis the loop that it follows, or None if its index is any other expression."""
        return [expr.position if isinstance(expr, AffineDimExpr) else None for expr in self.map.results]

    def permuted_loops(self, shape: Sequence[int]) -> list[int] | None:
        """The loops of the axes in order, if the map only permutes loops and adds axes of size 1."""
        loops = [loop for loop in self.loops if loop is not None]
        axes = zip(self.loops, self.map.results, shape, strict=True)
        units = all(loop is not None or (expr == AffineConstantExpr(0) and n == 1) for loop, expr, n in axes)
        return loops if units and len(set(loops)) == len(loops) else None

    def index(self, point: Sequence[int | Array], shape: Sequence[int]) -> tuple[int | Array, ...]:
        index = tuple(evaluate(expr, point, ()) for expr in self.map.results)
        if any(np.min(at) < 0 or np.max(at) >= size for at, size in zip(index, shape, strict=True)):
            raise ProgramError(f"the map {self.map} leaves an operand of shape {tuple(shape)}")
        return index

    def view(self, array: Array, sizes: Sequence[int]) -> Array:
        """The operand with one axis a loop, of size 1 where the map ignores the loop."""
        if (loops := self.permuted_loops(array.shape)) is not None:
            return align(array.reshape([sizes[loop] for loop in loops]), loops, range(len(sizes)))
        if not all(map(_is_linear, self.map.results)):
            return array[self.index(np.indices(sizes, sparse=True), array.shape)]
        # A linear map is a strided view, and has its extremes at the corners of the loop nest.
        corners = np.ix_(*([0, size - 1] for size in sizes))
        self.index(corners, array.shape)
        start = self.index([0] * len(sizes), array.shape)
        strides = []
        for unit in np.eye(len(sizes), dtype=int).tolist():
            moves = (evaluate(expr, unit, ()) - at for expr, at in zip(self.map.results, start))
            strides.append(sum(move * stride for move, stride in zip(moves, array.strides)))
        shape = [size if stride else 1 for size, stride in zip(sizes, strides)]
        # as_strided loses the dtypes of ml_dtypes.
        first = array[tuple(slice(at, None) for at in start)].view(f"V{array.itemsize}")
        return as_strided(first, shape, strides, writeable=False).view(array.dtype)


def _is_linear(expr: AffineExpr) -> bool:
    if not isinstance(expr, AffineBinaryOpExpr):
        return True
    return expr.kind in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul) and all(
        map(_is_linear, (expr.lhs, expr.rhs))
    )


def loop_sizes(indexings: Sequence[Indexing], shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    sizes: dict[int, int] = {}
    for indexing, shape in zip(indexings, shapes, strict=True):
        for loop, size in zip(indexing.loops, shape, strict=True):
            if loop is not None and sizes.setdefault(loop, size) != size:
                raise ProgramError(f"the operands' shapes do not agree: {', '.join(map(str, shapes))}")
    if len(sizes) < indexings[0].map.num_dims:
        raise UnsupportedError("the operands' shapes do not give the size of every loop")
    return tuple(sizes[loop] for loop in range(len(sizes)))


def einsum_maps(*operands: Sequence[str]) -> list[AffineMap]:
    """Maps from a letter an axis, as in `np.einsum`. The last operand's letters are the first loops."""
    letters = list(dict.fromkeys(letter for operand in reversed(operands) for letter in operand))
    return [
        AffineMap(len(letters), 0, tuple(AffineDimExpr(letters.index(letter)) for letter in operand))
        for operand in operands
    ]


_WINDOWED = re.compile(
    r"(conv|depthwise_conv|pooling)(?:_(\d)d)?(?:_(n[a-z]+))?(?:_([a-z]+))?(?:_q|_unsigned)?"
)


def window_maps(name: str, strides: Sequence[int] | None, dilations: Sequence[int] | None) -> list[AffineMap]:
    """The input, kernel and output maps that a name such as `conv_2d_nchw_fchw` spells out."""
    match = _WINDOWED.fullmatch(name)
    assert match is not None
    kind, rank, image, kernel = match.groups()
    image = image or "dhw"[-int(rank) :]
    spatial = [letter for letter in image if letter in "dhw"]
    kernel = "".join(spatial) if kind == "pooling" or kernel is None else kernel
    output = image.replace("c", "f") if kind == "conv" else image + ("m" if "m" in kernel else "")
    # A capital is the position within the window.
    window = [letter.upper() if letter in spatial else letter for letter in kernel]
    kernel_map, output_map = einsum_maps(window, output)
    loop = dict(zip(window, kernel_map.results)) | dict(zip(output, output_map.results))
    for letter, stride, dilation in zip(spatial, strides or (1, 1, 1), dilations or (1, 1, 1)):
        loop[letter] = loop[letter] * int(stride) + loop[letter.upper()] * int(dilation)
    return [
        AffineMap(output_map.num_dims, 0, tuple(loop[letter] for letter in image)),
        kernel_map,
        output_map,
    ]
