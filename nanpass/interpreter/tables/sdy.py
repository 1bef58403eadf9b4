"""The `sdy` dialect. It says how whole tensors are spread over devices, which changes no value."""

from xdsl.ir import Operation

from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.tables._manual_computation import ManualComputation
from nanpass.interpreter.tables.stablehlo import control, shapes
from nanpass.semantics.roles import Role


def _computation(op: Operation) -> Routine:
    body = prepare_region(op.regions[0])
    return lambda machine, *operands: machine.run(body, operands)


_ANNOTATIONS = (
    *("sharding_constraint", "reshard", "propagation_barrier", "data_flow_edge", "func_data_flow_edge"),
    *("all_gather", "all_reduce", "all_slice", "all_to_all", "collective_permute", "reduce_scatter"),
    *("replicated_to_unreduced", "sharded_to_unreduced"),
)

ROWS = {
    **{f"sdy.{name}": control.IDENTITY for name in _ANNOTATIONS},
    "sdy.constant": shapes.ROWS["constant"],
    "sdy.manual_computation": Row(Role.CONTROL, ManualComputation),
    "sdy.named_computation": Row(Role.CONTROL, _computation),
    "sdy.return": YIELD,
    "sdy.sharding_group": Row(Role.EFFECT, lambda op: lambda machine, operand: ()),
}
