"""`stablehlo.while`, and the buffers that it fills a slice at a time."""

from collections import Counter, deque
from collections.abc import Sequence
from functools import cache, partial

from xdsl.ir import Operation, SSAValue

from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.jumps import Jump, LoopName, Visit, name_of
from nanpass.interpreter.kernels.gather import dynamic_update_slice
from nanpass.interpreter.machine import Loop, Machine
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.ir.ops import Symbols, op_name
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role

# `lax.scan` stacks its results with one update an iteration, and copying the stack each time is quadratic.
# Under this key, `Machine.state` holds by `id` the arrays that only their next update will ever read.
_SPARE = "spare buffers"
# Under this one, it counts the runs of each loop.
_TURNS = "turns of loops"
_MAX_CALL_DEPTH = 4


def _returned_at(argument: SSAValue, symbols: Symbols, depth: int = 0) -> int | None:
    """Where a block returns its argument, if all it does with it is one update, perhaps inside a call."""
    use = argument.get_unique_use()
    if use is None or use.operation.parent is not argument.owner:
        return None
    op, result = use.operation, None
    if op_name(op) == "stablehlo.dynamic_update_slice" and use.index == 0:
        result = 0
    elif op_name(op) == "func.call" and depth < _MAX_CALL_DEPTH:
        callee = symbols.lookup(op, decoded(op, "callee"))
        if callee is not None and len(callee.regions[0].blocks) == 1:
            result = _returned_at(callee.regions[0].block.args[use.index], symbols, depth + 1)
    end = None if result is None else op.results[result].get_unique_use()
    if end is None or end.operation.parent is not op.parent:
        return None
    return end.index if op_name(end.operation) in ("stablehlo.return", "func.return") else None


def _while(op: Operation) -> Routine:
    condition, body = map(prepare_region, op.regions)
    symbols, arguments = Symbols(), zip(*(region.block.args for region in op.regions), strict=True)
    buffers = [
        position
        for position, (tested, carried) in enumerate(arguments)
        if tested.first_use is None and _returned_at(carried, symbols) == position
    ]

    name = cache(partial(name_of, op))

    def routine(machine: Machine, *initial: Value) -> Sequence[Value]:
        loop = Loop(lambda values: [*machine.run(condition, values), *values], partial(machine.run, body))
        if (results := machine.take_over(loop, initial)) is not None:
            return results
        values: Sequence[Value] = initial
        given, spare = values, machine.state.setdefault(_SPARE, {})
        jumps = deque(_jumps_of(machine, name()) if machine.settings.jumps else ())
        is_led = bool(jumps)  # the compiled run then says when the loop ends
        with machine.loop() as next_iteration:
            while True:
                holds = machine.use(machine.run_on_tensors(condition, values)[0])
                if not (jumps if is_led else holds):
                    return values
                if jumps and jumps[0].start == machine.iterations[-1] + 1:
                    given = values = machine.jump(jumps.popleft(), values)
                    continue
                next_iteration()
                if values is not given:  # the first update made a copy, which is the loop's own
                    spare.update((id(values[position]), values[position]) for position in buffers)
                values = machine.run(body, values)

    return routine


def _jumps_of(machine: Machine, name: LoopName) -> Sequence[Jump]:
    turns, key = machine.state.setdefault(_TURNS, Counter()), (name, machine.running_iterations())
    turns[key] += 1
    return machine.settings.jumps.get(Visit(*key, turns[key] - 1), ())


def _dynamic_update_slice(
    machine: Machine, operand: Tensor, update: Tensor, *starts: Tensor
) -> Sequence[Value]:
    spare = machine.state.get(_SPARE, {}).pop(id(operand), None)
    return [machine.apply(dynamic_update_slice(len(starts), spare), operand, update, *starts)]


ROWS = {
    "dynamic_update_slice": Row(Role.MOVE, lambda op: _dynamic_update_slice),
    "while": Row(Role.CONTROL, _while).having(control=Control.TESTED_LOOP),
}
