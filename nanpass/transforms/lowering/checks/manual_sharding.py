"""The status of an `sdy.manual_computation` (JAX's `shard_map`), whose body runs once on each device."""

import math
import re

from xdsl.dialects.builtin import TensorType, i32
from xdsl.ir import Operation, SSAValue

from nanpass.ir.attributes import attribute
from nanpass.ir.build.builder import OpBuilder
from nanpass.ir.build.stablehlo import StablehloBuilder
from nanpass.ir.ops import Symbols
from nanpass.ir.types import shape_of
from nanpass.transforms.lowering.checks.probes import refusal
from nanpass.transforms.lowering.checks.signatures import add_result, mesh_of, update, with_sharding
from nanpass.transforms.lowering.checks.stablehlo_status import least_nonzero

_AXIS = r'"(?:[^"\\]|\\.)*"'


def status_of_all_devices(after: OpBuilder, op: Operation) -> SSAValue:
    """Makes the status that the body returns a row of a new result, and joins the rows.

    Devices have no common order, so the first failure is the one that comes first in the table.
    """
    last = op.regions[0].block.last_op
    assert last is not None
    *results, status = last.operands
    (length,) = shape_of(status.type)
    last.operands = [*results, StablehloBuilder(OpBuilder.before(last)).reshape(status, (1, length))]

    mesh, sizes = _mesh(op)
    axes = re.findall(_AXIS, str(attribute(op, "manual_axes")))
    rows = add_result(op, TensorType(i32, [math.prod(sizes[axis] for axis in axes), length]))
    update(op, "out_shardings", lambda old: with_sharding(old, ["{" + ", ".join(axes) + "}", "{}"], mesh))
    return least_nonzero(StablehloBuilder(after), rows)


def _mesh(op: Operation) -> tuple[str, dict[str, int]]:
    """How the op names its mesh, and the size of each axis by its quoted name."""
    shardings = (attribute(op, name) for name in ("in_shardings", "out_shardings"))
    mesh = next(filter(None, (mesh_of(attr) for attr in shardings if attr is not None)), None)
    definition = Symbols().lookup(op, mesh[1:].strip('"')) if mesh and mesh.startswith("@") else None
    if mesh is None or mesh.startswith("@") and definition is None:
        raise refusal(op, "its body holds checks, and it names no mesh")
    text = mesh if definition is None else str(attribute(definition, "mesh"))
    return mesh, {axis: int(size) for axis, size in re.findall(rf"({_AXIS})\s*=\s*(\d+)", text)}
