"""Each op's range of values, and the headroom that is left in its type. `layer_ranges` sums them up."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.interpreter.rows import role_of
from nanpass.interpreter.values import Annotated, Value, bare, peek
from nanpass.ir.locations import describe, file_place
from nanpass.origins.findings import Finding
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import as_double, widen
from nanpass.scalars.elements import Array, DType, is_float, mlir_name
from nanpass.semantics.roles import Role
from nanpass.terminal import one_line

_HEADINGS = ("headroom", "min", "max", "NaN", "inf", "zero", "elements", "type", "op")
# Libraries mask with their type's least number. Adding a score moves it a little.
_MASK = 0.99

# An op, and the calls that led to it.
_Called = tuple[Operation, tuple[Operation, ...]]


@dataclass(slots=True)
class Range:
    """All that one result of one op held, over every iteration. `low`, `high` and `largest` are finite."""

    op: Operation
    calls: tuple[Operation, ...]
    result: int
    dtype: DType
    low: float = math.inf
    high: float = -math.inf
    largest: float = 0.0
    """The largest magnitude of an element that is no mask."""
    nans: int = 0
    infs: int = 0
    zeros: int = 0
    elements: int = 0

    def add(self, array: Array, operands: Sequence[Value]) -> None:
        values = widen(compact(array))
        copies = array.size // values.size
        self.elements += array.size
        self.zeros += copies * int(np.count_nonzero(values == 0))
        parts = np.stack([values.real, values.imag]) if values.dtype.kind == "c" else values
        low, high = float(parts.min()), float(parts.max())
        if not math.isfinite(low) or not math.isfinite(high):
            self.nans += copies * int(np.count_nonzero(np.isnan(values)))
            self.infs += copies * int(np.count_nonzero(np.isinf(values) & ~np.isnan(values)))
            parts = parts[np.isfinite(parts)]
            low, high = float(parts.min(initial=math.inf)), float(parts.max(initial=-math.inf))
        self.low, self.high = min(self.low, low), max(self.high, high)
        edge = _MASK * float(ml_dtypes.finfo(self.dtype).max)
        if low < -edge and self._may_hold_mask(operands, edge):
            low = float(parts[parts >= -edge].min(initial=0))
        self.largest = max(self.largest, -low, high)

    def _may_hold_mask(self, operands: Sequence[Value], edge: float) -> bool:
        """Not if the op has computed that value from smaller ones, nor in FP8, which fills its range."""
        role = role_of(self.op)
        if self.dtype.itemsize == 1:
            return False
        if not (role.is_elementwise or role.folds_elements):
            return True
        arrays = (contents for contents in map(bare, operands) if isinstance(contents, np.ndarray))
        sizes = (np.abs(as_double(compact(array))) for array in arrays)
        return any(np.any((size > edge) & np.isfinite(size)) for size in sizes)

    def headroom(self, origins: Container[_Called], limit: DType | None = None) -> float:
        """By how many times `largest` could grow and stay in the type `limit`, by default its own.

        An origin has none. An op that only passes an inf on has some.
        """
        if self.nans + self.infs and (self.op, self.calls) in origins:
            return 0
        most = float(ml_dtypes.finfo(self.dtype if limit is None else limit).max)
        return most / self.largest if self.largest else math.inf


def origins_of(findings: Sequence[Finding]) -> set[_Called]:
    """Each origin's op, and the fused ops of which it is a part."""
    origins: set[_Called] = set()
    for site in (finding.evidence.origin.site for finding in findings if finding.evidence):
        origins.add((site.op, site.calls))
        fused = ((at, call) for at, call in enumerate(site.calls) if role_of(call) is not Role.CONTROL)
        origins.update((call, site.calls[:at]) for at, call in fused)
    return origins


class Ranges:
    """An `Observer` for a run."""

    def __init__(self) -> None:
        self.ranges: dict[tuple[Operation, tuple[Operation, ...], int], Range] = {}
        self.constants: set[SSAValue] = set()
        """And the values that are computed from constants alone."""

    def __call__(
        self, op: Operation, calls: tuple[Operation, ...], operands: Sequence[Value], results: Sequence[Value]
    ) -> None:
        for position, result in enumerate(results):
            if not isinstance(result, np.ndarray | Annotated) or not result.size:
                continue
            if (key := (op, calls, position)) not in self.ranges:
                role = role_of(op)
                if role.creates_value or (
                    operands and not op.regions and self.constants.issuperset(op.operands)
                ):
                    self.constants.update(op.results)
                if role is Role.EMPTY or not (is_float(result.dtype) or result.dtype.kind == "c"):
                    continue
                self.ranges[key] = Range(op, calls, position, result.dtype)
            self.ranges[key].add(peek(result), operands)

    def render(self, findings: Sequence[Finding]) -> str:
        """A table with a row for each result of each op, over all its calls. The tightest comes first."""
        if not self.ranges:
            return "no op gave a floating-point value"
        by_op: dict[object, list[Range]] = {}
        for range_ in self.ranges.values():
            by_op.setdefault((range_.op, range_.result), []).append(range_)
        origins = origins_of(findings)
        rows = [(min(each.headroom(origins) for each in ranges), ranges) for ranges in by_op.values()]
        rows.sort(key=lambda row: row[0])
        return aligned([_HEADINGS, *(_row(*row) for row in rows)], numbers=len(_HEADINGS) - 2)


def aligned(rows: Sequence[Sequence[str]], *, numbers: int) -> str:
    """A table whose first columns hold numbers, and the others words."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    cells = (
        [*map(str.rjust, row[:numbers], widths), *map(str.ljust, row[numbers:-1], widths[numbers:]), row[-1]]
        for row in rows
    )
    return "\n".join(map("  ".join, cells))


def _row(headroom: float, ranges: Sequence[Range]) -> tuple[str, ...]:
    range_, low, high = ranges[0], min(each.low for each in ranges), max(each.high for each in ranges)
    op, place = describe(range_.op), file_place(range_.op)
    if place is not None and not op.endswith(str(place)):
        op += f" ({place})"
    if len(range_.op.results) > 1:
        op += f", result {range_.result}"
    bounds = (f"{bound:.5g}" if math.isfinite(bound) else "-" for bound in (low, high))
    counts = map(sum, zip(*((each.nans, each.infs, each.zeros, each.elements) for each in ranges)))
    return (times(headroom), *bounds, *map(str, counts), mlir_name(range_.dtype), one_line(op))


def times(headroom: float) -> str:
    if headroom == 0 or math.isinf(headroom):
        return "-" if headroom else "none"
    return f"{headroom:.0f}x" if 100 <= headroom < 1e6 else f"{headroom:.3g}x"
