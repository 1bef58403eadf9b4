"""Healthy kernels are quiet, and give what Triton's own interpreter and PyTorch give."""

import os
import subprocess
import sys
from functools import partial

import pytest
from support import ROOT, need_module

import nanpass
from nanpass.interpreter.tables import triton as launching
from nanpass.reader import parse, to_text

torch, triton, tl = map(need_module, ("torch", "triton", "triton.language"))
cases, tools, libdevice = map(
    need_module, ("kernel_cases", "kernel_tools", "triton.language.extra.cuda.libdevice")
)
F = torch.nn.functional


def assert_close(ours, theirs):
    assert len(ours) == len(theirs)
    for own, other in zip(ours, theirs):
        torch.testing.assert_close(
            torch.as_tensor(own), other, atol=2e-3 if other.itemsize == 2 else 2e-5, rtol=2e-3
        )


def assert_all_agree(expected):
    for name, make in cases.CASES.items():
        report = nanpass.torch.explain(make)
        assert not report.fails("warning"), f"{name}: {report}"
        assert_close(report.outputs, expected[name])


def test_against_tritons_interpreter(tmp_path, monkeypatch, through_file):
    """One test, so that the interpreter runs once however many workers there are."""
    command = [sys.executable, ROOT / "tests" / "kernel_cases.py", tmp_path / "results"]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    expected = torch.load(tmp_path / "results")
    assert_all_agree(expected)
    for name, make in cases.CASES.items():
        assert_close(nanpass.torch.checked(make, fail_on="warning")(), expected[name])
    # With calls and branches, and in many small groups of programs.
    monkeypatch.setattr(launching, "_LANES_AT_ONCE", 100)
    through_file(lambda source: to_text(parse(tools.from_front_end(source)), generic=True))
    assert_all_agree(expected)


def test_attention_and_layer_norm_against_pytorch():
    torch.manual_seed(1)
    q, k, v = (torch.randn(2, 37, 16, requires_grad=True) for _ in range(3))
    weight, given = torch.randn(16, requires_grad=True), torch.randn(74, 16)

    def step(attend, normalise):
        result = normalise(attend(q, k, v).flatten(0, 1))
        return result.detach(), *torch.autograd.grad(result, (q, k, v, weight), given)

    ours = nanpass.torch.checked(step)(
        cases.Attention.apply, lambda x: cases.LayerNorm.apply(x, weight, 1e-5)
    )
    theirs = step(
        lambda *all: F.scaled_dot_product_attention(*all, is_causal=True),
        lambda x: F.layer_norm(x, [16], weight),
    )
    assert_close(ours, theirs)


@triton.jit
def mapped(x, y, out, F: tl.constexpr, IS_BINARY: tl.constexpr):
    at = tl.arange(0, 8)
    if IS_BINARY:
        tl.store(out + at, F(tl.load(x + at), tl.load(y + at)))
    else:
        tl.store(out + at, F(tl.load(x + at)))


UNARY = """
    exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc erfinv lgamma sin cos tan asin acos atan sinh cosh
    tanh asinh acosh atanh floor ceil trunc abs isnan isinf signbit
"""
FUNCTIONS = {
    name: getattr(torch, name) for name in [*UNARY.split(), "pow", "atan2", "hypot", "fmod", "copysign"]
}
FUNCTIONS |= {"rint": torch.round, "exp10": lambda x: 10**x, "div_rn": torch.div, "rcp_rn": torch.reciprocal}
FUNCTIONS |= {"round": lambda x: (x + x.sign() / 2).trunc(), "cbrt": lambda x: x.sign() * x.abs() ** (1 / 3)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_libdevice_against_pytorch(dtype):
    x = torch.tensor([-2.5, -0.75, 0.0, 0.5, 0.9, 3.25, torch.inf, torch.nan], dtype=dtype)
    y = torch.tensor([2.0, -1.5, 3.0, -0.25, 0.0, 1.5, 2.0, 1.0], dtype=dtype)
    for name, function in [*FUNCTIONS.items()][:: 1 if dtype == torch.float32 else 5]:
        is_binary, out = name in ("pow", "atan2", "hypot", "fmod", "copysign", "div_rn"), torch.zeros_like(x)
        nanpass.torch.explain(partial(mapped[(1,)], x, y, out, getattr(libdevice, name), is_binary))
        expected = function(x, y) if is_binary else function(x)
        torch.testing.assert_close(out, expected.to(dtype), equal_nan=True, atol=1e-6, rtol=1e-5, msg=name)


@triton.jit
def rounded(x, out):
    at = tl.arange(0, 4)
    tl.store(out + at, libdevice.llrint(tl.load(x + at)))
    tl.store(out + 4 + at, libdevice.float2int_rd(tl.load(x + at)))
    tl.store(out + 8 + at, libdevice.llround(tl.load(x + at)))


def test_libdevice_rounds_to_integers():
    out = torch.zeros(3, 4, dtype=torch.int64)
    nanpass.torch.checked(lambda: rounded[(1,)](torch.tensor([-2.5, -0.25, 0.5, 3.5]), out))()
    assert out.tolist() == [[-2, 0, 0, 4], [-3, -1, 0, 3], [-3, 0, 1, 4]]


@triton.jit
def narrowed(x, out, MODE: tl.constexpr):
    at = tl.arange(0, 4)
    tl.store(out + at, tl.load(x + at).to(out.dtype.element_ty, fp_downcast_rounding=MODE))


@pytest.mark.parametrize(
    "dtype, mode, expected",
    [
        (torch.float8_e4m3fn, "rtne", [2, -1.25, 448, -448]),
        (torch.float8_e5m2, "rtne", [2, -1.25, 512, -57344]),
        (torch.bfloat16, "rtz", [1.9921875, -1.296875, 500, -999424]),
    ],
    ids=str,
)
def test_a_cast_down_is_as_on_a_gpu(dtype, mode, expected):
    """Triton's interpreter is wrong for these: it gives 1 for the first, and 256 for the third."""
    out = torch.zeros(4, dtype=dtype)
    report = nanpass.torch.explain(lambda: narrowed[(1,)](torch.tensor([1.999, -1.3, 500, -1e6]), out, mode))
    assert out.float().tolist() == expected
    assert [it.severity for it in report.findings] == ["warning"] * (dtype.itemsize == 1)
    if dtype.itemsize == 1:
        types = {"x": "*fp32", "out": "*fp8e4nv", "MODE": "constexpr"}
        assert (
            "satfinite" in tools.compiled(triton.compiler.ASTSource(narrowed, types, {"MODE": mode}))["ptx"]
        )


@triton.jit
def collatz(number):
    if number % 2 == 0:
        return number // 2
    return number * 3 + 1


@triton.jit
def lane_by_lane(x, out, sums):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    values = tl.map_elementwise(collatz, tl.load(x + at))
    tl.store(out + at, values)
    sums.atomic_add([0, 0], values.reshape(2, 8))


def test_a_mapped_body_and_a_descriptors_atomic():
    x, out, sums = (
        torch.arange(48, dtype=torch.int32),
        torch.zeros(48, dtype=torch.int32),
        torch.ones(2, 4).int(),
    )
    described = cases.TensorDescriptor.from_tensor(sums, [2, 8])
    nanpass.torch.checked(lambda: lane_by_lane[(3,)](x, out, described))()
    assert out.tolist() == [3 * it + 1 if it % 2 else it // 2 for it in range(48)]
    assert torch.equal(sums, 1 + out.view(3, 2, 8).sum(0, dtype=torch.int32)[:, :4])
