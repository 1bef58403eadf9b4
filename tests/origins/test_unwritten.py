"""An element of an empty tensor or a fresh allocation that is used before it is written."""

import json
from functools import reduce

import numpy as np
import pytest
from lowering_tools import arrays_of
from schedules import bufferised, fused, padded, promoted, tiled, vectorised
from support import MODELS, need_module

import nanpass
from nanpass.reader import load, parse, to_text
from nanpass.report.reproducer import reproducer

PRELUDE = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %one = arith.constant 1.0 : f32
  %no = arith.constant false
  %t = tensor.empty() : tensor<4xf32>
  %m = memref.alloc() : memref<4xf32>
"""
FILL_THREE = "scf.for %i = %c0 to %c3 step %c1 { memref.store %one, %m[%i] : memref<4xf32> }\n"
SUM = """%v = vector.transfer_read %m[%c1], %padding : memref<4xf32>, vector<4xf32>
  %r = vector.reduction <add>, %v : vector<4xf32> into f32"""
FILL = "linalg.fill ins(%one : f32) outs(%m : memref<4xf32>)\n"


def function(body, result="f32"):
    return parse(f"func.func @main() -> {result} {{{PRELUDE}{body}\nreturn %r : {result}\n}}", "m.mlir")


def summary(report):
    return [(f.severity, f.op, f.value, f.index, f.chain[-1].event) for f in report.findings]


USED = {
    "extracted": ("%r = tensor.extract %t[%c3] : tensor<4xf32>", "tensor.empty", (3,), "result"),
    "the last step is missing": (
        FILL_THREE + "%r = memref.load %m[%c3] : memref<4xf32>",
        "memref.alloc",
        (3,),
        "result",
    ),
    "multiplied by zero": (
        """%x = memref.load %m[%c1] : memref<4xf32>
        %zero = arith.constant 0.0 : f32
        %r = arith.mulf %x, %zero : f32""",
        "memref.alloc",
        (1,),
        "result",
    ),
    "copied first": (
        FILL_THREE
        + """%n = memref.alloca() : memref<4xf32>
        memref.copy %m, %n : memref<4xf32> to memref<4xf32>
        %r = memref.load %n[%c3] : memref<4xf32>""",
        "memref.alloc",
        (3,),
        "result",
    ),
    "grown": (
        FILL
        + """%n = memref.realloc %m : memref<4xf32> to memref<5xf32>
        %r = memref.load %n[%c4] : memref<5xf32>""",
        "memref.realloc",
        (4,),
        "result",
    ),
    "a condition": (
        """%n = memref.alloca() : memref<i1>
        %c = memref.load %n[] : memref<i1>
        %r = scf.if %c -> (f32) { scf.yield %one : f32 } else { scf.yield %one : f32 }""",
        "memref.alloca",
        (),
        "control",
    ),
    "an index": (
        """%n = bufferization.alloc_tensor() : tensor<2xindex>
        %i = tensor.extract %n[%c1] : tensor<2xindex>
        %ones = arith.constant dense<1.0> : tensor<4xf32>
        %r = tensor.extract %ones[%i] : tensor<4xf32>""",
        "bufferization.alloc_tensor",
        (1,),
        "index",
    ),
    "padding that is summed": (FILL + "%padding = ub.poison : f32\n" + SUM, "ub.poison", (), "result"),
}


@pytest.mark.parametrize("case", USED)
def test_a_use_is_an_error_at_the_allocation(case):
    body, op, index, end = USED[case]
    assert summary(nanpass.explain(function(body))) == [("error", op, "undefined", index, end)]


HARMLESS = {
    "written": FILL_THREE + "%r = memref.load %m[%c1] : memref<4xf32>",
    "inserted": "%u = tensor.insert %one into %t[%c1] : tensor<4xf32>\n"
    "%r = tensor.extract %u[%c1] : tensor<4xf32>",
    "not selected": "%x = memref.load %m[%c1] : memref<4xf32>\n%r = arith.select %no, %x, %one : f32",
    "and with false": """%n = memref.alloca() : memref<i1>
        %c = memref.load %n[] : memref<i1>
        %both = arith.andi %c, %no : i1
        %r = arith.uitofp %both : i1 to f32""",
    "computed and overwritten": """%x = memref.load %m[%c1] : memref<4xf32>
        %y = arith.addf %x, %one : f32
        memref.store %y, %m[%c0] : memref<4xf32>
        memref.store %one, %m[%c0] : memref<4xf32>
        %r = memref.load %m[%c0] : memref<4xf32>""",
    "the offset of a lane that is off": FILL
    + """%u = ub.poison : vector<2xindex>
        %at = vector.insert %c1, %u[0] : index into vector<2xindex>
        %on = vector.constant_mask [1] : vector<2xi1>
        %else = arith.constant dense<0.0> : vector<2xf32>
        %v = vector.gather %m[%c0][%at], %on, %else
            : memref<4xf32>, vector<2xindex>, vector<2xi1>, vector<2xf32> into vector<2xf32>
        %r = vector.reduction <add>, %v : vector<2xf32> into f32""",
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_is_never_used_is_no_finding(case):
    assert nanpass.explain(function(HARMLESS[case])).findings == ()


def test_run_gives_zeros_and_the_json_says_undefined():
    module = function("%r = arith.addf %t, %t : tensor<4xf32>", "tensor<4xf32>")
    assert nanpass.run(module)[0].tolist() == [0, 0, 0, 0]
    assert json.loads(nanpass.explain(module).to_json())["findings"][0]["value"] == "undefined"


def test_the_reproducer_is_the_allocation_alone():
    body = "%u = tensor.empty(%c3) : tensor<?xf32>\n%r = tensor.extract %u[%c1] : tensor<?xf32>"
    files = reproducer(nanpass.explain(function(body)).findings[0])
    (found,) = nanpass.explain(parse(files["reproducer.mlir"].decode())).findings
    assert (found.op, found.value, found.shape) == ("tensor.empty", "undefined", (3,))


def test_a_printed_element_is_used_and_is_printed_once(capsys):
    body = "%x = memref.load %m[%c1] : memref<4xf32>\nvector.print %x : f32\n%r = arith.constant 1.0 : f32"
    assert summary(nanpass.explain(function(body))) == [
        ("error", "memref.alloc", "undefined", (1,), "control")
    ]
    assert capsys.readouterr().out == "0\n"


SCHEDULES = {
    "tiled": [fused, tiled],
    "padded": [padded, bufferised],
    "vectorised": [fused, vectorised, bufferised],
    "promoted": [tiled, bufferised, promoted],
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_scheduled_model_is_quiet(schedule):
    need_module("torch_mlir")
    folder = MODELS / "torch_mlp"
    text = to_text(load(folder / "model.mlir"), locations=True)
    text = reduce(lambda text, step: step(text), SCHEDULES[schedule], text)
    report = nanpass.explain(parse(text), *arrays_of(folder / "inputs.npz", "arg"))
    assert not report.fails("warning"), str(report)
    np.testing.assert_allclose(report.outputs[0], arrays_of(folder / "expected.npz", "out")[0], atol=1e-4)


def test_a_recorded_run_has_the_real_contents_of_its_memory():
    torch = need_module("torch")

    def step(x):
        out = torch.empty(4)
        out[:2] = x
        return out[:2] * 2, torch.empty(3, dtype=torch.int32)[1:].copy_(x)._base

    assert need_module("nanpass.torch").explain(step, torch.ones(2)).findings == ()
