"""`--backend xla` and `--backend iree`, on the real compilers."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support import FAULTS, MODELS, need_module

import nanpass
from nanpass import NanCheckError
from nanpass.backends import compiler, process, requirements
from nanpass.cli.run import main
from nanpass.compiled import running as compiled
from nanpass.compiled.running import explain_compiled, run_first
from nanpass.errors import BackendError, InputError, LimitError
from nanpass.reader import parse, to_text


@pytest.fixture
def xla():
    need_module("jax")
    return "xla"


@pytest.fixture
def iree():
    need_module("iree.compiler")
    return "iree"


@pytest.fixture
def no_replay(monkeypatch):
    monkeypatch.setattr(compiled, "explain_run", lambda *_: pytest.fail("a check fired"))


def sample(folder):
    inputs = np.load(folder / "inputs.npz")
    return nanpass.load(folder / "model.mlir"), [inputs[f"arg{n}"] for n in range(len(inputs))]


def exported(function, *arrays):
    return parse(need_module("jax").jit(function).lower(*arrays).as_text(debug_info=True))


@pytest.mark.parametrize(
    ("backend", "name"), [("xla", "jax_rms_norm_all_zeros"), ("iree", "torch_zero_scale_int8")]
)
def test_a_fault_gets_its_true_origin_and_the_module_is_left_alone(backend, name, request):
    module, arrays = sample(FAULTS / name)
    before, expected = to_text(module), json.loads((FAULTS / name / "expected.json").read_text())
    findings = explain_compiled(module, arrays, backend=request.getfixturevalue(backend)).findings
    assert (findings[0].severity, findings[0].op) == (expected["severity"], expected["op"])
    assert not any("compiled check" in finding.message for finding in findings)
    assert to_text(module) == before


@pytest.mark.parametrize(
    ("backend", "name", "tolerance"), [("xla", "jax_linalg_solve", 1e-4), ("iree", "torch_mlp_bf16", 5e-2)]
)
def test_a_healthy_model_is_not_replayed(backend, name, tolerance, request, no_replay):
    report = explain_compiled(*sample(MODELS / name), backend=request.getfixturevalue(backend))
    assert not report.findings
    for output, expected in zip(
        report.outputs, np.load(MODELS / name / "expected.npz").values(), strict=True
    ):
        assert output.dtype == expected.dtype
        np.testing.assert_allclose(output, expected, atol=tolerance * np.abs(expected).max())


def test_a_norm_that_underflows_is_inf_on_xla_only(xla, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    x = np.full(3, 1e-20, np.float32)
    (tmp_path / "m.mlir").write_text(
        to_text(exported(lambda x: x / need_module("jax.numpy").linalg.norm(x), x))
    )
    np.save(tmp_path / "x.npy", x)
    command = [str(tmp_path / "m.mlir"), "--inputs", str(tmp_path / "x.npy")]
    assert main(command) == 0
    files = ["--json", str(tmp_path / "r.json"), "--outputs", str(tmp_path / "o.npz")]
    assert main([*command, "--backend", xla, *files]) == 1
    (finding,) = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert (finding["op"], finding["value"]) == ("stablehlo.divide", "+inf")
    assert np.isposinf(np.load(tmp_path / "o.npz")["out0"]).all()


def test_an_inf_that_only_the_compiler_makes_names_its_op(xla):
    # XLA computes a / b / c as a / (b * c), and that product underflows.
    x = np.array([1e-30, 1e-25, 1e-25], np.float32)
    module = exported(lambda x: x[0] / x[1] / x[2], x)
    assert not nanpass.explain(module, x).findings
    report = explain_compiled(module, [x], backend=xla)
    if np.isfinite(need_module("jax").jit(lambda x: x[0] / x[1] / x[2])(x)):
        assert not report.findings
        pytest.xfail("this XLA does not make that rewrite")
    (finding,) = report.findings
    assert (finding.severity, finding.op, finding.value) == ("error", "stablehlo.divide", "+inf")
    assert "gives inf on XLA, but " in finding.message
    assert finding.hint.startswith("compiled together, stablehlo.divide at ")
    assert np.isposinf(report.outputs[0]).all()


def test_an_unexplained_output_is_an_error_even_where_the_check_fails_in_both_runs(xla, monkeypatch):
    def with_one_more_inf(*request):
        outcome = process.execute(*request)
        if len(outcome.results) == 1:  # a trial of the search, which has no status
            return outcome
        return replace(outcome, results=(np.array([np.inf, np.inf], np.float32), outcome.results[1]))

    monkeypatch.setattr(compiler, "execute", with_one_more_inf)
    x = np.array([np.inf, 1], np.float32)
    findings = explain_compiled(exported(lambda x: -x, x), [x], backend=xla).findings
    assert [(finding.severity, finding.index) for finding in findings] == [("error", (1,)), ("warning", (0,))]
    assert "cannot explain" in findings[0].message


CHUNKS = """
module {
  func.func private @main(%x: tensor<?xf64>) -> tensor<?xf64> {
    %0 = "stablehlo.multiply"(%x, %x) : (tensor<?xf64>, tensor<?xf64>) -> tensor<?xf64>
    return %0 : tensor<?xf64>
  }
  func.func private @square(%x: tensor<?xf64>, %n: tensor<i64>) -> (tensor<?xf64>, tensor<i64>) {
    %0 = func.call @main(%x) : (tensor<?xf64>) -> tensor<?xf64>
    return %0, %n : tensor<?xf64>, tensor<i64>
  }
}
module {}
"""


def test_xla_keeps_64_bits_with_any_entry_and_dynamic_shapes(xla, no_replay):
    report = explain_compiled(
        parse(CHUNKS), [np.array([1e100, 3]), np.int64(2**40)], backend=xla, entry="square"
    )
    assert [output.tolist() for output in report.outputs] == [[1e200, 9], 2**40]


def test_iree_keeps_f64_and_takes_scalars(iree, no_replay):
    module = parse("""func.func @f(%x: f64) -> f64 {
      %0 = arith.mulf %x, %x : f64
      %1 = math.log %0 : f64
      return %1 : f64
    }""")
    (output,) = explain_compiled(module, [1e100], backend=iree).outputs
    assert output == pytest.approx(200 * np.log(10), rel=1e-14)


def test_iree_sees_an_inf_that_never_leaves_a_body_of_dynamic_shape(iree):
    module = parse("""#each = affine_map<(i) -> (i)>
    func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %0 = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
          ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) {
      ^bb0(%a: f32, %out: f32):
        %square = arith.mulf %a, %a : f32
        %ratio = arith.divf %a, %square : f32
        linalg.yield %ratio : f32
      } -> tensor<?xf32>
      return %0 : tensor<?xf32>
    }""")
    (finding,) = explain_compiled(module, [np.array([1, 1e30], np.float32)], backend=iree).findings
    assert (finding.severity, finding.op, finding.index) == ("warning", "arith.mulf", (1,))


OWN_CHECK = """func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = "stablehlo.log"(%x) : (tensor<3xf32>) -> tensor<3xf32>
  "nanpass.check"(%0) {label = "logs"} : (tensor<3xf32>) -> ()
  return %x : tensor<3xf32>
}"""


def test_a_check_that_the_file_holds_is_run_in_both_modes(xla):
    module, x = parse(OWN_CHECK), np.array([1, -1, 2], np.float32)
    outputs, failure = run_first(module, [x], backend=xla)
    assert isinstance(failure, NanCheckError)
    assert (
        str(failure) == str(explain_compiled(module, [x], backend=xla).failure) == "NaN at index 1 of `logs`"
    )
    np.testing.assert_array_equal(outputs[0], x)


def test_a_failed_assertion_on_iree_is_the_programs_fault(iree):
    module = parse("""func.func @main(%ok: i1) {
      cf.assert %ok, "not ok"
      return
    }""")
    assert "not ok" in str(explain_compiled(module, [False], backend=iree).failure)


def test_what_iree_cannot_compile_is_said(iree):
    with pytest.raises(BackendError, match=r"IREE itself cannot compile .*stablehlo\.fft"):
        explain_compiled(*sample(MODELS / "jax_fft_complex"), backend=iree)


def test_what_xla_cannot_compile_is_said(xla):
    with pytest.raises(BackendError, match='XLA itself cannot compile .*linalg.*backend="iree"'):
        explain_compiled(*sample(FAULTS / "torch_clamp_hides_nan"), backend=xla)


def test_a_crash_in_the_back_end_is_an_error(xla, monkeypatch, tmp_path):
    (tmp_path / "jax.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(BackendError, match="XLA crashed on this program"):
        explain_compiled(parse(OWN_CHECK), [np.ones(3, np.float32)], backend=xla)


def test_a_program_that_stops_is_replayed(xla, monkeypatch):
    monkeypatch.setattr(compiler, "execute", lambda *_: process.Outcome((), True, stopped="it crashed"))
    module = exported(lambda x: x.astype(np.int32), np.float32(0))
    report = explain_compiled(module, [np.float32("nan")], backend=xla)
    assert (report.findings[0].op, report.outputs) == ("argument", None)
    with pytest.raises(BackendError, match="it crashed"):
        explain_compiled(module, [np.float32(1)], backend=xla)


def test_refusals_come_before_any_compiler_starts(xla, monkeypatch):
    module, arrays = parse(OWN_CHECK), [np.ones(3, np.float32)]
    with pytest.raises(InputError, match="did you mean xla"):
        explain_compiled(module, arrays, backend="xlq")
    with pytest.raises(LimitError):
        explain_compiled(module, arrays, backend=xla, limits=nanpass.Limits(max_tensor_bytes=4))
    monkeypatch.setattr(requirements, "find_spec", lambda name: None)
    with pytest.raises(BackendError, match=r"nanpass\[mlir\]"):
        explain_compiled(module, arrays, backend="iree")
