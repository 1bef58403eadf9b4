"""A run as a graph, with a node for each result of each primitive."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.ir import BlockArgument

from nanpass.interpreter.machine import Machine, Position
from nanpass.interpreter.primitives import Primitive
from nanpass.interpreter.values import Tensor
from nanpass.origins.backward import Index
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role


class OverBudget(Exception):
    """The search gives up. The message says which budget is spent."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Foreign(Primitive):
    """A framework's own kernel, of which the framework tells what the role does not."""

    in_f64: Callable[..., Sequence[Array]]
    """All the results, for float operands in f64."""
    inside: Callable[[Machine, Sequence[Tensor]], Mapping[int, Tensor]] | None = None
    """Runs simpler steps that do the same, and gives those results, by position, that they compute."""
    slopes: Callable[[Sequence[Array], int, Index], Sequence[Array | None]] | None = None
    """Of a sum. Given the operands, a result's position and an index: that element's derivatives."""


@dataclass(frozen=True, slots=True)
class Mean(Primitive):
    """A reduction that divides its sum by the number of terms."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class TapeNode:
    number: int
    """Counts in order of execution."""
    primitive: Primitive | None
    """None for an argument, and for an array that a routine made by itself."""
    operands: tuple["TapeNode", ...]
    shape: tuple[int, ...]
    dtype: DType
    place: Position | None
    result: int = 0
    """Which of the primitive's results it is."""
    argument: BlockArgument | None = None
    has_shadow: bool = False
    """False if the real array is taken to be true."""
    is_doubtful: bool = False
    """Its shadow may lack some of the errors on the way to it."""
    epsilon: float = 0.0
    """Of the narrowest float type that it was computed through."""
    real: Array | None = None
    """Only of a scalar, and where it cannot be computed again. `Cache` has the others."""
    shadow: Array | None = None
    is_update: bool = False
    """It is its first operand, with its second at the position that the others give."""
    is_forgotten: bool = False
    """It lies too far back in a loop, and has lost its operands."""
    role: Role = field(init=False)

    def __post_init__(self) -> None:
        self.role = Role.UNKNOWN if self.primitive is None else self.primitive.role

    @property
    def function(self) -> Function | None:
        return None if self.primitive is None else self.primitive.function

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        """Whether it takes or gives complex numbers."""
        return any(each.dtype.kind == "c" for each in (self, *self.operands))

    @property
    def iterations(self) -> tuple[int, ...]:
        return () if self.place is None else tuple(count for count in self.place.iterations if count >= 0)

    @property
    def statement(self) -> object:
        """What the runs of one primitive in a loop have in common."""
        return self.place and (
            self.place.step.op,
            self.place.calls,
            self.place.device,
            self.role,
            self.result,
        )

    @property
    def indices(self) -> Sequence[int]:
        """The operands that only say where elements go."""
        if self.role is Role.SORT:
            return range(1, len(self.operands))
        return () if self.primitive is None else self.primitive.indices

    @property
    def only_moves(self) -> bool:
        return self.role.only_reorders or (
            self.role is Role.CAST and [operand.dtype for operand in self.operands] == [self.dtype]
        )
