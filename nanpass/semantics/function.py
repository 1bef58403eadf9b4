"""A mathematical function: how to compute it, where it is undefined, and how to say so."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Any

import ml_dtypes
import numpy as np

from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import FLOATS, Array, DType
from nanpass.semantics.roles import Role

# Called with the operands; true or false for each element.
Condition = Callable[..., Any]


def nowhere(*operands: Array) -> Array:
    """For `poles`, to say that every inf is an overflow although the kernel raises no flag."""
    return np.asarray(False)


class Reason(Enum):
    """Why a function gave a NaN or an inf for finite operands."""

    POLE = auto()
    DOMAIN = auto()
    OVERFLOW = auto()
    NOT_IN_TYPE = auto()
    """The result is finite and not too large, yet the type lacks it, as E8M0 lacks 0 and -1."""
    UNKNOWN = auto()


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    """As a report writes it: `exp(3)`."""
    role: Role
    kernel: Callable[..., Any]
    """Works element by element. Floats narrower than f32 come as f32, and the result is not yet rounded."""
    _: KW_ONLY
    symbol: str | None = None
    """Stands between the operands, in the place of the name."""
    template: str | None = None
    """For `str.format`, where the operands alone would not say what is computed: `add({}, {}, alpha=2)`."""
    poles: Condition | None = None
    """Where the exact result is infinite, or a divisor is zero."""
    domain: Condition | None = None
    """The real operands that have a real result. None is all of them."""
    asymptotes: tuple[float, ...] = ()
    """The values that it comes ever nearer to, and has for no finite operand."""
    wraps: bool = False
    """On integers it is the same function as on floats, until the result does not fit."""
    ufunc: np.ufunc | None = None
    """Of an associative and commutative function, which a reduction may therefore regroup."""
    identity: object = field(default_factory=object, repr=False)
    """`dataclasses.replace` keeps it, so a table may give a function a kernel of its own."""

    @property
    def role_varies(self) -> bool:
        """E8M0 has no sign and no zero, so there even `-x`, `trunc(x)` and `imag(x)` make NaNs."""
        return self.role in (Role.EXACT, Role.PART)

    def role_in(self, dtype: DType | None) -> Role:
        return Role.KEEPING if self.role_varies and dtype == FLOATS["f8E8M0FNU"] else self.role

    def is_one_of(self, *others: "Function") -> bool:
        """Whether it is the same mathematics, whatever its kernel and whatever it is called."""
        return any(self.identity is other.identity for other in others)

    def written(self, operands: Sequence[str]) -> str:
        """`pow(2, 3)` or `2 / 3`."""
        if self.template is not None:
            return self.template.format(*operands)
        return f" {self.symbol} ".join(operands) if self.symbol else f"{self.name}({', '.join(operands)})"

    def why_bad(self, operands: Sequence[Array], dtype: DType) -> Reason:
        """Explains a bad result of type `dtype`, given one finite element of each operand."""
        operands = [widen(np.atleast_1d(operand)) for operand in operands]
        is_real = not any(operand.dtype.kind == "c" for operand in operands)
        if self.poles is not None and self.poles(*operands).all():
            return Reason.POLE
        if self.domain is not None and is_real and not self.domain(*operands).all():
            return Reason.DOMAIN
        flags: set[str] = set()
        with np.errstate(all="call", call=lambda flag, _: flags.add(flag)):
            result = widen(np.asarray(self.kernel(*operands)))
        if np.isfinite(result).all():
            largest = max(float(np.abs(part).max()) for part in (result.real, result.imag))
            return Reason.OVERFLOW if largest > float(ml_dtypes.finfo(dtype).max) else Reason.NOT_IN_TYPE
        # IEEE 754's flags tell an overflow from a pole. A kernel that clears them must list its poles.
        flagged = "overflow" in flags and "divide by zero" not in flags
        off_the_poles = self.poles is not None and np.isinf(result).any()
        return Reason.OVERFLOW if flagged or off_the_poles else Reason.UNKNOWN
