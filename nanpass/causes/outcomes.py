"""What one step of the walk back decides: to go on to an operand, or that the cause is found."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from nanpass.causes.cells import Cell


class Kind(StrEnum):
    """The words of the JSON."""

    UNDERFLOW = "underflow"
    ROUNDING = "rounding"
    CANCELLATION = "cancellation"
    WRAPAROUND = "wraparound"
    CONSTANT = "constant"
    EXACT = "exact"


class Trouble(Enum):
    """What is wrong with the element that the walk has come to."""

    UNTRUE = auto()
    """Its true value would have done no harm."""
    ZERO = auto()
    NEGATIVE = auto()
    EDGE = auto()
    """It is this very number: a pole other than 0, or one outside a domain such as that of acos."""
    LARGE = auto()
    SMALL = auto()
    INFINITE = auto()
    CONDITION = auto()
    """It is the truth value that made a select choose as it did."""
    COMPARED = auto()
    """It decided such a condition, as its true value would have. Only an argument is worth naming for it."""


@dataclass(frozen=True)
class Culprit:
    kind: Kind
    cell: Cell
    trouble: Trouble
    lost: Cell | None = None
    """The addend that a sum has lost."""
    earlier: Cell | None = None
    """Of a value that grows in a loop: the same element some iterations before."""


@dataclass(frozen=True)
class Onward:
    cell: Cell
    trouble: Trouble
    otherwise: Culprit | None = None
    """The cause, unless something further back says more."""


# None: nanpass cannot tell.
Outcome = Culprit | Onward | None
