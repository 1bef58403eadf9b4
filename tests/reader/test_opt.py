import subprocess
import sys

import pytest

from nanpass.cli.opt import main

PROGRAM = "func.func @main(%x: f32) -> f32 {\n  %0 = math.exp %x : f32\n  return %0 : f32\n}\n"


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "in.mlir"
    path.write_text(PROGRAM)
    return path


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-p", "nanpass-insert-check"], "did you mean nanpass-insert-checks?"),
        (["-p", "guard-casts"], "did you mean nanpass-guard-casts?"),
        (["-p", "nanpass-guard-casts{mod=nan}"], "did you mean mode?"),
        (["-p", "nanpass-guard-casts{mode=saturated}"], "is nan or saturate, not 'saturated'"),
        (["-p", "nanpass-insert-checks{enabled=maybe}"], "is true or false, not 'maybe'"),
        (["-p", "dce{"], "cannot read the list of passes"),
        (["--print-op-generi"], "did you mean --print-op-generic?"),
        (["--max-region-depth", "0"], "not a positive whole number"),
    ],
)
def test_a_bad_flag_exits_2_with_the_nearest_name(path, capsys, flags, message):
    assert main([str(path), *flags]) == 2
    assert message in capsys.readouterr().err


def test_the_output_may_be_the_input(path):
    assert main([str(path), "-p", "nanpass-insert-checks", "-o", str(path)]) == 0
    assert "nanpass.check %0" in path.read_text()


def test_a_failure_in_a_later_chunk_leaves_the_output_as_it_was(path, tmp_path, capsys):
    path.write_text(PROGRAM + "// -----\n" + PROGRAM.replace("%x : f32", "%y : f32"))
    output = tmp_path / "out.mlir"
    output.write_text("before")
    assert main([str(path), "--split-input-file", "-o", str(output)]) == 2
    assert "in.mlir:7:" in capsys.readouterr().err
    assert output.read_text() == "before"
    assert sorted(tmp_path.iterdir()) == [path, output]


def test_an_empty_file_is_an_empty_module(path, capsys):
    path.write_text("")
    assert main([str(path), "-p", "nanpass-insert-checks,nanpass-lower"]) == 0
    assert capsys.readouterr().out.split() == ["builtin.module", "{", "}"]


def in_a_new_process(code, text):
    return subprocess.run(
        [sys.executable, "-c", code], input=text, capture_output=True, text=True, check=True
    ).stdout


def test_a_plain_file_on_stdin_needs_no_other_package_or_process():
    code = """import subprocess, sys
subprocess.Popen = None
from nanpass.cli.opt import main
assert main(["-p", "nanpass-insert-checks"]) == 0
assert not {"jax", "jaxlib", "iree", "scipy", "torch", "torch_mlir"} & set(sys.modules)"""
    assert "math.exp at <stdin>:2:8" in in_a_new_process(code, PROGRAM)


def test_the_region_limit_can_be_raised():
    text = "func.func @f(%c: i1) {\n" + "scf.if %c {\n" * 120 + "}" * 120 + " return }"
    code = "import sys; from nanpass.cli.opt import main; sys.argv[1:] = ['--max-region-depth=400']; main()"
    assert in_a_new_process(code, text).count("scf.if") == 120


def test_a_diagnostic_does_not_replace_the_output_file(path, capsys):
    path.write_text(wrong := PROGRAM.replace("-> f32", "-> f64"))
    assert main([str(path), "--verify-diagnostics", "-o", str(path)]) == 0
    assert "in.mlir:3:3" in capsys.readouterr().out
    assert path.read_text() == wrong
