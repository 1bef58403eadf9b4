"""Quantised types, against StableHLO's reference interpreter and MLIR's `--lower-quant-ops`."""

import re

import llvm_tools
import numpy as np
import pytest
from support import need_module, need_tool

import nanpass
from nanpass.errors import UnsupportedError
from nanpass.mlir_bindings import _jaxlib_context
from nanpass.transforms import WidenPass

TYPES = """
!f = tensor<2x3xf32>
!a = tensor<2x3x!quant.uniform<i8:f32, 0.1:-3>>
!b = tensor<2x3x!quant.uniform<u8<1:200>:f32, 0.25:100>>
!c = tensor<2x3x!quant.uniform<i8<-20:90>:f32, 0.25:10>>
!w = tensor<2x3x!quant.uniform<i8:f32:0, {0.5, 0.125}>>
!wt = tensor<3x2x!quant.uniform<i8:f32:1, {0.5, 0.125}>>
!sums = tensor<2x2x!quant.uniform<i32:f32, 0.01>>
!one = tensor<!quant.uniform<i8:f32, 0.1:-3>>
!row = tensor<2x!quant.uniform<i8:f32, 0.1:-3>>
"""
X = np.array([[0.26, -1.31, 30.0], [2.07, 0.93, -40.0]], np.float32)
LOWERING = (
    "stablehlo-legalize-quantized-op-to-qdq,stablehlo-legalize-quant-to-math,chlo-legalize-to-stablehlo,"
    "shape-legalize-to-stablehlo,canonicalize"
)
DOT = "contracting_dims = [1] x [1]"
REDUCE = """%low = stablehlo.constant() {{value = dense<-128> : tensor<i8>}} : () -> !one
    %r = stablehlo.reduce(%a init: %low) applies stablehlo.{} across dimensions = [1] : (!a, !one) -> !row"""


def program(line, type_):
    shape = "2x2" if type_ == "!sums" else "3x2" if type_ == "!wt" else "2" if type_ == "!row" else "2x3"
    return f"""{TYPES}
    func.func @main(%x: !f) -> tensor<{shape}xf32> {{
      %a = stablehlo.uniform_quantize %x : (!f) -> !a
      %b = stablehlo.uniform_quantize %x : (!f) -> !b
      %w = stablehlo.uniform_quantize %x : (!f) -> !w
      {line}
      %y = stablehlo.uniform_dequantize %r : ({type_}) -> tensor<{shape}xf32>
      return %y : tensor<{shape}xf32>
    }}"""


def by_reference(text):
    """The reference interpreter takes no quantised type, so StableHLO's own passes lower them first."""
    need_module("jax")
    from jaxlib.mlir import ir, passmanager
    from jaxlib.mlir.dialects import stablehlo

    stablehlo.register_stablehlo_passes()
    with _jaxlib_context(ir), ir.Location.unknown():
        module = ir.Module.parse(text)
        passmanager.PassManager.parse(f"builtin.module(func.func({LOWERING}))").run(module.operation)
        return np.array(stablehlo.eval_module(module, [ir.DenseElementsAttr.get(X)])[0])


@pytest.mark.parametrize(
    "line, type_",
    [
        ("%r = stablehlo.uniform_quantize %a : (!a) -> !c", "!c"),
        ("%r = stablehlo.add %a, %a : (!a, !a) -> !a", "!a"),
        ("%r = stablehlo.multiply %a, %a : !a", "!a"),
        ("%r = stablehlo.tanh %b : !b", "!b"),
    ],
    ids=["requantise", "add", "multiply", "tanh"],
)
def test_as_the_reference_interpreter(line, type_):
    text = program(line, type_)
    expected = by_reference(text)
    report = nanpass.explain(nanpass.parse(text), X)
    np.testing.assert_allclose(report.outputs[0], expected, rtol=1e-6)
    assert not report.findings


# X as !a and !w stand for it, by the specification's formula.
A = np.array([[0.3, -1.3, 13.0], [2.1, 0.9, -12.5]])
W = np.array([[0.5, -1.5, 30.0], [2.125, 0.875, -16.0]])


@pytest.mark.parametrize(
    "line, type_, expected",
    [
        ("%r = stablehlo.transpose %w, dims = [1, 0] : (!w) -> !wt", "!wt", W.T),
        (f"%r = stablehlo.dot_general %a, %w, {DOT} : (!a, !w) -> !sums", "!sums", A @ W.T),
        (
            f"""%h = stablehlo.dot_general %x, %w, {DOT} : (!f, !w) -> tensor<2x2xf32>
            %r = stablehlo.uniform_quantize %h : (tensor<2x2xf32>) -> !sums""",
            "!sums",
            X @ W.T,
        ),
        ("%r = stablehlo.reverse %a, dims = [1] : !a", "!a", A[:, ::-1]),
        ("%r = stablehlo.constant() {value = dense<7> : tensor<2x3xi8>} : () -> !a", "!a", np.ones((2, 3))),
        (REDUCE.format("maximum"), "!row", A.max(1)),
    ],
    ids=["per_axis", "dot", "hybrid_dot", "reverse", "constant", "maximum"],
)
def test_by_the_specification(line, type_, expected):
    need_module("jaxlib")
    np.testing.assert_allclose(nanpass.run(nanpass.parse(program(line, type_)), X)[0], expected, atol=0.0051)


def test_the_quant_dialect_as_mlir_lowers_it():
    need_tool("mlir-opt")
    text = f"""{TYPES}
    func.func @main(%x: !f, %stored: tensor<2x3xi8>) -> (tensor<2x3xi8>, !f) {{
      %a = quant.qcast %x : !f to !a
      %bits = quant.scast %a : !a to tensor<2x3xi8>
      %w = quant.scast %stored : tensor<2x3xi8> to !w
      %y = quant.dcast %w : !w to !f
      return %bits, %y : tensor<2x3xi8>, !f
    }}"""
    arrays = np.clip(X, -9.03, 9.07), X.astype(np.int8)  # out of range, the lowered code gives poison
    passes = ["--lower-quant-ops", "--canonicalize", "--convert-elementwise-to-linalg"]
    expected = llvm_tools.run(llvm_tools.mlir_opt(text, *passes), *arrays)
    for ours, theirs in zip(nanpass.run(nanpass.parse(text), *arrays), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_arguments_and_results_are_the_stored_integers():
    need_module("jaxlib")
    module = nanpass.parse(
        f"{TYPES} func.func @main(%b: !b) -> !b {{ %r = stablehlo.negate %b : !b\nreturn %r : !b }}"
    )
    (negated,) = nanpass.run(module, np.array([[1, 100, 200]] * 2, np.uint8))
    assert negated.dtype == np.uint8 and negated[0].tolist() == [199, 100, 1]


def test_a_nan_that_quantising_hides_is_an_error():
    need_module("jaxlib")
    first = nanpass.explain(nanpass.parse(program("%r = stablehlo.log %a : !a", "!a")), X).findings[0]
    assert (first.severity, first.op, first.index) == ("error", "stablehlo.log", (0, 1))


@pytest.mark.parametrize(
    "text, reason",
    [
        (program(REDUCE.format("add"), "!row"), "its body may only compare and choose"),
        (
            "func.func @main(%x: tensor<2x2x!quant.uniform<i8:f32:{0:1, 1:2}, {{0.5}, {0.25}}>>) { return }",
            "which no array can stand for",
        ),
    ],
    ids=["sum", "per_block"],
)
def test_what_cannot_be_run_faithfully_is_refused(text, reason):
    need_module("jaxlib"), need_tool("mlir-opt")
    with pytest.raises(UnsupportedError, match=re.escape(reason)):
        nanpass.run(nanpass.parse(text), X)


def test_widening_leaves_quantising_alone(caplog):
    need_module("jaxlib")
    module = nanpass.parse(program("%r = stablehlo.abs %a : !a", "!a"))
    WidenPass(to="f64").rewrite(module)
    assert "f64" not in nanpass.to_text(module) and "a quantised type names" in caplog.text
