"""The reduced set of checks: a value is watched only where a bad element could leave or be destroyed.

Between two such places a bad element is either handed on or dropped, and a dropped one is only a note. So
if no watch fires, the tracer would find no error, and no warning either when those are asked for.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Flag, auto

import ml_dtypes
from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.accesses import is_memref
from nanpass.analysis.bad_constants import BadConstants
from nanpass.analysis.checkable import (
    checkable_ops,
    float_inputs,
    may_be_bad,
    undefined_values,
)
from nanpass.analysis.dependence import ArgumentDependence
from nanpass.analysis.flow import Flow
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import fastmath_flags
from nanpass.ir.ops import entry_block, op_name, terminators
from nanpass.ir.types import dtype_of, optional_dtype
from nanpass.scalars.elements import is_float
from nanpass.scalars.scan import Bad
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role
from nanpass.transforms.compiled.hazards import (
    farthest_held,
    is_used_integer,
    may_be_elided,
    may_destroy,
    only_hands_on,
    primitive_of,
)
from nanpass.transforms.compiled.intended_infs import values_with_intended_inf
from nanpass.transforms.compiled.proper_uses import Signs, proper_signs


class CheckFor(Flag):
    """What must not go unnoticed in a value."""

    NAN = auto()
    INF = auto()
    COMPUTED_INF = auto()
    """An inf, unless it comes from a constant or an argument and has not been misused."""


_BAD = CheckFor.NAN | CheckFor.INF
_UNINTENDED = CheckFor.NAN | CheckFor.COMPUTED_INF


@dataclass
class Watches:
    """Each value is either outside all scalar bodies, or made in the body of a `linalg.generic`."""

    values: dict[SSAValue, Bad] = field(default_factory=dict)
    overflows: dict[SSAValue, dict[int, Signs]] = field(default_factory=dict)
    """Results that must hold no inf once these infs of the operands at these positions are taken out."""
    ranges: dict[Operation, tuple[float, float]] = field(default_factory=dict)
    """Casts, with the least and the greatest operand that they can hold."""
    unchecked: list[Operation] = field(default_factory=list)
    """Ops that need a watch where none can stand. Only a replay can clear a program that has one."""


def plan_watches(
    entry: Operation, *, warnings: bool, infinite_arguments: Collection[int] = (), pessimistic: bool = False
) -> Watches:
    """`entry` is the one public function of its module. For the last two, see `values_with_intended_inf`."""
    module = entry.parent_op()
    assert module is not None
    flow = Flow(module)
    constants, arguments = BadConstants(flow.references), entry.regions[0].blocks[0].args
    intended = values_with_intended_inf(
        flow, constants, [arguments[position] for position in infinite_arguments], pessimistic=pessimistic
    )
    planner = _Planner(entry, flow, constants, intended, checkable_ops(module, flow.references), warnings)
    for terminator in terminators(entry):
        for result in terminator.operands:
            if optional_dtype(result.type) is None and "token" not in str(result.type):
                planner.watches.unchecked.append(terminator)
            planner.watch(result, _BAD if warnings else _UNINTENDED)
    for op in flow.ops:
        planner.visit(op)
    return planner.watches


class _Planner:
    def __init__(
        self,
        entry: Operation,
        flow: Flow,
        constants: BadConstants,
        intended: set[SSAValue],
        checkable: list[Operation],
        warnings: bool,
    ) -> None:
        self.watches = Watches()
        self._entry, self._flow, self._constants = entry, flow, constants
        self._intended, self._warnings = intended, warnings
        self._checkable, self._undefined = set(checkable), undefined_values(checkable)
        self._dependence = ArgumentDependence(entry, flow)
        self._seen: set[tuple[SSAValue, CheckFor]] = set()
        self._conditions: set[SSAValue] = set()

    def visit(self, op: Operation) -> None:
        role = role_of(op)
        if fastmath_flags(op) & {"nnan", "ninf"}:
            for value in (*op.operands, *op.results):
                self.watch(value, _BAD)
        if role.only_keeps_or_drops or not op.results or not op.operands:
            return
        primitive = primitive_of(op) if role.is_refined_by_primitive else None
        if primitive is not None and primitive.holds is not None:
            self.watch(op.operands[0], _BAD)
            if self._warnings or primitive.poisons:
                self._watch_range(op, primitive)
        elif self._warnings and (may_destroy(op, role, primitive) or may_be_elided(op)):
            for value in float_inputs(op):
                self.watch(value, _UNINTENDED)
        elif role.may_rank and any(map(is_used_integer, op.results)):
            for value in float_inputs(op):
                self.watch(value, CheckFor.NAN)
        elif role is Role.CAST and primitive is None and not may_be_bad(op.results[0]):
            self.watch(op.operands[0], _BAD)
            if is_float(dtype_of(op.operands[0].type)):
                self.watches.unchecked.append(op)

    def watch(self, value: SSAValue, wanted: CheckFor) -> None:
        """Makes sure that a watch fires if the value holds what is wanted."""
        pending = [(value, kind) for kind in wanted]
        while pending:
            item = pending.pop()
            if item not in self._seen and may_be_bad(item[0]):
                self._seen.add(item)
                pending += ((source, item[1]) for source in self._place(*item))

    def _place(self, value: SSAValue, kind: CheckFor) -> Collection[SSAValue]:
        """Makes sure that a `kind` in `value` is noticed, or gives the earlier values to look at instead.

        The plain answer is a check on the value. That will not do where no check can stand, as in a scalar
        body, or where the value holds an intended inf and only a computed one is wanted. Then the question
        goes back to where the value came from. Asked for a computed inf in `%sum`:

            %masked = select %keep, %scores, -inf   only hands on: ask of %scores and of the constant
            %sum = add %masked, %bias               holds the -inf: check a second add, without the -inf,
                                                    and ask of %masked
        """
        owner = value.owner if isinstance(value, OpResult) else value.owner.parent_op()
        assert isinstance(owner, Operation)
        role = role_of(owner) if isinstance(value, OpResult) else Role.CONTROL  # it hands an argument on
        if self._cannot_hold(value, owner, role, kind):
            return ()
        sources = self._flow.sources(value) if role is Role.CONTROL else ()
        if sources and self._is_sole_call(owner):
            return sources  # as exact, and the label names the op that made the value
        can_stand = self._can_stand(value) and value not in self._undefined
        is_exact = kind is not CheckFor.COMPUTED_INF or value not in self._intended
        if not is_exact:  # the intended inf may have been put in the place of an overflow
            for tested in self._tested_for(owner, role):
                self.watch(tested, _UNINTENDED)
        if not (can_stand and is_exact):
            if sources:
                return sources
            if only_hands_on(owner, role) and not is_memref(value):
                # A select may pick a NaN constant, so it is better watched itself.
                if kind is CheckFor.COMPUTED_INF or role is not Role.SELECT or not self._in_generic(value):
                    return float_inputs(owner)
            elif can_stand and (infinite := self._proper_infs(owner)):
                self.watches.overflows[value] = infinite
                return [owner.operands[position] for position in infinite]
        if can_stand or self._in_generic(value):
            plain = Bad.NAN if kind is CheckFor.NAN else Bad.INF
            self.watches.values[value] = self.watches.values.get(value, Bad.NONE) | plain
        else:
            self.watches.unchecked.append(owner)
        return ()

    def _tested_for(self, op: Operation, role: Role) -> list[SSAValue]:
        """The floats from which the condition of a select or a branch is computed."""
        chooses = role is Role.SELECT or facts_of(op).control is Control.BRANCHES
        pending, floats = list(op.operands[:1] if chooses else ()), []
        while pending:
            value = pending.pop()
            if may_be_bad(value):
                floats.append(value)
            elif value not in self._conditions:
                self._conditions.add(value)
                operands = value.op.operands if isinstance(value, OpResult) else ()
                pending += self._flow.sources(value) or operands
        return floats

    def _proper_infs(self, op: Operation) -> dict[int, Signs]:
        """The intended infs that the op may be given, and uses as masks are used."""
        positions = (position for position, value in enumerate(op.operands) if value in self._intended)
        signs = {position: proper_signs(op, position, self._dependence) for position in positions}
        return {position: each for position, each in signs.items() if each}

    def _cannot_hold(self, value: SSAValue, owner: Operation, role: Role, kind: CheckFor) -> bool:
        if role is Role.CONSTANT:
            wanted = {CheckFor.NAN: Bad.NAN, CheckFor.INF: Bad.INF}.get(kind, Bad.NONE)
            return not wanted & self._constants.kinds(owner)
        is_argument = value.owner is entry_block(self._entry)
        return role.gives_no_data or (kind is CheckFor.COMPUTED_INF and is_argument)

    def _is_sole_call(self, op: Operation) -> bool:
        callee = self._flow.references.callee(op)
        return callee is not None and len(self._flow.references.users[callee]) == 1

    def _can_stand(self, value: SSAValue) -> bool:
        first = value.owner if isinstance(value, OpResult) else value.owner.first_op  # type: ignore[union-attr]
        return first in self._checkable and not is_memref(value)

    def _in_generic(self, value: SSAValue) -> bool:
        return (
            isinstance(value, OpResult) and is_float(dtype_of(value.type)) and self._is_in_generic(value.op)
        )

    def _is_in_generic(self, op: Operation) -> bool:
        parent = op.parent_op()
        return parent in self._checkable and op_name(parent) == "linalg.generic" and bool(parent.results)

    def _watch_range(self, cast: Operation, primitive: Primitive) -> None:
        dtype = dtype_of(cast.operands[0].type)
        if is_float(dtype):
            least, greatest = (farthest_held(primitive, dtype, sign) for sign in (-1, 1))
            limits = ml_dtypes.finfo(dtype)
            if least <= float(limits.min) and greatest >= float(limits.max):
                return
            if cast in self._checkable or self._is_in_generic(cast):
                self.watches.ranges[cast] = (least, greatest)
                return
        self.watches.unchecked.append(cast)
