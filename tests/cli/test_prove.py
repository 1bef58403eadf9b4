import json
from pathlib import Path

import numpy as np
import pytest
from support import need_tool

from nanpass.cli import prove, run

MODEL = """
func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %z = arith.divf %x, %y : tensor<4xf32>
  return %z : tensor<4xf32>
}
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    need_tool("mlir-opt")
    monkeypatch.chdir(tmp_path)
    Path("model.mlir").write_text(MODEL)
    np.savez("in.npz", x=np.ones(4, np.float32), y=np.ones(4, np.float32))

    def call(words, main=prove.main):
        status = main(words.split())
        return status, *capsys.readouterr()

    return call


def test_each_verdict_has_its_status(command):
    assert command("model.mlir --bounds x=-5:5 --bounds 1=1:2")[0] == 0
    assert command("model.mlir --inputs in.npz --bounds y=0:1")[0] == 1
    status, out, _ = command("model.mlir --bounds x=0:0 --bounds y=1e-40:1 --seconds 0.3")
    assert status == 3 and "model.mlir:3" in out and "may be NaN" in out


def test_a_saved_witness_fails_again_and_can_be_proved_again(command):
    status, out, err = command("model.mlir --bounds *=-1:1 --save step --json - --html page.html")
    assert status == 1 and json.loads(out)["verdict"] == "fails" and "fails: an input" in err
    assert "arith.divf" in Path("page.html").read_text()
    assert command("step", run.main)[0] == 1
    assert command("step --bounds y=1:2")[0] == 0


def test_nothing_is_saved_of_a_proof(command):
    assert command("model.mlir --bounds *=1:2 --save step")[0] == 0 and not Path("step").exists()


def test_a_bound_in_a_file(command):
    np.save("low.npy", [1, 1, 0, 1])
    status, out, _ = command("model.mlir --inputs in.npz --bounds y=low.npy:2")
    assert status == 1 and "element: [2]" in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "give --bounds"),
        ("--bounds x", "NAME=LOW:HIGH"),
        ("--bounds x=0..1", "NAME=LOW:HIGH"),
        ("--bounds x=a:1", "neither a number"),
        ("--bounds x=0:1 --bounds x=0:2", "twice"),
        ("--bounds x=0:1", "arg1 (y) has neither bounds nor a value"),
        ("--bounds z=0:1", "names no array"),
        ("--bounds *=2:1", "wrong way round"),
        ("--bounds *=1:2 --seconds 0", "seconds"),
        ("--bounds *=1:2 --json model.mlir", "model.mlir"),
        ("--bounds *=1:2 --save in.npz", "not a folder"),
        ("--bounds *=1:2 --json a --html a", "same file"),
    ],
)
def test_bad_flags(command, words, message):
    status, out, err = command(f"model.mlir {words}")
    assert (status, out) == (2, "") and message in err and Path("model.mlir").read_text() == MODEL
