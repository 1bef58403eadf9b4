"""Guards and NaN tests, after LLVM has optimised them."""

import re

import llvm_tools
import numpy as np
import pytest
from pass_tools import apply_passes
from support import ROOT

import nanpass
from nanpass.transforms.lowering.dialect.tensor_ops import lower_tensor_ops

TRIG = ROOT / "examples" / "trig"


def quadrant_of_inf(name, element, passes):
    """What `opt -O3` folds the quadrant to."""
    bits = {"f16": "0x7C00", "f32": "0x7F800000", "f64": "0x7FF0000000000000"}[element]
    caller = f"""
    func.func @of_inf() -> i32 {{
      %inf = arith.constant {bits} : {element}
      %quadrant = func.call @quadrant(%inf) : ({element}) -> i32
      return %quadrant : i32
    }}"""
    optimised = llvm_tools.optimised(apply_passes((TRIG / name).read_text() + caller, passes))
    return re.search(r"@of_inf\(.*?ret i32 (\S+)", optimised, re.DOTALL)[1]


@pytest.mark.parametrize("element", ["f16", "f32", "f64"])
def test_the_guard_defines_the_quadrant(element):
    assert quadrant_of_inf(f"cos_{element}.mlir", element, "") == "poison"
    assert quadrant_of_inf(f"cos_{element}.mlir", element, "nanpass-guard-casts") == "0"


def test_saturation_defines_the_cast_of_inf():
    name = "cos_inf_reaches_cast.mlir"
    assert quadrant_of_inf(name, "f32", "nanpass-guard-casts") == "poison"
    assert quadrant_of_inf(name, "f32", "nanpass-guard-casts{mode=saturate}") == str((2**31 - 1) & 3)


def casts_of(element):
    floats = f"tensor<?x{element}>"
    return f"""
    func.func @main(%x: {floats}) -> (tensor<?xi8>, tensor<?xi32>, tensor<?xi32>, tensor<?xi64>) {{
      %a = arith.fptosi %x : {floats} to tensor<?xi8>
      %b = arith.fptosi %x : {floats} to tensor<?xi32>
      %c = arith.fptoui %x : {floats} to tensor<?xi32>
      %d = arith.fptosi %x : {floats} to tensor<?xi64>
      return %a, %b, %c, %d : tensor<?xi8>, tensor<?xi32>, tensor<?xi32>, tensor<?xi64>
    }}"""


EDGES = [
    sign * 2.0**power + step for sign in (1, -1) for power in (7, 31, 32, 63) for step in (-200, -1, 0, 1)
]


@pytest.mark.parametrize(
    ("mode", "element", "values"),
    [
        ("nan", "f32", np.float32([np.nan, -np.nan, -0.5, 2.5, 127.9])),
        ("saturate", "f16", np.arange(1 << 16, dtype=np.uint16).view(np.float16)),
        ("saturate", "f32", np.float32([*EDGES, np.nan, np.inf, -np.inf])),
        ("saturate", "f64", np.float64([*EDGES, np.nan, np.inf, -np.inf])),
    ],
)
def test_guards_give_the_interpreters_values(mode, element, values):
    module = apply_passes(casts_of(element), f"nanpass-guard-casts{{mode={mode}}}")
    for compiled, interpreted in zip(
        llvm_tools.run(module, values), nanpass.run(module, values), strict=True
    ):
        np.testing.assert_array_equal(compiled, interpreted, strict=True)


def test_a_named_linalg_op_is_guarded():
    text = """
    func.func @main(%x: tensor<5xf32>, %w: tensor<2xf32>) -> tensor<4xi32> {
      %zeros = arith.constant dense<0> : tensor<4xi32>
      %y = linalg.conv_1d ins(%x, %w : tensor<5xf32>, tensor<2xf32>) outs(%zeros : tensor<4xi32>)
          -> tensor<4xi32>
      return %y : tensor<4xi32>
    }"""
    llvm_tools.need_tool("mlir-opt")
    module = apply_passes(text, "nanpass-guard-casts")
    arrays = np.float32([1, np.nan, 3, 4.5, 5]), np.float32([1, 10])
    for run in (llvm_tools.run, nanpass.run):
        assert run(module, *arrays)[0].tolist() == [1, 30, 43, 54]


def behind_fast_math(test, result="f32"):
    return f"""
    func.func @main(%x: f32, %y: f32) -> {result} {{
      %seven = arith.constant 7.0 : f32
      %quotient = arith.divf %x, %y fastmath<fast> : f32
      {test}
      return %safe : {result}
    }}"""


def zero_over_zero(module):
    return llvm_tools.run(module, np.float32(0), np.float32(0))[0]


def test_a_test_by_hand_sees_the_nan_only_with_the_pass():
    text = behind_fast_math("%safe = arith.cmpf uno, %quotient, %quotient : f32", "i1")
    assert not zero_over_zero(apply_passes(text, ""))
    assert zero_over_zero(apply_passes(text, "nanpass-keep-nans"))


def test_replace_nan_sees_the_nan_only_with_the_pass():
    text = behind_fast_math("%safe = nanpass.replace_nan %quotient, %seven : f32")
    # `nanpass-lower` keeps NaNs by itself, so only its last step shows what would be lost.
    for passes, is_lost in (("", True), ("nanpass-keep-nans", False)):
        module = apply_passes(text, passes)
        lower_tensor_ops(module)
        assert np.isnan(zero_over_zero(module)) == is_lost
    assert zero_over_zero(apply_passes(text, "nanpass-lower")) == 7


def test_fast_math_cannot_fold_a_guard():
    text = behind_fast_math("%safe = arith.fptosi %quotient : f32 to i32", "i32")
    assert zero_over_zero(apply_passes(text, "nanpass-guard-casts")) == 0


def test_only_strict_stops_reassociation_from_cancelling_a_nan():
    text = """
    func.func @main(%x: f32, %y: f32) -> i1 {
      %sum = arith.addf %x, %y fastmath<fast> : f32
      %back = arith.subf %sum, %y fastmath<fast> : f32
      %nan = arith.cmpf uno, %back, %back : f32
      return %nan : i1
    }"""
    for strict in (False, True):
        module = apply_passes(text, f"nanpass-keep-nans{{strict={str(strict).lower()}}}")
        assert llvm_tools.run(module, np.float32(1), np.float32(np.nan)) == (strict,)


@pytest.mark.parametrize("passes", ["nanpass-keep-nans", "nanpass-keep-nans{strict=true}"])
def test_a_dot_product_still_vectorises(passes):
    text = """
    func.func @main(%a: memref<4096xf32>, %b: memref<4096xf32>) -> i1 {
      %zero = arith.constant 0.0 : f32
      %dot = affine.for %i = 0 to 4096 iter_args(%sum = %zero) -> (f32) {
        %x = affine.load %a[%i] : memref<4096xf32>
        %y = affine.load %b[%i] : memref<4096xf32>
        %product = arith.mulf %x, %y fastmath<fast> : f32
        %next = arith.addf %sum, %product fastmath<fast> : f32
        affine.yield %next : f32
      }
      %nan = arith.cmpf uno, %dot, %dot : f32
      return %nan : i1
    }"""
    llvm_tools.need_tool("mlir-opt")
    optimised = llvm_tools.optimised(apply_passes(text, passes))
    assert re.search(r"fadd reassoc [a-z ]*<(vscale x )?\d+ x float>", optimised)
    assert "fcmp uno" in optimised


def test_a_tosa_guard_compiles():
    text = """
    func.func @main(%x: tensor<?xf32>) -> tensor<?xi32> {
      %i = tosa.cast %x : (tensor<?xf32>) -> tensor<?xi32>
      return %i : tensor<?xi32>
    }"""
    llvm_tools.need_tool("mlir-opt")
    module = apply_passes(text, "nanpass-guard-casts{mode=saturate}")
    (result,) = llvm_tools.run(module, np.float32([np.nan, np.inf, -3e9, 2.5]))
    assert result.tolist() == [0, 2**31 - 1, -(2**31), 2]
