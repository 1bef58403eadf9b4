"""The `sdy` dialect. It says how whole tensors are spread over devices, which changes no value."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import cast

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import UnsupportedError
from nanpass.interpreter.body import prepare_region
from nanpass.interpreter.devices import MOST_DEVICES, exchange, on_each_device
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import YIELD, Routine, Row
from nanpass.interpreter.tables.stablehlo import control, shapes
from nanpass.interpreter.values import Tensor, Value
from nanpass.ir.meshes import Mesh, Sharding, manual_axes, shardings
from nanpass.scalars.elements import Array
from nanpass.semantics.facts import Control
from nanpass.semantics.roles import Role


def _computation(op: Operation) -> Routine:
    body = prepare_region(op.regions[0])
    return lambda machine, *operands: machine.run(body, operands)


_ANNOTATIONS = (
    *("sharding_constraint", "reshard", "propagation_barrier", "data_flow_edge", "func_data_flow_edge"),
    *("all_gather", "all_reduce", "all_slice", "all_to_all", "collective_permute", "reduce_scatter"),
    *("replicated_to_unreduced", "sharded_to_unreduced"),
)


# `sdy.manual_computation`, which is JAX's `shard_map` and `pmap`: a body that sees one device's shards.


class ManualComputation:
    """Every device of the mesh runs the body. Along an axis that is not manual, they all do the same."""

    def __init__(self, op: Operation) -> None:
        self._body, self._axes = prepare_region(op.regions[0]), manual_axes(op)
        self._inputs, self._outputs = shardings(op, "in_shardings"), shardings(op, "out_shardings")
        every = [*self._inputs, *self._outputs]
        meshes = [Mesh.named(op, name) for name in dict.fromkeys(sharding.mesh for sharding in every)]
        # A token, or a value that is not split, may name a mesh without axes.
        self._mesh = max(meshes, key=lambda mesh: len(mesh.sizes), default=Mesh({}))
        self._count = self._mesh.count(list(self._mesh.sizes))
        if self._count > MOST_DEVICES:
            raise UnsupportedError(f"the interpreter runs at most {MOST_DEVICES:,} devices")
        if any(axis in self._axes for sharding in every for axis in sharding.unreduced):
            raise UnsupportedError("a value that is unreduced over a manual axis is not supported")

    def __call__(self, machine: Machine, *operands: Value) -> Sequence[Value]:
        if self._count == 1:
            return machine.run(self._body, operands)
        if machine.device is not None:  # within another, which left these axes free
            return self._whole_results(machine, operands)
        devices = list(self._mesh.coordinates)
        shards = on_each_device(machine, devices, lambda: self._own_results(machine, operands))
        return self._joined(machine, devices[0], dict(zip(devices, shards)))

    def _whole_results(self, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
        assert machine.device is not None
        group = self._mesh.group(machine.device, self._axes)

        def combine(shards: Sequence[Sequence[Tensor]]) -> list[Sequence[Tensor]]:
            return [self._joined(machine, device, dict(zip(group, shards))) for device in group]

        return exchange(machine, group, self._own_results(machine, operands), combine)

    def _own_results(self, machine: Machine, operands: Sequence[Value]) -> Sequence[Tensor]:
        pairs = zip(cast(Sequence[Tensor], operands), self._inputs, strict=True)
        return machine.run_on_tensors(self._body, [self._shard(machine, *pair) for pair in pairs])

    def _split_by(self, sharding: Sharding) -> list[list[str]]:
        return [[axis for axis in axes if axis in self._axes] for axes in sharding.dimensions]

    def _shard(self, machine: Machine, whole: Tensor, sharding: Sharding) -> Tensor:
        dimensions = self._split_by(sharding)
        if not any(dimensions):
            return whole
        assert machine.device is not None
        shape = [size // self._mesh.count(axes) for size, axes in zip(whole.shape, dimensions, strict=True)]
        return move(machine, itemgetter(self._part(machine.device, dimensions, shape)), whole)

    def _part(self, device: int, dimensions: list[list[str]], shape: Sequence[int]) -> tuple[slice, ...]:
        starts = (self._mesh.position(device, axes) * size for axes, size in zip(dimensions, shape))
        return tuple(slice(start, start + size) for start, size in zip(starts, shape))

    def _joined(self, machine: Machine, device: int, shards: dict[int, Sequence[Tensor]]) -> Sequence[Tensor]:
        """The results as `device` sees them. Along an axis that does not split one, it has its own."""
        results = []
        for position, sharding in enumerate(self._outputs):
            dimensions = self._split_by(sharding)
            group = self._mesh.group(device, [axis for axes in dimensions for axis in axes])
            parts = [shards[member][position] for member in group]
            join = partial(self._join, group, dimensions)
            results.append(move(machine, join, *parts) if len(parts) > 1 else parts[0])
        return results

    def _join(self, group: Sequence[int], dimensions: list[list[str]], *parts: Array) -> Array:
        shape = [size * self._mesh.count(axes) for size, axes in zip(parts[0].shape, dimensions, strict=True)]
        whole = np.empty(shape, parts[0].dtype)
        for device, part in zip(group, parts):
            whole[self._part(device, dimensions, part.shape)] = part
        return whole


ROWS = {
    **{f"sdy.{name}": control.IDENTITY for name in _ANNOTATIONS},
    "sdy.constant": shapes.ROWS["constant"],
    "sdy.manual_computation": Row(Role.CONTROL, ManualComputation).having(control=Control.SCOPE),
    "sdy.named_computation": Row(Role.CONTROL, _computation).having(control=Control.SCOPE),
    "sdy.return": YIELD,
    "sdy.sharding_group": Row(Role.EFFECT, lambda op: lambda machine, operand: ()),
}
