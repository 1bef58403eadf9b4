"""A node of the tape: one result of one primitive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.ir import BlockArgument

from nanpass.interpreter.machine import Position
from nanpass.interpreter.primitives import Primitive
from nanpass.scalars.elements import Array, DType
from nanpass.semantics.function import Function
from nanpass.semantics.roles import Role


class OverBudget(Exception):
    """The search gives up. The message says which budget is spent."""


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
    """False if the computed array is taken to be true."""
    is_doubtful: bool = False
    """Its shadow may lack some of the errors on the way to it."""
    epsilon: float = 0.0
    """Of the narrowest float type that it was computed through."""
    computed: Array | None = None
    """Only of a scalar, and where it cannot be computed again. `Cache` has the others."""
    shadow: Array | None = None
    is_update: bool = False
    """It is its first operand, with its second at the position that the others give."""
    is_forgotten: bool = False
    """It lies too far back in a loop, and has lost its operands."""
    is_restored: bool = False
    """It is a state of the compiled run, which the replay has jumped to. It counts as forgotten."""
    role: Role = field(init=False)

    def __post_init__(self) -> None:
        self.role = Role.UNKNOWN if self.primitive is None else self.primitive.role

    @property
    def function(self) -> Function | None:
        return None if self.primitive is None else self.primitive.function

    @property
    def is_foreign(self) -> bool:
        return self.primitive is not None and self.primitive.is_foreign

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
