"""Status mode in upstream MLIR and TOSA: in the interpreter, under mlir-runner and on IREE."""

from functools import partial

import llvm_tools
import numpy as np
import pytest
from lowering_tools import assert_same_as_checks, checked, lowered, on_iree, sample
from support import FAULTS, MODELS

import nanpass
from nanpass.errors import InputError, UnsupportedError
from nanpass.interpreter.entry import find_entry
from nanpass.ir.build.builder import OpBuilder
from nanpass.reader import parse, to_text
from nanpass.status import Failure, decode_status, failure_in_results
from nanpass.transforms.lowering.checks.status_mode import lower_to_status
from nanpass.transforms.lowering.flag_op import add_flag

# In the loops, the later op fails an iteration before the earlier one does.
STEP = """
  %root = math.sqrt %x : f32
  %log = math.log %x : f32
  %next = arith.subf %x, %one : f32
"""
START = """
  %one = arith.constant 1.0 : f32
  %limit = arith.constant -2.0 : f32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
"""
BODIES = {
    "for": f"""%y = scf.for %i = %c0 to %c5 step %c1 iter_args(%x = %a) -> f32 {{ {STEP}
        scf.yield %next : f32 }}
      return %y : f32""",
    "affine": f"""%y = affine.for %i = 0 to 5 iter_args(%x = %a) -> f32 {{
        affine.if affine_set<(d) : (d - 3 >= 0)>(%i) {{ %inverse = math.rsqrt %x : f32 }}
        {STEP} affine.yield %next : f32 }}
      return %y : f32""",
    "while": f"""%y = scf.while (%x = %a) : (f32) -> f32 {{ {STEP}
        %more = arith.cmpf ogt, %next, %limit : f32
        scf.condition(%more) %next : f32
      }} do {{ ^bb0(%z: f32):
        %inverse = arith.divf %one, %z : f32
        scf.yield %z : f32 }}
      return %y : f32""",
    "branches": f"""%small = arith.cmpf olt, %a, %one : f32
      scf.if %small {{ %inverse = arith.divf %one, %limit : f32 }}
      %whole = arith.fptosi %a : f32 to i32
      %case = arith.index_cast %whole : i32 to index
      %y = scf.index_switch %case -> f32
      case 2 {{ %x = arith.addf %a, %limit : f32 {STEP} scf.yield %next : f32 }}
      default {{ %z = scf.execute_region -> f32 {{ %w = math.log %a : f32 scf.yield %w : f32 }}
        scf.yield %z : f32 }}
      return %y : f32""",
    "blocks": f"""cf.br ^loop(%a : f32)
    ^loop(%x: f32): {STEP}
      %more = arith.cmpf ogt, %next, %limit : f32
      cf.cond_br %more, ^switch, ^end(%next : f32)
    ^switch:
      %whole = arith.fptosi %next : f32 to i32
      cf.switch %whole : i32, [default: ^loop(%next : f32), 0: ^invert, 77: ^end(%one : f32)]
    ^invert:
      %inverse = arith.divf %one, %next : f32
      cf.br ^loop(%next : f32)
    ^end(%y: f32):
      return %y : f32""",
}
RECURSIVE = f"""
func.func private @down(%x: f32) -> f32 {{ {START} {STEP}
  %more = arith.cmpf ogt, %next, %limit : f32
  %y = scf.if %more -> f32 {{ %z = func.call @down(%next) : (f32) -> f32 scf.yield %z : f32 }}
       else {{ scf.yield %next : f32 }}
  return %y : f32 }}
func.func @main(%a: f32) -> f32 {{ %y = func.call @down(%a) : (f32) -> f32 return %y : f32 }}"""
PROGRAMS = {name: f"func.func @main(%a: f32) -> f32 {{ {START} {body} }}" for name, body in BODIES.items()}
PROGRAMS["recursion"] = RECURSIVE


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_status_passes_through_control_flow(name):
    module = checked(PROGRAMS[name])
    compiled = partial(llvm_tools.run, before=["--lower-affine"])
    assert assert_same_as_checks(module, [np.float32(2)], nanpass.run, compiled, tolerance=1e-6)
    assert_same_as_checks(module, [np.float32(9.5)], nanpass.run)


def test_tosa_control_flow():
    module = checked("""func.func @main(%a: tensor<f32>, %limit: tensor<f32>) -> tensor<f32> {
      %y = "tosa.while_loop"(%a) ({ ^bb0(%x: tensor<f32>):
        %inverse = tosa.reciprocal %x : (tensor<f32>) -> tensor<f32>
        %more = tosa.greater %x, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
        tosa.yield %more : tensor<i1>
      }, { ^bb0(%x: tensor<f32>):
        %next = tosa.add %x, %limit : (tensor<f32>, tensor<f32>) -> tensor<f32>
        %log = tosa.log %next : (tensor<f32>) -> tensor<f32>
        tosa.yield %next : tensor<f32>
      }) : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32> }""")
    assert (
        len(assert_same_as_checks(module, [np.float32(2), np.float32(-1)], nanpass.run, llvm_tools.run)) == 2
    )


def test_a_memref_is_scanned_again_after_each_write():
    module = checked("""func.func @main(%m: memref<2xf32>, %x: f32) {
      linalg.exp ins(%m : memref<2xf32>) outs(%m : memref<2xf32>)
      linalg.exp ins(%m : memref<2xf32>) outs(%m : memref<2xf32>)
      linalg.exp ins(%m : memref<2xf32>) outs(%m : memref<2xf32>)
      return }""")
    assert (
        len(assert_same_as_checks(module, [np.float32([0, 9]), np.float32(0)], nanpass.run, llvm_tools.run))
        == 1
    )


@pytest.mark.parametrize(
    "folder", [FAULTS / "torch_negative_variance", MODELS / "torch_mlp"], ids=lambda f: f.name
)
def test_iree_compiles_a_torch_model(folder):
    failures = assert_same_as_checks(*sample(folder), on_iree, tolerance=1e-4)
    assert bool(failures) == (folder.parent == FAULTS)


TWO_CHECKS = """func.func @main(%x: tensor<3xf32>, %c: tensor<2xi1>) {
  nanpass.check %x, "100% \\"é\\"\\n" : tensor<3xf32>
  nanpass.check %x, "again" nan_only : tensor<3xf32>
  return }"""


def test_the_format_of_the_status():
    module = parse(TWO_CHECKS)
    block = module.body.block.first_op.regions[0].block
    add_flag(OpBuilder.before(block.last_op), block.args[1], "any")
    assert len(lower_to_status(module)) == 3
    module = parse(to_text(module))
    (status,) = nanpass.run(module, np.float32([-np.inf, 0, np.inf]), np.array([False, True]))
    assert status.tolist() == [16 + 6, 6, 0, 8]
    decoded = decode_status(module, status)
    assert decoded.failures == (Failure(0, '100% "é"\n', ("+inf", "-inf")), Failure(2, "any", ("condition",)))
    assert decoded.first == decoded.failures[0]
    assert str(decoded.failures[1]) == "a failed condition in `any`"


@pytest.mark.parametrize("status", [[0, 0], [0, 1, 0], [17, 0, 0], [49, 0, 0], [17, 1, 99], [-1, 0, 0]])
def test_decoding_refuses_what_is_no_status(status):
    with pytest.raises(InputError):
        decode_status(["a", "b"], np.int32(status))


def test_decoding_needs_a_table_of_its_version():
    with pytest.raises(InputError, match="no table"):
        decode_status(parse(TWO_CHECKS), np.int32([0, 0, 0]))
    later = parse(to_text(lowered(TWO_CHECKS, "status")).replace("version = 1", "version = 2"))
    with pytest.raises(UnsupportedError, match="version 2"):
        decode_status(later, np.int32([0, 0, 0]))


def test_lowering_twice_changes_nothing_and_new_checks_are_refused():
    once = lowered(TWO_CHECKS, "status")
    assert to_text(lowered(once, "status")) == to_text(once)
    with pytest.raises(UnsupportedError, match="already returns a status"):
        lowered(checked(once), "status")


def test_each_nested_module_has_its_own_table():
    outer = lowered(f"module {{ module @a {{ {TWO_CHECKS} }} module @b {{ {TWO_CHECKS} }} }}", "status")
    for inner in outer.ops:
        assert decode_status(inner, np.int32([33, 0, 1])).first.label == "again"
    with pytest.raises(InputError, match="several nested modules"):
        decode_status(outer, np.int32([0, 0, 0]))


def test_a_failure_is_read_from_a_functions_results():
    module = lowered(TWO_CHECKS, "status")
    main, unused = find_entry(module, None), np.zeros(2, bool)
    assert failure_in_results(main, nanpass.run(module, np.float32([1, 2, 3]), unused)) is None
    failure = failure_in_results(main, nanpass.run(module, np.float32([1, np.nan, 3]), unused))
    assert str(failure) == 'NaN in `100% "é"\n` (the first of 2 checks that failed)'
