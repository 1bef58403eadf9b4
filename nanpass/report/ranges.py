"""Each op's range of values, and the headroom that is left in its type."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from nanpass.interpreter.tables import role_of
from nanpass.interpreter.values import Annotated, Value, peek
from nanpass.ir.locations import describe, file_place
from nanpass.origins.findings import Finding
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, DType, is_float, mlir_name
from nanpass.semantics.roles import Role
from nanpass.terminal import one_line

_HEADINGS = ("headroom", "min", "max", "NaN", "inf", "zero", "elements", "type", "op")


@dataclass(slots=True)
class Range:
    """All that one result of one op held, over every call and iteration. `low` and `high` are finite."""

    op: Operation
    result: int
    dtype: DType
    low: float = math.inf
    high: float = -math.inf
    nans: int = 0
    infs: int = 0
    zeros: int = 0
    elements: int = 0

    def add(self, array: Array) -> None:
        values = widen(compact(array))
        copies = array.size // values.size
        self.elements += array.size
        self.zeros += copies * int(np.count_nonzero(values == 0))
        parts = np.stack([values.real, values.imag]) if values.dtype.kind == "c" else values
        low, high = float(parts.min()), float(parts.max())
        if not math.isfinite(low) or not math.isfinite(high):
            self.nans += copies * int(np.count_nonzero(np.isnan(values)))
            self.infs += copies * int(np.count_nonzero(np.isinf(values) & ~np.isnan(values)))
            finite = parts[np.isfinite(parts)]
            low, high = float(finite.min(initial=math.inf)), float(finite.max(initial=-math.inf))
        self.low, self.high = min(self.low, low), max(self.high, high)

    @property
    def largest(self) -> float:
        """The largest finite magnitude."""
        return max(-self.low, self.high, 0)

    def headroom(self, limit: DType | None = None) -> float:
        """By how many times `largest` could grow and stay in the type `limit`, by default its own."""
        most = float(ml_dtypes.finfo(self.dtype if limit is None else limit).max)
        return most / self.largest if self.largest else math.inf


class Ranges:
    """An `Observer` for a machine."""

    def __init__(self) -> None:
        self.ranges: dict[tuple[Operation, int], Range] = {}

    def __call__(self, op: Operation, results: Sequence[Value]) -> None:
        for position, result in enumerate(results):
            if not isinstance(result, np.ndarray | Annotated) or not result.size:
                continue
            if (op, position) not in self.ranges:
                is_number = is_float(result.dtype) or result.dtype.kind == "c"
                if not is_number or role_of(op) is Role.EMPTY:
                    continue
                self.ranges[op, position] = Range(op, position, result.dtype)
            self.ranges[op, position].add(peek(result))

    def render(self, findings: Sequence[Finding]) -> str:
        """A table, tightest first. An origin has no headroom; an op that only passes a mask on has some."""
        origins = {finding.evidence.origin.site.op for finding in findings if finding.evidence}

        def headroom(range_: Range) -> float:
            return 0 if range_.op in origins and range_.nans + range_.infs else range_.headroom()

        if not self.ranges:
            return "no op gave a floating-point value"
        rows = [_HEADINGS, *(_row(r, headroom(r)) for r in sorted(self.ranges.values(), key=headroom))]
        return aligned(rows, numbers=len(_HEADINGS) - 2)


def aligned(rows: Sequence[Sequence[str]], *, numbers: int) -> str:
    """A table whose first columns hold numbers, and the others words."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    cells = (
        [*map(str.rjust, row[:numbers], widths), *map(str.ljust, row[numbers:-1], widths[numbers:]), row[-1]]
        for row in rows
    )
    return "\n".join(map("  ".join, cells))


def _row(range_: Range, headroom: float) -> tuple[str, ...]:
    op, place = describe(range_.op), file_place(range_.op)
    if place is not None and not op.endswith(str(place)):
        op += f" ({place})"
    if len(range_.op.results) > 1:
        op += f", result {range_.result}"
    bounds = (f"{bound:.5g}" if math.isfinite(bound) else "-" for bound in (range_.low, range_.high))
    counts = (range_.nans, range_.infs, range_.zeros, range_.elements)
    return (times(headroom), *bounds, *map(str, counts), mlir_name(range_.dtype), one_line(op))


def times(headroom: float) -> str:
    if headroom == 0 or math.isinf(headroom):
        return "-" if headroom else "none"
    return f"{headroom:.0f}x" if 100 <= headroom < 1e6 else f"{headroom:.3g}x"
