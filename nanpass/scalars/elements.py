"""The element types that NumPy can hold, by their MLIR names."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
DType = np.dtype[Any]

FLOATS: dict[str, DType] = {
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "f8E4M3": np.dtype(ml_dtypes.float8_e4m3),
    "f8E4M3FN": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "f8E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "f8E4M3B11FNUZ": np.dtype(ml_dtypes.float8_e4m3b11fnuz),
    "f8E3M4": np.dtype(ml_dtypes.float8_e3m4),
    "f8E8M0FNU": np.dtype(ml_dtypes.float8_e8m0fnu),
    "f6E2M3FN": np.dtype(ml_dtypes.float6_e2m3fn),
    "f6E3M2FN": np.dtype(ml_dtypes.float6_e3m2fn),
    "f4E2M1FN": np.dtype(ml_dtypes.float4_e2m1fn),
}
COMPLEX: dict[str, DType] = {"complex<f32>": np.dtype(np.complex64), "complex<f64>": np.dtype(np.complex128)}
SIGNED: dict[int, DType] = {2: np.dtype(ml_dtypes.int2), 4: np.dtype(ml_dtypes.int4)}
SIGNED |= {bits: np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)}
UNSIGNED: dict[int, DType] = {2: np.dtype(ml_dtypes.uint2), 4: np.dtype(ml_dtypes.uint4)}
UNSIGNED |= {bits: np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)}
BOOL: DType = np.dtype(np.bool_)

_FLOATS = frozenset(FLOATS.values())
_INTEGERS = frozenset({*SIGNED.values(), *UNSIGNED.values()})
_ALWAYS_FINITE = frozenset(FLOATS[name] for name in ("f6E2M3FN", "f6E3M2FN", "f4E2M1FN"))
_CAN_BE_BAD = (_FLOATS - _ALWAYS_FINITE) | frozenset(COMPLEX.values())
_NAMES = {dtype: name for name, dtype in (FLOATS | COMPLEX).items()} | {BOOL: "i1"}
_NAMES |= {dtype: f"i{bits}" for bits, dtype in SIGNED.items()}
_NAMES |= {dtype: f"ui{bits}" for bits, dtype in UNSIGNED.items()}


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def is_integer(dtype: DType) -> bool:
    """Bool is not an integer."""
    return dtype in _INTEGERS


def can_be_bad(dtype: DType) -> bool:
    """Whether the type has a NaN or an inf. FP4 and FP6 have neither."""
    return dtype in _CAN_BE_BAD


def bit_width(dtype: DType) -> int:
    if dtype == BOOL:
        return 1
    if dtype.itemsize > 1:
        return 8 * dtype.itemsize
    return int((ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo)(dtype).bits)


def mlir_name(dtype: DType) -> str:
    return _NAMES.get(dtype, str(dtype))


def has_inf(dtype: DType) -> bool:
    return dtype in _CAN_BE_BAD and "fn" not in dtype.name


def extremes(dtype: DType) -> tuple[float, float]:
    """The least and the greatest value of an integer or float type, inf included."""
    if not is_float(dtype):
        return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    info = ml_dtypes.finfo(dtype)
    return (-np.inf, np.inf) if has_inf(dtype) else (float(info.min), float(info.max))
