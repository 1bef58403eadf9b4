"""Each layer's largest value, against its own type's limit or another's: what must stay in f32?"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.errors import InputError, LimitError, ProgramError
from nanpass.interpreter.entry import fit_arguments
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.tables import role_of
from nanpass.interpreter.values import Value
from nanpass.origins.findings import Finding
from nanpass.origins.sites import Site, host_of
from nanpass.report.ranges import Range, aligned, times
from nanpass.report.saved_step import Run
from nanpass.report.sources import users_place
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import FLOATS, Array, DType, is_float, mlir_name
from nanpass.suggestions import did_you_mean
from nanpass.terminal import one_line

# Libraries mask with their type's least number. Adding a score moves it a little.
_MASK = 0.99


@dataclass(frozen=True, kw_only=True)
class LayerRange:
    layer: str
    """The scope or, for an op outside every layer, its `file:line`."""
    backward: bool
    headroom: float
    """By how many times `largest` could grow within the limit. 0 if the layer made a NaN or an inf."""
    largest: float
    """The largest finite magnitude that `op` gave."""
    type: str
    op: str
    """The op with the least headroom."""


class LayerRanges(Sequence[LayerRange]):
    """Tightest first. `str` gives a table."""

    def __init__(self, rows: Sequence[LayerRange], limit: DType | None) -> None:
        self._rows = sorted(rows, key=lambda row: row.headroom)
        self.limit = None if limit is None else mlir_name(limit)
        """The type that every row is held to, or None where each is held to its own."""

    def __getitem__(self, position):  # type: ignore[no-untyped-def]
        return self._rows[position]

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        if not self._rows:
            return "no op computed a floating-point value"
        heading = "headroom" if self.limit is None else f"headroom in {self.limit}"
        return aligned([(heading, "largest", "type", "op", "layer"), *map(_cells, self._rows)], numbers=2)


def _cells(row: LayerRange) -> tuple[str, ...]:
    layer = one_line(row.layer) + " (backward)" * row.backward
    return times(row.headroom), f"{row.largest:.5g}", row.type, one_line(row.op), layer


def layer_ranges(run: Run, findings: Sequence[Finding], limit: object) -> LayerRanges:
    """Runs the program again, without tracing."""
    dtype = None if limit is None else _float_type(limit)
    origins = {
        place
        for finding in findings
        if finding.evidence and finding.severity != "note"
        for place in _around(finding.evidence.origin.site)
    }
    rows: dict[tuple[str, bool], LayerRange] = {}
    for (op, calls, _), range_ in _Measure(run).ranges.items():
        site = Site(op, calls)
        row = LayerRange(
            layer=site.scope or _line(site),
            backward=site.is_backward,
            headroom=0 if range_.nans + range_.infs and (op, calls) in origins else range_.headroom(dtype),
            largest=range_.largest,
            type=mlir_name(range_.dtype),
            op=site.name,
        )
        known = rows.get((row.layer, row.backward))
        if known is None or row.headroom < known.headroom:
            rows[row.layer, row.backward] = row
    return LayerRanges(list(rows.values()), dtype)


def _around(site: Site) -> Iterator[tuple[Operation, tuple[Operation, ...]]]:
    """The op, and the fused ops of which it is a part."""
    yield site.op, site.calls
    yield host_of(site.op), site.calls
    yield from ((call, site.calls[:depth]) for depth, call in enumerate(site.calls))


def _line(site: Site) -> str:
    place = users_place(site.source_places()) or site.file_place
    return "(no location)" if place is None else f"{Path(place.file).name}:{place.line}"


def _float_type(limit: object) -> DType:
    """By MLIR's name or NumPy's, or as a dtype of NumPy, JAX or PyTorch."""
    known = FLOATS | {dtype.name: dtype for dtype in FLOATS.values()}
    name = getattr(limit, "__name__", str(limit)).removeprefix("torch.")
    if name not in known:
        hint = did_you_mean(name, known)
        raise InputError(f"the limit must be a float type, such as f16 or f8E4M3FN, not {name}{hint}")
    return known[name]


class _Measure:
    """The range of each computed result. Constants, masks and moves say nothing about a layer."""

    def __init__(self, run: Run) -> None:
        self.ranges: dict[tuple[Operation, tuple[Operation, ...], int], Range] = {}
        self._constants: set[SSAValue] = set()
        program = run.prepared()
        self._machine = Machine(program, flush_subnormals=run.flush_subnormals, observer=self._observe)
        self._machine.callbacks = run.callbacks.again()
        with suppress(ProgramError, LimitError):  # the report has said so
            self._machine.run_entry(fit_arguments(program.entry, run.arrays))

    def _observe(self, op: Operation, results: Sequence[Value]) -> None:
        role = role_of(op)
        of_constants = op.operands and not op.regions and self._constants.issuperset(op.operands)
        if of_constants or role.creates_value:
            self._constants.update(op.results)
        elif not role.only_moves:
            for position, result in enumerate(results):
                if isinstance(result, np.ndarray) and result.size and is_float(result.dtype):
                    key = (op, self._machine.calls, position)
                    self.ranges.setdefault(key, Range(op, position, result.dtype)).add(_unmasked(result))


def _unmasked(array: Array) -> Array:
    values = widen(compact(array))
    if array.itemsize == 1:  # FP8 is scaled to fill its range
        return values
    is_mask = np.isfinite(values) & (values < _MASK * float(ml_dtypes.finfo(array.dtype).min))
    return np.where(is_mask, 0, values) if is_mask.any() else values
