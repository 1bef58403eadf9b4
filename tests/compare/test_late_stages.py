"""Stages that only `mlir-runner` can run, or can run quickly."""

import re
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from llvm_tools import BUFFERIZE, TO_LLVM, mlir_opt
from support import need_tool

import nanpass
from nanpass.backends import runner
from nanpass.compare import executions

need_tool("mlir-runner")

MATMUL = """
func.func @main(%a: tensor<24x32xf32>, %b: tensor<32x16xf32>) -> tensor<24x16xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<24x16xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<24x16xf32>) -> tensor<24x16xf32>
  %c = linalg.matmul ins(%a, %b : tensor<24x32xf32>, tensor<32x16xf32>) outs(%start : tensor<24x16xf32>)
      -> tensor<24x16xf32>
  return %c : tensor<24x16xf32>
}"""
OUT_PARAMS = "--buffer-results-to-out-params=modify-public-functions"
LOOPS, TO_CF = "--convert-linalg-to-loops", "--convert-scf-to-cf"
PASSES = (BUFFERIZE[1], OUT_PARAMS, LOOPS, TO_CF, "--convert-arith-to-llvm", "--convert-to-llvm")
RANDOM = np.random.default_rng(0)
MATRICES = [RANDOM.standard_normal(shape, np.float32) for shape in ((24, 32), (32, 16))]


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(executions, "_FIRST_BUDGET", 3000)
    monkeypatch.setattr(executions, "_LATER_BUDGET", 3000)


@cache
def dump():
    command = [need_tool("mlir-opt"), *PASSES, "--reconcile-unrealized-casts", "--mlir-print-ir-after-all"]
    return subprocess.run(command, input=MATMUL, capture_output=True, text=True, check=True).stderr


def bisected(tmp_path, text):
    Path(tmp_path, "passes.log").write_text(text)
    return nanpass.diff(nanpass.parse(MATMUL), tmp_path / "passes.log", inputs=MATRICES)


def against_llvm(text, *arrays, change=lambda text: text, flags=(), **options):
    lowered = change(mlir_opt(text, *BUFFERIZE, *flags, *TO_LLVM))
    return nanpass.diff(nanpass.parse(text), nanpass.parse(lowered), inputs=arrays, **options)


def test_a_correct_pipeline_is_followed_to_its_end(tmp_path):
    comparison = bisected(tmp_path, dump())
    assert (comparison.verdict, comparison.not_run) == ("agree", ())


def test_the_pass_is_named_among_those_that_lower_to_llvm(tmp_path):
    comparison = bisected(tmp_path, dump().replace("llvm.fmul", "llvm.fdiv"))
    assert (comparison.verdict, comparison.stage.name) == ("differ", "convert-arith-to-llvm")


def test_the_op_is_named_in_cf_form(tmp_path):
    before, header, after = dump().partition("(convert-scf-to-cf)")
    wrong = after.replace("arith.addf", "arith.subf").replace("llvm.fadd", "llvm.fsub")
    comparison = bisected(tmp_path, before + header + wrong)
    assert comparison.stage.name == "convert-scf-to-cf"
    assert (comparison.difference.op.name, comparison.difference.reference_op.name) == (
        "arith.subf",
        "arith.addf",
    )


def test_a_harmless_change_in_cf_form_is_not_blamed():
    program = """func.func @main(%x: f32) -> f32 {
      %unused = {} %x : f32
      cf.br ^next
    ^next:
      %y = {} %x : f32
      return %y : f32
    }"""
    texts = (
        program.replace("{}", first, 1).replace("{}", then)
        for first, then in [["math.sin"] * 2, ["math.cos"] * 2]
    )
    comparison = nanpass.diff(*map(nanpass.parse, texts), inputs=[1.0])
    assert comparison.verdict == "differ" and comparison.difference.op.locations[0].startswith("<string>:5:")


def test_without_the_tools_a_late_stage_is_not_called_good(monkeypatch):
    monkeypatch.setattr(runner, "_tools", lambda: None)
    with pytest.raises(nanpass.UnsupportedError, match="without mlir-runner"):
        against_llvm("func.func @main(%x: f32) -> f32 { return %x : f32 }", np.float32(1))


@pytest.mark.parametrize(
    ("type_", "array"),
    [
        ("i1", np.True_),
        ("index", np.int64(-3)),
        ("complex<f32>", np.complex64(1 - 2j)),
        ("vector<2x3xf16>", np.arange(6, dtype=np.float16).reshape(2, 3)),
        ("tensor<?x3xi8>", np.arange(-6, 6, dtype=np.int8).reshape(4, 3)),
        ("tensor<f64>", np.float64(1e300)),
        ("memref<3xi1>", np.array([True, False, True])),
    ],
)
def test_each_kind_of_argument_and_result_is_passed(type_, array):
    text = f"func.func @main(%n: i8, %x: {type_}) -> ({type_}, i8) {{ return %x, %n : {type_}, i8 }}"
    assert against_llvm(text, np.int8(7), array, rtol=0).verdict == "agree"


def test_weights_in_a_resource():
    program = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %w = arith.constant dense_resource<w> : tensor<2xf32>
      %y = arith.mulf %x, %w : tensor<2xf32>
      return %y : tensor<2xf32>
    }
    {-# dialect_resources: { builtin: { w: "0x040000000000004000004040" } } #-}"""
    assert against_llvm(program, np.float32([1, 2])).verdict == "agree"


def test_bare_pointers():
    flags = [LOOPS, "--convert-func-to-llvm=use-bare-ptr-memref-call-conv"]
    program = """func.func @main(%x: memref<24x32xf32>, %y: memref<24x32xf32>) {
      linalg.add ins(%x, %y : memref<24x32xf32>, memref<24x32xf32>) outs(%y : memref<24x32xf32>)
      return
    }"""
    assert against_llvm(program, MATRICES[0], MATRICES[0] ** 2, flags=flags).verdict == "agree"


def test_a_crash_is_the_stages_fault():
    def null(text):
        return re.sub(r"llvm\.call @malloc.*", "llvm.mlir.zero : !llvm.ptr", text)

    comparison = against_llvm(MATMUL, *MATRICES, change=null)
    assert comparison.verdict == "differ" and "crashes (Segmentation fault" in comparison.failure


def test_an_endless_loop_is_cut_off():
    def endless(text):
        return re.sub(r"llvm\.icmp .*", "llvm.mlir.constant(true) : i1", text)

    program = """func.func @main(%n: index) -> index {
      %one = arith.constant 1 : index
      %last = scf.for %i = %one to %n step %one iter_args(%before = %n) -> index { scf.yield %i : index }
      return %last : index
    }"""
    with pytest.raises(nanpass.LimitError, match="runs for over 1 s"):
        against_llvm(program, 3, change=endless, limits=nanpass.Limits(max_loop_steps=1000))


def test_a_function_of_the_system_is_not_called():
    program = "func.func @main(%x: f32) -> f32 {\n %y = math.cbrt %x : f32\n return %y : f32 }"
    assert against_llvm(program, np.float32(8)).verdict == "agree"
    with pytest.raises(nanpass.UnsupportedError, match="@getpid has no body"):
        against_llvm(program, np.float32(8), change=lambda text: text.replace("cbrtf", "getpid"))


# Each begins with a loop that uses up the interpreter's budget.
LATE = """func.func @main(%m: memref<4096xf32>) -> f32 {{
  affine.for %i = 0 to 4096 {{
    %x = affine.load %m[%i] : memref<4096xf32>
    affine.store %x, %m[%i] : memref<4096xf32>
  }}
  %cell = memref.alloc() : memref<64xf32>
  {loop} {{
    %x = affine.load %m[%i - {back}] : memref<4096xf32>
    %y = math.cos %x : f32
    affine.store %y, %m[%i] : memref<4096xf32>
    affine.store %y, %cell[%i] : memref<64xf32>
  }}
  {early}
  %last = affine.load %cell[40] : memref<64xf32>
  return %last : f32
}}"""
IN_TURN, IN_PARALLEL = "affine.for %i = 4 to 64 step 3", "affine.parallel (%i) = (4) to (64) step (3)"


@pytest.mark.parametrize(
    ("back", "change", "verdict"),
    [
        (0, {"loop": IN_PARALLEL}, "agree"),
        (3, {"loop": IN_PARALLEL}, "differ"),
        (0, {"early": "memref.dealloc %cell : memref<64xf32>"}, "differ"),
    ],
)
def test_a_memory_fault_shows_in_compiled_code_too(back, change, verdict):
    parts = {"loop": IN_TURN, "back": back, "early": ""}
    texts = (LATE.format(**it) for it in (parts, parts | change))
    comparison = nanpass.diff(*map(nanpass.parse, texts), inputs=[RANDOM.standard_normal(4096, np.float32)])
    assert comparison.verdict == verdict and "ran under mlir-runner" in str(comparison)


def test_what_the_finishing_passes_get_wrong_is_not_the_stages_fault(monkeypatch):
    lower = runner._lowered
    monkeypatch.setattr(runner, "_lowered", lambda *given: lower(*given).replace("llvm.fadd", "llvm.fsub"))
    small = MATMUL.replace("24", "8")
    loops = nanpass.parse(mlir_opt(small, *BUFFERIZE, LOOPS))
    assert nanpass.diff(nanpass.parse(small), loops, inputs=[MATRICES[0][:8], MATRICES[1]]).verdict == "agree"
