"""nanpass's passes and xDSL's in one pipeline, from Python."""

import subprocess
import sys

import numpy as np
import pytest
from support import MODELS, need_module, need_tool
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func, scf
from xdsl.parser import Parser
from xdsl.passes import PassPipeline
from xdsl.transforms import get_all_passes

import nanpass
from nanpass import dialects, errors, reader, transforms
from nanpass.cli.pipeline import build_passes, run_passes
from nanpass.dialects import CheckOp
from nanpass.ir.ops import op_name
from nanpass.reader.custom_forms import new_context

LOOP = """func.func @main(%x: tensor<4xf32>) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %buffer = memref.alloca() : memref<f32>
  %sum = scf.for %i = %c0 to %c4 step %c1 iter_args(%total = %zero) -> (f32) {
    %element = tensor.extract %x[%i] : tensor<4xf32>
    %dead = arith.mulf %element, %element fastmath<nnan,ninf> : f32
    %log = math.log %element : f32
    memref.store %log, %buffer[] : memref<f32>
    %stored = memref.load %buffer[] : memref<f32>
    %next = arith.addf %total, %stored : f32
    scf.yield %next : f32
  }
  return %sum : f32
}"""
GENERIC_LOOP = nanpass.to_text(Parser(new_context(), LOOP).parse_module(), generic=True)
OURS = "nanpass-guard-casts{mode=saturate},nanpass-insert-checks,nanpass-keep-nans,nanpass-lower"


def apply(pipeline, module):
    PassPipeline.parse_spec(get_all_passes() | transforms.PASSES, pipeline).apply(Context(), module)
    module.verify()
    return module


def names(module):
    return [op_name(op) for op in module.walk()]


def labels(module):
    apply("nanpass-insert-checks", module)
    return [op.label.data for op in module.walk() if isinstance(op, CheckOp)]


@pytest.mark.parametrize("text", [LOOP, GENERIC_LOOP], ids=["custom", "generic"])
@pytest.mark.parametrize(
    "pipeline",
    [
        "dce,convert-scf-to-cf,nanpass-insert-checks,nanpass-lower,convert-scf-to-cf",
        "dce,nanpass-insert-checks,nanpass-lower,convert-scf-to-cf,canonicalize,cse,dce",
    ],
)
def test_xdsls_passes_work_before_and_after_ours(text, pipeline):
    module = apply(pipeline, nanpass.parse(text))
    assert not [name for name in names(module) if name.startswith("scf.") or name == "arith.mulf"]
    module = nanpass.parse(nanpass.to_text(module))
    assert nanpass.run(module, np.float32([1, 1, 1, 1])) == (0,)
    with pytest.raises(nanpass.NanCheckError, match=r"math\.log at <string>"):
        nanpass.run(module, np.float32([1, 1, -1, 1]))


def test_a_generic_op_in_a_custom_file_is_seen_and_printed_as_it_was(core):
    line = '%y = "arith.addi"(%n, %n) <{overflowFlags = #arith.overflow<nsw>}> : (i32, i32) -> i32'
    other = '%z = "arith.muli"(%y, %y) : (i32, i32) -> i32'
    module = nanpass.parse(f"func.func @f(%n: i32) {{\n{line}\n{other}\nreturn }}")
    for copy in (module, module.clone()):
        assert [type(op) for op in copy.walk()][2:4] == [arith.AddiOp, arith.MuliOp]
        assert line in nanpass.to_text(copy) and other in nanpass.to_text(copy)


def test_a_class_that_would_change_the_meaning_is_not_given(core):
    signed = nanpass.parse(GENERIC_LOOP)
    assert any(isinstance(op, scf.ForOp) for op in signed.walk())
    text = GENERIC_LOOP.replace("%zero) ({", "%zero) <{unsignedCmp}> ({")
    assert "scf.for" in names(apply("convert-scf-to-cf", nanpass.parse(text)))


def test_the_users_own_generic_ops_keep_their_class():
    context = Context(allow_unregistered=True)
    context.load_dialect(builtin.Builtin)
    context.load_dialect(func.Func)
    module = Parser(
        context, 'func.func @f(%x: f32) { %y = "arith.negf"(%x) : (f32) -> f32 return }'
    ).parse_module()
    negation = list(module.walk())[2]
    apply("nanpass-insert-checks", module)
    assert isinstance(negation, builtin.UnregisteredOp)


@pytest.mark.parametrize("name", ["torch_mlp", "torch_fake_quant_int8", "jax_lstm_scan"])
def test_an_export_gives_the_same_from_python_as_from_the_command(name):
    need_module("jaxlib" if name.startswith("jax") else "torch_mlir")
    path, arrays = MODELS / name / "model.mlir", np.load(MODELS / name / "inputs.npz").values()
    as_the_command = reader.load(path)
    expected = nanpass.run(as_the_command, *arrays)
    run_passes(build_passes(OURS), as_the_command)
    assert nanpass.to_text(apply(OURS, nanpass.load(path))) == nanpass.to_text(as_the_command)
    optimised = apply("canonicalize,cse,dce", nanpass.load(path))
    for module in (optimised, nanpass.parse(str(optimised))):
        for got, wanted in zip(nanpass.run(module, *arrays), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)


def test_labels_tell_apart_ops_that_have_no_location():
    function = """func.func @f(%x: f32, %c: i1) -> f32 {
      %y = math.exp %x : f32
      cf.cond_br %c, ^a, ^b
    ^a:
      %z = math.exp %y : f32
      return %z : f32
    ^b:
      return %y : f32
    }"""
    text = f"{function} builtin.module @inner {{ {function} }} builtin.module {{ {function} }}"
    found = labels(Parser(new_context(), text).parse_module())
    assert len(set(found)) == len(found) == 15
    assert found[:5] == [
        "argument 0 of @f",
        "math.exp #1 of @f",
        "math.exp #2 of @f",
        "result 0 of func.return #1 of @f",
        "result 0 of func.return #2 of @f",
    ]
    assert "math.exp #2 of @inner::@f" in found


def test_labels_tell_apart_ops_that_were_added_to_a_file():
    module = nanpass.parse("func.func @f(%x: f32) { return }", "f.mlir")
    block = module.ops.first.body.block
    block.insert_ops_before([arith.NegfOp(block.args[0]) for _ in range(2)], block.last_op)
    assert labels(module)[1:] == [f"arith.negf #{number} of @f at f.mlir:1:1" for number in (1, 2)]
    block.insert_op_before(arith.NegfOp(block.args[0]), block.first_op)
    assert len(set(labels(module))) == 4


@pytest.mark.parametrize("location", ["", 'loc("<stdin>":9:9)', 'loc("-":9:9)'])
def test_a_label_never_names_standard_input_for_a_file(location):
    need_tool("mlir-opt")
    load = f"%x = memref.load %m[] : memref<f32> {location}"
    text = f"func.func @f(%m: memref<f32> {location}) {{\n{load}\nreturn }}"
    module = nanpass.parse(text, "f.mlir")
    assert labels(module) == ["argument 0 of @f at f.mlir:1:1", "memref.load at f.mlir:2:6"]
    assert ("loc(" in nanpass.to_text(module)) == bool(location)


@pytest.mark.parametrize(
    ("options", "message"), [({"report": "al"}, "did you mean all"), ({"include": "math"}, "is a tuple")]
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(nanpass.InputError, match=message):
        transforms.InsertChecksPass(**options)


def test_every_pass_op_and_error_is_public():
    assert {getattr(transforms, name).name for name in transforms.__all__} == set(transforms.PASSES)
    classes = {getattr(dialects, name) for name in dialects.__all__ if name != "NANPASS"}
    assert classes == {*dialects.NANPASS.operations, *dialects.NANPASS.attributes}
    assert {name for name in vars(errors) if name.endswith("Error")} <= set(nanpass.__all__)


def test_importing_the_package_or_its_entry_point_loads_no_pass_or_dialect():
    code = """import sys, nanpass, nanpass.transforms
assert not {"xdsl", "numpy"} & set(sys.modules)
import nanpass.universe
print(sorted(name for name in sys.modules if name.startswith("nanpass.")))"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    loaded = ("interpreter", "interpreter.registry", "transforms", "universe")
    assert printed.strip() == str([f"nanpass.{name}" for name in loaded])
