"""The ops that may make a NaN, an inf or a bad cast, as the analysis notes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from nanpass.interpreter.primitives import Primitive
from nanpass.origins.sites import Site
from nanpass.proofs.ranges import NO_FLAGS, Range, hull, join, where
from nanpass.proofs.terms import Term
from nanpass.scalars.elements import DType


class Kind(Enum):
    MAKES = auto()
    """From finite operands."""
    FROM_MASK = auto()
    """It meets an inf that was given, and makes a NaN of it or uses it as data."""
    GIVEN = auto()
    """A NaN in a constant or an argument."""
    UNDEFINED = auto()
    """Unwritten memory, a fast-math flag that may be broken, a NaN that is ranked or cast."""
    NO_RULE = auto()
    STOPS = auto()
    """The analysis cannot go on."""


class Operand(NamedTuple):
    dtype: DType
    range: Range


@dataclass(eq=False)
class Hazard:
    site: Site
    kind: Kind
    primitive: Primitive | None = None
    dtype: DType | None = None
    reason: str = ""
    steers: bool = False
    """Python gets its value, so the recorded program may run other ops on other inputs."""
    flags: Any = NO_FLAGS
    operands: Sequence[Operand] = ()
    """What they may be at the elements in question."""
    elements: Any = field(default=np.True_, repr=False)
    """Which those are, in its last run."""

    def note(self, flags: Any, operands: Sequence[Term]) -> None:
        self.flags, self.elements = self.flags | np.bitwise_or.reduce(flags, None), flags != 0
        is_elementwise = self.primitive is not None and self.primitive.role.is_elementwise
        seen = [hull(where(self.elements, it.range)) if is_elementwise else it.hull for it in operands]
        if len(self.operands) == len(seen):
            seen = [join(old.range, new) for old, new in zip(self.operands, seen)]
        self.operands = [Operand(it.node.format.dtype, range_) for it, range_ in zip(operands, seen)]


class Undecided(Exception):
    """The analysis cannot go on. The message says why, of the op that is running."""
