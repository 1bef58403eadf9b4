"""What is wrong at an origin, as far as it is known. A hint goes by this, and never by a message."""

from enum import StrEnum, auto
from typing import NamedTuple


class Problem(StrEnum):
    """A saved step may hold these values, in `nanpass.problem`."""

    # What the op and its operands show
    POLE = auto()
    DOMAIN = auto()
    OVERFLOW = auto()
    OUT_OF_RANGE = auto()
    """Of a cast."""
    NO_ZERO = auto()
    """E8M0 lacks 0."""
    NO_INF = auto()
    ROW_MASKED = auto()
    INF_TIMES_ZERO = auto()
    NO_ELEMENTS = auto()
    SINGULAR = auto()
    CANNOT_ALIGN = auto()
    """A CTC target is too long for its input."""
    GIVEN_NAN = auto()
    SPOILT_PARAMETER = auto()
    UNWRITTEN = auto()
    PADDING = auto()
    """The part of a Pallas block that lies outside its array."""
    MASKED_LANE = auto()
    """Of a load in a Triton kernel that gives it no value."""
    NOT_STORED = auto()
    """No program of a kernel has written the element."""
    OUT_OF_BOUNDS = auto()
    BETWEEN_STRIDES = auto()
    RACE = auto()
    SETTING = auto()
    """A learning rate or its like is NaN."""

    # What only a walk back shows
    INDEX = auto()
    NOT_DEFINITE = auto()
    EQUAL_VALUES = auto()
    """Two eigenvalues or singular values."""
    NEGATIVE_DETERMINANT = auto()
    NO_SLOPE = auto()
    LOG_TARGET = auto()
    NEGATIVE_TARGET = auto()
    TARGETS_IGNORED = auto()
    TARGET_MASKED = auto()
    MASK_SUMMED = auto()
    TOO_FEW_ELEMENTS = auto()
    BAD_SCALE = auto()
    OUTSIDE_SUPPORT = auto()
    EMPTY_SEGMENT = auto()


class Diagnosis(NamedTuple):
    message: str
    problem: Problem | None = None
