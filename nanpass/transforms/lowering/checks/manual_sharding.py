"""The status of an `sdy.manual_computation` (JAX's `shard_map`), whose body runs once on each device."""

from xdsl.dialects.builtin import TensorType, i32
from xdsl.ir import Operation, SSAValue

from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.meshes import Mesh, manual_axes, shardings
from nanpass.ir.types import shape_of
from nanpass.transforms.lowering.checks.probes import refusal
from nanpass.transforms.lowering.checks.signatures import add_result, update, with_sharding
from nanpass.transforms.lowering.checks.stablehlo_status import least_nonzero


def status_of_all_devices(after: OpBuilder, op: Operation) -> SSAValue:
    """Makes the status that the body returns a row of a new result, and joins the rows.

    Devices have no common order, so the first failure is the one that comes first in the table.
    """
    last = op.regions[0].block.last_op
    assert last is not None
    *results, status = last.operands
    (length,) = shape_of(status.type)
    last.operands = [*results, StablehloBuilder(OpBuilder.before(last)).reshape(status, (1, length))]

    named = [*shardings(op, "in_shardings"), *shardings(op, "out_shardings")]
    if not named:
        raise refusal(op, "its body holds checks, and it names no mesh")
    mesh, axes = named[0].mesh, manual_axes(op)
    rows = add_result(op, TensorType(i32, [Mesh.named(op, mesh).count(axes), length]))
    update(op, "out_shardings", lambda old: with_sharding(old, ["{" + ", ".join(axes) + "}", "{}"], mesh))
    return least_nonzero(StablehloBuilder(after), rows)
