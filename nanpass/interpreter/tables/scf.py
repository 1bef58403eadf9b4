"""The `scf` dialect. Parallel loops run one step after another."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
from xdsl.ir import BlockArgument, Operation

from nanpass.errors import ProgramError
from nanpass.interpreter.body import Body, prepare_region, prepare_step
from nanpass.interpreter.kernels.comparison import OUTCOMES
from nanpass.interpreter.kernels.control import (
    branch_on_lanes,
    counted_loop,
    iteration_space,
    runs_on_lanes,
    while_loop,
)
from nanpass.interpreter.kernels.positions import integers, merged
from nanpass.interpreter.machine import Loop, Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row, applying
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import children, terminators
from nanpass.ir.types import dtype_of
from nanpass.semantics.arithmetic import ADD
from nanpass.semantics.bits import as_signed, as_unsigned, from_bits
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role

_IS_LESS = Primitive(Role.COMPARE, np.less, outcomes=OUTCOMES["lt"])


def _for(op: Operation) -> Routine:
    body, dtype = prepare_region(op.regions[0]), dtype_of(op.operands[0].type)
    read = as_unsigned if decoded(op, "unsignedCmp", False) else as_signed

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Value]:
        if read is as_signed and (results := _taken_over(machine, body, *operands)) is not None:
            return results
        points = iteration_space(machine, *([int(read(machine.use(bound)))] for bound in operands[:3]))
        if dtype != np.int64 or read is as_unsigned:
            points = ([from_bits(index, dtype)] for (index,) in points)
        return counted_loop(machine, body, points, operands[3:])

    return routine


def _taken_over(
    machine: Machine, body: Body, lower: Tensor, upper: Tensor, step: Tensor, *carried: Value
) -> Sequence[Value] | None:
    """Offers the machine the loop with its counter among the carried values."""

    def test(values: Sequence[Value]) -> Sequence[Value]:
        return [machine.apply(_IS_LESS, cast(Tensor, values[0]), upper), *values]

    def advance(values: Sequence[Value]) -> Sequence[Value]:
        if (stride := int(machine.use(step))) < 1:
            raise ProgramError(f"the loop's step is {stride}, and must be positive")
        following = machine.apply(applying(ADD, step.dtype), cast(Tensor, values[0]), step)
        return [following, *machine.run(body, values)]

    results = machine.take_over(Loop(test, advance), [lower, *carried])
    return None if results is None else results[1:]


def _while(op: Operation) -> Routine:
    before, after = map(prepare_region, op.regions)
    return lambda machine, *initial: while_loop(machine, partial(machine.run, before), after, initial)


def _if(op: Operation) -> Routine:
    bodies = [prepare_region(region) for region in op.regions]

    def routine(machine: Machine, condition: Tensor) -> Sequence[Value]:
        if not condition.ndim:
            return machine.branch(condition, lambda holds: machine.run(bodies[0 if holds else 1], ()))
        taken = machine.use(condition)
        if taken.any() and not taken.all():
            return branch_on_lanes(machine, op, bodies, taken)
        return machine.chosen_by(condition, machine.run(bodies[0 if taken.flat[0] else 1], ()))

    return routine


def _index_switch(op: Operation) -> Routine:
    default, *bodies = map(prepare_region, op.regions)
    cases = dict(zip(decoded(op, "cases"), bodies, strict=True))
    return lambda machine, flag: machine.branch(flag, lambda case: machine.run(cases.get(case, default), ()))


def run_once(op: Operation) -> Routine:
    body = prepare_region(op.regions[0])
    return lambda machine: machine.run(body, ())


def _parallel(op: Operation) -> Routine:
    block = op.regions[0].block
    assert block.last_op is not None
    body, rank = prepare_region(op.regions[0]), len(block.args)
    reducers = [prepare_region(region) for region in block.last_op.regions]

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Value]:
        bounds = (list(integers(machine, operands[n * rank : (n + 1) * rank])) for n in range(3))
        totals = list(operands[3 * rank :])
        with machine.parallel_loop() as next_iteration:
            for point in iteration_space(machine, *bounds):
                next_iteration()
                terms = machine.run_on_tensors(body, point)
                totals = [
                    machine.run_on_tensors(reducer, pair)[0]
                    for reducer, *pair in zip(reducers, totals, terms)
                ]
        return totals

    return routine


def _forall(op: Operation) -> Routine:
    body = prepare_region(op.regions[0])
    static = [decoded(op, name) for name in ("staticLowerBound", "staticUpperBound", "staticStep")]
    first_output, [terminator] = len(op.operands) - len(op.results), terminators(op)
    insertions = [_insertion(inner, len(static[0])) for inner in children(terminator)]

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Value]:
        dynamic, outputs = integers(machine, operands[:first_output]), operands[first_output:]
        results: list[Value] = list(outputs)
        with machine.parallel_loop() as next_iteration:
            for point in iteration_space(machine, *(merged(bounds, dynamic) for bounds in static)):
                next_iteration()
                for (position, insert), reads in zip(insertions, machine.run(body, [*point, *outputs])):
                    assert isinstance(reads, tuple)
                    (results[position],) = insert(machine, reads[0], results[position], *reads[1:])
        return results

    return routine


def _insertion(op: Operation, loops: int) -> tuple[int, Routine]:
    """Which output of the `forall` an op of its terminator updates, and how."""
    dest, insert = op.operands[1], prepare_step(op).action
    assert isinstance(dest, BlockArgument) and not isinstance(insert, Primitive)
    return dest.index - loops, insert


def _in_parallel(op: Operation) -> Routine:
    """Hands the `forall` a tuple for each insertion: its operands, less the destination."""
    reads = [(inner.operands[0], *inner.operands[2:]) for inner in children(op)]
    return lambda machine: [tuple(map(machine.value_of, values)) for values in reads]


ROWS = {
    "scf.for": Row(Role.CONTROL, _for, lanewise=runs_on_lanes).having(control=Control.COUNTED_LOOP),
    "scf.while": Row(Role.CONTROL, _while).having(control=Control.WHILE),
    "scf.if": Row(Role.CONTROL, _if, lanewise=runs_on_lanes).having(control=Control.BRANCHES),
    "scf.index_switch": Row(Role.CONTROL, _index_switch).having(control=Control.BRANCHES),
    "scf.execute_region": Row(Role.CONTROL, run_once).having(control=Control.BRANCHES),
    "scf.parallel": Row(Role.CONTROL, _parallel),
    "scf.forall": Row(Role.CONTROL, _forall).having(shares_outputs=True),
    "scf.forall.in_parallel": Row(Role.CONTROL, _in_parallel).having(writes_outputs=True),
    "scf.yield": YIELD,
    "scf.condition": YIELD,
    "scf.reduce": YIELD.having(has_scalar_body=True),
    "scf.reduce.return": YIELD,
}
