"""Notes where a NaN that the program was given, perhaps for missing data, first spoils good data."""

from collections.abc import Sequence

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor, peek
from nanpass.origins.kinds import EventKind
from nanpass.origins.lineage import Lineage
from nanpass.origins.marks import NANS, Event, Origin, is_whole, marks_of
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.semantics.arithmetic import MULTIPLY
from nanpass.semantics.roles import Role


def note_mixing(machine: Lineage, primitive: Primitive, operands: Sequence[Tensor]) -> None:
    folds = primitive.role.folds_elements
    if not folds and not (primitive.function is MULTIPLY and len(operands) == 2):
        return
    for position, operand in enumerate(operands):
        for mark, mask in marks_of(operand).items():
            origin = mark.origin
            if mark.state not in NANS or origin.mixed_in or not _is_given(origin) or is_whole(mask):
                continue
            if folds:
                origin.mixed_in = Event(EventKind.MIXED, machine.running_site())
            elif np.all((widen(compact(peek(operands[1 - position]))) == 0) | (mask == 0)):
                origin.meets_zero = True


def _is_given(origin: Origin) -> bool:
    if origin.role is Role.SELECT:
        return set(origin.site.functions) <= {"_where"}
    return origin.site.argument is not None or origin.role is Role.CONSTANT
