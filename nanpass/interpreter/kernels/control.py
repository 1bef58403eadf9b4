"""Loops and branches, on single values and on the lanes of a scalar body."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.errors import ProgramError
from nanpass.interpreter.body import Body
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Loop, Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import find_row
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.ir.extract import free_values
from nanpass.ir.functions import is_defined_function
from nanpass.ir.ops import Symbols, children, op_name
from nanpass.scalars.elements import Array
from nanpass.semantics.ordering import select
from nanpass.semantics.roles import Role

_SCALARS = builtin.AnyFloat | builtin.IntegerType | builtin.IndexType | builtin.ComplexType
# The ops whose regions run once, or in a loop, and not for each element of something.
_SEQUENTIAL = ("func", "scf", "affine")


def iteration_space(machine: Machine, *bounds: Sequence[int]) -> Iterator[list[Array]]:
    """The induction variables of each step, given the loops' lower bounds, upper bounds and steps."""
    if (least := min(bounds[2], default=1)) < 1:
        raise ProgramError(f"the loop's step is {least}, and must be positive")
    count = math.prod(max(-((lower - upper) // step), 0) for lower, upper, step in zip(*bounds, strict=True))
    if count > machine.limits.max_loop_steps:
        raise machine.limits.exceeded("max_loop_steps", f"the loop takes {count:,} steps")
    points = itertools.product(*map(range, *bounds)) if count else ()
    return ([np.asarray(index) for index in point] for point in points)


def counted_loop(
    machine: Machine, body: Body, points: Iterator[list[Array]], carried: Sequence[Value]
) -> Sequence[Value]:
    with machine.loop() as next_iteration:
        for point in points:
            next_iteration()
            carried = machine.run(body, [*point, *carried])
    return carried


def while_loop(
    machine: Machine,
    test: Callable[[Sequence[Value]], Sequence[Value]],
    body: Body,
    carried: Sequence[Value],
) -> Sequence[Value]:
    """`test` gives the condition, and then the values for the body or for the loop's results."""
    if (results := machine.take_over(Loop(test, partial(machine.run, body)), carried)) is not None:
        return results
    with machine.loop() as next_iteration:
        while True:
            next_iteration()
            condition, *carried = test(carried)
            if not machine.use(cast(Tensor, condition)).item():
                return carried
            carried = machine.run(body, carried)


def _is_lane(value: SSAValue) -> bool:
    return isinstance(value.type, _SCALARS)


def _is_constant(value: SSAValue) -> bool:
    return isinstance(value, OpResult) and op_name(value.op) == "arith.constant"


def runs_on_lanes(root: Operation) -> bool:
    """Whether an `scf.if`, `scf.for` or `func.call` in a scalar body can run on all its lanes at once."""
    owner = root.parent_op()
    while owner is not None and op_name(owner).partition(".")[0] in _SEQUENTIAL:
        owner = owner.parent_op()
    if owner is None or op_name(owner) == "builtin.module":
        return False
    symbols, pending, seen = Symbols(), [root], set()
    while pending:
        op = pending.pop()
        name = op_name(op)
        if name == "func.call":
            callee = symbols.lookup(op, decoded(op, "callee"))
            if callee is None or not is_defined_function(callee):
                return False
            pending.extend(() if callee in seen else children(callee))
            seen.add(callee)
        elif name in ("scf.if", "scf.for"):
            uniform = name == "scf.if" or all(map(_is_constant, op.operands[:3]))
            if not uniform or not all(map(_is_lane, op.results)):
                return False
            pending.extend(children(op))
        # An index comes from no operand, so a branch could not hide the lanes that do not take it.
        elif name == "linalg.index" or not find_row(name).is_lanewise(op):
            return False
    return True


def branch_on_lanes(
    machine: Machine, op: Operation, bodies: Sequence[Body], condition: Array
) -> Sequence[Value]:
    """Runs both regions of an `if` on whose condition the lanes differ, and picks each lane's results."""
    around = {id(value): value for value in free_values(op)}
    sides, frame = [], machine.frame
    for body, taken in zip(bodies, (condition, ~condition)):
        machine.frame = {key: frame[key] for key in around}
        for key, value in around.items():
            if _is_lane(value) and (lanes := cast(Tensor, frame[key])).size > 1:
                machine.frame[key] = move(machine, partial(_hide_other_lanes, taken), lanes)
        try:
            sides.append(machine.run_on_tensors(body, ()))
        finally:
            machine.frame = frame
    return [machine.apply(Primitive(Role.SELECT, select), condition, *pair) for pair in zip(*sides)]


def _hide_other_lanes(taken: Array, array: Array) -> Array:
    """A lane that does not take the branch repeats one that does, so it cannot trap by itself."""
    taken, array = np.broadcast_arrays(taken, array)
    return np.where(taken, array, array.flat[np.argmax(taken)])
