"""`nanpass-insert-checks`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from nanpass.analysis import accesses
from nanpass.analysis.bad_constants import BadConstants
from nanpass.analysis.checkable import (
    checkable_ops,
    has_scalar_body,
    may_be_bad,
    scalar_suspects,
    undefined_values,
)
from nanpass.analysis.opaque_types import is_opaque
from nanpass.dialects.checks import READ_GROUPS, CheckOp, HeldOp, Placement
from nanpass.interpreter.tables import role_of
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.functions import References, is_function, is_public
from nanpass.ir.ops import entry_block, op_name, terminators, walk
from nanpass.scalars.scan import Bad
from nanpass.semantics.roles import Role
from nanpass.transforms.labels import argument_label, op_label, return_label
from nanpass.transforms.misread import refuse_misread_constants
from nanpass.transforms.patterns import matches, warn_of_unmatched

_REDUCING_LOOPS = ("scf.parallel", "affine.parallel")


@dataclass(frozen=True)
class InsertChecksPass(ModulePass):
    """Puts a `nanpass.check` after every op with a float result, and on float arguments."""

    name = "nanpass-insert-checks"

    enabled: bool = True
    """False leaves the module as it is."""
    report: Literal["new", "all"] = "new"
    """`new` fails on what an op introduced; `all` on any NaN or inf."""
    nan_only: bool = False
    """Do not fail on inf."""
    include: tuple[str, ...] = ()
    """Check only these: op names, dialect names or patterns with `*`."""
    skip: tuple[str, ...] = ()
    """Do not check these."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        refuse_misread_constants(op)
        if not self.enabled:
            return
        ops = list(walk(op))
        warn_of_unmatched(self.name, "include", self.include, ops)
        _Inserter(self, op, References(ops)).run()

    def selects(self, op: Operation, suspects: Sequence[Operation] = ()) -> bool:
        """An op with a scalar body also goes by the names of the ops in it that can make a bad value."""
        if not (self.include or self.skip):
            return True
        name, inner = op_name(op), [op_name(suspect) for suspect in suspects]
        kept = [other for other in inner if not matches(other, self.skip)]
        if matches(name, self.skip) or (inner and not kept):
            return False
        return not self.include or any(matches(other, self.include) for other in (name, *kept))


class _Inserter:
    def __init__(self, options: InsertChecksPass, module: ModuleOp, references: References) -> None:
        self.options, self.references = options, references
        self.may_be_bad = cache(may_be_bad)
        self.only_new = options.report == "new"
        # All ops are collected first, so that checks are never checked.
        self.ops = checkable_ops(module, references)
        self.undefined = undefined_values(self.ops)
        self.constants = BadConstants(references) if self.only_new else None

    def run(self) -> None:
        functions = list(filter(is_function, self.ops))
        for op in self.ops:
            if not (is_function(op) or isinstance(op, CheckOp | HeldOp) or _ends_block(op)):
                self._check_op(op)
        for function in functions:
            if (block := entry_block(function)) is not None:
                self._check_arguments(function, block)
                self._check_returns(function)

    def _check_op(self, op: Operation) -> None:
        role = role_of(op)
        written = [] if self.references.callee(op) else accesses.memrefs_written(op)
        values = [value for value in (*op.results, *written) if self.may_be_bad(value)]
        values = [value for value in values if value in written or value not in self.undefined]
        if not self.only_new and (stored := accesses.stored_value(op)) is not None and may_be_bad(stored):
            # The rest of the memref may not have been written yet.
            values.append(stored)
        if not values or (self.only_new and role is Role.CONSTANT):
            return
        suspects = scalar_suspects(op)
        if not self.options.selects(op, suspects):
            return

        known = self.constants.kinds(op) if self.constants else Bad.NONE
        nan, inf = not known & Bad.NAN, not (known & Bad.INF or self.options.nan_only)
        reads = self._reads(op, role) if self.only_new else []
        if reads is None or not (nan or inf):
            return
        present = _present(op.next_op, Placement.OP)
        missing = [value for value in values if (value, nan, inf, bool(reads)) not in present]
        if not missing:
            return

        reads = _readable_after(op, reads, written)
        label, builder = op_label(op, suspects), OpBuilder.after(op)
        for value in missing:
            several = len(op.results) > 1 and value.owner is op
            text = f"result {op.results.index(value)} of {label}" if several else label
            builder.add(CheckOp(value, text, reads=reads, nan=nan, inf=inf, placement=Placement.OP))

    def _reads(self, op: Operation, role: Role) -> list[SSAValue] | None:
        """The float values that the op reads. None if it only hands on values that a check cannot follow."""
        read = dict.fromkeys((*accesses.operands_read(op), *accesses.captured(op)))
        floats = [value for value in read if self.may_be_bad(value) and not _is_empty_tensor(value)]
        if role.only_moves and any(is_opaque(value.type) for value in read):
            return None
        if role is Role.MEMORY and not floats:
            return None
        # Whatever is new here fails a check inside first, so it is not worth a scan before each entry.
        checked_inside = role is Role.CONTROL and (op.regions or self.references.functions(op))
        if checked_inside and op_name(op) not in _REDUCING_LOOPS:
            types = {value.type for value in floats}
            return None if len(types) >= READ_GROUPS or any(map(accesses.is_memref, floats)) else floats
        return floats

    def _check_arguments(self, function: Operation, block: Block) -> None:
        public = is_public(function)
        if (self.only_new and not public) or not self.options.selects(function) or block.first_op is None:
            return
        first, present = block.first_op, _present(block.first_op, Placement.ARGUMENT)
        inf = not (self.only_new or self.options.nan_only)
        for argument in block.args:
            # A private function's memref may be an output that nothing has written yet.
            wanted = may_be_bad(argument) and (public or not accesses.is_memref(argument))
            if wanted and (argument, True, inf, False) not in present:
                check = CheckOp(
                    argument, argument_label(function, argument), inf=inf, placement=Placement.ARGUMENT
                )
                OpBuilder(InsertPoint.before(first), argument.location).add(check)

    def _check_returns(self, function: Operation) -> None:
        if not is_public(function):
            return
        inf = not (self.only_new or self.options.nan_only)
        for terminator in filter(self.options.selects, terminators(function)):
            present = _present(terminator.prev_op, Placement.RETURN, backwards=True)
            for position, value in enumerate(terminator.operands):
                # With `report=all`, only memory can have changed since its check.
                wanted = may_be_bad(value) and (self.only_new or accesses.is_memref(value))
                if wanted and not _is_empty_tensor(value) and (value, True, inf, False) not in present:
                    label = return_label(function, terminator, position)
                    check = CheckOp(value, label, inf=inf, placement=Placement.RETURN)
                    OpBuilder.before(terminator).add(check)


def _ends_block(op: Operation) -> bool:
    """An unknown op at the end of a block may be its terminator; one with results is taken for none."""
    if op.next_op is not None or isinstance(op.parent_op(), ModuleOp):
        return False
    return bool(op.successors) or (not op.results and role_of(op) is Role.UNKNOWN)


def _is_empty_tensor(value: SSAValue) -> bool:
    return not accesses.is_memref(value) and accesses.is_allocation(value)


def _present(
    op: Operation | None, placement: Placement, backwards: bool = False
) -> set[tuple[SSAValue, bool, bool, bool]]:
    """What the run of checks from `op` on covers: a value, NaN, inf, and whether there are reads."""
    found = set()
    while isinstance(op, CheckOp):
        if op.placement is placement:
            found.add((op.value, op.finds_nan, op.finds_inf, len(op.operands) > 1))
        op = op.prev_op if backwards else op.next_op
    return found


def _readable_after(op: Operation, reads: list[SSAValue], written: list[SSAValue]) -> list[SSAValue]:
    """The reads, grouped by type. For memory that the op may change, a record made before it stands in."""
    if len(reads) < 2 and not any(map(accesses.is_memref, reads)):
        return reads
    name = op_name(op)
    unpredictable = (
        name == "func.call" or role_of(op) is Role.UNKNOWN or (op.regions and not has_scalar_body(op))
    )
    groups: dict[Attribute, list[SSAValue]] = defaultdict(list)
    records: list[SSAValue] = []
    for value in reads:
        changes = accesses.is_memref(value) and (
            unpredictable or any(accesses.may_alias(value, other) for other in written)
        )
        if changes or (value.type not in groups and len(groups) == READ_GROUPS - 1):
            records.append(OpBuilder.before(op).add(HeldOp(value)).mask)
        else:
            groups[value.type].append(value)
    return [value for group in groups.values() for value in group] + records
