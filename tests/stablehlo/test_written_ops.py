"""Ops and forms that JAX does not emit for a CPU, written out and run on XLA too."""

import sys

import numpy as np
import pytest
from stablehlo.against_xla import assert_same, assert_text_agrees, jax, normal, parse

import nanpass
from nanpass.errors import LimitError, ProgramError, UnsupportedError
from nanpass.ir.types import type_of
from nanpass.semantics.scipy_modules import scipy_module

F32, I32 = "tensor<f32>", "tensor<i32>"


def tensor(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{type_of(array.dtype)}>"


def one_op(name, arrays, results, attributes="", regions=()):
    """A module whose `main` is the op."""
    arguments = ", ".join(f"%in{number}" for number in range(len(arrays)))
    typed = ", ".join(f"%in{number}: {tensor(array)}" for number, array in enumerate(arrays))
    names, types = ", ".join(f"%out{number}" for number in range(len(results))), ", ".join(results)
    bodies = f"({', '.join(regions)})" if regions else ""
    return f"""func.func @main({typed}) -> ({types}) {{
      {names + " =" if results else ""} "{name}"({arguments}) {bodies} {{{attributes}}}
        : ({", ".join(map(tensor, arrays))}) -> ({types})
      return {names + " : " + types if results else ""}
    }}"""


def assert_op_agrees(name, arrays, *rest):
    assert_text_agrees(one_op(name, arrays, *rest), *arrays)


def run_op(name, arrays, *rest, **options):
    return nanpass.run(parse(one_op(name, arrays, *rest)), *arrays, **options)


def region(body, result=F32, arguments=f"%a: {F32}, %b: {F32}"):
    return f"{{ ^bb0({arguments}): {body}\n stablehlo.return %r : {result} }}"


ADD = region(f"%r = stablehlo.add %a, %b : {F32}")
IMAGE, VECTOR, POSITIVE = normal(2, 3, 4), normal(3), abs(normal(3)) + 1
NORM = "epsilon = 0.001 : f32, feature_index = 1 : i64"
SPD = (normal(2, 3, 3) @ normal(2, 3, 3).mT + np.eye(3)).astype(np.float32)

CASES = {
    "batch_norm_inference": ([IMAGE, VECTOR, -VECTOR, VECTOR, POSITIVE], [tensor(IMAGE)], NORM),
    "batch_norm_training": ([IMAGE, VECTOR, POSITIVE], [tensor(IMAGE), *[tensor(VECTOR)] * 2], NORM),
    "batch_norm_grad": (
        [IMAGE, VECTOR, -VECTOR, POSITIVE, IMAGE**2],
        [tensor(IMAGE), *[tensor(VECTOR)] * 2],
        NORM,
    ),
    "broadcast": ([VECTOR], ["tensor<2x3xf32>"], "broadcast_sizes = array<i64: 2>"),
    "broadcast_in_dim": ([normal(3, 2)], ["tensor<2x4x3xf32>"], "broadcast_dimensions = array<i64: 2, 0>"),
    "cholesky": ([np.stack([SPD[0], -SPD[1]])], [tensor(SPD)], "lower = true"),
    "convolution": (
        [IMAGE, normal(2, 3, 2)],
        ["tensor<3x2x2xf32>"],
        """dimension_numbers = #stablehlo.conv<[b, f, 0]x[0, i, o]->[0, f, b]>,
           window_reversal = array<i1: true>,
           feature_group_count = 1 : i64, batch_group_count = 1 : i64""",
    ),
    "dot": ([normal(2, 3), VECTOR], ["tensor<2xf32>"]),
    "einsum": ([IMAGE, normal(4, 3)], ["tensor<3x2xf32>"], 'einsum_config = "abc,cb->ba"'),
    "map": (
        [IMAGE, -IMAGE],
        [tensor(IMAGE)],
        "dimensions = array<i64: 0, 1, 2>",
        [region(f"%e = stablehlo.exponential %a : {F32}\n %r = stablehlo.divide %e, %b : {F32}")],
    ),
    "rng_bit_generator": (
        [np.array([5, 2**64 - 1, 7], np.uint64)],
        ["tensor<3xui64>", "tensor<9xui32>"],
        "rng_algorithm = #stablehlo<rng_algorithm PHILOX>",
    ),
    "torch_index_select": (
        [IMAGE, np.int32([[3, 0], [1, 1]])],
        ["tensor<2x3x2xf32>"],
        "dim = 2 : i64, batch_dims = 1 : i64",
    ),
    "triangular_solve": (
        [SPD, IMAGE],
        [tensor(IMAGE)],
        """left_side = true, lower = false, unit_diagonal = false,
           transpose_a = #stablehlo<transpose TRANSPOSE>""",
    ),
    "all_reduce": ([VECTOR], [tensor(VECTOR)], "replica_groups = dense<0> : tensor<1x1xi64>", [ADD]),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_xla(name):
    assert_op_agrees(f"stablehlo.{name}", *CASES[name])


def test_chlo_broadcasts_along_given_dimensions():
    attributes = "broadcast_dimensions = array<i64: 1>"
    [result] = run_op("chlo.broadcast_subtract", [IMAGE, VECTOR], [tensor(IMAGE)], attributes)
    np.testing.assert_array_equal(result, IMAGE - VECTOR[:, None])


@pytest.mark.parametrize("length", [0, 1, 2, 5, 8, 37])
def test_sorts_stably_with_any_comparator(length):
    by_difference = region(
        f"""%d = stablehlo.subtract %a, %b : {F32}
            %zero = stablehlo.constant dense<0.0> : {F32}
            %r = stablehlo.compare GT, %d, %zero : ({F32}, {F32}) -> tensor<i1>""",
        "tensor<i1>",
        f"%a: {F32}, %b: {F32}, %i: {I32}, %j: {I32}",
    )
    keys = normal(length, 2).round()
    arrays = [keys, np.indices(keys.shape, np.int32)[0]]
    _, order = run_op("stablehlo.sort", arrays, list(map(tensor, arrays)), "dimension = 0", [by_difference])
    np.testing.assert_array_equal(order, np.argsort(-keys, 0, kind="stable"))


def test_a_comparator_that_is_no_order_still_gives_every_element():
    less = region(f"%r = stablehlo.compare LT, %a, %b : ({F32}, {F32}) -> tensor<i1>", "tensor<i1>")
    keys = np.float32([3, np.nan, 1, 2, np.nan, 0])
    [result] = run_op("stablehlo.sort", [keys], [tensor(keys)], "", [less])
    np.testing.assert_array_equal(np.sort(result), np.sort(keys))


def test_a_wider_combiner_widens_its_inputs():
    arrays = [np.full(4, 60000, np.float16), np.zeros((), np.float16)]
    assert run_op("stablehlo.reduce", arrays, [F32], "dimensions = array<i64: 0>", [ADD]) == (240000,)


def test_tuples_tokens_and_if():
    pair = f"tuple<{F32}, !stablehlo.token>"
    text = f"""func.func @main(%x: {F32}, %p: tensor<i1>) -> {F32} {{
      %token = stablehlo.after_all : !stablehlo.token
      %pair = stablehlo.tuple %x, %token : {pair}
      %y = stablehlo.get_tuple_element %pair[0] : ({pair}) -> {F32}
      %r = "stablehlo.if"(%p) ({{ stablehlo.return %y : {F32} }}, {{
        %n = stablehlo.negate %y : {F32}
        stablehlo.return %n : {F32}
      }}) : (tensor<i1>) -> {F32}
      return %r : {F32}
    }}"""
    assert [nanpass.run(parse(text), np.float32(2), np.bool_(p)) for p in (True, False)] == [(2,), (-2,)]


@pytest.mark.parametrize("dtype", [np.int32, jax.numpy.bfloat16])
def test_rng_stays_within_its_half_open_range(dtype):
    bounds = [np.array(1, dtype), np.array(4, dtype)]
    text = jax.jit(lambda low, high: jax.lax.rng_uniform(low, high, (3000,))).lower(*bounds).as_text()
    [drawn] = nanpass.run(parse(text), *bounds)
    assert set(drawn.astype(int)) == {1, 2, 3}


def test_a_dot_algorithm_rounds_its_operands():
    x = np.float32([[7e4], [1 + 2**-12]])
    square = jax.jit(lambda x: jax.numpy.dot(x, x.T, precision="F16_F16_F32"))
    [result] = nanpass.run(parse(square.trace(x).lower(lowering_platforms=("cuda",)).as_text()), x)
    assert result.tolist() == [[np.inf, np.inf], [np.inf, 1]]


def test_ragged_dots_as_exported_for_a_tpu():
    def products(lhs, rhs, sizes):
        result, pull_back = jax.vjp(lambda a, b: jax.lax.ragged_dot(a, b, sizes), lhs, rhs)
        return result, *pull_back(result)

    arrays = normal(7, 4), normal(3, 4, 2), np.int32([2, 0, 4])
    text = jax.jit(products).trace(*arrays).lower(lowering_platforms=("tpu",)).as_text()
    assert text.count('chlo.ragged_dot"') == 3
    assert_same(nanpass.run(parse(text), *arrays), jax.jit(products)(*arrays))


@pytest.mark.parametrize(
    ("target", "actual", "passes"),
    [
        ("expect_eq", [1, np.nan, -0.0], True),
        ("expect_eq", [1 + 2**-23, np.nan, 0], False),
        ("expect_close", [1 + 2**-22, np.nan, 0], True),
        ("expect_close", [1.00001, np.nan, 0], False),
        ("expect_close", [1, np.inf, 0], False),
        ("expect_almost_eq", [1.0005, np.nan, 0], True),
        ("expect_almost_eq", [1.002, np.nan, 0], False),
    ],
)
def test_expectations(target, actual, passes):
    call = (
        "stablehlo.custom_call",
        np.float32([actual, [1, np.nan, 0]]),
        [],
        f'call_target_name = "check.{target}"',
    )
    if passes:
        assert run_op(*call) == ()
    else:
        with pytest.raises(ProgramError, match=f"check.{target} failed at index"):
            run_op(*call)


def test_refuses_what_needs_other_devices():
    groups = "replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>"
    with pytest.raises(UnsupportedError, match="stablehlo.all_reduce.*several devices"):
        run_op("stablehlo.all_reduce", [VECTOR], [tensor(VECTOR)], groups, [ADD])


def test_a_computed_size_is_limited():
    with pytest.raises(LimitError, match="max_tensor_bytes="):
        run_op("stablehlo.dynamic_iota", [np.int64([1 << 40])], ["tensor<?xf32>"], "iota_dimension = 0")


def test_missing_scipy_names_the_extra(monkeypatch):
    scipy_module.cache_clear()
    monkeypatch.setitem(sys.modules, "scipy.special", None)
    with pytest.raises(UnsupportedError, match=r"chlo.lgamma.*needs SciPy: pip install 'nanpass\[mlir\]'"):
        run_op("chlo.lgamma", [VECTOR], [tensor(VECTOR)])
