"""The array functions that every op is made of, each with the role that says how bad elements pass it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from nanpass.scalars.elements import Array
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role

# Given an operand's position, a mask of its elements and all the operands: the result elements they enter.
# A mask may hold small unsigned numbers, which name elements; `max` passes one on where `any` would lose it.
Reach = Callable[[int, Array, Sequence[Array]], Array]
# What happened, and a hint.
Words = tuple[str, str | None]
# Given the operands, a result and the index of a bad element in it: why it is bad, if that can be told.
Diagnosis = Callable[[Sequence[Array], Array, Sequence[int]], Words | None]


@dataclass(frozen=True, slots=True)
class Primitive:
    """A pure function from arrays to an array or a tuple of arrays. It is run with `Machine.apply`."""

    role: Role
    kernel: Callable[..., Any]
    function: Function | None = None
    """What it computes of each element, or REDUCE: what it folds. None for moves, casts and comparisons."""

    indices: tuple[int, ...] = ()
    """MOVE: the operands that are positions or sizes, not data."""
    reach: Reach | None = None
    """CONTRACT, REDUCE, SORT, OPAQUE. The result need only broadcast. None: everything reaches everything."""
    combiner: Role | None = None
    """REDUCE: the role of the op that is folded."""
    swallows: bool = True
    """OPAQUE: False if a float result that a bad element really enters is always bad."""
    diagnosis: Diagnosis | None = None
    """OPAQUE."""
    holds: Callable[[Array], Array] | None = None
    """CAST of a float to an integer, FP4 or FP6: which operand elements the result can stand for."""
    poisons: bool = False
    """CAST: the result is undefined where `holds` is false."""
    unsigned: bool = False
    """CAST: the result is read as unsigned, although its type has no sign."""
    predicate: str | None = None
    """COMPARE of two operands: as `tested_by_comparison` takes it."""
    labels: tuple[Sequence[Hashable], Sequence[Hashable], Sequence[Hashable]] | None = None
    """CONTRACT: a label for each axis of the two operands and of the result, as `contraction` takes them."""

    @property
    def picks(self) -> bool:
        """Whether each result element is an operand's element, chosen by value."""
        return Role.PICK in (self.role, self.combiner)

    @property
    def keeps_bad(self) -> bool:
        """As `Role.keeps_bad`, which a reduction or an opaque function may also promise."""
        return not self.swallows if self.role is Role.OPAQUE else (self.combiner or self.role).keeps_bad
