"""`report.ranges()`."""

import pickle

import numpy as np
import pytest
from support import need_module

import nanpass

PROGRAM = """
func.func @main(%x: f32) -> f32 {
  %big = arith.constant 1.0e30 : f32
  %bigger = arith.addf %big, %big : f32
  %0 = arith.mulf %x, %x {nanpass.scope = "up"} : f32
  %1 = arith.subf %0, %x {nanpass.scope = "up"} : f32
  %2 = arith.divf %1, %bigger : f32 loc("dir/net.py":7:0)
  return %2 : f32
}"""


def test_layers_against_another_types_limit():
    ranges = nanpass.explain(nanpass.parse(PROGRAM), np.float32(-512)).ranges("f16")
    assert [row.layer for row in ranges] == ["up", "net.py:7"]
    assert (ranges[0].largest, ranges[0].headroom) == (512 * 513, 65504 / (512 * 513))
    assert str(ranges).splitlines()[:2] == [
        "headroom in f16     largest  type  op          layer",
        "         0.249x  2.6266e+05  f32   arith.subf  up",
    ]


def test_an_overflow_leaves_no_headroom():
    first = nanpass.explain(nanpass.parse(PROGRAM), np.float32(1e30)).ranges()[0]
    assert (first.layer, first.op, first.headroom) == ("up", "arith.mulf", 0)


def test_what_cannot_be_measured_is_refused():
    report = nanpass.explain(nanpass.parse(PROGRAM), np.float32(1))
    with pytest.raises(nanpass.InputError, match="did you mean f16"):
        report.ranges("fp16")
    with pytest.raises(nanpass.InputError, match="pickling"):
        pickle.loads(pickle.dumps(report)).ranges()


def test_a_pytorch_step_with_a_mask():
    torch = need_module("torch")
    net = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.Softmax(0))
    torch.nn.init.constant_(net[0].weight, 300)

    def step(x):
        scores = net[0](x).masked_fill(torch.tensor([True, False]), torch.finfo(x.dtype).min)
        net[1](scores).sum().backward()

    ranges = nanpass.torch.explain(step, torch.ones(2)).ranges(torch.float8_e4m3fn)
    assert (ranges[0].layer, ranges[0].backward, ranges[0].headroom) == ("0", False, 448 / 600)
    assert max(row.largest for row in ranges) == 600 and any(row.backward for row in ranges)


def test_a_jax_function_by_its_named_scopes():
    jax = need_module("jax")
    report = nanpass.jax.explain(jax.named_scope("head")(lambda x: x * x), np.float32([30]))
    assert [(row.layer, row.largest) for row in report.ranges(np.float16)] == [("head", 900)]


def test_a_program_prints_once(capsys):
    module = nanpass.parse("""func.func @main(%x: f32) -> f32 {
      vector.print %x : f32
      %0 = math.exp %x : f32
      %1 = math.log %0 : f32
      return %1 : f32
    }""")
    report = nanpass.explain(module, np.float32(-200))
    assert report.findings[0].cause and report.ranges()
    assert capsys.readouterr().out == "-200\n"


def test_the_ops_after_a_failed_check_are_measured():
    module = nanpass.parse(PROGRAM)
    nanpass.transforms.InsertChecksPass().rewrite(module)
    report = nanpass.explain(module, np.float32(1e30))
    assert report.failure and [row.layer for row in report.ranges()] == ["up", "net.py:7"]
