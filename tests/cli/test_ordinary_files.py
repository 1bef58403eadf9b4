"""An export gives the same findings however an editor or a compiler has saved it."""

import json
import shutil
from pathlib import Path

import pytest
from support import FAULTS, need_module

FORMS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "BOM": lambda text: "\ufeff" + text,
    "no final newline": str.rstrip,
    "non-ASCII comment": lambda text: "// größe → 尺寸\n" + text,
    "dump": lambda text: "// -----// IR Dump After CSE (cse) //----- //\n" + text,
    "chunks": lambda text: "func.func private @unused()\n// -----\n" + text + "\n// -----\n",
    "non-ASCII entry": lambda text: text.replace("@main", '@"größe"'),
}


@pytest.mark.parametrize("sample", ["jax_where_gradient", "torch_softplus_overflow"])
@pytest.mark.parametrize("form", FORMS)
def test_the_findings_are_those_of_the_clean_file(nanpass_run, sample, form):
    need_module("iree.compiler")
    folder = Path(shutil.copytree(FAULTS / sample, "modèle 1", copy_function=shutil.copyfile))
    model, expected = folder / "model.mlir", json.loads((folder / "expected.json").read_text())
    model.write_bytes(FORMS[form](model.read_text()).encode())
    done = nanpass_run(model, "--inputs", folder / "inputs.npz", "--json", "-")
    assert done.status == 1, done
    first = json.loads(done.out)["findings"][0]
    assert all(first[key] == expected[key] for key in ("severity", "op", "value"))
    assert any(expected["line"] in place for place in first["locations"])
    line = int(next(place for place in first["locations"] if "model.mlir" in place).split(":")[-2])
    assert first["op"] in model.read_text(encoding="utf-8").split("\n")[line - 1]
