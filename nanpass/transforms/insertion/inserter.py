"""Decides which checks each op and each function gets."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Operation, SSAValue

from nanpass.analysis import accesses, checkable
from nanpass.analysis.bad_constants import BadConstants
from nanpass.analysis.conventions import hands_to_device
from nanpass.analysis.devices import is_device_memory, kernels
from nanpass.analysis.in_place import InPlace
from nanpass.analysis.lanes import Lanes, Route
from nanpass.analysis.masks import drops_lanes
from nanpass.analysis.opaque_types import hides_floats, is_opaque
from nanpass.analysis.scalar_bodies import hidden_values
from nanpass.dialects.checks import Placement, is_instrumentation
from nanpass.interpreter.redundancy import only_hands_on
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.extract import reachable
from nanpass.ir.functions import References, is_function
from nanpass.ir.ops import all_ops, op_name, walk
from nanpass.ir.shortcuts import cached_by_identity, value_type
from nanpass.ir.triton.types import KERNEL, kernel_of
from nanpass.scalars.scan import Bad
from nanpass.semantics.roles import Role
from nanpass.transforms.insertion import bodies
from nanpass.transforms.insertion.boundaries import OPAQUE_TYPES, Boundaries, CheckOptions
from nanpass.transforms.insertion.placing import Check, add_after
from nanpass.transforms.insertion.reads import Reads
from nanpass.transforms.insertion.triton.checks import KernelInserter
from nanpass.transforms.labels import op_label
from nanpass.transforms.warn import Omissions


class Inserter:
    def __init__(self, options: CheckOptions, module: Operation) -> None:
        ops = all_ops(module)
        if named := [op for op in ops if _needs_generic_form(op, options)]:
            for op in named:
                bodies.make_generic(op)
            ops = all_ops(module)
        self.options, self.references = options, References(ops)
        self.only_new, self.omissions = options.report == "new", Omissions(options.name)
        self.is_readable, self.hides_floats = (
            cached_by_identity(_is_readable),
            cached_by_identity(hides_floats),
        )
        # All ops are collected first, so that checks are never checked.
        self.ops = [
            op for op in checkable.checkable_ops(module, self.references) if not is_instrumentation(op)
        ]
        self.triton: dict[Operation, list[Operation]] = {op: [] for op in self.ops if op_name(op) == KERNEL}
        if self.triton:
            for op in self.ops:
                self.triton.get(kernel_of(op) or op, []).append(op)
            self.ops = [op for op in self.ops if (kernel_of(op) or op) not in self.triton]
        self.kernels, self.lanes = kernels(ops), Lanes(module, ops)
        self.boundaries = Boundaries(options, module, self.ops, self.kernels, self.lanes, self.omissions)
        self.undefined = checkable.undefined_values(self.ops, self.boundaries.unwritten)
        self.constants = BadConstants(self.references) if self.only_new else None
        self.reads = Reads(self.references, InPlace(self.ops, self.references), self.is_readable)

    def run(self) -> None:
        for op in self.ops:
            if not is_function(op):
                self._check_op(op)
        for function in self.ops:
            if is_function(function):
                self.boundaries.check(function)
        for function, (_, *ops) in self.triton.items():
            KernelInserter(self.options, function, self.omissions).run(ops)
        self.omissions.warn()

    def _check_op(self, op: Operation) -> None:
        role = role_of(op)
        if role is Role.UNKNOWN or role.may_compute_bad:
            self._note_opaque_results(op)
        written = self._memrefs_written(op, role)
        values = self._values(op, written)
        if not (values or op.regions) or (self.only_new and role is Role.CONSTANT):
            return
        suspects = checkable.scalar_suspects(op)
        if not (values or suspects) or not self.options.selects(op, suspects):
            return
        known = self.constants.kinds(op) if self.constants else Bad.NONE
        nan, inf = Bad.NAN not in known, not (Bad.INF in known or self.options.nan_only)
        if self.only_new and role is Role.UNKNOWN and self._fetches(op):
            inf = False  # its check for NaN stands in for that of an argument
        if not (nan or inf):
            return
        if reason := checkable.why_nothing_may_follow(op):
            if any(value.owner is op for value in values):
                self.omissions.add(op, f"its result is not checked, since {reason}")
            return
        reads = self.reads.of(op) if self.only_new else []
        if reads is None:
            return

        new_check = partial(Check, placement=Placement.OP, nan=nan, inf=inf, has_reads=bool(reads))
        label, several = _label(op, suspects), len(op.results) - bodies.exposed_outputs(op) > 1
        checks: list[tuple[Check, list[Route]]] = []
        for value in values:
            text = f"result {op.results.index(value)} of {label}" if several and value.owner is op else label
            if not (check := new_check(value, text)).stands_at(op.next_op):
                checks.append((check, self._routes(op, value, reads)))
        hidden = self._hidden_values(op) if suspects else {}
        if not (checks or hidden):
            return

        reads = self.reads.kept_for_after(op, reads, written)
        exposed = [bodies.expose(op, value) for value in hidden]
        routes = self.lanes.routes(op.results[0]) if exposed and op.results else []
        in_body = [
            (new_check(output, _label(op, makers)), routes)
            for output, makers in zip(exposed, hidden.values())
        ]
        builder = OpBuilder.after(op)
        for check, routes in (*in_body, *checks):
            add_after(op, check, builder, reads, routes, self.lanes)
        bodies.free(builder, exposed)

    def _fetches(self, op: Operation) -> bool:
        """Whether it takes its result out of a pointer or a struct, where a -inf may have been put."""
        is_external = facts_of(op).callee is not None and not self.references.functions(op)
        return not is_external and any(is_opaque(operand.type) for operand in op.operands)

    def _values(self, op: Operation, written: Sequence[SSAValue]) -> list[SSAValue]:
        """What the op gives or writes, as far as it is defined."""
        values = [value for value in (*op.results, *written) if self.is_readable(value)]
        values = [value for value in values if value in written or value not in self.undefined]
        stored = None if self.only_new else accesses.stored_value(op)
        # The rest of the memref may not have been written yet.
        return [*values, stored] if stored is not None and checkable.may_be_bad(stored) else values

    def _hidden_values(self, op: Operation) -> dict[SSAValue, list[Operation]]:
        """Those that can be exposed. The others are named in a warning."""
        hidden = bodies.unyielded(op)
        exposable = op_name(op) == "linalg.generic" and op not in self.kernels
        kept = {
            value: makers for value, makers in hidden.items() if exposable and bodies.can_expose(op, value)
        }
        callees = reachable(walk(op), self.references.functions)
        if len(kept) < len(hidden) or any(map(hidden_values, callees)):
            self.omissions.add(
                op, "a NaN or an inf that its body makes and then casts or compares is not checked"
            )
        return kept

    def _memrefs_written(self, op: Operation, role: Role) -> list[SSAValue]:
        # In a kernel, other threads write the same memory at the same time.
        shared = role is Role.UNKNOWN and (op in self.kernels or hands_to_device(op))
        return [] if shared or self.references.callee(op) else accesses.memrefs_written(op)

    def _routes(self, op: Operation, value: SSAValue, reads: Sequence[SSAValue]) -> list[Route]:
        if value.owner is not op:
            return [((op, 0),)] if accesses.stored_value(op) is value and drops_lanes(op, 0) else []
        routes = self.lanes.routes(value)
        return [] if routes and reads and only_hands_on(op, reads) else routes

    def _note_opaque_results(self, op: Operation) -> None:
        for type_ in map(value_type, op.results):
            if self.hides_floats(type_) and self.options.selects(op) and not accesses.allocates(op):
                self.omissions.add_type(op, type_, OPAQUE_TYPES)


def _is_readable(value: SSAValue) -> bool:
    return checkable.may_be_bad(value) and not (accesses.is_memref(value) and is_device_memory(value))


def _needs_generic_form(op: Operation, options: CheckOptions) -> bool:
    if op_name(op) not in ("linalg.map", "linalg.reduce") or not options.selects(
        op, checkable.scalar_suspects(op)
    ):
        return False
    return any(bodies.can_expose(op, value) for value in bodies.unyielded(op))


def _label(op: Operation, suspects: Sequence[Operation]) -> str:
    label = op_label(op, suspects)
    return label.replace("linalg.generic", bodies.original_name(op), 1) if op.regions else label
