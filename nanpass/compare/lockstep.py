"""Names the op in a function of several blocks, which has no graph: the two runs are read side by side.

An op that gives another result for the same operands is only named once the reference's op, put in its
place, has brought the results nearer to the reference's.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from nanpass.compare.contrast import Reference
from nanpass.compare.differences import Difference, PlacedOp
from nanpass.compare.executions import Execution, OpBudget, TooSlow
from nanpass.compare.tolerance import Tolerance, mismatch, relative_error
from nanpass.errors import NanpassError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import role_of
from nanpass.interpreter.values import Value
from nanpass.ir.ops import all_ops
from nanpass.origins.sites import Site
from nanpass.report.numbers import number
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role

_MOST_OPS, _MOST_BYTES, _MOST_TRIED = 200_000, 1 << 30, 4


class _Event(NamedTuple):
    site: Site
    operands: list[Array]
    result: Array


def op_that_differs(reference: Reference, before: Execution, after: Execution) -> Difference | None:
    """`before` agrees with the reference, or is it."""
    firsts = _events(before, _MOST_OPS)
    seconds = _events(after, min(_MOST_OPS, 8 * len(firsts) + 1000))
    # Lowering a loop adds ops on indices, and moves constants.
    for wanted in (lambda _: True, _computes_data):
        pairs = _differences(filter(wanted, firsts), filter(wanted, seconds), reference.tolerance)
        for one, two in islice(pairs, _MOST_TRIED):
            if _is_confirmed(reference, after, one.site.op, two.site.op):
                return _described(one, two, reference.tolerance)
    return None


def _described(one: _Event, two: _Event, tolerance: Tolerance) -> Difference:
    element = mismatch(one.result, two.result, tolerance.differing(one.result, two.result))
    operands = two.operands if role_of(two.site.op).is_elementwise else []
    shown = tuple(number(np.broadcast_to(it, two.result.shape)[element.index]) for it in operands)
    return Difference(
        op=PlacedOp.of(two.site), reference_op=PlacedOp.of(one.site), element=element, operands=shown
    )


def _events(execution: Execution, most_ops: int) -> list[_Event]:
    """As far as the run goes, within the budget."""
    events: list[_Event] = []
    size = 0

    def note(
        op: Operation, calls: tuple[Operation, ...], operands: Sequence[Value], results: Sequence[Value]
    ) -> None:
        nonlocal size
        if len(results) == 1 and isinstance(results[0], np.ndarray) and role_of(op) is not Role.CONTROL:
            arrays = [it for it in operands if isinstance(it, np.ndarray)]
            events.append(_Event(Site(op, calls), arrays, results[0]))
            if (size := size + results[0].nbytes) > _MOST_BYTES:
                raise TooSlow

    with suppress(NanpassError, TooSlow):
        Machine(execution.run.again(observers=(note, OpBudget(most_ops)))).execute()
    return events


def _computes_data(event: _Event) -> bool:
    op, role = event.site.op, role_of(event.site.op)
    return (role.is_elementwise or role.mixes_elements) and IndexType() not in op.operand_types


def _differences(
    firsts: Iterable[_Event], seconds: Iterable[_Event], tolerance: Tolerance
) -> Iterator[tuple[_Event, _Event]]:
    """The first run of each op that gives another result for the same operands."""
    seen = set()
    for one, two in zip(firsts, seconds):
        if two.site in seen or one.result.shape != two.result.shape or len(one.operands) != len(two.operands):
            continue
        pairs = zip((one.result, *one.operands), (two.result, *two.operands))
        differences = (tolerance.differing(*pair).any() for pair in pairs)
        if next(differences) and not any(differences):
            seen.add(two.site)
            yield one, two


def _is_confirmed(reference: Reference, after: Execution, right: Operation, wrong: Operation) -> bool:
    if (right.operand_types, right.result_types) != (
        wrong.operand_types,
        wrong.result_types,
    ) or right.regions:
        return False
    module = after.run.module.clone()
    old = all_ops(module)[all_ops(after.run.module).index(wrong)]
    new = right.clone()
    new.operands = old.operands
    Rewriter.replace_op(old, new)
    try:
        mended, contrast = reference.tried(module)
        return not contrast.differs or _error(reference, mended) < _error(reference, after) / 2
    except NanpassError:
        return False


def _error(reference: Reference, other: Execution) -> float:
    if other.report.outputs is None:
        return np.inf
    names = reference.counterparts(other)
    return sum(relative_error(reference.execution.outputs[it], other.outputs[names[it]]) for it in names)
