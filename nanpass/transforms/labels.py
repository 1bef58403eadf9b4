"""The text that an inserted check prints."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from weakref import WeakKeyDictionary

from xdsl.ir import BlockArgument, Operation

from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_function
from nanpass.ir.locations import Place, file_place, location_name, own_place, source_places
from nanpass.ir.ops import enclosing, op_name, terminators, walk

# A function's ops are counted in one walk, since a walk for each label would take quadratic time.
_numbers: WeakKeyDictionary[Operation, int] = WeakKeyDictionary()


def op_label(op: Operation, suspects: Sequence[Operation]) -> str:
    """`math.exp at net.py:6:0`, or with a body `math.exp, arith.addf in linalg.generic at net.py:6:0`."""
    if not suspects:
        return _identify(op)
    own = _source_line(op)
    names = (op_name(inner) if _source_line(inner) in (None, own) else _identify(inner) for inner in suspects)
    return f"{', '.join(dict.fromkeys(names))} in {_identify(op)}"


def argument_label(function: Operation, argument: BlockArgument) -> str:
    name = location_name(argument.location)
    place = next(source_places(argument.location), None) or own_place(function) or file_place(function)
    return _of_function(f"argument {argument.index}" + (f" ({name})" if name else ""), function, place)


def return_label(function: Operation, terminator: Operation, position: int) -> str:
    what, place = f"result {position}", own_place(terminator)
    if place is None and len(list(terminators(function))) > 1:
        what += f" of {op_name(terminator)} #{_number(terminator)}"
    return _of_function(what, function, place or file_place(terminator))


def _identify(op: Operation) -> str:
    """By its place. With none, the second `math.exp` of a function is `math.exp #2 of @main`."""
    if (place := own_place(op)) is not None:
        return f"{op_name(op)} at {place}"
    function, name = enclosing(op, is_function), location_name(op.location)
    what = f"{op_name(op)} #{_number(op)}" + (f" ({name})" if name else "")
    return what if function is None else _of_function(what, function, file_place(function))


def _number(op: Operation) -> int:
    """Counts from 1, among the ops of its name in its function, or among those outside any.

    An op keeps its number, which a check may already show. One that is added later gets a higher one.
    """
    if op not in _numbers:
        groups: dict[tuple[Operation | None, str], list[Operation]] = defaultdict(list)
        for other in walk(enclosing(op, lambda outer: is_function(outer) or outer.parent is None) or op):
            groups[enclosing(other, is_function), op_name(other)].append(other)
        for group in groups.values():
            last = max(_numbers.get(other, 0) for other in group)
            _numbers.update(zip([other for other in group if other not in _numbers], count(last + 1)))
    return _numbers[op]


def _of_function(what: str, function: Operation, place: Place | None) -> str:
    if place is None:
        return f"{what} of {_path(function)}"
    return f"{what} of @{decoded(function, 'sym_name', '')} at {place}"


def _path(symbol: Operation) -> str:
    """`@inner::@main`, as MLIR refers to a function in a nested module."""
    name, parent = decoded(symbol, "sym_name", None), symbol.parent_op()
    own = f"{op_name(symbol)} #{_number(symbol)}" if name is None else f"@{name}"
    return own if parent is None or parent.parent is None else f"{_path(parent)}::{own}"


def _source_line(op: Operation) -> tuple[str, int] | None:
    place = next(source_places(op.location), None)
    return None if place is None else (place.file, place.line)
