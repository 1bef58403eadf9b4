"""What one step of the walk back decides: to go on to an operand, or that the cause is found."""

from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from nanpass.causes.elements import Element
from nanpass.history.series import History


class CauseKind(StrEnum):
    """The words of the JSON."""

    UNDERFLOW = "underflow"
    ROUNDING = "rounding"
    CANCELLATION = "cancellation"
    WRAPAROUND = "wraparound"
    CONSTANT = "constant"
    EXACT = "exact"
    DIVERGENCE = "divergence"


class Symptom(Enum):
    """What is wrong with the element that the walk has come to."""

    INACCURATE = auto()
    """Its shadow would have done no harm."""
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
    """It decided such a condition, as its shadow would have."""


@dataclass(frozen=True)
class Blame:
    kind: CauseKind
    element: Element
    symptom: Symptom
    lost: Element | None = None
    """The addend that a sum has lost, or the literal that was rounded."""
    rounds: History | None = None
    """Of a value that grows in a loop: its size in the iterations that the walk has seen."""
    is_unreached: bool = False
    """The op is a scatter, and none of its updates goes to this element."""
    meant: float | None = None
    """The number that the source spells, where the program has a rounded literal."""
    message: str | None = None
    """Where what the op computed would not tell the user what it means."""


class CausePath(NamedTuple):
    blame: Blame
    steps: list[Element]
    """Between the cause and the origin, in the order of the run."""
    origin: Element


@dataclass(frozen=True)
class Continue:
    element: Element
    symptom: Symptom
    otherwise: Blame | None = None
    """The cause, unless something further back says more."""


# None: nanpass cannot tell.
Decision = Blame | Continue | None


def is_inaccurate(element: Element, symptom: Symptom) -> bool:
    """Whether the element's shadow is free of the symptom."""
    if symptom is Symptom.NEGATIVE:
        return bool(element.shadow >= element.computed * element.slight_error)
    if symptom in (Symptom.ZERO, Symptom.CONDITION):
        return bool(element.shadow != element.computed)
    if symptom is Symptom.EDGE:
        return element.error > 0 and element.error > element.shadow_noise
    return symptom not in (Symptom.INFINITE, Symptom.OUTSIDE) and element.error > 0.5
