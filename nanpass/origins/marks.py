"""What is known of an array's elements: for each origin, a mask of the elements that it touched."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from functools import reduce
from typing import ClassVar

import numpy as np
from xdsl.ir import Operation, SSAValue

from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Annotated, Tensor, Value
from nanpass.origins.kinds import EventKind, Fault, Severity
from nanpass.origins.sites import Occurrence, Site
from nanpass.scalars.blocks import compact
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array
from nanpass.semantics.roles import Role

# How many runs of one op in a loop are told apart within one array. The later ones count as the first.
MOST_RUNS = 8


@dataclass(eq=False, slots=True, kw_only=True)
class Origin:
    """One run of an op that made bad elements of one kind."""

    site: Site
    fault: Fault
    order: int
    iterations: tuple[int, ...]
    device: int | None = None
    programs: Array | None = None
    """In a kernel: `Machine.programs` if `result` has an axis for them, and else the first alone."""
    primitive: Primitive | None
    """None for an argument, and for a result that lost its lineage."""
    operands: tuple[Array, ...]
    result: Array
    mask: Array
    """Which elements; see `numbered`."""
    subject: Operation | None = None
    """The smallest op that makes these elements when run alone on `seen`."""
    seen: dict[SSAValue, Array] = field(default_factory=dict)
    placed: Array | None = None
    """`mask` as it stands in the result of the op that runs a scalar body."""
    tested: Array | None = None
    """By an element's number, whether the program has asked on purpose if it is a NaN."""
    awaits_place: bool = False
    """The op that runs the scalar body has not ended yet."""
    awaits_reader: bool = False
    """A constant that no op has read yet."""
    as_read_by: "dict[Site, Origin]" = field(default_factory=dict)
    """Of a constant: its copy for each op that reads it, which has that op's location."""
    mixed_in: "Event | None" = None
    """Of a NaN that was given: the first op that folded it into one result with good elements."""
    meets_zero: bool = False
    """Before that, it was multiplied by 0."""
    is_untraced: bool = False
    """It only stands for elements that were bad after a jump in a loop, and is no finding."""

    is_bundle: ClassVar[bool] = False

    @property
    def role(self) -> Role:
        return Role.UNKNOWN if self.primitive is None else self.primitive.role

    @property
    def is_data(self) -> bool:
        """An argument or a weight. A constant that is a mask or a bound holds only infs and zeros."""
        if self.site.argument is not None:
            return True
        values = widen(compact(self.result))
        return bool((np.isfinite(values) & (values != 0)).any())

    def note_tested(self, mask: Array) -> None:
        if mask.any():
            if self.tested is None:
                self.tested = np.zeros(int(self.mask.max()) + 1, bool)
            self.tested[_as_numbers(mask)] = True

    def untested(self, mask: Array) -> Array:
        """`mask`, without the elements that have been tested so far."""
        return mask if self.tested is None else np.asarray(mask * ~self.tested[_as_numbers(mask)])


def _as_numbers(mask: Array) -> Array:
    """NumPy would take a boolean index for a selection."""
    return np.asarray(mask, np.result_type(mask, np.uint8))


class State(IntEnum):
    INF = auto()
    """An inf that an op computed."""
    INTENDED = auto()
    """An inf that was given, or derived from one that was."""
    NAN = auto()
    NAN_CONSTANT = auto()
    """A NaN constant that has only been moved so far."""
    TESTED = auto()
    """The finite answer to a test of a bad element."""
    TAINTED = auto()
    """A finite value that stands where a bad element was."""
    BITS = auto()
    """The bits of a bad element, as an integer."""


INFS = (State.INF, State.INTENDED)
NANS = (State.NAN, State.NAN_CONSTANT)
BAD = (*INFS, *NANS)


@dataclass(frozen=True, slots=True)
class Event:
    """A step in a chain. `detail` is what the wording of its kind needs."""

    kind: EventKind
    site: Site
    detail: str = ""
    index: tuple[int, ...] = ()
    """Of the element in the result that it reaches."""
    held: Fault | None = None
    """Of RESULT: what that element is. An inf may have changed its sign, or met a NaN."""
    position: int = 0
    """Of RESULT: which result it is."""
    zero: Occurrence | None = None
    """Of UNSELECTED: a factor of 0 that the NaN has met. Only a walk back tells whether a `where` gave it."""


@dataclass(slots=True)  # never changed, but a frozen one takes three times as long to make
class Mark:
    """Elements of one origin in one state. Where two such meet, the first one's chain stands for both."""

    origin: Origin
    state: State
    severity: Severity
    """If the element is used."""
    poison: bool = False
    chain: tuple[Event, ...] = field(default=(), compare=False)
    before: "Mark | None" = field(default=None, compare=False)
    at_pole: bool = False
    """An inf that is exact, as log 0 and 1/0 are, and no overflow."""
    unless_tested: bool = False
    """Its use is no finding if the program also tests the element."""

    def __hash__(self) -> int:
        return id(self.origin)  # few marks share one, and hashing every field is slow

    @property
    def is_misused(self) -> bool:
        """An intended inf that has been used as no mask is; see `misuse`."""
        return self.state is State.INTENDED and self.severity is Severity.ERROR

    @property
    def is_undefined(self) -> bool:
        """Nothing has set the elements, or those that they were computed from."""
        return (
            self.state is State.TAINTED and self.origin.fault is Fault.UNDEFINED and not self.origin.is_bundle
        )

    @property
    def group(self) -> object:
        """What marks from different runs of one op have in common."""
        origin = self.origin
        run_of = origin if origin.is_bundle else (origin.site, origin.is_untraced)
        return (
            run_of,
            origin.fault,
            self.state,
            self.severity,
            self.poison,
            self.at_pole,
            self.unless_tested,
        )

    def then(self, event: Event, state: State, severity: Severity, *, poison: bool = False) -> "Mark":
        return Mark(self.origin, state, severity, poison, (*self.chain, event), self)

    def as_nan(self) -> "Mark":
        return replace(self, state=State.NAN)


# Each mask broadcasts to its array, so a tensor that is wholly touched costs one element.
Marks = dict[Mark, Array]
ALL = np.asarray(True)
_ONLY_ELEMENT = np.asarray(2, np.uint8)


class Tracked(Annotated):
    """An array with marked elements. An array without any stays bare."""

    __slots__ = ("marks", "saturated", "plain_nans")

    def __init__(self, array: Array, marks: Marks, saturated: Array | None = None) -> None:
        super().__init__(array)
        self.marks = marks
        self.saturated = saturated
        """The array as it would be had each overflow given ±max; None if that is no different."""
        self.plain_nans: Array | None = None
        """Where the marks of NaNs are, once `shortcut` has found that any others are of tainted values."""


def marks_of(value: Value) -> Marks:
    return value.marks if isinstance(value, Tracked) else {}


def saturated_of(value: Tensor) -> Array:
    if not isinstance(value, Tracked):
        return np.asarray(value)
    return value.array if value.saturated is None else value.saturated


def tracked(array: Array, marks: Marks, saturated: Array | None = None) -> Tensor:
    return Tracked(array, marks, saturated) if marks and array.size else array


def numbered(mask: Array) -> Array:
    """A mask that names its elements, counting down to 2, so that `maximum` keeps the first.

    The number travels with the element, and tells at the end which one arrived. 1 names none of them.
    """
    if not mask.ndim and mask:
        return _ONLY_ELEMENT
    count = np.count_nonzero(mask)
    if count == mask.size:
        return np.arange(count + 1, 1, -1, dtype=np.min_scalar_type(count + 1)).reshape(mask.shape)
    numbers = np.zeros(mask.shape, np.min_scalar_type(count + 1))
    numbers[mask] = np.arange(count + 1, 1, -1)
    return numbers


def is_whole(mask: Array) -> bool:
    """Whether it covers every element."""
    return np.count_nonzero(mask) == mask.size if mask.ndim else bool(mask)


def add(marks: Marks, mark: Mark, mask: Array) -> None:
    mask = compact(np.asarray(mask))
    if np.count_nonzero(mask):
        known = marks.get(mark)
        marks[mark] = mask if known is None or known is mask else np.asarray(np.maximum(known, mask))


def joined(first: Marks, second: Marks) -> Marks:
    """The marks of both. It may be one of the two, so it must not be changed."""
    if not first or not second or first is second:
        return first or second
    marks = first | second
    if len(marks) < len(first) + len(second):
        marks = dict(first)
        for mark, mask in second.items():
            add(marks, mark, mask)
    return marks


def union(masks: Iterable[Array]) -> Array:
    truths = [mask.astype(bool, copy=False) for mask in masks]
    return np.asarray(reduce(np.logical_or, truths) if truths else False)


def in_state(marks: Marks, *states: State) -> Array:
    return union(mask for mark, mask in marks.items() if mark.state in states)
