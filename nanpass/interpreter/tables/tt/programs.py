"""The programs that run together, and the values of their lanes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nanpass.interpreter.body import Body
from nanpass.interpreter.lanes import move
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.scalars.elements import Array
from nanpass.semantics.ordering import select
from nanpass.semantics.problems import Diagnosis
from nanpass.semantics.roles import Role

SELECT = Primitive(Role.SELECT, select)


def running(machine: Machine) -> Array:
    """A reproducer has a kernel's op outside any launch."""
    return np.zeros((1, 1), np.int32) if machine.programs is None else machine.programs


@contextmanager
def running_as(machine: Machine, programs: Array) -> Iterator[None]:
    before, machine.programs = machine.programs, programs
    try:
        yield
    finally:
        machine.programs = before


def leading(array: Tensor, rank: int) -> tuple[int, ...]:
    """The axis of the programs, if a value of that rank has one."""
    return array.shape[: array.ndim - rank]


def unless_unset(machine: Machine, value: Tensor, unset: Array, why: Diagnosis) -> Tensor:
    """The value, with undefined elements in these lanes. They hold zeros, as they usually do on a GPU."""
    zeros = np.broadcast_to(np.zeros((), value.dtype), np.broadcast_shapes(value.shape, unset.shape))
    undefined = machine.apply(Primitive(Role.EMPTY, lambda: zeros, diagnose=lambda *_: why, unset=unset))
    return machine.apply(SELECT, unset, undefined, value)


def on_lanes(machine: Machine, body: Body, values: Sequence[Tensor], rank: int) -> list[Tensor]:
    """Runs a scalar body with each lane as a program of its own, so that it may branch as a kernel does."""
    shape = np.broadcast_shapes(*(value.shape for value in values))
    programs = running(machine) if len(shape) > rank else running(machine)[:1]
    count = math.prod(shape)
    flat = [move(machine, lambda array: np.broadcast_to(array, shape).reshape(-1), value) for value in values]
    with running_as(machine, np.repeat(programs, count // len(programs), 0)):
        results = machine.run_on_tensors(body, flat)
    return [move(machine, lambda array: np.broadcast_to(array, count).reshape(shape), it) for it in results]
