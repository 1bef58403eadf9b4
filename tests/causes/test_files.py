"""Causes in MLIR files: through linalg bodies, memory, loops and calls; and what a report keeps of them."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest

import nanpass
from nanpass.causes import search

f32 = np.float32

MAP = "affine_map<(i) -> (i)>"
LINALG = f"""
func.func @main(%x: tensor<2x2xf32>, %w: tensor<2x2xf32>) -> tensor<2xf32> {{
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<2x2xf32>
  %e = linalg.map ins(%x : tensor<2x2xf32>) outs(%empty : tensor<2x2xf32>) (%a: f32, %o: f32) {{
    %exp = math.exp %a : f32 loc("net.py":1:0)
    linalg.yield %exp : f32
  }}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<2x2xf32>) -> tensor<2x2xf32>
  %y = linalg.matmul ins(%e, %w : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zeros : tensor<2x2xf32>)
    -> tensor<2x2xf32> loc("net.py":2:0)
  %row = tensor.extract_slice %y[1, 0] [1, 2] [1, 1] : tensor<2x2xf32> to tensor<2xf32> loc("net.py":3:0)
  %log = linalg.generic {{indexing_maps = [{MAP}, {MAP}], iterator_types = ["parallel"]}}
      ins(%row : tensor<2xf32>) outs(%row : tensor<2xf32>) {{
    ^bb0(%a: f32, %o: f32):
      %l = math.log %a : f32 loc("net.py":4:0)
      linalg.yield %l : f32
  }} -> tensor<2xf32>
  return %log : tensor<2xf32>
}}"""

MEMORY = """
func.func private @saturate(%x: f32) -> f32 {
  %t = math.tanh %x : f32 loc("net.py":1:0)
  return %t : f32
}
func.func @main(%x: memref<3xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %one = arith.constant 1.0 : f32
  %a = memref.alloc() : memref<3xf32>
  %b = memref.alloc() : memref<3xf32>
  scf.for %i = %c0 to %c3 step %c1 {
    %v = memref.load %x[%i] : memref<3xf32>
    %t = func.call @saturate(%v) : (f32) -> f32
    memref.store %t, %a[%i] : memref<3xf32>
  }
  memref.copy %a, %b : memref<3xf32> to memref<3xf32>
  %t = memref.load %b[%c1] : memref<3xf32>
  %rest = arith.subf %one, %t : f32 loc("net.py":2:0)
  vector.print %rest : f32
  %r = arith.divf %one, %rest : f32
  return %r : f32
}"""

BYTES = """
func.func @main(%a: i8, %b: i8) -> f32 {
  %sum = arith.addi %a, %b : i8
  %float = arith.CAST %sum : i8 to f32
  %limit = arith.constant 250.0 : f32
  %operand = arith.OPERAND : f32
  %root = math.sqrt %operand : f32
  return %root : f32
}"""

LOOP = """
func.func @main(%x: tensor<256xf32>, %n: index) -> tensor<256xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rate = arith.constant dense<0.999> : tensor<256xf32>
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> tensor<256xf32> {
    %next = arith.mulf %y, %rate : tensor<256xf32>
    scf.yield %next : tensor<256xf32>
  }
  %square = arith.mulf %y, %y : tensor<256xf32> loc("net.py":1:0)
  %log = math.log %square : tensor<256xf32>
  return %log : tensor<256xf32>
}"""


def explain(text, *arrays, **options):
    return nanpass.explain(nanpass.parse(text), *arrays, **options)


def underflow(**options):
    return explain(LINALG, f32([[1, 2], [-200, -300]]), np.ones((2, 2), f32), **options)


def test_through_linalg_bodies_and_a_matmul():
    cause = underflow().findings[0].cause
    assert (cause.kind, cause.op, cause.value, cause.locations[0]) == (
        "underflow",
        "math.exp",
        "0",
        "net.py:1:0",
    )
    assert "exp(-200)" in cause.message and "1.4e-87" in cause.message
    steps = {(link.event, link.op, link.value) for link in cause.path}
    assert {("step", "linalg.matmul", "0"), ("move", "tensor.extract_slice", "0")} <= steps
    assert cause.sites[0].name == "math.exp" and {site.name for site in cause.sites[1:]} == {
        op for _, op, _ in steps
    }


def test_a_true_zero_is_not_blamed_on_an_underflow_beside_it():
    cause = explain(LINALG, f32([[1, 2], [-200, -300]]), f32([[0, 1], [0, 1]])).findings[0].cause
    # To mend either one alone would leave the 0, so the product is named.
    assert (cause.kind, cause.op) == ("exact", "linalg.matmul") and "`w`" in cause.message


def test_through_memory_a_loop_and_a_call(capsys):
    cause = explain(MEMORY, f32([1, 20, 30])).findings[0].cause
    assert (cause.kind, cause.op, cause.iterations) == ("rounding", "math.tanh", (1,))
    assert cause.message.startswith("tanh(20) rounds to 1 in f32")
    assert capsys.readouterr().out == "0\n"  # once


@pytest.mark.parametrize(
    ("cast", "operand", "kind"),
    [("sitofp", "addf %float, %float", "wraparound"), ("uitofp", "subf %float, %limit", "exact")],
)
def test_a_sum_wraps_only_if_it_is_read_as_signed(cast, operand, kind):
    text = BYTES.replace("CAST", cast).replace("OPERAND", operand)
    assert explain(text, np.int8(100), np.int8(100)).findings[0].cause.kind == kind


def test_a_fused_multiply_add_cancels():
    text = """func.func @main(%x: f32) -> f32 {
      %square = arith.mulf %x, %x : f32
      %root = math.sqrt %square : f32
      %minus = arith.negf %root : f32
      %rest = math.fma %minus, %root, %square : f32
      %y = math.sqrt %rest : f32
      return %y : f32
    }"""
    assert explain(text, f32(4097)).findings[0].cause.op == "math.fma"  # 4097² is odd, and rounds down


def test_the_text_has_a_second_snippet(tmp_path):
    (tmp_path / "net.py").write_text("e = exp(x)\ny = e @ w\nrow = y[1]\nlog(row)\n")
    text = str(underflow(source_roots=[tmp_path]))
    assert (
        "cause: exp(-200) underflows to 0 in f32; it is 1.4e-87\n --> net.py:1:0\n  |\n1 | e = exp(x)\n"
        in text
    )
    assert text.count("= hint:") == 1 and "epsilon" not in text


def test_json_and_a_pickle_hold_the_cause_and_no_ir():
    report = underflow()
    cause = json.loads(report.to_json())["findings"][0]["cause"]
    assert cause["kind"] == "underflow" and cause["path"][-1]["value"] == "0" and "sites" not in cause
    data = pickle.dumps(report)
    assert b"xdsl" not in data and pickle.loads(data).findings[0].cause == report.findings[0].cause


def test_a_note_and_an_argument_have_no_cause():
    assert underflow(allow=["net.py:4"]).findings[0].cause is None
    assert underflow().allowing(["net.py:4"]).findings[0].cause is None
    assert explain(LINALG, np.full((2, 2), np.nan, f32), np.ones((2, 2), f32)).findings[0].cause is None


@pytest.fixture
def runs(monkeypatch):
    made, tape = [], search.TapingMachine.execute
    monkeypatch.setattr(search.TapingMachine, "execute", lambda *args: (made.append(None), tape(*args)))
    return made


def test_a_healthy_program_runs_once(runs):
    assert not explain(LINALG, np.ones((2, 2), f32), np.ones((2, 2), f32)).findings and not runs


def logs_of_underflows(count):
    steps = (f"%e{n} = math.exp %x : f32\n%l{n} = math.log %e{n} : f32" for n in range(count))
    results, types = ", ".join(f"%l{n}" for n in range(count)), ", ".join(["f32"] * count)
    text = f"func.func @main(%x: f32) -> ({types}) {{\n{chr(10).join(steps)}\nreturn {results} : {types}\n}}"
    return explain(text, f32(-200))


def test_many_findings_share_one_run(runs):
    findings = logs_of_underflows(40).findings
    assert [finding.cause.file_place.line for finding in findings] == list(range(2, 82, 2))
    assert len(runs) == 1


def test_later_findings_share_a_budget(monkeypatch):
    monkeypatch.setattr(search, "_SHARED_STEPS", 5)
    findings = logs_of_underflows(40).findings
    assert [finding.cause is not None for finding in findings] == [True] * 25 + [False] * 15
    assert findings[-1].no_cause == "there are too many findings"


def test_a_long_loop_is_not_kept(monkeypatch):
    monkeypatch.setattr("nanpass.causes.tape._MOST_KEPT", 100)
    tracemalloc.start()
    try:
        cause = explain(LOOP, np.full(256, 1e-25, f32), 1500).findings[0].cause
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert cause.locations[0] == "net.py:1:0" and peak < 1500 * 256 * 4


def test_past_the_budget_the_report_says_so(monkeypatch):
    monkeypatch.setattr("nanpass.causes.tape.MOST_ITERATIONS", 50)
    report = explain(LOOP, np.full(256, 1e-25, f32), 100)
    assert report.findings[0].cause is None and "cause: not found, since a loop has run over" in str(report)
