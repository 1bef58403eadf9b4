"""Abort mode: a check becomes a scan that prints the first bad element and ends the process."""

from functools import partial

from xdsl.dialects.builtin import MemRefType, TensorType, i8
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.analysis.accesses import destinations, is_memref, may_alias
from nanpass.analysis.conventions import is_linalg
from nanpass.dialects.checks import HeldOp, is_instrumentation
from nanpass.interpreter.rows import role_of
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.attributes import string_attribute
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.scf import when
from nanpass.ir.ops import walk
from nanpass.semantics.roles import Role
from nanpass.status import KINDS_END
from nanpass.transforms.lowering.checks.bit_tests import new_kinds, union
from nanpass.transforms.lowering.checks.loops import defer_checks
from nanpass.transforms.lowering.checks.message import LABEL, Message
from nanpass.transforms.lowering.checks.probes import Probe, Prober, is_check
from nanpass.transforms.lowering.checks.runtime import Runtime
from nanpass.transforms.lowering.checks.scans import first_hit, lower_held, unsigned_kinds
from nanpass.transforms.lowering.scopes import modules

_MOST_REMEMBERED = 16  # each op is held against them all


def lower_to_abort(root: Operation) -> None:
    for module, ops in modules(root):
        _Lowering(module, ops).run()


class _Lowering:
    def __init__(self, module: Operation, ops: list[Operation]) -> None:
        self._ops, self._runtime, self._prober = ops, Runtime(module), Prober(ops)
        self._message = Message(self._runtime)
        self._scans: dict[tuple[SSAValue, Block | None], SSAValue] = {}
        self._in_memory: dict[tuple[SSAValue, Block | None], SSAValue] = {}
        """The scans of memrefs that nothing can have written since."""

    def run(self) -> None:
        for op in self._ops:
            if self._in_memory and op.next_op is not None and not is_instrumentation(op):
                self._forget_what_is_written(op)
            if op.regions:
                defer_checks(op, self._prober, self._runtime, self._message)
            elif type(op) is HeldOp:
                lower_held(op, partial(self._kinds, op))
            elif is_check(op) and op.parent is not None:
                if probe := self._prober.probe(op):
                    self._lower(op, probe)
                Rewriter.erase_op(op)

    def _forget_what_is_written(self, op: Operation) -> None:
        inside = (it for it in walk(op) if it is not op and it.next_op is not None)
        if all(map(_leaves_memory_alone, inside if is_linalg(op) else (op,))):
            stale = [key for key in self._in_memory if any(may_alias(key[0], it) for it in destinations(op))]
        else:
            stale = list(self._in_memory)
        for key in {*stale, *list(self._in_memory)[:-_MOST_REMEMBERED]}:
            del self._in_memory[key]

    def _lower(self, op: Operation, probe: Probe) -> None:
        builder = OpBuilder.before(op)
        wanted = ArithBuilder(builder).constant(probe.wanted, i8)
        label = self._message.label(builder, probe.label)
        # To look at a tensor again would keep its buffer from being reused.
        reads = [self._scanned(op, read) or read for read in probe.reads]
        if isinstance(probe.value.type, TensorType | MemRefType):
            stem, body, found = "check_found", self._check_found, [self._kinds(op, probe.value)]
        else:
            stem, body, found = "check", self._check, []
        call = self._runtime.call(builder, stem, [probe.value, wanted, label, *found, *reads], body)
        call.attributes[LABEL] = string_attribute(probe.label)

    def _kinds(self, op: Operation, value: SSAValue) -> SSAValue:
        if (kinds := self._scanned(op, value)) is None:
            kinds = unsigned_kinds(self._runtime, OpBuilder.before(op), value)
            scans = self._in_memory if is_memref(value) else self._scans
            scans[self._prober.root(value), op.parent] = kinds
        return kinds

    def _scanned(self, op: Operation | None, value: SSAValue) -> SSAValue | None:
        """The kinds of an array, if an earlier scan in the op's block or around it has found them."""
        if op is not None and is_memref(value):
            return self._in_memory.get((value, op.parent))
        root = self._prober.root(value) if isinstance(value.type, TensorType) else None
        while root is not None and op is not None:
            if (kinds := self._scans.get((root, op.parent))) is not None:
                return kinds
            op = op.parent_op()
        return None

    def _check(
        self, builder: OpBuilder, value: SSAValue, wanted: SSAValue, label: SSAValue, *reads: SSAValue
    ) -> list[SSAValue]:
        kinds = unsigned_kinds(self._runtime, builder, value)
        return self._check_found(builder, value, wanted, label, kinds, *reads)

    def _check_found(
        self, builder: OpBuilder, value: SSAValue, wanted: SSAValue, label: SSAValue, *others: SSAValue
    ) -> list[SSAValue]:
        """`others` are the value's kinds, and then the reads. Only after a hit are those scanned."""
        runtime, message, (kinds, *reads) = self._runtime, self._message, others

        def fail(inner: OpBuilder, kinds: SSAValue) -> None:
            arith, hit = ArithBuilder(inner), first_hit(runtime, inner, value, kinds)
            message.fail(
                inner,
                arith.apply("arith.remui", hit, KINDS_END),
                arith.apply("arith.divui", hit, KINDS_END),
                label,
            )

        def fail_if_new(inner: OpBuilder, kinds: SSAValue) -> None:
            arith = ArithBuilder(inner)
            new = new_kinds(
                arith, kinds, union(arith, [unsigned_kinds(runtime, inner, read) for read in reads])
            )
            when(inner, arith.compare("ne", new, 0), lambda innermost: fail(innermost, new))

        arith = ArithBuilder(builder)
        found = arith.and_(kinds, wanted)
        when(
            builder,
            arith.compare("ne", found, 0),
            lambda inner: (fail_if_new if reads else fail)(inner, found),
        )
        return []


def _leaves_memory_alone(op: Operation) -> bool:
    role = role_of(op)
    return (
        role.creates_value
        or role is Role.SHAPE
        or (role.is_elementwise and not any(map(is_memref, op.operands)))
    )
