"""TOSA ops, against MLIR's own lowering of them, or against their definition where it has none."""

import re

import numpy as np
import pytest
from llvm_tools import FROM_TOSA, mlir_opt

import nanpass
from nanpass.errors import ProgramError
from nanpass.interpreter.entry import find_entry
from nanpass.ir.functions import signature
from nanpass.ir.types import dtype_of, shape_of
from nanpass.reader import parse

WINDOW = "kernel = array<i64: 3, 2>, stride = array<i64: 2, 1>, pad = array<i64: 1, 1, 0, 1>"
CONVOLUTION = "stride = array<i64: 2, 1>, pad = array<i64: 1, 1, 0, 2>, dilation = array<i64: 1, 2>"
RESCALE = "scale32 = true, input_unsigned = false, per_channel = true"

# The op and its attributes, its operands and its result. `value:type` is a constant, and a list is a shape.
CASES = [
    (f"conv2d {CONVOLUTION}, acc_type = i32", "2x5x4x3xi8 4x3x2x3xi8 4xi32 -3:1xi8 2:1xi8", "2x3x4x4xi32"),
    (f"depthwise_conv2d {CONVOLUTION}, acc_type = f32",
     "2x5x4x3xf32 3x2x3x2xf32 6xf32 0.:1xf32 0.:1xf32", "2x3x4x6xf32"),
    ("matmul", "2x3x4xi8 2x4x5xi8 7:1xi8 -2:1xi8", "2x3x5xi32"),
    (f"avg_pool2d {WINDOW}, acc_type = f32", "2x5x4x3xf32 0.:1xf32 0.:1xf32", "2x3x4x3xf32"),
    (f"avg_pool2d {WINDOW}, acc_type = i32", "2x5x4x3xi8 5:1xi8 -9:1xi8", "2x3x4x3xi8"),
    (f"max_pool2d {WINDOW}", "2x5x4x3xf32", "2x3x4x3xf32"),
    (f"max_pool2d {WINDOW}, nan_mode = #tosa.nan_mode<IGNORE>", "2x5x4x3xf32", "2x3x4x3xf32"),
    ("resize mode = #tosa.resize_mode<BILINEAR>", "1x3x4x2xf32 [4,2,3,2] [-1,0] [1,1]", "1x6x6x2xf32"),
    ("resize mode = #tosa.resize_mode<BILINEAR>", "1x3x4x2xi8 [4,2,3,2] [1,0] [3,1]", "1x6x6x2xi32"),
    ("resize mode = #tosa.resize_mode<NEAREST_NEIGHBOR>", "1x3x4x2xf32 [2,1,3,2] [0,0] [0,1]", "1x5x6x2xf32"),
    (f"rescale {RESCALE}, output_unsigned = false, rounding_mode = #tosa.rounding_mode<DOUBLE_ROUND>",
     "30x2xi32 [1073741824,1431655765]:2xi32 [32,29]:2xi8 0:1xi32 -5:1xi8", "30x2xi8"),
    (f"rescale {RESCALE}, output_unsigned = true, rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>",
     "30x2xi8 [1073741824,1431655765]:2xi32 [31,29]:2xi8 3:1xi8 -100:1xi8", "30x2xi8"),
    ("table", "40xi8 256xi8", "40xi8"),
    ("table", "40xi16 513xi16", "40xi32"),
    ("mul", "4x9xi32 1x9xi32 3:1xi8", "4x9xi32"),
    ("mul", "4x9xi8 4x1xi8 0:1xi8", "4x9xi32"),
    ("negate", "40xi8 -60:1xi8 -5:1xi8", "40xi8"),
    ("arithmetic_right_shift round = true", "9x3xi32 [[0,1,4]]:1x3xi32", "9x3xi32"),
    ("logical_right_shift", "9x3xi32 [[0,1,4]]:1x3xi32", "9x3xi32"),
    ("intdiv", "9x2xi32 [[7,-7]]:1x2xi32", "9x2xi32"),
    ("clz", "9xi32", "9xi32"),
    ("maximum nan_mode = #tosa.nan_mode<IGNORE>", "8x9xf32 1x9xf32", "8x9xf32"),
    ("minimum", "8x9xf32 1x9xf32", "8x9xf32"),
    ("clamp min_val = -1. : f32, max_val = 0. : f32, nan_mode = #tosa.nan_mode<IGNORE>", "40xf32", "40xf32"),
    ("clamp min_val = 0 : i8, max_val = 50 : i8", "40xi8", "40xi8"),
    ("reduce_min axis = 1 : i32, nan_mode = #tosa.nan_mode<IGNORE>", "9x5xf32", "9x1xf32"),
    ("reduce_max axis = 0 : i32", "5x9xf32", "1x9xf32"),
    ("reduce_product axis = 1 : i32", "9x3xf32", "9x1xf32"),
    ("argmax axis = 1 : i32", "9x5xf32", "9xi32"),
    ("argmax axis = 1 : i32, nan_mode = #tosa.nan_mode<IGNORE>", "9x5xf32", "9xi32"),
    ("cast", "[0.5,1.5,-2.5,-0.7,127.6,-500.]:6xf32", "6xi8"),
    ("cast", "40xf32", "40xi1"),
    ("cast", "40xi1", "40xf32"),
    ("pad", "2x3xf32 [1,0,2,1] 7.:1xf32", "3x6xf32"),
    ("tile", "2x1x3xf32 [2,3,1]", "4x3x3xf32"),
    ("reshape", "2x6xf32 [4,-1]", "4x3xf32"),
    ("gather", "2x4x3xf32 [[3,3],[0,2]]:2x2xi32", "2x2x3xf32"),
    ("scatter", "2x4x3xf32 [[3,1],[0,2]]:2x2xi32 2x2x3xf32", "2x4x3xf32"),
    ("rfft2d", "3x2x4xf32", "3x2x3xf32 3x2x3xf32"),
    ("fft2d inverse = true", "3x2x4xf32 3x2x4xf32", "3x2x4xf32 3x2x4xf32"),
]  # fmt: skip


def function(op, operands, results, symbol="main"):
    name, _, attributes = op.partition(" ")
    arguments, lines, types = [], [], []
    for n, operand in enumerate(operands.split()):
        value, _, type_ = operand.rpartition(":")
        if type_.startswith("["):
            rank = type_.count(",") + 1
            types.append(f"!tosa.shape<{rank}>")
            values = f"dense<{type_}> : tensor<{rank}xindex>"
            lines.append(f'%x{n} = "tosa.const_shape"() <{{values = {values}}}> : () -> {types[-1]}')
            continue
        types.append(f"tensor<{type_}>")
        if value:
            lines.append(
                f'%x{n} = "tosa.const"() <{{values = dense<{value}> : {types[-1]}}}> : () -> {types[-1]}'
            )
        else:
            arguments.append(f"%x{n}: {types[-1]}")
    join, outputs = ", ".join, [f"tensor<{type_}>" for type_ in results.split()]
    return f"""func.func @{symbol}({join(arguments)}) -> ({join(outputs)}) {{
      {" ".join(lines)}
      %y:{len(outputs)} = "tosa.{name}"({join(f"%x{n}" for n in range(len(types)))}) {{{attributes}}}
        : ({join(types)}) -> ({join(outputs)})
      return {join(f"%y#{n}" for n in range(len(outputs)))} : {join(outputs)}
    }}"""


@pytest.fixture(scope="module")
def modules():
    text = "\n".join(function(*case, f"case{n}") for n, case in enumerate(CASES))
    return parse(text), parse(mlir_opt(text, FROM_TOSA))


def sample(rng, type_, with_nan):
    dtype, shape = dtype_of(type_), shape_of(type_)
    if dtype.kind == "f":
        array = rng.normal(size=shape).astype(dtype)
        array.flat[1] = np.nan if with_nan else 0
        return array
    bound = 32768 if dtype == np.int16 else 128
    return rng.integers(0 if dtype.kind == "b" else -bound, 2 if dtype.kind == "b" else bound, shape).astype(
        dtype
    )


@pytest.mark.parametrize("n", range(len(CASES)), ids=[re.match(r"\w+", op)[0] for op, *_ in CASES])
def test_agrees_with_the_lowering_to_linalg(modules, n):
    rng = np.random.default_rng(n)
    # Which parts a NaN reaches in a Fourier transform depends on the algorithm.
    with_nan = "fft" not in CASES[n][0]
    arrays = [sample(rng, type_, with_nan) for type_ in signature(find_entry(modules[0], f"case{n}")).inputs]
    for ours, lowered in zip(
        *(nanpass.run(module, *arrays, entry=f"case{n}") for module in modules), strict=True
    ):
        np.testing.assert_allclose(ours, lowered, 1e-5, 1e-5, strict=True)


def test_transposed_convolution_spreads_each_pixel():
    op = "transpose_conv2d stride = array<i64: 2, 1>, out_pad = array<i64: 1, 0, 0, -1>, acc_type = f32"
    module = parse(function(op, "1x2x3x2xf32 3x3x2x2xf32 1.:1xf32 0.:1xf32 0.:1xf32", "1x6x3x3xf32"))
    rng = np.random.default_rng(0)
    image, weight = (rng.integers(-5, 5, shape).astype(np.float32) for shape in [(1, 2, 3, 2), (3, 3, 2, 2)])
    expected = np.ones((1, 6, 4, 3), np.float32)
    for y, x, dy, dx in np.ndindex(2, 3, 3, 2):
        expected[0, 2 * y + 1 + dy, x + dx] += weight[:, dy, dx] @ image[0, y, x]
    np.testing.assert_array_equal(nanpass.run(module, image, weight)[0], expected[:, :, :3])


def test_control_flow():
    module = parse("""
    func.func @main(%x: tensor<f32>, %limit: tensor<f32>) -> tensor<f32> {
      %y = "tosa.while_loop"(%x) ({
      ^bb0(%a: tensor<f32>):
        %more = tosa.greater %limit, %a : (tensor<f32>, tensor<f32>) -> tensor<i1>
        tosa.yield %more : tensor<i1>
      }, {
      ^bb0(%a: tensor<f32>):
        %first = tosa.equal %a, %x : (tensor<f32>, tensor<f32>) -> tensor<i1>
        %next = "tosa.cond_if"(%first, %a) ({
        ^bb0(%b: tensor<f32>):
          %whole = tosa.ceil %b : (tensor<f32>) -> tensor<f32>
          tosa.yield %whole : tensor<f32>
        }, {
        ^bb0(%b: tensor<f32>):
          %twice = tosa.add %b, %b : (tensor<f32>, tensor<f32>) -> tensor<f32>
          tosa.yield %twice : tensor<f32>
        }) : (tensor<i1>, tensor<f32>) -> tensor<f32>
        tosa.yield %next : tensor<f32>
      }) : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32>
    }""")
    assert nanpass.run(module, np.float32(2.5), np.float32(20)) == (24,)


def test_a_gather_out_of_bounds_is_reported():
    module = parse(function("gather", "1x4x3xf32 1x1xi32", "1x1x3xf32"))
    with pytest.raises(ProgramError, match="tosa.gather.*index -1 is out of bounds"):
        nanpass.run(module, np.zeros((1, 4, 3), np.float32), np.array([[-1]], np.int32))
