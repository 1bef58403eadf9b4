"""nanpass is imported into other people's programs, and must leave them as they were."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import FAULTS, MODELS, need_module

import nanpass

SMALL = """func.func @main() -> tensor<2xf32> {
  %0 = arith.constant dense<[1.0, 0xFF800000]> : tensor<2xf32>
  %1 = arith.subf %0, %0 : tensor<2xf32>
  return %1 : tensor<2xf32>
}"""

WEIGHTS = """func.func @main() -> tensor<1xf32> {
  %0 = arith.constant dense_resource<weights> : tensor<1xf32>
  return %0 : tensor<1xf32>
}
{-# dialect_resources: { builtin: { weights: "0x04000000BYTES" } } #-}"""

GLOBAL_STATE = """
import copy, gc, os, signal, sys, warnings
import ml_dtypes, numpy as np, scipy.linalg, scipy.special
import xdsl.parser, xdsl.printer
from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects import arith, builtin, func, linalg, math, scf, tensor

homes = [module for name, module in sys.modules.items() if name.startswith("xdsl.")]
classes = {item for home in homes for item in vars(home).values() if isinstance(item, type)}
members = [(owner, name) for owner in (*homes, *classes) for name in vars(owner) if not name.startswith("__")]

def state():
    return {
        "xdsl": [(owner, name, id(vars(owner)[name])) for owner, name in members],
        "resources": copy.deepcopy(builtin.Builtin.get_interface(OpAsmDialectInterface)._blob_storage),
        "errors": np.geterr(),
        "printing": np.get_printoptions(),
        "random": np.random.get_state()[1].tobytes(),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "recursion": sys.getrecursionlimit(),
        "collector": (gc.isenabled(), gc.get_threshold()),
        "environment": dict(os.environ),
        "interrupt": signal.getsignal(signal.SIGINT),
    }

np.seterr(all="raise")
warnings.simplefilter("error")
before = state()
import nanpass
for folder in sys.argv[1:]:
    module, arrays = nanpass.load(f"{folder}/model.mlir"), list(np.load(f"{folder}/inputs.npz").values())
    text = str(nanpass.explain(module, *arrays))
    nanpass.run(module, *arrays)
print([name for name, value in state().items() if value != before[name]])
"""


def python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_no_global_state_changes_and_strict_numpy_settings_are_no_obstacle():
    need_module("iree.compiler"), need_module("scipy")
    folders = [
        MODELS / "torch_mlp",
        FAULTS / "torch_softplus_overflow",
        FAULTS / "jax_attention_f16_overflow",
    ]
    assert python(GLOBAL_STATE, *folders) == "[]"


def test_two_models_keep_their_own_weights(tmp_path):
    modules = []
    for value in (1, 2):
        (path := tmp_path / "model.mlir").write_text(
            WEIGHTS.replace("BYTES", np.float32(value).tobytes().hex())
        )
        modules.append(nanpass.load(path))
    assert [nanpass.run(module)[0].item() for module in modules] == [1, 2]


@pytest.mark.parametrize("run", [nanpass.run, lambda *given: nanpass.explain(*given).outputs])
def test_a_run_changes_neither_its_inputs_nor_the_module(tmp_path, run):
    (path := tmp_path / "model.mlir").write_text("""
    func.func @main(%buffer: memref<f32>) -> (memref<f32>, tensor<2xf32>) {
      %weights = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
      %one = arith.constant 1.0 : f32
      memref.store %one, %buffer[] : memref<f32>
      return %buffer, %weights : memref<f32>, tensor<2xf32>
    }""")
    module, given = nanpass.load(path), np.zeros((), np.float32)
    stored, weights = run(module, given)
    if weights.flags.writeable:
        weights[:] = 0
    assert (stored, given, run(module, given)[1].tolist()) == (1, 0, [1, 2])


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import nanpass", "numpy xdsl"),
        ("from nanpass.cli.run import main; main(['--help'])", "numpy xdsl"),
        ("from nanpass.cli.run import main; assert main([path]) == 1", ""),
        ("from nanpass.cli.run import main; assert main([path, '--first', '--ranges']) == 1", ""),
        ("from nanpass.cli.opt import main; assert not main([path, '-p', 'nanpass-insert-checks'])", ""),
    ],
)
def test_nothing_heavy_is_imported_unless_it_is_needed(tmp_path, code, unwanted):
    (path := tmp_path / "model.mlir").write_text(SMALL)
    heavy = {"jax", "jaxlib", "iree", "scipy", "torch", "torch_mlir", *unwanted.split()}
    assert (
        python(f"import sys; path = sys.argv[1]\n{code}\nprint([*{heavy} & set(sys.modules)])", path) == "[]"
    )


def test_the_package_is_marked_as_typed_and_has_every_name_that_it_lists():
    assert Path(nanpass.__file__).with_name("py.typed").exists()
    assert all(getattr(nanpass, name) is not None for name in nanpass.__all__)
