"""Typed scalars: one number of a named type, held as its exact bits."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import ml_dtypes
import numpy as np

from nanpass.errors import NanpassError
from nanpass.scalars import e8m0
from nanpass.scalars.closeness import are_close, epsilon
from nanpass.scalars.conversion import round_to, saturate_to_float, saturate_to_integer
from nanpass.scalars.elements import BOOL, FLOATS, SIGNED, UNSIGNED, Array, DType, is_float, mlir_name
from nanpass.suggestions import did_you_mean


class ScalarError(NanpassError, ValueError):
    """The type called `type_name` refuses `value`."""

    def __init__(self, type_name: str, value: object, reason: str) -> None:
        super().__init__(type_name, value, reason)
        self.type_name, self.value, self.reason = type_name, value, reason

    def __str__(self) -> str:
        return f"{self.type_name} refuses {self.value!r}: {self.reason}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Scalar:
    """The base of the scalar types. Two scalars are equal if they have the same type and the same bits."""

    bits: int

    dtype: ClassVar[DType]
    width: ClassVar[int]

    def __post_init__(self) -> None:
        if not (isinstance(self.bits, int) and 0 <= self.bits < 1 << self.width):
            self._refuse(self.bits, f"it is not a pattern of {self.width} bits")

    @classmethod
    def zero(cls) -> Self:
        return cls.from_f64(0.0)

    @classmethod
    def one(cls) -> Self:
        return cls.from_f64(1.0)

    @classmethod
    def from_f64(cls, value: float, *, saturate: bool = False) -> Self:
        """With `saturate`, a float type gives its ±maximum for anything larger. Integers always saturate."""
        is_narrow_float = isinstance(value, np.generic) and is_float(value.dtype)
        if not (isinstance(value, numbers.Real | np.bool_) or is_narrow_float):
            cls._refuse(value, "it is not a real number")
        try:
            value = float(value)
        except OverflowError:
            value = math.inf if value > 0 else -math.inf
        return cls._convert(value, saturate)

    def to_f64(self) -> float:
        """Exact, but for a 64-bit integer past 2^53, which is rounded to nearest even."""
        with np.errstate(invalid="ignore"):  # a signalling NaN
            return float(self.to_array().astype(np.float64))

    def to_array(self) -> Array:
        """A 0-d array with the same bits."""
        return np.array(self.bits, f"u{self.dtype.itemsize}").view(self.dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}, bits {self.bits:#x}>"

    @classmethod
    def _convert(cls, value: float, saturate: bool) -> Self:
        raise NotImplementedError

    @classmethod
    def _of_array(cls, array: Array) -> Self:
        return cls(bits=int(array.view(f"u{array.itemsize}")) & ((1 << cls.width) - 1))

    @classmethod
    def _refuse(cls, value: object, reason: str) -> NoReturn:
        raise ScalarError(cls.__name__, value, reason)


class IntegerScalar(Scalar):
    @classmethod
    def from_int(cls, value: int) -> Self:
        """Exact, where `from_f64` would round or saturate."""
        bounds = ml_dtypes.iinfo(cls.dtype)
        if not (isinstance(value, numbers.Integral) and int(bounds.min) <= int(value) <= int(bounds.max)):
            cls._refuse(value, f"it is not an integer from {bounds.min} to {bounds.max}")
        return cls(bits=int(value) % (1 << cls.width))

    def __int__(self) -> int:
        return int(self.to_array().item())

    def __str__(self) -> str:
        return str(int(self))

    @classmethod
    def _convert(cls, value: float, saturate: bool) -> Self:
        return cls._of_array(saturate_to_integer(np.asarray(value), cls.dtype))


class FloatScalar(Scalar):
    def __str__(self) -> str:
        """Decimal digits that `from_f64` reads back as the same number."""
        if self.width == 32:
            shortest = str(self.to_array()[()])
            if self.from_f64(float(shortest)) == self:  # by way of f64, a few round to their neighbour
                return shortest
        return repr(self.to_f64())

    @classmethod
    def _convert(cls, value: float, saturate: bool) -> Self:
        return cls._of_array((saturate_to_float if saturate else round_to)(np.asarray(value), cls.dtype))


class E8M0(FloatScalar):
    """Byte X is 2^(X-127), and 255 is NaN. `from_f64` takes the nearest exponent."""

    dtype, width = e8m0.DTYPE, 8

    @classmethod
    def _convert(cls, value: float, saturate: bool) -> Self:
        if not 0 < value < math.inf:
            cls._refuse(value, "it has no zero" if value == 0 else "it holds only finite, positive numbers")
        byte = int(e8m0.biased_exponent(np.asarray(value), "nearest_exponent"))
        if not (saturate or 0 <= byte <= e8m0.LARGEST_BYTE):
            cls._refuse(value, f"its byte would be {byte}, which is outside 0..{e8m0.LARGEST_BYTE}")
        return cls(bits=min(max(byte, 0), e8m0.LARGEST_BYTE))


class Bool(Scalar):
    """A truth value. `from_f64` is a constructor, not a cast: it takes only 0.0 and 1.0."""

    dtype, width = BOOL, 1

    def __bool__(self) -> bool:
        return bool(self.bits)

    def __str__(self) -> str:
        return "true" if self else "false"

    @classmethod
    def _convert(cls, value: float, saturate: bool) -> Self:
        if value not in (0.0, 1.0):
            cls._refuse(value, "it takes only 0.0 and 1.0")
        return cls(bits=int(value))


class _NoScalar(Scalar):
    _reason = "it is an element type of tensors, and has no scalar"

    def __post_init__(self) -> None:
        self._refuse(self.bits, self._reason)

    @classmethod
    def _convert(cls, value: float, saturate: bool) -> Self:
        cls._refuse(value, cls._reason)


class E6M2(_NoScalar):
    """A known name with no encoding, and so with no `dtype`."""

    _reason = "it is a known name with no encoding"


def _define(name: str, base: type[Scalar], dtype: DType) -> Any:
    width = (ml_dtypes.iinfo if base is IntegerScalar else ml_dtypes.finfo)(dtype).bits
    return type(name, (base,), {"dtype": dtype, "width": width, "__module__": __name__})


I2: type[IntegerScalar] = _define("I2", IntegerScalar, SIGNED[2])
I4: type[IntegerScalar] = _define("I4", IntegerScalar, SIGNED[4])
I8: type[IntegerScalar] = _define("I8", IntegerScalar, SIGNED[8])
I16: type[IntegerScalar] = _define("I16", IntegerScalar, SIGNED[16])
I32: type[IntegerScalar] = _define("I32", IntegerScalar, SIGNED[32])
I64: type[IntegerScalar] = _define("I64", IntegerScalar, SIGNED[64])
U2: type[IntegerScalar] = _define("U2", IntegerScalar, UNSIGNED[2])
U4: type[IntegerScalar] = _define("U4", IntegerScalar, UNSIGNED[4])
U8: type[IntegerScalar] = _define("U8", IntegerScalar, UNSIGNED[8])
U16: type[IntegerScalar] = _define("U16", IntegerScalar, UNSIGNED[16])
U32: type[IntegerScalar] = _define("U32", IntegerScalar, UNSIGNED[32])
U64: type[IntegerScalar] = _define("U64", IntegerScalar, UNSIGNED[64])
F64: type[Scalar] = _define("F64", FloatScalar, FLOATS["f64"])
F32: type[Scalar] = _define("F32", FloatScalar, FLOATS["f32"])
F16: type[Scalar] = _define("F16", FloatScalar, FLOATS["f16"])
BF16: type[Scalar] = _define("BF16", FloatScalar, FLOATS["bf16"])
E5M2: type[Scalar] = _define("E5M2", FloatScalar, FLOATS["f8E5M2"])
E4M3: type[Scalar] = _define("E4M3", FloatScalar, FLOATS["f8E4M3"])
E3M4: type[Scalar] = _define("E3M4", FloatScalar, FLOATS["f8E3M4"])
E4M3FN: type[Scalar] = _define("E4M3FN", FloatScalar, FLOATS["f8E4M3FN"])
E5M2FNUZ: type[Scalar] = _define("E5M2FNUZ", FloatScalar, FLOATS["f8E5M2FNUZ"])
E4M3FNUZ: type[Scalar] = _define("E4M3FNUZ", FloatScalar, FLOATS["f8E4M3FNUZ"])
E4M3B11FNUZ: type[Scalar] = _define("E4M3B11FNUZ", FloatScalar, FLOATS["f8E4M3B11FNUZ"])
E2M3: type[Scalar] = _define("E2M3", _NoScalar, FLOATS["f6E2M3FN"])
E3M2: type[Scalar] = _define("E3M2", _NoScalar, FLOATS["f6E3M2FN"])
E2M1: type[Scalar] = _define("E2M1", _NoScalar, FLOATS["f4E2M1FN"])

_TYPES = (
    *(Bool, I2, I4, I8, I16, I32, I64, U2, U4, U8, U16, U32, U64, F64, F32, F16, BF16),
    *(E5M2, E4M3, E3M4, E4M3FN, E5M2FNUZ, E4M3FNUZ, E4M3B11FNUZ, E8M0, E2M3, E3M2, E2M1),
)
_BY_NAME = {mlir_name(type_.dtype).lower(): type_ for type_ in _TYPES}
_BY_NAME |= {type_.__name__.lower(): type_ for type_ in (*_TYPES, E6M2)}


def scalar_type(name: str) -> type[Scalar]:
    """The type with this name here (`U8`, `E8M0`) or in MLIR (`ui8`, `f8E8M0FNU`), in either case."""
    if name.lower() not in _BY_NAME:
        raise ScalarError(
            "scalar_type", name, "no scalar type has that name" + did_you_mean(name.lower(), _BY_NAME)
        )
    return _BY_NAME[name.lower()]


def close(a: Scalar, b: Scalar, tolerance: float | Scalar) -> bool:
    """|a - b| < tolerance, strictly, with the difference taken in the type. NaN is close to nothing."""
    if type(a) is not type(b):
        raise ScalarError(type(a).__name__, b, "only scalars of one type can be close")
    bound = tolerance.to_f64() if isinstance(tolerance, Scalar) else float(tolerance)
    return bool(are_close(a.to_array(), b.to_array(), bound))


def epsilon_close(a: Scalar, b: Scalar) -> bool:
    """`close`, within the step from 1 to the type's next value. For integers that is equality."""
    return close(a, b, epsilon(a.dtype))
