"""Which lanes of a vector, or of a padded tensor, the program goes on to use.

Vectorised code computes on padding too, where 0/0 is no fault:

    %v = vector.transfer_read %x[%i], %zero : tensor<3xf32>, vector<4xf32>
    %q = arith.divf %v, %v : vector<4xf32>
    vector.transfer_write %q, %y[%i] : vector<4xf32>, tensor<3xf32>     // drops the last lane

A *route* lists the ops that move or drop lanes on one way from a value to where its lanes are used; here it
is the write alone. Element-by-element ops leave each lane in its place, so they are no part of a route.
A check sends the value along each route, and looks at what arrives. A value with a use that no mask or slice
limits has the empty route, and is checked whole.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from xdsl.dialects import builtin
from xdsl.ir import Operation, SSAValue

from nanpass.analysis.accesses import linalg_outputs, operands_read
from nanpass.analysis.conventions import is_on_vectors, may_be_elementwise
from nanpass.analysis.dominance import Dominance
from nanpass.analysis.flow import Flow, Slot
from nanpass.analysis.masks import adds_padding, controls_of, drops_lanes, outermost
from nanpass.dialects.checks import is_instrumentation
from nanpass.interpreter.redundancy import masked_op
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import loop_nest_body
from nanpass.semantics.roles import Role

Route = tuple[Slot, ...]
_Routes = frozenset[Route]

_WHOLE: _Routes = frozenset([()])
# Each route costs a check. Beyond these numbers a value is checked whole.
_MOST_ROUTES, _MOST_STEPS = 32, 8


class Lanes:
    def __init__(self, module: Operation, ops: Sequence[Operation]) -> None:
        """`ops` are all of the module's, in order."""
        self._routes: dict[SSAValue, _Routes] = defaultdict(frozenset)
        ops = [op for op in ops if not is_instrumentation(op)]
        if any(is_on_vectors(op) or facts_of(op).masked_store is not None or adds_padding(op) for op in ops):
            self._flow = cache(lambda: Flow(module))
            self.dominance = Dominance(module)
            self._padded = _padded_values(ops)
            self._solve(ops)

    def routes(self, value: SSAValue) -> list[Route]:
        """In the order of the program. Empty if the value is to be checked whole."""
        routes = self._routes.get(value, _WHOLE)
        if () in routes:
            return []
        return sorted(routes, key=lambda route: [(self.dominance.position(op), at) for op, at in route])

    def _solve(self, ops: Sequence[Operation]) -> None:
        """Routes only grow, and a loop's may depend on themselves, so this repeats until none does."""
        values: list[SSAValue] = []
        for op in ops:
            arguments = (value for region in op.regions for block in region.blocks for value in block.args)
            values += (
                value for value in (*op.results, *arguments) if _is_vector(value) or value in self._padded
            )
        self._routes.update(dict.fromkeys(values, frozenset()))
        changed = True
        while changed:
            changed = False
            for value in reversed(values):
                if (old := self._routes[value]) != _WHOLE:
                    new = old.union(*(self._through(use.operation, use.index) for use in value.uses))
                    too_many = len(new) > _MOST_ROUTES or any(len(route) > _MOST_STEPS for route in new)
                    self._routes[value] = new = _WHOLE if () in new or too_many else new
                    changed |= new != old

    def _through(self, op: Operation, position: int) -> _Routes:
        """The routes of an operand that start at this use."""
        facts, value, step = facts_of(op), op.operands[position], (op, position)
        if is_instrumentation(op) or role_of(op) is Role.SHAPE or value not in operands_read(op):
            return frozenset()
        results = [result for result in outermost(op).results if result in self._routes or result.uses]
        if drops_lanes(op, position):
            onward = self._of_all(results) if keeps_lanes(op, position) else _WHOLE
            return frozenset((step, *route) for route in onward or _WHOLE)
        if position == 0 and facts.moves_lanes:
            # A slice drops padding. Without padding, what it leaves out is as much a result as the rest.
            ends_route = facts.slices and value in self._padded
            return frozenset((step, *route) if route or ends_route else () for route in self._of_all(results))
        if keeps_lanes(op, position):
            return self._of_all(results)
        holder = op if op.regions else op.parent_op()
        if role_of(op) is Role.CONTROL and holder is not None and facts_of(holder).control is not None:
            # A mask that is computed inside may be another by the time that the value gets there.
            routes = self._of_all(self._flow().targets(op, position))
            return frozenset(route if self.is_known_at(route, holder) else () for route in routes)
        return _WHOLE

    def _of_all(self, values: Iterable[SSAValue]) -> _Routes:
        return frozenset().union(*(self._routes.get(value, _WHOLE) for value in values))

    def is_known_at(self, route: Route, op: Operation) -> bool:
        """Whether the route's masks, positions and sizes have all been computed before the op."""
        return all(self.dominance.precedes(value, op) for step in route for value in controls_of(*step))


def keeps_lanes(op: Operation, position: int) -> bool:
    """Whether each lane of the operand bears only on the same lane of each result."""
    shapes = {_shape(value) for value in (op.operands[position], *op.results)}
    if not op.results or len(shapes) > 1 or None in shapes:
        return False
    if loop_nest_body(op) is not None:
        return _is_parallel(op, position)
    role = role_of(op)
    unknown = role is Role.UNKNOWN and may_be_elementwise(op)
    return role.is_elementwise or unknown or facts_of(op).accumulator == position


def _is_parallel(nest: Operation, position: int) -> bool:
    maps = decoded(nest, "indexing_maps", None)
    if maps is None:
        return not facts_of(nest).permutes and nest.operands[-1] not in operands_read(nest)
    outputs = maps[len(maps) - len(linalg_outputs(nest)) :]
    return all(map_ == maps[position] and len(map_.results) == map_.num_dims for map_ in outputs)


def _padded_values(ops: Sequence[Operation]) -> set[SSAValue]:
    """The values that may have lanes which stand for no element of the program's data."""
    padded: set[SSAValue] = set()
    for op in ops:
        inner = masked_op(op)
        if adds_padding(inner):
            padded.update(op.results)
        elif shapes := [_shape(value) for value in inner.operands if value in padded]:
            padded.update(result for result in op.results if _is_vector(result) or _shape(result) in shapes)
    return padded


def _is_vector(value: SSAValue) -> bool:
    return isinstance(value.type, builtin.VectorType)


def _shape(value: SSAValue) -> tuple[int, ...] | None:
    return value.type.get_shape() if isinstance(value.type, builtin.VectorType | builtin.TensorType) else None
