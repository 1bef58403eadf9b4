import math

import ml_dtypes
import numpy as np
import pytest
from dialect_programs import WAYS, Program, run, tensor
from float_formats import assert_same

from nanpass.errors import LimitError, ProgramError
from nanpass.scalars.elements import FLOATS, mlir_name

INF, NAN = math.inf, math.nan
CUBE = np.arange(24).reshape(2, 3, 4) % 7 - 2


def compare(program, way, expected):
    for (line, found), wanted in zip(program.outputs(way), expected, strict=True):
        assert_same(found, wanted, line)


@WAYS
def test_constants(way):
    literals = {
        "0.1 : f32": np.uint32(0x3DCCCCCD),
        "-0.0 : f16": np.uint16(0x8000),
        "0x7F800001 : f32": np.uint32(0x7F800001),
        "0xFF80 : bf16": np.uint16(0xFF80),
        "448.0 : f8E4M3FN": np.uint8(0x7E),
        "1.0 : f8E8M0FNU": np.uint8(127),
        "255 : ui8": np.uint8(255),
        "-9223372036854775807 : i64": np.uint64(2**63 + 1),
        "dense<[1, 200]> : tensor<2xui8>": np.uint8([1, 200]),
        "dense<0xFF800000> : tensor<2xf32>": np.uint32([0xFF800000] * 2),
        "true": np.uint8(1),
    }
    program = Program()
    for at, literal in enumerate(literals):
        program.lines.append(f"%r{at} = nanpass.constant {literal}")
        program.results.append((f"%r{at}", literal.partition(" : ")[2] or "i1"))
    assert [found.tobytes() for _, found in program.outputs(way)] == [
        bits.tobytes() for bits in literals.values()
    ]


@WAYS
def test_matmul(way):
    program, expected = Program(), []
    left, right = CUBE * 20, CUBE.transpose(0, 2, 1)[..., :2] * 3
    for source, result in [
        (np.float32, "f32"),
        (np.float16, "f64"),
        (np.int8, "i32"),
        (np.uint8, "ui32"),
        (np.int8, "i8"),
    ]:
        lhs, rhs = left.astype(source), right.astype(source)
        program.op("matmul", [program.argument(lhs), program.argument(rhs)], tensor((2, 3, 2), result))
        product = lhs.astype(np.int64) @ rhs.astype(np.int64)
        expected.append(product.astype(np.int8) if result == "i8" else product)
    lhs, rhs = (
        program.argument(left[0] * 1.0, "tensor<?x?xf64>"),
        program.argument(right[0] * 1.0, "tensor<4x?xf64>"),
    )
    program.op("matmul", [lhs, rhs], "tensor<?x?xf64>")
    # Summed in bf16, this would stop at 256.
    ones = np.ones((1, 512), ml_dtypes.bfloat16)
    program.op("matmul", [program.argument(ones), program.argument(ones.T)], "tensor<1x1xbf16>")
    program.op("matmul", [program.argument(np.ones(shape)) for shape in ((1, 0), (0, 2))], "tensor<1x2xf64>")
    compare(program, way, [*expected, left[0] @ right[0], [[512]], [[0, 0]]])


@WAYS
def test_reductions(way):
    program, expected = Program(), []
    for dtype in (np.float32, ml_dtypes.bfloat16, np.int32, np.uint8, np.bool_):
        array = (CUBE if dtype in (np.int32, np.uint8, np.bool_) else CUBE % 2 * 3 - 2).astype(dtype)
        name = mlir_name(array.dtype)
        value = program.argument(array, tensor((2, "?", 4), name))
        for kind in ("any", "all") if dtype is np.bool_ else ("sum", "prod", "max", "min"):
            folds = [([2, 0], ("?",)), ([2], (2, "?")), ([0, 1, 2], ())]
            for axes, shape in folds[:1] if way == "compiled" else folds:
                program.op(f"reduce_{kind}", [value], tensor(shape, name), options=f"axes = {axes}")
                exact = array if dtype is not ml_dtypes.bfloat16 else array.astype(np.float64)
                expected.append(np.asarray(getattr(np, kind)(exact, tuple(axes))).astype(dtype))
    compare(program, way, expected)


@WAYS
def test_reductions_at_the_edges(way):
    cases = [
        ("sum", np.ones(512, ml_dtypes.bfloat16), 512),
        ("max", np.float32([1, NAN, 2]), NAN),
        ("max", np.float16([]), -INF),
        ("min", np.array([], FLOATS["f8E4M3FN"]), 448),
        ("min", np.uint8([]), 255),
        ("max", np.int8([]), -128),
        ("prod", np.float64([]), 1),
        ("all", np.array([], bool), True),
    ]
    program = Program()
    for kind, array, _ in cases:
        program.op(
            f"reduce_{kind}",
            [program.argument(array)],
            tensor((), mlir_name(array.dtype)),
            options="axes = [0]",
        )
    compare(program, way, [wanted for *_, wanted in cases])


@WAYS
@pytest.mark.parametrize("element", ["ui8", "f4E2M1FN"])
def test_changes_of_shape(way, element):
    program, expected = Program(), []
    cube = (CUBE % 5).astype(FLOATS.get(element, np.uint8))
    static, dynamic = program.argument(cube), program.argument(cube, tensor(("?", 3, "?"), element))
    single, column = program.argument(cube[0, 0, 0]), program.argument(cube[0, :, :1])
    scalar = program.argument(cube[0, 0, 0], element)
    two, four = (program.argument(number, "index") for number in (2, 4))

    def case(op, operands, shape, wanted, options=""):
        expected.append(wanted)
        return program.op(op, operands, tensor(shape, element), options=options)

    for value in (static, dynamic):
        case("reshape", [value], (24,), cube.reshape(24))
        case("reshape", [value, four, two], ("?", 3, "?"), cube.reshape(4, 3, 2))
        case("reshape", [value], (6, 4), cube.reshape(6, 4))
    case("reshape", [case("reshape", [single], (1, 1), [[3]])], (), 3)
    case("transpose", [static], (3, 4, 2), cube.transpose(1, 2, 0), "permutation = [1, 2, 0]")
    case("transpose", [dynamic], ("?", "?", 3), cube.transpose(2, 0, 1), "permutation = [2, 0, 1]")
    case("broadcast", [column, four], (2, "?", 3), np.broadcast_to(cube[0, :, 0], (2, 4, 3)), "axes = [2, 1]")
    case("broadcast", [dynamic], (2, 3, 4, 2), np.stack([cube, cube], -1), "axes = [0, 1, 2]")
    case("broadcast", [single], (2,), [3, 3], "axes = []")
    case("fill", [scalar, two], ("?", 1), [[3], [3]])
    case("fill", [scalar], (), 3)
    compare(program, way, expected)


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        ("reshape %x, %n : (tensor<?x?xf32>, index) -> tensor<?x2xf32>", ProgramError, "cannot be reshaped"),
        ("matmul %x, %x : tensor<?x?xf32>", ProgramError, "the shape is 1x3, where 3x3 is needed"),
        (
            "broadcast %x, axes = [0, 1] : (tensor<?x?xf32>) -> tensor<2x3xf32>",
            ProgramError,
            "the shape is 1x3",
        ),
        ("fill %s, %n, %n : (f32, index, index) -> tensor<?x?xf32>", LimitError, "max_tensor_bytes"),
    ],
)
def test_sizes_that_do_not_fit(op, error, message):
    text = f"func.func @main(%x: tensor<?x?xf32>, %n: index, %s: f32) {{\n%r = nanpass.{op}\nfunc.return\n}}"
    with pytest.raises(error, match=message):
        run("interpreted", text, np.ones((1, 3), np.float32), 10**6, np.float32(0))
