"""Ops whose types alone make a NaN or an inf, or lose a part of a number."""

import ml_dtypes
import numpy as np
import pytest
from stablehlo.against_xla import assert_text_agrees, parse

import nanpass


def dot(accumulation, operands="f16", result="f32"):
    return parse(f"""
    func.func @main(%x: tensor<2xf32>) -> tensor<{result}> {{
      %y = stablehlo.dot_general %x, %x, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT],
        algorithm = <lhs_precision_type = {operands}, rhs_precision_type = {operands},
          accumulation_type = {accumulation}, lhs_component_count = 1, rhs_component_count = 1,
          num_primitive_operations = 1,
          allow_imprecise_accumulation = false> : (tensor<2xf32>, tensor<2xf32>) -> tensor<{result}>
      return %y : tensor<{result}>
    }}""")


def test_a_dot_overflows_the_accumulator_that_it_declares():
    x = np.float32([200, 200])  # each product fits f16, and their sum does not
    [finding] = nanpass.explain(dot("f16"), x).findings
    assert (finding.severity, finding.op, finding.value) == ("error", "stablehlo.dot_general", "+inf")
    assert "overflows f16" in finding.message
    assert nanpass.run(dot("f32"), x)[0] == 80000


def test_a_dot_rounds_to_its_accumulator():
    x = np.float32([64, 1])  # 4097 is no f16
    assert nanpass.run(dot("f16"), x)[0] == 4096
    x = np.float32([8192, 1])  # nor is 2^26 + 1 an f32
    assert nanpass.run(dot("f32", "f32", "f64"), x)[0] == 2**26
    assert nanpass.run(dot("f64", "f64", "f64"), x)[0] == 2**26 + 1


def test_a_complex_number_loses_its_imaginary_part_on_the_way_to_a_bool():
    """The specification of `convert` says so for every type that is not complex."""
    module = parse("""
    func.func @main(%z: tensor<4xcomplex<f32>>) -> tensor<4xi1> {
      %b = stablehlo.convert %z : (tensor<4xcomplex<f32>>) -> tensor<4xi1>
      return %b : tensor<4xi1>
    }""")
    assert nanpass.run(module, np.complex64([2j, 1, 0, 1 + 1j]))[0].tolist() == [False, True, False, True]


def iota(type_):
    return f"""
    func.func @main() -> tensor<{type_}> {{
      %i = stablehlo.iota dim = 1 : tensor<{type_}>
      return %i : tensor<{type_}>
    }}"""


@pytest.mark.parametrize(
    ("type_", "value", "index", "count"),
    [
        ("2x600xf8E4M3FN", "nan", (0, 465), 2 * 135),  # 464 is the tie, which rounds to the even 448
        ("1x66000xf16", "+inf", (0, 65520), 480),
        ("1x3xf8E8M0FNU", "nan", (0, 0), 1),
    ],
)
def test_an_iota_that_leaves_its_type_is_the_origin(type_, value, index, count):
    [finding] = nanpass.explain(parse(iota(type_))).findings
    assert (finding.op, finding.value, finding.index, finding.count) == (
        "stablehlo.iota",
        value,
        index,
        count,
    )


def test_an_iota_gives_what_xla_gives():
    assert_text_agrees(iota("2x600xf8E4M3FN"))


def test_negating_a_scale_makes_a_nan_that_is_no_overflow():
    module = parse("""
    func.func @main(%x: f8E8M0FNU) -> f8E8M0FNU {
      %y = arith.negf %x : f8E8M0FNU
      return %y : f8E8M0FNU
    }""")
    [finding] = nanpass.explain(module, np.asarray(2, ml_dtypes.float8_e8m0fnu)).findings
    assert finding.op == "arith.negf"
    assert finding.message == "negate(2) is NaN, since f8E8M0FNU holds only positive powers of two"
