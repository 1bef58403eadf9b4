"""Checks in loops on scalars are tested after the loop, and must still give the first failure's message."""

import llvm_tools
import numpy as np
import pytest
from lowering_tools import checked, lowered, message_of
from xdsl.context import Context

import nanpass
from nanpass.reader import to_text
from nanpass.transforms import KeepNansPass

inf, nan = np.inf, np.nan
SIZE = 100


def program(body, *, size=SIZE, carries=False, dialect="memref"):
    """The body has `%a` and `%b`, which it may write, a new buffer `%new`, and a `%cell` that holds 0."""
    array = f"memref<{size}xf32>"
    loop = "scf.for %i = %c0 to %n step %c1" if dialect == "memref" else f"affine.for %i = 0 to {SIZE}"
    end = "scf.yield" if dialect == "memref" else "affine.yield"
    if carries:
        loop, body = f"%end = {loop} iter_args(%before = %zero) -> f32", f"{body}\n{end} %after : f32"
    return f"""
    func.func @main(%a: {array}, %b: {array}) -> f32 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      %n = {"memref.dim %a, %c0 : " + array if size == "?" else f"arith.constant {size} : index"}
      %new = memref.alloc() : memref<{SIZE}xf32>
      %cell = memref.alloca() : memref<f32>
      memref.store %zero, %cell[] : memref<f32>
      {loop} {{
        %x = {dialect}.load %a[%i] : {array}
        %y = {dialect}.load %b[%i] : {array}
        %q = arith.divf %x, %y fastmath<fast> : f32
        %r = math.sqrt %q fastmath<fast> : f32
        {body.format(array=array, dialect=dialect)}
      }}
      {"" if carries else "%end = memref.load %cell[] : memref<f32>"}
      return %end : f32
    }}"""


SQUARE = "%s = arith.mulf %x, %x fastmath<fast> : f32\n"
IN_PLACE = "{dialect}.store %r, %a[%i] : {array}"
ELSEWHERE = f"memref.store %r, %new[%i] : memref<{SIZE}xf32>"
CARRIED = "%after = arith.addf %before, %x fastmath<fast> : f32"
IN_CELL = f"""%before = {{dialect}}.load %cell[] : memref<f32>
    {CARRIED}
    {{dialect}}.store %after, %cell[] : memref<f32>"""
DECAYING = "%p = arith.addf %before, %x : f32\n%after = arith.minimumf %p, %x : f32"
# Each with the generated function that shows how it was lowered.
LOOPS = {
    "in place": (program(SQUARE + IN_PLACE), "note"),
    "in place, of any size": (program(SQUARE + IN_PLACE, size="?"), "note"),
    "in place, affine": (program(SQUARE + IN_PLACE, dialect="affine"), "note"),
    "into a new buffer": (program(SQUARE + ELSEWHERE), "screen"),
    "a carried sum": (program(CARRIED, carries=True), "screen"),
    "a carried sum, affine": (program(CARRIED, carries=True, dialect="affine"), "screen"),
    "a sum in memory": (program(IN_CELL), "screen"),
    "a sum in memory, of any size": (program(IN_CELL, size="?"), "screen"),
    "a sum in memory, affine": (program(IN_CELL, dialect="affine"), "screen"),
    "a sum that loses its inf": (program(DECAYING, carries=True), "screen"),
    "a sum beside a store": (program(f"{IN_CELL}\n{IN_PLACE}"), "check"),
}


def inputs(**planted):
    arrays = {"a": np.full(SIZE, 4, np.float32), "b": np.ones(SIZE, np.float32)}
    for name, value in planted.items():
        arrays[name[0]][int(name[1:])] = value
    return list(arrays.values())


INPUTS = [
    inputs(),
    inputs(a37=-1, b70=0),  # a later check in an earlier iteration
    inputs(b37=-0.0, a70=-1),
    inputs(a5=inf, a99=0, b99=0),  # the inf is not new
    inputs(a20=1.8e38, a21=1.8e38, b20=4, b21=4),
    inputs(a9=inf),
]


@pytest.mark.parametrize("name", LOOPS)
def test_the_message_is_that_of_a_branch_at_each_check(name):
    text, stem = LOOPS[name]
    module = checked(text)
    after = lowered(module)
    assert {it for it in ("note", "screen") if f'"{it}"' in to_text(after)} == {stem} - {"check"}
    KeepNansPass().apply(Context(), module)  # as lowering does
    messages = [message_of(nanpass.run, module, *arrays) for arrays in INPUTS]
    assert messages[0] is None and messages[1].startswith("NaN") and messages[2].startswith("-inf")
    for run in (nanpass.run, llvm_tools.run):
        assert [message_of(run, after, *arrays) for arrays in INPUTS] == messages
    for arrays in (INPUTS[0], INPUTS[-1]):
        if message_of(nanpass.run, module, *arrays) is None:
            assert llvm_tools.run(after, *arrays)[0] == nanpass.run(module, *arrays)[0]


def test_a_loop_that_does_not_run_touches_no_memory():
    text = program(IN_CELL.replace("%cell[] : memref<f32>", "%a[%c0] : {array}"), size="?")
    after, empty = lowered(checked(text)), np.ones(0, np.float32)
    assert '"screen"' in to_text(after) and nanpass.run(after, empty, empty) == (0,)


def test_a_nan_is_stopped_before_it_becomes_an_index():
    lookup = """%k = arith.fptosi %r : f32 to i64
        %at = arith.index_cast %k : i64 to index
        %v = memref.load %b[%at] : {array}
        memref.store %v, %a[%i] : {array}"""
    after = lowered(checked(program(lookup)))
    assert message_of(llvm_tools.run, after, *inputs(a3=-1)).startswith("NaN at index 0 of `math.sqrt")


def test_a_tensor_is_not_kept_for_the_check_of_its_user():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = math.exp %x : tensor<4xf32>
      %z = math.log %y : tensor<4xf32>
      return %z : tensor<4xf32>
    }"""
    (main, *_) = lowered(checked(text)).ops
    ops = list(main.regions[0].block.ops)
    exp, log = (op for op in ops if op.result_types == (main.function_type.inputs.data[0],))
    assert max(ops.index(use.operation) for use in exp.results[0].uses) == ops.index(log)
