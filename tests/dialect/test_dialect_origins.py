"""The tracer sees through the ops that the interpreter builds from several primitives."""

import numpy as np
import pytest
from dialect_programs import Program
from support import ROOT

import nanpass
from nanpass.reader import parse


def findings(program, *kept):
    program.results = list(kept)
    report = nanpass.explain(parse(program.text), *program.arrays)
    assert str(report)
    return [(finding.severity, finding.op, finding.value) for finding in report.findings]


def test_a_fully_masked_row():
    text = (
        (ROOT / "examples" / "dialect" / "attention.mlir")
        .read_text()
        .replace("[[false, true]", "[[true, true]")
    )
    first = nanpass.explain(parse(text)).findings[0]
    assert (first.severity, first.op, first.value) == ("error", "nanpass.sub", "nan")


def test_a_replaced_nan_is_only_a_note():
    program = Program()
    x = program.argument(np.float32([1, -1]))
    assert findings(program, program.op("replace_nan", [program.op("log", [x], x[1]), x], x[1])) == [
        ("note", "nanpass.log", "nan")
    ]


@pytest.mark.parametrize("element", ["f4E2M1FN", "f8E4M3FN"])
def test_an_overflow_is_followed_through_mx_blocks(element):
    program, options = Program(), "axis = 0, block_size = 2"
    x = program.argument(np.float32([1, 2, 100, 3]))
    types = f"tensor<4x{element}>", "tensor<2xf8E8M0FNU>"
    parts = program.op("mx_quantize", [program.op("exp", [x], x[1])], *types, options=options)
    restored = program.op("mx_dequantize", parts, x[1], options=options)
    assert findings(program, restored) == [("error", "nanpass.exp", "+inf")]


@pytest.mark.parametrize(
    ("element", "options", "expected"),
    [
        ("i8", "", [("error", "nanpass.cast", "out-of-range")]),
        ("f8E4M3FN", "", [("error", "nanpass.cast", "nan")]),
        ("i8", "saturate", []),
        ("f8E4M3FN", "saturate", []),
    ],
)
def test_a_cast_out_of_range(element, options, expected):
    program = Program()
    result = program.op(
        "cast", [program.argument(np.float32([500]))], f"tensor<1x{element}>", options=options
    )
    assert findings(program, result) == expected


@pytest.mark.parametrize(("op", "result"), [("reduce_sum", "tensor<f32>"), ("matmul", "tensor<2x2xf32>")])
def test_a_sum_that_overflows(op, result):
    program = Program()
    x = program.argument(np.full((2, 2), 3e38, np.float32))
    total = (
        program.op(op, [x, x], result)
        if op == "matmul"
        else program.op(op, [x], result, options="axes = [0, 1]")
    )
    assert findings(program, total) == [("error", f"nanpass.{op}", "+inf")]
