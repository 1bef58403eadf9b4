"""A tensor that stands for many."""

import numpy as np

from nanpass.interpreter.values import Annotated, Tensor, Value
from nanpass.proofs.hazards import Hazard, Undecided
from nanpass.proofs.terms import Term
from nanpass.scalars.elements import Array, DType

NO_HAZARDS: frozenset[Hazard] = frozenset()


class Bounded(Annotated):
    """A row that peeks at one would take a single input for all, so that ends the analysis."""

    __slots__ = ("example", "term", "is_free", "hazards")

    def __init__(
        self, example: Array, term: Term, is_free: bool, hazards: frozenset[Hazard] = NO_HAZARDS
    ) -> None:
        self.example, self.term = example, term
        self.is_free = is_free
        """Whether it depends on a bounded input or a random draw, and not only on how ops round."""
        self.hazards = hazards
        """Where its NaNs, its infs and its undefined elements may come from. Any other inf is a mask."""

    @property
    def array(self) -> Array:  # type: ignore[override]
        if self.is_free or self.hazards:
            raise Undecided("looks at a value that depends on the inputs")
        return self.example

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    @property
    def ndim(self) -> int:
        return self.example.ndim

    @property
    def size(self) -> int:
        return self.example.size

    @property
    def dtype(self) -> DType:
        return self.example.dtype


def example_of(value: Tensor) -> Array:
    return value.example if isinstance(value, Bounded) else np.asarray(value)


def is_free(value: Value) -> bool:
    return isinstance(value, Bounded) and value.is_free


def hazards_of(*values: Value) -> frozenset[Hazard]:
    return NO_HAZARDS.union(*(value.hazards for value in values if isinstance(value, Bounded)))
