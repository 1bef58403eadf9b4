"""Each layer's largest value, against its own type's limit or another's: what must stay in f32?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes

from nanpass.errors import InputError
from nanpass.interpreter.rows import role_of
from nanpass.origins.sites import Site
from nanpass.report.numbers import counted
from nanpass.report.ranges import Range, Ranges, Remark, aligned, gravest, heading, times
from nanpass.report.sources import users_place
from nanpass.scalars.elements import FLOATS, DType, mlir_name
from nanpass.semantics.roles import Role
from nanpass.suggestions import did_you_mean
from nanpass.terminal import one_line


@dataclass(frozen=True, kw_only=True)
class LayerRange:
    layer: str
    """The scope or, for an op outside every layer, its `file:line`; or an argument's name."""
    backward: bool
    headroom: float
    """By how many times `largest` could grow within the limit. 0 after an overflow, or without a value."""
    largest: float
    """The largest finite magnitude that `op` gave."""
    type: str
    op: str
    """The op with the least headroom."""
    remark: str | None = None
    fits: bool | None = None
    """None where a NaN or an inf hides the true values."""
    is_data: bool = False
    """A weight or an input, and no layer."""


class LayerRanges(Sequence[LayerRange]):
    """Tightest first. `str` gives a table."""

    def __init__(self, rows: Sequence[LayerRange], limit: DType | None) -> None:
        self._rows = sorted(rows, key=lambda row: (row.headroom, row.remark != Remark.OVERFLOWS))
        self.limit = None if limit is None else mlir_name(limit)
        """The type that every row is held to, or None where each is held to its own."""

    def __getitem__(self, position):  # type: ignore[no-untyped-def]
        return self._rows[position]

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def summary(self) -> str:
        """Such as "20 of 113 layers do not fit f16"."""
        layers, data = ([row.fits for row in self._rows if row.is_data is kind] for kind in (False, True))
        is_any_unfit = False in layers + data
        count = layers.count(not is_any_unfit)
        text, is_one = f"{count:,} of {counted(len(layers), 'layer')}", count == 1 and False not in data
        if False in data:
            text += f" and {data.count(False):,} of {len(data):,} weights and inputs"
        verb = ("does not fit" if is_one else "do not fit") if is_any_unfit else "fits" if is_one else "fit"
        text += f" {verb} {self.limit or ('its type' if is_one else 'their types')}"
        unknown = (layers + data).count(None)
        return text + (f"; in {unknown:,} more, a NaN or an inf hides the true values" if unknown else "")

    def __repr__(self) -> str:
        if not self._rows:
            return "no op computed a floating-point value"
        headings = (heading(self.limit), "largest", "type", "op", "layer")
        return f"{aligned([headings, *map(_cells, self._rows)], numbers=2)}\n\n{self.summary}"


def _cells(row: LayerRange) -> tuple[str, ...]:
    layer = one_line(row.layer) + " (backward)" * row.backward + (f": {row.remark}" if row.remark else "")
    largest = f"{row.largest:.5g}" if row.headroom else "-"
    return times(row.headroom), largest, row.type, one_line(row.op), layer


def layer_ranges(observed: Ranges, limit: DType | None = None) -> LayerRanges:
    """Moves say nothing about a layer unless they are all that it does, as in an embedding."""
    computed: defaultdict[tuple[str, bool], list[Range]] = defaultdict(list)
    moved: defaultdict[tuple[str, bool], list[Range]] = defaultdict(list)
    weights: defaultdict[str, list[Range]] = defaultdict(list)
    for range_ in observed.ranges.values():
        site, role = Site(range_.op, range_.calls), role_of(range_.op)
        if range_.argument is not None:
            weights[range_.argument].append(range_)
        elif role is Role.CONSTANT:
            if range_.low < range_.high and range_.largest:  # no literal, and no mask
                weights[f"constants of {site.scope or _line(site)}"].append(range_)
        elif range_.op.results[0] in observed.constants and range_.remark is not Remark.OVERFLOWS:
            continue
        elif not role.only_moves:
            computed[site.scope or _line(site), site.is_backward].append(range_)
        elif site.scope:
            moved[site.scope, site.is_backward].append(range_)
    layers = computed | {key: ranges for key, ranges in moved.items() if key not in computed}
    rows = [_row(*key, ranges, limit, is_data=False) for key, ranges in layers.items()]
    rows += [_row(name, False, ranges, limit, is_data=True) for name, ranges in weights.items()]
    return LayerRanges(rows, limit)


def _row(
    layer: str, backward: bool, ranges: list[Range], limit: DType | None, *, is_data: bool
) -> LayerRange:
    # A harmless NaN on the way must not hide the largest value of its whole layer.
    telling = [each for each in ranges[:-1] if not each.is_all_bad or each.has_overflow]
    tightest = min(
        [*telling, ranges[-1]], key=lambda it: (it.headroom(limit), it.remark is not Remark.OVERFLOWS)
    )
    headroom, remark = tightest.headroom(limit), gravest(tightest.shown_remark, *(it.remark for it in ranges))
    is_too_large = remark is Remark.OVERFLOWS
    if limit is not None:  # an overflow of a narrower type says nothing of it
        most, own = (float(ml_dtypes.finfo(dtype).max) for dtype in (limit, tightest.dtype))
        is_too_large = (is_too_large and most <= own) or any(each.largest > most for each in ranges)
    return LayerRange(
        layer=layer,
        backward=backward,
        headroom=headroom,
        largest=tightest.largest,
        type=mlir_name(tightest.dtype),
        op="argument" if tightest.argument is not None else Site(tightest.op, tightest.calls).name,
        remark=remark and remark.value,
        fits=False if is_too_large else None if not headroom else True,
        is_data=is_data,
    )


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
