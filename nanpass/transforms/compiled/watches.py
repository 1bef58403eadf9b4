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
from nanpass.ir.inlining import specialise_calls
from nanpass.ir.ops import entry_block, op_name, terminators
from nanpass.ir.types import dtype_of, optional_dtype
from nanpass.scalars.elements import is_float
from nanpass.scalars.scan import Bad
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role
from nanpass.transforms.compiled.allowed import Allowed, AllowedOrigin, find_allowed, is_constant, is_literal
from nanpass.transforms.compiled.hazards import (
    condition_sources,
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
    repeats: list[tuple[OpResult, Bad, dict[int, Signs]]] = field(default_factory=list)
    """Results that must hold no such element once these are taken out of the operands at these positions."""
    ranges: dict[Operation, tuple[float, float]] = field(default_factory=dict)
    """Casts, with the least and the greatest operand that they can hold."""
    unchecked: list[Operation] = field(default_factory=list)
    """Ops that need a watch where none can stand. Only a replay can clear a program that has one."""


def plan_watches(
    entry: Operation,
    *,
    warnings: bool,
    infinite_arguments: Collection[int] = (),
    pessimistic: bool = False,
    allowed: Collection[AllowedOrigin] = (),
    allowed_results: Collection[int] = (),
) -> Watches:
    """`entry` is the one public function of its module. See `values_with_intended_inf` for its masks.

    No watch is meant to fire for what the `allowed` origins make, or for what only reaches the arrays at the
    positions `allowed_results`.
    """
    module = entry.parent_op()
    assert module is not None
    calls = specialise_calls(entry) if allowed else {}  # an op may be allowed under one call and not another
    flow = Flow(module)
    constants, arguments = BadConstants(flow.references), entry.regions[0].blocks[0].args
    intended = values_with_intended_inf(
        flow, constants, [arguments[position] for position in infinite_arguments], pessimistic=pessimistic
    )
    excused = find_allowed(entry, flow, calls, allowed)
    planner = _Planner(
        entry, flow, constants, intended, excused, checkable_ops(module, flow.references), warnings
    )
    for terminator in terminators(entry):
        results = [result for result in terminator.operands if "token" not in str(result.type)]
        for position, result in enumerate(results):
            if optional_dtype(result.type) is None:
                planner.watches.unchecked.append(terminator)
            if position not in allowed_results:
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
        allowed: Allowed,
        checkable: list[Operation],
        warnings: bool,
    ) -> None:
        self.watches = Watches()
        self._entry, self._flow, self._constants = entry, flow, constants
        self._intended, self._allowed, self._warnings = intended, allowed, warnings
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
            if (self._warnings or primitive.poisons) and op not in self._allowed.ops:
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
                earlier = self._past_allowed(*item) if item[0] in self._allowed.values else None
                pending += (
                    ((source, item[1]) for source in self._place(*item)) if earlier is None else earlier
                )

    def _past_allowed(self, value: SSAValue, kind: CheckFor) -> list[tuple[SSAValue, CheckFor]] | None:
        """As `_place`, for a value that may hold an allowed element. None if it can only be checked as it is.

        %mean = divide %sum, %count     allowed: ask of both operands
        %score = add %mean, %bonus      check a second add, without the bad elements of %mean,
                                        and ask of %mean
        """
        is_nan = kind is CheckFor.NAN  # an inf that is given is no fault yet, so it cannot be allowed yet
        if not isinstance(value, OpResult) or role_of(value.op) in (Role.CONTROL, Role.CONSTANT):
            if sources := self._flow.sources(value):
                return [*((source, kind) for source in sources), *self._replaced_by(value, kind)]
            is_given = value.owner is entry_block(self._entry) or is_constant(value, self._flow)
            return [] if is_given and is_nan else None
        op, role = value.op, role_of(value.op)
        is_allowed = op in self._allowed.ops
        inputs = [
            it for it in float_inputs(op) if not (is_allowed and is_nan and is_constant(it, self._flow))
        ]
        if role is Role.MOVE:
            return [(source, kind) for source in inputs]
        masked = (at for at, operand in enumerate(op.operands) if operand in self._intended)
        masks = {at: proper_signs(op, at, self._dependence) for at in masked}
        if is_allowed and role is not Role.SELECT:
            if any(signs is not Signs.BOTH for signs in masks.values()):
                return None
            is_read = role is Role.CAST  # as a constant is by its first reader
            return [
                each for it in (inputs if is_read else float_inputs(op)) for each in self._all_of(it, kind)
            ]
        if not self._can_repeat(value):
            return None
        removed: dict[int, Signs] = {}
        earlier = self._replaced_by(value, kind)
        for position, operand in enumerate(op.operands):
            signs = masks.get(position, Signs.NONE) if kind is CheckFor.COMPUTED_INF else Signs.NONE
            if is_allowed and may_be_bad(operand) and is_literal(operand, self._flow):
                removed[position] = signs | Signs.NAN
                earlier += self._faults_behind_choice(op)
                continue
            if operand in self._allowed.values:
                signs |= Signs.NAN if position in masks else Signs.NAN | Signs.BOTH
            if signs:
                removed[position] = signs
                earlier += self._all_of(operand, kind)
        self.watches.repeats.append((value, Bad.NAN if is_nan else Bad.INF, removed))
        return earlier

    def _all_of(self, value: SSAValue, kind: CheckFor) -> list[tuple[SSAValue, CheckFor]]:
        """Of a value whose bad elements no later check will see."""
        kinds = kind | _UNINTENDED if value in self._intended else _BAD
        return [(value, each) for each in kinds]

    def _replaced_by(self, value: SSAValue, kind: CheckFor) -> list[tuple[SSAValue, CheckFor]]:
        """An intended inf may have been put in the place of an overflow."""
        if (
            kind is not CheckFor.COMPUTED_INF
            or value not in self._intended
            or not isinstance(value, OpResult)
        ):
            return []
        return [(it, each) for it in self._tested_for(value.op, role_of(value.op)) for each in _UNINTENDED]

    def _faults_behind_choice(self, select: Operation) -> list[tuple[SSAValue, CheckFor]]:
        """A select that may pick a NaN must not do so because of another fault."""
        floats, casts = condition_sources(select.operands[0], self._flow, set())
        for cast in casts:
            if (primitive := primitive_of(cast)) and primitive.holds and cast not in self._allowed.ops:
                self._watch_range(cast, primitive)
        return [(value, kind) for value in floats for kind in _UNINTENDED]

    def _can_repeat(self, value: OpResult) -> bool:
        role, inputs = role_of(value.op), float_inputs(value.op)
        is_pure = role.is_elementwise or role.folds_elements or role in (Role.SORT, Role.STRUCTURED)
        return is_pure and self._can_stand(value) and all(is_float(dtype_of(it.type)) for it in inputs)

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
                assert isinstance(value, OpResult)
                self.watches.repeats.append((value, Bad.INF, infinite))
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
        return condition_sources(op.operands[0], self._flow, self._conditions)[0] if chooses else []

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
