"""What one step of the walk back decides: to go on to an operand, or that the cause is found."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from nanpass.causes.cells import Cell


class CauseKind(StrEnum):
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
    ABSORBED = auto()
    """It is a sum that has lost the addend which a later subtraction was to give back."""
    ZERO = auto()
    NEGATIVE = auto()
    EDGE = auto()
    """It is this very number, such as the 1 of `atanh(1)`, and one next to it would have done no harm."""
    OUTSIDE = auto()
    """It lies well outside a domain such as that of acos."""
    LARGE = auto()
    SMALL = auto()
    INFINITE = auto()
    CONDITION = auto()
    """It is the truth value that made a select choose as it did."""
    COMPARED = auto()
    """It decided such a condition, as its true value would have."""


@dataclass(frozen=True)
class Blame:
    kind: CauseKind
    cell: Cell
    trouble: Trouble
    lost: Cell | None = None
    """The addend that a sum has lost, or the literal that was rounded."""
    earlier: Cell | None = None
    """Of a value that grows in a loop: the same element some iterations before."""
    is_unreached: bool = False
    """The op is a scatter, and none of its updates goes to this element."""


@dataclass(frozen=True)
class Onward:
    cell: Cell
    trouble: Trouble
    otherwise: Blame | None = None
    """The cause, unless something further back says more."""


# None: nanpass cannot tell.
Decision = Blame | Onward | None


def is_untrue(cell: Cell, trouble: Trouble) -> bool:
    """Whether the element's true value is free of the trouble."""
    if trouble is Trouble.NEGATIVE:
        return bool(cell.true >= cell.real * cell.slight_error)
    if trouble in (Trouble.ZERO, Trouble.CONDITION):
        return bool(cell.true != cell.real)
    if trouble is Trouble.EDGE:
        return cell.error > 0 and cell.error > cell.shadow_noise
    return trouble not in (Trouble.INFINITE, Trouble.OUTSIDE) and cell.error > 0.5
