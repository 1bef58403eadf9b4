"""Dumps as folders, with elided constants or with only some passes; HLO; the torch dialect."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import need_module, need_tool

import nanpass
from nanpass import progress

RANDOM = ("--random-inputs", 0)
FIRST, SECOND = (np.random.default_rng(seed).standard_normal((3, 3)).round(3).tolist() for seed in (1, 2))
WEIGHTED = f"""
func.func private @half(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {{
  %y = math.sin %x : tensor<3x3xf32>
  return %y : tensor<3x3xf32>
}}
func.func @main(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {{
  %first = arith.constant dense<{FIRST}> : tensor<3x3xf32>
  %y = arith.mulf %x, %first : tensor<3x3xf32>
  %second = arith.constant dense<{SECOND}> : tensor<3x3xf32>
  %z = arith.addf %y, %second : tensor<3x3xf32>
  %r = func.call @half(%z) : (tensor<3x3xf32>) -> tensor<3x3xf32>
  return %r : tensor<3x3xf32>
}}"""
PIPELINE = (
    "--pass-pipeline=builtin.module(func.func(canonicalize,convert-elementwise-to-linalg),"
    "one-shot-bufferize{bufferize-function-boundaries},func.func(cse,convert-linalg-to-loops),convert-scf-to-cf,"
    "expand-strided-metadata,convert-to-llvm,reconcile-unrealized-casts)"
)
AFTER, ELIDING = "--mlir-print-ir-after-all", "--mlir-elide-elementsattrs-if-larger=4"


def dump(*flags, text=WEIGHTED):
    Path("input.mlir").write_text(text)
    command = [need_tool("mlir-opt"), "input.mlir", "-o", os.devnull, *flags]
    Path("passes.log").write_text(subprocess.run(command, capture_output=True, text=True, check=True).stderr)


def replace_in(paths, old, new):
    for path in paths:
        path.write_text(path.read_text().replace(old, new))


def test_a_tree_of_passes(nanpass_diff):
    dump(PIPELINE, AFTER, "--mlir-print-ir-tree-dir=tree")
    assert nanpass_diff("input.mlir", "tree", *RANDOM)[0] == 0
    late = [path for path in Path("tree").rglob("*.mlir") if "scf.for" in path.read_text()]
    replace_in([*late, *Path("tree").glob("*/[2-9]_*.mlir")], ".sin", ".cos")
    status, text = nanpass_diff("input.mlir", "tree", *RANDOM)
    assert status == 1 and re.match(r"error: .* after convert-linalg-to-loops on @half \(1_3_convert", text)


def test_a_folder_that_is_no_dump(nanpass_diff):
    Path("empty").mkdir()
    status, text = nanpass_diff("empty", *RANDOM)
    assert status == 2 and "--mlir-print-ir-tree-dir" in text


def test_elided_constants_come_from_the_input(nanpass_diff):
    dump(PIPELINE, AFTER, ELIDING)
    assert "__elided__" in Path("passes.log").read_text()
    status, text = nanpass_diff("input.mlir", "passes.log", *RANDOM)
    assert status == 0 and "could not" not in text
    status, text = nanpass_diff("passes.log", *RANDOM)
    assert status == 2 and "name the pipeline's input" in text
    replace_in([Path("passes.log")], "llvm.fadd", "llvm.fsub")
    assert "after convert-to-llvm" in nanpass_diff("input.mlir", "passes.log", *RANDOM)[1]


def test_a_pass_that_folds_an_elided_constant_is_not_blamed(nanpass_diff):
    negated = "%minus = arith.negf %first : tensor<3x3xf32>\n  %y = arith.mulf %x, %minus"
    dump("--canonicalize", AFTER, ELIDING, text=WEIGHTED.replace("%y = arith.mulf %x, %first", negated))
    status, text = nanpass_diff("input.mlir", "passes.log", *RANDOM)
    assert status == 2 and "may have folded" in text


DIVISION = """func.func @main(%a: f32) -> f32 {
  %z = complex.create %a, %a : complex<f32>
  %q = complex.div %z, %z : complex<f32>
  %r = complex.re %q : complex<f32>
  return %r : f32
}"""
BAD, LARGE = "--convert-complex-to-standard=complex-range=basic", ("--inputs", "f32=1e25")


def test_a_last_pass_whose_output_is_not_shown_is_not_cleared(nanpass_diff):
    dump("--cse", "--canonicalize", BAD, "--mlir-print-ir-before-all", text=DIVISION)
    status, text = nanpass_diff("input.mlir", "passes.log", *LARGE)
    assert status == 2 and "convert-complex-to-standard, the last pass" in text


def test_a_pass_that_is_not_printed_is_a_suspect(nanpass_diff):
    dump("--canonicalize", BAD, "--cse", "--mlir-print-ir-after=canonicalize,cse", text=DIVISION)
    status, text = nanpass_diff("input.mlir", "passes.log", *LARGE)
    assert status == 1 and "or a pass that is not shown, between canonicalize" in text.splitlines()[0]


def test_no_other_pass_is_a_suspect_where_the_input_is_shown(nanpass_diff):
    dump("--canonicalize", BAD, AFTER, "--mlir-print-ir-before-all", text=DIVISION)
    status, text = nanpass_diff("passes.log", *LARGE)
    assert status == 1 and "not shown" not in text


def test_the_phases_of_iree(nanpass_diff):
    tools = need_module("iree.compiler.tools")
    flags = [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=vmvx",
        "--compile-to=flow",
    ]
    Path("input.mlir").write_text(WEIGHTED)
    tools.compile_file("input.mlir", extra_args=[*flags, "--dump-compilation-phases-to=phases"])
    assert nanpass_diff("input.mlir", "phases", *RANDOM)[0] == 0
    replace_in(Path("phases").glob("*.[4-9].*"), "math.sin", "math.cos")
    assert "after the phase global-optimization" in nanpass_diff("input.mlir", "phases", *RANDOM)[1]


IN_JAX = """
import jax, jax.numpy as jnp, numpy as np
weights = np.arange(96, dtype="f").reshape(6, 16) / 96
def model(x):
    h = jnp.sin(x @ weights)
    return jax.nn.softmax(h.T * 2).reshape(8, 10), jax.lax.top_k(h, 2)[0], jnp.sort(h[0])
x = np.linspace(-1, 1, 30, dtype="f").reshape(5, 6)
jax.jit(model)(x)
np.save("x.npy", x)
open("model.mlir", "w").write(jax.jit(model).lower(x).as_text())
jax.jit(jnp.negative)(x)
"""


def test_the_passes_of_xla(nanpass_diff):
    need_module("jax")
    flags = {"XLA_FLAGS": "--xla_dump_to=xla --xla_dump_hlo_pass_re=fusion|layout-assignment|algsimp"}
    subprocess.run([sys.executable, "-c", IN_JAX], env=os.environ | flags, check=True)
    status, text = nanpass_diff("model.mlir", "xla", "--inputs", "x.npy")
    assert status == 0 and "could not" not in text
    assert "holds 2 programs" in nanpass_diff("xla", "--inputs", "x.npy")[1]
    (last,) = Path("xla").glob("*jit_model.cpu_after_optimizations.txt")
    with pytest.raises(nanpass.UnsupportedError, match="are not in the file"):
        nanpass.run(nanpass.load(last), np.load("x.npy"))
    (fused,) = Path("xla").glob("*jit_model.*.after_fusion.*")
    later = [it for it in Path("xla").glob("*jit_model.0*.txt") if it.name >= fused.name]
    replace_in([*later, last], " sine(", " cosine(")
    prefix = str(last).removesuffix(".cpu_after_optimizations.txt")
    status, text = nanpass_diff("model.mlir", prefix, "--inputs", "x.npy")
    assert status == 1 and "first differ after fusion" in text and "stablehlo.cosine" in text


def test_a_bitcast_of_hlo_goes_by_the_layouts():
    need_module("jax")
    module = nanpass.parse("""HloModule turn
    ENTRY main {
      x = f32[2,3]{0,1} parameter(0)
      ROOT y = f32[3,2]{1,0} bitcast(x)
    }""")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert nanpass.run(module, x)[0].tolist() == x.T.tolist()


def test_bad_hlo_is_a_read_error():
    need_module("jax")
    with pytest.raises(nanpass.ReadError, match="broken.txt"):
        nanpass.parse("HloModule broken\nENTRY main { x = }", "broken.txt")


def test_the_torch_dialect_is_run_with_its_own_lines():
    need_module("torch_mlir")
    module = nanpass.parse(
        """func.func @main(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
      %y = torch.aten.neg %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
      %z = torch.aten.sqrt %y : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
      return %z : !torch.vtensor<[2],f32>
    }""",
        "net.mlir",
    )
    before = nanpass.to_text(module)
    assert nanpass.run(module, np.float32([-4, -9]))[0].tolist() == [2, 3]
    assert nanpass.explain(module, np.float32([-4, 9])).findings[0].locations[0].startswith("net.mlir:3:")
    assert nanpass.to_text(module) == before


def test_an_onnx_file_is_told_its_importer():
    with pytest.raises(nanpass.ReadError, match="iree-import-onnx"):
        nanpass.load("model.onnx")


def test_a_long_search_gives_the_verdict_first(nanpass_diff, monkeypatch):
    monkeypatch.setattr(progress, "SLOW_SECONDS", 0)
    Path("right.mlir").write_text(WEIGHTED)
    Path("wrong.mlir").write_text(WEIGHTED.replace("math.sin", "math.cos"))
    assert "note: the results differ: result 0 at" in nanpass_diff("right.mlir", "wrong.mlir", *RANDOM)[1]
