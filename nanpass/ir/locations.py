"""Where an op came from: in the user's source, and in the .mlir file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from xdsl.dialects import builtin
from xdsl.ir import Attribute, BlockArgument, Operation

from nanpass.errors import NanpassError, UnsupportedError
from nanpass.ir.exact import FileRangeLoc
from nanpass.ir.ops import op_name

STANDARD_INPUT = ("-", "<stdin>")
"""What MLIR's bindings and programs call a text that has no file."""

_Attribute = TypeVar("_Attribute", bound=Attribute)
_MOST_FRAMES = 10_000  # aliases let a short file name exponentially many
_LIBRARY = re.compile(
    r"(site|dist)-packages/(torch|triton|jax|optax|flax|equinox|distrax|numpyro/distributions)/"
)


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    column: int
    end_line: int | None = None
    end_column: int | None = None
    function: str | None = field(default=None, compare=False)
    """The name of the frame, where the exporter gives it."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def is_in_library(place: Place) -> bool:
    """Whether it lies in a library of numerical functions, whose steps mean nothing to a user.

    The code of a model is not such a library, even if it is installed as one.
    """
    return _LIBRARY.search(place.file.replace("\\", "/")) is not None


def source_places(location: Attribute) -> Iterator[Place]:
    """The places that a location names, innermost first."""
    pending = [] if type(location) is builtin.UnknownLoc else [location]
    function: str | None = None
    for _ in range(_MOST_FRAMES):
        if not pending:
            return
        match part := pending.pop():
            case builtin.FileLineColLoc() if part.filename.data in STANDARD_INPUT:
                pass  # a place in a text that is gone
            case FileRangeLoc():
                start = part.filename.data, part.line.data, part.column.data
                yield Place(*start, part.end_line, part.end_column, function)
            case builtin.FileLineColLoc():
                yield Place(part.filename.data, part.line.data, part.column.data, function=function)
            case builtin.NameLoc():
                pending.append(part.location)
            case builtin.CallSiteLoc():
                pending += part.caller, part.callee
            case builtin.FusedLoc() if isinstance(part.locations, builtin.ArrayAttr):
                pending += reversed(part.locations.data)
        function = part.desc.data if isinstance(part, builtin.NameLoc) else None


def place_location(place: Place) -> builtin.LocationAttr:
    return builtin.FileLineColLoc(
        builtin.StringAttr(place.file), builtin.IntAttr(place.line), builtin.IntAttr(place.column)
    )


def named_location(name: str) -> builtin.LocationAttr:
    return builtin.NameLoc(builtin.StringAttr(name), builtin.NoneAttr())


def location_name(location: Attribute) -> str | None:
    """The outermost name: an argument's name, or JAX's name stack such as `jit(f)/transpose(jvp())/div`."""
    return location.desc.data if isinstance(location, builtin.NameLoc) else None


def noted(attr: _Attribute, **notes: object) -> _Attribute:
    """An equal attribute that carries the reader's notes. They are never printed, and a clone keeps them."""
    copy = object.__new__(type(attr))
    copy.__dict__.update(attr.__dict__, **notes)
    return copy


def was_generic(op: Operation) -> bool:
    """Whether the op was read or made in generic form, and has been given xDSL's class since."""
    return getattr(op.location, "generic_op", None) == op.name


def is_default(attr: Attribute) -> bool:
    """Whether the property was filled in when its op was given xDSL's class, and is not the user's."""
    return hasattr(attr, "is_default")


def own_place(op: Operation) -> Place | None:
    """The op's innermost source location, or else its own place in the .mlir file."""
    in_file = getattr(op.location, "file_place", None)
    return next(source_places(op.location), None) or (Place(*in_file) if in_file else None)


def file_place(op: Operation) -> Place | None:
    """Where the op, or else the nearest op around it, stands in the .mlir file that it was read from.

    An op made with another's location has that op's place. Bytecode has no places.
    """
    holder: Operation | None = op
    while holder is not None:
        if (place := getattr(holder.location, "file_place", None)) is not None:
            return Place(*place)
        holder = holder.parent_op()
    return None


def argument_place(argument: BlockArgument) -> Place | None:
    """Where the function or other op that declares the argument stands in the .mlir file."""
    op = argument.block.parent_op()
    return None if op is None else file_place(op)


def loaded_by_nanpass(op: Operation) -> bool:
    """Whether nanpass's reader made the module around `op`, so that its constants can be trusted."""
    return module_note(op, "generic_form") is not None


def module_note(op: Operation, name: str) -> object:
    """What the reader noted on the module around `op`, or None."""
    holder: Operation | None = op
    while holder is not None and not hasattr(holder.location, name):
        holder = holder.parent_op()
    return None if holder is None else getattr(holder.location, name)


def describe(op: Operation) -> str:
    """`math.exp at net.py:6:0`, for labels and messages."""
    place = next(source_places(op.location), None) or file_place(op)
    return op_name(op) if place is None else f"{op_name(op)} at {place}"


def locate(error: Exception, op: Operation) -> NanpassError:
    """The error with the op and its location in its message, once."""
    if not isinstance(error, NanpassError):
        error = UnsupportedError(f"the op is malformed, or has a form that is not supported ({error})")
    if len(error.args) == 1 and not hasattr(error, "op"):
        where, place = describe(op), file_place(op)
        if place is not None and not where.endswith(str(place)):
            where += f" ({place})"
        error.args = (f"{where}: {error}",)
        error.op = op  # type: ignore[attr-defined]
    return error
