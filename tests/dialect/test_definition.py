import importlib.util
import re

import llvm_tools
import numpy as np
import pytest
from dialect_programs import lowered
from float_formats import FORMATS
from hypothesis import example, given
from hypothesis import strategies as st
from support import ROOT
from xdsl.context import Context
from xdsl.parser import Parser

import nanpass
from nanpass.dialects import NANPASS
from nanpass.dialects.constants import ScalarAttr
from nanpass.interpreter.registry import rows_of
from nanpass.reader import parse, to_text
from nanpass.scalars.typed import F32, F64, scalar_type
from nanpass.transforms.insert_checks import InsertChecksPass

IRDL = f"--irdl-file={ROOT / 'dialects' / 'nanpass.irdl.mlir'}"
EVERY_OP = (ROOT / "filecheck" / "dialect" / "roundtrip.mlir").read_text()
NAMES = {op.name for op in NANPASS.operations}
CONTEXT = Context()
CONTEXT.load_dialect(NANPASS)


def test_the_generated_files_are_in_step():
    spec = importlib.util.spec_from_file_location("generate", ROOT / "dialects" / "generate.py")
    generate = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(generate)
    for path, text in generate.GENERATED.items():
        assert path.read_text(encoding="utf-8") == text(), "run `python dialects/generate.py`"


def test_every_op_has_a_row_and_a_round_trip():
    assert set(rows_of("nanpass")) == NAMES
    assert {op.name for op in parse(EVERY_OP).walk()} >= NAMES - {"nanpass.check", "nanpass.held"}


def test_real_mlir_verifies_every_op_once_lowered():
    assert "linalg.generic" in llvm_tools.mlir_opt(lowered(EVERY_OP))


@pytest.mark.parametrize("flag", [IRDL, "--allow-unregistered-dialect"], ids=["irdl", "unregistered"])
def test_real_mlir_gives_every_op_back_unchanged(flag):
    module = parse(EVERY_OP)
    InsertChecksPass().apply(Context(), module)
    back = parse(llvm_tools.mlir_opt(to_text(module, generic=True), flag))
    before, after = (
        [(op.name, op.attributes) for op in m.walk() if op.name in NAMES] for m in (module, back)
    )
    assert before == after


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ('"nanpass.add"(%x, %x) : (f32, f32) -> f16', "expected 'f32' but got 'f16'"),
        ('"nanpass.compare"(%x, %x) {predicate = "near"} : (f32, f32) -> i1', "does not satisfy"),
        ('"nanpass.matmul"(%x, %x) : (f32, f32) -> f32', "builtin.tensor"),
    ],
)
def test_the_irdl_constrains(op, message):
    with pytest.raises(AssertionError, match=message):
        llvm_tools.mlir_opt(f"func.func @f(%x: f32) {{\n%0 = {op}\nreturn\n}}", IRDL)


def reparsed(scalar):
    return Parser(CONTEXT, str(ScalarAttr.of(scalar))).parse_attribute().scalar


@pytest.mark.parametrize("name", [name for name, format_ in FORMATS.items() if format_.width >= 8])
def test_a_narrow_scalar_keeps_its_bits_in_text(name):
    width = FORMATS[name].width
    scalars = [scalar_type(name)(bits=bits) for bits in range(0, 1 << width, 1 if width == 8 else 127)]
    assert list(map(reparsed, scalars)) == scalars


@given(st.integers(0, 2**64 - 1))
@example(0x15AE43FD << 32)  # its shortest digits, read as an f64 and then rounded, give its neighbour
@example(1 << 63)
def test_a_wide_scalar_keeps_its_bits_in_text(bits):
    for scalar in (F64(bits=bits), F32(bits=bits >> 32)):
        assert reparsed(scalar) == scalar


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("constant 256 : ui8", "U8 refuses 256"),
        ("constant 1.5 : i32", "I32 refuses 1.5"),
        ("constant 1.0e5 : f16", "F16 refuses 100000.0: it is out of range"),
        ("constant 0x10000 : f16", "not a pattern of 16 bits"),
        ("constant 0.0 : f8E8M0FNU", "it has no zero"),
        ("constant 1.0 : f4E2M1FN", "has no scalar"),
        ("constant 1 : i1", None),
        ("constant 2 : i1", "Bool refuses 2.0"),
        ("constant 1 : index", "no scalar type has that name"),
        ("cast %x, saturated : (f32) -> i8", "expected `rounding` or `saturate`"),
        ("compare %x, %x, predicate = near : (f32, f32) -> i1", "expected one of eq, ne"),
        ("compare %x, %x : (f32, f32) -> i1", "predicate"),
        ("add %x : f32", "operand"),
    ],
)
def test_bad_text_gets_a_message(text, message):
    text = f"func.func @f(%x: f32) {{\n%0 = nanpass.{text}\nfunc.return\n}}"
    if message is None:
        assert "nanpass.constant true" in to_text(parse(text))
    else:
        with pytest.raises(nanpass.NanpassError, match=re.escape(message)):
            parse(text)


@pytest.mark.parametrize(
    ("name", "origins"), [("attention", []), ("mx_quantize", []), ("softmax_overflow", ["nanpass.exp"])]
)
def test_the_examples(name, origins):
    path = ROOT / "examples" / "dialect" / f"{name}.mlir"
    report = nanpass.explain(nanpass.load(path))
    assert [finding.op for finding in report.findings] == origins
    assert str(report).startswith("error" if origins else "ok")
    np.testing.assert_allclose(llvm_tools.run(lowered(path.read_text()))[0], report.outputs[0], 1e-6)
