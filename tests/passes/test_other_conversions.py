"""Guards in dialects that the interpreter does not run, judged by each dialect's own tools."""

import ctypes
import math
import subprocess

import llvm_tools
import numpy as np
import pytest
from lowering_tools import on_xla
from pass_tools import apply_passes
from support import need_module, need_tool

from nanpass.reader import parse, to_text

VALUES = [math.nan, math.inf, -math.inf, 3e9, -3e9, 2147483520.0, -2.5, 0.0]
SATURATED = [0, 2**31 - 1, -(2**31), 2**31 - 1, -(2**31), 2147483520, -2, 0]


def function(op, source, target):
    return f"""
    "func.func"() <{{sym_name = "main", function_type = ({source}) -> {target}}}> ({{
    ^bb0(%x: {source}):
      %i = "{op}"(%x) : ({source}) -> {target}
      "func.return"(%i) : ({target}) -> ()
    }}) : () -> ()"""


def guarded(text, mode):
    pipeline = f"nanpass-guard-casts{{mode={mode}}}"
    once = apply_passes(text, pipeline)
    assert to_text(apply_passes(once, pipeline)) == to_text(once)
    return once


def test_emitc_has_no_undefined_cast(tmp_path):
    text = function("emitc.cast", "f32", "i32").replace('"main"', '"to_int"')
    source = llvm_tools.translate(guarded(text, "saturate"), "--mlir-to-cpp")
    (tmp_path / "cast.c").write_text(f"#include <stdbool.h>\n#include <stdint.h>\n{source}")
    subprocess.run(
        [need_tool("cc"), "-O2", "-shared", "-fPIC", "cast.c", "-o", "cast.so"], cwd=tmp_path, check=True
    )
    to_int = ctypes.CDLL(str(tmp_path / "cast.so")).to_int
    assert [to_int(ctypes.c_float(value)) for value in VALUES] == SATURATED


def test_a_quantised_nan_is_the_zero_point():
    text = """
    func.func @main(%x: tensor<2xf32>) -> tensor<2xi8> {
      %q = quant.qcast %x : tensor<2xf32> to tensor<2x!quant.uniform<i8:f32, 0.5:3>>
      %i = quant.scast %q : tensor<2x!quant.uniform<i8:f32, 0.5:3>> to tensor<2xi8>
      return %i : tensor<2xi8>
    }"""
    lowered = llvm_tools.mlir_opt(guarded(text, "nan"), "--lower-quant-ops", "--canonicalize")
    assert llvm_tools.run(lowered, [math.nan, 2])[0].tolist() == [3, 7]


def test_mhlo_on_xla():
    module = guarded(function("mhlo.convert", "tensor<8xf32>", "tensor<8xi32>"), "saturate")
    assert "mhlo.select" in to_text(module) and "stablehlo" not in to_text(module)
    assert on_xla(module, np.float32(VALUES))[0].tolist() == SATURATED


@pytest.mark.parametrize(
    ("op", "source", "target"),
    [
        ("mhlo.convert", "tensor<?xf32>", "tensor<?xui8>"),
        ("mhlo.convert", "tensor<2xcomplex<f32>>", "tensor<2xi8>"),
        ("mhlo.uniform_quantize", "tensor<2xf32>", "tensor<2x!quant.uniform<i8:f32, 0.5>>"),
        ("stablehlo.uniform_quantize", "tensor<?xf32>", "tensor<?x!quant.uniform<i8:f32, 0.5>>"),
    ],
)
def test_jaxlib_verifies_the_guard(op, source, target, caplog):
    need_module("jax")
    text = to_text(guarded(function(op, source, target), "saturate"))
    assert op.partition(".")[0] + ".select" in text and not caplog.records
    parse(text)  # the reader has jaxlib verify these dialects
