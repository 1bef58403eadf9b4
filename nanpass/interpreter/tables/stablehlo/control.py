"""StableHLO's branches, tuples and tokens."""

from xdsl.ir import Operation

from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.ir.attributes import decoded
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role


def _if(op: Operation) -> Routine:
    if_true, if_false = map(prepare_region, op.regions)
    return lambda machine, predicate: machine.branch(
        predicate, lambda holds: machine.run(if_true if holds else if_false, ())
    )


def _case(op: Operation) -> Routine:
    branches = dict(enumerate(map(prepare_region, op.regions)))
    default = branches[len(branches) - 1]
    return lambda machine, index: machine.branch(
        index, lambda case: machine.run(branches.get(case, default), ())
    )


def _composite(op: Operation) -> Routine:
    decomposition = decoded(op, "decomposition")
    return lambda machine, *inputs: machine.call(decomposition, inputs)


def _get_tuple_element(op: Operation) -> Routine:
    index = decoded(op, "index")
    return lambda machine, elements: [elements[index]]


IDENTITY = Row(Role.MOVE, YIELD.prepare, lanewise=True)
_TOKEN = Row(Role.CONTROL, lambda op: lambda machine, *tokens: [None])

ROWS = {
    "after_all": _TOKEN,
    "case": Row(Role.CONTROL, _case).having(control=Control.BRANCHES),
    "composite": Row(Role.CONTROL, _composite),
    "create_token": _TOKEN,
    "get_tuple_element": Row(Role.CONTROL, _get_tuple_element),
    "if": Row(Role.CONTROL, _if).having(control=Control.BRANCHES),
    "optimization_barrier": IDENTITY,
    "return": YIELD,
    "tuple": Row(Role.CONTROL, lambda op: lambda machine, *elements: [elements]),
}
