"""Pools a tensor of any rank into a small grid, in which no bad element is lost."""

import math
from dataclasses import dataclass

import numpy as np

from nanpass.scalars.blocks import compact
from nanpass.scalars.elements import Array

MOST_ROWS, MOST_COLUMNS = 24, 32


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, ...]
    """Of the tensor."""
    row_axis: int | None
    """None where the tensor has only one axis to show."""
    column_axis: int

    @staticmethod
    def showing(bad: Array) -> "Grid":
        """Shows the two axes along which the bad elements are most confined; among equals, the innermost.

        Flattening would not do: one masked row in each head would put a NaN into every cell.
        """
        axes = [axis for axis, size in enumerate(bad.shape) if size > 1] or [bad.ndim - 1]
        shown = sorted(sorted(axes, key=lambda axis: (along(bad, axis).mean(), -axis))[:2])
        return Grid(bad.shape, shown[0] if len(shown) == 2 else None, shown[-1])

    @property
    def extent(self) -> tuple[int, int]:
        return 1 if self.row_axis is None else self.shape[self.row_axis], self.shape[self.column_axis]

    @property
    def block(self) -> tuple[int, int]:
        """How many rows and columns of the tensor one cell stands for."""
        rows, columns = self.extent
        return math.ceil(rows / MOST_ROWS), math.ceil(columns / MOST_COLUMNS)

    @property
    def cells(self) -> tuple[int, int]:
        return math.ceil(self.extent[0] / self.block[0]), math.ceil(self.extent[1] / self.block[1])

    @property
    def pooled_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in (self.row_axis, self.column_axis))

    def cell_of(self, index: tuple[int, ...]) -> tuple[int, int]:
        row = 0 if self.row_axis is None else index[self.row_axis]
        return row // self.block[0], index[self.column_axis] // self.block[1]

    def any(self, mask: Array) -> Array:
        """The cells in which some element is true."""
        plane = compact(np.broadcast_to(mask, self.shape)).any(self.pooled_axes)
        cells = np.broadcast_to(plane, self.extent)
        for axis, step in enumerate(self.block):
            cells = np.logical_or.reduceat(cells, np.arange(0, cells.shape[axis], step), axis)
        return cells

    def all(self, mask: Array) -> Array:
        return ~self.any(~mask)


def along(mask: Array, axis: int) -> Array:
    """For each index of the axis, whether some element there is true."""
    others = tuple(other for other in range(mask.ndim) if other != axis)
    return np.broadcast_to(compact(mask).any(others), mask.shape[axis])
