"""StableHLO's branches, tuples and tokens, and its collectives when there is one device."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.lanes import broadcast
from nanpass.interpreter.rows import YIELD, Routine, Row, primitive
from nanpass.interpreter.tables.stablehlo.decoding import integers, promoter
from nanpass.ir.attributes import decoded
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role


def _if(op: Operation) -> Routine:
    if_true, if_false = map(prepare_region, op.regions)
    return lambda machine, predicate: machine.run(if_true if machine.use(predicate) else if_false, ())


def _case(op: Operation) -> Routine:
    branches = dict(enumerate(map(prepare_region, op.regions)))
    default = branches[len(branches) - 1]
    return lambda machine, index: machine.run(branches.get(int(machine.use(index)), default), ())


def _composite(op: Operation) -> Routine:
    decomposition = decoded(op, "decomposition")
    return lambda machine, *inputs: machine.call(decomposition, inputs)


def _get_tuple_element(op: Operation) -> Routine:
    index = decoded(op, "index")
    return lambda machine, elements: [elements[index]]


def refuse_other_devices() -> NoReturn:
    raise UnsupportedError("this op needs several devices, and the interpreter runs on one")


def _collective(op: Operation) -> Routine:
    """In a group of one, each gives back its operands."""
    if any(len(group) > 1 for group in integers(op, "replica_groups")):
        refuse_other_devices()
    promote = promoter(op)
    return lambda machine, *operands: promote(machine, operands)


def _collective_permute(op: Operation) -> Routine:
    pairs = integers(op, "source_target_pairs")
    if pairs not in ([], [[0, 0]]):
        refuse_other_devices()
    if pairs:
        return lambda machine, operand: [operand]
    return lambda machine, operand: [broadcast(machine, np.zeros((), operand.dtype), operand.shape)]


def _device_id(op: Operation) -> Callable[[], Array]:
    zero = np.zeros((), dtype_of(op.results[0].type))
    return lambda: zero


IDENTITY = Row(Role.MOVE, YIELD.prepare, lanewise=True)
_TOKEN = Row(Role.CONTROL, lambda op: lambda machine, *tokens: [None])
_COLLECTIVE = Row(Role.OPAQUE, _collective)

ROWS = {
    "after_all": _TOKEN,
    "all_gather": _COLLECTIVE,
    "all_reduce": Row(Role.REDUCE, _collective),
    "all_to_all": _COLLECTIVE,
    "case": Row(Role.CONTROL, _case),
    "collective_broadcast": _COLLECTIVE,
    "collective_permute": Row(Role.OPAQUE, _collective_permute),
    "composite": Row(Role.CONTROL, _composite),
    "create_token": _TOKEN,
    "cross-replica-sum": _COLLECTIVE,
    "get_tuple_element": Row(Role.CONTROL, _get_tuple_element),
    "if": Row(Role.CONTROL, _if),
    "optimization_barrier": IDENTITY,
    "partition_id": primitive(Role.SHAPE, _device_id),
    "reduce_scatter": Row(Role.REDUCE, _collective),
    "replica_id": primitive(Role.SHAPE, _device_id),
    "return": YIELD,
    "tuple": Row(Role.CONTROL, lambda op: lambda machine, *elements: [elements]),
}
