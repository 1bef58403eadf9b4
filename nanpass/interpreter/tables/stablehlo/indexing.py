"""StableHLO's ops that read and write at computed positions."""

from collections.abc import Sequence

from xdsl.ir import Operation

from nanpass.interpreter.kernels.gather import GatherDimensions, dynamic_slice, gather
from nanpass.interpreter.kernels.reduction import Fold
from nanpass.interpreter.kernels.scatter import ScatterDimensions, scatter
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables.stablehlo.decoding import integers, promoter, used_integers
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import decoded, fields
from nanpass.ir.types import shape_of
from nanpass.semantics.roles import Role


def _gather(op: Operation) -> Primitive:
    return gather(GatherDimensions(**fields(decoded(op, "dimension_numbers"))), integers(op, "slice_sizes"))


def _dynamic_gather(op: Operation) -> Routine:
    dims = GatherDimensions(**fields(decoded(op, "dimension_numbers")))

    def routine(machine: Machine, operand: Tensor, indices: Tensor, sizes: Tensor) -> Sequence[Tensor]:
        slice_sizes = used_integers(machine, sizes)
        batch = [size for axis, size in enumerate(indices.shape) if axis != dims.index_vector_dim]
        machine.limits.check_size(batch + slice_sizes, operand.dtype.itemsize)
        return [machine.apply(gather(dims, slice_sizes), operand, indices)]

    return routine


def _torch_index_select(op: Operation) -> Routine:
    operand_rank, index_rank = (len(shape_of(operand.type)) for operand in op.operands)
    axis, batch_rank = decoded(op, "dim") % operand_rank, decoded(op, "batch_dims")
    batch = range(batch_rank + index_rank if batch_rank < 0 else batch_rank)
    after = axis + index_rank - len(batch)
    dims = GatherDimensions(
        offset_dims=[*range(len(batch), axis), *range(after, after + operand_rank - axis - 1)],
        collapsed_slice_dims=[axis],
        operand_batching_dims=batch,
        start_indices_batching_dims=batch,
        start_index_map=[axis],
        index_vector_dim=index_rank,
    )

    def routine(machine: Machine, operand: Tensor, indices: Tensor) -> Sequence[Tensor]:
        sizes = [min(size, 1) if at == axis or at in batch else size for at, size in enumerate(operand.shape)]
        return [machine.apply(gather(dims, sizes), operand, indices)]

    return routine


def _scatter(op: Operation) -> Routine:
    dims = ScatterDimensions(**fields(decoded(op, "scatter_dimension_numbers")))
    count, block, promote = len(op.results), op.regions[0].block, promoter(op)
    first, *rest = block.ops
    overwrites = not rest and tuple(first.operands) == block.args[count:]
    fold = None if overwrites else Fold.of_region(op.regions[0])

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        inputs, updates = promote(machine, operands[:count]), promote(machine, operands[count + 1 :])
        return scatter(machine, dims, inputs, operands[count], updates, fold)

    return routine


ROWS = {
    "dynamic_gather": Row(Role.MOVE, _dynamic_gather),
    "dynamic_slice": Row(Role.MOVE, lambda op: dynamic_slice(integers(op, "slice_sizes"))),
    "gather": Row(Role.MOVE, _gather),
    "scatter": Row(Role.STRUCTURED, _scatter),
    "torch_index_select": Row(Role.MOVE, _torch_index_select),
}
