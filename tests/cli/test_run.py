import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from support import FAULTS, ROOT, need_module

from nanpass.cli import opt
from nanpass.cli.run import parser
from nanpass.terminal import one_line, printable


def program(body, type_="tensor<3xf32>"):
    return f"func.func @main(%x: T) -> T {{\n{body}\nreturn %y : T\n}}".replace("T", type_)


EXP = program('%y = math.exp %x : T loc("net.py":2:4)')
# An inf that is divided away, where the largest finite value would give another result.
HIDDEN = program("%e = math.exp %x : T\n%y = arith.divf %x, %e : T")
CHECKED = program('%y = math.exp %x : T\nnanpass.check %y, "logits" : T')
INPUTS = ("--inputs", "x.npy")


@pytest.fixture(autouse=True)
def large_input(nanpass_run):
    np.save("x.npy", np.float32([0, 100, 1]))


def test_a_healthy_run_says_so_in_one_line(nanpass_run):
    done = nanpass_run(*INPUTS, "--json", "report.json", model=program("%y = arith.negf %x : T"))
    assert (done.status, done.out.count("\n"), done.err) == (0, 1, "")
    assert json.loads(Path("report.json").read_text())["findings"] == []


def test_a_finding_gives_status_1_and_still_every_file(nanpass_run):
    done = nanpass_run(*INPUTS, "--outputs", "results", "--json", "report.json", model=EXP)
    assert done.status == 1 and "math.exp" in done.out and "\x1b" not in done.out
    np.testing.assert_allclose(np.load("results")["out0"], [1, np.inf, np.e], rtol=1e-6)
    assert json.loads(Path("report.json").read_text())["findings"][0]["index"] == [1]


@pytest.mark.parametrize(
    ("model", "flags", "status"),
    [
        (EXP, ["--fail-on", "never"], 0),
        (EXP, ["--fail-on", "warning"], 1),
        (HIDDEN, [], 0),
        (HIDDEN, ["--fail-on", "warning"], 1),
        (CHECKED, ["--fail-on", "never"], 1),
        (CHECKED, ["--first"], 1),
        (EXP, ["--allow", "math.exp"], 0),
        (EXP, ["--allow", "math.log", "--allow", "net.py:2"], 0),
        (EXP, ["--allow", "net.py:3"], 1),
    ],
)
def test_exit_status(nanpass_run, model, flags, status):
    assert nanpass_run(*INPUTS, *flags, model=model).status == status


def test_first_stops_at_a_check_and_leaves_old_outputs_alone(nanpass_run):
    Path("out.npz").write_bytes(b"old")
    done = nanpass_run(*INPUTS, "--first", "--outputs", "out.npz", model=EXP)
    assert done.status == 1 and "+inf at index 1 of `math.exp at net.py:2:4`" in done.out
    assert Path("out.npz").read_bytes() == b"old" and "out.npz is not written" in done.err


@pytest.mark.parametrize("folder", sorted(FAULTS.glob("torch_*")), ids=lambda folder: folder.name)
def test_first_names_the_source_line_of_a_torch_fault(nanpass_run, folder):
    need_module("iree.compiler")
    expected = json.loads((folder / "expected.json").read_text())
    done = nanpass_run(folder / "model.mlir", "--inputs", folder / "inputs.npz", "--first")
    assert done.status == 1
    assert re.search(rf"at index \d+ of `{expected['op']} .*{expected['line']}:", done.out)


def test_first_checks_the_arguments_of_a_private_entry(nanpass_run):
    model = program("%y = arith.negf %x : T").replace("@main", "private @helper")
    assert nanpass_run(*INPUTS, "--first", model=model).out == "ok: no check failed\n"
    np.save("x.npy", np.float32([0, 0, np.nan]))
    done = nanpass_run(*INPUTS, "--first", model=model)
    assert done.status == 1 and "NaN at index 2 of `argument 0" in done.out


def test_a_check_that_was_lowered_to_a_status_still_fails_the_run(nanpass_run):
    Path("checked.mlir").write_text(CHECKED.replace("return %y", "return %x"))
    assert not opt.main(["checked.mlir", "-p", "nanpass-lower{mode=status}", "-o", "lowered.mlir"])
    done = nanpass_run("lowered.mlir", *INPUTS, "--fail-on", "never")
    assert done.status == 1 and "`logits`" in done.out


def test_a_misspelt_allowance_is_mentioned(nanpass_run):
    assert "did you mean math.exp?" in nanpass_run(*INPUTS, "--allow", "math.ex", model=EXP).err


def test_json_can_take_standard_output(nanpass_run):
    done = nanpass_run(*INPUTS, "--json", "-", model=EXP)
    assert json.loads(done.out)["schema"] == 1 and "math.exp" in done.err


def test_the_model_may_follow_the_inputs(nanpass_run):
    Path("net.mlir").write_text(EXP)
    assert nanpass_run(*INPUTS, "net.mlir").status == 1


def test_flush_subnormals(nanpass_run):
    np.save("x.npy", np.float32([1e-40, 1, 1]))
    model = program("%y = arith.divf %x, %x : T")
    assert nanpass_run(*INPUTS, model=model).status == 0
    assert nanpass_run(*INPUTS, "--flush-subnormals", model=model).status == 1


def test_source_root_finds_the_source_line(nanpass_run, tmp_path_factory):
    (root := tmp_path_factory.mktemp("sources")).joinpath("net.py").write_text("\ny = exp(logits)\n")
    assert "exp(logits)" not in nanpass_run(*INPUTS, model=EXP).out
    assert "exp(logits)" in nanpass_run(*INPUTS, "--source-root", root, model=EXP).out


def test_the_reproducer_runs_to_the_same_finding(nanpass_run):
    model = program("%a = arith.addf %x, %x : T\n%b = math.exp %a : T\n%y = arith.subf %b, %b : T")
    assert nanpass_run(*INPUTS, "--reproducer", "new/bug", model=model).status == 1
    (small,) = Path("new/bug").iterdir()
    (finding,) = json.loads(nanpass_run(small, "--json", "-").out)["findings"]
    assert (finding["op"], finding["value"]) == ("math.exp", "+inf") and "addf" not in small.read_text()
    assert nanpass_run(small, "--reproducer", "new/bug").is_refusal("an input of this run")


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--ouputs", "a"], "did you mean --outputs?"),
        (["--out=a"], "did you mean --outputs?"),
        (["--backend", "tpu"], "numpy"),
        (["--max-loop-steps", "-1"], "not a positive"),
        (["--random-inputs", "1"], "not both"),
        (["--first", "--allow", "math.exp"], "--first"),
        (["--ranges", "--backend", "xla"], "--ranges"),
        (["--source-root", "nowhere"], "nowhere is not a folder"),
        (["--reproducer", "x.npy"], "x.npy is not a folder"),
        (["--json", "a", "--outputs", "./a"], "the same file"),
        (["--outputs", "./model.mlir"], "an input of this run"),
        (["--json", "x.npy"], "an input of this run"),
        (["--inputs", "missing.npy"], "missing.npy: No such file"),
        (["--outputs", "old", "--json", "missing/report.json"], "cannot write missing/report.json"),
        (["--json", "old", "--outputs", "missing/out.npz"], "cannot write missing/out.npz"),
        (["--json", "old", "--entry", "missing"], "missing"),
    ],
)
def test_a_bad_flag_is_refused_and_changes_no_file(nanpass_run, flags, phrase):
    Path("old").write_text("old")
    assert nanpass_run(*INPUTS, *flags, model=EXP).is_refusal(phrase)
    assert Path("old").read_text() == "old" and sorted(os.listdir()) == ["model.mlir", "old", "x.npy"]


@pytest.mark.parametrize(
    ("model", "phrases"),
    [
        (program("%y = math.exp %z : T"), ["model.mlir:2:", "^"]),
        (EXP[:60], ["model.mlir:"]),
        (program('%y = "acme.blur"(%x) : (T) -> T'), ["acme.blur", "model.mlir:2:"]),
        (program("%y = arith.constant dense_resource<__elided__> : T"), ["elided"]),
    ],
)
def test_a_bad_model_is_refused(nanpass_run, model, phrases):
    assert nanpass_run(*INPUTS, model=model).is_refusal(*phrases)


def test_a_missing_model_is_named(nanpass_run):
    assert nanpass_run("missing.mlir").is_refusal("missing.mlir")


def test_an_internal_error_is_one_message(nanpass_run, monkeypatch):
    monkeypatch.setattr("nanpass.api.trace", lambda *_, **__: 1 / 0)
    done = nanpass_run(*INPUTS, model=EXP)
    assert done.status == 2 and done.err.count("\n") == 1 and "internal error (ZeroDivisionError" in done.err


@pytest.mark.parametrize("flags", [[], ["--first"], ["--ranges"], ["--entry", "\x1b[2J"]])
def test_control_characters_do_not_reach_the_terminal(nanpass_run, flags):
    model = CHECKED.replace("logits", r"a\1B[2J\E2\80\AEb")
    model = model.replace("\nnanpass.check", r' loc("\1B]0;title\07.py":1:1)' + "\nnanpass.check")
    done = nanpass_run(*INPUTS, *flags, model=model)
    assert done.status and not re.search("[\x1b\x07\u202e]", done.out + done.err)


def test_printable_keeps_ordinary_text():
    assert printable("größe\t−∞\n\r\x9b\u2066\udcff") == "größe\t−∞\n\\r\\x9b\\u2066\\udcff"
    assert one_line("a\nb\tc") == "a\\nb\\tc"


def test_colour_follows_the_environment(nanpass_run, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[" in nanpass_run(*INPUTS, model=EXP).out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in nanpass_run(*INPUTS, model=EXP).out


def test_version(nanpass_run):
    assert re.fullmatch(r"nanpass-run \d+\.\d+\S*\n", nanpass_run("--version").out)


def test_the_manual_lists_every_flag():
    manual = (ROOT / "docs" / "running.md").read_text(encoding="utf-8")
    assert {
        flag for flag in re.findall(r"--[a-z][\w-]+", parser().format_help()) if f"`{flag}" not in manual
    } == set()


def test_the_origin_in_the_demo_is_found(nanpass_run):
    need_module("jax")
    example = ROOT / "examples" / "attention"
    done = nanpass_run(example / "model.mlir", "--inputs", example / "inputs.npz")
    assert done.status == 1 and "stablehlo.exponential" in done.out and "jnp.exp(scores)" in done.out
