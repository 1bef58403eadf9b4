"""Constants keep every bit through the parser, the printer and xDSL's own passes."""

import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import need_tool
from xdsl.context import Context
from xdsl.dialects import arith, builtin
from xdsl.parser import Parser

from nanpass.errors import ReadError, UnsupportedError
from nanpass.ir.attributes import attribute
from nanpass.ir.constants import from_array, to_array
from nanpass.ir.locations import loaded_by_nanpass
from nanpass.ir.ops import generic_class, op_name
from nanpass.ir.types import type_of
from nanpass.reader import parse, to_text
from nanpass.scalars.elements import BOOL, COMPLEX, FLOATS, SIGNED, UNSIGNED, bit_width

DTYPES = [*FLOATS.values(), *COMPLEX.values(), *SIGNED.values(), *UNSIGNED.values(), BOOL]


def values(module):
    return [to_array(attr) for op in module.walk() if (attr := attribute(op, "value")) is not None]


def bits(module):
    return [np.ravel(array).view(f"u{min(array.itemsize, 8)}").tolist() for array in values(module)]


def holding(*attrs):
    return builtin.ModuleOp([generic_class("other.op").create(attributes={"value": attr}) for attr in attrs])


def weights(name, hex_digits, type_="tensor<2xf32>"):
    blobs = f'{{-# dialect_resources: {{ builtin: {{ {name}: "0x04000000{hex_digits}" }} }} #-}}'
    return f"%0 = arith.constant dense_resource<{name}> : {type_}\n{blobs}"


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ("dense<0xFF800000> : tensor<f32>", [0xFF800000]),
        ("dense<0xFC00> : tensor<2xf16>", [0xFC00, 0xFC00]),
        ("dense<[0x7F80, 1.0]> : vector<2xbf16>", [0x7F80, 0x3F80]),
        ("dense<[0.0, -0.0]> : tensor<2xf32>", [0, 0x80000000]),
        ("dense<[0x7FA00001, 0xFFC00000]> : tensor<2xf32>", [0x7FA00001, 0xFFC00000]),
        ("dense<(0x7FC00000, -0.0)> : tensor<complex<f32>>", [0x800000007FC00000]),
        ('dense<"0x0000803F"> : tensor<2xf32>', [0x3F800000] * 2),
        ('dense<"0x0501"> : tensor<9xi1>', [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        ('dense<"0xFF"> : tensor<9xi1>', [1] * 9),
        ('dense<"0x010001"> : tensor<3xi1>', [1, 0, 1]),
        ("dense<[-8, -1, 7]> : tensor<3xi4>", [8, 15, 7]),
        ("dense<[[], []]> : tensor<2x0xf32>", []),
        ("0x7FA00001 : f32", [0x7FA00001]),
        ("0xFFF0000000000001 : f64", [0xFFF0000000000001]),
        ("0x80 : f8E4M3FNUZ", [0x80]),
        ("1.00390625000001 : bf16", [0x3F81]),  # just above a tie: rounding twice would give 0x3F80
        ("255 : i8", [255]),
        ("-1 : i64", [2**64 - 1]),
    ],
)
def test_the_core_install_reads_and_prints_exact_bits(core, literal, expected):
    module = parse(f"%0 = arith.constant {literal}")
    assert bits(module) == [expected]
    for text in (to_text(module), to_text(module, generic=True), str(module), str(module.clone())):
        assert bits(parse(text)) == [expected]


@pytest.mark.parametrize(
    ("literal", "message"),
    [
        ("dense<[1.0, 2.0]> : tensor<3xf32>", r"not elements of shape \[3\]"),
        ("dense<[[1.0], [2.0, 3.0], []]> : tensor<3x1xf32>", "not elements of shape"),
        ("dense<1e5> : tensor<f32>", "not elements of shape"),
        ("dense<0x1FFFF> : tensor<f16>", "not a bit pattern of f16"),
        ("dense<256> : tensor<i8>", "out of range for i8"),
        ("dense<1.5> : tensor<i8>", "expected an integer"),
        ('dense<"0x000000"> : tensor<2xf32>', "do not take 3 bytes"),
        ("dense<1.0> : tensor<?xf32>", "static shape"),
    ],
)
def test_a_constant_that_does_not_fit_its_type_is_refused(core, literal, message):
    with pytest.raises(ReadError, match=message):
        parse(f"%0 = arith.constant {literal}")


@st.composite
def arrays(draw):
    dtype = draw(st.sampled_from(DTYPES))
    shape = draw(st.sampled_from([(), (0,), (1,), (2, 3), (2, 1, 2), (101,)]))
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8)
    return (data & np.uint8(2 ** min(bit_width(dtype), 8) - 1)).view(dtype).reshape(shape)


def dense(array):
    return from_array(array, builtin.TensorType(type_of(array.dtype), array.shape))


@settings(max_examples=150)
@given(arrays())
def test_print_then_parse_keeps_any_array(array):
    (read,) = values(parse(str(holding(dense(array)))))
    assert (read.dtype, read.shape, read.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_nanpass_and_real_mlir_take_each_others_decimals_for_the_same_bits(core):
    generator, rows = np.random.default_rng(0), []
    for dtype in FLOATS.values():
        if dtype.itemsize == 1:
            rows += np.array_split(np.arange(2 ** bit_width(dtype), dtype=np.uint8).view(dtype), 4)
        else:
            rows += np.split(np.frombuffer(generator.bytes(1000 * dtype.itemsize), dtype), 10)
    command = [
        need_tool("mlir-opt"),
        "--allow-unregistered-dialect",
        "--mlir-print-elementsattrs-with-hex-if-larger=1",
    ]
    printed = subprocess.check_output(command, input=to_text(holding(*map(dense, rows))), text=True)
    found = [
        bytes.fromhex(line.split('dense<"0x')[1].split('"')[0])
        for line in printed.splitlines()
        if "dense" in line
    ]
    assert found == [row.tobytes() for row in rows]
    decimals = subprocess.check_output(command[:2], input=printed, text=True)
    assert [array.tobytes() for array in values(parse(decimals))] == found


def test_a_terabyte_splat_takes_no_memory():
    module = parse("%0 = arith.constant dense<1.5> : tensor<1000000x1000000xf32>")
    assert "dense<1.500000e+00> : tensor<1000000x1000000xf32>" in to_text(module)
    assert values(module)[0].strides == (0, 0)


def test_two_models_keep_their_own_weights_under_one_name(core):
    first, second = parse(weights("w", "0000803F00000040")), parse(weights("w", "0000404000008040"))
    assert [values(module)[0].tolist() for module in (first, second)] == [[1, 2], [3, 4]]
    assert "dense_resource<w>" in to_text(second)
    merged = builtin.ModuleOp([op.clone() for op in (*first.ops, *second.ops)])
    for text in (to_text(merged), str(merged)):
        assert [array.tolist() for array in values(parse(text))] == [[1, 2], [3, 4]]


def test_a_quoted_resource_name(core):
    module = parse(to_text(parse(weights('"layer 0/w"', "0000803F000080FF"))))
    assert values(module)[0].tolist() == [1, -np.inf]


def test_weights_of_the_wrong_size_are_refused(core):
    with pytest.raises(ReadError, match="`w` holds 4 bytes, but tensor<2xf32> takes 8"):
        parse(weights("w", "0000803F"))


def test_elided_weights_pass_through_and_are_named_when_needed():
    module = parse(to_text(parse("%0 = arith.constant dense_resource<__elided__> : tensor<2xf32>")))
    with pytest.raises(UnsupportedError, match="dense_resource<__elided__>"):
        values(module)


@pytest.mark.parametrize("op", ["arith.constant", "stablehlo.constant"])
def test_a_long_constant_in_place_stays_in_place(op, only):
    from nanpass.reader.tools import JAXLIB

    only(*([JAXLIB] if op.startswith("stablehlo") else []))
    array = np.arange(5000, dtype=np.float32)
    literal = f'dense<"0x{array.tobytes().hex().upper()}"> : tensor<5000xf32>'
    module = parse(f"%0 = {op} {literal}\n")
    assert np.array_equal(values(module)[0], array)
    assert literal in to_text(module)


def test_constants_of_xdsls_own_classes_are_read_and_printed_right():
    context = Context()
    context.load_dialect(builtin.Builtin)
    context.load_dialect(arith.Arith)
    text = """%0 = arith.constant dense<[true, false]> : tensor<2xi1>
              %1 = arith.constant dense<[0.0, -0.0]> : tensor<2xf16>"""
    module = Parser(context, text).parse_module()
    assert not loaded_by_nanpass(module)
    assert bits(module) == bits(parse(to_text(module))) == [[1, 0], [0, 0x8000]]


def test_cse_merges_only_constants_with_the_same_bits():
    from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

    literals = ["0x7FC00000 : f32", "0x7FA00000 : f32", "0xFFC00000 : f32", "0x7FC00000 : f32"]
    lines = [
        f'%{n} = arith.constant {text}\n"other.use"(%{n}) : (f32) -> ()' for n, text in enumerate(literals)
    ]
    module = parse("\n".join(lines))
    CommonSubexpressionElimination().apply(Context(), module)
    used = [op.operands[0].owner.value for op in module.ops if op_name(op) == "other.use"]
    assert bits(holding(*used)) == [[0x7FC00000], [0x7FA00000], [0xFFC00000], [0x7FC00000]]
    assert len(values(module)) == 3
