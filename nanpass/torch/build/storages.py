"""One SSA value for each storage. Reading a tensor is a move out of it, and writing one a move into it.

    x = torch.ones(2, 3)        %0 = "aten.ones"()
    x[0].mul_(y)                %1 = "eager.read"(%0)           the row
                                %2 = "aten.mul_"(%1, %y)
                                %3 = "eager.write"(%0, %2)      from here on the storage is %3

A tensor with the very layout of its storage's value needs no move. An op's `places` give the offset and then
the strides of each operand, and for a read also those of its result.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from xdsl.ir import Attribute, SSAValue

from nanpass.ir.build.attributes import i64_array
from nanpass.torch.build.emitter import Emitter, tensor_type
from nanpass.torch.record.memory import Buffer, Layout, View


@dataclass
class _Region:
    """A part of a storage that no other part overlaps, if any is written."""

    layout: Layout
    value: SSAValue | Callable[[], SSAValue]
    """A function makes an argument when it is first read."""
    has_strides: bool
    """Whether the array lies in memory as the tensor did. A kernel's rounding may depend on that."""
    reads: dict[Layout, SSAValue] = field(default_factory=dict)


class Storages:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._regions: dict[Buffer, list[_Region]] = {}
        self._homes: dict[tuple[Buffer, Layout], _Region] = {}

    def define(
        self, view: View, value: SSAValue | Callable[[], SSAValue], *, has_strides: bool = True
    ) -> None:
        region = _Region(view.layout, value, has_strides or view.layout.is_row_major)
        self._regions.setdefault(view.buffer, []).append(region)
        self._homes[view.buffer, view.layout] = region

    def read(self, view: View) -> SSAValue:
        region, layout = self._region(view), view.layout
        if region.layout == layout and region.has_strides:
            return _value(region)
        if layout not in region.reads:
            source, place = self._as(region, layout)
            region.reads[layout] = self._read(source, place, layout)
        return region.reads[layout]

    def write(self, view: View, value: SSAValue, *, has_strides: bool = True) -> None:
        if view.buffer not in self._regions:
            return self.define(view, value, has_strides=has_strides)
        region, layout = self._region(view), view.layout
        (start, end), (own_start, own_end) = region.layout.span, layout.span
        if layout == region.layout or (layout.is_dense and own_start <= start and end <= own_end):
            region.layout, region.value = layout, value
            region.has_strides, region.reads = has_strides or layout.is_row_major, {}
        elif layout.size:
            base, place = self._as(region, layout)
            whole = Layout.flat(layout.dtype, min(place.span[0], own_start), max(place.span[1], own_end))
            places = _places(whole.offset, place, layout)
            op = self._emitter.op("eager.write", [base, value], [tensor_type(whole)], places=places)
            region.layout, region.value, region.has_strides = whole, op.results[0], True
            region.reads = {layout: value} if layout.is_dense and has_strides else {}

    def _region(self, view: View) -> _Region:
        if view.buffer not in self._regions:  # memory that the run made, but no recorded op did
            self.define(view, self.undefined(view.layout))
        regions, key = self._regions[view.buffer], (view.buffer, view.layout)
        if len(regions) > 1 and key not in self._homes:
            self._homes[key] = next((it for it in regions if it.layout.contains(view.layout)), regions[0])
        return regions[0] if len(regions) == 1 else self._homes[key]

    def undefined(self, layout: Layout) -> SSAValue:
        return self._emitter.op("tensor.empty", (), [tensor_type(layout)]).results[0]

    def _read(self, source: SSAValue, place: Layout, layout: Layout) -> SSAValue:
        places = _places(min(place.offset, layout.offset), place, layout)
        return self._emitter.op("eager.read", [source], [tensor_type(layout)], places=places).results[0]

    def _as(self, region: _Region, wanted: Layout) -> tuple[SSAValue, Layout]:
        """The region's value and its place, in the wanted element type."""
        value, layout = _value(region), region.layout
        if layout.dtype == wanted.dtype:
            return value, layout
        widest = max(layout.dtype, wanted.dtype, key=lambda dtype: dtype.itemsize)
        span = Layout.flat(widest, *layout.span).span
        flat, other = Layout.flat(layout.dtype, *span), Layout.flat(wanted.dtype, *span)
        op = self._emitter.op("eager.reinterpret", [self._read(value, layout, flat)], [tensor_type(other)])
        return op.results[0], other


def _value(region: _Region) -> SSAValue:
    if callable(region.value):
        region.value = region.value()
    return region.value


def _places(start: int, first: Layout, second: Layout) -> Attribute:
    return _numbers((first.offset - start, *first.strides, second.offset - start, *second.strides))


@lru_cache(4096)
def _numbers(numbers: tuple[int, ...]) -> Attribute:
    return i64_array(numbers)
