"""Many origins at once: shortcuts and bundles change no finding, and keep the work and the memory small."""

import gc
import weakref

import numpy as np
import pytest
from lowering_tools import arrays_of
from support import MODELS

import nanpass
from nanpass import api
from nanpass.interpreter.run import Run
from nanpass.origins import tracer
from nanpass.origins.marks import marks_of
from nanpass.reader import parse
from nanpass.report.wording import finding

T = "tensor<4xf32>"
NAN = np.nan


def function(count, body, result=T):
    arguments = ", ".join(f"%w{n}: {T}" for n in range(count))
    lines = "\n".join(body).replace("!t", T)
    return parse(f"func.func @main({arguments}) -> {result} {{\n{lines}\nreturn %r : {result}\n}}", "m.mlir")


def summed(count):
    """`%sum` is the sum of the arguments."""
    names = ["%w0", *(f"%s{n}" for n in range(1, count - 1)), "%sum"]
    return [f"{names[n]} = arith.addf {names[n - 1]}, %w{n} : !t" for n in range(1, count)]


def arguments(*rows):
    return [np.array(row, np.float32) for row in rows]


def ends(report):
    return [
        (f.severity, f.op, f.locations, f.iterations, [link.event for link in f.chain])
        for f in report.findings
    ]


def most_marks(module, arrays):
    counts = []
    api.trace(Run(module, arrays, observers=(lambda *seen: counts.append(len(marks_of(seen[-1][0]))),)))
    return max(counts)


@pytest.mark.parametrize("spoilt", ["all", NAN, np.inf, -3e38])
@pytest.mark.parametrize(
    "model", ["jax_transformer_grad", "jax_mlp_adam", "jax_guarded_nans", "jax_lstm_scan"]
)
def test_the_findings_are_those_of_the_plain_rules(model, spoilt, monkeypatch):
    module, arrays = (
        nanpass.load(MODELS / model / "model.mlir"),
        arrays_of(MODELS / model / "inputs.npz", "arg"),
    )
    generator = np.random.default_rng(0)
    for array in (array for array in arrays if array.dtype == np.float32):
        array.flat[slice(None) if spoilt == "all" else generator.integers(array.size)] = (
            NAN if spoilt == "all" else spoilt
        )
    quick = nanpass.explain(module, *arrays)
    monkeypatch.setattr(tracer, "shortcut", lambda *anything: None)
    monkeypatch.setattr(tracer, "masks_only", lambda *anything: None)
    monkeypatch.setattr(tracer.Tracer, "fewer", lambda self, marks: marks)
    assert quick.findings and ends(quick) == ends(nanpass.explain(module, *arrays))


@pytest.mark.parametrize("row", [[NAN] * 4, [1, NAN, 1, 1], [np.inf] * 4])
def test_every_argument_is_reported_and_the_marks_stay_few(row):
    module, arrays = function(200, [*summed(200), "%r = math.absf %sum : !t"]), arguments(*[row] * 200)
    findings = nanpass.explain(module, *arrays).findings
    assert [f.message.split()[1] for f in findings] == [str(n) for n in range(200)]
    assert {(f.index, f.chain[-1].event) for f in findings} == {((int(row[0] == 1),), "result")}
    assert most_marks(module, arrays) < 16


def test_origins_at_different_elements_keep_their_own_ends():
    rows = [[NAN, 1, 1, 1] if n % 3 else [1, NAN, 1, 1] for n in range(60)]
    body = [*summed(60), "%c1 = arith.constant 1 : index", "%r = tensor.extract %sum[%c1] : !t"]
    findings = nanpass.explain(function(60, body, "f32"), *arguments(*rows)).findings
    assert [int(f.message.split()[1]) for f in findings if f.severity == "error"] == list(range(0, 60, 3))
    assert len(findings) == 60


def test_origins_that_a_sum_brings_together_are_bundled_then():
    wide, parts = "tensor<400xf32>", ", ".join(f"%w{n}" for n in range(100))
    body = [
        f"%all = tensor.concat dim(0) {parts} : ({', '.join([T] * 100)}) -> {wide}",
        "%zero = arith.constant dense<0.0> : tensor<f32>",
        f"%r = linalg.reduce {{ arith.addf }} ins(%all : {wide}) outs(%zero : tensor<f32>) dimensions = [0]",
    ]
    last = {}
    observers = (lambda *seen: last.update(marks=marks_of(seen[-1][0])),)
    report = api.trace(
        Run(function(100, body, "tensor<f32>"), arguments(*[[NAN] * 4] * 100), observers=observers)
    )
    assert [f.severity for f in report.findings] == ["error"] * 100 and len(last["marks"]) == 2


def test_each_member_of_a_bundle_has_its_own_chain():
    body = ["%one = arith.constant dense<1.0> : !t", *summed(20), "%t20 = arith.maxnumf %sum, %one : !t"]
    for n in range(20, 40):
        body += [f"%m{n} = arith.minnumf %w{n}, %one : !t", f"%t{n + 1} = arith.addf %t{n}, %m{n} : !t"]
    report = nanpass.explain(function(40, [*body, "%r = math.absf %t40 : !t"]), *arguments(*[[NAN] * 4] * 40))
    steps = [[link.op for link in f.chain] for f in report.findings if f.severity == "warning"]
    assert steps == [["arith.maxnumf", "func.return"]] * 20 + [["arith.minnumf", "func.return"]] * 20


def loop(step):
    return function(
        1,
        [
            *(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 100)),
            "%r = scf.for %i = %c0 to %c100 step %c1 iter_args(%last = %w0) -> (!t) {",
            "%log = math.log %w0 : !t",
            f"%next = {step} : !t",
            "scf.yield %next : !t }",
        ],
    )


@pytest.mark.parametrize(("step", "iteration"), [("arith.addf %last, %log", 0), ("math.absf %log", 99)])
def test_a_loop_names_the_first_step_whose_nan_arrives(step, iteration):
    module, arrays = loop(step), arguments([1, -1, 1, 1])
    (found,) = nanpass.explain(module, *arrays).findings
    assert (found.severity, found.iterations, found.index) == ("error", (iteration,), (1,))
    assert most_marks(module, arrays) < 4


def test_notes_let_go_of_their_tensors_and_an_error_keeps_them():
    big = "tensor<1000000xf32>"
    logs = "\n".join(f"%l{n} = math.log %x : {big}" for n in range(6))
    module = parse(f"func.func @main(%x: {big}) -> {big} {{\n{logs}\nreturn %l3 : {big} }}", "m.mlir")
    x, results = np.where(np.arange(1_000_000) == 7, -2, 1).astype(np.float32), []
    observers = (lambda *seen: results.append(weakref.ref(seen[-1][0].array)),)
    machine = tracer.Tracer(Run(module, [x], observers=observers), finding)
    machine.trace()
    gc.collect()
    assert [result() is not None for result in results] == [True, False, False, True, False, False]
    error, *notes = machine.findings()
    assert error.evidence.origin.result is results[3]() and notes[0].evidence is not None
    assert [(f.message, f.index, f.count) for f in notes] == [("log(-2) is NaN", (7,), 1)] * 5


@pytest.mark.parametrize("op", ["arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.maximumf"])
def test_masks_give_the_findings_of_the_plain_rules(op, monkeypatch):
    body = [
        "%zero = arith.constant dense<0.0> : !t",
        "%keep = arith.cmpf oge, %w0, %zero : !t",
        "%masked = arith.select %keep, %w0, %w1 : tensor<4xi1>, !t",
        f"%y = {op} %masked, %w2 : !t",
        "%e = math.exp %y : !t",
        "%r = arith.subf %y, %e : !t",
    ]
    module, generator = function(3, body), np.random.default_rng(0)
    runs = [arguments(*generator.choice([-np.inf, np.inf, -3e38, 3e38, -1, 0, 2], (3, 4))) for _ in range(60)]
    quick = [nanpass.explain(module, *arrays) for arrays in runs]
    monkeypatch.setattr(tracer, "masks_only", lambda *anything: None)
    assert [report.findings for report in quick] == [nanpass.explain(module, *run).findings for run in runs]
    assert any(report.fails() for report in quick)
