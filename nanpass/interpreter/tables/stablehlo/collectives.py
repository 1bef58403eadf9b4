"""StableHLO's collectives. There is one replica, and a device is a partition."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.devices import all_devices, exchange, refuse_other_devices
from nanpass.interpreter.kernels.reduction import Fold
from nanpass.interpreter.lanes import broadcast, move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.rows import Routine, Row
from nanpass.interpreter.tables.stablehlo.decoding import converted, integers
from nanpass.interpreter.values import Tensor
from nanpass.ir.attributes import attribute, decoded
from nanpass.ir.meshes import AXIS, MESH, Mesh
from nanpass.ir.types import dtype_of
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role

# Given one operand as each member of a group holds it: the result for each member.
_Share = Callable[[Machine, Sequence[Tensor]], Sequence[Tensor]]


def _has_channel(op: Operation) -> bool:
    """Without one, an op's groups are of replicas, so each device is by itself."""
    handle = re.search(r"handle\s*=\s*(\d+)", str(attribute(op, "channel_handle")))
    return handle is not None and int(handle[1]) > 0


def _listed_groups(op: Operation) -> list[list[int]]:
    text = str(attribute(op, "replica_groups"))
    if "replica_group_mesh_axes" not in text:
        return [[member for member in group if member >= 0] for group in integers(op, "replica_groups")]
    name = re.search(rf"mesh\s*=\s*({MESH})", text)
    if name is None or "sub_axis" in text:
        raise UnsupportedError("groups over a part of a mesh's axis are not supported")
    mesh, axes = Mesh.named(op, name[1]), re.findall(rf"name\s*=\s*({AXIS})", text[name.end() :])
    return [mesh.group(device, axes) for device in mesh.coordinates if not mesh.position(device, axes)]


def _group_finder(op: Operation, *, has_global_ids: bool) -> Callable[[Machine], Sequence[int] | None]:
    """Gives the running device's group, or None. `has_global_ids`: the op takes `use_global_device_ids`."""
    groups = [group for group in _listed_groups(op) if group]
    of_devices = _has_channel(op) and (not has_global_ids or decoded(op, "use_global_device_ids", False))
    if not of_devices and any(len(group) > 1 for group in groups):
        refuse_other_devices()
    if of_devices and groups:
        return lambda machine: next((group for group in groups if (machine.device or 0) in group), None)
    return all_devices if _has_channel(op) else lambda machine: [machine.device or 0]


def _collective(op: Operation, share: _Share, *, has_global_ids: bool = True) -> Routine:
    group_of = _group_finder(op, has_global_ids=has_global_ids)

    def routine(machine: Machine, *operands: Tensor) -> Sequence[Tensor]:
        def combine(posted: Sequence[Sequence[Tensor]]) -> Sequence[Sequence[Tensor]]:
            return list(zip(*(share(machine, operand) for operand in zip(*posted))))

        if (group := group_of(machine)) is None:
            return [_zeros_like(machine, operand) for operand in operands]
        return exchange(machine, group, operands, combine)

    return routine


def _zeros_like(machine: Machine, value: Tensor) -> Tensor:
    return broadcast(machine, np.zeros((), value.dtype), value.shape)


def _concatenate(machine: Machine, axis: int, parts: Sequence[Tensor]) -> Tensor:
    return move(machine, lambda *arrays: np.concatenate(arrays, axis), *parts)


def _split(machine: Machine, axis: int, count: int, value: Tensor) -> list[Tensor]:
    def part(position: int, array: Array) -> Array:
        return np.split(array, count, axis)[position]

    return [move(machine, partial(part, position), value) for position in range(count)]


def _reducer(op: Operation) -> Callable[[Machine, Sequence[Tensor]], Tensor]:
    fold, dtype = Fold.of_region(op.regions[0]), dtype_of(op.regions[0].block.args[0].type)

    def reduce(machine: Machine, values: Sequence[Tensor]) -> Tensor:
        values = [converted(machine, value, dtype) for value in values]
        if len(values) == 1:
            return values[0]
        # Where a sum has a zero to start from, all its terms are alike, and the tracer sees them summed.
        is_sum = fold.function is not None and fold.function.ufunc is np.add
        start, terms = (np.asarray(-0.0).astype(dtype), values) if is_sum else (values[0], values[1:])
        return fold(machine, [move(machine, lambda *arrays: np.stack(arrays), *terms)], [start], [0])[0]

    return reduce


def _all_reduce(op: Operation) -> Routine:
    reduce = _reducer(op)
    return _collective(op, lambda machine, values: [reduce(machine, values)] * len(values))


def _reduce_scatter(op: Operation) -> Routine:
    reduce, axis = _reducer(op), decoded(op, "scatter_dimension")
    return _collective(
        op, lambda machine, values: _split(machine, axis, len(values), reduce(machine, values))
    )


def _all_gather(op: Operation) -> Routine:
    axis = decoded(op, "all_gather_dim")
    return _collective(op, lambda machine, values: [_concatenate(machine, axis, values)] * len(values))


def _all_to_all(op: Operation) -> Routine:
    split_axis, joined_axis = decoded(op, "split_dimension"), decoded(op, "concat_dimension")

    def share(machine: Machine, values: Sequence[Tensor]) -> Sequence[Tensor]:
        sent = [_split(machine, split_axis, len(values), value) for value in values]
        return [_concatenate(machine, joined_axis, received) for received in zip(*sent)]

    return _collective(op, share, has_global_ids=False)


def _from_first(op: Operation) -> Routine:
    return _collective(op, lambda machine, values: [values[0]] * len(values), has_global_ids=False)


def _collective_permute(op: Operation) -> Routine:
    sources = {target: source for source, target in integers(op, "source_target_pairs")}
    group = sorted({*sources, *sources.values()})
    if not _has_channel(op) and group not in ([], [0]):
        refuse_other_devices()
    is_local = not _has_channel(op) and bool(group)

    def routine(machine: Machine, operand: Tensor) -> Sequence[Tensor]:
        def combine(posted: Sequence[Sequence[Tensor]]) -> Sequence[Sequence[Tensor]]:
            return [posted[group.index(sources[member])] if member in sources else zeros for member in group]

        zeros = [_zeros_like(machine, operand)]
        if is_local:
            return [operand]
        return exchange(machine, group, [operand], combine) if (machine.device or 0) in group else zeros

    return routine


def _id(number: Callable[[Machine], int]) -> Row:
    def prepare(op: Operation) -> Routine:
        dtype = dtype_of(op.results[0].type)
        return lambda machine: machine.apply_many(
            Primitive(Role.SHAPE, lambda: np.array(number(machine), dtype))
        )

    return Row(Role.SHAPE, prepare)


ROWS = {
    "all_gather": Row(Role.MOVE, _all_gather),
    "all_reduce": Row(Role.REDUCE, _all_reduce),
    "all_to_all": Row(Role.MOVE, _all_to_all),
    "collective_broadcast": Row(Role.MOVE, _from_first),
    "collective_permute": Row(Role.MOVE, _collective_permute),
    "cross-replica-sum": Row(Role.OPAQUE, _from_first),  # it has no channel, so each group is of one
    "partition_id": _id(lambda machine: machine.device or 0),
    "reduce_scatter": Row(Role.REDUCE, _reduce_scatter),
    "replica_id": _id(lambda machine: 0),
}
