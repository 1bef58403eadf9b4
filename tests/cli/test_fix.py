"""`--fix` as a command: what it writes and says. tests/repair has the search."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import nanpass

HYPOT = """
func.func @main(%x: f16, %y: f16) -> f16 {
  %xx = arith.mulf %x, %x : f16 loc("jit(f)/norm/mul"("net.py":2:0))
  %sum = arith.addf %xx, %y : f16 loc("jit(f)/norm/add"("net.py":2:0))
  %root = math.sqrt %sum : f16 loc("jit(f)/norm/sqrt"("net.py":3:0))
  %half = arith.divf %root, %x : f16 loc("jit(f)/head/div"("net.py":4:0))
  return %half : f16
}"""


def test_the_repair_is_written_and_the_status_is_the_originals(nanpass_run):
    Path("net.py").write_text("def f(x, y):\n    s = x * x + y\n    r = sqrt(s)\n    return r / x\n")
    done = nanpass_run("--inputs", "300", "0", "--fix", "fixed.mlir", model=HYPOT)
    assert done.status == 1 and "300 × 300 overflows f16" in done.out
    assert done.out.partition("repair: ")[2].splitlines()[:6] == [
        "fixed.mlir computes 3 of the 4 float ops in f32",
        "  = lines to keep in f32:",
        "      net.py:2  s = x * x + y",
        "      net.py:3  r = sqrt(s)",
        "  = layers to keep in f32:",
        "      norm",
    ]
    assert Path("model.mlir").read_text() == HYPOT
    assert nanpass.run(nanpass.load("fixed.mlir"), 300.0, 0.0)[0] == 1
    assert (
        nanpass_run("model.mlir", "--inputs", "300", "0", "--fix", "f.gz", "--fail-on", "never").status == 0
    )
    assert gzip.decompress(Path("f.gz").read_bytes()) == Path("fixed.mlir").read_bytes()


def test_the_program_may_take_standard_output(nanpass_run):
    done = nanpass_run("--inputs", "300", "0", "--fix", "-", model=HYPOT)
    assert nanpass.run(nanpass.parse(done.out), 300.0, 0.0)[0] == 1 and "repair: " in done.err


@pytest.mark.parametrize(
    "words, status, said",
    [
        (["0", "0"], 1, "no repair: no wider type helps, so fixed.mlir is not written"),
        (["3", "16"], 0, "no repair is needed"),
        (["300", "0", "--allow", "net.py:2"], 0, "no repair is needed"),
    ],
)
def test_without_a_repair_an_older_file_stays(nanpass_run, words, status, said):
    Path("fixed.mlir").write_text("older")
    done = nanpass_run("--fix", "fixed.mlir", "--inputs", *words, model=HYPOT)
    assert done.status == status and said in done.out
    assert Path("fixed.mlir").read_text() == "older"


def test_a_result_that_its_type_cannot_hold(nanpass_run):
    model = "func.func @main(%x: f16) -> f16 {\n%y = arith.mulf %x, %x : f16\nreturn %y : f16\n}"
    assert "change the signature" in nanpass_run("--inputs", "300", "--fix", "fixed.mlir", model=model).out
    assert not Path("fixed.mlir").exists()


def test_an_op_that_cannot_be_widened_is_named(nanpass_run):
    model = """func.func @main(%x: f16) -> f16 {
      %m = memref.alloca() : memref<f16>
      %square = arith.mulf %x, %x : f16
      memref.store %square, %m[] : memref<f16>
      %again = memref.load %m[] : memref<f16>
      %root = math.sqrt %again : f16
      return %root : f16
    }"""
    done = nanpass_run("--inputs", "300", "--fix", "fixed.mlir", model=model)
    assert "no repair: not every op can be widened" in done.out and "not widened: memref.store" in done.out


@pytest.mark.parametrize("target", ["model.mlir", "x.npy", "link.mlir", "y.npy"])
def test_neither_the_model_nor_an_input_is_overwritten(nanpass_run, target):
    np.save("x.npy", np.float16(300)), np.save("y.npy", np.float16(0))
    Path("link.mlir").symlink_to("model.mlir")
    done = nanpass_run("--inputs", "x.npy", "@y.npy", "--fix", target, model=HYPOT)
    assert done.is_refusal("it is an input of this run")


@pytest.mark.parametrize("words", [["--first"], ["--backend", "xla"], ["--json", "fixed.mlir"]])
def test_flags_that_do_not_go_with_it(nanpass_run, words):
    assert nanpass_run("--random-inputs", 0, "--fix", "fixed.mlir", *words, model=HYPOT).is_refusal("--fix")
