"""A module that is built from xDSL's own op classes runs as a generic one does."""

from xdsl.context import Context
from xdsl.dialects import arith, builtin, cf, func, scf, tensor
from xdsl.parser import Parser

import nanpass

PROGRAM = """
func.func @main() -> (tensor<?x2xf32>, f32, i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %five = arith.constant 5 : i32
  %x = arith.constant 1.5 : f32
  %block = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %base = tensor.splat %x[%c3] : tensor<?x2xf32>
  %filled = tensor.insert_slice %block into %base[%c1, 0] [2, 2] [1, 1]
    : tensor<2x2xf32> into tensor<?x2xf32>
  %flat = tensor.collapse_shape %filled [[0, 1]] : tensor<?x2xf32> into tensor<?xf32>
  %grid = tensor.expand_shape %flat [[0, 1]] output_shape [%c3, 2] : tensor<?xf32> into tensor<?x2xf32>
  %odd = tensor.extract_slice %flat[3] [2] [2] : tensor<?xf32> to tensor<2xf32>
  %padded = tensor.pad %odd low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %x : f32
  } : tensor<2xf32> to tensor<4xf32>
  %sum = scf.for %i = %c0 to %c3 step %c1 iter_args(%total = %x) -> (f32) {
    %element = tensor.extract %padded[%i] : tensor<4xf32>
    %next = arith.addf %total, %element : f32
    scf.yield %next : f32
  }
  cf.switch %five : i32, [default: ^exit(%five : i32), 4: ^exit(%five : i32), 5: ^square]
^square:
  %square = arith.muli %five, %five : i32
  %larger = arith.cmpi sgt, %square, %five : i32
  cf.cond_br %larger, ^exit(%square : i32), ^exit(%five : i32)
^exit(%number: i32):
  return %grid, %sum, %number : tensor<?x2xf32>, f32, i32
}
"""


def test_tensor_ops_and_control_flow():
    context = Context()
    for dialect in (arith.Arith, builtin.Builtin, cf.Cf, func.Func, scf.Scf, tensor.Tensor):
        context.load_dialect(dialect)
    results = nanpass.run(Parser(context, PROGRAM).parse_module())
    assert [result.tolist() for result in results] == [[[1.5, 1.5], [1, 2], [3, 4]], 9, 25]
