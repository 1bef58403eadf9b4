"""The commands on `.ttir` files."""

import json
import re

import numpy as np
import pytest
from pass_tools import apply_passes
from support import ROOT, need_module

import nanpass
from nanpass.cli import diff, opt, prove, run
from nanpass.reader import tools

DATA = ROOT / "tests" / "data" / "kernels"
BLOCKS, QUANTISE = DATA / "blocks.ttir", DATA / "quantise.ttir"


def factors():
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) for shape in ((20, 24), (24, 18))]


def test_generic_form_with_block_pointers_runs_without_triton(monkeypatch):
    monkeypatch.setattr(tools.TRITON, "is_installed", lambda: False)
    (a, b), module = factors(), nanpass.load(BLOCKS)
    (c,) = nanpass.run(module, a, b, np.zeros((20, 18), np.float32), 20, 18, 24, grid=(2, 2))
    np.testing.assert_allclose(c, a @ b, atol=1e-5)
    with pytest.raises(
        nanpass.ProgramError, match="writes outside `c`, at offset 342; its last element is at 341"
    ):
        nanpass.run(module, a, b, c[1:], 20, 18, 24, grid=(2, 2))


def test_without_triton_its_own_syntax_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(tools.TRITON, "is_installed", lambda: False)
    assert opt.main([str(QUANTISE)]) == 2
    assert "Triton's IR, which only Triton reads: pip install 'nanpass[triton]'" in capsys.readouterr().err


def test_checks_in_a_kernel_with_block_pointers():
    module = apply_passes(BLOCKS, "nanpass-insert-checks,nanpass-lower")
    (a, b), c = factors(), np.zeros((20, 18), np.float32)
    a[19, 0] = b[0, 17] = 1e30
    with pytest.raises(nanpass.ProgramError, match=r"program \[1, 1\], lane \[3, 1\]: inf in `tt.dot"):
        nanpass.run(module, a, b, c, 20, 18, 24, grid=(2, 2))


@pytest.fixture
def inputs(tmp_path):
    need_module("triton")
    x = np.ones((3, 16), np.float32) * [[1], [0], [2]]
    np.savez(
        tmp_path / "inputs.npz", x=x.astype(np.float32), q=np.zeros((3, 16), np.int8), scales=np.zeros(3, "f")
    )
    return ["--inputs", str(tmp_path / "inputs.npz")]


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_file_as_triton_writes_it(saved, inputs, tmp_path, capsys):
    (path := tmp_path / "my kernel.ttir").write_bytes(saved(QUANTISE.read_text()))
    assert run.main([str(path), *inputs, "--grid", "3", "--json", "-", "--source-root", str(DATA)]) == 1
    printed = capsys.readouterr()
    (finding,) = json.loads(printed.out)["findings"]
    line = next(at for at, text in enumerate(QUANTISE.read_text().splitlines(), 1) if "divf %values" in text)
    assert (finding["message"], finding["program"]) == ("0 / 0 is NaN", [1])
    assert finding["locations"][0] == "kernels.py:12:22" and finding["locations"][1].startswith(
        f"{path}:{line}:"
    )
    assert finding["cause"]["message"] == "row 1 of `x` is all zeros"
    assert "(values / scale)" in printed.err


def test_one_program_runs_by_default_and_the_outputs_are_the_written_arrays(inputs, tmp_path, capsys):
    assert run.main([str(QUANTISE), *inputs, "--outputs", str(tmp_path / "out.npz")]) == 0
    assert "no --grid is given, so one program runs" in capsys.readouterr().err
    with np.load(tmp_path / "out.npz") as outputs:
        assert outputs["out0"][:, 0].tolist() == [127, 0, 0] and outputs["out1"][0] == np.float32(1) / 127


def test_first_names_the_program(inputs, capsys):
    assert run.main([str(QUANTISE), *inputs, "--grid", "3", "--first"]) == 1
    assert "NaN at index 0 of `arith.divf at kernels.py:12:22, in program [1]`" in capsys.readouterr().out


def test_two_kernels_are_compared(inputs, tmp_path, capsys):
    (other := tmp_path / "other.ttir").write_text(
        QUANTISE.read_text().replace("1.270000e+02", "1.200000e+02")
    )
    flags = ["--random-inputs", "0", "--grid", "4,1"]
    assert diff.main([str(QUANTISE), str(QUANTISE), *flags]) == 0
    assert diff.main([str(QUANTISE), str(other), *flags]) == 1
    assert "the first change is arith.constant" in capsys.readouterr().out


@pytest.mark.parametrize(
    "main, flags, words",
    [
        (run.main, ["--grid", "2,x"], "a grid is one to three whole numbers"),
        (run.main, ["--grid", "2000000000,9"], "the grid has 18,000,000,000 programs"),
        (run.main, ["--backend", "iree"], "--backend iree does not work on a Triton kernel"),
        (diff.main, ["--backend", "iree"], "--backend iree does not work on a Triton kernel"),
        (prove.main, ["--bounds", "x=0:1"], "a proof does not work on a Triton kernel"),
    ],
)
def test_what_does_not_apply_is_refused(main, flags, words, inputs, capsys):
    assert main([str(QUANTISE), *inputs, *flags]) == 2
    assert words in capsys.readouterr().err


def test_the_line_of_a_librarys_kernel_is_shown_rather_than_its_callers():
    text = BLOCKS.read_text().replace('"kernels.py"', '"lib/site-packages/fast/kernels.py"')
    text = re.sub(r'loc\(("lib/[^)]+)\)', r'loc(callsite(\1 at "train.py":3:0))', text)
    (a, b), c = factors(), np.zeros((20, 18), np.float32)
    a[0, 0] = b[0, 0] = 1e30
    report = nanpass.explain(nanpass.parse(text), a, b, c, 20, 18, 24, grid=(1,))
    assert "--> lib/site-packages/fast/kernels.py:24:" in str(report) and "via: train.py:3" in str(report)


def test_a_grid_is_a_tuple_and_is_only_for_a_kernel():
    with pytest.raises(nanpass.InputError, match="a grid is a tuple"):
        nanpass.run(nanpass.load(BLOCKS), grid=2)
    with pytest.raises(nanpass.InputError, match="grid= is for a Triton kernel"):
        nanpass.run(nanpass.parse("func.func @main() { return }"), grid=(2,))


def test_a_broken_file_is_refused_at_its_line(inputs):
    lines = QUANTISE.read_text().splitlines()
    line = next(at for at, text in enumerate(lines, 1) if "tt.splat" in text)
    with pytest.raises(nanpass.ReadError, match=rf"k.ttir:{line}:\d+: custom op 'tt.splot' is unknown"):
        nanpass.parse("\n".join(lines).replace("tt.splat", "tt.splot"), "k.ttir")
