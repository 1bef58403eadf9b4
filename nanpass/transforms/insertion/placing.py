"""Puts a check where it belongs, unless it is there already."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from nanpass.analysis.lanes import Lanes, Route, keeps_lanes
from nanpass.analysis.masks import drops_lanes, outermost
from nanpass.dialects.checks import CheckOp, Placement, is_helper, is_instrumentation
from nanpass.interpreter.redundancy import masked_op
from nanpass.interpreter.rows import role_of
from nanpass.ir.build.builder import OpBuilder
from nanpass.semantics.roles import Role
from nanpass.transforms.insertion.helpers import helpers_at
from nanpass.transforms.insertion.routes import follow


class Check(NamedTuple):
    """A check that is yet to be made."""

    value: SSAValue
    label: str
    placement: Placement
    nan: bool = True
    inf: bool = True
    has_reads: bool = False

    def add(self, builder: OpBuilder, reads: Sequence[SSAValue] = (), route: Route = ()) -> None:
        value = follow(helpers_at(builder), self.value, route) if route else self.value
        builder.add(
            CheckOp(value, self.label, reads=reads, nan=self.nan, inf=self.inf, placement=self.placement)
        )

    def stands_at(self, op: Operation | None, backwards: bool = False) -> bool:
        """Whether it is in the run of checks from `op` on, or looks at the value's lanes elsewhere."""
        while op is not None and is_instrumentation(op):
            if self._is(op) and op.operands[0] is self.value:
                return True
            op = op.prev_op if backwards else op.next_op
        return self._follows(self.value)

    def _follows(self, value: SSAValue) -> bool:
        """Whether such a check looks at the value by way of helpers, other than those that take its sizes."""
        for helper in [use.operation for use in value.uses if is_helper(use.operation)]:
            for result in helper.results if role_of(helper) is not Role.SHAPE else ():
                if any(use.index == 0 and self._is(use.operation) for use in result.uses) or self._follows(
                    result
                ):
                    return True
        return False

    def _is(self, op: Operation) -> bool:
        if not isinstance(op, CheckOp) or op.placement is not self.placement:
            return False
        return (op.finds_nan, op.finds_inf, len(op.operands) > 1) == (self.nan, self.inf, self.has_reads)


def add_after(
    op: Operation,
    check: Check,
    builder: OpBuilder,
    reads: Sequence[SSAValue],
    routes: Sequence[Route],
    lanes: Lanes,
) -> None:
    """Checks the lanes that take these routes, or else the whole value. `builder` stands after the op.

    A NaN in a lane that is dropped must not excuse one in a lane that is used, so the reads are masked too.
    """
    builders = [_builder_for(op, builder, route, lanes) for route in routes]
    for route, at in zip(routes, builders) if routes and all(builders) else [((), builder)]:
        assert at is not None
        if route or op is not masked_op(op):
            check.add(at, [_lanes_read(helpers_at(at), masked_op(op), read, route) for read in reads], route)
        else:
            check.add(at, reads)


def _builder_for(op: Operation, after: OpBuilder, route: Route, lanes: Lanes) -> OpBuilder | None:
    """The masks of a route are often computed after the op. Then the check waits for the end of the route."""
    if lanes.is_known_at(route, op):
        return after
    end = outermost(route[-1][0])
    if lanes.dominance.precedes(op.results[0], end) and lanes.is_known_at(route, end):
        return OpBuilder(OpBuilder.before(end).insertion_point, op.location)
    return None


def _lanes_read(builder: OpBuilder, op: Operation, read: SSAValue, route: Route) -> SSAValue:
    positions = [position for position, operand in enumerate(op.operands) if operand is read]
    if len(positions) == 1 and drops_lanes(op, positions[0]) and not keeps_lanes(op, positions[0]):
        return follow(builder, read, ((op, positions[0]),))
    if route and positions and all(keeps_lanes(op, position) for position in positions):
        return follow(builder, read, route)
    return read
