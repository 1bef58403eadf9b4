"""The op at which two runs part, as plain data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation

from nanpass.compare.culprit import Culprit, Side
from nanpass.compare.equivalence import first_change_inside, named_by
from nanpass.compare.graph import Node, ancestors
from nanpass.compare.tolerance import Mismatch, bad_on_one_side, mismatch, unequal
from nanpass.interpreter.rows import role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import Symbols, children, op_name
from nanpass.origins.findings import Where
from nanpass.origins.sites import Site
from nanpass.report.numbers import number
from nanpass.report.sources import users_place
from nanpass.semantics.roles import Role

_MOST_IN_BODY = 4


@dataclass(frozen=True, kw_only=True)
class PlacedOp(Where):
    PUBLIC = "name locations scope body"

    body: tuple[str, ...] = ()
    """The ops that compute in it, if it is a loop, a branch, a `linalg.generic` or a call of a kernel."""

    @staticmethod
    def of(site: Site) -> "PlacedOp":
        body = dict.fromkeys(name for op in (site.op, *named_by(site.op, Symbols())) for name in _body(op))
        return PlacedOp.at(site, body=tuple(body))

    @property
    def name(self) -> str:
        return self.op

    def __str__(self) -> str:
        place = users_place(self.source_places) or self.file_place
        shown = [*self.body[:_MOST_IN_BODY], *["…"] * (len(self.body) > _MOST_IN_BODY)]
        body = f" ({', '.join(shown)})" if shown else ""
        return f"{self.name}{body}" + (f" at {place}" if place else "")


@dataclass(frozen=True, kw_only=True)
class Difference:
    op: PlacedOp
    """The first op whose result differs although its operands agree."""
    reference_op: PlacedOp
    element: Mismatch
    operands: tuple[str, ...] = ()
    """What the op or its group took at that element, if it works element by element."""
    iterations: tuple[int, ...] = ()
    group: tuple[PlacedOp, ...] = ()
    """If there are several: the ops that cannot be told apart, or that only together show the difference."""
    changed: tuple[PlacedOp, ...] = ()
    """The first op in its regions that is not the same on both sides: the reference's, then the other's."""
    replaced: PlacedOp | None = None
    """If the op is the same but takes another operand: what gives that operand in the reference."""
    is_within_tolerance: bool = False
    """Whether the element is only a little off here. It is out of tolerance by the end."""
    grows_at: PlacedOp | None = None
    grown: Mismatch | None = None
    """The first element after it that is out of tolerance, or NaN or inf on one side only."""


def difference_of(culprit: Culprit) -> Difference:
    reference, other = culprit.reference, culprit.other
    element = _element(culprit, reference.value, other.value)
    op, reference_op = _named(other), _named(reference)
    has_grown = reference.grown is not reference.value
    changed = (
        first_change_inside(reference_op, op) if reference_op and op and op is not reference_op else None
    )
    computing = _computing(other)
    return Difference(
        op=_placed(other, op, other.value),
        reference_op=_placed(reference, reference_op, reference.value),
        element=element,
        operands=_operands(other, element),
        iterations=culprit.iterations,
        group=tuple(PlacedOp.of(other.site(each)) for each in computing) if len(computing) > 1 else (),
        changed=tuple(PlacedOp.of(Site(inner)) for inner in changed or ()),
        replaced=_placed(reference, culprit.replaced.op, culprit.replaced) if culprit.replaced else None,
        is_within_tolerance=not culprit.judge.differs(reference.value, other.value.array),
        grows_at=_placed(other, other.grown.op, other.grown) if has_grown else None,
        grown=_element(culprit, reference.grown, other.grown) if has_grown else None,
    )


def _computes(op: Operation) -> bool:
    """False for an op that only gives a constant or moves values about."""
    if _is_container(op):
        return any(map(_computes, children(op)))
    role = role_of(op)
    if role is Role.STRUCTURED and op.regions and not any(map(_computes, children(op))):
        return False
    return bool(op.operands) and not (role.only_moves or role.gives_no_data)


def _is_container(op: Operation) -> bool:
    """Its name does not say what it computes."""
    return bool(op.regions) and (role_of(op).has_opaque_regions or op_name(op) == "linalg.generic")


def _body(op: Operation) -> Iterator[str]:
    for inner in filter(_computes, children(op) if _is_container(op) else ()):
        if _is_container(inner):
            yield from _body(inner)
        elif role_of(inner) is not Role.UNKNOWN and IndexType() not in inner.operand_types:
            yield op_name(inner)


def _computing(side: Side) -> list[Operation]:
    return list(filter(_computes, side.group))


def _named(side: Side) -> Operation | None:
    return next(reversed(_computing(side)), side.value.op)


def _placed(side: Side, op: Operation | None, node: Node) -> PlacedOp:
    if op is None:
        return PlacedOp(op=f"argument {side.graph.program.entry.regions[0].block.args.index(node.value)}")  # type: ignore[arg-type]
    return PlacedOp.of(side.site(op))


def _element(culprit: Culprit, one: Node, two: Node) -> Mismatch:
    expected, actual = one.array, two.array
    if expected.size == actual.size and one.op and two.op:  # a pass may have collapsed the shape
        actual = actual.reshape(expected.shape)
    for found in (bad_on_one_side(expected, actual), culprit.judge.differing(one, actual)):
        if found.any():
            return mismatch(expected, actual, found)
    return mismatch(expected, actual, unequal(expected, actual))


def _operands(side: Side, element: Mismatch) -> tuple[str, ...]:
    shape = side.value.array.shape
    if shape != element.shape or not element.type or not all(map(_is_elementwise, side.group)):
        return ()
    inside = ancestors([side.value], lambda node: node.op in side.group)
    taken = dict.fromkeys(it for node in inside for it in node.sources if it not in inside)
    if not all(node.array.shape in (shape, ()) for node in taken):
        return ()
    return tuple(number(np.broadcast_to(node.array, shape)[element.index]) for node in taken)


def _is_elementwise(op: Operation) -> bool:
    return role_of(op).is_elementwise or len(set(decoded(op, "indexing_maps", ()))) == 1
