"""Which code runs on an accelerator, and which memory lies there."""

from collections.abc import Sequence

from xdsl.ir import Operation, OpResult, SSAValue

from nanpass.analysis.accesses import is_memref
from nanpass.analysis.checkable import reachable_functions
from nanpass.interpreter.tables import role_of
from nanpass.ir.attributes import attribute
from nanpass.ir.functions import References
from nanpass.ir.ops import op_name, walk

# The ops whose regions are kernels.
_KERNELS = (
    *("gpu.", "spirv.", "omp.target", "acc.parallel", "acc.kernels", "acc.serial", "tt.func"),
    *("flow.dispatch.", "flow.executable", "stream.executable", "hal.executable"),
)
_DATA_REGIONS = ("omp.target_data",)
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
            inside += [inner for callee in reachable_functions(inside, references) for inner in walk(callee)]
            found.update(dict.fromkeys(inside, op))
    return found


def _is_kernel(op: Operation) -> bool:
    name = op_name(op)
    if name.startswith(_KERNELS):
        return name not in _DATA_REGIONS
    return any(key in op.attributes for key in _KERNEL_ATTRIBUTES)


def hands_to_device(op: Operation) -> bool:
    """The op's memrefs may lie where the host cannot read, or be written long after the op has ended."""
    return op_name(op).startswith("gpu.")


def is_device_memory(value: SSAValue) -> bool:
    """Whether the value is a `gpu.alloc` that the host does not share, or a view of one."""
    while is_memref(value) and isinstance(value, OpResult):
        if op_name(value.op) == "gpu.alloc":
            return attribute(value.op, "hostShared") is None
        if not (value.op.operands and role_of(value.op).only_moves):
            break
        value = value.op.operands[0]
    return False
