"""Each op's range of values, and the headroom that is left in its type. `layer_ranges` sums them up."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import ml_dtypes
import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.interpreter.parameters import Parameters
from nanpass.interpreter.rows import role_of
from nanpass.interpreter.run import Run
from nanpass.interpreter.values import Annotated, Value, bare, peek
from nanpass.ir.locations import describe, file_place
from nanpass.ir.ops import op_name
from nanpass.ir.triton.launches import LAUNCH
from nanpass.origins.marks import Origin, State, marks_of
from nanpass.origins.overflows import overflowed
from nanpass.origins.sites import Site, host_of
from nanpass.origins.tracer import Tracer
from nanpass.report.wording import finding
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import as_double, widen
from nanpass.scalars.elements import Array, DType, is_float, mlir_name
from nanpass.semantics.roles import Role
from nanpass.terminal import one_line

_HEADINGS = ("min", "max", "NaN", "inf", "zero", "elements", "type", "op")
# Libraries mask with their type's least number. Adding a score moves it a little.
_MASK = 0.99

# An op, and the calls that led to it.
_Called = tuple[Operation, tuple[Operation, ...]]


class Remark(StrEnum):
    """What the NaNs and infs of a row are, gravest first. A mask gets no remark."""

    OVERFLOWS = "overflows"
    HOLDS_INF = "holds an inf of unknown true size"
    NO_OVERFLOW = "makes a NaN or an inf that is no overflow"
    ONLY_BAD = "holds only NaN or inf"
    HOLDS_BAD = "holds NaN or inf"


def gravest(*remarks: Remark | None) -> Remark | None:
    return next((remark for remark in Remark if remark in remarks), None)


@dataclass(slots=True)
class Range:
    """All that an argument or an op's result held, in every iteration. The bounds are of finite elements."""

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
    remark: Remark | None = None
    is_literal: bool = False
    """The op only spells out or hands on a constant's NaNs and infs, such as the -inf of a mask."""
    argument: str | None = None
    """Its name, if `op` is the entry."""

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

    @property
    def is_all_bad(self) -> bool:
        return self.nans + self.infs == self.elements and not self.is_literal

    @property
    def has_overflow(self) -> bool:
        """Its own or an earlier op's."""
        return self.remark in (Remark.OVERFLOWS, Remark.HOLDS_INF)

    def headroom(self, limit: DType | None = None) -> float:
        """By how many times `largest` could grow and stay in the type `limit`, by default its own."""
        if self.has_overflow or self.is_all_bad:
            return 0
        most = float(ml_dtypes.finfo(self.dtype if limit is None else limit).max)
        return most / self.largest if self.largest else math.inf

    @property
    def shown_remark(self) -> Remark | None:
        return gravest(self.remark, Remark.ONLY_BAD if self.is_all_bad else None)


class Ranges:
    """An observer for a traced run."""

    def __init__(self, entry: Operation, arrays: Sequence[Array]) -> None:
        self.ranges: dict[tuple[Operation, tuple[Operation, ...], int], Range] = {}
        self.constants: set[SSAValue] = set()
        """And the values that are computed from constants alone."""
        self._origins: dict[_Called, Remark | None] = {}
        for parameter, array in zip(Parameters(entry).all, arrays):
            if _has_range(array):
                name = parameter.name or f"argument {parameter.position}"
                range_ = Range(entry, (), parameter.position, array.dtype, argument=name)
                range_.add(array, ())
                range_.remark = Remark.HOLDS_BAD if range_.nans + range_.infs else None
                self.ranges[entry, (), parameter.position] = range_

    def on_origin(self, origin: Origin) -> None:
        site = origin.site
        is_known = self._origins.get((site.op, site.calls)) is Remark.OVERFLOWS
        if (
            is_known
            or site.argument is not None
            or origin.role.creates_value
            or not _has_range(origin.result)
        ):
            return
        remark = {True: Remark.OVERFLOWS, False: Remark.NO_OVERFLOW, None: None}[overflowed(origin)]
        for called in _with_outer_ops(site):
            self._origins[called] = gravest(self._origins.get(called), remark)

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
                if role is Role.EMPTY or op_name(op) == LAUNCH or not _has_range(peek(result)):
                    continue
                hands_on = role.only_moves or role is Role.CAST or self.constants.issuperset(op.operands)
                self.ranges[key] = Range(op, calls, position, result.dtype, is_literal=hands_on)
            range_ = self.ranges[key]
            range_.add(peek(result), operands)
            range_.is_literal &= all(mark.origin.role is Role.CONSTANT for mark in marks_of(result))
            if marks_of(result) or self._origins:
                range_.remark = gravest(range_.remark, self._origins.get((op, calls)), *_held(result))

    def render(self, limit: DType | None = None) -> str:
        """A table with a row for each result of each op, over all its calls. The tightest comes first."""
        if not self.ranges:
            return "no op gave a floating-point value"
        by_op: dict[object, list[Range]] = {}
        for range_ in self.ranges.values():
            by_op.setdefault((range_.op, range_.result), []).append(range_)
        rows = [(min(each.headroom(limit) for each in ranges), ranges) for ranges in by_op.values()]
        rows.sort(key=lambda row: (row[0], all(each.remark is not Remark.OVERFLOWS for each in row[1])))
        return aligned(
            [
                (heading(None if limit is None else mlir_name(limit)), *_HEADINGS),
                *(_row(*row) for row in rows),
            ],
            numbers=len(_HEADINGS) - 1,
        )


def measure_ranges(run: Run) -> Ranges:
    """Traces the run again, since only the tracer tells an overflow from a mask."""
    ranges = Ranges(run.program.entry, run.arrays)
    Tracer(run.again(observers=(ranges,)), finding).trace()
    return ranges


def _has_range(array: Array) -> bool:
    return bool(array.size) and (is_float(array.dtype) or array.dtype.kind == "c")


def _with_outer_ops(site: Site) -> Iterator[_Called]:
    """The op, the one whose scalar body it is in, and the fused ones of which it is a part."""
    yield from ((op, site.calls) for op in (site.op, host_of(site.op)))
    fused = ((at, call) for at, call in enumerate(site.calls) if role_of(call) is not Role.CONTROL)
    yield from ((call, site.calls[:at]) for at, call in fused)


def _held(value: Value) -> Iterator[Remark]:
    for mark in marks_of(value):
        if mark.state is State.INF and not mark.at_pole:
            yield Remark.HOLDS_INF
        elif mark.state in (State.INF, State.NAN):
            yield Remark.HOLDS_BAD


def heading(limit: str | None) -> str:
    return "headroom" if limit is None else f"headroom in {limit}"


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
    if range_.argument is not None:
        op = range_.argument if range_.argument.startswith("argument ") else f"argument `{range_.argument}`"
    elif place is not None and not op.endswith(str(place)):
        op += f" ({place})"
    if len(range_.op.results) > 1:
        op += f", result {range_.result}"
    if remark := gravest(*(each.shown_remark for each in ranges)):
        op += f": {remark}"
    bounds = (f"{bound + 0.0:.5g}" if math.isfinite(bound) else "-" for bound in (low, high))
    counts = map(sum, zip(*((each.nans, each.infs, each.zeros, each.elements) for each in ranges)))
    return (times(headroom), *bounds, *map(str, counts), mlir_name(range_.dtype), one_line(op))


def times(headroom: float) -> str:
    if headroom == 0 or math.isinf(headroom):
        return "-" if headroom else "none"
    return f"{headroom:.0f}x" if 100 <= headroom < 1e6 else f"{headroom:.3g}x"
