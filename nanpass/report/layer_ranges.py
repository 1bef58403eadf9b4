"""Each layer's largest value, against its own type's limit or another's: what must stay in f32?"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nanpass.errors import InputError
from nanpass.interpreter.rows import role_of
from nanpass.origins.findings import Finding
from nanpass.origins.sites import Site
from nanpass.report.ranges import Ranges, aligned, origins_of, times
from nanpass.report.sources import users_place
from nanpass.scalars.elements import FLOATS, DType, is_float, mlir_name
from nanpass.suggestions import did_you_mean
from nanpass.terminal import one_line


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
    layer = one_line(row.layer) + (" (backward)" if row.backward else "")
    return times(row.headroom), f"{row.largest:.5g}", row.type, one_line(row.op), layer


def layer_ranges(observed: Ranges, findings: Sequence[Finding], limit: DType | None = None) -> LayerRanges:
    """Constants and moves say nothing about a layer, and are left out."""
    # A harmless NaN would hide the largest value of its whole layer.
    origins = origins_of([finding for finding in findings if finding.severity != "note"])
    rows: dict[tuple[str, bool], LayerRange] = {}
    for range_ in observed.ranges.values():
        op = range_.op
        if role_of(op).only_moves or op.results[0] in observed.constants or not is_float(range_.dtype):
            continue
        site = Site(op, range_.calls)
        row = LayerRange(
            layer=site.scope or _line(site),
            backward=site.is_backward,
            headroom=range_.headroom(origins, limit),
            largest=range_.largest,
            type=mlir_name(range_.dtype),
            op=site.name,
        )
        known = rows.get((row.layer, row.backward))
        if known is None or row.headroom < known.headroom:
            rows[row.layer, row.backward] = row
    return LayerRanges(list(rows.values()), limit)


def _line(site: Site) -> str:
    place = users_place(site.source_places()) or site.file_place
    return "(no location)" if place is None else f"{Path(place.file).name}:{place.line}"


def float_type(limit: object) -> DType:
    """By MLIR's name or NumPy's, or as a dtype of NumPy, JAX or PyTorch."""
    known = FLOATS | {dtype.name: dtype for dtype in FLOATS.values()}
    name = getattr(limit, "__name__", str(limit)).removeprefix("torch.")
    if name not in known:
        hint = did_you_mean(name, known)
        raise InputError(f"the limit must be a float type, such as f16 or f8E4M3FN, not {name}{hint}")
    return known[name]
