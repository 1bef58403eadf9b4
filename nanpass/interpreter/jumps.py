"""States of a compiled run's loops, to which a replay jumps instead of running every iteration."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, StringAttr, i32
from xdsl.ir import Operation

from nanpass.ir.attributes import decoded
from nanpass.ir.functions import is_function
from nanpass.ir.ops import enclosing, op_name, walk
from nanpass.scalars.elements import Array

LOOP = "stablehlo.while"
_NAME = "nanpass.loop"


class LoopName(NamedTuple):
    function: str
    position: int
    """Among the function's `stablehlo.while` ops."""


class Visit(NamedTuple):
    """One run of a loop."""

    loop: LoopName
    around: tuple[int, ...]
    """The iterations of the loops around it."""
    turn: int
    """Tells runs apart that are alike in those, as when a function is called twice."""


class Jump(NamedTuple):
    """Once `start` iterations are done, the loop goes on with `state`, which it had after `end`.

    If the two are equal, the jump only corrects the replay's values. The loop ends with its last jump.
    """

    start: int
    end: int
    state: Mapping[int, Array]
    """The carried values that the loop changes, by position."""
    spreading: tuple[int, ...] = ()
    """Those in which bad elements were seen to pass from place to place, as on a grid."""

    @property
    def skips(self) -> bool:
        return self.end > self.start


class Carried(NamedTuple):
    """An element of a loop's state."""

    visit: Visit
    position: int
    at: tuple[int, ...]


Jumps = Mapping[Visit, Sequence[Jump]]


def skips_any(jumps: Jumps) -> bool:
    return any(jump.skips for each in jumps.values() for jump in each)


def name_of(loop: Operation) -> LoopName:
    if _NAME in loop.attributes:
        return LoopName(*decoded(loop, _NAME))
    function = enclosing(loop, is_function)
    assert function is not None
    loops = [op for op in walk(function) if op_name(op) == LOOP]
    return LoopName(decoded(function, "sym_name"), loops.index(loop))


def name_loops(module: Operation) -> None:
    """Writes each loop's name on it, so that it stays when the loop is copied to another function."""
    for loop in (op for op in walk(module) if op_name(op) == LOOP):
        function, position = name_of(loop)
        loop.attributes[_NAME] = ArrayAttr([StringAttr(function), IntegerAttr(position, i32)])


def straight_to(jumps: Jumps, count: float) -> Jumps:
    """The same, but the outermost loops skip all that they can before the iteration `count`."""

    def shortened(own: Sequence[Jump]) -> Sequence[Jump]:
        last = max((at for at, jump in enumerate(own) if jump.skips and jump.end <= count), default=None)
        return own if last is None else [own[last]._replace(start=0), *own[last + 1 :]]

    return {visit: own if visit.around else shortened(own) for visit, own in jumps.items()}
