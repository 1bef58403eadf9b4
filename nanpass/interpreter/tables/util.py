"""IREE's `util` dialect: its functions, its globals and its hints to the optimiser."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from xdsl.ir import Attribute, Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.values import Value
from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.constants import to_array
from nanpass.ir.ops import children, op_name
from nanpass.ir.types import dtype_of, is_static, shape_of
from nanpass.semantics.roles import Role


def _global(machine: Machine) -> Operation:
    """The global that the running op names. The module's initialisers run before the first is touched."""
    name = decoded(machine.step.op, "global")
    definition = machine.program.symbols.lookup(machine.step.op, name)
    if definition is None or (module := definition.parent_op()) is None:
        raise UnsupportedError(f"the global {name} is not in this module")
    if module not in machine.state:
        machine.state[module] = "initialised"
        for op in children(module):
            if op_name(op) == "util.initializer":
                machine.run(prepare_region(op.regions[0]), ())
    return definition


def _initial_value(definition: Operation) -> Primitive:
    initial, type_ = attribute(definition, "initial_value"), decoded(definition, "type")
    if initial is not None:
        return _holding(initial)
    if not is_static(type_):
        raise UnsupportedError(f"the global @{decoded(definition, 'sym_name')} is read before it is written")
    return Primitive(Role.CONSTANT, partial(np.zeros, shape_of(type_), dtype_of(type_)))


def _holding(value: Attribute) -> Primitive:
    array = to_array(value)
    return Primitive(Role.CONSTANT, lambda: array)


def _load(machine: Machine) -> Sequence[Value]:
    definition = _global(machine)
    if definition not in machine.state:
        machine.state[definition] = machine.apply(_initial_value(definition))
    return [machine.state[definition]]


def _store(machine: Machine, value: Value) -> Sequence[Value]:
    machine.state[_global(machine)] = value
    return ()


def _call(op: Operation) -> Routine:
    callee = decoded(op, "callee")
    return lambda machine, *arguments: machine.call(callee, arguments)


def _constant(op: Operation) -> Primitive:
    value = attribute(op, "value")
    if value is None:
        raise UnsupportedError("the attribute `value` is missing")
    return _holding(value)


CONSTANT = Row(Role.CONSTANT, _constant)
# Gives its operands back, but for the dynamic sizes that follow them.
UNCHANGED = Row(Role.MOVE, lambda op: lambda machine, *values: values[: len(op.results)], lanewise=True)

ROWS = {
    # The analyses do not follow IREE's calls and globals, so these promise them nothing.
    "util.call": Row(Role.UNKNOWN, _call),
    "util.global.load": Row(Role.UNKNOWN, lambda op: _load),
    "util.global.store": Row(Role.UNKNOWN, lambda op: _store),
    "util.return": YIELD,
    "util.unfoldable_constant": CONSTANT,
    "util.optimization_barrier": UNCHANGED,
    "util.assume.int": UNCHANGED,
}
