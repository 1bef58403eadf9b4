"""`report.save`, `nanpass-run DIR`, pickling, and the options that both `checked`s share."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support import ROOT

import nanpass
from nanpass.errors import InputError
from nanpass.reader import parse
from nanpass.report.policy import MOST_SAVED, Policy

TEXT = """
func.func @other() { return }
func.func @step(%x: tensor<2xbf16> loc("batch"), %y: f32) -> (tensor<2xbf16>, f32) {
  %log = math.log %x {nanpass.scope = "net.block.0.up"} : tensor<2xbf16> loc("net.py":3:4)
  %one = arith.constant 1.0 : f32
  %inverse = arith.divf %one, %y : f32 loc("net.py":4:4)
  %less = arith.cmpf olt, %inverse, %one : f32
  %root = math.rsqrt %inverse : f32
  return %log, %root : tensor<2xbf16>, f32
}"""


def explained(x=(1, -2), y=1.0, **options):
    x = np.asarray(x, ml_dtypes.bfloat16)
    return nanpass.explain(parse(TEXT), x, np.float32(y), entry="step", **options)


def essence(findings):
    return [(f["severity"], f["message"], f["index"], f["scope"], f["locations"][0]) for f in findings]


def rerun(nanpass_run, folder, *words):
    done = nanpass_run(folder, "--json", "-", *words)
    return done.status, essence(json.loads(done.out)["findings"])


@pytest.mark.parametrize(
    "options",
    [{}, {"y": 1e-39}, {"y": 1e-39, "flush_subnormals": True}, {"allow": ["block.0"]}, {"x": (1, 2)}],
)
def test_a_saved_step_gives_the_same_findings(nanpass_run, options):
    report = explained(**options)
    report.save("new/step")
    assert rerun(nanpass_run, "new/step") == (
        report.fails(),
        essence(json.loads(report.to_json())["findings"]),
    )


def test_a_step_that_was_saved_as_version_1_still_opens(nanpass_run):
    assert rerun(nanpass_run, ROOT / "tests/data/saved_steps/version-1") == (
        1,
        [
            ("error", "exp(120) overflows bf16, whose maximum is 3.4e38", [1], "head", "make.py:17:17"),
            ("note", "1 / 0 is +inf", [], "known", "make.py:19:42"),
        ],
    )


def test_the_inputs_are_those_of_the_run(nanpass_run):
    batch = np.array([1, -2], ml_dtypes.bfloat16)
    report = explained(batch)
    batch[:] = 1
    report.save("step")
    assert "log(-2)" in nanpass_run("step").out


def test_other_inputs_can_be_tried(nanpass_run):
    explained().save("bad")
    explained((1, 2)).save("good")
    assert nanpass_run("bad", "--inputs", "good/inputs.npz").status == 0


def test_only_an_earlier_step_is_replaced(nanpass_run):
    explained().save("step")
    explained((1, 2)).save("step")
    assert nanpass_run("step").status == 0
    Path("inputs.npz").write_text("mine")
    with pytest.raises(InputError, match="would replace inputs.npz"):
        explained().save(".")
    assert Path("inputs.npz").read_text() == "mine"
    assert nanpass_run("step", "--outputs", "step/inputs.npz").is_refusal("input of this run")


@pytest.mark.parametrize(
    ("change", "words"),
    [({"version": 2}, "version 2"), ({"allow": [1]}, "damaged"), ({"format": "x"}, "does not describe")],
)
def test_a_step_that_cannot_be_read_is_refused(nanpass_run, change, words):
    explained().save("steps/one")
    manifest = Path("steps/one/step.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    assert nanpass_run("steps/one").is_refusal(words)
    assert nanpass_run("steps").is_refusal("no saved step", str(manifest.parent))


def test_a_report_and_its_error_can_be_pickled():
    with pytest.raises(nanpass.NanCheckError) as raised:
        Policy().handle(explained())
    error = pickle.loads(pickle.dumps(raised.value))
    assert (str(error), error.report.to_json()) == (str(raised.value), raised.value.report.to_json())
    assert error.report.outputs[0].dtype == ml_dtypes.bfloat16
    with pytest.raises(InputError, match="pickling"):
        error.report.save("nowhere")


def test_a_failure_at_an_op_can_be_pickled():
    module = parse('func.func @main(%c: i1) { cf.assert %c, "no"\n return }')
    data = pickle.dumps(report := nanpass.explain(module, False))
    assert b"xdsl" not in data and str(pickle.loads(data)) == str(report)


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [("net.block.0.up", True), ("block.0", True), ("up", True), ("0", False), ("lock", False), ("", False)],
)
def test_a_scope_is_allowed_by_whole_names(pattern, matches):
    assert explained().allowing([pattern]).fails() != matches


def test_fail_on():
    report = explained((1, 2), 1e-39)
    Policy().handle(report)
    with pytest.raises(nanpass.NanCheckError, match="overflows"):
        Policy(fail_on="warning").handle(report)
    Policy(fail_on="warning", allow="net.py:4").handle(report)


def test_a_warning_points_at_the_caller():
    with pytest.warns(RuntimeWarning, match=r"log\(-2\)") as warned:
        Policy(on_error="warn").handle(explained())
    assert warned[0].filename == __file__


def test_few_steps_are_saved_and_none_over_another(tmp_path):
    reports, report = [], explained()
    for policy in [Policy(on_error=reports.append, save=tmp_path) for _ in range(2)]:
        for _ in range(MOST_SAVED + 1):
            policy.handle(report)
    saved = {report.saved_to for report in reports}
    assert saved == {None, *tmp_path.iterdir()} and len(saved) == 1 + 2 * MOST_SAVED


def test_a_step_that_cannot_be_saved_is_still_an_error(tmp_path):
    with pytest.warns(UserWarning, match="could not save"), pytest.raises(nanpass.NanCheckError):
        Policy(save=tmp_path).handle(replace(explained(), run=None))


@pytest.mark.parametrize(
    "options", [{"allow": [1]}, {"fail_on": "never"}, {"on_error": "skip"}, {"save": True}]
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Policy(**options)
