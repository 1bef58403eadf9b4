import io

import llvm_tools
import numpy as np
import pytest
from support import FAULTS, need_module

import nanpass
from nanpass.reader import parse
from nanpass.report.reproducer import reproducer


def assert_reproduces(finding):
    files = reproducer(finding)
    arrays = np.load(io.BytesIO(files["inputs.npz"])).values() if "inputs.npz" in files else ()
    again = nanpass.explain(parse(files["reproducer.mlir"]), *arrays).findings[0]
    assert (again.op, again.value, again.source_places[:1]) == (
        finding.op,
        finding.value,
        finding.source_places[:1],
    )
    return again, files["reproducer.mlir"].decode()


@pytest.mark.parametrize("folder", sorted(FAULTS.iterdir()), ids=lambda path: path.name)
def test_each_fault_is_reproduced(folder):
    need_module("jax" if folder.name.startswith("jax") else "torch_mlir")
    with np.load(folder / "inputs.npz") as inputs:
        finding = nanpass.explain(nanpass.load(folder / "model.mlir"), *inputs.values()).findings[0]
    again, text = assert_reproduces(finding)
    needs_context = finding.op in ("argument", "stablehlo.select")  # its name, or its condition
    assert (again.index, again.message) == (finding.index, finding.message) or needs_context
    if folder.name.startswith("torch"):
        assert finding.op in llvm_tools.mlir_opt(text)


def test_a_large_elementwise_op_is_cut_to_the_element():
    module = parse("""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
        %y = nanpass.log %x : tensor<?xf32>
        return %y : tensor<?xf32>
    }""")
    x = np.arange(100_000, dtype=np.float32)[::-1] - 1
    again, text = assert_reproduces(nanpass.explain(module, x).findings[0])
    assert again.message == "log(0) is -inf" and len(text) < 1000


def test_an_op_on_memrefs_is_reproduced_on_tensors():
    llvm_tools.need_tool("mlir-opt")
    module = parse("""func.func @main(%a: memref<2x2xf16>, %c: memref<2x2xf16>) {
        linalg.matmul ins(%a, %a : memref<2x2xf16>, memref<2x2xf16>) outs(%c : memref<2x2xf16>)
        return
    }""")
    report = nanpass.explain(module, np.full((2, 2), 300, np.float16), np.zeros((2, 2), np.float16))
    assert "linalg.matmul" in llvm_tools.mlir_opt(assert_reproduces(report.findings[0])[1])
