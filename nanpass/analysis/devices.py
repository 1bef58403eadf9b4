"""Which code runs on an accelerator, and which memory lies there."""

from collections.abc import Sequence

from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.accesses import is_memref
from nanpass.analysis.conventions import is_device_code
from nanpass.interpreter.rows import facts_of, role_of
from nanpass.ir.attributes import attribute
from nanpass.ir.extract import reachable
from nanpass.ir.functions import References
from nanpass.ir.ops import walk

_KERNEL_ATTRIBUTES = ("gpu.kernel", "nvvm.kernel", "rocdl.kernel")


def kernels(ops: Sequence[Operation]) -> dict[Operation, Operation]:
    """For each op that may run on a device, the outermost kernel, or module of kernels, that runs it."""
    found: dict[Operation, Operation] = {}
    holders = [op for op in ops if op.regions and _is_kernel(op)]
    references = References(ops if holders else ())
    for op in holders:
        if op not in found:
            inside = list(walk(op))[1:]
            # Outlining copies the functions that a kernel calls to the device.
            inside += [inner for callee in reachable(inside, references.functions) for inner in walk(callee)]
            found.update(dict.fromkeys(inside, op))
    return found


def _is_kernel(op: Operation) -> bool:
    if facts_of(op).is_kernel or is_device_code(op):
        return True
    return any(key in op.attributes for key in _KERNEL_ATTRIBUTES)


def is_device_memory(value: SSAValue) -> bool:
    """Whether the value is a `gpu.alloc` that the host does not share, or a view of one."""
    while is_memref(value) and isinstance(value, OpResult):
        if facts_of(value.op).allocates_on_device:
            return attribute(value.op, "hostShared") is None
        if not (value.op.operands and role_of(value.op).only_moves):
            break
        value = value.op.operands[0]
    return False
