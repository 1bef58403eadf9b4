import numpy as np
import pytest
from dialect_programs import lowered
from float_formats import assert_same
from support import need_module

import nanpass
from nanpass.ir.ops import op_name
from nanpass.reader import to_text

PROGRAM = """
func.func @main(%x: TYPE) -> (TYPE, TYPE, MASK) {
  %log = "stablehlo.log"(%x) : (TYPE) -> TYPE
  %seven = nanpass.constant 7.0 : f32
  %by_scalar = nanpass.replace_nan %log, %seven : (TYPE, f32) -> TYPE
  %by_tensor = nanpass.replace_nan %log, %x : TYPE
  %nan = nanpass.is_nan %log : (TYPE) -> MASK
  func.return %by_scalar, %by_tensor, %nan : TYPE, TYPE, MASK
}
"""
X = np.float32([1, -2, 0])
EXPECTED = [[0, 7, -np.inf], [0, -2, -np.inf], [False, True, False]]


def module_for(size):
    return lowered(PROGRAM.replace("TYPE", f"tensor<{size}xf32>").replace("MASK", f"tensor<{size}xi1>"))


@pytest.mark.parametrize("size", [3, "?"])
def test_nan_tests_become_stablehlo(size):
    module = module_for(size)
    assert {op_name(op).partition(".")[0] for op in module.walk()} == {"builtin", "func", "stablehlo"}
    assert_same(nanpass.run(module, X), EXPECTED)


def test_xla_agrees():
    jax, backend = need_module("jax"), need_module("jax.extend.backend").get_backend("cpu")
    executable = backend.compile_and_load(to_text(module_for(3)), backend.devices()[:1])
    assert_same(executable.execute([jax.device_put(X)]), EXPECTED)
