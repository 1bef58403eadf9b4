"""The ops of XLA's HLO that have no form in StableHLO, and so stay when HLO text is converted."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.kernels import casts
from nanpass.interpreter.kernels.sorting import top_k
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.tables import _declared, chlo
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.attributes import decoded
from nanpass.ir.types import shape_of
from nanpass.scalars.elements import bit_width
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role

_AS_IN_CHLO = ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh")


def _fusion(op: Operation) -> Routine:
    body = prepare_region(op.regions[0])
    return lambda machine, *operands: machine.run(body, operands)


def _bitcast(op: Operation) -> Routine:
    """The same memory, under another shape and layout. A layout lists the axes from the innermost on."""
    shape, (source, target) = shape_of(op.results[0].type), casts.cast_types(op)
    if bit_width(source) != bit_width(target):
        raise UnsupportedError("a bitcast to another width is not supported")
    outer, inner = ([*map(int, decoded(op, name))][::-1] for name in ("source_layout", "result_layout"))
    as_target = Primitive(Role.BITCAST, partial(casts.reinterpret, dtype=target))

    def rearranged(array: np.ndarray) -> np.ndarray:
        return array.transpose(outer).reshape([shape[axis] for axis in inner]).transpose(np.argsort(inner))

    def routine(machine: Machine, operand: Tensor) -> Sequence[Value]:
        moved = move(machine, rearranged, operand)
        return [moved if source == target else machine.apply(as_target, moved)]

    return routine


def _bitcast_role(op: Operation) -> Role:
    return Role.MOVE if len(set(casts.cast_types(op))) == 1 else Role.OPAQUE


def _top_k(op: Operation) -> Routine:
    if not decoded(op, "largest", True):
        raise UnsupportedError("only the largest elements can be asked for")
    return lambda machine, operand: top_k(machine, operand, decoded(op, "k"))


ROWS = {
    **{name: row for name, row in _declared.ROWS.items() if name.startswith("mhlo.")},
    **{f"mhlo.{name}": chlo.ROWS[f"chlo.{name}"] for name in _AS_IN_CHLO},
    "mhlo.fusion": Row(Role.CONTROL, _fusion).having(control=Control.SCOPE),
    "mhlo.return": YIELD,
    "mhlo.copy": Row(Role.MOVE, lambda op: lambda machine, *operands: operands),
    "mhlo.bitcast": Row(_bitcast_role, _bitcast),
    "mhlo.topk": Row(Role.SORT, _top_k),
}
