"""The custom calls that assert: those of StableHLO's own tests, and `jax.export`'s checks on shapes."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation

from nanpass.errors import InputError, ProgramError
from nanpass.interpreter.machine import Machine
from nanpass.interpreter.rows import Routine
from nanpass.interpreter.values import Tensor, peek
from nanpass.ir.attributes import decoded
from nanpass.scalars.conversion import widen
from nanpass.scalars.elements import Array, is_float
from nanpass.semantics.bits import native
from nanpass.semantics.ordering import total_order_key

# The bounds that StableHLO's reference interpreter gives these calls.
_MAX_ULPS = 3
_TOLERANCE = 0.001
# Those bounds presume its own order of summation and its own math library. BLAS and NumPy round differently,
# so f32 and f64 may also be off by this many epsilons of the element, or of a typical one if that is larger.
_ROUNDING_NOISE = 16


def _equal(actual: Array, expected: Array) -> Array:
    actual, expected = widen(native(actual)), widen(native(expected))
    return np.asarray((actual == expected) | (actual != actual) & (expected != expected))


def _almost_equal(actual: Array, expected: Array) -> Array:
    distance = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
    return np.asarray(_equal(actual, expected) | (distance <= _TOLERANCE) | _within_noise(actual, expected))


def _close(actual: Array, expected: Array) -> Array:
    if not is_float(actual.dtype):
        return _equal(actual, expected)
    keys = [total_order_key(array).astype(np.int64) for array in (actual, expected)]
    steps = [key + (key < 0) for key in keys]  # -0 and +0 are one step
    ulps = np.asarray(np.maximum(*steps) - np.minimum(*steps)).view(np.uint64)
    near = np.isfinite(actual) & np.isfinite(expected) & (ulps <= _MAX_ULPS)
    return np.asarray(_equal(actual, expected) | near | _within_noise(actual, expected))


def _within_noise(actual: Array, expected: Array) -> Array:
    if expected.dtype not in (np.float32, np.float64) or not (finite := np.isfinite(expected)).any():
        return np.array(False)
    scale = np.maximum(np.abs(expected), np.quantile(np.abs(expected[finite]), 0.5, method="lower"))
    return np.asarray(
        finite & (np.abs(actual - expected) <= _ROUNDING_NOISE * np.finfo(scale.dtype).eps * scale)
    )


def _expect(agree: Callable[[Array, Array], Array], op: Operation) -> Routine:
    target = decoded(op, "call_target_name")

    def routine(machine: Machine, actual_value: Tensor, expected_value: Tensor) -> Sequence[Tensor]:
        actual, expected = peek(actual_value), peek(expected_value)
        if actual.shape != expected.shape:
            raise ProgramError(f"{target} failed: the shape is {actual.shape}, not {expected.shape}")
        if actual.dtype.kind == "c":
            good = agree(actual.real, expected.real) & agree(actual.imag, expected.imag)
        else:
            good = agree(actual, expected)
        if not good.all():
            index = int(good.argmin())
            raise ProgramError(
                f"{target} failed at index {index}: {actual.flat[index]}, not {expected.flat[index]}"
            )
        return ()

    return routine


def _shape_assertion(op: Operation) -> Routine:
    message = decoded(op, "error_message", "the shapes of the inputs do not fit the program")

    def routine(machine: Machine, holds: Tensor, *details: Tensor) -> Sequence[Tensor]:
        if not machine.use(holds):
            raise InputError(re.sub(r"\{(\d+)[^}]*\}", lambda at: str(peek(details[int(at[1])])), message))
        return ()

    return routine


TARGETS: dict[str, Callable[[Operation], Routine]] = {
    "check.expect_almost_eq": partial(_expect, _almost_equal),
    "check.expect_close": partial(_expect, _close),
    "check.expect_eq": partial(_expect, _equal),
    "shape_assertion": _shape_assertion,
}
