"""A NaN that a fused body makes and then casts or compares."""

import llvm_tools
import numpy as np
import pytest
from pass_tools import apply_passes

import nanpass
from nanpass.reader import to_text

EACH, ALL = "affine_map<(i) -> (i)>", "affine_map<(i) -> ()>"
ROOT = "%root = math.sqrt %in : f32\n"
CAST = ROOT + "%value = arith.fptosi %root : f32 to i32\n"
COUNT = (
    ROOT
    + """%one = arith.constant 1.0 : f32
    %large = arith.cmpf ogt, %root, %one : f32
    %bit = arith.extui %large : i1 to i32
    %value = arith.addi %out, %bit : i32
"""
)


def generic(body, output_map=EACH, element="i32"):
    kind, shape = ("parallel", "?x") if output_map == EACH else ("reduction", "")
    result = f"tensor<{shape}{element}>"
    return around(
        f"""%y = linalg.generic {{indexing_maps = [{EACH}, {output_map}], iterator_types = ["{kind}"]}}
            ins(%x : tensor<?xf32>) outs(%zeros : {result}) {{
        ^bb0(%in: f32, %out: {element}):
          {body}
          linalg.yield %value : {element}
        }} -> {result}""",
        result,
        element,
    )


def around(op, result, element="i32"):
    return f"""
    func.func @main(%x: tensor<?xf32>) -> {result} {{
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %empty = tensor.empty({"%n" if "?" in result else ""}) : {result}
      %zero = arith.constant {"0" if element == "i32" else "0.0"} : {element}
      %zeros = linalg.fill ins(%zero : {element}) outs(%empty : {result}) -> {result}
      {op}
      return %y : {result}
    }}"""


PROGRAMS = {
    "cast": (generic(CAST), 1, "linalg.generic"),
    "count": (generic(COUNT, ALL), 0, "linalg.generic"),
    "maximum": (generic(ROOT + "%value = arith.maxnumf %root, %out : f32", ALL, "f32"), 0, "linalg.generic"),
    "map": (
        around(
            f"""%y = linalg.map ins(%x : tensor<?xf32>) outs(%empty : tensor<?xi32>) {{acme.tag}}
                (%in: f32, %out: i32) {{ {CAST} linalg.yield %value : i32 }}""",
            "tensor<?xi32>",
        ),
        1,
        "linalg.map",
    ),
    "reduce": (
        around(
            f"""%y = linalg.reduce ins(%x : tensor<?xf32>) outs(%zeros : tensor<i32>) dimensions = [0]
                (%in: f32, %out: i32) {{ {COUNT} linalg.yield %value : i32 }}""",
            "tensor<i32>",
        ),
        0,
        "linalg.reduce",
    ),
}


@pytest.mark.parametrize("bufferised", [False, True], ids=["tensors", "memrefs"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_nan_is_caught_and_nothing_else_changes(name, bufferised):
    text, index, op = PROGRAMS[name]
    text = llvm_tools.mlir_opt(text, *(llvm_tools.BUFFERIZE if bufferised else ()))
    checked = apply_passes(text, "nanpass-guard-casts,nanpass-insert-checks")
    message = f"NaN at index {index} of `math.sqrt in {op}"
    with pytest.raises(nanpass.NanCheckError, match=message):
        nanpass.run(checked, np.float32([4, -1, np.inf]))
    lowered = apply_passes(checked, "nanpass-lower")
    with pytest.raises(llvm_tools.Aborted, match=message):
        llvm_tools.run(lowered, [4, -1, 9])
    np.testing.assert_array_equal(llvm_tools.run(lowered, [4, 1, 9]), llvm_tools.run(text, [4, 1, 9]))

    assert to_text(apply_passes(checked, "nanpass-insert-checks")) == to_text(checked)
    stripped = apply_passes(to_text(checked), "nanpass-strip-checks")
    assert llvm_tools.mlir_opt(stripped) == llvm_tools.mlir_opt(apply_passes(text, "nanpass-guard-casts"))


def test_an_inf_keeps_its_sign_through_a_reduction():
    checked = apply_passes(generic(COUNT.replace("math.sqrt", "math.log"), ALL), "nanpass-insert-checks")
    with pytest.raises(nanpass.NanCheckError, match="-inf at index 0 of `math.log"):
        nanpass.run(checked, np.float32([4, 0, 9]))


@pytest.mark.parametrize(
    "body",
    [
        "%value = arith.fptosi %in : f32 to i32",
        "%wide = arith.extf %in : f32 to f64\n%value = arith.fptosi %wide : f64 to i32",
    ],
)
def test_a_body_that_makes_no_nan_gets_no_output(body):
    assert "nanpass_inserted" not in to_text(apply_passes(generic(body), "nanpass-insert-checks"))


def test_the_tracer_names_the_op_in_the_body():
    checked = apply_passes(generic(CAST), "nanpass-guard-casts,nanpass-insert-checks")
    assert [finding.op for finding in nanpass.explain(checked, np.float32([4, -1])).findings] == ["math.sqrt"]


def test_a_memref_that_gave_an_output_its_sizes_is_still_checked():
    text = f"""
    func.func @main(%x: memref<?xf32>) {{
      linalg.map ins(%x : memref<?xf32>) outs(%x : memref<?xf32>) (%in: f32, %out: f32) {{
        {ROOT}
        %value = arith.maxnumf %root, %in : f32
        linalg.yield %value : f32
      }}
      linalg.exp ins(%x : memref<?xf32>) outs(%x : memref<?xf32>)
      return
    }}"""
    with pytest.raises(nanpass.NanCheckError, match="inf at index 1 of `math.exp"):
        nanpass.run(apply_passes(text, "nanpass-insert-checks"), np.float32([1, 100]))
