"""A picture of an origin's tensor. Each kind of element has a sign as well as a colour."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from nanpass.origins.findings import Finding
from nanpass.origins.recorder import by_fault
from nanpass.origins.samples import in_its_program
from nanpass.report.html.grid import Grid, along
from nanpass.report.html.markup import Content, tag
from nanpass.report.wording import spelled
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array

_LARGEST_CELL, _GREATEST_HEIGHT = 30, 416  # pixels
_MOST_TICKS = 8
_MOST_INDICES = 3


class Sign(NamedTuple):
    style: str
    outline: str
    """An SVG path in the unit square."""


_SIGNS = {
    "NaN": Sign("nan", "M.3 .2.5 .4.7 .2.8 .3.6 .5.8 .7.7 .8.5 .6.3 .8.2 .7.4 .5.2 .3z"),
    "+inf": Sign("plus", "M.5 .2.82 .76H.18z"),
    "-inf": Sign("minus", "M.5 .8.82 .24H.18z"),
}
_OTHER_FAULT = Sign("other", "M.5 .16.84 .5.5 .84.16 .5z")
_ZERO = Sign("zero", "M.5 .3a.2 .2 0 0 1 0 .4a.2 .2 0 0 1 0-.4v.07a.13 .13 0 0 0 0 .26a.13 .13 0 0 0 0-.26z")
_FINITE = Sign("finite", "")


def patterns() -> Element:
    """The fills that all pictures of a page share. The pale ones are for what is not the finding's own."""

    def pattern(name: str, *content: Content) -> Element:
        return tag(f"pattern.{name}", content, id=name, width=1, height=1, patternUnits="userSpaceOnUse")

    def tile(name: str, outline: str) -> Element:
        return pattern(name, tag("rect", x=0.04, y=0.04, width=0.92, height=0.92), tag("path", d=outline))

    return tag(
        "svg.patterns",
        [tile(*sign) for sign in (*_SIGNS.values(), _OTHER_FAULT, _ZERO, _FINITE)],
        [tile(f"pale-{sign.style}", sign.outline) for sign in _SIGNS.values()],
        pattern("several", tag("path", d="M.6 .04H.96V.4z")),
        aria_hidden="true",
    )


class Layer(NamedTuple):
    fill: str
    cells: Array
    words: str


def picture(finding: Finding) -> Element | None:
    """None for a scalar, and where the tensor was not kept."""
    if finding.evidence is None or not finding.shape:
        return None
    origin, element = in_its_program(*finding.evidence)
    if origin.placed is not None and origin.result.shape != element.shape:
        # A scalar body made them, so the values around them are not known.
        made, at, values = origin.placed != 0, element.index, np.ones(())
        remark = "from the origin, with no other element marked"
    else:
        made, at, values = origin.mask != 0, element.at, widen(compact(origin.result))
        made, remark = np.broadcast_to(made, origin.result.shape), "from the origin"
    grid = Grid.showing(made)
    layers = list(_layers(grid, spelled(finding.value), made, values))
    span = ", ".join(_indices(along(made, axis)) for axis in range(made.ndim))
    return tag(
        "figure.tensor",
        tag(
            "figcaption",
            tag("b", f"{finding.type}{list(made.shape)}"),
            f" {remark}. This finding's elements lie within ",
            tag("code", f"[{span}]"),
        ),
        _with_axes(grid, _drawing(layers, grid.cell_of(at))),
        tag("ul.legend", map(_key, layers)),
        tag("p.small", _axes(grid)),
    )


def _layers(grid: Grid, own: str, made: Array, values: Array) -> Iterator[Layer]:
    """A cell shows the first kind that it holds, the origin's own before all, and a corner if it has more."""

    def count(mask: Array) -> str:
        return f"{np.count_nonzero(np.broadcast_to(mask, grid.shape)):,}"

    taken = grid.any(made)
    several = np.zeros_like(taken)
    yield Layer(_SIGNS.get(own, _OTHER_FAULT).style, taken, f"{count(made)} {own} of this finding")
    for fault, mask in by_fault(values, ~np.isfinite(values) & ~compact(made)):
        name, cells = spelled(fault), grid.any(mask)
        yield Layer(
            f"pale-{_SIGNS[name].style}", cells & ~taken, f"{count(mask)} {'other ' * (name == own)}{name}"
        )
        taken, several = taken | cells, several | (cells & taken)
    zero = (values == 0) & ~compact(made)
    if (cells := grid.all(zero)).any():
        yield Layer(_ZERO.style, cells, f"{count(zero)} zero")
    if several.any():
        yield Layer("several", several, "more than one of these")


def _drawing(layers: Sequence[Layer], reported: tuple[int, int]) -> Element:
    rows, columns = layers[0].cells.shape
    return tag(
        "svg.cells",
        tag("rect", width=columns, height=rows, fill=f"url(#{_FINITE.style})"),
        [tag("path", d=_runs(layer.cells), fill=f"url(#{layer.fill})") for layer in layers],
        tag("rect.reported", x=reported[1], y=reported[0], width=1, height=1),
        viewBox=f"0 0 {columns} {rows}",
        role="img",
        aria_label=f"The tensor, with {', '.join(layer.words for layer in layers)}",
    )


def _with_axes(grid: Grid, drawing: Element) -> Element:
    """Each label is the index of its row or column in the whole tensor, as NumPy would take it."""
    rows, columns = grid.cells
    width = min(columns * _LARGEST_CELL, _GREATEST_HEIGHT * columns // rows)
    row_label = partial(_index, grid, grid.row_axis)
    has_rows = grid.row_axis is not None
    down = _ticks(rows, grid.block[0], "top", row_label) if has_rows else None
    margin = len(row_label(grid.extent[0])) + 1 if has_rows else 0
    return tag(
        "div.plot",
        tag(
            "div.across",
            tag("code", _index(grid, grid.column_axis, "j")),
            tag("div", _ticks(columns, grid.block[1], "left", str)),
        ),
        tag("div.down", down, style=f"width:{margin}ch"),
        drawing,
        style=f"grid-template-columns:auto minmax(0,{width}px)",
    )


def _ticks(cells: int, block: int, side: str, label: Callable[[int], str]) -> list[Element]:
    step = math.ceil(cells / _MOST_TICKS)
    return [
        tag("span", label(cell * block), style=f"{side}:{100 * (cell + 0.5) / cells:.1f}%")
        for cell in range(0, cells, step)
    ]


def _index(grid: Grid, axis: int | None, index: object) -> str:
    return f"[{', '.join(str(index) if other == axis else ':' for other in range(len(grid.shape)))}]"


def _runs(cells: Array) -> str:
    """An SVG path with one rectangle for each run of cells in a row."""
    rows, edges = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))
    return "".join(
        f"M{start} {row}H{end}v1H{start}z" for row, start, end in zip(rows[::2], edges[::2], edges[1::2])
    )


def _key(layer: Layer) -> Element:
    tile = tag("rect", width=1, height=1, fill=f"url(#{layer.fill})")
    return tag("li", tag("svg", tile, viewBox="0 0 1 1", aria_hidden="true"), layer.words)


def _indices(has_bad: Array) -> str:
    """As a NumPy index."""
    found = np.flatnonzero(has_bad).tolist()
    if len(found) == 1:
        return str(found[0])
    if len(found) <= _MOST_INDICES and found[-1] - found[0] >= len(found):
        return str(found)
    return ":" if has_bad[0] and has_bad[-1] else f"{found[0]}:{found[-1] + 1}"


def _axes(grid: Grid) -> str:
    down = "" if grid.row_axis is None else f", and axis {grid.row_axis} down"
    words = f"Axis {grid.column_axis} runs across{down}."
    pooled = [str(axis) for axis in grid.pooled_axes if grid.shape[axis] > 1]
    if grid.block != (1, 1) or pooled:
        axes = f" of every slice along ax{'i' if len(pooled) == 1 else 'e'}s {', '.join(pooled)}"
        words += f" A cell holds {grid.block[0]} × {grid.block[1]} elements{axes if pooled else ''}."
        words += " One bad element marks it."
    return words + " The framed cell has the reported element."
