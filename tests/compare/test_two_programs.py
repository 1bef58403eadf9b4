"""`nanpass-diff REFERENCE OTHER`."""

import json
import random
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import schedules
from mutations import mutate
from support import MODELS, need_module, need_tool

import nanpass
from nanpass.ir.locations import file_place
from nanpass.reader import load, parse, to_text

T = "tensor<4xf32>"
X = np.float32([0.5, 1, 2, 3])


def program(*lines, result=T, argument=T):
    """Line n of `lines` is line n + 1 of the text. It returns the last value."""
    last = lines[-1].partition(" ")[0]
    body = "".join(f"  {line}{'' if ':' in line else f' : {argument}'}\n" for line in lines)
    return f"func.func @main(%x: {argument}) -> {result} {{\n{body}  return {last} : {result}\n}}\n"


def diff(reference, other, *inputs, **options):
    return nanpass.diff(parse(reference, "a"), parse(other, "b"), inputs=list(inputs or [X]), **options)


def named(comparison):
    return comparison.difference.op.name, comparison.difference.op.file_place.line


def sample(name):
    need_module("jax" if name.startswith("jax") else "iree.compiler")
    inputs = np.load(MODELS / name / "inputs.npz")
    return load(MODELS / name / "model.mlir"), [inputs[f"arg{n}"] for n in range(len(inputs))]


@pytest.mark.parametrize("name", ["jax_lstm_scan", "jax_quant_int8", "torch_mlp", "torch_mlp_tosa"])
def test_one_random_op_is_named_whenever_the_results_differ(name):
    module, arrays = sample(name)
    expected, found = nanpass.run(module, *arrays), 0
    for seed in range(6):
        changed = mutate(other := module.clone(), random.Random(seed))
        results = zip(expected, nanpass.explain(other, *arrays).outputs)
        comparison = nanpass.diff(module, other, inputs=arrays)
        if comparison.results or not all(np.allclose(a, b, rtol=1e-3, atol=1e-3) for a, b in results):
            difference, found = comparison.difference, found + 1
            assert file_place(changed) in [op.file_place for op in (difference.op, *difference.changed[1:])]
    assert found >= 3


@pytest.mark.parametrize("name", ["torch_mlp", "torch_mlp_bf16", "torch_fake_quant_int8"])
def test_a_healthy_schedule_shows_no_difference(name):
    need_tool("mlir-opt")
    module, arrays = sample(name)
    scheduled = schedules.bufferised(schedules.tiled(schedules.fused(to_text(module))))
    assert nanpass.diff(module, parse(scheduled), inputs=arrays).verdict == "agree"


@pytest.mark.parametrize("locations", [True, False])
def test_a_fault_is_found_through_fusion_and_bufferisation(locations):
    need_tool("mlir-opt")
    module, arrays = sample("torch_mlp")
    text = to_text(module, locations=locations).replace("math.erf", "math.tanh")
    difference = nanpass.diff(
        module, parse(schedules.bufferised(schedules.fused(text))), inputs=arrays
    ).difference
    assert "math.tanh" in difference.op.body
    assert "math.erf" in difference.reference_op.body


def test_the_element_both_values_and_the_distance_are_shown():
    comparison = diff(program("%a = arith.addf %x, %x"), program("%a = arith.mulf %x, %x"))
    # 6 is 0x40C00000 and 9 is 0x41100000.
    headline = "error: arith.mulf at b:2:8 gives 9, but 6 in the reference (5,242,880 ULPs apart)"
    assert str(comparison).startswith(headline)
    assert "= element: [3] of f32[4]; 3 of 4 affected" in str(comparison)


def test_a_change_that_does_not_reach_the_results_is_passed_over():
    lines = ["%a = math.sin %x", "%b = math.exp %x", "%c = math.tanh %b"]
    other = ["%a = math.cos %x", "%b = math.sqrt %x", "%c = math.tanh %b"]
    assert named(diff(program(*lines), program(*other))) == ("math.sqrt", 3)


def test_an_op_that_takes_another_operand_is_named():
    start = ["%a = math.sin %x", "%b = math.exp %x"]
    comparison = diff(program(*start, "%c = arith.subf %a, %b"), program(*start, "%c = arith.subf %b, %a"))
    assert named(comparison) == ("arith.subf", 4)
    assert "takes another operand" in str(comparison)


def test_a_wrong_expansion_is_matched_by_what_follows_it():
    reference = program("%a = math.sinh %x", "%b = math.log %a", "%c = math.cos %b")
    expansion = ["%n = arith.negf %x", "%p = math.exp %x", "%q = math.exp %n", "%a = arith.subf %p, %q"]
    comparison = diff(
        reference, program(*expansion, "%l = math.log %a", "%b = math.absf %l", "%c = math.cos %b")
    )
    assert named(comparison) == ("arith.subf", 5)
    assert (comparison.difference.reference_op.name, len(comparison.difference.group)) == ("math.sinh", 4)


def test_a_value_that_is_meant_to_differ_is_not_blamed():
    start = ["%two = arith.constant dense<2.0>", "%s = math.sin %x"]
    nearly = ["%k = arith.constant dense<2.01>", "%a = arith.mulf %x, %k", "%b = arith.divf %s, %two"]
    difference = diff(
        program(*start, "%c = arith.mulf %x, %s"), program(*start, *nearly, "%c = arith.mulf %a, %b")
    ).difference
    assert [op.file_place.line for op in difference.group] == [5, 6, 7]


def slightly(factor):
    return program(f"%k = arith.constant dense<{factor}>", "%a = arith.mulf %x, %k", "%b = math.floor %a")


def test_a_slight_change_is_named_with_the_op_at_which_it_grows():
    difference = diff(slightly("1.0"), slightly("0.9999999")).difference
    assert (difference.op.name, difference.is_within_tolerance) == ("arith.constant", True)
    assert difference.grows_at.name == "math.floor"


def summing(*lines):
    last = lines[-1].split()[0]
    scalar = f"%s = stablehlo.reduce({last} init: %z) applies stablehlo.add across dimensions = [0]"
    return program(
        *lines,
        "%z = stablehlo.constant dense<0.0> : tensor<f32>",
        f"{scalar} : (tensor<4096xf32>, tensor<f32>) -> tensor<f32>",
        argument="tensor<4096xf32>",
        result="tensor<f32>",
    )


def test_a_reordered_sum_passes_even_where_it_cancels():
    need_module("jax")
    x = np.random.default_rng(0).normal(size=4096).astype(np.float32)
    x -= x.mean()
    plain = summing("%y = stablehlo.reverse %x, dims = []")
    backwards = summing("%y = stablehlo.reverse %x, dims = [0]")
    assert diff(plain, backwards, x).verdict == "agree"
    assert diff(plain, backwards, x, rtol=1e-4, atol=0).verdict == "differ"
    assert diff(plain, summing("%y = stablehlo.tanh %x"), x).verdict == "differ"


def test_a_result_that_came_through_bf16_has_its_tolerance():
    narrow = [f"%n = arith.truncf %x : {T} to tensor<4xbf16>", f"%w = arith.extf %n : tensor<4xbf16> to {T}"]
    rounded, exact = program(*narrow), program("%w = math.absf %x")
    assert diff(rounded, exact, X / 3).verdict == "agree"
    assert diff(exact, rounded, X / 3).verdict == "differ"


LOOP = """func.func @main(%x: f32) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %five = arith.constant 5.0 : f32
  %r = scf.for %i = %c0 to %c9 step %c1 iter_args(%a = %x) -> f32 {
    %b = arith.addf %a, %x : f32
    %c = CLAMP
    scf.yield %c : f32
  }
  return %r : f32
}"""


def test_the_op_in_a_loop_is_named_with_its_iteration():
    reference = LOOP.replace("CLAMP", "arith.minimumf %b, %five : f32")
    comparison = diff(reference, LOOP.replace("CLAMP", "math.absf %b : f32"), np.float32(1))
    assert (*named(comparison), comparison.difference.iterations) == ("math.absf", 8, (4,))


def test_a_new_finding_counts_although_the_results_agree():
    zeros = program("%z = arith.constant dense<0.0>", "%a = arith.addf %x, %z")
    comparison = diff(zeros, program("%z = tensor.empty()", "%a = arith.addf %x, %z"))
    assert (comparison.verdict, comparison.results) == ("differ", ())
    assert str(comparison).startswith("error: an error appears in tensor.empty")


def test_a_new_warning_counts_unless_only_errors_are_asked_for():
    squared = program("%s = arith.mulf %x, %x", "%a = arith.divf %x, %s")
    zero, x = program("%a = arith.subf %x, %x"), np.full(4, 1e30, np.float32)
    assert diff(zero, squared, x).verdict == "differ"
    assert diff(zero, squared, x, fail_on="error").verdict == "agree"


PRINTS = """func.func @main() {
  %x = arith.constant dense<[1.0, 2.0]> : vector<2xf32>
  %y = math.exp %x : vector<2xf32>
  vector.print %y : vector<2xf32>
  return
}"""


def test_what_a_test_program_prints_is_compared(capsys):
    need_tool("mlir-opt")
    assert nanpass.diff(parse(PRINTS), parse(PRINTS)).verdict == "agree"
    assert nanpass.diff(parse(PRINTS), parse(PRINTS.replace("exp", "log"))).difference.op.name == "math.log"
    assert capsys.readouterr().out == ""


def test_the_modules_are_left_alone():
    modules = [nanpass.parse(LOOP.replace("CLAMP", f"math.{name} %b : f32")) for name in ("sin", "cos")]
    before = list(map(to_text, modules))
    assert nanpass.diff(*modules, inputs=[1.0]).verdict == "differ"
    assert list(map(to_text, modules)) == before


@pytest.mark.parametrize(
    ("reference", "other"),
    [
        (program("%a = math.exp %x", "%b = math.sin %a"), program("%a = math.exp %x", "%b = math.cos %a")),
        (slightly("1.0"), slightly("0.9999999")),
    ],
)
def test_the_reproducer_shows_the_same_difference(reference, other, nanpass_diff):
    Path("a.mlir").write_text(reference)
    Path("b.mlir").write_text(other)
    np.save("x.npy", X)
    _, said = nanpass_diff("a.mlir", "b.mlir", "--inputs", "x.npy", "--reproducer", "bug", "--json", "1.json")
    assert "math.exp" not in Path("bug/other.mlir").read_text()
    assert nanpass_diff(*shlex.split(said.rpartition("nanpass-diff ")[2]), "--json", "2.json")[0] == 1
    first, second = (json.loads(Path(name).read_text())["difference"] for name in ("1.json", "2.json"))
    assert (first["op"]["name"], first["element"]) == (second["op"]["name"], second["element"])


@pytest.mark.parametrize(
    ("reference", "other", "says"),
    [
        (program("%a = math.exp %x"), "func.func @main() {\n  return\n}", "does not fit the reference"),
        (
            program("%a = math.exp %x"),
            f"func.func @main(%x: {T}) {{\n  return\n}}",
            "stands for result 0",
        ),
        (program("%a = math.exp %x"), program(f'%a = "my.op"(%x) : ({T}) -> {T}'), "my.op at b.mlir:2"),
        (f"func.func @main(%x: {T}) {{\n  return\n}}",) * 2 + ("nothing that could be compared",),
    ],
)
def test_what_cannot_be_compared_is_never_ok(reference, other, says, nanpass_diff):
    Path("a.mlir").write_text(reference)
    Path("b.mlir").write_text(other)
    status, said = nanpass_diff("a.mlir", "b.mlir", "--random-inputs", 0)
    assert status == 2
    assert says in said


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("a.mlir", "a.mlir is not a dump of passes"),
        ("a.mlir a.mlir --backend xla", "one program, not on two"),
        ("a.mlir a.mlir --rtol -1", "rtol must be a finite number"),
        ("a.mlir a.mlir --json a.mlir", "it is an input of this run"),
        ("a.mlir gone.mlir", "cannot read gone.mlir"),
        ("", "no program is given"),
    ],
)
def test_a_wrong_command_line_is_explained(words, says, nanpass_diff):
    Path("a.mlir").write_text(program("%a = math.exp %x"))
    status, said = nanpass_diff(*words.split(), "--random-inputs", 0)
    assert status == 2
    assert says in said


def typed(body, type_):
    return nanpass.parse(f"func.func @main(%x: {type_}) -> {type_} {{\n{body}\nreturn %y : {type_}\n}}")


@pytest.mark.parametrize(
    ("options", "verdict"), [({}, "agree"), ({"rtol": 0}, "differ"), ({"rtol": 0, "atol": 1e-9}, "agree")]
)
def test_the_sign_of_a_zero_counts_only_without_tolerance(options, verdict):
    plus, minus = (
        typed(f"%z = arith.constant {it} : f32\n%y = arith.addf %x, %z : f32", "f32") for it in (0.0, -0.0)
    )
    comparison = nanpass.diff(plus, minus, inputs=[-0.0], **options)
    assert comparison.verdict == verdict and not re.search("are equal|0 ULPs", str(comparison))


def test_a_clamp_before_a_wrong_rounding_is_not_blamed():
    type_, narrow = "vector<2xf32>", "vector<2xf4E2M1FN>"
    back = f"%y = arith.extf %q : {narrow} to {type_}"
    wrong = f"""%least = arith.constant dense<-6.0> : {type_}
        %clamped = arith.maximumf %x, %least : {type_}
        %bits = arith.bitcast %clamped : {type_} to vector<2xi32>
        %code = arith.trunci %bits : vector<2xi32> to vector<2xi4>
        %q = arith.bitcast %code : vector<2xi4> to {narrow}"""
    right = f"%q = arith.truncf %x : {type_} to {narrow}"
    comparison = nanpass.diff(*(typed(f"{it}\n{back}", type_) for it in (right, wrong)), inputs=[[-27, -0.3]])
    assert comparison.difference.op.name == "arith.bitcast"


def test_a_select_that_only_follows_from_the_fault_is_not_blamed():
    body = """%inf = arith.constant 0xFF800000 : f32
        %least = arith.constant -3.0e38 : f32
        %top = arith.{} %x, %inf : f32
        %is_inf = arith.cmpf oeq, %top, %inf : f32
        %y = arith.select %is_inf, %least, %top : f32"""
    comparison = nanpass.diff(
        *(typed(body.format(it), "f32") for it in ("maximumf", "minimumf")), inputs=[1.0]
    )
    assert comparison.difference.op.name == "arith.minimumf"


@pytest.mark.parametrize(
    ("misuse", "says"),
    [
        (
            "linalg.exp ins(%x : memref<2xf32>) outs(%x : memref<2xf32>)",
            "changes argument 0, which is not writable",
        ),
        ("memref.dealloc %x : memref<2xf32>", "frees argument 0"),
    ],
)
def test_the_callers_data_must_survive_bufferisation(misuse, says):
    text = "func.func @main(%x: {}) -> f32 {{\n%y = arith.constant 1.0 : f32\n{}\nreturn %y : f32\n}}"
    texts = (
        text.format("tensor<2xf32> {bufferization.writable = false}", ""),
        text.format("memref<2xf32>", misuse),
    )
    assert says in nanpass.diff(*map(nanpass.parse, texts), inputs=[[1.0, 2.0]]).failure
