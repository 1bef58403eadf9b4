"""`linalg.pack` and `unpack` against MLIR's own lowering to pads, reshapes and transposes."""

import llvm_tools
import numpy as np
import pytest
from support import need_tool

import nanpass
from nanpass.errors import ProgramError

LOWER = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %p = transform.structured.match ops{["linalg.pack"]} in %root
      : (!transform.any_op) -> !transform.op<"linalg.pack">
    transform.structured.lower_pack %p : (!transform.op<"linalg.pack">)
      -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">,
          !transform.op<"linalg.transpose">)
    transform.yield
  }
}
"""

# The plain shape, the op's attributes, the packed shape.
CASES = [
    ("4x6", "inner_dims_pos = [0, 1] inner_tiles = [2, 3]", "2x2x2x3"),
    ("5x7", "inner_dims_pos = [1, 0] inner_tiles = [4, 2]", "3x2x4x2"),
    ("3x5x4", "outer_dims_perm = [2, 0, 1] inner_dims_pos = [1] inner_tiles = [2]", "4x3x3x2"),
    ("3x5x7", "outer_dims_perm = [1, 2, 0] inner_dims_pos = [2, 0] inner_tiles = [3, 2]", "5x3x2x3x2"),
]


def there_and_back(plain, attributes, packed, *, back=True):
    plain, packed = f"tensor<{plain}xf32>", f"tensor<{packed}xf32>"
    unpack = f"linalg.unpack %p {attributes} into %plain : {packed} -> {plain}"
    return f"""
    func.func @main(%x: {plain}) -> ({packed}, {plain}) {{
      %pad = arith.constant -1.0 : f32
      %packed = tensor.empty() : {packed}
      %plain = tensor.empty() : {plain}
      %p = linalg.pack %x padding_value(%pad : f32) {attributes} into %packed : {plain} -> {packed}
      {f"%y = {unpack}" if back else ""}
      return %p, {"%y" if back else "%x"} : {packed}, {plain}
    }}"""


def counting(shape):
    sizes = [int(size) for size in shape.split("x")]
    return np.arange(np.prod(sizes), dtype=np.float32).reshape(sizes)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_pack_is_as_mlir_lowers_it_and_unpack_undoes_it(case, tmp_path):
    x, script = counting(case[0]), tmp_path / "lower.mlir"
    script.write_text(LOWER)
    flags = [f"--transform-preload-library=transform-library-paths={script}", "--transform-interpreter"]
    expected, _ = llvm_tools.run(llvm_tools.mlir_opt(there_and_back(*case, back=False), *flags), x)
    packed, plain = nanpass.run(nanpass.parse(there_and_back(*case)), x)
    np.testing.assert_array_equal(packed, expected)
    np.testing.assert_array_equal(plain, x)


DYNAMIC = """
func.func @main(%x: tensor<?xf32>, %count: index, %tile: index, %pad: f32)
    -> (tensor<?x?xf32>, tensor<?xf32>) {
  %e = tensor.empty(%count, %tile) : tensor<?x?xf32>
  %p = linalg.pack %x padding_value(%pad : f32) inner_dims_pos = [0] inner_tiles = [%tile] into %e
    : tensor<?xf32> -> tensor<?x?xf32>
  %y = linalg.unpack %p inner_dims_pos = [0] inner_tiles = [%tile] into %x : tensor<?x?xf32> -> tensor<?xf32>
  return %p, %y : tensor<?x?xf32>, tensor<?xf32>
}"""


def test_dynamic_sizes_and_tiles():
    need_tool("mlir-opt")
    packed, plain = nanpass.run(nanpass.parse(DYNAMIC), counting("5"), 2, 3, 9.0)
    assert packed.tolist() == [[0, 1, 2], [3, 4, 9]] and plain.tolist() == [0, 1, 2, 3, 4]


def test_nan_padding_counts_only_where_it_is_kept():
    need_tool("mlir-opt")
    assert nanpass.explain(nanpass.parse(DYNAMIC), counting("5"), 2, 3, np.nan).fails("error")
    unpacked = DYNAMIC.replace("return %p,", "%f = linalg.fill ins(%z : f32) outs(%e : !t) -> !t\nreturn %f,")
    unpacked = "!t = tensor<?x?xf32>" + unpacked.replace("  %e =", "%z = arith.constant 0.0 : f32\n%e =")
    assert not nanpass.explain(nanpass.parse(unpacked), counting("5"), 2, 3, np.nan).fails("warning")


def test_sizes_that_do_not_fit_are_an_error():
    need_tool("mlir-opt")
    with pytest.raises(ProgramError, match="the shape 5 cannot be packed into 1x3"):
        nanpass.run(nanpass.parse(DYNAMIC), counting("5"), 1, 3, 0.0)
    with pytest.raises(ProgramError, match="the op has no padding value"):
        nanpass.run(nanpass.parse(DYNAMIC.replace("padding_value(%pad : f32)", "")), counting("5"), 2, 3, 0.0)
