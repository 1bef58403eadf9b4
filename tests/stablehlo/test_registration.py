"""Users' own ops and custom calls."""

import numpy as np
import pytest

import nanpass
from nanpass.errors import UnsupportedError
from nanpass.interpreter.rows import _ROWS
from nanpass.interpreter.tables.stablehlo.custom_calls import REGISTERED_TARGETS
from nanpass.reader import parse

X = np.float16([1, 20])


@pytest.fixture(autouse=True)
def forget_registrations():
    yield
    _ROWS.clear()
    REGISTERED_TARGETS.clear()


def program(name="my.op", attributes="", result="tensor<2xf16>"):
    return parse(f"""func.func @main(%x: tensor<2xf16>) -> {result} {{
      %y = "{name}"(%x) {{{attributes}}} : (tensor<2xf16>) -> {result}
      return %y : {result}
    }}""")


def test_keyword_parameters_receive_attributes():
    nanpass.register_op("my.op", lambda x, *, scale, shift=1: x * scale + shift)
    [result] = nanpass.run(program(attributes='scale = 3.0 : f32, other = "unread"'), X)
    assert (result.dtype, result.tolist()) == (np.float16, [4, 61])
    with pytest.raises(UnsupportedError, match="my.op.*`scale` is missing"):
        nanpass.run(program(), X)


def test_a_custom_call_is_named_until_it_is_registered():
    module = program(
        "stablehlo.custom_call", 'call_target_name = "roll", mhlo.backend_config = {by = 1 : i64}'
    )
    with pytest.raises(UnsupportedError, match="`roll` is not supported; `nanpass.register_custom_call`"):
        nanpass.run(module, X)
    nanpass.register_custom_call("roll", lambda x, *, by: np.roll(x, by))
    assert nanpass.run(module, X)[0].tolist() == [20, 1]


def test_a_registered_op_can_be_an_origin():
    nanpass.register_op("my.op", np.exp, elementwise=True)
    [finding] = nanpass.explain(program(), X).findings
    assert (finding.severity, finding.op, finding.value, finding.index) == ("error", "my.op", "+inf", (1,))


@pytest.mark.parametrize(
    ("function", "result", "message"),
    [
        (lambda x: x[:1], "tensor<2xf16>", r"the shape \(1,\), not \(2,\)"),
        (lambda x: (x, x), "tensor<2xf16>", "2 results, not 1"),
        (lambda x: None, "tensor<2xf16>", "0 results, not 1"),
        (lambda x: x * np.nan, "tensor<2xi32>", "f16, not i32"),
        (lambda x: np.negative(x, out=x), "tensor<2xf16>", "read-only"),
    ],
)
def test_a_wrong_function_is_refused(function, result, message):
    nanpass.register_op("my.op", function)
    with pytest.raises(UnsupportedError, match=message):
        nanpass.run(program(result=result), X)


@pytest.mark.parametrize("name", ["sigmoid", "exp", "tanh", "add"])
def test_an_op_is_not_taken_for_the_function_that_has_its_name(name):
    def cause(name):
        nanpass.register_op(f"my.{name}", lambda x: x * x, elementwise=True)
        module = parse(f"""func.func @main(%x: f32) -> f32 {{
          %y = "my.{name}"(%x) : (f32) -> f32
          %z = math.log %y : f32
          return %z : f32
        }}""")
        found = nanpass.explain(module, np.float32(1e-30)).findings[0].cause
        return found.kind, found.message.replace(name, "f"), found.hint

    assert cause(name) == cause("foo")
