"""Widening keeps a program valid and its meaning the same. filecheck/widen has what the IR looks like."""

import random

import llvm_tools
import numpy as np
import pytest
from support import MODELS, need_module, need_tool

import nanpass
from nanpass.interpreter.entry import find_entry
from nanpass.ir.functions import signature
from nanpass.ir.locations import file_place
from nanpass.ir.ops import walk
from nanpass.transforms import WidenPass


def widened(module, *at, to="f32"):
    """Read again, so that real MLIR verifies it."""
    WidenPass(at, to).rewrite(module)
    return nanpass.parse(nanpass.to_text(module))


@pytest.mark.parametrize("model", ["jax_lstm_scan", "jax_fft_complex", "jax_cnn_fwd", "torch_dynamic_batch"])
def test_random_lines_of_a_model_in_f64(model):
    need_module("jaxlib"), need_module("torch_mlir")
    module = nanpass.load(MODELS / model / "model.mlir")
    before = signature(find_entry(module))
    lines = sorted({place.line for op in walk(module) if not op.regions and (place := file_place(op))})
    module = widened(
        module, *(f"model.mlir:{n}" for n in random.Random(0).sample(lines, len(lines) // 2)), to="f64"
    )
    assert signature(find_entry(module)) == before and "xf64>" in nanpass.to_text(module)
    inputs, expected = (np.load(MODELS / model / name) for name in ("inputs.npz", "expected.npz"))
    for n, output in enumerate(nanpass.run(module, *(inputs[f"arg{n}"] for n in range(len(inputs))))):
        np.testing.assert_allclose(output, expected[f"out{n}"], rtol=1e-4, atol=1e-4)


NORM = """
func.func @main(%x: tensor<2xf32>) -> f32 {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<f32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<f32>) -> tensor<f32>
  %sum = linalg.dot ins(%x, %x : tensor<2xf32>, tensor<2xf32>) outs(%start : tensor<f32>) -> tensor<f32>
  %scalar = tensor.extract %sum[] : tensor<f32>
  %norm = math.sqrt %scalar : f32
  return %norm : f32
}"""


def test_llvm_runs_the_widened_program():
    need_tool("mlir-opt")
    x = np.array([3, 4], np.float32) * 2.0**100
    module = widened(nanpass.parse(NORM), "linalg.dot", "math.sqrt", to="f64")
    assert llvm_tools.run(module, x)[0] == 5 * 2.0**100


POWER = """
func.func @main(%x: f16, %n: i32) -> f16 {
  %y = func.call @power(%x, %n) : (f16, i32) -> f16
  return %y : f16
}
func.func private @power(%x: f16, %n: i32) -> f16 {
  %one = arith.constant 1 : i32
  %is_last = arith.cmpi eq, %n, %one : i32
  cf.cond_br %is_last, ^done(%x : f16), ^more
^more:
  %m = arith.subi %n, %one : i32
  %rest = func.call @power(%x, %m) : (f16, i32) -> f16
  %y = arith.mulf %rest, %x : f16
  cf.br ^done(%y : f16)
^done(%result: f16):
  return %result : f16
}"""


def test_a_recursive_function():
    module = widened(nanpass.parse(POWER))
    assert nanpass.run(module, 3.0, 5)[0] == 243
    assert not any(" : f16" in line for line in nanpass.to_text(module).splitlines() if "mulf" in line)


def test_a_public_function_that_is_also_called_keeps_its_signature():
    module = widened(
        nanpass.parse("""
    func.func @main(%x: f16) -> f16 {
      %square = func.call @square(%x) : (f16) -> f16
      %root = math.sqrt %square : f16
      return %root : f16
    }
    func.func @square(%x: f16) -> f16 {
      %y = arith.mulf %x, %x : f16
      return %y : f16
    }""")
    )
    assert nanpass.run(module, 1000.0)[0] == 1000
    assert str(signature(find_entry(module, "square"))) == "(f16) -> f16"


def test_a_generic_on_memrefs_has_its_body_widened(caplog):
    need_tool("mlir-opt")
    module = nanpass.parse("""
    #id = affine_map<(i) -> (i)>
    func.func @main(%x: memref<1xf16>) -> memref<1xf16> {
      linalg.generic {indexing_maps = [#id], iterator_types = ["parallel"]} outs(%x : memref<1xf16>) {
      ^bb0(%v: f16):
        %square = arith.mulf %v, %v : f16
        %root = math.sqrt %square : f16
        linalg.yield %root : f16
      }
      return %x : memref<1xf16>
    }""")
    assert nanpass.run(widened(module), [-1000.0])[0] == 1000
    assert "the memref that it writes keeps its element type" in caplog.text
