"""A NaN in a lane that a mask or a bound drops is no fault; the same NaN in a lane that is used is one."""

from functools import cache

import llvm_tools
import numpy as np
import pytest
from pass_tools import apply_passes
from schedules import without_masks, without_packs

import nanpass
from nanpass.reader import to_text

V, T, M = "vector<4xf32>", "tensor<?xf32>", "vector<4xi1>"
ROWS = "vector<2x4xf32>"
CONTRACT = """{indexing_maps = [affine_map<(i, k) -> (k, i)>, affine_map<(i, k) -> (k)>,
    affine_map<(i, k) -> (i)>],
    iterator_types = ["parallel", "reduction"]}"""

# Each takes %q, whose lane 3 is 0/0 from the padding, and gives the tensor %y.
USES = {
    "bound": f"%y = vector.transfer_write %q, %x[%c0] : {V}, {T}",
    "mask operand": f"""%m = vector.create_mask %n : {M}
        %y = vector.transfer_write %q, %x[%c0], %m {{in_bounds = [true]}} : {V}, {T}""",
    "vector.mask": f"""%m = vector.create_mask %n : {M}
        %y = vector.mask %m {{ vector.transfer_write %q, %x[%c0] {{in_bounds = [true]}} : {V}, {T} }}
            : {M} -> {T}""",
    "later ops": f"""%h = arith.truncf %q : {V} to vector<4xf16>
        %i = arith.fptosi %h : vector<4xf16> to vector<4xi32>
        %f = arith.sitofp %i : vector<4xi32> to {V}
        %y = vector.transfer_write %f, %x[%c0] : {V}, {T}""",
    "moves": f"""%b = vector.broadcast %q : {V} to {ROWS}
        %t = vector.transpose %b, [1, 0] : {ROWS} to vector<4x2xf32>
        %e = tensor.empty(%n) : tensor<2x?xf32>
        %w = vector.transfer_write %t, %e[%c0, %c0] {{permutation_map = affine_map<(i, j) -> (j, i)>}}
            : vector<4x2xf32>, tensor<2x?xf32>
        %y = tensor.collapse_shape %w [[0, 1]] : tensor<2x?xf32> into {T}""",
    "transposed mask": f"""%b = vector.broadcast %q : {V} to {ROWS}
        %e = tensor.empty(%n) : tensor<?x2xf32>
        %m = vector.create_mask %n, %n : vector<4x2xi1>
        %w = vector.transfer_write %b, %e[%c0, %c0], %m
            {{in_bounds = [true, true], permutation_map = affine_map<(i, j) -> (j, i)>}}
                : {ROWS}, tensor<?x2xf32>
        %y = tensor.collapse_shape %w [[0, 1]] : tensor<?x2xf32> into {T}""",
    "slice": f"""%s = vector.extract_strided_slice %q {{offsets = [0], sizes = [3], strides = [1]}}
            : {V} to vector<3xf32>
        %y = vector.transfer_write %s, %x[%c0] {{in_bounds = [true]}} : vector<3xf32>, {T}""",
    "masked store": f"""%m = vector.create_mask %n : {M}
        %buffer = memref.alloc(%n) : memref<?xf32>
        vector.maskedstore %buffer[%c0], %m, %q : memref<?xf32>, {M}, {V}
        %y = bufferization.to_tensor %buffer restrict : memref<?xf32> to {T}""",
    "reduction": f"""%m = vector.create_mask %n : {M}
        %r = vector.mask %m {{ vector.reduction <add>, %q : {V} into f32 }} : {M} -> f32
        %y = tensor.insert %r into %x[%c0] : {T}""",
    "select": f"""%m = vector.create_mask %n : {M}
        %s = arith.select %m, %q, %v : {M}, {V}
        %r = vector.reduction <add>, %s : {V} into f32
        %y = tensor.insert %r into %x[%c0] : {T}""",
    "contraction": f"""%m = vector.create_mask %n, %n : vector<2x4xi1>
        %ones = arith.constant dense<1.0> : vector<4x2xf32>
        %zeros = arith.constant dense<0.0> : vector<2xf32>
        %r = vector.mask %m {{ vector.contract {CONTRACT} %ones, %q, %zeros
            : vector<4x2xf32>, {V} into vector<2xf32> }}
            : vector<2x4xi1> -> vector<2xf32>
        %y = vector.transfer_write %r, %x[%c0] {{in_bounds = [true]}} : vector<2xf32>, {T}""",
    "loop": f"""%c1 = arith.constant 1 : index
        %sum = scf.for %i = %c0 to %n step %c1 iter_args(%so_far = %v) -> {V} {{
          %next = arith.addf %so_far, %q : {V}
          scf.yield %next : {V}
        }}
        %y = vector.transfer_write %sum, %x[%c0] : {V}, {T}""",
}
# Here the padding lane is used.
LEAKS = {
    "stored": f"""%e = tensor.empty() : tensor<4xf32>
        %w = vector.transfer_write %q, %e[%c0] : {V}, tensor<4xf32>
        %y = tensor.cast %w : tensor<4xf32> to {T}""",
    "reduced": f"""%r = vector.reduction <maxnumf>, %q : {V} into f32
        %y = tensor.insert %r into %x[%c0] : {T}""",
    "by a second use": f"""%y = vector.transfer_write %q, %x[%c0] : {V}, {T}
        %last = vector.extract %q[3] : f32 from {V}
        %i = arith.fptosi %last : f32 to i32""",
    "chosen by its value": f"""%ok = arith.cmpf ord, %q, %q : {V}
        %s = arith.select %ok, %q, %v : {M}, {V}
        %r = vector.reduction <add>, %s : {V} into f32
        %y = tensor.insert %r into %x[%c0] : {T}""",
}


@cache
def program(use, compute=f"%q = arith.divf %v, %v : {V}"):
    return nanpass.parse(f"""
    func.func @main(%x: {T}) -> {T} {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %n = tensor.dim %x, %c0 : {T}
      %v = vector.transfer_read %x[%c0], %zero : {T}, {V}
      {compute}
      {use}
      return %y : {T}
    }}""")


def failure(module, *values):
    try:
        nanpass.run(module, np.float32(values))
    except nanpass.NanCheckError as error:
        return error.label.partition(" at ")[0]
    return None


@pytest.mark.parametrize("report", ["new", "all"])
@pytest.mark.parametrize("use", USES)
def test_only_the_lanes_that_are_used_count(use, report):
    text, insert = program(USES[use]), f"nanpass-guard-casts,nanpass-insert-checks{{report={report}}}"
    module = apply_passes(text, insert)
    assert failure(module, 1, 2, 4) is None
    assert failure(module, 1, 2, 0) == "arith.divf"
    assert to_text(apply_passes(module, insert)) == to_text(module)
    assert to_text(apply_passes(module, "nanpass-strip-checks")) == to_text(
        apply_passes(text, "nanpass-guard-casts")
    )


@pytest.mark.parametrize("use", ["bound", "transposed mask", "masked store", "reduction", "loop"])
def test_under_mlir_runner(use):
    module = apply_passes(program(USES[use]), "nanpass-guard-casts,nanpass-insert-checks,nanpass-lower")
    text = without_masks(to_text(module))
    assert np.isfinite(llvm_tools.run(text, [1, 2, 4])[0]).all()
    with pytest.raises(llvm_tools.Aborted, match="NaN at .* `arith.divf"):
        llvm_tools.run(text, [1, 2, 0])


@pytest.mark.parametrize("use", LEAKS)
def test_a_padding_lane_that_is_used_is_checked(use):
    assert failure(apply_passes(program(LEAKS[use]), "nanpass-insert-checks"), 1, 2, 4) == "arith.divf"


def test_a_nan_in_the_padding_excuses_no_other():
    compute = f"""%p = arith.divf %v, %v : {V}
        %d = arith.subf %v, %p : {V}
        %q = math.sqrt %d : {V}"""
    module = apply_passes(program(USES["bound"], compute), "nanpass-insert-checks")
    assert (failure(module, 1, 2, 4), failure(module, 1, 0.5, 4)) == (None, "math.sqrt")


def test_a_padded_tensor():
    text = """
    func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %zero = arith.constant 0.0 : f32
      %p = tensor.pad %x low[0] high[1] {
      ^bb0(%i: index):
        tensor.yield %zero : f32
      } : tensor<3xf32> to tensor<4xf32>
      %e = tensor.empty() : tensor<4xf32>
      %q = linalg.div ins(%p, %p : tensor<4xf32>, tensor<4xf32>) outs(%e : tensor<4xf32>) -> tensor<4xf32>
      %d = linalg.sub ins(%p, %q : tensor<4xf32>, tensor<4xf32>) outs(%e : tensor<4xf32>) -> tensor<4xf32>
      %r = linalg.sqrt ins(%d : tensor<4xf32>) outs(%e : tensor<4xf32>) -> tensor<4xf32>
      %y = tensor.extract_slice %r[0] [3] [1] : tensor<4xf32> to tensor<3xf32>
      return %y : tensor<3xf32>
    }"""
    module = apply_passes(text, "nanpass-insert-checks")
    assert failure(module, 1, 2, 4) is None
    assert failure(module, 1, 0, 4) == "arith.divf in linalg.div"
    assert failure(module, 1, 0.5, 4) == "math.sqrt in linalg.sqrt"


def test_a_packed_tensor():
    text = """
    func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %zero = arith.constant 0.0 : f32
      %e = tensor.empty() : tensor<2x2xf32>
      %p = linalg.pack %x padding_value(%zero : f32) inner_dims_pos = [0] inner_tiles = [2] into %e
          : tensor<3xf32> -> tensor<2x2xf32>
      %q = linalg.div ins(%p, %p : tensor<2x2xf32>, tensor<2x2xf32>) outs(%e : tensor<2x2xf32>)
          -> tensor<2x2xf32>
      %out = tensor.empty() : tensor<3xf32>
      %y = linalg.unpack %q inner_dims_pos = [0] inner_tiles = [2] into %out : tensor<2x2xf32>
          -> tensor<3xf32>
      return %y : tensor<3xf32>
    }"""
    lowered = without_packs(to_text(apply_passes(text, "nanpass-insert-checks,nanpass-lower")))
    assert llvm_tools.run(lowered, [1, 2, 4])[0].tolist() == [1, 1, 1]
    with pytest.raises(llvm_tools.Aborted, match="NaN at index 2 of `arith.divf"):
        llvm_tools.run(lowered, [1, 2, 0])
