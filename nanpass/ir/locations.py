"""Where an op came from: in the user's source, and in the .mlir file."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation

from nanpass.ir.ops import op_name


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    column: int
    end_line: int | None = None
    end_column: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def source_places(location: Attribute) -> Iterator[Place]:
    """The places that a location names, innermost first."""
    match location:
        case builtin.FileLineColLoc():
            yield Place(location.filename.data, location.line.data, location.column.data)
        case builtin.NameLoc():
            yield from source_places(location.location)
        case builtin.CallSiteLoc():
            yield from source_places(location.callee)
            yield from source_places(location.caller)
        case builtin.FusedLoc() if isinstance(location.locations, builtin.ArrayAttr):
            for part in location.locations:
                yield from source_places(part)


def location_name(location: Attribute) -> str | None:
    """The outermost name: an argument's name, or JAX's name stack such as `jit(f)/transpose(jvp())/div`."""
    return location.desc.data if isinstance(location, builtin.NameLoc) else None


def file_place(op: Operation) -> Place | None:
    """Where the op stands in the .mlir file that it was read from."""
    return None


def describe(op: Operation) -> str:
    """`math.exp at net.py:6:0`, for labels and messages."""
    place = next(source_places(op.location), None) or file_place(op)
    return op_name(op) if place is None else f"{op_name(op)} at {place}"
