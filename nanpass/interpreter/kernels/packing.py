"""Cutting some axes of a tensor into tiles and joining them again: `linalg.pack` and `linalg.unpack`."""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.kernels.buffers import contents, delivered
from nanpass.interpreter.kernels.positions import integers, merged, spell
from nanpass.interpreter.kernels.windows import pad
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.values import Shaped, Tensor
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import operand_groups
from nanpass.scalars.elements import Array


class _Tiling:
    """How the axes of a plain tensor lie in its packed form: the tiles' positions, then a tile's axes."""

    def __init__(self, op: Operation, tiles: Sequence[int], plain: Sequence[int], packed: Sequence[int]):
        tiled, rank = decoded(op, "inner_dims_pos"), len(plain)
        outer = list(decoded(op, "outer_dims_perm", None) or range(rank))
        if list(packed[rank:]) != list(tiles) or min(tiles, default=1) < 1:
            raise ProgramError(f"the packed shape {spell(packed)} does not end in the tile {spell(tiles)}")
        self.order: list[int] = []
        """The packed axes, with each axis of a tile just after the axis of its positions."""
        self.padded: list[int] = []
        """The plain shape, rounded up to whole tiles."""
        for axis in range(rank):
            parts = [outer.index(axis), *([rank + tiled.index(axis)] if axis in tiled else [])]
            self.order += parts
            self.padded.append(int(np.prod([packed[part] for part in parts])))
            if self.padded[-1] < plain[axis] or (axis not in tiled and self.padded[-1] != plain[axis]):
                raise ProgramError(f"the shape {spell(plain)} cannot be packed into {spell(packed)}")


def pack(op: Operation) -> Routine:
    static_tiles, has_padding = decoded(op, "static_inner_tiles"), bool(operand_groups(op)[2])

    def routine(machine: Machine, source: Shaped, dest: Shaped, *others: Tensor) -> Sequence[Tensor]:
        tiles = merged(static_tiles, integers(machine, others[has_padding:]))
        tiling, value = _Tiling(op, tiles, source.shape, dest.shape), contents(machine, source)
        missing = [padded - size for padded, size in zip(tiling.padded, source.shape)]
        if any(missing):
            if not has_padding:
                raise ProgramError(
                    f"the shape {spell(source.shape)} does not fill {spell(dest.shape)}, "
                    "and the op has no padding value"
                )
            value = pad(machine, value, others[0], [0] * value.ndim, missing)
        split, back = [dest.shape[axis] for axis in tiling.order], np.argsort(tiling.order)
        return delivered(machine, [dest], [move(machine, lambda x: x.reshape(split).transpose(back), value)])

    return routine


def unpack(op: Operation) -> Routine:
    static_tiles = decoded(op, "static_inner_tiles")

    def routine(machine: Machine, source: Shaped, dest: Shaped, *sizes: Tensor) -> Sequence[Tensor]:
        shape = dest.shape
        tiling = _Tiling(op, merged(static_tiles, integers(machine, sizes)), shape, source.shape)

        def joined(array: Array) -> Array:
            return array.transpose(tiling.order).reshape(tiling.padded)[tuple(slice(size) for size in shape)]

        return delivered(machine, [dest], [move(machine, joined, contents(machine, source))])

    return routine
