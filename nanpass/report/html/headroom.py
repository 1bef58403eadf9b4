"""Each layer's largest value against its type's limit, as a bar chart."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from nanpass.report.html.markup import Content, folded, tag
from nanpass.report.layer_ranges import LayerRange, LayerRanges
from nanpass.report.numbers import counted, tidy
from nanpass.report.ranges import times

_FIRST_ROWS, _MOST_ROWS, _MOST_UNFIT = 16, 200, 800
_LIMIT_AT = 80  # percent of a bar's track; the rest is for what does not fit
_DECADES = 6  # enough for f16 and FP8. Beside them, f32 and bf16 have all the room that they need


def headroom_chart(ranges: LayerRanges) -> Element:
    if not ranges:
        return tag("section", tag("h2", "Headroom"), tag("p", "No op computed a floating-point value."))
    decades = _decades(ranges)
    limit = f"the limit of {ranges.limit}" if ranges.limit else "its type's limit"
    unfit, unknown, fitting = ([row for row in ranges if row.fits is fits] for fits in (False, None, True))
    return tag(
        "section.headroom",
        tag("h2", "Headroom"),
        tag("p", tag("b", f"{ranges.summary}.")),
        tag("p", f"By how many times each layer's largest value could grow before {limit}, tightest first."),
        tag("div.scale", tag("div", _ticks(decades)), aria_hidden="true"),
        _part(unfit, decades, _MOST_UNFIT, _MOST_UNFIT, "not fitting"),
        _part(unknown, decades, _FIRST_ROWS // 4, _MOST_ROWS // 2, "whose true values are hidden"),
        _part(
            fitting, decades, max(_FIRST_ROWS - len(unfit), _FIRST_ROWS // 4), _MOST_ROWS, "with more room"
        ),
    )


def _part(rows: Sequence[LayerRange], decades: int, first: int, most: int, kind: str) -> Content:
    rest, left_out = rows[first:most], len(rows) - most
    return [
        _bars(rows[:first], decades) if rows else None,
        folded(f"{counted(len(rest), 'more row')} {kind}", _bars(rest, decades)) if rest else None,
        tag("p.small", f"Not shown: {counted(left_out, 'row')} {kind}.") if left_out > 0 else None,
    ]


def _decades(rows: Sequence[LayerRange]) -> int:
    finite = [math.log10(row.headroom) for row in rows if 0 < row.headroom < math.inf]
    if not finite or min(finite) < _DECADES:
        return _DECADES
    return _DECADES * (int(max(finite)) // _DECADES + 1)


def _ticks(decades: int) -> list[Element]:
    powers = range(decades, -1, -decades // 3)
    return [
        tag("span", f"1e{power}×" if power else "limit", style=f"left:{_position(power, decades):.1f}%")
        for power in powers
    ]


def _position(power: float, decades: int) -> float:
    return min(max(_LIMIT_AT * (1 - power / decades), 0), 100)


def _bars(rows: Sequence[LayerRange], decades: int) -> Element:
    return tag("ol.bars", [_bar(row, decades) for row in rows])


def _bar(row: LayerRange, decades: int) -> Element:
    width = _position(math.log10(row.headroom), decades) if row.headroom else 100
    where = f"in {row.op}, {row.type}"
    if not row.headroom:
        verdict, size = "none", f"{row.remark}, {where}"
    elif row.largest:
        verdict, size = (
            tidy(times(row.headroom).replace("x", "×")),
            f"up to {tidy(f'{row.largest:.5g}')} {where}",
        )
    else:
        verdict, size = "no limit", f"no finite value but zeros or masks {where}"
    return tag(
        {False: "li.over", None: "li.unknown", True: "li"}[row.fits],
        tag("span", tag("b", row.layer + (" (backward)" if row.backward else ""))),
        tag("div", None if row.fits is None else tag("div", style=f"width:{width:.1f}%")),
        tag("samp", verdict),
        tag("small", size, f"; {row.remark}" if row.remark and row.headroom else None),
    )
