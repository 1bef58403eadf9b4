"""The text that an inserted check prints."""

from collections.abc import Sequence

from xdsl.ir import BlockArgument, Operation

from nanpass.ir.attributes import decoded
from nanpass.ir.locations import Place, describe, file_place, location_name, source_places
from nanpass.ir.ops import op_name


def op_label(op: Operation, suspects: Sequence[Operation]) -> str:
    """`math.exp at net.py:6:0`, or with a body `math.exp, arith.addf in linalg.generic at net.py:6:0`."""
    if not suspects:
        return describe(op)
    own = _source_line(op)
    names = (op_name(inner) if _source_line(inner) in (None, own) else describe(inner) for inner in suspects)
    return f"{', '.join(dict.fromkeys(names))} in {describe(op)}"


def argument_label(function: Operation, argument: BlockArgument) -> str:
    name = location_name(argument.location)
    place = next(source_places(argument.location), None) or _place(function)
    return _of_function(f"argument {argument.index}" + (f" ({name})" if name else ""), function, place)


def return_label(function: Operation, terminator: Operation, position: int) -> str:
    return _of_function(f"result {position}", function, _place(terminator))


def _of_function(what: str, function: Operation, place: Place | None) -> str:
    label = f"{what} of @{decoded(function, 'sym_name', '')}"
    return label if place is None else f"{label} at {place}"


def _place(op: Operation) -> Place | None:
    return next(source_places(op.location), None) or file_place(op)


def _source_line(op: Operation) -> tuple[str, int] | None:
    place = next(source_places(op.location), None)
    return None if place is None else (place.file, place.line)
