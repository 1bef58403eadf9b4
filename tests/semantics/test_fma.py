"""`fma` rounds once. The expected values are the C library's."""

import ctypes
import ctypes.util
from itertools import product

import numpy as np
import pytest

from nanpass.interpreter.rows import applying
from nanpass.semantics.arithmetic import FUSED_MULTIPLY_ADD


def from_libm(a, b, c):
    name, type_ = ("fma", ctypes.c_double) if a.itemsize == 8 else ("fmaf", ctypes.c_float)
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), name)
    function.argtypes, function.restype = [type_] * 3, type_
    return np.array([function(*row) for row in zip(a.tolist(), b.tolist(), c.tolist())], a.dtype)


def operands(dtype):
    info, generator = np.finfo(dtype), np.random.default_rng(0)
    edges = [
        0,
        1,
        1 + info.eps,
        1 - info.epsneg,
        0.5,
        3,
        info.max,
        info.tiny,
        info.smallest_subnormal,
        np.inf,
    ]
    yield np.array(list(product([*edges, *(-x for x in edges), np.nan], repeat=3)), dtype).T
    bits = generator.integers(0, 256, (3, 4000 * info.bits // 8), np.uint8)
    yield bits.view(dtype)
    a, b = generator.standard_normal((2, 4000)).astype(dtype)
    yield a, b, -(a * b)  # only the product's last bits are left
    # An odd product of one bit too many is a tie, which the sign of a far smaller `c` decides.
    a, b = (2 * generator.integers(1 << info.nmant // 2 - 1, 2 << info.nmant // 2, (2, 4000)) + 1).astype(
        dtype
    )
    yield a, b, np.ldexp(generator.choice([-1, 1], 4000), generator.integers(-120, 0, 4000)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fma_is_the_c_librarys(dtype):
    kernel = applying(FUSED_MULTIPLY_ADD, np.dtype(dtype)).kernel
    with np.errstate(all="ignore"):
        for a, b, c in operands(dtype):
            have, want = kernel(a, b, c), from_libm(a, b, c)
            np.testing.assert_array_equal(have, want)
            assert (np.signbit(have) == np.signbit(want))[~np.isnan(want)].all()


def test_operands_broadcast():
    kernel = applying(FUSED_MULTIPLY_ADD, np.dtype(np.float64)).kernel
    assert kernel(np.array(2.0), np.array(0.0), np.array(4.0)) == 4
    assert kernel(np.array([2.0, 1e308]), np.array(2.0), np.array([[1.0], [-1e308]])).tolist() == [
        [5, np.inf],
        [-1e308, 1e308],
    ]
