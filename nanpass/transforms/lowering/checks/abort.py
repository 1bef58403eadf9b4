"""Abort mode: a check becomes a scan that prints the first bad element and ends the process."""

from functools import partial

from xdsl.dialects.builtin import i8
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from nanpass.dialects.checks import HeldOp
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.attributes import string_attribute
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.scf import when
from nanpass.status import KINDS_END
from nanpass.transforms.lowering.checks.bit_tests import new_kinds, union
from nanpass.transforms.lowering.checks.message import LABEL, Message
from nanpass.transforms.lowering.checks.probes import Prober, is_check
from nanpass.transforms.lowering.checks.runtime import Runtime
from nanpass.transforms.lowering.checks.scans import first_hit, kinds_of, lower_held
from nanpass.transforms.lowering.scopes import modules


def lower_to_abort(root: Operation) -> None:
    for module, ops in modules(root):
        runtime, prober = Runtime(module), Prober(ops)
        message = Message(runtime)
        for op in ops:
            if type(op) is HeldOp:
                lower_held(runtime, op)
            elif is_check(op):
                builder = OpBuilder.before(op)
                if probe := prober.probe(op):
                    wanted, label = (
                        ArithBuilder(builder).constant(probe.wanted, i8),
                        message.label(builder, probe.label),
                    )
                    arguments = [probe.value, wanted, label, *probe.reads]
                    call = runtime.call(builder, "check", arguments, partial(_check, runtime, message))
                    call.attributes[LABEL] = string_attribute(probe.label)
                Rewriter.erase_op(op)


def _check(
    runtime: Runtime,
    message: Message,
    builder: OpBuilder,
    value: SSAValue,
    wanted: SSAValue,
    label: SSAValue,
    *reads: SSAValue,
) -> list[SSAValue]:
    """The clean path scans `value` once. Only after a hit are the reads scanned, and the index looked for."""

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
        new = new_kinds(arith, kinds, union(arith, [kinds_of(runtime, inner, read) for read in reads]))
        when(inner, arith.compare("ne", new, 0), lambda innermost: fail(innermost, new))

    arith = ArithBuilder(builder)
    found = arith.and_(kinds_of(runtime, builder, value), wanted)
    when(builder, arith.compare("ne", found, 0), lambda inner: (fail_if_new if reads else fail)(inner, found))
    return []
