"""`nanpass-diff DUMP`, on what mlir-opt and IREE really write."""

import json
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from support import need_module, need_tool

PROGRAM = """
func.func private @g(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %y = arith.mulf %x, %w : tensor<4xf32>
  %z = math.sin %y : tensor<4xf32>
  return %z : tensor<4xf32>
}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = func.call @g(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %z = math.tanh %y : tensor<4xf32>
  return %z : tensor<4xf32>
}"""
BUFFERIZE = (
    "one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map}"
)
OUT_PARAMS = "buffer-results-to-out-params{modify-public-functions}"
TO_LINALG, TO_LOOPS = "func.func(cse,convert-elementwise-to-linalg)", "func.func(convert-linalg-to-loops)"
PIPELINE = f"{TO_LINALG},{BUFFERIZE},{OUT_PARAMS},{TO_LOOPS}"
AFTER, BEFORE = "--mlir-print-ir-after-all", "--mlir-print-ir-before-all"


@cache
def dump(pipeline, *flags, text=PROGRAM):
    """Both streams, as `> log 2>&1` captures them."""
    command = [need_tool("mlir-opt"), f"--pass-pipeline=builtin.module({pipeline})", *flags]
    return subprocess.run(
        command, input=text, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def parts(text):
    return re.split(r"(?m)^(?=// -----// IR Dump)", text)


def planted(text, mark):
    """A sine is a cosine in each section that holds the mark."""
    return "".join(part.replace("math.sin", "math.cos") if mark in part else part for part in parts(text))


@pytest.fixture
def compare(nanpass_diff):
    def run(text, *before, inputs=("--random-inputs", 0)):
        Path("passes.log").write_bytes(text if isinstance(text, bytes) else text.encode())
        return nanpass_diff(*before, "passes.log", *inputs)

    return run


@pytest.mark.parametrize(
    "flags",
    [
        (AFTER,),
        (BEFORE, AFTER, "--mlir-print-debuginfo"),
        (AFTER, "--mlir-print-ir-after-change", "--mlir-print-op-generic", "--mlir-timing"),
        (AFTER, "--mlir-print-ir-module-scope", "--mlir-disable-threading"),
    ],
)
def test_the_pass_is_named_in_each_style_of_dump(flags, compare):
    text = dump(PIPELINE, *flags)
    if BEFORE in flags:  # it has the most kinds of section
        assert compare(text)[0] == 0
    in_loop = re.sub(r"math\.sin(?=[^\n]*\n[^\n]*memref\.store)", "math.cos", text)
    status, said = compare(in_loop)
    assert status == 1
    assert said.startswith("error: the results first differ after convert-linalg-to-loops on @g (line")
    line = int(re.search(r"= op: scf.for at passes.log:(\d+)", said)[1])
    assert "scf.for" in in_loop.split("\n")[line - 1]


def test_a_dump_of_inputs_blames_the_pass_before(compare):
    text = dump(f"{PIPELINE},symbol-dce", BEFORE)
    status, said = compare(text)
    assert status == 2
    assert "does not show what symbol-dce made" in said
    assert "first differ after one-shot-bufferize (line" in compare(planted(text, "memref"))[1]


def test_a_fault_that_a_later_pass_hides_is_found(compare):
    text = planted(dump("cse,canonicalize,symbol-dce,cse,symbol-dce,cse", AFTER), "Canonicalizer")
    assert "first differ after canonicalize" in compare(text)[1]


def test_the_first_pass_is_checked_against_the_input(compare):
    text = dump("func.func(cse,canonicalize)", AFTER, "-o", "/dev/null").replace("math.sin", "math.cos")
    status, said = compare(text)
    assert status == 0
    assert "does not show what cse was given" in said
    Path("input.mlir").write_text(PROGRAM)
    assert "first differ after cse on @g" in compare(text, "input.mlir")[1]


def test_other_output_and_windows_encodings_change_nothing(compare):
    text = planted(dump(PIPELINE, AFTER), "memref")
    warning = "a.mlir:3:8: warning: odd\n  %y = math.exp %x : f32\n       ^\nfunc.func @main() {\n}\n"
    noisy = "$ mlir-opt a.mlir\n" + warning.join(parts(text)).replace(
        "\n    return", "\n[debug] {\n    return"
    )
    for saved in (noisy, noisy.replace("\n", "\r\n").encode("utf-16")):
        assert "first differ after one-shot-bufferize" in compare(saved)[1]


def test_a_result_may_be_left_in_the_argument_that_it_came_from(compare):
    text = """func.func private @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = linalg.map { math.sin } ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>)
      return %y : tensor<4xf32>
    }"""
    log = dump(f"cse,{BUFFERIZE},drop-equivalent-buffer-results", AFTER, text=text)
    assert "memref<4xf32>) {" in parts(log)[-1]
    assert compare(log)[0] == 0
    assert "after drop-equivalent-buffer-results" in compare(planted(log, "drop-equivalent"))[1]


def test_a_finding_that_appears_is_shown(compare):
    text = """func.func @main(%a: f32) -> f32 {
      %n = complex.create %a, %a : complex<f32>
      %q = complex.div %n, %n : complex<f32>
      %r = complex.re %q : complex<f32>
      return %r : f32
    }"""
    log = dump("cse,convert-complex-to-standard{complex-range=basic},cse", AFTER, text=text)
    status, said = compare(log, inputs=("--inputs", "f32=1e25"))
    assert status == 1
    assert re.match(
        r"error: .* after convert-complex-to-standard.*\n.*\n\nerror: 1e25 × 1e25 overflows", said
    )
    status, said = compare("".join(parts(log)[2:]), inputs=("--inputs", "f32=1e25"))
    assert status == 2
    assert "an error is already there after convert-complex-to-standard" in said


def spoiled(text, mark):
    unknown = '"my.op"() : () -> ()\n    return'
    return "".join(part.replace("return", unknown) if mark in part else part for part in parts(text))


@pytest.mark.parametrize(
    ("mark", "status", "says"),
    [
        ("(cse)", 2, "from canonicalize (line"),
        ("(canonicalize)", 0, "the stage after canonicalize (line"),
        ("(symbol-dce)", 2, "agree up to sccp (line"),
    ],
)
def test_a_stage_that_cannot_be_run_is_said(mark, status, says, compare):
    text = spoiled(dump("cse,canonicalize,sccp,symbol-dce", AFTER), mark)
    actual, said = compare(text)
    assert actual == status
    assert says in said
    assert "could not be run: my.op at passes.log:" in said


def test_a_stage_that_cannot_be_run_stays_a_suspect(compare):
    text = spoiled(planted(dump("cse,canonicalize,sccp", AFTER), "(sccp)"), "(canonicalize)")
    status, _ = compare(text, inputs=("--random-inputs", 0, "--json", "out.json"))
    document = json.loads(Path("out.json").read_text())
    assert (status, document["verdict"], document["stage"]["name"]) == (1, "differ", "sccp")
    assert "one of 2 passes, from canonicalize" in document["message"]
    assert [stage["name"] for stage in document["not_run"][0]["stages"]] == ["canonicalize"]


@pytest.mark.parametrize(
    ("cut", "says"),
    [
        (lambda text: "".join(parts(text)[:2]), "the dump has no other stage"),
        (lambda text: text[: text.rindex("math.tanh")], "no later stage could be run"),
        (lambda text: text.replace("SCCP (sccp)", "SCCP Failed (sccp)"), "the pass failed"),
    ],
)
def test_a_dump_that_ends_badly_is_never_ok(cut, says, compare):
    status, said = compare(cut(dump("cse,canonicalize,sccp", AFTER, "-o", "/dev/null")))
    assert status == 2
    assert says in said


def test_a_dump_of_iree(compare):
    need_module("iree.compiler")
    flags = [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=vmvx",
        "--compile-to=dispatch-creation",
    ]
    command = [Path(sys.executable).with_name("iree-compile"), "-", *flags, AFTER, "-o", "/dev/null"]
    text = subprocess.run(command, input=PROGRAM, capture_output=True, text=True, check=True).stderr
    status, said = compare(planted(text, "flow.dispatch.region"))
    assert status == 1
    assert "first differ after iree-dispatch-creation-form-dispatch-regions on @main" in said
    assert "math.cos" in said
