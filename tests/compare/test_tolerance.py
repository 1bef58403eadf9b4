import ml_dtypes
import numpy as np
import pytest

from nanpass.compare.tolerance import Tolerance, mismatch, ulps
from nanpass.errors import InputError

NAN, INF = float("nan"), float("inf")


def differing(reference, other, dtype=np.float32, **given):
    return Tolerance(**given).differing(np.array(reference, dtype), np.array(other, dtype)).tolist()


def test_a_nan_or_an_inf_on_one_side_always_differs():
    reference, other = [NAN, INF, INF, 1, 3e38, NAN, 0.0], [NAN, INF, -INF, NAN, INF, INF, -0.0]
    assert differing(reference, other, rtol=1e30, atol=1e30) == [False, False, True, True, True, True, False]


@pytest.mark.parametrize(
    ("dtype", "passes", "fails"),
    [
        (np.float64, 1e-12, 1e-8),
        (np.float32, 1e-5, 1e-3),
        (np.float16, 2e-3, 5e-2),
        (ml_dtypes.bfloat16, 2e-2, 0.2),
    ],
)
def test_the_default_follows_the_type(dtype, passes, fails):
    assert differing([1, 1], [1 + passes, 1 + fails], dtype) == [False, True]


def test_integers_and_fp8_must_be_equal():
    assert differing([2**62], [2**62 + 1], np.int64, rtol=1) == [True]
    assert differing([1, 1], [1, 1.125], ml_dtypes.float8_e4m3fn) == [False, True]


def test_an_element_near_zero_is_judged_by_the_size_of_the_others():
    assert differing([1, 2, 1e-8], [1.0000001, 2.0000002, 5e-8]) == [False] * 3
    assert differing([1, 2, 1e-8], [1.0000001, 2.0000002, 5e-8], atol=0) == [False, False, True]


def test_a_mask_hides_no_difference():
    assert differing([-1e9] * 7 + [0.01], [-1e9] * 7 + [0]) == [False] * 7 + [True]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("start", [1.0, -2.0, 0.0])
def test_ulps_count_steps_of_nextafter(dtype, start):
    low = high = np.array(start, dtype)
    for _ in range(3):
        low, high = np.nextafter(low, dtype(-INF)), np.nextafter(high, dtype(INF))
    assert ulps(np.asarray(low), np.asarray(high)) == 6


def test_the_element_shown_is_the_worst_that_differs():
    reference, other = np.float32([[1, 2], [3, 4]]), np.float32([[9, 2.5], [4, 4]])
    shown = mismatch(reference, other, np.array([[False, True], [True, False]]))
    assert (shown.index, shown.reference, shown.other, shown.ulps, shown.count) == (
        (1, 0),
        "3",
        "4",
        2**22,
        2,
    )


@pytest.mark.parametrize("value", [-1, NAN, INF, "1"])
def test_a_tolerance_is_a_number_from_zero_up(value):
    with pytest.raises(InputError, match="rtol must be"):
        Tolerance(rtol=value)
