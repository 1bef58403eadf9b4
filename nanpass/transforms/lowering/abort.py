"""Abort mode: a check becomes a scan that prints the first bad element and ends the process."""

from functools import partial

from xdsl.dialects.builtin import StringAttr, i8
from xdsl.ir import Operation, SSAValue

from nanpass.dialects.checks import HeldOp
from nanpass.ir.ops import op_name
from nanpass.transforms.lowering.bit_tests import new_kinds, union
from nanpass.transforms.lowering.emitter import Emitter, Runtime
from nanpass.transforms.lowering.integers import Arith
from nanpass.transforms.lowering.message import LABEL, Message, when
from nanpass.transforms.lowering.probes import Planner, is_check, refusal
from nanpass.transforms.lowering.scans import first_hit, kinds_of, lower_held
from nanpass.transforms.lowering.scopes import modules
from nanpass.transforms.lowering.status import KINDS_END


def lower_to_abort(root: Operation) -> None:
    for module, ops in modules(root):
        runtime, planner = Runtime(module), Planner()
        message = Message(runtime)
        for op in ops:
            if isinstance(op, HeldOp):
                lower_held(runtime, op)
            elif is_check(op):
                emitter = Emitter.before(op)
                if probe := planner.probe(op):
                    _require_host(op)
                    wanted, label = (
                        Arith(emitter).constant(probe.wanted, i8),
                        message.label(emitter, probe.label),
                    )
                    arguments = [probe.value, wanted, label, *probe.reads]
                    call = runtime.call(emitter, "check", arguments, partial(_check, runtime, message))
                    call.attributes[LABEL] = StringAttr(probe.label)
                emitter.block.erase_op(op)


def _require_host(check: Operation) -> None:
    op = check.parent_op()
    while op is not None:
        if op_name(op).startswith(("gpu.", "spirv.")):
            raise refusal(check, f"it runs in a `{op_name(op)}`, which cannot print or abort")
        op = op.parent_op()


def _check(
    runtime: Runtime,
    message: Message,
    emitter: Emitter,
    value: SSAValue,
    wanted: SSAValue,
    label: SSAValue,
    *reads: SSAValue,
) -> list[SSAValue]:
    """The clean path scans `value` once. Only after a hit are the reads scanned, and the index looked for."""

    def fail(inner: Emitter, kinds: SSAValue) -> None:
        arith, hit = Arith(inner), first_hit(runtime, inner, value, kinds)
        message.fail(
            inner, arith.apply("remainder", hit, KINDS_END), arith.apply("divide", hit, KINDS_END), label
        )

    def fail_if_new(inner: Emitter, kinds: SSAValue) -> None:
        arith = Arith(inner)
        new = new_kinds(arith, kinds, union(arith, [kinds_of(runtime, inner, read) for read in reads]))
        when(inner, arith.compare("ne", new, 0), lambda innermost: fail(innermost, new))

    arith = Arith(emitter)
    found = arith.apply("and", kinds_of(runtime, emitter, value), wanted)
    when(emitter, arith.compare("ne", found, 0), lambda inner: (fail_if_new if reads else fail)(inner, found))
    return []
