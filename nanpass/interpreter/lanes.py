"""Runs a body written for scalars on whole arrays."""

from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np

from nanpass.interpreter.body import Body
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.roles import Role


def move(machine: Machine, kernel: Callable[..., Array], *values: Tensor) -> Tensor:
    """Rearranges the elements of `values`; see `Role.MOVE`."""
    return machine.apply(Primitive(Role.MOVE, kernel), *values)


def broadcast(machine: Machine, value: Tensor, shape: Sequence[int]) -> Tensor:
    return value if value.shape == tuple(shape) else move(machine, lambda x: np.broadcast_to(x, shape), value)


def run_lanes(
    machine: Machine, body: Body, arguments: Sequence[Tensor], shape: tuple[int, ...], dtypes: Sequence[DType]
) -> list[Tensor]:
    """The body's results, of `dtypes`, at each point of `shape`. The arguments broadcast to that shape."""
    if 0 in shape:
        return [np.empty(shape, dtype) for dtype in dtypes]
    if body.lanewise or not shape:
        return [broadcast(machine, result, shape) for result in machine.run_on_tensors(body, arguments)]
    whole = [broadcast(machine, argument, shape) for argument in arguments]
    points = [
        machine.run_on_tensors(body, [move(machine, itemgetter(point), argument) for argument in whole])
        for point in np.ndindex(shape)
    ]
    return [move(machine, lambda *parts: np.stack(parts).reshape(shape), *column) for column in zip(*points)]
