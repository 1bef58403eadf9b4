"""Shardy's meshes and shardings, which xDSL keeps as text."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from xdsl.ir import Attribute, Operation

from nanpass.errors import UnsupportedError
from nanpass.ir.attributes import attribute
from nanpass.ir.ops import Symbols

# An axis keeps the quotes around its name.
AXIS = r'"(?:[^"\\]|\\.)*"'
MESH = rf"@{AXIS}|@[\w$.]+|(?:#sdy\.)?mesh<(?:{AXIS}|[^>\"])*>"
_SHARDING = re.compile(rf"<\s*({MESH})\s*,\s*\[((?:{AXIS}|[^\]\"])*)\]((?:{AXIS}|[^>\"])*)>")
_DIMENSION = re.compile(rf"\{{((?:{AXIS}|[^}}\"])*)\}}")


@dataclass(frozen=True)
class Mesh:
    sizes: dict[str, int]
    device_ids: tuple[int, ...] = ()
    """Row-major. Without them, a device's id is its position."""

    @staticmethod
    def named(user: Operation, name: str) -> "Mesh":
        """`name` is a symbol, or a mesh written in place."""
        if name.startswith("@"):
            definition = Symbols().lookup(user, name[1:].strip('"'))
            if definition is None:
                raise UnsupportedError(f"the mesh {name} is not in this module")
            name = str(attribute(definition, "mesh"))
        sizes = {axis: int(size) for axis, size in re.findall(rf"({AXIS})\s*=\s*(\d+)", name)}
        ids = re.search(r"device_ids\s*=\s*\[([\d,\s]*)\]", name)
        return Mesh(sizes, tuple(map(int, re.findall(r"\d+", ids[1]))) if ids else ())

    def count(self, axes: Sequence[str]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    @cached_property
    def coordinates(self) -> dict[int, dict[str, int]]:
        """For each device in row-major order, where it lies on each axis."""
        points = product(*map(range, self.sizes.values()))
        ids = self.device_ids or range(self.count(list(self.sizes)))
        return {device: dict(zip(self.sizes, point)) for device, point in zip(ids, points, strict=True)}

    def position(self, device: int, axes: Sequence[str]) -> int:
        """The device's number along these axes, of which the first is the most significant."""
        number = 0
        for axis in axes:
            number = number * self.sizes[axis] + self.coordinates[device][axis]
        return number

    def group(self, device: int, axes: Sequence[str]) -> list[int]:
        """The devices that differ from this one only on these axes, in the order of `position`."""
        others = [axis for axis in self.sizes if axis not in axes]
        own = self.position(device, others)
        alike = (each for each in self.coordinates if self.position(each, others) == own)
        return sorted(alike, key=lambda each: self.position(each, axes))


@dataclass(frozen=True)
class Sharding:
    mesh: str
    dimensions: list[list[str]]
    """For each dimension of the tensor, the axes that it is split over."""
    unreduced: list[str]
    """The axes over which the devices' values have yet to be summed."""


def shardings(op: Operation, name: str) -> list[Sharding]:
    """The parts of a `#sdy.sharding_per_value`."""
    return [
        Sharding(
            mesh,
            [re.findall(AXIS, axes) for axes in _DIMENSION.findall(dimensions)],
            re.findall(AXIS, rest.partition("unreduced")[2]),
        )
        for mesh, dimensions, rest in _SHARDING.findall(str(attribute(op, name)))
    ]


def first_mesh(per_value: Attribute) -> str | None:
    """That of the first part of a `#sdy.sharding_per_value`: a symbol, or a mesh written in place."""
    found = _SHARDING.search(str(per_value))
    return found and found[1]


def manual_axes(op: Operation) -> list[str]:
    return re.findall(AXIS, str(attribute(op, "manual_axes")))
