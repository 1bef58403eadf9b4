"""The array functions that every op is made of, each with the role that says how bad elements pass it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nanpass.scalars.elements import Array, DType
from nanpass.semantics.function import Function
from nanpass.semantics.problems import Diagnosis
from nanpass.semantics.roles import Role

# Given an operand's position, a mask of its elements and all the operands: the result elements they enter.
# A mask may hold small unsigned numbers, which name elements; `max` passes one on where `any` would lose it.
Reach = Callable[[int, Array, Sequence[Array]], Array]
# Given the operands, a result and the index of a bad element in it: why it is bad, if that can be told.
Diagnose = Callable[[Sequence[Array], Array, Sequence[int]], Diagnosis | None]


class Expansion(NamedTuple):
    """Simpler ops that do what a primitive does."""

    body: Any
    """A `Body`, which takes the primitive's operands."""
    positions: Sequence[int]
    """Which of the primitive's results it gives. In each, the same elements are bad as in the kernel's."""
    narrowest: DType | None = None
    """A type to which the kernel may round between any two of these ops."""


class Outcomes(NamedTuple):
    """What a comparison gives, by how its first operand stands to the second."""

    less: bool
    equal: bool
    greater: bool
    unordered: bool
    is_numeric: bool = True
    """False if it orders bits, which agree with the numbers only for integers that are not negative."""


class Draw(NamedTuple):
    """The support of a value that was drawn at random."""

    low: float
    high: float
    scales: bool = False
    """The result is the first operand, times such a value."""
    is_whole: bool = False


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
    diagnose: Diagnose | None = None
    """OPAQUE, EMPTY, SELECT."""
    unset: Array | None = None
    """EMPTY: the elements that are undefined, whatever code may have run unseen. It broadcasts."""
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
    averages: bool = False
    """REDUCE: the sum is divided by the number of its terms."""
    scatters: bool = False
    """MOVE: it puts a scatter's combined updates, if there are any, among its first operand's elements."""

    # What a proof needs to know besides. Where it is missing, the proof fails.
    outcomes: Outcomes | None = None
    """COMPARE, TEST: of two operands, or of one and 0."""
    converts: bool = False
    """CAST: it is `convert`, which gives the nearest number."""
    axes: tuple[int, ...] | None = None
    """REDUCE, SORT: those that it works along."""
    picked: tuple[Function | None, ...] = ()
    """REDUCE with several results: what each folds, if that is one function."""
    ranks: tuple[int, ...] = ()
    """REDUCE: the results that are positions along the axes."""
    sums_in_f32: bool = False
    """CONTRACT, REDUCE: on every device, also where the type is narrower."""
    is_repeatable: bool = True
    """False if another run may give other results for the same operands."""
    draw: Draw | None = None
    attempt: Callable[..., object] | None = None
    """As the kernel, but it is sure to do no more than raise where an index is out of range."""
    definition: Callable[[Sequence[Array], Sequence[Array]], Expansion | None] | None = None
    """As `expansion`, but it holds for other elements too."""
    products: Sequence[Sequence[tuple[int, ...]]] | None = None
    """Of a foreign sum. For each result, its kinds of term, each as the one or two operands that it
    multiplies. No term is subtracted."""

    # A foreign kernel is a framework's own. The framework tells of it what its role does not.
    in_f64: Callable[..., Sequence[Array]] | None = None
    """All the results, for float operands in f64. Each foreign kernel has this."""
    expansion: Callable[[Sequence[Array], Sequence[Array]], Expansion | None] | None = None
    """Given the operands and the results of one run. A machine that wants to look inside calls `expand`."""
    pullback: Callable[[Sequence[Array], int, Array], Sequence[Array | None]] | None = None
    """Of a sum. Given the operands, a result's position and a weight for each of its elements: the
    derivatives of their weighted sum."""
    is_probed: bool = False
    """Only an experiment, or the expansion, shows which result elements an operand's element enters."""
    intended: tuple[int, ...] = ()
    """Of such a kernel: the results whose infs are meant, as in a table of log probabilities."""

    @property
    def is_foreign(self) -> bool:
        return self.in_f64 is not None

    @property
    def picks(self) -> bool:
        """Whether each result element is an operand's element, chosen by value."""
        return Role.PICK in (self.role, self.combiner)

    @property
    def keeps_bad(self) -> bool:
        """As `Role.keeps_bad`, which a reduction or an opaque function may also promise."""
        return not self.swallows if self.role is Role.OPAQUE else (self.combiner or self.role).keeps_bad
