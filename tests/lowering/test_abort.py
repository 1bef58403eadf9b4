"""Abort mode, under mlir-runner at -O3 and in the interpreter."""

import re

import llvm_tools
import numpy as np
import pytest
from lowering_tools import arrays_of, checked, lowered, message_of, sample
from support import FAULTS, MODELS
from xdsl.dialects.builtin import StringAttr

import nanpass
from nanpass.dialects.checks import CheckOp
from nanpass.errors import NanCheckError, UnsupportedError
from nanpass.reader import parse, to_text

inf, nan = np.inf, np.nan


def one_check(type_, options=""):
    return parse(f'func.func @main(%x: {type_}) {{ nanpass.check %x, "x" {options} : {type_}\n return }}')


def assert_message(module, arrays, expected):
    after = lowered(module)
    assert message_of(nanpass.run, module, *arrays) == expected
    assert message_of(nanpass.run, after, *arrays) == expected
    assert message_of(llvm_tools.run, after, *arrays) == expected


def with_element(shape, index, value, dtype=np.float32):
    array = np.ones(shape, dtype)
    array.flat[index:] = nan
    array.flat[index] = value
    return array


@pytest.mark.parametrize(
    ("type_", "array", "expected"),
    [
        ("f32", np.float32(-inf), "-inf at index 0"),
        ("f64", np.float64(1e308), None),
        ("tensor<f32>", np.float32(nan), "NaN at index 0"),
        ("tensor<3x4x5xf32>", with_element((3, 4, 5), 47, inf), "+inf at index 47"),
        ("tensor<?x7x?xf16>", with_element((300, 7, 5), 10203, -inf, np.float16), "-inf at index 10203"),
        ("tensor<?xf32>", np.ones(0, np.float32), None),
        ("memref<?x3xf64>", with_element((5, 3), 10, nan, np.float64), "NaN at index 10"),
        ("vector<4xf32>", with_element(4, 1, nan), "NaN at index 1"),
        ("vector<2x3xf32>", with_element((2, 3), 4, inf), "+inf at index 4"),
        ("vector<f32>", np.float32(inf), "+inf at index 0"),
        ("tensor<2xcomplex<f32>>", np.array([1, complex(-inf, inf)], np.complex64), "-inf at index 1"),
        ("complex<f64>", np.complex128(complex(inf, nan)), "NaN at index 0"),
    ],
)
def test_finds_the_first_bad_element(type_, array, expected):
    assert_message(one_check(type_), [array], expected and f"{expected} of `x`")


@pytest.mark.parametrize(
    ("option", "expected"), [("nan_only", "NaN at index 2"), ("inf_only", "-inf at index 3")]
)
def test_looks_for_one_kind(option, expected):
    array = np.array([0, inf if option == "nan_only" else nan, nan, -inf], np.float32)
    assert_message(one_check("tensor<4xf32>", option), [array], f"{expected} of `x`")


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        ([1, 2], "+inf at index 0"),
        ([-inf, 2], "NaN at index 1"),
        ([nan, 2], "+inf at index 0"),
        ([nan, inf], None),
    ],
)
def test_reads_excuse_their_own_kinds(read, expected):
    module = parse("""func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>, %z: f64) {
      nanpass.check %x, "x" reads(%z, %y : f64, tensor<2xf32>) : tensor<2xf32>
      return }""")
    arrays = [np.float32([inf, nan]), np.float32(read), np.float64(0)]
    assert_message(module, arrays, expected and f"{expected} of `x`")


@pytest.mark.parametrize(("start", "expected"), [(1e38, "+inf at index 1 of `x`"), (inf, None)])
def test_a_memref_is_judged_by_what_it_held(start, expected):
    module = parse("""func.func @main(%m: memref<2xf32>) {
      %held = nanpass.held %m : memref<2xf32>
      %i = arith.constant 1 : index
      %old = "memref.load"(%m, %i) : (memref<2xf32>, index) -> f32
      %new = arith.mulf %old, %old : f32
      "memref.store"(%new, %m, %i) : (f32, memref<2xf32>, index) -> ()
      nanpass.check %m, "x" reads(%held : i8) : memref<2xf32>
      return }""")
    assert_message(module, [np.float32([0, start])], expected)


def labelled(label):
    module = one_check("f32")
    next(op for op in module.walk() if isinstance(op, CheckOp)).attributes["label"] = StringAttr(label)
    return module


@pytest.mark.parametrize("label", ['100% "%s" %n \\0A\nlogits·名前 `x`', ""])
def test_labels_stay_text(label):
    assert_message(labelled(label), [np.float32(nan)], f"NaN at index 0 of `{label}`")


def test_control_characters_are_printed_escaped():
    module = lowered(labelled("a\0b\x1b[2J"))
    assert message_of(llvm_tools.run, module, nan) == "NaN at index 0 of `a\\x00b\\x1b[2J`"
    with pytest.raises(NanCheckError) as caught:
        nanpass.run(parse(to_text(module)), np.float32(nan))
    assert caught.value.label == "a\0b\x1b[2J"


@pytest.mark.parametrize(
    "name", ["torch_softplus_overflow", "torch_negative_variance", "torch_zero_scale_int8"]
)
def test_a_torch_fault_aborts_with_the_interpreters_message(name):
    module, arrays = sample(FAULTS / name)
    expected = message_of(nanpass.run, module, *arrays)
    assert expected is not None
    assert_message(module, arrays, expected)


@pytest.mark.parametrize("name", ["torch_mlp", "torch_mlp_tosa"])
def test_a_healthy_torch_model_keeps_its_values(name):
    module, arrays = sample(MODELS / name)
    after = lowered(module)
    np.testing.assert_array_equal(nanpass.run(after, *arrays), nanpass.run(module, *arrays))
    expected = arrays_of(MODELS / name / "expected.npz", "out")
    np.testing.assert_allclose(llvm_tools.run(after, *arrays), expected, rtol=1e-4, atol=1e-5)


def test_the_clean_path_is_vectorised():
    code = llvm_tools.optimised(lowered(one_check("tensor<256x1024xf32>")))
    assert re.search(r"load <(vscale x )?\d+ x (i32|float)>", code)


def test_a_check_survives_fast_math():
    module = checked("""func.func @main(%x: f32) -> f32 {
      %y = arith.divf %x, %x fastmath<fast> : f32
      return %y : f32 }""")
    assert message_of(llvm_tools.run, lowered(module), 0).startswith("NaN at index 0 of `arith.divf")


def test_the_scans_make_no_findings():
    module = checked("""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %masked = arith.constant dense<[0.0, 0xFF800000]> : tensor<2xf32>
      %sum = arith.addf %x, %masked : tensor<2xf32>
      %y = math.exp %sum : tensor<2xf32>
      return %y : tensor<2xf32> }""")
    for mode in ("abort", "status"):
        assert nanpass.explain(lowered(module, mode), np.float32([1, 2])).findings == ()


def test_the_tracer_follows_a_lowered_check_to_its_origin():
    module, arrays = sample(FAULTS / "torch_softplus_overflow")
    before, after = (nanpass.explain(m, *arrays) for m in (module, lowered(module)))
    assert [(f.op, f.severity) for f in after.findings] == [(f.op, f.severity) for f in before.findings] != []


def test_generated_names_avoid_the_users():
    text = """func.func private @nanpass_check() { return }
      func.func private @putchar(i32) -> i32
      func.func @main(%x: f32) { nanpass.check %x, "x" : f32
      return }"""
    assert_message(parse(text), [np.float32(inf)], "+inf at index 0 of `x`")
    with pytest.raises(UnsupportedError, match="another @putchar"):
        lowered(text.replace("(i32) -> i32", "(f32)"))


@pytest.mark.parametrize("dialect", ["memref", "tensor"])
@pytest.mark.parametrize(("shape", "index"), [((), 0), ((5,), 3), ((2, 3, 4), 17)])
def test_an_unranked_value(dialect, shape, index):
    ranked, unranked = f"{dialect}<{'?x' * len(shape)}f32>", f"{dialect}<*xf32>"
    module = parse(f"""
      func.func @main(%x: {ranked}) {{
        %any = "{dialect}.cast"(%x) : ({ranked}) -> {unranked}
        nanpass.check %any, "x" : {unranked}
        return
      }}""")
    assert_message(module, [with_element(shape, index, -inf)], f"-inf at index {index} of `x`")
    assert message_of(llvm_tools.run, lowered(module), np.ones(shape, np.float32)) is None


@pytest.mark.parametrize(
    "write",
    [
        "memref.store %nan, %a[%c1] : memref<2xf32>",
        "linalg.fill ins(%nan : f32) outs(%view : memref<1xf32, strided<[1], offset: 1>>)",
        "func.call @spoil(%a, %nan) : (memref<2xf32>, f32) -> ()",
    ],
)
def test_a_memref_is_scanned_again_after_a_write(write):
    module = parse(f"""func.func private @spoil(%a: memref<2xf32>, %x: f32) {{
      "affine.store"(%x, %a) <{{map = affine_map<() -> (1)>}}> : (f32, memref<2xf32>) -> ()
      return
    }}
    func.func @main(%a: memref<2xf32>, %nan: f32) {{
      %c1 = arith.constant 1 : index
      %view = memref.subview %a[1] [1] [1] : memref<2xf32> to memref<1xf32, strided<[1], offset: 1>>
      "nanpass.check"(%a) {{label = "before"}} : (memref<2xf32>) -> ()
      {write}
      "nanpass.check"(%a) {{label = "after"}} : (memref<2xf32>) -> ()
      return
    }}""")
    assert_message(module, [np.ones(2, np.float32), np.float32(nan)], "NaN at index 1 of `after`")
