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
    assert [row.layer for row in ranges] == ["up", "x", "net.py:7"]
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
    assert [(row.layer, row.largest) for row in report.ranges(np.float16)] == [("head", 900), ("x", 30)]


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
    assert report.failure and [row.layer for row in report.ranges() if not row.is_data] == ["up", "net.py:7"]


def rows(report, limit=None):
    return {row.layer: (row.headroom, row.fits, row.remark) for row in report.ranges(limit)}


def test_an_overflow_that_is_only_a_note_leaves_no_headroom_either():
    jax = need_module("jax")
    up, down = jax.named_scope("up")(jax.numpy.square), jax.named_scope("down")(lambda x: x / 4)
    report = nanpass.jax.explain(lambda x: down(up(x)).clip(0, 9), np.float16([2, 300]))
    assert not report.fails("warning")
    assert rows(report)["up"] == (0, False, "overflows")
    assert rows(report)["down"] == (0, None, "holds an inf of unknown true size")
    assert rows(report, "f32")["up"] == (0, None, "overflows")  # 90,000 may well fit
    assert report.ranges("f16").summary == (
        "1 of 3 layers does not fit f16; in 2 more, a NaN or an inf hides the true values"
    )


@pytest.mark.parametrize(
    ("f", "x", "row"),
    [
        ("log", [-1, np.e**2], (65504 / 2, True, "makes a NaN or an inf that is no overflow")),
        ("log", [0, np.e**2], (65504 / 2, True, "makes a NaN or an inf that is no overflow")),
        ("log", [-1, -1], (0, None, "makes a NaN or an inf that is no overflow")),
        ("log", [np.nan, np.nan], (0, None, "holds only NaN or inf")),
        ("log", [np.nan, np.e**2], (65504 / 2, True, "holds NaN or inf")),
        ("reciprocal", [0, 1e-7], (0, False, "overflows")),  # a pole, and an overflow beside it
        ("negative", [np.inf, 2], (65504 / 2, True, None)),  # a mask
    ],
)
def test_what_is_no_overflow_is_marked_as_such(f, x, row):
    jax = need_module("jax")
    report = nanpass.jax.explain(jax.named_scope("f")(lambda x: getattr(jax.numpy, f)(x)), np.float16(x))
    assert rows(report)["f"] == row


def test_an_overflow_inside_a_fused_operator_counts():
    torch = need_module("torch")
    report = nanpass.torch.explain(torch.nn.Sequential(torch.nn.Linear(1, 1)).half(), torch.ones(1).half())
    assert rows(report)["0"][1]
    net = torch.nn.Sequential(torch.nn.Linear(2, 1)).half()
    torch.nn.init.constant_(net[0].weight, 300)
    assert rows(nanpass.torch.explain(net, torch.full((1, 2), 300.0).half()))["0"] == (0, False, "overflows")


def test_weights_inputs_and_embeddings_have_rows():
    torch = need_module("torch")
    net = torch.nn.Sequential(torch.nn.Embedding(3, 2), torch.nn.Tanh()).requires_grad_(False)
    net[0].weight[1:, 0] = torch.tensor([1e5, 1e6])
    ranges = nanpass.torch.explain(net, torch.tensor([1])).ranges("f16")
    assert [(row.layer, row.largest) for row in ranges if not row.fits] == [("0.weight", 1e6), ("0", 1e5)]
    assert ranges.summary == "1 of 2 layers and 1 of 1 weights and inputs do not fit f16"


def test_a_weight_that_is_a_constant_has_a_row():
    module = nanpass.parse(
        """func.func @main(%x: T) -> T {
      %w = arith.constant {nanpass.scope = "head"} dense<[1.0e5, 2.0]> : T
      %y = arith.mulf %w, %x : T
      return %y : T
    }""".replace("T", "tensor<2xf32>")
    )
    first = nanpass.explain(module, np.float32([1e-5, 1])).ranges("f16")[0]
    assert (first.layer, first.largest, first.fits) == ("constants of head", 1e5, False)
