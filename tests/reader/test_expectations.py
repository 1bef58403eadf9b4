"""`--verify-diagnostics` on files with `expected-error` comments."""

import subprocess

import pytest
from support import need_tool

from nanpass.cli.opt import main

WRONG = "return %x : f32"
NEAR = "doesn't match function result type"


def function(*lines, result="f64"):
    return "\n".join([f"func.func @f(%x: f32) -> {result} {{", *lines, "}", ""])


def verify(tmp_path, text, *flags):
    (path := tmp_path / "in.mlir").write_text(text, newline="")
    return main([str(path), "--verify-diagnostics", "--split-input-file", *flags])


@pytest.mark.parametrize(
    "text",
    [
        function(f"{WRONG} // expected-error {{{{{NEAR}}}}}"),
        function(f"// expected-error@+1 {{{{{NEAR}}}}}", WRONG),
        function(f"// expected-error @+1 {{{{{NEAR}}}}}", WRONG).replace("\n", "\r\n"),
        function(WRONG, "", f"// expected-error @-2 {{{{{NEAR}}}}}"),
        function(f"// expected-error @below {{{{{NEAR}}}}}", WRONG),
        function(WRONG, f"// expected-error @above {{{{{NEAR}}}}}"),
        function(f"// expected-error @below {{{{{NEAR}}}}}", "", WRONG),
        function("// expected-error-re @below {{operand {{[0-9]+}} ('f32')}}", WRONG),
        function("// expected-error @below {{operand {{[0-9]+}} ('f32')}}", WRONG),
        function(f"// expected-error {{{{{NEAR}}}}}", WRONG),
        function("// expected-error @+1 {{another text}}", WRONG),
        function(f"// expected-warning @+1 {{{{{NEAR}}}}}", WRONG),
        function("// expected-error @+1 {{never}}", WRONG, result="f32"),
        function("// expected-remark @+1 {{never}}", WRONG, result="f32"),
        function("// expected-error @+1 {{undeclared SSA value}}", "return %y : f64"),
        function("// expected-note @+1 {{previously defined}}", "%y = math.exp %x : f32",
                 "// expected-error @+1 {{redefinition}}", "%y = math.exp %x : f32", WRONG, result="f32"),
        function(WRONG, result="f32") + "// -----\n" + function(f"{WRONG} // expected-error {{{{{NEAR}}}}}"),
        function("%m = memref.alloca() : memref<f32> // expected-error {{never}}", "return", result="()"),
        function(WRONG) + "// -----\n" + function(f"// expected-error @+1 {{{{{NEAR}}}}}", WRONG),
    ],
)  # fmt: skip
def test_the_status_is_that_of_mlir_opt(tmp_path, text):
    status = verify(tmp_path, text)
    command = [need_tool("mlir-opt"), tmp_path / "in.mlir", "--verify-diagnostics", "--split-input-file"]
    assert status == subprocess.run(command, capture_output=True).returncode


def test_each_failure_is_named_and_the_output_file_is_kept(core, tmp_path, capsys):
    (output := tmp_path / "out.mlir").write_text("before")
    text = function("// expected-error @+1 {{never}}", WRONG, result="f32") + "// -----\n" + function(WRONG)
    assert verify(tmp_path, text, "-o", str(output)) == 1
    errors = capsys.readouterr().err
    assert 'in.mlir:2: expected error "never" was not produced' in errors
    assert "in.mlir:7: unexpected error: 'func.return' op" in errors
    assert output.read_text() == "before"


@pytest.mark.parametrize(
    ("comment", "status"), [("// expected-warning @+1 {{may delete the test}}", 0), ("", 1)]
)
def test_a_passs_warning_must_be_expected(core, tmp_path, comment, status):
    tested = function(
        comment, "%y = arith.cmpf uno, %x, %x fastmath<nnan> : f32", "return %y : i1", result="i1"
    )
    text = tested + "// -----\n" + function("// expected-error @+1 {{'func.return' op}}", WRONG)
    assert verify(tmp_path, text, "-p", "nanpass-keep-nans{warn-only=true}") == status


def test_a_wrong_pattern_is_refused(tmp_path, capsys):
    assert verify(tmp_path, function("// expected-error-re @+1 {{a {{(}} b}}", WRONG)) == 2
    assert "in.mlir:2: this regular expression is wrong" in capsys.readouterr().err
