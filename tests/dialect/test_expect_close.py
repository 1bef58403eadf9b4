import llvm_tools
import numpy as np
import pytest
from dialect_programs import WAYS, lowered, run

import nanpass
from nanpass.errors import ProgramError
from nanpass.reader import parse
from nanpass.status import decode_status


def program(type_, options=""):
    body = f"nanpass.expect_close %a, %b{options} : {type_}"
    return f"func.func @main(%a: {type_}, %b: {type_}) -> {type_} {{\n{body}\nfunc.return %a : {type_}\n}}"


@WAYS
def test_a_failure_names_the_label_and_the_index(way):
    text, actual = (
        program("tensor<2x?xf32>", ', tolerance = 0.5, label = "logits"'),
        np.ones((2, 2), np.float32),
    )
    assert run(way, text, actual, actual + 0.25)[0].tolist() == actual.tolist()
    with pytest.raises((ProgramError, llvm_tools.Aborted)) as caught:
        run(way, text, actual, np.float32([[1, 1], [1.5, 9]]))
    assert "`logits` is not within 0.5 of what was expected at index 2" in str(caught.value)


@pytest.mark.parametrize("way", ["interpreted", "lowered"])
@pytest.mark.parametrize(
    ("type_", "a", "b", "tolerance", "is_close"),
    [
        ("f32", np.float32(1), np.float32(1 - 2**-24), None, True),
        ("f32", np.float32(1), np.float32(1 + 2**-23), None, False),
        ("f32", np.float32("nan"), np.float32("nan"), 1e30, False),
        ("f64", np.inf, np.inf, 1e30, False),
        # As an f32, 0.7 is below the f64 0.7, and 0.1 is above the f64 0.1.
        ("f32", np.float32(0.7), np.float32(0), 0.7, True),
        ("f32", np.float32(0.1), np.float32(0), 0.1, False),
        ("f32", np.float32(1), np.float32(1), 1e-300, True),
        ("f32", np.float32(3e38), np.float32(0), 1e300, True),
        ("f16", np.float16(2048), np.float16(-1), 2048.5, True),
        ("ui8", np.uint8(3), np.uint8(5), 2.5, True),
        ("ui8", np.uint8(3), np.uint8(5), 2.0, False),
        ("i8", np.int8(127), np.int8(-128), 255.0, False),
        ("i8", np.int8(127), np.int8(-128), 255.5, True),
        ("i64", 2**62, 2**62 + 1, None, False),
    ],
)
def test_what_is_close(way, type_, a, b, tolerance, is_close):
    text = program(type_, "" if tolerance is None else f", tolerance = {tolerance:.17e}")
    if is_close:
        assert run(way, text, a, b)[0] == a
    else:
        with pytest.raises(ProgramError, match="the values are not within .* at index 0"):
            run(way, text, a, b)


def test_it_is_a_flag_in_status_mode():
    module = lowered(program("tensor<2xf32>"), mode="status")
    ones = np.ones(2, np.float32)
    assert not decode_status(module, nanpass.run(module, ones, ones)[-1])
    assert decode_status(module, nanpass.run(module, ones, -ones)[-1]).first.kind == "condition"


def test_explain_does_not_call_the_run_clean():
    ones = np.ones(2, np.float32)
    assert "not within" in str(nanpass.explain(parse(program("tensor<2xf32>")), ones, -ones))
