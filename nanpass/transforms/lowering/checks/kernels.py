"""Checks in a GPU kernel, which can neither call the C library nor return a status.

A check of a scalar or a vector becomes a `cf.assert`, which MLIR turns into CUDA's device-side assertion.
In Triton, any becomes a `tt.assert`. Any other is left out with a warning.
"""

from xdsl.dialects import builtin
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from nanpass.analysis.devices import kernels
from nanpass.dialects.checks import HeldOp
from nanpass.ir.attributes import attribute
from nanpass.ir.build.arith import ArithBuilder
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.ops import enclosing, op_name, walk
from nanpass.ir.triton.types import KERNEL
from nanpass.status import CONDITION, INF, NAN
from nanpass.terminal import printable
from nanpass.transforms.lowering.checks.bit_tests import element_kinds, new_kinds, union
from nanpass.transforms.lowering.checks.probes import Probe, Prober, is_check
from nanpass.transforms.lowering.checks.scans import scan_in_line
from nanpass.transforms.warn import Omissions

_MESSAGES = {NAN: "NaN in `{}`", INF: "inf in `{}`", CONDITION: "{}"}
# MLIR has no device-side assertion for these.
_OTHER_TARGETS = ("rocdl", "spirv", "xevm")


def lower_in_kernels(root: Operation, omissions: Omissions, why_not: str | None) -> None:
    """`why_not` is the reason, if there is one, to leave all of them out."""
    found, prober = kernels(list(walk(root))), Prober()
    for check in filter(is_check, found):
        if probe := prober.probe(check):
            if reason := why_not or _obstacle(found[check], probe):
                omissions.add(
                    check, f"its check is left out of the `{op_name(found[check])}`, since {reason}"
                )
            else:
                _assert(OpBuilder.before(check), probe, in_triton=op_name(found[check]) == KERNEL)
        Rewriter.erase_op(check)
    for op in found:
        if isinstance(op, HeldOp) and not op.mask.first_use:
            Rewriter.erase_op(op)


def _obstacle(kernel: Operation, probe: Probe) -> str | None:
    if op_name(kernel) == KERNEL:
        return "Triton asserts lane by lane, and `reads` are about whole tensors" if probe.reads else None
    for_cuda = op_name(kernel).startswith("gpu.") or {"gpu.kernel", "nvvm.kernel"} & kernel.attributes.keys()
    if not for_cuda or _has_other_target(kernel) or enclosing(kernel, _has_other_target):
        return "that target has no device-side assertion"
    for value in (probe.value, *probe.reads):
        in_registers = isinstance(value.type, builtin.VectorType | builtin.ComplexType | builtin.AnyFloat)
        if not (in_registers or value.type == builtin.i1):
            return "each thread would have to scan a whole memref or tensor"
    return None


def _has_other_target(op: Operation) -> bool:
    names = [str(attribute(op, "targets")), *op.attributes]
    return any(target in name for name in names for target in _OTHER_TARGETS)


def _assert(builder: OpBuilder, probe: Probe, *, in_triton: bool) -> None:
    arith = (_TritonBuilder if in_triton else ArithBuilder)(builder)
    kinds = (
        element_kinds(arith, probe.value, builtin.i32) if in_triton else scan_in_line(builder, probe.value)
    )
    if probe.reads:
        kinds = new_kinds(arith, kinds, union(arith, [scan_in_line(builder, read) for read in probe.reads]))
    name, key = ("tt.assert", "message") if in_triton else ("cf.assert", "msg")
    for kind, message in _MESSAGES.items():
        if probe.wanted & kind:
            is_clean = arith.compare("eq", arith.and_(kinds, probe.wanted & kind), 0)
            text = builtin.StringAttr(printable(message.format(probe.label)))
            builder.op(name, [is_clean], (), (), None, **{key: text})


class _TritonBuilder(ArithBuilder):
    BITCAST = "tt.bitcast"
