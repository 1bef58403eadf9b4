"""Gives an input array its argument's element type, unless that would make or hide a NaN or an inf."""

from collections.abc import Callable

import ml_dtypes
import numpy as np
from xdsl.ir import Operation

from nanpass.ir.ops import op_name
from nanpass.scalars.conversion import round_to
from nanpass.scalars.elements import BOOL, SIGNED, Array, DType, can_be_bad, is_float, is_integer, mlir_name


class Misfit(Exception):
    """The message says what is wrong with "the input"."""


def is_saved_as_void(dtype: DType) -> bool:
    """The .npy format has no name for bf16, FP8 or the sub-byte types."""
    return dtype.type.__module__.startswith("ml_dtypes")


def reads_integers_as_signed(function: Operation) -> bool:
    """In StableHLO and TOSA `i8` is signed. Elsewhere it is only bits, and each op says how to read them."""
    scope = function.parent_op() or function
    return any(op_name(op).startswith(("stablehlo.", "chlo.", "mhlo.", "tosa.")) for op in scope.walk())


def fit_element_type(
    array: Array, dtype: DType, *, is_literal: bool, is_signless: Callable[[], bool]
) -> tuple[Array, str | None]:
    """The array as `dtype`, and a notice if it was converted. Python's own numbers have no type to keep."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype == dtype:
        return array, None
    if array.dtype.type is np.void and array.dtype.names is None:
        return _from_void(array, dtype), None
    have, want = _kind(array.dtype), _kind(dtype)
    notice = f"converted from {mlir_name(array.dtype)} to {mlir_name(dtype)}"
    if is_literal and (have, want) in (("integer", "float"), ("integer", "complex"), ("float", "complex")):
        array, have = array.astype(np.float64 if want == "float" else np.complex128), want
    if array.dtype.kind == "u" and SIGNED[8 * array.itemsize] == dtype and is_signless():
        return array.view(dtype), f"the bits of {mlir_name(array.dtype)} are passed as {mlir_name(dtype)}"
    if have == "integer" and want in ("integer", "bool") or is_literal and array.size == 0:
        return _fit_integers(array, dtype), None if is_literal else notice
    if have != want:
        raise Misfit(f"the input is {mlir_name(array.dtype)}")
    fitted = _fit_floats(array, dtype)
    if zeros := np.count_nonzero((fitted == 0) & (array != 0)):
        return fitted, f"{notice}, in which {zeros} small element{'s are' if zeros > 1 else ' is'} zero"
    return fitted, None if is_literal else notice


def _kind(dtype: DType) -> str:
    if is_integer(dtype):
        return "integer"
    return (
        "float" if is_float(dtype) else {"b": "bool", "c": "complex", "f": "float"}.get(dtype.kind, "other")
    )


def _from_void(array: Array, dtype: DType) -> Array:
    if not is_saved_as_void(dtype) or array.itemsize != dtype.itemsize:
        likely = {1: ", which is how NumPy saves FP8", 2: ", which is how NumPy saves bf16"}
        raise Misfit(f"the input is raw {array.itemsize}-byte data{likely.get(array.itemsize, '')}")
    bits = (ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo)(dtype).bits
    if bits < 8 and (array.view(np.uint8) >> bits).any():
        raise Misfit(f"the input is raw data of more than {bits} bits an element")
    return array.view(dtype)


def _fit_integers(array: Array, dtype: DType) -> Array:
    if not array.size:
        return np.empty(array.shape, dtype)
    low, high = (0, 1) if dtype == BOOL else (ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max)
    wide = array.astype(np.int8) if is_saved_as_void(array.dtype) else array
    _refuse_any((wide < low) | (wide > high), wide, f"would overflow {mlir_name(dtype)} ({low} to {high})")
    return wide.astype(dtype)


def _fit_floats(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        wide = array.astype(np.float32) if array.itemsize < 4 else array
        fitted = np.asarray(round_to(wide, dtype))
        name, largest = mlir_name(dtype), float(ml_dtypes.finfo(dtype).max)
        too_large = np.isfinite(wide) & (np.abs(wide) > np.float64(largest))
        if can_be_bad(dtype):  # a little above the maximum still rounds to it
            too_large &= ~np.isfinite(fitted)
        _refuse_any(too_large, wide, f"would overflow {name}, whose maximum is {largest:.6g}")
        changed = (np.isnan(wide) != np.isnan(fitted)) | (np.isinf(wide) != np.isinf(fitted))
    _refuse_any(changed, wide, f"{name} cannot hold")
    return fitted


def _refuse_any(mask: Array, array: Array, reason: str) -> None:
    if mask.any():
        index = int(np.argmax(mask))
        raise Misfit(f"the input holds {array.flat[index]} at index {index}, which {reason}")
