"""The kinds of fault, event and severity. Their values are the words of the JSON."""

from enum import StrEnum


class Severity(StrEnum):
    """Worst first."""

    ERROR = "error"
    WARNING = "warning"
    NOTE = "note"


def severity_rank(severity: str) -> int:
    """0 for the worst."""
    return list(Severity).index(Severity(severity))


class Fault(StrEnum):
    """What an origin made."""

    NAN = "nan"
    POSITIVE_INF = "+inf"
    NEGATIVE_INF = "-inf"
    OUT_OF_RANGE = "out-of-range"
    """A cast of a value that the new type cannot hold."""
    UNDEFINED = "undefined"
    """An element of an empty tensor or of a fresh allocation, which nothing has written."""
    OUT_OF_BOUNDS = "out-of-bounds"
    """A kernel's access outside its tensor."""
    RACE = "race"
    """A kernel's read of what another of its programs writes."""
    BROKEN_NNAN = "nnan"
    """Poison, from a fast-math flag. Only `nanpass.run` takes the flag for the origin."""
    BROKEN_NINF = "ninf"


class EventKind(StrEnum):
    """What an op did to a bad element, or to what had become of one."""

    BECOMES_NAN = "nan"
    PICKS_NAN = "picks"
    PICKS_INF = "replaced"
    UNSELECTED = "unselected"
    MIXED = "mixed"
    SUMMED = "summed"
    MULTIPLIED = "multiplied"
    TURNS_FINITE = "finite"
    SATURATES = "saturates"
    LIMIT = "limit"
    TESTED = "tested"
    CAST = "cast"
    RANKED = "ranked"
    ORDERS = "orders"
    FASTMATH = "fastmath"
    SPREADS = "spreads"

    # These end a chain: the element is used.
    RESULT = "result"
    ARGUMENT = "argument"
    INDEX = "index"
    CONTROL = "control"
    CHECK = "check"
