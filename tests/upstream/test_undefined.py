"""Undefined behaviour and hostile sizes are reported with the op and its line."""

import re

import pytest

import nanpass
from nanpass.errors import LimitError, PoisonError, ProgramError, UnsupportedError
from nanpass.reader import parse

PRELUDE = """func.func @main() -> i32 {
  %zero = "arith.constant"() <{value = 0 : i32}> : () -> i32
  %minus = "arith.constant"() <{value = -1 : i32}> : () -> i32
  %least = "arith.constant"() <{value = -2147483648 : i32}> : () -> i32
  %c0 = "arith.constant"() <{value = 0 : index}> : () -> index
  %c4 = "arith.constant"() <{value = 4 : index}> : () -> index
  %back = "arith.constant"() <{value = -1 : index}> : () -> index
  %huge = "arith.constant"() <{value = 1099511627776 : index}> : () -> index
  %no = "arith.constant"() <{value = false}> : () -> i1
  %t = "tensor.empty"(%c4) : (index) -> tensor<?xi32>
  %m = "memref.alloc"(%c4) <{operandSegmentSizes = array<i32: 1, 0>}> : (index) -> memref<?xi32>
"""
LINE = PRELUDE.count("\n") + 1
VIEW = "memref<2xi32, strided<[4]>>"


def run(op, result="%zero"):
    return nanpass.run(parse(f"{PRELUDE}{op}\nreturn {result} : i32 }}", "bad.mlir"))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        *((f"arith.{name} %minus, %zero : i32", "by zero") for name in ("divsi", "divui", "remsi")),
        ("arith.floordivsi %least, %minus : i32", "overflows"),
        ("math.ipowi %zero, %minus : i32", "by zero"),
        ("affine.apply affine_map<(d)[s] -> (d mod s)>(%c4)[%c0]", "by zero"),
        ("tensor.extract %t[%c4] : tensor<?xi32>", "index 4 is out of bounds"),
        ("tensor.extract %t[%back] : tensor<?xi32>", "index -1 is out of bounds"),
        ("tensor.insert %zero into %t[%back] : tensor<?xi32>", "out of bounds"),
        ("tensor.extract_slice %t[1][%c4][1] : tensor<?xi32> to tensor<?xi32>", "out of bounds"),
        ("tensor.insert_slice %t into %t[%back][%c4][1] : tensor<?xi32> into tensor<?xi32>", "out of bounds"),
        ("tensor.dim %t, %back : tensor<?xi32>", "no dimension -1"),
        ("tensor.cast %t : tensor<?xi32> to tensor<5xi32>", "the shape is 4"),
        ("tensor.expand_shape %t [[0, 1]] output_shape [%back, 2] : tensor<?xi32> into tensor<?x2xi32>",
         "cannot be reshaped"),
        ("tensor.empty(%back) : tensor<?xi32>", "negative size"),
        ("memref.load %m[%back] : memref<?xi32>", "index -1 is out of bounds"),
        ("memref.store %zero, %m[%c4] : memref<?xi32>", "index 4 is out of bounds"),
        (f"memref.subview %m[0][2][4] : memref<?xi32> to {VIEW}", "out of bounds"),
        (f"memref.reinterpret_cast %m to offset: [0], sizes: [2], strides: [4] : memref<?xi32> to {VIEW}",
         "out of bounds"),
        ("affine.load %m[%c0 - 1] : memref<?xi32>", "index -1 is out of bounds"),
        ("vector.load %m[%c0] : memref<?xi32>, vector<5xi32>", "index 4 is out of bounds"),
        ("vector.transfer_read %t[%c4], %zero {in_bounds = [true]} : tensor<?xi32>, vector<2xi32>", "bounds"),
        ("scf.for %i = %c0 to %c4 step %back {}", "must be positive"),
        ('cf.assert %no, "sizes differ"', "assertion failed: sizes differ"),
    ],
)  # fmt: skip
def test_the_program_is_at_fault(op, message):
    named = op if op.startswith(("memref.store", "scf", "cf")) else f"%r = {op}"
    with pytest.raises(ProgramError, match=rf"{re.match(r'[a-z_.]+', op)[0]} at bad.mlir:{LINE}:.*{message}"):
        run(named)


@pytest.mark.parametrize(
    "op",
    [
        "%r = tensor.empty(%huge) : tensor<?xi32>",
        "%r = tensor.splat %zero[%huge] : tensor<?xi32>",
        "%r = memref.alloc(%huge) : memref<?xi32>",
        "%r = tensor.pad %t low[0] high[%huge] { ^bb0(%i: index): tensor.yield %zero : i32 }"
        " : tensor<?xi32> to tensor<?xi32>",
        "scf.for %i = %c0 to %huge step %c4 {}",
        "affine.parallel (%i, %j) = (0, 0) to (100000, 100000) {}",
    ],
)
def test_a_size_past_the_limits_is_refused_at_once(op):
    with pytest.raises(LimitError, match=f"bad.mlir:{LINE}:.*limits=nanpass.Limits"):
        run(op)


@pytest.mark.parametrize(
    ("name", "value"), [("fptosi", "0x7FC00000"), ("fptosi", "3.0e9"), ("fptoui", "-1.0")]
)
def test_a_float_that_the_integer_cannot_hold_is_poison(name, value):
    op = f"%x = arith.constant {value} : f32\n%r = arith.{name} %x : f32 to i32"
    assert run(op) == (0,)
    with pytest.raises(PoisonError):
        run(op, "%r")


def test_an_unsigned_cast_reaches_past_the_signed_range():
    assert run("%x = arith.constant 3.0e9 : f32\n%r = arith.fptoui %x : f32 to i32", "%r") == (3e9 - 2**32,)


def test_a_function_with_no_body_is_refused_before_anything_runs():
    module = parse("""
    func.func private @elsewhere()
    func.func @main() {
      %no = arith.constant false
      cf.assert %no, "ran"
      func.call @elsewhere() : () -> ()
      return
    }""")
    with pytest.raises(UnsupportedError, match="elsewhere"):
        nanpass.run(module)
