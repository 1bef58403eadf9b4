"""The array functions that every op is made of, each with the role that says how bad elements pass it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from nanpass.scalars.elements import Array


class Role(Enum):
    """What the passes and the tracer need to know of an op. "Bad" is NaN or inf."""

    CONSTANT = auto()
    """Gives a value written in the program."""
    EMPTY = auto()
    """Gives memory or a tensor whose contents are undefined."""
    MOVE = auto()
    """Copies elements; never makes a bad one. The kernel must work on any dtype, and invent no element."""
    SHAPE = auto()
    """Reads only its operands' shapes, or has no operand (dim, iota)."""

    # Element by element, on operands that broadcast against each other.
    EXACT = auto()
    """Bad exactly where the operand is (negate, floor)."""
    KEEPING = auto()
    """May make a bad element, and a bad operand always gives one (add, log)."""
    ARITHMETIC = auto()
    """May make a bad element, and may turn one finite (divide, exp)."""
    PICK = auto()
    """Gives one of its operands, chosen by value (maximum, clamp)."""
    SELECT = auto()
    """Operands: condition, value if true, value if false."""
    PART = auto()
    """Keeps a part of each element and drops the rest (real, imag)."""
    COMPARE = auto()
    TEST = auto()
    """Asks on purpose whether an element is bad (is_finite, cmpf uno)."""
    LOGIC = auto()
    """And, or: one true or false operand can decide the result alone."""
    CAST = auto()
    BITCAST = auto()

    # Across elements.
    CONTRACT = auto()
    """Sums products. A bad element that enters a sum leaves it bad."""
    REDUCE = auto()
    SORT = auto()
    OPAQUE = auto()
    """Any result element may depend on any operand element (fft, cholesky, custom calls)."""

    # These are never a primitive's role.
    CONTROL = auto()
    """Passes values to and from regions, blocks or functions, and computes nothing itself."""
    STRUCTURED = auto()
    """Applies a scalar body across tensors (linalg ops, scatter, map)."""
    MEMORY = auto()
    """Reads, writes, frees or views a memref."""
    EFFECT = auto()
    """Looks at values and gives no data: checks, assertions, printing."""


ELEMENTWISE = frozenset(role for role in Role if Role.EXACT.value <= role.value <= Role.BITCAST.value)

# Given an operand's position, a mask of its elements and all the operands: the result elements they enter.
# A mask may hold small unsigned numbers, which name elements; `max` passes one on where `any` would lose it.
Reach = Callable[[int, Array, Sequence[Array]], Array]


@dataclass(frozen=True, slots=True)
class Primitive:
    """A pure function from arrays to an array or a tuple of arrays. It is run with `Machine.apply`."""

    role: Role
    kernel: Callable[..., Any]

    indices: tuple[int, ...] = ()
    """MOVE: the operands that are positions or sizes, not data."""
    reach: Reach | None = None
    """CONTRACT, REDUCE, SORT, OPAQUE. The result need only broadcast. None: everything reaches everything."""
    combiner: Role | None = None
    """REDUCE: the role of the op that is folded."""
    swallows: bool = True
    """OPAQUE: False if a float result that a bad element really enters is always bad."""
    holds: Callable[[Array], Array] | None = None
    """CAST of a float to an integer, FP4 or FP6: which operand elements the result can stand for."""
    poisons: bool = False
    """CAST: the result is undefined where `holds` is false."""
    equality: bool = False
    """COMPARE: the predicate is == or !=."""
