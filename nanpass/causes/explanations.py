"""Turns the way from a cause to its origin into the plain data of a finding."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from nanpass.causes.cells import Cell
from nanpass.causes.decisions import CauseKind
from nanpass.causes.hints import cause_hint, keeps_origins_hint
from nanpass.causes.phrases import cause_message, shown, step_message
from nanpass.causes.terms import terms_of
from nanpass.causes.walk import Way
from nanpass.origins.findings import Cause, Finding, Link
from nanpass.origins.kinds import EventKind
from nanpass.semantics.roles import Role

# Of a longer path, a report keeps both ends.
_MOST_LINKS = 200


class _Stop(NamedTuple):
    """One op on the way."""

    cell: Cell
    maker: Cell
    """The last element up to here that was computed, and so has the value."""


def explained(finding: Finding, way: Way) -> Finding:
    cell, stops = way.blame.cell, list(_stops(way))
    sites = [stop.cell.site for stop in stops]
    # An argument and a constant have no layer or line of their own.
    reader = next((site for site in sites if site.source_places()), way.origin.site)
    site = replace(cell.site, reader=reader) if cell.node.role is Role.CONSTANT else cell.site
    if len(stops) > _MOST_LINKS:
        stops = stops[: _MOST_LINKS // 2] + stops[-_MOST_LINKS // 2 :]
    # A `where` that lets a gradient through is a fault whatever made the value.
    is_about_where = any(link.event == EventKind.UNSELECTED for link in finding.chain)
    cause = Cause(
        kind=way.blame.kind.value,
        op=site.name,
        message=cause_message(way.blame),
        locations=site.locations(),
        scope=(site if site.argument is None else reader).scope,
        path=tuple(map(_link, stops)),
        value=shown(cell),
        hint=None if is_about_where and way.blame.kind is CauseKind.EXACT else cause_hint(way),
        within=site.within,
        iterations=cell.node.iterations,
        backward=site.is_backward,
        source_places=site.source_places(),
        file_place=site.file_place,
        sites=tuple(dict.fromkeys((site, *sites))),
    )
    keeps_hint = is_about_where or keeps_origins_hint(way)
    return replace(finding, cause=cause, hint=finding.hint if keeps_hint else None)


def _stops(way: Way) -> Iterator[_Stop]:
    """An op may be several primitives. Its own moves are no steps."""
    maker, last = way.blame.cell, way.blame.cell
    for cell, following in zip(way.steps, [*way.steps[1:], way.origin]):
        if not cell.node.only_moves:
            maker = cell
        elif cell.site in (last.site, following.site):
            continue
        last = cell
        yield _Stop(cell, maker)


def _is_move(cell: Cell) -> bool:
    """So are a cast and a select that hand the number on as it is, and a fold of one element."""
    if cell.node.role is Role.REDUCE and cell.node.function is not None:
        terms = terms_of(cell)
        return terms is not None and terms.count == 1 and bool(terms.real[0] == cell.real)
    handed_on = (each.real == cell.real and not each.is_literal for each in cell.operands)
    return cell.node.only_moves or (cell.node.role.keeps_value and any(handed_on))


def _link(stop: _Stop) -> Link:
    site, value, is_move = stop.cell.site, shown(stop.maker), _is_move(stop.cell)
    return Link(
        event="move" if is_move else "step",
        op=site.name,
        value=value,
        message=f"{site.name} hands on {value}" if is_move else step_message(stop.cell),
        locations=site.locations(),
        scope=site.scope,
        source_places=site.source_places(),
        file_place=site.file_place,
    )
