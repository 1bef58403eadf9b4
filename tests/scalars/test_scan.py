import math
import os
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from float_formats import FORMATS
from hypothesis import given
from hypothesis import strategies as st

import nanpass
from nanpass.errors import InputError
from nanpass.scalars import scan as scan_module
from nanpass.scalars.scan import all_finite, first_bad, scan_enabled, set_scan_enabled

WIDE = [np.float32, np.float64, np.longdouble, np.complex64, np.complex128, np.clongdouble]


def kind_of(value):
    return "nan" if math.isnan(value) else None if math.isfinite(value) else "+inf" if value > 0 else "-inf"


@pytest.mark.parametrize("name", FORMATS)
def test_every_bit_pattern(name):
    format_ = FORMATS[name]
    found = [first_bad(pattern) for pattern in format_.patterns.reshape(-1, 1)]
    assert found == [kind and (kind, 0) for kind in map(kind_of, format_.values)]


@pytest.mark.parametrize("name", FORMATS)
def test_each_bad_pattern_among_all_the_finite_ones(name):
    format_ = FORMATS[name]
    is_finite = np.isfinite(format_.values)
    array = np.resize(format_.patterns[is_finite], 70_000)
    assert all_finite(array)
    for bits in np.flatnonzero(~is_finite):
        array[60_001:60_002] = format_.patterns[bits : bits + 1]
        assert first_bad(array) == (kind_of(format_.values[bits]), 60_001)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_edges_of_the_wide_types(dtype):
    info = np.finfo(dtype)
    assert all_finite(np.array([info.max, info.min, info.smallest_subnormal, -0.0], dtype))
    inf = np.array([np.inf, -np.inf], dtype).view(f"u{info.bits // 8}")
    for signalling_nan in (inf + 1).view(dtype).reshape(2, 1):
        assert first_bad(signalling_nan) == ("nan", 0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, *WIDE])
@pytest.mark.parametrize(("value", "text"), [(np.nan, "NaN"), (np.inf, "+inf"), (-np.inf, "-inf")])
def test_the_error(dtype, value, text):
    with pytest.raises(nanpass.NanCheckError) as caught:
        nanpass.scan("label", np.array([1, value, np.nan]).astype(dtype))
    assert str(caught.value) == f"{text} at index 1 of `label`"
    assert (caught.value.kind, caught.value.index, caught.value.label) == (text.lower(), 1, "label")


def test_complex_parts():
    array = np.array([1j, complex(0, -np.inf), complex(np.inf, np.nan)], np.complex64)
    assert first_bad(array) == ("-inf", 1)
    assert first_bad(array, inf=False) == ("nan", 2)
    assert first_bad(array[::-1]) == ("nan", 0)
    assert first_bad(array[::-1], nan=False) == ("+inf", 0)


@given(st.data())
def test_any_layout_gives_the_row_major_index(data):
    dtype = np.dtype(data.draw(st.sampled_from([np.float16, ml_dtypes.bfloat16, *WIDE])))
    shape = data.draw(st.lists(st.integers(1, 6), max_size=4))
    random = np.random.default_rng(data.draw(st.integers(0, 1000)))
    array = np.array(
        random.choice([1, -2, np.nan, np.inf, -np.inf], shape, p=[0.47, 0.47, 0.02, 0.02, 0.02]), dtype
    )
    if dtype.kind in "fc" and data.draw(st.booleans()):
        array = array.astype(dtype.newbyteorder())
    array = array[(*(slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape), ...)]
    array = np.broadcast_to(array, (data.draw(st.integers(0, 3)), *array.shape))
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    nan, inf = data.draw(st.booleans()), data.draw(st.booleans())

    kinds = [kind_of(value) for value in array.astype(np.complex128).real.flat]
    wanted = [(kind, i) for i, kind in enumerate(kinds) if kind and (nan if kind == "nan" else inf)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scan_module, "_BLOCK_BYTES", data.draw(st.sampled_from([32, 1 << 19])))
        assert first_bad(array, nan=nan, inf=inf) == (wanted[0] if wanted else None)
        assert all_finite(array) == (not any(kinds))


def test_unaligned_and_byte_swapped_arrays():
    data = np.array([1, 2, np.inf], np.float32).tobytes()
    assert first_bad(np.frombuffer(b"\0" + data, np.float32, offset=1)) == ("+inf", 2)
    bf16 = np.dtype(ml_dtypes.bfloat16)
    assert first_bad(np.frombuffer(b"\x3f\x80\xff\x80", bf16.newbyteorder(">"))) == ("-inf", 1)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[:, ::2], lambda x: x.astype(">f4")])
def test_no_array_sized_temporary(view):
    array = view(np.zeros((4096, 2048), np.float32))
    array[-1, -1] = np.nan
    tracemalloc.start()
    try:
        assert first_bad(array) == ("nan", array.size - 1)
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 8
    finally:
        tracemalloc.stop()


def test_a_huge_broadcast_is_read_once():
    column = np.array([[0], [np.nan]], np.float32)
    assert first_bad(np.broadcast_to(column, (10**6, 2, 10**6))) == ("nan", 10**6)


@pytest.mark.parametrize("array", [np.arange(3), np.ones(2, bool), np.empty((0, 3)), [1.0, 2.0], 1.5])
def test_clean_values_pass(array):
    assert nanpass.scan("label", array) is None


@pytest.mark.parametrize("array", [np.array([np.nan], object), np.zeros(2, "V2"), "nan"])
def test_what_is_not_numbers_is_not_called_clean(array):
    with pytest.raises(InputError, match="cannot scan `label`"):
        nanpass.scan("label", array)


def test_the_switch():
    bad = np.array([np.nan])
    set_scan_enabled(False)
    try:
        assert not scan_enabled()
        nanpass.scan("label", bad)
        assert first_bad(bad) == ("nan", 0)
    finally:
        set_scan_enabled(True)
    with pytest.raises(nanpass.NanCheckError):
        nanpass.scan("label", bad)


@pytest.mark.parametrize(("setting", "status"), [("0", 0), ("1", 1)])
def test_the_environment_variable(setting, status):
    command = [sys.executable, "-c", "import nanpass; nanpass.scan('x', float('nan'))"]
    result = subprocess.run(command, env=os.environ | {"NANPASS_SCAN": setting}, capture_output=True)
    assert (result.returncode, b"NaN at index 0 of `x`" in result.stderr) == (status, bool(status))
