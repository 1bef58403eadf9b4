"""What an output argument held before the call is no fault, unless the function reads it."""

import numpy as np
import pytest
from pass_tools import apply_passes

import nanpass
from nanpass.reader import to_text

M, T = "memref<2xf32>", "tensor<2xf32>"
HALF = "memref<1xf32, strided<[1], offset: ?>>"
FILL = f"linalg.fill ins(%one : f32) outs(%out : {M})\n"
STORE = f"memref.store %one, %out[%c0] : {M}\n"


def program(body, type_=M):
    return f"""
    func.func private @fill(%out: {M}) {{
      %one = arith.constant 1.0 : f32
      {FILL}
      return
    }}
    func.func @main(%out: {type_}) {{
      %one = arith.constant 1.0 : f32
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      {body}
      return
    }}"""


def tiles(op):
    return f"""%y = scf.for %i = %c0 to %c2 step %c1 iter_args(%so_far = %out) -> {T} {{
        %old = tensor.extract_slice %so_far[%i] [1] [1] : {T} to tensor<1xf32>
        %new = {op} outs(%old : tensor<1xf32>) -> tensor<1xf32>
        %next = tensor.insert_slice %new into %so_far[%i] [1] [1] : tensor<1xf32> into {T}
        scf.yield %next : {T}
      }}
      %first = tensor.extract %y[%c0] : {T}"""


OUTPUTS = {
    "whole": program(FILL + f"linalg.add ins(%out, %out : {M}, {M}) outs(%out : {M})"),
    "in a callee": program(f"func.call @fill(%out) : ({M}) -> ()\n%x = memref.load %out[%c1] : {M}"),
    "a part that is read back": program(STORE + f"%x = memref.load %out[%c0] : {M}"),
    "by tiles": program(f"""scf.for %i = %c0 to %c2 step %c1 {{
        %half = memref.subview %out[%i] [1] [1] : {M} to {HALF}
        linalg.fill ins(%one : f32) outs(%half : {HALF})
        linalg.exp ins(%half : {HALF}) outs(%half : {HALF})
      }}"""),
    "a tensor": program(f"%y = linalg.fill ins(%one : f32) outs(%out : {T}) -> {T}", T),
    "a tensor by tiles": program(tiles("linalg.fill ins(%one : f32)"), T),
}
INPUTS = {
    "read first": (program(f"%x = memref.load %out[%c0] : {M}\n" + FILL), "argument 0 of @main"),
    "updated": (program(f"linalg.exp ins(%out : {M}) outs(%out : {M})"), "argument 0 of @main"),
    "unused": (program(""), "argument 0 of @main"),
    "the other part": (program(STORE + f"%x = memref.load %out[%c1] : {M}"), "read by memref.load"),
    "written on one path": (
        program(
            f"%no = arith.constant false\n"
            f"scf.if %no {{ {FILL} }}\nlinalg.exp ins(%out : {M}) outs(%out : {M})"
        ),
        "read by linalg.exp",
    ),
    "a tensor that is also read": (
        program(
            f"%y = linalg.fill ins(%one : f32) outs(%out : {T}) -> {T}\n%x = tensor.extract %out[%c0] : {T}",
            T,
        ),
        "argument 0 of @main",
    ),
    "a tensor's other part": (
        program(f"%y = tensor.insert %one into %out[%c0] : {T}\n%x = tensor.extract %y[%c1] : {T}", T),
        "read by tensor.extract",
    ),
}


def checked(text, options=""):
    insert = f"nanpass-insert-checks{{{options}}}"
    module = apply_passes(original := nanpass.parse(text), insert)
    assert to_text(apply_passes(module, insert)) == to_text(module)
    assert to_text(apply_passes(module, "nanpass-strip-checks")) == to_text(original)
    return module


@pytest.mark.parametrize("options", ["", "report=all"])
@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_may_hold_anything(name, options):
    assert nanpass.run(checked(OUTPUTS[name], options), np.float32([np.nan, np.nan]), entry="main") == ()


@pytest.mark.parametrize("name", INPUTS)
def test_what_is_read_is_checked(name):
    text, label = INPUTS[name]
    with pytest.raises(nanpass.NanCheckError, match=f"NaN at .*{label}"):
        nanpass.run(checked(text), np.float32([1, np.nan]), entry="main")
