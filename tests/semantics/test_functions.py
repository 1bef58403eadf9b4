"""What a function says of its poles and domain is what the C library's flags and SciPy's errors say."""

import numpy as np
import pytest
from semantics.promises import special_values
from support import need_module

import nanpass
from nanpass.interpreter.rows import _ROWS
from nanpass.reader import parse
from nanpass.semantics import arithmetic, special, transcendental
from nanpass.semantics.function import Function, Reason

F64 = np.dtype(np.float64)
VALUES = [x for x in (*special_values(F64), 750.0, -750.0) if np.isfinite(x)]
TWO_OPERANDS = {
    *(arithmetic.ADD, arithmetic.SUBTRACT, arithmetic.MULTIPLY, arithmetic.DIVIDE, arithmetic.REMAINDER),
    *(arithmetic.POWER, transcendental.ATAN2, transcendental.LOG_ADD_EXP, transcendental.LOG_ADD_EXP2),
}
OF_THE_C_LIBRARY = [
    *sorted(TWO_OPERANDS, key=lambda function: function.name),
    *(arithmetic.RECIPROCAL, arithmetic.SQUARE),
    *(value for value in vars(transcendental).values() if isinstance(value, Function)),
]


def cases(function):
    counts = 2 if function in TWO_OPERANDS else 1
    return zip(*(axis.reshape(-1, 1) for axis in np.meshgrid(*[VALUES] * counts)))


@pytest.mark.parametrize("function", dict.fromkeys(OF_THE_C_LIBRARY), ids=lambda function: function.name)
def test_the_reason_is_the_flag_that_ieee_754_raises(function):
    reasons = {
        "divide by zero": {Reason.POLE},
        "invalid value": {Reason.DOMAIN, Reason.POLE},  # 0 / 0 is both
        "overflow": {Reason.OVERFLOW},
    }
    for operands in cases(function):
        flags = []
        with np.errstate(all="call", under="ignore", call=lambda flag, _, flags=flags: flags.append(flag)):
            result = function.kernel(*operands)
        with np.errstate(all="ignore"):
            if np.isfinite(result).all():
                assert not (function.poles and function.poles(*operands).all()), operands
                assert not function.domain or function.domain(*operands).all(), operands
            else:
                assert function.why_bad(operands, F64) in reasons[flags[0]], operands


@pytest.mark.parametrize(
    ("function", "operands", "reason"),
    [
        (special.LGAMMA, [-3], Reason.POLE),
        (special.LGAMMA, [1e307], Reason.OVERFLOW),
        (special.DIGAMMA, [0], Reason.POLE),
        (special.DIGAMMA, [1e-320], Reason.OVERFLOW),  # about -1/x
        (special.ERF_INV, [1], Reason.POLE),
        (special.ERF_INV, [1.5], Reason.DOMAIN),
        (special.ZETA, [1, 2], Reason.POLE),
        (special.ZETA, [0.5, 2], Reason.DOMAIN),
        (special.POLYGAMMA, [1, -2], Reason.POLE),
        (special.POLYGAMMA, [0.5, 2], Reason.DOMAIN),
        (arithmetic.FUSED_MULTIPLY_ADD, [1e300, 1e300, 1], Reason.OVERFLOW),
        (transcendental.ATAN, [1j], Reason.POLE),
        (transcendental.LOG, [0j], Reason.POLE),
    ],
)
def test_other_functions(function, operands, reason):
    need_module("scipy")
    arrays = [np.array([operand]) * 1.0 for operand in operands]
    with np.errstate(all="ignore"):
        assert not np.isfinite(function.kernel(*arrays)).all()
        assert function.why_bad(arrays, arrays[0].dtype) is reason


@pytest.mark.parametrize(
    ("name", "function", "value", "message"),
    [
        ("my.inverse", lambda x: 1 / x, 0, "inverse(0) is +inf"),
        ("my.safe_log", np.log, 0, "safe_log(0) is -inf"),
        ("my.exp", np.log, 0, "exp(0) is -inf"),
        ("my.log", np.exp, 12, "log(12) overflows f16, whose maximum is 65504"),
        ("my.wide", lambda x: x.astype(float) ** 3, 50, "wide(50) overflows f16, whose maximum is 65504"),
        ("my.table", lambda x: np.full(x.shape, np.inf), 1, "table(1) is +inf"),
    ],
)
def test_a_registered_op_is_judged_by_what_it_does_not_by_its_name(
    name, function, value, message, monkeypatch
):
    monkeypatch.setitem(_ROWS, name, None)  # so that it is gone afterwards
    nanpass.register_op(name, function, elementwise=True)
    module = parse(f"""
    func.func @main(%x: tensor<2xf16>) -> tensor<2xf16> {{
      %y = "{name}"(%x) : (tensor<2xf16>) -> tensor<2xf16>
      return %y : tensor<2xf16>
    }}""")
    assert nanpass.explain(module, np.float16([value, 1])).findings[0].message == message


def test_a_pole_inside_a_larger_op_is_no_overflow():
    need_module("jaxlib")
    module = parse("""
    !t = tensor<1xf32>
    func.func @main(%x: !t, %one: !t, %zero: !t) -> !t {
      %y = "stablehlo.batch_norm_inference"(%x, %one, %zero, %zero, %zero)
        {epsilon = 0.0 : f32, feature_index = 0 : i64} : (!t, !t, !t, !t, !t) -> !t
      return %y : !t
    }""")
    [finding] = nanpass.explain(module, *np.float32([[3], [1], [0]])).findings
    assert (finding.op, finding.message) == ("stablehlo.batch_norm_inference", "3 / 0 is +inf")
